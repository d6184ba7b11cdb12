"""A TCP relay on loopback that can stall or refuse, to stage an outage of a real server.

A test module imports `link_fixture`, which gives it `link`, and sets `pytestmark = THROUGH_LINK`.
"""
import contextlib
import select
import socket
import threading

import pytest

from . import servers

# Software iWARP is TCP too, so this reaches the kernel's server over RDMA.
THROUGH_LINK = pytest.mark.only(fabric="iwarp tcp", version="3 4.2")


class Relay:
    def __init__(self, target_port):
        self.target = ("127.0.0.1", target_port)
        self.listener = socket.socket()
        self.listener.bind(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.flowing, self.holding = threading.Event(), threading.Event()
        self.flowing.set()
        self.is_down = False
        self.sockets, self.threads, self.callers = [], [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.flowing.set()
        self.sockets.append(self.listener)
        self.go_down()
        for thread in self.threads:
            thread.join(10)
        for each in self.sockets:
            each.close()

    def start(self, target, *arguments):
        thread = threading.Thread(target=target, args=arguments, daemon=True)
        thread.start()
        self.threads.append(thread)

    def listen(self):
        """Until this, connections are refused."""
        self.listener.listen()
        self.start(self.accept)
        return self

    def stall(self):
        self.holding.clear()
        self.flowing.clear()

    def go_down(self):
        """Ends every connection, and each new one at once."""
        self.is_down = True
        for each in self.sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def come_back(self):
        self.is_down = False
        self.flowing.set()

    def accept(self):
        with contextlib.suppress(OSError):
            while accepted := self.listener.accept():
                client, caller = accepted
                self.callers.append(caller)
                if self.is_down:
                    client.close()
                    continue
                try:
                    server = self.connect_to_target()
                except ConnectionError:  # it is restarting
                    client.close()
                    continue
                self.sockets += [client, server]
                self.start(self.pump, {client: server, server: client})

    def connect_to_target(self):
        return socket.create_connection(self.target)

    def pump(self, peer_of):
        with contextlib.suppress(OSError, ValueError):
            while data := (source := select.select(list(peer_of), [], [])[0][0]).recv(1 << 20):
                if not self.flowing.is_set():
                    self.holding.set()
                self.flowing.wait()
                peer_of[source].sendall(data)


@pytest.fixture(name="link")
def link_fixture(route):
    with Relay(servers.lab_port("RDMA") if route.fabric == "iwarp" else 2049) as relay:
        yield relay.listen()

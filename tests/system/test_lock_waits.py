"""What makes a wait for a lock ask the server again."""
import concurrent.futures
import contextlib
import os
import socket
import time
from fcntl import F_WRLCK

import pytest

from support import backing, locks, programs
from support.checks import descriptor
from support.compound_relay import CompoundRelay
from support.compounds import Op, Status
from support.metadata_relay import MetadataRelay
from support.xdr import pack

pytestmark = pytest.mark.only(fabric="tcp", version="4.2")
CB_NOTIFY_LOCK, MAY_NOTIFY_LOCK = 13, 0x20


class NotifyingRelay(MetadataRelay):
    """It promises CB_NOTIFY_LOCK at each OPEN, as Linux's server does."""

    def pump(self, peer_of):
        for each in peer_of:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        super().pump(peer_of)

    def complete(self, call, reply, send):
        for told in reply.parts:
            if told.code == Op.OPEN:
                told.body = told.body[:36] + pack("i", told.values[4] | MAY_NOTIFY_LOCK) + told.body[40:]
        return super().complete(call, reply, send)

    def notify(self, handle):
        [session] = self.sessions.values()
        return self.call_back(session, lambda: pack("ioqo", CB_NOTIFY_LOCK, handle, session.client_id, b""))


@contextlib.contextmanager
def waiting_for_a_lock(client, server, after_unlock=lambda: None):
    """It is held on the server itself, until the block ends."""
    with client.create("file") as file, concurrent.futures.ThreadPoolExecutor(1) as pool:
        with descriptor(f"{server.path}/file", os.O_RDWR) as holder:
            assert locks.ofd(holder, F_WRLCK)
            waiting = pool.submit(file.lock, F_WRLCK, 0, 0, 1)
            yield
            assert not waiting.done()
        after_unlock()
        assert waiting.result(60) == 0


def test_a_wait_wakes_on_cb_notify_lock(connect, server):
    with NotifyingRelay().listen() as relay, connect(f"port={relay.port},nopnfs") as client:
        server.write("file", b"")
        handle = backing.handle_of(server.export, "file", "4.2")
        with waiting_for_a_lock(client, server, lambda: relay.notify(handle)):
            deadline = time.monotonic() + 60  # in which polls alone would be far fewer
            for attempts in range(1, 101):
                programs.eventually(lambda: client.counter("LOCK.calls") >= attempts, deadline - time.monotonic())
                assert relay.notify(handle) == Status.OK


def test_without_callbacks_a_wait_polls_at_least_once_a_second(connect, server):
    def attempts():
        """The relay keeps calls in order. So however slow the client is, what was due has been answered by then."""
        for _ in range(4):
            client.statfs("/")
        return client.counter("LOCK.calls")

    with CompoundRelay().listen() as relay, connect(relay.options) as client, waiting_for_a_lock(client, server):
        # Its pauses have stopped growing by then.
        programs.eventually(lambda: client.counter("LOCK.calls") >= 8)
        before = attempts()
        time.sleep(1)
        assert attempts() > before

"""Source ports. Over TCP a call that must not run twice needs its own back, whatever has happened meanwhile."""
import contextlib
import os
import pathlib
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import programs
from support.relay import link_fixture  # noqa: F401

over_tcp = pytest.mark.only(fabric="tcp", version="3 4.0")


@pytest.fixture
def linked(connect, link):
    return connect(f"port={link.port}")


@contextlib.contextmanager
def outage_during_a_mkdir(client, link, server):
    with ThreadPoolExecutor() as pool:
        try:
            link.stall()
            making = pool.submit(client.mkdir, "folder", 0o755)
            assert link.holding.wait(60)
            link.go_down()
            programs.eventually(lambda: len(link.callers) > 3)
            yield
        finally:
            link.come_back()
        making.result(60)
    assert os.listdir(server.path) == ["folder"]
    assert len(set(link.callers)) == 1


@over_tcp
def test_later_connections_leave_it_alone(linked, link, server, connect):
    with outage_during_a_mkdir(linked, link, server):
        for _ in range(3):
            connect("resvport")


@over_tcp
def test_a_forked_child_does_not_keep_it(linked, link, server):
    child = os.fork()
    if child == 0:
        time.sleep(200)
        os._exit(0)
    try:
        with outage_during_a_mkdir(linked, link, server):
            pass
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


@pytest.mark.only(fabric="tcp", version="3")
def test_another_is_used_while_a_program_is_connected_from_it(linked, link, server):
    """NFS 4.0 might renew its lease first, and so reconnect."""
    source = link.callers[0]
    with socket.socket() as squatter:
        squatter.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        squatter.bind(source)
        link.go_down()
        link.come_back()
        programs.eventually(lambda: squatter.connect_ex(("127.0.0.1", link.port)) == 0)
        linked.mkdir("folder", 0o755)
    assert os.listdir(server.path) == ["folder"] and link.callers[-1] != source


@pytest.mark.place("guest")
@pytest.mark.only(fabric="siw", version="4.2")
def test_iwarp_connects_while_tcp_uses_half_of_the_ports(connect):
    setting = pathlib.Path("/proc/sys/net/ipv4/ip_local_port_range")
    with contextlib.ExitStack() as stack:
        stack.callback(setting.write_text, setting.read_text())
        setting.write_text("61000 61399")
        for port in range(61000, 61400, 2):
            stack.enter_context(socket.create_server(("", port)))
        for _ in range(10):
            assert connect().listdir("/") == []

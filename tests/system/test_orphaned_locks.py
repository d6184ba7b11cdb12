"""The locks of programs that exit without closing, or are killed."""
import contextlib
import ctypes
import os
import resource
import signal
import sys
import threading
import time
from fcntl import F_WRLCK

import pytest

from support import libnfs, library, locks, mounts, programs
from support.checks import descriptor
from support.locks import held_on_server
from support.rdma_relay import relay_fixture  # noqa: F401

pytestmark = [pytest.mark.locks, pytest.mark.only(fabric="rxe tcp", version="3 4.2")]
without_a_lease = pytest.mark.only(version="3")
over_tcp = pytest.mark.only(fabric="tcp")
NFS4_F_TLOCK = 1


def start(program):
    """Runs it in a forked process, which then exits as if it had returned from main."""
    library.loaded()
    child = os.fork()
    if child == 0:
        try:
            program()
            ctypes.CDLL(None).exit(0)
        finally:
            os._exit(1)
    return child


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.fixture
def new_client(route, server):
    """Nothing disconnects it."""
    return lambda options="": library.Client(route.source(server.export), route.options(options))


def test_an_exit_keeps_the_data_and_frees_the_lock(new_client, server):
    def program():
        file = new_client().create("file")
        file.lock(F_WRLCK, 0, 0, 0)
        file.write(b"under the lock")

    assert status_of(start(program)) == 0
    assert server.read("file") == b"under the lock" and held_on_server(server, "file") == []


def test_a_forked_childs_exit_leaves_its_parents_client_alone(client, new_client, server):
    with client.create("file") as file:
        file.lock(F_WRLCK, 0, 1, 0)
        assert status_of(start(lambda: new_client().create("file").lock(F_WRLCK, 10, 1, 0))) == 0
        assert held_on_server(server, "file") == [0]
        file.write(b"it goes on")
    assert server.read("file") == b"it goes on"


@over_tcp
def test_other_threads_see_no_error_and_get_no_lock_during_an_exit(new_client, server):
    def program():
        def keep_on(step):
            try:
                for _ in range(100_000):
                    step()
                    started.release()
            finally:
                os._exit(2)

        client, started = new_client("threads=2"), threading.Semaphore(0)
        holder, waiter = client.create("file"), client.create("file")
        holder.lock(F_WRLCK, 0, 0, 0)
        for step in (lambda: waiter.lock(F_WRLCK, 0, 0, 1), lambda: holder.write(b"data"), lambda: holder.read(4),
                     lambda: client.put("other", b"data")):
            threading.Thread(target=keep_on, args=(step,)).start()
        for _ in range(50):
            started.acquire()

    assert status_of(start(program)) == 0 and held_on_server(server, "file") == []


@over_tcp
def test_an_exit_unlocks_only_once_the_data_is_stable(relay, server):
    def program():
        file = library.Client(relay.source, relay.options()).create("file")
        file.lock(F_WRLCK, 0, 0, 0)
        file.write(b"unstable")

    relay.hold(procedure="COMMIT")
    child = start(program)
    relay.wait_for(lambda seen: seen.held)
    assert held_on_server(server, "file") == [0]
    relay.mend()
    assert status_of(child) == 0 and held_on_server(server, "file") == []


@over_tcp
@pytest.mark.only(version="4.2")
def test_an_exit_waits_for_another_threads_disconnect(relay, server):
    def program():
        client = library.Client(relay.source, relay.options("gather"))
        client.create("file").write(b"acknowledged")
        threading.Thread(target=client.close).start()
        relay.wait_for(lambda seen: seen.held)
        time.sleep(1)

    relay.hold(procedure="WRITE")
    child = start(program)
    # Longer than an exit waits for a client that shows no sign of life.
    time.sleep(8)
    has_ended = mounts.has_ended(child)
    relay.mend()
    assert status_of(child) == 0 and not has_ended and server.read("file") == b"acknowledged"


@over_tcp
def test_an_exit_ends_although_the_server_is_away(relay):
    def program():
        library.Client(relay.source, relay.options()).create("file").lock(F_WRLCK, 0, 0, 0)
        relay.silence()

    assert status_of(start(program)) == 0


@over_tcp
def test_a_signal_handler_may_exit_in_the_middle_of_a_call(relay):
    def program():
        file, libc = library.Client(relay.source, relay.options()).create("file"), ctypes.CDLL(None)
        libc.signal(signal.SIGUSR1, libc.exit)
        file.read(1)

    relay.hold(procedure="READ")
    child = start(program)
    relay.wait_for(lambda seen: seen.held)
    os.kill(child, signal.SIGUSR1)
    assert status_of(child) == signal.SIGUSR1


@over_tcp
def test_the_drop_in_unlocks_at_exit(route, server):
    server.write("file", b"")
    program = f"""if True:
        from ctypes import *
        nfs, file = CDLL("libnfs.so.13"), c_void_p()
        nfs.nfs_init_context.restype = c_void_p
        context = c_void_p(nfs.nfs_init_context())
        assert nfs.nfs_mount(context, b"127.0.0.1", b"{server.export}") == 0
        assert nfs.nfs_open(context, b"/file", {os.O_RDWR}, byref(file)) == 0
        assert nfs.nfs_lockf(context, file, {NFS4_F_TLOCK}, c_uint64(1)) == 0"""
    programs.run(*libnfs.under_run(route.options(), sys.executable, "-c", program))
    assert held_on_server(server, "file") == []


@without_a_lease
def test_the_next_client_frees_a_killed_ones_locks_and_no_others(client, new_client, kernel_mnt, server):
    def program():
        file = new_client().create("file")
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        file.lock(F_WRLCK, 20, 1, 0)
        # A child that outlives it.
        if os.fork() == 0:
            os.close(childs_life)
            os.read(childs_end, 1)
        os.kill(os.getpid(), signal.SIGKILL)

    childs_end, childs_life = os.pipe()
    with open(childs_end), open(childs_life, "w"), client.create("file") as live:
        with descriptor(kernel_mnt / "file", os.O_RDWR) as kernels:
            live.lock(F_WRLCK, 0, 1, 0)
            assert locks.ofd(kernels, F_WRLCK, 10, 1)
            assert status_of(start(program)) == -signal.SIGKILL
            assert held_on_server(server, "file") == [0, 10, 20]
            with new_client():
                programs.eventually(lambda: 20 not in held_on_server(server, "file"))
            assert held_on_server(server, "file") == [0, 10]


@without_a_lease
def test_a_running_client_frees_a_killed_daemons_lock_that_is_in_its_way(client, route, server, mountpoint):
    mounts.start_in_foreground(route.source(server.export), mountpoint, route.options("maxcrashes=1"))
    fd = os.open(f"{mountpoint}/file", os.O_RDWR | os.O_CREAT)
    assert locks.ofd(fd, F_WRLCK)
    mounts.kill_for_good(mountpoint)
    with contextlib.suppress(OSError):
        os.close(fd)
    assert held_on_server(server, "file") == [0]
    client.set_timeout(60_000)
    with client.create("file") as file:
        file.lock(F_WRLCK, 5, 1, 1)
        assert held_on_server(server, "file") == [5]

"""Locks through the mount and the library."""
import concurrent.futures
import errno
import fcntl
import os
import signal
import subprocess
import time
from ctypes import byref, c_int, c_uint64
from fcntl import F_RDLCK, F_UNLCK, F_WRLCK

import pytest

from support import events, locks, mounts, programs, servers
from support.checks import as_user, descriptor, fails_with, in_child

pytestmark = pytest.mark.locks
READ_WRITE = os.O_RDWR | os.O_CREAT


@pytest.fixture
def other(route, request, mount):
    """A second client of the same export: the kernel's, where there is one."""
    return request.getfixturevalue("kernel_mnt") if route.fabric in ("rxe", "siw") else mount()


def test_locks_conflict_in_both_directions(mnt, other):
    for first, second in ((mnt, other), (other, mnt)):
        with descriptor(first / "file", READ_WRITE) as holder, descriptor(second / "file", READ_WRITE) as rival:
            assert locks.ofd(holder, F_WRLCK, 10, 20) and locks.ofd(holder, F_RDLCK, 100, 0)
            assert locks.conflict(rival, F_RDLCK, 0, 50) == (F_WRLCK, 10, 20)
            assert not locks.ofd(rival, F_WRLCK, 2**40, 1)
            assert not locks.ofd(rival, F_RDLCK, 29, 1) and not locks.ofd(rival, F_WRLCK, 200, 1)
            assert locks.ofd(rival, F_WRLCK, 30, 70) and locks.ofd(rival, F_RDLCK, 200, 1)
            assert locks.ofd(holder, F_UNLCK, 15, 5)
            assert locks.ofd(rival, F_WRLCK, 15, 5) and not locks.ofd(rival, F_WRLCK, 14, 1)
        programs.eventually(lambda: locks.is_free(first / "file") and locks.is_free(second / "file"))


# The lab's lockd answers every NLM TEST as if it were for a shared lock.
@pytest.mark.only(version="4.1 4.2")
def test_a_shared_lock_is_reported_to_a_writer(mnt, other):
    for first, second, name in ((mnt, other, "a"), (other, mnt, "b")):
        with descriptor(first / name, READ_WRITE) as holder, descriptor(second / name, READ_WRITE) as rival:
            assert locks.ofd(holder, F_RDLCK, 100, 0) and locks.conflict(rival, F_WRLCK, 2**40, 1) == (F_RDLCK, 100, 0)


@pytest.mark.only(fabric="rxe", version="3")
def test_an_unlock_of_nothing_needs_no_right_to_read(mnt, server):
    """Linux's lock manager opens the file for reading to serve an UNLOCK."""
    def unlock_beside_a_lock():
        with descriptor(mnt / "file", os.O_WRONLY) as fd:
            assert locks.ofd(fd, F_WRLCK, 10, 10) and locks.ofd(fd, F_UNLCK, 20, 10)
    server.sh("touch file; chmod 622 file")
    as_user(1001, unlock_beside_a_lock)


@pytest.mark.only(fabric="rxe", version="3")
def test_an_unlock_that_is_refused_gives_enolck_and_is_asked_for_again(connect, server):
    server.sh("touch file; chmod 622 file")
    with connect("uid=1001,gid=1001").open("file", os.O_WRONLY) as file:
        file.lock(F_WRLCK, 10, 10, 0)
        with fails_with(errno.ENOLCK):
            file.lock(F_UNLCK, 0, 0, 0)
        assert locks.held_on_server(server, "file") == [10]
        server.sh("chmod 666 file")
        programs.eventually(lambda: locks.held_on_server(server, "file") == [])


@pytest.mark.only(fabric="rxe", version="3")
def test_a_close_succeeds_though_its_unlock_is_refused_and_the_lock_goes_later(mnt, other, server):
    def lock_and_close():
        with descriptor(mnt / "file", os.O_WRONLY) as fd:
            fcntl.lockf(fd, fcntl.LOCK_EX)
    server.sh("touch file; chmod 622 file")
    as_user(1001, lock_and_close)
    assert not locks.is_free(other / "file")
    server.sh("chmod 666 file")
    programs.eventually(lambda: locks.is_free(other / "file"))


def test_flock_conflicts_in_both_directions(mnt, other):
    for first, second in ((mnt, other), (other, mnt)):
        with descriptor(first / "file", READ_WRITE) as holder, descriptor(second / "file", READ_WRITE) as rival:
            fcntl.flock(holder, fcntl.LOCK_EX)
            with fails_with(errno.EAGAIN):
                fcntl.flock(rival, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(holder, fcntl.LOCK_SH)
            fcntl.flock(rival, fcntl.LOCK_SH | fcntl.LOCK_NB)


# nfs-ganesha 4.3 grants a shared lock on the middle or end of its owner's exclusive one, and keeps that as it was.
@pytest.mark.only(fabric="rxe")
def test_a_flock_and_ofd_locks_of_one_open_file_neither_wait_for_nor_free_each_other(mnt, other):
    def seen():
        """What another client finds at four bytes: nothing, a shared lock or an exclusive one."""
        def at(start):
            found = "-" if locks.ofd(rival, F_WRLCK, start, 1) else "r" if locks.ofd(rival, F_RDLCK, start, 1) else "w"
            assert locks.ofd(rival, F_UNLCK)
            return found
        return "".join(map(at, (0, 10, 30, 2**40)))

    with descriptor(mnt / "file", READ_WRITE) as fd, descriptor(other / "file", READ_WRITE) as rival:
        assert locks.ofd(fd, F_WRLCK, 10, 10) and locks.ofd(fd, F_RDLCK, 30, 10)
        for operation, expected in ((fcntl.LOCK_SH, "rwrr"), (fcntl.LOCK_EX, "wwww"), (fcntl.LOCK_SH, "rwrr"),
                                    (fcntl.LOCK_UN, "-wr-"), (fcntl.LOCK_EX, "wwww"), (fcntl.LOCK_UN, "-wr-")):
            fcntl.flock(fd, operation | fcntl.LOCK_NB)
            assert seen() == expected

        assert locks.ofd(rival, F_WRLCK, 50, 1)
        with fails_with(errno.EAGAIN):
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        assert seen() == "-wr-"

        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        assert locks.ofd(fd, F_UNLCK) and seen() == "rrrr"
        fcntl.flock(fd, fcntl.LOCK_UN)
        assert seen() == "----"


def test_any_close_ends_a_processs_locks_and_only_its_own(mnt, other):
    with descriptor(mnt / "file", READ_WRITE) as fd:
        fcntl.lockf(fd, fcntl.LOCK_EX)
        with fails_with(errno.EAGAIN):
            in_child(lambda: fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB))
        assert not locks.is_free(other / "file")
        os.close(os.open(mnt / "file", os.O_RDONLY))
        assert locks.is_free(other / "file")


def test_a_lock_carries_the_data_with_it(mnt, other):
    with descriptor(mnt / "file", READ_WRITE | os.O_APPEND) as ours:
        with descriptor(other / "file", READ_WRITE | os.O_APPEND) as theirs:
            for turn in range(6):
                fd = (ours, theirs)[turn % 2]
                fcntl.lockf(fd, fcntl.LOCK_EX)
                os.write(fd, bytes([turn]))
                assert os.pread(fd, 100, 0) == bytes(range(turn + 1))
                fcntl.lockf(fd, fcntl.LOCK_UN)


def test_a_wait_ends_when_the_lock_is_free(mnt, other, route):
    with descriptor(other / "file", READ_WRITE) as holder, descriptor(mnt / "file", READ_WRITE) as waiter:
        assert locks.ofd(holder, F_WRLCK)
        with events.recording(mnt, "cb_call") as seen, concurrent.futures.ThreadPoolExecutor() as pool:
            waiting = pool.submit(locks.ofd, waiter, F_WRLCK, command=fcntl.F_OFD_SETLKW)
            assert not concurrent.futures.wait([waiting], timeout=0.5).done
            locks.ofd(holder, F_UNLCK)
            assert waiting.result(60) and not locks.ofd(holder, F_RDLCK)
    if route.fabric != "tcp" and route.version in ("4.1", "4.2"):
        assert seen, "Linux's server sends CB_NOTIFY_LOCK"


def test_any_signal_ends_a_wait(mnt, other):
    def interrupt(*_):
        raise InterruptedError(errno.EINTR, "signal")

    def wait():
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        fcntl.lockf(os.open(mnt / "file", os.O_RDWR), fcntl.LOCK_EX)

    with descriptor(other / "file", READ_WRITE) as holder:
        assert locks.ofd(holder, F_WRLCK)
        with fails_with(errno.EINTR):
            in_child(wait)
    programs.eventually(lambda: locks.is_free(other / "file"))


@pytest.mark.only(fabric="iwarp tcp")
@pytest.mark.parametrize("options, shared", [
    ("nolock", []), ("local_lock=all", []), ("local_lock=flock", ["fcntl"]), ("local_lock=posix", ["flock"])])
def test_locks_are_local_only_when_asked(mount, options, shared):
    ours, theirs, seen = mount(options), mount(), []
    for name, take in (("fcntl", fcntl.lockf), ("flock", fcntl.flock)):
        with descriptor(ours / name, READ_WRITE) as fd:
            take(fd, fcntl.LOCK_EX)
            seen += [] if locks.is_free(theirs / name) else [name]
    assert seen == shared


def test_the_library_locks_by_open_file(connect):
    client, stranger = connect(), connect()
    with client.create("file") as holder, client.create("file") as sibling, stranger.create("file") as rival:
        holder.lock(F_WRLCK, 5, 10, 0)
        for file in (sibling, rival):
            with fails_with(errno.EAGAIN):
                file.lock(F_RDLCK, 0, 6, 0)
            kind, offset, length = c_int(F_RDLCK), c_uint64(0), c_uint64(0)
            file.test_lock(byref(kind), byref(offset), byref(length))
            assert (kind.value, offset.value, length.value) == (F_WRLCK, 5, 10)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            waiting = pool.submit(rival.lock, F_WRLCK, 0, 0, 1)
            time.sleep(0.1)
            holder.write(b"under the lock")
            holder.close()
            assert waiting.result(60) == 0 and rival.read(100) == b"under the lock"
    with client.open("file") as reader, fails_with(errno.EBADF, "for writing"):
        reader.lock(F_WRLCK, 0, 0, 0)


@pytest.mark.only(fabric="rxe", version="3")
class TestLockManagerOutages:
    def test_locks_are_reclaimed_after_a_restart(self, connect, machine):
        with connect().create("file", os.O_SYNC) as file:
            file.lock(F_WRLCK, 0, 10, 0)
            with events.recording(None, "rpc_done") as seen:
                servers.restart(machine)
                file.write(b"after")
            servers.end_grace(machine)
            assert "NLM_LOCK" in seen.procedures()
            with connect().create("file") as rival, fails_with(errno.EAGAIN):
                rival.lock(F_RDLCK, 9, 1, 0)

    @pytest.mark.parametrize("evidence", ["COMMIT", "NLM_TEST"])
    def test_a_dropped_connection_alone_loses_nothing(self, connect, server, machine, evidence):
        # The verifier is asked for through the first file, which this user may or may not write.
        server.sh(f"touch first; chmod {666 if evidence == 'COMMIT' else 644} first")
        client = connect("uid=1001")
        with client.open("first") as first, client.create("file", os.O_SYNC) as file:
            first.lock(F_RDLCK, 0, 0, 0)
            first.lock(F_UNLCK, 0, 0, 0)
            file.lock(F_WRLCK, 0, 10, 0)
            with events.recording(None, "rpc_done") as seen:
                assert "20050" in machine.sh("ss -Kn dst 192.0.2.1 dport = 20050")
                file.write(b"after")
            assert [name for name in seen.procedures() if name != "NLM_NULL"] == [
                "COMMIT", *["NLM_TEST"] * (3 if evidence == "NLM_TEST" else 1), "WRITE"]

    def test_a_missed_grace_period_breaks_the_file(self, mnt, server):
        # Started first, since a child closes its copies of our files, and so needs the daemon.
        script = f"read go; {servers.RESTART}; {servers.END_GRACE}"
        restarter = subprocess.Popen(["sh", "-ec", script], stdin=subprocess.PIPE)
        with descriptor(mnt / "file", READ_WRITE | os.O_DIRECT) as fd:
            assert locks.ofd(fd, F_WRLCK)
            with mounts.stopped(mnt):
                restarter.communicate(b"\n", timeout=60)
            with fails_with(errno.EIO):
                os.write(fd, b"unguarded")
        assert server.read("file") == b"" and locks.is_free(mnt / "file")

    def test_no_lock_manager_is_an_error_and_never_a_local_lock(self, connect):
        with connect("nlmport=9").create("file") as file, fails_with(errno.ENOLCK, "nlmport=, or mount with nolock"):
            file.lock(F_WRLCK, 0, 0, 0)

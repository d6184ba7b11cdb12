"""What NFS 4.0 does without sessions and without opening by handle."""
import concurrent.futures
import contextlib
import errno
import fcntl
import os
import re
import signal
import socket
import struct
import threading
from fcntl import F_RDLCK, F_UNLCK, F_WRLCK

import pytest

from support import events, library, locks, mounts, nfsd, programs, servers
from support.checks import MIB, assert_same, descriptor, fails_with, noise
from support.nfsd import former_clients_fixture  # noqa: F401
from support.record_relay import RecordRelay
from support.xdr import pack, record as marked

pytestmark = pytest.mark.only(version="4.0")
in_guest = pytest.mark.place("guest")
CLOSE, LOCK, LOCKU, OPEN, OPEN_CONFIRM, OPEN_DOWNGRADE = 4, 12, 14, 18, 20, 21
DELAY, DENIED = 10008, 10010


def second_operation(record):
    """Of a COMPOUND that starts with PUTFH."""
    try:
        at = 36 + struct.unpack_from(">I", record, 32)[0] + 8 + 12
        first, length = struct.unpack_from(">2I", record, at)
        return struct.unpack_from(">I", record, at + 8 + (length + 3) // 4 * 4)[0] if first == 22 else None
    except struct.error:
        return None


class Unreliable(RecordRelay):
    source = None

    def connect_to_target(self):
        """From one port, as the client does, since the server's request cache looks at that."""
        if self.sockets and self.sockets[-1].fileno() >= 0:
            self.source = self.sockets[-1].getsockname()
            self.sockets[-1].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.sockets[-1].close()
        return socket.create_connection(self.target, source_address=self.source)

    @contextlib.contextmanager
    def client(self, server, options=""):
        with library.Client(f"127.0.0.1:{server.export}", f"vers=4.0,proto=tcp,port={self.port},{options}") as client:
            yield client

    def lose_reply_to(self, operation, action=lambda: None):
        def arm(record):
            if second_operation(record) == operation:
                self.lose_reply_to_next(record, action)
                self.rewrite = lambda record: record
            return record
        self.rewrite = arm


@pytest.fixture
def unreliable(route):
    with Unreliable(2049).listen() as relay:
        yield relay


def test_an_owner_is_confirmed_once_and_then_used_again(client, server):
    server.sh("touch a b c")
    with events.recording(None, "rpc_done") as seen:
        for name in "abc":
            client.open(name).close()
    assert seen.calls() == ["LOOKUP", "OPEN", "OPEN_CONFIRM", "CLOSE"] + 2 * ["LOOKUP", "OPEN", "CLOSE"]


def test_failed_opens_and_locks_leave_the_owners_in_step(client, server):
    server.sh("touch file")
    with client.open("file", os.O_RDWR) as holder, client.open("file", os.O_RDWR) as rival:
        holder.lock(F_WRLCK, 0, 1, 0)
        for _ in range(3):
            with fails_with(errno.EEXIST):
                client.open("file", os.O_CREAT | os.O_EXCL)
            with fails_with(errno.EAGAIN):
                rival.lock(F_RDLCK, 0, 1, 0)
        client.put("other", b"data")
        rival.lock(F_RDLCK, 1, 1, 0)
        assert sorted(locks.held_on_server(server, "file")) == [0, 1]
    assert locks.held_on_server(server, "file") == []


def test_io_goes_on_while_opens_and_locks_change_its_stateid(client, server):
    server.write("file", noise(MIB))
    stop = threading.Event()

    def churn():
        while not stop.is_set():
            with client.open("file", os.O_RDWR) as other:
                for start in range(3):
                    other.lock(F_WRLCK, start, 1, 0)

    with client.open("file") as file:
        churning = threading.Thread(target=churn)
        churning.start()
        try:
            for offset in range(0, MIB, 8192):
                assert_same(file.read(8192, offset), noise(MIB)[offset:offset + 8192])
        finally:
            stop.set()
            churning.join()


@in_guest
def test_a_name_that_is_another_files_by_now_opens_nothing_wrong(mnt, server):
    server.write("file", b"first")
    with descriptor(mnt / "file", os.O_RDONLY) as reader:
        server.sh("mv file moved; echo second > file")
        with descriptor(f"/proc/self/fd/{reader}", os.O_WRONLY) as writer:
            os.write(writer, b"FIRST")
            assert nfsd.states("open") == ["r-"]
            with fails_with(errno.ENOLCK):
                locks.ofd(writer, F_WRLCK)
    assert (server.read("moved"), server.read("file")) == (b"FIRST", b"second\n")


@in_guest
def test_a_renamed_file_stays_usable_when_its_open_is_lost(client, server):
    with client.create("file", os.O_SYNC) as file:
        server.sh("mv file moved")
        nfsd.expire_our_client()
        file.write(b"data")
    assert server.read("moved") == b"data"


@in_guest
@pytest.mark.parametrize("operation", [OPEN, OPEN_CONFIRM, LOCK, LOCKU, OPEN_DOWNGRADE, CLOSE])
def test_a_lost_reply_changes_nothing(unreliable, server, operation):
    with unreliable.client(server) as client:
        unreliable.lose_reply_to(operation)
        client.open("file", os.O_WRONLY | os.O_CREAT | os.O_EXCL).close()
        with client.open("file"):
            with client.open("file", os.O_RDWR) as file:
                file.lock(F_WRLCK, 0, 1, 0)
                file.lock(F_WRLCK, 2, 1, 0)
                file.lock(F_UNLCK, 0, 1, 0)
                file.write(b"data")
                assert locks.held_on_server(server, "file") == [2]
            assert nfsd.states("open") == ["r-"]
        assert client.counter("retransmissions") == 1 and nfsd.states("open") == nfsd.states("lock") == []
    assert server.read("file") == b"data"


@in_guest
@pytest.mark.parametrize("name", [b"made", b"linked", b"moved", b"doomed"])
def test_a_change_of_names_whose_reply_is_lost_runs_once(unreliable, server, name):
    server.sh("touch file doomed")
    with unreliable.client(server) as client:
        unreliable.lose_reply_to_next(name, lambda: None)
        client.mkdir("made", 0o755)
        client.link("file", "linked")
        client.rename("file", "moved")
        client.unlink("doomed")
        assert client.counter("retransmissions") == 1
    assert server.sh("ls").split() == ["linked", "made", "moved"]


@in_guest
@pytest.mark.parametrize("holds_another", [False, True])
def test_a_lock_that_timed_out_leaves_the_file_usable_and_is_freed(unreliable, server, holds_another):
    has_given_up = threading.Event()
    with unreliable.client(server, "softerr,timeo=10,retrans=0") as client:
        with client.create("file", os.O_SYNC) as file, client.create("file"):
            if holds_another:
                file.lock(F_WRLCK, 0, 1, 0)
            unreliable.lose_reply_to(LOCK, lambda: has_given_up.wait(60))
            with fails_with(errno.ETIMEDOUT):
                file.lock(F_WRLCK, 10, 1, 0)
            has_given_up.set()
            assert 10 in locks.held_on_server(server, "file")
            file.write(b"data")
            file.close()
            programs.eventually(lambda: locks.held_on_server(server, "file") == [])


@in_guest
def test_a_lock_after_one_that_timed_out_is_the_one_that_is_held(unreliable, server):
    has_given_up = threading.Event()
    with unreliable.client(server, "softerr,timeo=10,retrans=0") as client, client.create("file") as file:
        unreliable.lose_reply_to(LOCK, lambda: has_given_up.wait(60))
        with fails_with(errno.ETIMEDOUT):
            file.lock(F_WRLCK, 10, 1, 0)
        has_given_up.set()
        file.lock(F_WRLCK, 20, 1, 0)
        assert locks.held_on_server(server, "file") == [20]


@contextlib.contextmanager
def mount_through(relay, server):
    options = f"vers=4.0,proto=tcp,port={relay.port}"
    with mounts.ours(f"127.0.0.1:{server.export}", options, may_change_daemon=True) as path:
        yield path


def lock_calls(relay):
    return [record for record in relay.records if second_operation(record) == LOCK]


def locks_owner(record):
    """Of a first LOCK."""
    return (named := re.search(rb"lock \w+ \d+", record)) and named[0]


def is_granted(file):
    with contextlib.suppress(BlockingIOError):
        file.lock(F_WRLCK, 0, 0, 0)
        return True


@pytest.mark.only(fabric="tcp")
def test_a_waiter_polls_as_one_owner(client, server):
    with RecordRelay(2049).listen() as relay, mount_through(relay, server) as mnt, client.create("file") as holder:
        holder.lock(F_WRLCK, 0, 1, 0)
        with descriptor(mnt / "file", os.O_RDWR) as fd, concurrent.futures.ThreadPoolExecutor() as pool:
            waiting = pool.submit(locks.ofd, fd, F_WRLCK, command=fcntl.F_OFD_SETLKW)
            try:
                programs.eventually(lambda: len(lock_calls(relay)) >= 3)
            finally:
                holder.lock(F_UNLCK, 0, 1, 0)
            assert waiting.result(60)
        assert len({locks_owner(record) for record in lock_calls(relay)}) == 1


@pytest.mark.only(fabric="tcp")
def test_a_crash_loses_no_lock_while_the_server_delays_another(client, server):
    def delay_for_denial(reply):
        """The server has counted the call all the same."""
        denial = reply.find(pack("ii", LOCK, DENIED))
        return reply if denial < 0 else marked(reply[4:denial + 8].replace(pack("i", DENIED), pack("i", DELAY)))

    with RecordRelay(2049).listen() as relay, mount_through(relay, server) as mnt, client.create("file") as holder:
        holder.lock(F_WRLCK, 10, 1, 0)
        with descriptor(mnt / "file", os.O_RDWR) as fd, concurrent.futures.ThreadPoolExecutor() as pool:
            assert locks.ofd(fd, F_WRLCK, 0, 1)
            relay.rewrite_reply = delay_for_denial
            asking = pool.submit(locks.ofd, fd, F_WRLCK, 10, 1)
            try:
                programs.eventually(lambda: len(lock_calls(relay)) >= 5)
                mounts.crash(mnt)
            finally:
                relay.rewrite_reply = lambda reply: reply
            assert asking.result(60) is False
            assert locks.ofd(fd, F_WRLCK, 2, 1) and locks.ofd(fd, F_UNLCK, 0, 1)
            holder.lock(F_WRLCK, 0, 1, 0)


@pytest.mark.only(fabric="tcp")
@pytest.mark.parametrize("operation", [LOCK, LOCKU])
@pytest.mark.parametrize("crashes", [1, 2])
def test_crashes_before_a_locks_replies_leave_no_lock_behind(client, server, operation, crashes):
    """The waiters share an open, so each one's calls move on the number that the other's must carry."""
    def crash_before_reply(record):
        is_due = second_operation(record) == operation and (operation == LOCKU or locks_owner(record) == first_owner)
        if is_due and len(crashed) < crashes:
            crashed.append(record)
            relay.lose_reply_to_next(record, lambda: os.kill(mounts.daemon_of(mnt), signal.SIGKILL))
        return record

    def take_a_turn(fd):
        assert locks.ofd(fd, F_WRLCK, command=fcntl.F_OFD_SETLKW) and locks.ofd(fd, F_UNLCK)

    crashed = []
    with RecordRelay(2049).listen() as relay, mount_through(relay, server) as mnt, client.create("file") as holder, \
            concurrent.futures.ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        holder.lock(F_WRLCK, 0, 0, 0)
        turns = [pool.submit(take_a_turn, stack.enter_context(descriptor(mnt / "file", os.O_RDWR))) for _ in range(2)]
        programs.eventually(lambda: len(lock_calls(relay)) >= 6)
        first_owner = locks_owner(lock_calls(relay)[0])
        holder.lock(F_UNLCK, 0, 0, 0)
        relay.rewrite = crash_before_reply
        if concurrent.futures.wait(turns, 60).not_done:
            mounts.kill_for_good(mnt)
        assert [turn.result() for turn in turns] == [None, None] and crashed
        programs.eventually(lambda: is_granted(holder))


@in_guest
def test_several_paths_and_threads_share_the_client_id(connect, server):
    client = connect("remoteports=192.0.2.1~192.0.2.129,threads=2")
    assert "2 of 2 paths" in client.describe()
    with client.create("file") as file:
        file.write(noise(8 * MIB))
        assert_same(file.read(8 * MIB), noise(8 * MIB))
        assert len(nfsd.our_clients()) == 1
    assert all(path["totals"]["calls"] > 2 for path in events.counters()["paths"])


@in_guest
def test_a_lock_that_missed_one_grace_period_is_not_reclaimed_in_the_next(unreliable, server, machine):
    def restart_at_reclaim(record):
        if second_operation(record) == LOCK:
            unreliable.rewrite = lambda record: record
            servers.restart(machine)
        return record

    with unreliable.client(server) as client, client.create("file") as file:
        file.lock(F_WRLCK, 0, 1, 0)
        unreliable.rewrite = restart_at_reclaim
        servers.restart(machine)
        try:
            with fails_with(errno.EIO, "lost a lock"):
                file.read(1)
        finally:
            servers.end_grace(machine)
        assert locks.held_on_server(server, "file") == []

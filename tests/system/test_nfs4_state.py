"""Opens, delegations, leases and their recovery, seen from the kernel's server and its client."""
import contextlib
import errno
import os
import time
from fcntl import F_RDLCK, F_WRLCK

import pytest

from support import events, library, locks, mounts, nfsd, programs, servers
from support.checks import MIB, assert_same, descriptor, fails_with, in_child, noise
from support.nfsd import former_clients_fixture  # noqa: F401

pytestmark = [pytest.mark.place("guest"), pytest.mark.only(version="4.0 4.1 4.2")]
# These wait out leases and grace periods, in which 4.1 and 4.2 are alike, and so are the fabrics.
once = pytest.mark.only(fabric="rxe", version="4.2")
once_and_on_4_0 = pytest.mark.only(fabric="rxe", version="4.0 4.2")
with_delegations = pytest.mark.only(version="4.1 4.2")
READ_WRITE = os.O_RDWR | os.O_CREAT


def delegate(path):
    """The server grants none until it has seen the backchannel work, nor soon after a recall."""
    return programs.eventually(lambda: path.read_bytes() is not None and nfsd.states("deleg"))


def test_opens_are_upgraded_downgraded_and_closed(connect, server):
    server.write("file", b"")
    client = connect("nobackchannel")
    with client.open("file"):
        assert nfsd.states("open") == ["r-"]
        with client.open("file", os.O_WRONLY), client.open("file", os.O_RDWR):
            assert nfsd.states("open") == ["rw"]
        assert nfsd.states("open") == ["r-"]
    assert nfsd.states("open") == nfsd.states("deleg") == []


@with_delegations
def test_an_unmount_leaves_nothing_on_the_server(mnt, server):
    server.write("file", b"data")
    delegate(mnt / "file")
    with descriptor(mnt / "locked", READ_WRITE) as fd:
        assert locks.ofd(fd, F_WRLCK) and nfsd.states("lock")
    programs.eventually(lambda: mounts.unmount(mnt))
    programs.eventually(lambda: not nfsd.our_clients(), seconds=2)


@once
def test_no_two_clients_share_an_identity(route, server):
    source = f"10.0.2.15:{server.export}"
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(library.Client(source, "provider=iwarp")) for _ in range(16)]
        files = [stack.enter_context(client.create("file")) for client in clients]
        for index, file in enumerate(files):
            file.lock(F_WRLCK, index, 1, 0)

        def in_fork():
            with library.Client(source, "provider=iwarp"):
                return len(nfsd.our_clients())
        assert in_child(in_fork) == 17
        for file in files:
            file.write(b"still mine")


@with_delegations
def test_a_delegated_file_reopens_with_no_round_trip(mnt, server):
    server.write("file", b"data")
    assert delegate(mnt / "file") == ["r"]
    (mnt / "file").read_bytes()
    with events.recording(mnt, "rpc_done") as seen:
        for _ in range(5):
            assert (mnt / "file").read_bytes() == b"data"
    assert set(seen.procedures()) <= {"SEQUENCE", "CLOSE"} and seen.procedures().count("CLOSE") <= 1


@once
def test_the_library_looks_a_delegated_file_up_at_each_open_and_asks_nothing_else(client, server):
    server.write("file", b"data")
    programs.eventually(lambda: client.get("file") and nfsd.states("deleg"))
    with events.recording(None, "rpc_done") as seen:
        for _ in range(3):
            with client.open("file") as file:
                assert file.fstat().size == 4
    assert [name for name in seen.calls() if name != "CLOSE"] == ["LOOKUP"] * 3


@pytest.mark.only(fabric="rxe", version="4.0")
def test_4_0_takes_no_delegation_where_4_2_gets_one(route, mnt, server):
    for name in ("file", "control"):
        server.write(name, b"data")
    with mounts.ours(route.source(server.export), servers.Route("rxe", "4.2").options()) as newer:
        (mnt / "file").read_bytes()
        programs.eventually(lambda: (newer / "control").read_bytes() and "DELEG" in server.sh("cat /proc/locks"))
    with events.recording(mnt, "rpc_done") as seen:
        for _ in range(3):
            with descriptor(mnt / "file", os.O_RDONLY):
                assert nfsd.states("deleg") == [] and nfsd.callback_state() != "UP"
    assert len([name for name in seen.calls() if name not in ("CLOSE", "OPEN_CONFIRM")]) >= 3


@with_delegations
def test_a_write_elsewhere_recalls_a_read_delegation(mnt, kernel_mnt, server):
    server.write("file", b"old bytes")
    delegate(mnt / "file")
    with descriptor(mnt / "file", os.O_RDONLY) as reader, events.recording(mnt, "cb_*", "rpc_done") as seen:
        assert os.pread(reader, 100, 0) == b"old bytes"
        (kernel_mnt / "file").write_bytes(b"new bytes")
        assert nfsd.states("deleg") == []
        assert (mnt / "file").read_bytes() == os.pread(reader, 100, 0) == b"new bytes"
    assert seen.named("cb_reply")[0]["xid"] == seen.named("cb_call")[0]["xid"]
    assert seen.named("cb_reply")[0]["status"] == 0 and "DELEGRETURN" in seen.procedures()


@with_delegations
def test_a_recall_flushes_a_write_delegation(mnt, kernel_mnt):
    programs.eventually(lambda: nfsd.callback_state() == "UP")
    os.close(os.open(mnt / "file", READ_WRITE))
    with descriptor(mnt / "file", os.O_WRONLY) as fd:
        # The first open's CLOSE waits for the delegation's return.
        assert nfsd.states("deleg") == ["w"] and nfsd.states("open") == ["rw"]
        os.write(fd, b"only buffered")
        assert (kernel_mnt / "file").read_bytes() == b"only buffered"
        assert nfsd.states("deleg") == [] and nfsd.states("open") == ["rw"]
        os.write(fd, b", and more")
    assert (kernel_mnt / "file").read_bytes() == b"only buffered, and more"
    programs.eventually(lambda: not nfsd.states("open"))


@with_delegations
def test_another_clients_stat_leaves_a_delegated_files_times_alone(mnt, kernel_mnt):
    programs.eventually(lambda: nfsd.callback_state() == "UP")
    with descriptor(mnt / "file", READ_WRITE) as fd:
        os.write(fd, b"12345")
    os.utime(mnt / "file", (1000, 2000))
    assert nfsd.states("deleg") == ["w"]
    seen = (kernel_mnt / "file").stat()
    assert (seen.st_size, seen.st_mtime) == (5, 2000)


@with_delegations
def test_removing_a_file_gives_its_delegation_back(mnt, server):
    server.write("file", b"data")
    delegate(mnt / "file")
    (mnt / "file").unlink()
    assert nfsd.states("deleg") == []


def test_everything_works_without_a_backchannel(mount, kernel_mnt):
    mnt = mount("nobackchannel")
    with events.recording(mnt, "cb_*") as seen:
        (mnt / "file").write_bytes(b"ours")
        (kernel_mnt / "file").write_bytes(b"theirs")
        assert (mnt / "file").read_bytes() == b"theirs"
    assert seen == [] and nfsd.states("deleg") == []


@once_and_on_4_0
def test_an_idle_lock_is_held_for_three_leases(connect, kernel_mnt):
    with connect().create("file") as file:
        file.lock(F_WRLCK, 0, 0, 0)
        time.sleep(3 * nfsd.LEASE + 1)
        with descriptor(kernel_mnt / "file", READ_WRITE) as rival:
            assert not locks.ofd(rival, F_RDLCK)
        file.write(b"still ours")


@once_and_on_4_0
def test_opens_and_locks_survive_a_server_restart(mnt, server, machine, route):
    server.write("read", b"delegated")
    has_backchannel = route.version != "4.0"
    if has_backchannel:
        delegate(mnt / "read")
    with descriptor(mnt / "file", READ_WRITE) as fd, descriptor(mnt / "read", os.O_RDONLY | os.O_DIRECT) as reader:
        assert locks.ofd(fd, F_WRLCK, 0, 10) and locks.ofd(fd, F_RDLCK, 20, 0)
        os.write(fd, noise(2 * MIB))
        servers.restart(machine)
        os.write(fd, b"after")
        os.fsync(fd)
        assert os.pread(reader, 100, 0) == b"delegated" and nfsd.states("open") == ["r-", "rw"]
        with mounts.kernels(route.source(server.export), "vers=4.2") as other:
            assert [locks.is_free(other / "file", start, 1) for start in (9, 10, 20)] == [False, True, False]
        programs.eventually(lambda: not has_backchannel or nfsd.callback_state() == "UP")
    assert_same(server.read("file"), noise(2 * MIB) + b"after")


@once_and_on_4_0
def test_a_client_stopped_for_two_leases_resumes(mnt, server, kernel_mnt):
    with descriptor(mnt / "plain", READ_WRITE) as plain, descriptor(mnt / "locked", READ_WRITE) as locked:
        assert locks.ofd(locked, F_WRLCK)
        os.write(plain, b"before")
        with mounts.stopped(mnt):
            time.sleep(2 * nfsd.LEASE + 1)
            with descriptor(kernel_mnt / "locked", READ_WRITE) as rival:
                programs.eventually(lambda: locks.ofd(rival, F_WRLCK))
        os.write(plain, b" and after")
        os.fsync(plain)
        assert server.read("plain") == b"before and after"
        # The lock is free again, but someone else has had it.
        with fails_with(errno.EIO):
            os.write(locked, b"unguarded")
        assert locks.is_free(kernel_mnt / "locked")
    (mnt / "locked").write_bytes(b"opened again")
    assert server.read("locked") == b"opened again"


def test_an_expired_client_reopens_its_files_but_never_relocks(client, server):
    with client.create("plain", os.O_SYNC) as plain, client.create("locked") as locked:
        locked.lock(F_WRLCK, 0, 0, 0)
        nfsd.expire_our_client()
        plain.write(b"data")
        for action in (lambda: locked.read(1), lambda: locked.write(b"x"), lambda: locked.lock(F_WRLCK, 0, 0, 0)):
            with fails_with(errno.EIO, "lost a lock"):
                action()
        assert nfsd.states("lock") == []
    assert server.read("plain") == b"data" and server.read("locked") == b""


@once_and_on_4_0
def test_state_that_an_administrator_revokes(client, server, machine):
    with client.create("plain", os.O_SYNC) as plain, client.create("locked", os.O_SYNC) as locked:
        locked.lock(F_WRLCK, 0, 0, 0)
        machine.sh("echo /export > /proc/fs/nfsd/unlock_filesystem")
        plain.write(b"data")
        with fails_with(errno.EIO, "lost a lock"):
            locked.write(b"x")
    client.close()
    assert server.read("plain") == b"data" and not nfsd.our_clients()

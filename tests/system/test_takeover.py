"""A mount that outlives its daemon: what stays across an upgrade and across a crash alike."""
import contextlib
import errno
import fcntl
import mmap
import os
import pathlib
import random
import signal
import time
from fcntl import F_RDLCK, F_WRLCK

import pytest

from support import busy, events, locks, mounts, nfsd, programs, servers
from support.checks import KIB, MIB, NOBODY, as_user, assert_same, descriptor, fails_with, in_child, noise
from support.nfsd import former_clients_fixture  # noqa: F401

pytestmark = pytest.mark.only(fabric="rxe tcp", version="3 4.0 4.2")
either_way = pytest.mark.parametrize("replace_daemon", [mounts.upgrade, mounts.crash], ids=["upgrade", "crash"])
once = pytest.mark.only(fabric="tcp", version="4.2")
not_4_0 = pytest.mark.only(version="3 4.2")


@pytest.fixture
def lasting(route, server):
    with contextlib.ExitStack() as stack:
        yield lambda options="", path=None: stack.enter_context(
            mounts.ours(route.source(path or server.export), route.options(f"maxcrashes=9999,{options}"), True))


@pytest.fixture
def rival(request, route):
    """Another client, to contend for locks."""
    if not route.has_locks:
        return None
    return request.getfixturevalue("kernel_mnt" if route.fabric == "rxe" else "mnt")


@either_way
def test_descriptors_mappings_listings_and_working_directories_stay(lasting, server, replace_daemon):
    names = {f"entry-{number}" for number in range(1500)}
    server.sh("mkdir -p way/here listed; echo near > way/here/file; cd listed; touch " + " ".join(names))
    server.write("data", noise(MIB))
    server.write("doomed", b"still here")
    mnt = lasting()
    with descriptor(mnt / "data", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping, \
            descriptor(mnt / "way/here", os.O_PATH) as here, descriptor(mnt / "doomed", os.O_RDONLY) as doomed, \
            descriptor(mnt / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as log, \
            os.scandir(mnt / "listed") as listing:
        os.write(log, b"one ")
        os.fsync(log)
        os.unlink(mnt / "doomed")
        os.chmod(mnt / "data", 0)
        mapping[:3] = b"new"
        seen = [next(listing).name for _ in range(10)]
        server.sh("rm " + " ".join(f"listed/{name}" for name in seen[:5]))
        for _ in range(2):
            replace_daemon(mnt)
        assert sorted(seen + [entry.name for entry in listing]) == sorted(names)
        assert_same(mapping[:], b"new" + noise(MIB)[3:])
        mapping.flush()
        assert in_child(lambda: (os.fchdir(here), open("file").read(), os.getcwd())[1:]) == \
            ("near\n", f"{mnt}/way/here")
        assert os.pread(doomed, 99, 0) == b"still here" and os.fstat(doomed).st_nlink == 0
        os.write(log, b"two")
        # The new daemon knows that this name is an open file's.
        os.unlink(mnt / "data")
        assert os.pread(fd, 3, 0) == b"new"
    assert server.read("log") == b"one two"
    programs.eventually(lambda: sorted(os.listdir(server.path)) == ["listed", "log", "way"])


@pytest.mark.locks
@either_way
def test_locks_stay_and_can_be_given_up(lasting, mount, server, route, replace_daemon):
    server.write("file", bytes(100))
    server.write("whole", b"")
    mnt, other = lasting(), mount()
    with descriptor(mnt / "file", os.O_RDWR) as fd, descriptor(mnt / "whole", os.O_RDWR) as whole:
        assert all(locks.ofd(fd, F_WRLCK, start, 2) for start in range(0, 80, 4)) and locks.ofd(fd, F_RDLCK, 90, 5)
        fcntl.flock(whole, fcntl.LOCK_EX)
        assert locks.ofd(whole, F_WRLCK, 5, 1)
        # NFSv4.0's sequence numbers must not drift further with each daemon.
        for _ in range(12 if route.fabric == "tcp" else 2):
            replace_daemon(mnt)
        os.pwrite(fd, b"x", 0)
        os.fsync(fd)
        with descriptor(other / "file", os.O_RDWR) as theirs:
            assert [locks.ofd(theirs, F_WRLCK, start, 1) for start in (0, 2, 77, 90)] == [False, True, False, False]
            assert locks.ofd(fd, fcntl.F_UNLCK, 76, 2) and locks.ofd(theirs, F_WRLCK, 77, 1)
        fcntl.flock(whole, fcntl.LOCK_UN)
        with descriptor(other / "whole", os.O_RDWR) as theirs:
            assert [locks.ofd(theirs, F_WRLCK, start, 1) for start in (0, 5)] == [True, False]
    with descriptor(other / "file", os.O_RDWR) as theirs:
        programs.eventually(lambda: locks.ofd(theirs, F_WRLCK))


@pytest.mark.locks
@not_4_0
@pytest.mark.only(fabric="tcp")
@either_way
def test_whoever_waits_for_a_lock_goes_on_waiting_and_can_be_killed(lasting, server, replace_daemon):
    server.write("file", b"")
    mnt = lasting()
    script = "fd = os.open(path, os.O_RDWR)", "fcntl.lockf(fd, fcntl.LOCK_EX)"
    with programs.paused_script(*script, path=str(mnt / "file")) as patient, \
            programs.paused_script(*script, path=str(mnt / "file")) as victim, \
            descriptor(mnt / "file", os.O_RDWR) as fd:
        fcntl.lockf(fd, fcntl.LOCK_EX)
        for waiter in (patient, victim):
            waiter.resume()
            programs.eventually(lambda: programs.is_waiting_for_mount(waiter))
        for _ in range(2):
            replace_daemon(mnt)
        victim.kill()
        assert victim.wait(60) == -signal.SIGKILL and patient.poll() is None
        fcntl.lockf(fd, fcntl.LOCK_UN)
        assert patient.wait(60) == 0


@once
@either_way
def test_cached_names_still_lead_nobody_through_a_closed_folder(lasting, server, replace_daemon):
    server.sh("mkdir -p outer/inner; echo secret > outer/inner/file")
    mnt = lasting()
    assert as_user(NOBODY, (mnt / "outer/inner/file").read_bytes) == b"secret\n"
    replace_daemon(mnt)
    os.chmod(mnt / "outer", 0o700)
    for attempt in ((mnt / "outer/inner/file").read_bytes, (mnt / "outer/inner/file").stat):
        with fails_with(errno.EACCES):
            as_user(NOBODY, attempt)


def ledger_size(mnt):
    [ledger] = [each for each in pathlib.Path(f"/proc/{mounts.supervisor_of(mounts.daemon_of(mnt))}/fd").iterdir()
                if "nfsrdma-ledger" in os.readlink(each)]
    return ledger.stat().st_size


@once
def test_an_upgrade_first_sheds_a_large_cache_and_keeps_what_is_in_use(lasting, server):
    server.sh("mkdir many; cd many; seq 12000 | xargs touch; echo kept > 7")
    mnt = lasting("forcerdirplus,noexec,sync")
    flags = mounts.table_entry(mnt)
    assert len(os.listdir(mnt / "many")) == 12000
    with descriptor(mnt / "many/7", os.O_RDONLY) as fd:
        before = ledger_size(mnt)
        mounts.upgrade(mnt)
        assert os.read(fd, 9) == b"kept\n" and mounts.table_entry(mnt) == flags
        assert ledger_size(mnt) < before * 3 // 4


@once
@either_way
def test_the_options_stay(lasting, replace_daemon):
    def shown():
        lines = programs.run(programs.command, "mounts", mnt).splitlines()
        return {word for line in lines if "Options:" in line or "Flags:" in line for word in line.split()[1].split(",")}

    mnt = lasting("rsize=64k,softerr,timeo=77,noac,nocto,threads=2,nconnect=2,uid=7,local_lock=flock,nosillyrename")
    before = shown()
    replace_daemon(mnt)
    programs.eventually(lambda: shown() - {"remoteports=127.0.0.1"} == before)
    programs.run(programs.mount_helper, mounts.table_entry(mnt)[0], mnt, "-o", "remount,ro")


@pytest.mark.place("guest")
@pytest.mark.only(version="4.2")
@either_way
def test_the_server_sees_one_client_whose_state_all_goes_in_the_end(lasting, server, replace_daemon):
    server.write("file", b"old")
    mnt = lasting("threads=2")
    programs.eventually(lambda: nfsd.callback_state() == "UP")
    with descriptor(mnt / "file", os.O_RDONLY) as fd:
        [client] = nfsd.our_clients()
        assert nfsd.states("deleg") == ["r"]
        replace_daemon(mnt)
        assert os.read(fd, 9) == b"old" and nfsd.our_clients() == [client] and nfsd.states("deleg") == ["r"]
        server.write("file", b"newer")
        assert nfsd.states("deleg") == [] and (mnt / "file").read_bytes() == b"newer"
    programs.eventually(lambda: mounts.unmount(mnt))
    programs.eventually(lambda: not client.exists())


@pytest.mark.place("guest")
@pytest.mark.only(version="4.2")
@either_way
def test_a_locked_file_behind_a_referral_stays(lasting, server, replace_daemon):
    server.write("file", b"far")
    mnt = lasting(path="/exports")
    with descriptor(mnt / "referral" / os.path.basename(server.export) / "file", os.O_RDWR | os.O_DIRECT) as fd:
        assert locks.ofd(fd, F_WRLCK, 1, 1)
        replace_daemon(mnt)
        assert os.pread(fd, 4 * KIB, 0) == b"far" and locks.held_on_server(server, "file") == [1]
    programs.eventually(lambda: locks.held_on_server(server, "file") == [])


@pytest.mark.place("guest")
@pytest.mark.only(fabric="rxe", version="4.2")
def test_open_files_stay_at_their_location_when_a_referral_prefers_another(lasting, server, machine):
    path, usual = "/run/v4root/exports/moving", "/export@192.0.2.129"

    def refer_to(locations):
        machine.sh(f"exportfs -o ro,insecure,no_subtree_check,fsid=121,refer={locations} '*:{path}'; exportfs -f")

    machine.sh(f"mount --mkdir -t tmpfs tmpfs {path}")
    refer_to(usual)
    server.write("file", b"far")
    mnt = lasting(path="/exports")
    with descriptor(mnt / "moving" / os.path.basename(server.export) / "file", os.O_RDWR | os.O_DIRECT) as fd:
        assert locks.ofd(fd, F_WRLCK, 1, 1)
        refer_to(f"/exports/xfs@192.0.2.1:{usual}")
        mounts.upgrade(mnt)
        assert os.pread(fd, 4 * KIB, 0) == b"far" and locks.held_on_server(server, "file") == [1]
    assert "192.0.2.129:20049" in {path["peer"] for path in events.counters(mnt)["paths"]}
    machine.sh(f"exportfs -u '*:{path}'; umount -l {path}; rmdir {path}")


@pytest.mark.place("guest")
@pytest.mark.only(version="4.2")
def test_a_referral_that_has_gone_costs_only_what_lies_behind_it(lasting, server, machine):
    path = "/run/v4root/exports/passing"
    machine.sh(f"mount --mkdir -t tmpfs tmpfs {path}; "
               f"exportfs -o ro,insecure,no_subtree_check,fsid=120,refer=/export@192.0.2.129 '*:{path}'")
    server.write("file", b"far")
    mnt = lasting(path="/exports")
    with descriptor(mnt / "passing" / os.path.basename(server.export) / "file", os.O_RDONLY | os.O_DIRECT) as fd:
        machine.sh(f"exportfs -u '*:{path}'; umount -l {path}; rmdir {path}")
        assert "cannot reach what is behind passing" in programs.attempt(programs.command, "upgrade", mnt).stderr
        assert os.pread(fd, 4 * KIB, 0) == b"far"
        mounts.crash(mnt)
        with fails_with(errno.ESTALE):
            os.pread(fd, 4 * KIB, 0)
        assert "small" in os.listdir(mnt)
        # Unlike a close, this keeps the error of the flush to itself.
        os.dup2(0, fd)
    programs.eventually(lambda: mounts.unmount(mnt))


@contextlib.contextmanager
def without_a_daemon(mnt):
    daemon = mounts.daemon_of(mnt)
    supervisor = mounts.supervisor_of(daemon)
    os.kill(supervisor, signal.SIGSTOP)
    try:
        os.kill(daemon, signal.SIGKILL)
        yield
    finally:
        os.kill(supervisor, signal.SIGCONT)
    mounts.await_successor(mnt, daemon)


LOCK = "fd = os.open(path, os.O_RDWR | os.O_DIRECT); fcntl.lockf(fd, fcntl.LOCK_EX, 1, 2)"
WRITE = "try: os.write(fd, b'x'); print(0, flush=True)\nexcept OSError as why: print(why.errno, flush=True)\ninput()"


@pytest.mark.place("guest")
def test_locks_are_reclaimed_from_a_server_that_restarted_meanwhile(route, lasting, server, machine):
    server.write("file", b"")
    mnt = lasting()
    with programs.paused_script(LOCK, WRITE, path=str(mnt / "file")) as holder:
        try:
            with without_a_daemon(mnt):
                servers.restart(machine)
            programs.eventually(lambda: locks.held_on_server(server, "file") == [2])
        finally:
            servers.end_grace(machine)
        holder.resume()
        assert int(holder.stdout.readline()) == 0
    # One from the client id with which the new daemon first mounts could end the grace period.
    if route.version in ("4.1", "4.2"):
        assert events.procedure(events.counters(mnt), "RECLAIM_COMPLETE")["totals"]["calls"] == 1


@pytest.mark.place("guest")
@pytest.mark.only(version="4.2")
def test_a_lock_that_was_lost_meanwhile_fails_only_its_own_file(lasting, server):
    server.write("file", b"")
    server.write("other", b"data")
    mnt = lasting()
    with programs.paused_script(LOCK, WRITE, path=str(mnt / "file")) as holder, \
            descriptor(mnt / "other", os.O_RDONLY | os.O_DIRECT) as fd:
        with without_a_daemon(mnt):
            nfsd.expire_our_client()
        holder.resume()
        assert int(holder.stdout.readline()) == errno.EIO and os.read(fd, 9) == b"data"


def rounds(request, route, in_guest, on_host, long):
    return long if request.config.getoption("--takeover") else in_guest if route.fabric == "rxe" else on_host


@pytest.mark.timeout(1200)
def test_upgrades_under_load_give_no_error(lasting, server, rival, route, request):
    mnt = lasting()
    with busy.Load(mnt, server, rival) as load:
        for number in range(rounds(request, route, 2, 10, 100)):
            mounts.upgrade(mnt)
            if number % 10 == 9:
                load.await_progress()
    print(dict(load.counts))
    assert load.turns_on_server() == load.counts["turns"]


@pytest.mark.timeout(1200)
def test_crashes_under_load_spare_readers_and_no_sync_lies(lasting, server, rival, route, request):
    mnt, dice = lasting(), random.Random(1)
    with busy.Load(mnt, server, rival, may_lose=True) as load:
        for number in range(rounds(request, route, 3, 20, 200)):
            mounts.crash(mnt)
            time.sleep(dice.uniform(0, dice.choice([0.02, 0.5, 1 if route.fabric == "rxe" else 0.5])))
            if number % 20 == 19:
                load.await_progress()
    print(dict(load.counts))
    assert load.counts["turns"] <= load.turns_on_server() <= load.counts["turns"] + load.counts["failures"]
    if rival:
        with descriptor(rival / "counter", os.O_RDWR) as fd:
            programs.eventually(lambda: locks.ofd(fd, F_WRLCK))

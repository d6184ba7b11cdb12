"""The supervisor: upgrades that fail, what a crash costs, and when it gives up."""
import contextlib
import errno
import glob
import json
import os
import pathlib
import resource
import shutil
import signal
import socket
import time
from fcntl import F_WRLCK

import pytest

from support import busy, locks, mounts, programs
from support.checks import MIB, NOBODY, as_user, descriptor, fails_with, noise
from support.record_relay import RecordRelay
from support.relay import link_fixture  # noqa: F401

pytestmark = pytest.mark.only(fabric="tcp", version="4.2")
NO_RESEND = "tests/system/old-kernel.so"
WRITE = "os.write(os.open(path, os.O_WRONLY | os.O_CREAT), b'kept')"


@pytest.fixture
def start(link, route, server):
    with contextlib.ExitStack() as stack:
        yield lambda options="", **settings: stack.enter_context(
            mounts.in_foreground(route.source(server.export), route.options(f"port={link.port},{options}"), **settings))


@pytest.fixture
def installed(tmp_path):
    """A copy of the program, behind a link as a package manager's alternatives would be."""
    shutil.copy(programs.mount_helper, tmp_path / "first")
    (tmp_path / "mount.nfsrdma-fuse").symlink_to("first")
    return tmp_path / "mount.nfsrdma-fuse"


def install(installed, contents):
    installed.unlink()
    installed.write_bytes(contents)
    installed.chmod(0o755)


def as_old_kernel():
    return dict(env=dict(LD_PRELOAD=programs.build / NO_RESEND, ASAN_OPTIONS="verify_asan_link_order=0"))


def log_of(mnt, supervisor):
    programs.eventually(lambda: mounts.unmount(mnt))
    return supervisor.communicate(timeout=60)[1]


def state_of(mnt):
    return json.loads(programs.run(programs.command, "mounts", "--json", mnt))["state"]


def refusal(mnt):
    done = programs.attempt(programs.command, "upgrade", mnt)
    assert done.returncode == 1 and done.stderr.count("\n") == 1, done
    return done.stderr


def test_an_upgrade_runs_what_is_installed_now_and_a_crash_runs_the_same(start, installed):
    mnt, supervisor = start(program=installed)
    install(installed, programs.mount_helper.read_bytes())
    second = installed.stat().st_ino
    with programs.paused_script(WRITE, "", path=str(mnt / "file")):
        mounts.upgrade(mnt)
    assert os.stat(f"/proc/{mounts.daemon_of(mnt)}/exe").st_ino == second
    installed.unlink()
    mounts.crash(mnt)
    assert os.stat(f"/proc/{mounts.daemon_of(mnt)}/exe").st_ino == second
    assert (mnt / "file").read_bytes() == b"kept"
    assert "has taken over" in log_of(mnt, supervisor) and supervisor.returncode == 0


@pytest.mark.parametrize("contents, cause", [
    (lambda program: b"#!/bin/sh\necho a library is missing >&2; exit 127\n", "failed: a library is missing"),
    (lambda program: b"#!/bin/sh\nkill -SEGV $$\n", "was killed by SIGSEGV"),
    (lambda program: b"no program", "Exec format error"),
    # Not the digit, since the linker lets other strings share this one's end.
    (lambda program: program.replace(b"nfsrdma-ledger 1", b"another-ledger 1"), "has the format 'nfsrdma-ledger 1'"),
], ids=["fails", "crashes", "garbage", "other-format"])
def test_the_old_daemon_carries_on_if_the_new_one_fails(start, installed, server, mount, contents, cause):
    mnt, _ = start(program=installed)
    daemon, program = mounts.daemon_of(mnt), programs.mount_helper.read_bytes()
    install(installed, contents(program))
    with busy.Load(mnt, server, mount()) as load:
        said = refusal(mnt)
        assert cause in said and "the old daemon carries on" in said and mounts.daemon_of(mnt) == daemon
        load.await_progress()
        install(installed, program)
        mounts.upgrade(mnt)
    assert load.turns_on_server() == load.counts["turns"]


def ask_for_upgrade(mnt):
    """As the command does, which another user may be unable to reach in the build folder."""
    device = os.stat(mnt).st_dev
    [address] = glob.glob(f"/dev/shm/nfsrdma-mount.{os.major(device)}.{os.minor(device)}.*/socket")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
        link.connect(address)
        link.send(b"nfsrdma-mount 1\nrequest upgrade\n")
        return link.recv(999) + link.recv(999)


def test_no_upgrade_without_the_server_the_program_or_the_right(start, installed, link):
    mnt, _ = start(program=installed)
    assert b"only from root and its own user" in as_user(NOBODY, lambda: ask_for_upgrade(mnt))
    link.go_down()
    assert "the old daemon carries on" in refusal(mnt)
    link.come_back()
    installed.unlink()
    assert f"cannot find {installed}" in refusal(mnt) and os.listdir(mnt) == []


def test_a_crash_fails_only_the_writers_whose_data_was_not_committed(start, link, server):
    mnt, supervisor = start()
    (mnt / "folder").mkdir()
    writers = [os.open(mnt / "folder/lost", os.O_RDWR | os.O_CREAT) for _ in range(2)]
    with descriptor(mnt / "safe", os.O_WRONLY | os.O_CREAT) as safe, \
            descriptor(mnt / "folder/lost", os.O_RDONLY) as reader:
        for fd in (safe, writers[0]):
            os.write(fd, b"committed")
            os.fsync(fd)
        link.stall()
        os.pwrite(writers[0], b"lost", 0)
        daemon = mounts.daemon_of(mnt)
        os.kill(daemon, signal.SIGKILL)
        link.go_down()
        link.come_back()
        mounts.await_successor(mnt, daemon)
        os.write(safe, b" and more")
        os.fsync(safe)
        for fd, order in zip(writers, (1, -1)):
            for call in (lambda: os.write(fd, b"more"), lambda: os.fsync(fd))[::order]:
                with fails_with(errno.EIO):
                    call()
            with fails_with(errno.EIO):
                os.close(fd)
        programs.eventually(lambda: os.pread(reader, 99, 0) == b"committed")
    (mnt / "folder/lost").write_bytes(b"again")
    assert (server.read("safe"), server.read("folder/lost")) == (b"committed and more", b"again")
    assert daemon in mounts.daemons_of(mnt), "the crashed daemon's trace has gone"
    log = log_of(mnt, supervisor)
    assert "was killed by SIGKILL; starting another" in log and "/folder/lost" in log and "/safe" not in log


@contextlib.contextmanager
def calls_cut_off_by_a_crash(mnt, link, *scripts):
    """Each is two pieces of code. They have reached the daemon, and the server is left unreachable."""
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(programs.paused_script(f"os.chdir(mnt); {before}", after, mnt=str(mnt)))
                   for before, after in scripts]
        link.stall()
        for caller in callers:
            caller.resume()
            programs.eventually(lambda: programs.is_waiting_for_mount(caller))
        assert link.holding.wait(60)
        time.sleep(0.2)
        os.kill(mounts.daemon_of(mnt), signal.SIGKILL)
        link.go_down()
        yield callers


READ = "fd = os.open('file', os.O_RDONLY | os.O_DIRECT)", "assert os.read(fd, 9) == b'data'"
TRUNCATE = "fd = os.open('other', os.O_WRONLY)", "try: os.ftruncate(fd, 1)\nexcept OSError as error: exit(error.errno)"


def test_a_read_in_flight_goes_on_and_a_change_fails(start, link, server):
    server.write("file", b"data")
    server.write("other", b"whole")
    mnt, _ = start()
    with calls_cut_off_by_a_crash(mnt, link, READ, TRUNCATE) as callers:
        link.come_back()
        assert [caller.wait(60) for caller in callers] == [0, errno.EIO]


def test_a_mount_whose_successor_waits_for_the_server_can_be_left(start, link, server):
    server.write("file", b"data")
    mnt, supervisor = start()
    with calls_cut_off_by_a_crash(mnt, link, READ) as [reader]:
        assert any("retrying" in line for line in supervisor.stderr) and state_of(mnt) == "restarting"
        mounts.detach(mnt)
        assert reader.wait(60) != 0 and supervisor.wait(60) == 32


def test_without_resending_those_in_flight_fail(start, link, server):
    server.write("file", b"data")
    server.write("other", b"whole")
    mnt, _ = start(**as_old_kernel())
    with calls_cut_off_by_a_crash(mnt, link, READ, TRUNCATE) as callers:
        link.come_back()
        assert [caller.wait(60) for caller in callers] == [1, errno.EIO]
    assert (mnt / "file").read_bytes() == b"data"


def test_without_resending_a_close_that_fails_still_gives_up_its_locks(start, link, server, mount):
    server.write("file", b"")
    mnt, _ = start(**as_old_kernel())
    closing = ("fd = os.open('file', os.O_RDWR); fcntl.lockf(fd, fcntl.LOCK_EX)",
               "try: os.close(os.dup(fd))\nexcept OSError: input()")
    with calls_cut_off_by_a_crash(mnt, link, closing) as [closer], descriptor(mount() / "file", os.O_RDWR) as fd:
        link.come_back()
        programs.eventually(lambda: locks.ofd(fd, F_WRLCK))
        assert closer.poll() is None


def test_without_resending_an_upgrade_fails_nothing_and_a_crash_hangs_nothing(start, server, mount):
    mnt, _ = start("maxcrashes=99,threads=2", **as_old_kernel())
    other = mount()
    with busy.Load(mnt, server, other) as load:
        for _ in range(5):
            mounts.upgrade(mnt)
            load.await_progress()
    server.sh("rm -r ./*")
    with busy.Load(mnt, server, other, may_lose=True, may_fail_reads=True) as load:
        for _ in range(15):
            mounts.crash(mnt)
            load.await_progress()
    with descriptor(other / "counter", os.O_RDWR) as fd:
        programs.eventually(lambda: locks.ofd(fd, F_WRLCK))


@pytest.mark.parametrize("options", ["", "auto_unmount"])
def test_the_third_crash_in_a_minute_is_the_last(start, options):
    mnt, supervisor = start(options)
    for _ in range(2):
        mounts.crash(mnt)
        assert os.listdir(mnt) == []
    os.kill(mounts.daemon_of(mnt), signal.SIGKILL)
    assert "maxcrashes=3" in supervisor.communicate(timeout=60)[1] and supervisor.returncode == 32
    if options:
        assert mounts.table_entry(mnt) is None
    else:
        with fails_with(errno.ENOTCONN):
            os.listdir(mnt)
        assert state_of(mnt) == "dead" and "its daemon has ended" in refusal(mnt)


def test_a_crash_at_the_mounts_first_request_is_outlived(route, server, mountpoint):
    """That request is the daemon's own, and programs may be served while it waits."""
    def crash_once_mounted(reply):
        if not crashed and mounts.table_entry(mountpoint):
            crashed.append(mounts.daemon_of(mountpoint))
            os.kill(crashed[0], signal.SIGKILL)
        return reply

    crashed = []
    server.write("file", b"data")
    with RecordRelay(2049).listen() as relay:
        relay.rewrite_reply = crash_once_mounted
        programs.run(programs.mount_helper, route.source(server.export), mountpoint, "-o",
                     route.options(f"port={relay.port},nobackchannel,noac"))
        assert crashed and pathlib.Path(mountpoint, "file").read_bytes() == b"data"
        daemon = mounts.await_successor(mountpoint, crashed[0])
        assert mounts.unmount(mountpoint)
        programs.eventually(lambda: mounts.has_ended(daemon))


def test_a_signal_to_the_daemon_or_to_both_ends_the_mount_in_good_order(start):
    for targets in (lambda daemon: [daemon], lambda daemon: [daemon, supervisor.pid]):
        mnt, supervisor = start()
        mounts.upgrade(mnt)
        for target in targets(mounts.daemon_of(mnt)):
            os.kill(target, signal.SIGTERM)
        assert supervisor.wait(60) == 0 and mounts.table_entry(mnt) is None


def test_in_the_foreground_the_mount_ends_with_its_supervisor_and_loses_nothing(start, server):
    mnt, supervisor = start("auto_unmount")
    with programs.paused_script(WRITE, "", path=str(mnt / "file")):
        supervisor.kill()
        assert "its supervisor was killed" in supervisor.stderr.read()
    assert server.read("file") == b"kept" and mounts.table_entry(mnt) is None


def test_in_the_background_the_mount_outlives_its_supervisor(route, server, mountpoint):
    programs.run(programs.mount_helper, route.source(server.export), mountpoint, "-o", route.options())
    daemon = mounts.daemon_of(mountpoint)
    supervisor = mounts.supervisor_of(daemon)
    os.kill(supervisor, signal.SIGKILL)
    programs.eventually(lambda: mounts.has_ended(supervisor))
    assert "its supervisor was killed" in refusal(mountpoint)
    pathlib.Path(mountpoint, "file").write_bytes(noise(MIB))
    assert mounts.unmount(mountpoint) and server.read("file") == noise(MIB)
    programs.eventually(lambda: mounts.has_ended(daemon))


def test_a_mount_whose_ledger_cannot_grow_says_so_and_works(start, server):
    mnt, supervisor = start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)))
    for number in range(20):
        (mnt / ("n" * 12 * number + "x")).write_bytes(b"data")
    assert "File too large" in refusal(mnt) and (mnt / "x").read_bytes() == b"data"
    assert "cannot be upgraded, nor outlive a crash" in log_of(mnt, supervisor)

"""How a mount's daemon ends: by a signal, after an unmount, or killed."""
import contextlib
import errno
import glob
import os
import signal

import pytest

from support import mounts, programs
from support.checks import MIB, assert_same, fails_with, noise
from support.relay import THROUGH_LINK, link_fixture  # noqa: F401

pytestmark = THROUGH_LINK
one_version = pytest.mark.only(version="4.2")
WRITE = "fd = os.open(path, os.O_RDWR | os.O_CREAT)", "os.write(fd, b'dirty'); print(flush=True); input()"


@pytest.fixture
def start(link, route, server):
    with contextlib.ExitStack() as stack:
        yield lambda options="": stack.enter_context(
            mounts.in_foreground(route.source(server.export), route.options(f"port={link.port},{options}")))


@contextlib.contextmanager
def dirty_data_in_an_outage(link, mnt):
    with programs.paused_script(*WRITE, path=str(mnt / "file")) as writer:
        link.go_down()
        writer.resume()
        assert writer.stdout.readline()
        yield


def await_log(daemon, phrase):
    assert any(phrase in line for line in daemon.stderr), f"the daemon ended without saying '{phrase}'"


@one_version
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_unmounts_an_idle_mount(start, number):
    mnt, daemon = start()
    daemon.send_signal(number)
    log = daemon.communicate(timeout=60)[1]
    assert daemon.returncode == 0 and mounts.table_entry(mnt) is None
    assert f"ending: {number.name} from process {os.getpid()}" in log and "nothing left unwritten" in log


@one_version
def test_an_unmount_is_logged(start):
    mnt, daemon = start()
    # The daemon's own first look at the mount may still be keeping it busy.
    programs.eventually(lambda: mounts.unmount(mnt))
    assert "ending: it was unmounted" in daemon.communicate(timeout=60)[1] and daemon.returncode == 0


def test_a_busy_mount_writes_what_it_holds_and_then_fails(start, server):
    mnt, daemon = start()
    server.write("data", noise(MIB + 5))
    server.write("mapped", b"old")
    script = """os.chdir(mnt); os.write(os.open('copy', os.O_WRONLY | os.O_CREAT), open('data', 'rb').read())
mapping = mmap.mmap(os.open('mapped', os.O_RDWR), 3); mapping[:] = b'new'"""
    with programs.paused_script(script, "", mnt=str(mnt)):
        daemon.terminate()
        assert "not unmounted" in daemon.communicate(timeout=60)[1] and daemon.returncode == 0
        with fails_with(errno.ENOTCONN):
            (mnt / "next").touch()
    assert_same(server.read("copy"), noise(MIB + 5))
    assert server.read("mapped") == b"new" and mounts.unmount(mnt) and os.listdir(mnt) == []


@one_version
@pytest.mark.parametrize("second", [signal.SIGHUP, signal.SIGINT])
def test_two_signals_at_once_cost_a_healthy_server_nothing(start, server, second):
    mnt, daemon = start()
    with programs.paused_script(*WRITE, path=str(mnt / "file")) as writer:
        writer.resume()
        assert writer.stdout.readline()
        daemon.terminate()
        daemon.send_signal(second)
        assert daemon.wait(60) == 0
    assert server.read("file") == b"dirty"


def test_under_hard_a_signal_waits_for_dirty_data(start, link, server):
    mnt, daemon = start()
    with dirty_data_in_an_outage(link, mnt):
        daemon.terminate()
        await_log(daemon, "waiting for the server")
        daemon.send_signal(signal.SIGHUP)
        link.come_back()
        assert daemon.wait(60) == 0
    assert server.read("file") == b"dirty"


@one_version
@pytest.mark.parametrize("options, signals", [("hard", 2), ("soft", 1)])
def test_giving_up_dirty_data_is_a_failure(start, link, options, signals):
    mnt, daemon = start(options + ",nobackchannel")
    with dirty_data_in_an_outage(link, mnt):
        daemon.terminate()
        await_log(daemon, "ending")
        if signals == 2:
            daemon.send_signal(signal.SIGINT)
        await_log(daemon, "written bytes may be lost")
        assert daemon.wait(60) == 32


@contextlib.contextmanager
def invalidation_that_waits(link, server, mnt):
    server.write("file", noise(MIB))
    daemon = mounts.daemon_of(mnt)
    with mounts.waiting_for_a_page(daemon, link, mnt / "file", lambda: mounts.detach(mnt)) as callers:
        yield callers
    programs.eventually(lambda: len(glob.glob(f"/proc/{daemon}/task/*")) < 2)


@one_version
@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_daemon_that_is_killed_while_it_invalidates_leaves_nobody_waiting(start, link, server, is_replaced):
    mnt, supervisor = start(f"actimeo=600,nobackchannel,maxcrashes={2 if is_replaced else 1}")
    with invalidation_that_waits(link, server, mnt) as callers:
        os.kill(mounts.daemon_of(mnt), signal.SIGKILL)
        await_log(supervisor, "was killed")
        link.go_down()
        link.come_back()
        assert [each.wait(60) for each in callers] == ([0, 0] if is_replaced else [1, 1])


@one_version
def test_a_job_that_is_killed_whole_while_its_daemon_invalidates_ends(start, link, server):
    """As a container or a cgroup is killed: no supervisor is left to abort the connection."""
    mnt, supervisor = start("actimeo=600,nobackchannel")
    daemon = mounts.daemon_of(mnt)
    with invalidation_that_waits(link, server, mnt) as callers:
        for pid in (*(each.pid for each in callers), supervisor.pid, daemon):
            os.kill(pid, signal.SIGKILL)
        assert [each.wait(30) for each in callers] == [-signal.SIGKILL] * 2

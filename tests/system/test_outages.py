"""Signals, unmounts and options while the server is silent or absent."""
import errno
import os
import signal
import subprocess
import sys

import pytest

from support import mounts, programs
from support.checks import fails_with
from support.relay import Relay

pytestmark = pytest.mark.only(fabric="tcp", version="3 4.2")


@pytest.fixture
def relay():
    with Relay(2049) as between:
        yield between


def blocked_in(relay, mnt, code):
    """Starts Python code, and waits until its call is held up."""
    relay.stall()
    program = subprocess.Popen([sys.executable, "-c", f"import os, signal; mnt = '{mnt}'\n{code}"])
    programs.eventually(lambda: programs.is_waiting_for_mount(program))
    assert relay.holding.wait(60)
    return program


@pytest.mark.parametrize("fatal", [signal.SIGKILL, signal.SIGTERM])
def test_a_blocked_program_can_be_killed(relay, mount, fatal):
    mnt = mount(f"port={relay.listen().port}")
    program = blocked_in(relay, mnt, "os.statvfs(mnt)")
    program.send_signal(fatal)
    assert program.wait(30) == -fatal
    assert str(mnt) in programs.run(programs.stat)
    relay.flowing.set()
    assert os.listdir(mnt) == []


def test_a_killed_writer_exits_and_its_data_still_arrives(relay, mount, server):
    mnt = mount(f"port={relay.listen().port}")
    code = f"import os; os.write(os.open('{mnt}/file', os.O_WRONLY | os.O_CREAT), b'kept'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        relay.stall()
        program.kill()
        assert program.wait(30) == -signal.SIGKILL
    relay.flowing.set()
    programs.eventually(lambda: server.read("file") == b"kept")


def test_a_caught_signal_does_not_interrupt_a_rename(relay, mount, server):
    mnt = mount(f"port={relay.listen().port}")
    (mnt / "old").touch()
    code = "signal.signal(signal.SIGUSR1, lambda *_: 0); os.rename(mnt + '/old', mnt + '/new')"
    program = blocked_in(relay, mnt, code)
    program.send_signal(signal.SIGUSR1)
    with pytest.raises(subprocess.TimeoutExpired):
        program.wait(1)
    relay.flowing.set()
    assert program.wait(60) == 0 and server.sh("ls") == "new\n"


@pytest.mark.parametrize("option, code", [("soft", errno.EIO), ("softerr", errno.ETIMEDOUT)])
def test_a_soft_mount_gives_up_and_recovers(relay, mount, option, code):
    mnt = mount(f"port={relay.listen().port},{option},timeo=5,retrans=1")
    relay.stall()
    with fails_with(code):
        os.statvfs(mnt)
    relay.flowing.set()
    (mnt / "file").write_text("back")
    assert (mnt / "file").read_text() == "back"


def test_a_forced_unmount_releases_a_blocked_program(relay, mount):
    mnt = mount(f"port={relay.listen().port}")
    program = blocked_in(relay, mnt, "try: os.statvfs(mnt)\nexcept OSError: os._exit(7)")
    assert mounts.unmount(mnt, mounts.FORCE | mounts.LAZY) and program.wait(30) == 7
    relay.flowing.set()


SUBMIT = """
aio, context, memory = ctypes.CDLL('libaio.so.1'), ctypes.c_void_p(), mmap.mmap(-1, 4096)
address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
request = ctypes.create_string_buffer(struct.pack('16xHxxIQQ24x', 1, direct, address, 4096))
assert aio.io_setup(1, ctypes.byref(context)) == 0
assert aio.io_submit(context, 1, ctypes.byref(ctypes.pointer(request))) == 1
print(flush=True)
aio.io_getevents(context, 1, 1, (ctypes.c_int64 * 4)(), None)
"""


@pytest.mark.only(version="3")
@pytest.mark.parametrize("wait", [SUBMIT, "print(flush=True); pages.flush()"], ids=["aio", "mmap"])
def test_only_a_forced_unmount_ends_a_wait_for_aio_or_write_back(relay, mount, server, wait):
    """A mount that gathers would take the mapping's page at once, and leave the kernel nothing to wait for."""
    server.write("file", bytes(4096))
    server.write("mapped", bytes(4096))
    mnt = mount(f"port={relay.listen().port},actimeo=600,nogather")
    prepare = ("import ctypes, struct; direct = os.open(mnt + '/file', os.O_RDWR | os.O_DIRECT)\n"
               "pages = mmap.mmap(os.open(mnt + '/mapped', os.O_RDWR), 4096); pages[0] = 1")
    with programs.paused_script(prepare, wait, mnt=str(mnt)) as program:
        try:
            relay.stall()
            program.resume()
            assert program.stdout.readline() and relay.holding.wait(60)
            program.kill()
            with pytest.raises(subprocess.TimeoutExpired):
                program.wait(1)
            assert mounts.unmount(mnt, mounts.FORCE | mounts.LAZY) and program.wait(30) == -signal.SIGKILL
        finally:
            relay.flowing.set()


def test_a_lazy_unmount_returns_and_the_blocked_program_ends_with_the_outage(relay, mount):
    mnt = mount(f"port={relay.listen().port}")
    program = blocked_in(relay, mnt, "os.statvfs(mnt)")
    assert mounts.unmount(mnt, mounts.LAZY) and mounts.table_entry(mnt) is None and program.poll() is None
    assert "CONNECTED" in programs.run(programs.stat, "show", mnt)
    relay.flowing.set()
    assert program.wait(30) == 0


def test_bg_mounts_once_the_server_is_there(relay, route, server, mountpoint):
    done = programs.attempt(programs.mount_helper, route.source(server.export), mountpoint, "-o",
                            route.options(f"bg,retry=1,port={relay.port}"))
    assert done.returncode == 0 and "retrying in the background" in done.stderr and not mounts.table_entry(mountpoint)
    server.write("file", b"")
    relay.listen()
    programs.eventually(lambda: os.listdir(mountpoint) == ["file"])
    daemon = mounts.daemon_of(mountpoint)
    programs.eventually(lambda: mounts.unmount(mountpoint))
    programs.eventually(lambda: mounts.has_ended(daemon))


def test_auto_unmount_follows_a_killed_daemon(route, server, mountpoint):
    programs.run(programs.mount_helper, route.source(server.export), mountpoint, "-o",
                 route.options("auto_unmount,maxcrashes=1"))
    os.kill(mounts.daemon_of(mountpoint), signal.SIGKILL)
    programs.eventually(lambda: mounts.table_entry(mountpoint) is None)

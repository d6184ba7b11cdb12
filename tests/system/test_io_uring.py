"""FUSE over io_uring, on a kernel that has it. The long run adds the mount's other tests: see conftest.py."""
import errno
import fcntl
import mmap
import os
import pathlib
import re
import signal

import pytest

from support import mounts, programs
from support.checks import KIB, MIB, assert_same, descriptor, fails_with, noise
from support.rdma_relay import relay_fixture  # noqa: F401

DATA = noise(4 * MIB + 5)
once = pytest.mark.only(version="4.2")


def test_data_and_names_go_through(mnt, server):
    (mnt / "dir").mkdir()
    (mnt / "dir/new").write_bytes(DATA)
    (mnt / "dir/new").rename(mnt / "file")
    (mnt / "link").symlink_to("file")
    assert_same(server.read("link"), DATA)
    server.write("other", DATA[::-1])
    assert_same((mnt / "other").read_bytes(), DATA[::-1])
    with descriptor(mnt / "file", os.O_RDONLY | os.O_DIRECT) as fd:
        for size, offset in ((MIB, 0), (4 * KIB, MIB), (MIB, 3 * MIB + 4 * KIB)):
            memory = mmap.mmap(-1, size)
            assert_same(memory[:os.preadv(fd, [memory], offset)], DATA[offset:offset + size])
    assert sorted(os.listdir(mnt)) == ["dir", "file", "link", "other"]


@once
def test_requests_are_not_read_from_the_device(mnt):
    descriptors = list(pathlib.Path(f"/proc/{mounts.daemon_of(mnt)}/fd").iterdir())
    [ring] = [each.parent.parent / "fdinfo" / each.name for each in descriptors if "[io_uring]" in str(each.resolve())]

    def completions():
        """The kernel shows nothing of a ring while the daemon is working on it."""
        return int(programs.eventually(lambda: re.search(r"^CqTail:\s*(\d+)", ring.read_text(), re.M))[1])

    with descriptor(mnt / "file", os.O_WRONLY | os.O_CREAT) as fd:
        before = completions()
        for _ in range(100):
            os.write(fd, b"x")
        assert completions() - before >= 100


@once
def test_a_burst_of_waiters_on_one_core_cannot_keep_an_unlock_from_being_heard(mnt):
    """The daemon is stopped, so that they take every entry, and the unlock finds none."""
    count = 40
    waiters = f"""
import threading
os.sched_setaffinity(0, [0])
holder, *others = [os.open(path, os.O_RDWR | os.O_CREAT) for _ in range({count + 1})]
fcntl.flock(holder, fcntl.LOCK_EX)
def run(*arguments):
    thread = threading.Thread(target=fcntl.flock, args=arguments)
    thread.start()
    while "request_wait_answer" not in open(f"/proc/self/task/{{thread.native_id}}/wchan").read():
        pass
"""
    burst = "for fd in others: run(fd, fcntl.LOCK_SH)\nrun(holder, fcntl.LOCK_UN)\nprint(flush=True)"
    with programs.paused_script(waiters, burst, path=str(mnt / "file")) as program:
        with mounts.stopped(mnt):
            program.resume()
            assert program.stdout.readline()
        assert program.wait(60) == 0


@once
def test_a_signal_that_comes_before_the_request_is_delivered_ends_a_wait(mnt):
    wait = "fcntl.flock(fd, fcntl.LOCK_EX)"
    prepare = "import signal; signal.signal(signal.SIGUSR1, lambda *_: os._exit(7)); fd = os.open(path, os.O_RDWR)"
    with descriptor(mnt / "file", os.O_RDWR | os.O_CREAT) as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        for number, status in ((signal.SIGUSR1, 7), (signal.SIGKILL, -signal.SIGKILL)):
            with programs.paused_script(prepare, wait, path=str(mnt / "file")) as program:
                with mounts.stopped(mnt):
                    program.resume()
                    programs.eventually(lambda: programs.is_waiting_for_mount(program))
                    program.send_signal(number)
                    programs.eventually(lambda: "State:\tD" in pathlib.Path(f"/proc/{program.pid}/status").read_text())
                assert program.wait(30) == status


@once
def test_a_killed_readers_entry_is_not_used_again_while_the_server_can_write_to_it(relay, server):
    server.write("file", DATA)
    server.write("other", DATA[::-1])
    mnt = relay.mount("io_uring,timeo=6000")
    prepare = "fd = os.open(path, os.O_RDONLY | os.O_DIRECT)"
    with programs.paused_script(prepare, f"os.preadv(fd, [mmap.mmap(-1, {MIB})], 0)", path=str(mnt / "file")) as reader:
        relay.hold(procedure="READ", count=1)
        reader.resume()
        relay.wait_for(lambda statistics: statistics.held)
        reader.kill()
        assert reader.wait(30) == -signal.SIGKILL
    relay.wait_for(lambda statistics: not statistics.connections[0]["is_open"])
    relay.release()
    assert_same((mnt / "other").read_bytes(), DATA[::-1])


@once
def test_a_direct_append_is_refused_as_by_the_kernels_client(mnt):
    with descriptor(mnt / "file", os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_DIRECT) as fd, fails_with(errno.EINVAL):
        os.write(fd, mmap.mmap(-1, 4 * KIB))


@once
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_end_of_a_busy_mounts_daemon_leaves_nobody_waiting(route, server, number):
    with mounts.in_foreground(route.source(server.export), route.options()) as (mnt, supervisor):
        holder = os.open(mnt / "file", os.O_RDWR | os.O_CREAT)
        fcntl.flock(holder, fcntl.LOCK_EX)
        with programs.paused_script("fd = os.open(path, os.O_RDWR)", "fcntl.flock(fd, fcntl.LOCK_EX)",
                                    path=str(mnt / "file")) as waiter:
            waiter.resume()
            programs.eventually(lambda: programs.is_waiting_for_mount(waiter))
            assert "io_uring cannot change its daemon" in programs.attempt(programs.command, "upgrade", mnt).stderr
            os.kill(mounts.daemon_of(mnt), number)
            assert waiter.wait(30) == 1 and supervisor.wait(30) == (0 if number == signal.SIGTERM else 32)
        with fails_with(errno.ENOTCONN):
            os.close(holder)

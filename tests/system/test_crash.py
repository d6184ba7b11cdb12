"""A server that really loses what it had not committed: its guest is killed, and boots again on the same disk."""
import concurrent.futures
import contextlib
import multiprocessing
import os
import pathlib
import signal
import subprocess
import tempfile
import threading

import pytest

from support import library, programs, servers
from support.checks import KIB, MIB, assert_same, noise

pytestmark = [pytest.mark.place("host"), pytest.mark.long, pytest.mark.timeout(900)]
DISK = "/exports/disk"
SYNCED, UNSYNCED = noise(MIB, 1), noise(2 * MIB, 2)
RECORD = 192 * KIB


class OwnGuest:
    """Not the suite's, which other tests still need."""

    def __init__(self, disk):
        self.settings = {**os.environ, "NFSRDMA_LAB_DISK": disk}

    def boot(self):
        command = [servers.LAB, "with", "sh", "-c", "echo $NFSRDMA_LAB $NFSRDMA_LAB_RDMA_PORT; read _"]
        self.shell = subprocess.Popen(command, env=self.settings, text=True,
                                      stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.settings["NFSRDMA_LAB"], port = self.shell.stdout.readline().split()
        self.settings["NFSRDMA_LAB_FIRST_PORT"], self.port = port, int(port)

    def kill(self):
        if self.shell.poll() is None:
            programs.run(servers.LAB, "kill", env=self.settings)
            self.shell.communicate("\n", timeout=60)

    def read(self, name):
        copy = pathlib.Path(self.settings["NFSRDMA_LAB"]) / "copy"
        programs.run(servers.LAB, "exec", f"cat {DISK}/{name} > {copy}", env=self.settings)
        return copy.read_bytes()

    def connect(self, version):
        return library.Client(f"127.0.0.1:{DISK}",
                              f"vers={version},provider=iwarp,port={self.port},mountport={self.port + 2}")


@pytest.fixture
def guest():
    with tempfile.NamedTemporaryFile(dir="/var/tmp", prefix="nfsrdma-disk.") as disk:
        disk.truncate(1024 * MIB)
        programs.run("/sbin/mkfs.ext4", "-q", disk.name)
        own = OwnGuest(disk.name)
        own.boot()
        yield own
        own.kill()


def write_and_stop_before_the_commit(guest, version):
    with guest.connect(version) as client, client.create(f"stopped-{version}") as file:
        file.write(SYNCED)
        file.fsync()
        file.write(UNSYNCED, len(SYNCED))
        file.fstat()  # sends the data, and leaves it uncommitted
        os.kill(os.getpid(), signal.SIGSTOP)
        file.fsync()


class Appender:
    def __init__(self, guest, version):
        self.guest, self.version, self.synced, self.stopping = guest, version, 0, threading.Event()

    def run(self):
        with self.guest.connect(self.version) as client, client.create(f"busy-{self.version}") as file:
            client.set_timeout(200_000)  # so that a test which has failed can end
            while not self.stopping.is_set() and self.synced < 2000:
                for index in range(self.synced, self.synced + 4):
                    file.write(noise(RECORD, index), index * RECORD)
                file.fsync()
                self.synced += 4

    def await_more(self, running):
        goal = self.synced + 8
        programs.eventually(lambda: self.synced >= goal or running.done() and running.result(), 120)


def test_nothing_is_lost_when_the_server_is_killed(guest):
    versions = ["3", "4.2"]
    appenders = [Appender(guest, version) for version in versions]
    with contextlib.ExitStack() as stack:
        stopped = [multiprocessing.Process(target=write_and_stop_before_the_commit, args=(guest, version))
                   for version in versions]
        for process in stopped:
            process.start()
            stack.callback(process.kill)
        for process in stopped:
            os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor(2))
        running = [pool.submit(appender.run) for appender in appenders]
        for appender, future in zip(appenders, running):
            stack.callback(appender.stopping.set)
            appender.await_more(future)

        guest.kill()
        guest.boot()
        for version, process in zip(versions, stopped):
            left = guest.read(f"stopped-{version}")
            assert_same(left[:len(SYNCED)], SYNCED)
            assert left != SYNCED + UNSYNCED, "the server lost nothing, so this shows nothing"
            os.kill(process.pid, signal.SIGCONT)
            process.join(120)
            assert process.exitcode == 0
        for appender, future in zip(appenders, running):
            appender.await_more(future)
            appender.stopping.set()
            future.result()

    # What fsync acknowledged must be on the disk, and not just in the second guest's memory.
    guest.kill()
    guest.boot()
    for appender in appenders:
        assert_same(guest.read(f"stopped-{appender.version}"), SYNCED + UNSYNCED)
        assert_same(guest.read(f"busy-{appender.version}"),
                    b"".join(noise(RECORD, index) for index in range(appender.synced)))

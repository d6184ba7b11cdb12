"""Writes and reads that are checked as they go, for running under faults."""
import contextlib
import mmap
import multiprocessing
import os
import time

from . import programs
from .checks import KIB, assert_same, descriptor, noise

BLOCK = 100 * KIB
BLOCKS = 16
WRITERS = 3


def close_inherited_devices():
    """A child that kept its parent's RDMA devices open would block their removal."""
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            if "infiniband" in os.readlink(f"/proc/self/fd/{fd}"):
                os.close(int(fd))


class Writer(multiprocessing.Process):
    """Overwrites a file's blocks with O_DIRECT, and reads each one back.

    A process and not a thread: a test with a file open on a stalled mount could start no program.
    """

    def __init__(self, path, seed):
        super().__init__(daemon=True)
        self.path, self.source, self.stopping = path, noise(2 * BLOCK, seed), multiprocessing.Event()
        self.rounds, self.longest_stall = multiprocessing.RawValue("i"), multiprocessing.RawValue("d")

    def step(self, count):
        return count * 7 % BLOCKS * BLOCK, self.source[count % BLOCK:][:BLOCK]

    def timed(self, operation, *arguments):
        start = time.monotonic()
        assert operation(*arguments) == BLOCK
        self.longest_stall.value = max(self.longest_stall.value, time.monotonic() - start)

    def run(self):
        close_inherited_devices()
        room = mmap.mmap(-1, BLOCK)
        with descriptor(self.path, os.O_RDWR | os.O_CREAT | os.O_DIRECT) as fd:
            os.ftruncate(fd, BLOCK * BLOCKS)
            while not self.stopping.is_set():
                offset, data = self.step(self.rounds.value)
                room[:] = data
                self.timed(os.pwrite, fd, room, offset)
                room[:] = bytes(BLOCK)
                self.timed(os.preadv, fd, [room], offset)
                assert_same(room[:], data, f"round {self.rounds.value}")
                self.rounds.value += 1
                time.sleep(0.005)

    def content(self):
        content = bytearray(BLOCK * BLOCKS)
        for count in range(max(0, self.rounds.value - BLOCKS), self.rounds.value):
            offset, data = self.step(count)
            content[offset:offset + BLOCK] = data
        return bytes(content)


class Workload:
    def __init__(self, folder):
        self.writers = [Writer(folder / str(index), index) for index in range(WRITERS)]

    def __enter__(self):
        for writer in self.writers:
            writer.start()
        self.await_progress()
        return self

    def __exit__(self, failure, *_):
        for writer in self.writers:
            writer.stopping.set()
        for writer in self.writers:
            writer.join(30)
            writer.kill()
        assert failure or all(writer.exitcode == 0 for writer in self.writers)

    def await_progress(self):
        """Waits for every writer to make a few whole rounds. Gives the longest stall since the last call."""
        goals = [writer.rounds.value + 3 for writer in self.writers]

        def has_progressed():
            assert all(writer.is_alive() for writer in self.writers), "a writer has failed"
            return all(writer.rounds.value >= goal for writer, goal in zip(self.writers, goals))
        programs.eventually(has_progressed, 50)
        stall = max(writer.longest_stall.value for writer in self.writers)
        for writer in self.writers:
            writer.longest_stall.value = 0
        return stall

    def compare_with(self, server):
        for writer in self.writers:
            assert_same(server.read(writer.path.name), writer.content())

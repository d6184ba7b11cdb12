"""Writes and reads that are checked as they go, for running under faults."""
import concurrent.futures
import mmap
import os
import threading
import time

from . import programs
from .checks import KIB, assert_same, descriptor, noise

BLOCK = 96 * KIB + 4 * KIB
BLOCKS = 16


class Workload:
    """Each thread overwrites its own file's blocks with O_DIRECT, and reads each one back."""

    def __init__(self, folder, threads=3):
        self.folder, self.stopping, self.rounds = folder, threading.Event(), [0] * threads
        self.longest_stall, self.contents = 0.0, [bytearray(BLOCK * BLOCKS) for _ in range(threads)]
        self.pool = concurrent.futures.ThreadPoolExecutor(threads)

    def __enter__(self):
        self.workers = [self.pool.submit(self.work, index) for index in range(len(self.rounds))]
        self.await_progress()
        return self

    def __exit__(self, failure, *_):
        self.stopping.set()
        self.pool.shutdown(wait=not failure)
        for worker in self.workers if not failure else ():
            worker.result()

    def timed(self, operation, *arguments):
        start = time.monotonic()
        assert operation(*arguments) == BLOCK
        self.longest_stall = max(self.longest_stall, time.monotonic() - start)

    def work(self, index):
        source, room = noise(2 * BLOCK, index), mmap.mmap(-1, BLOCK)
        with descriptor(self.folder / str(index), os.O_RDWR | os.O_CREAT | os.O_DIRECT) as fd:
            os.ftruncate(fd, BLOCK * BLOCKS)
            while not self.stopping.is_set():
                count = self.rounds[index]
                offset, data = count * 7 % BLOCKS * BLOCK, source[count % BLOCK:][:BLOCK]
                room[:] = self.contents[index][offset:offset + BLOCK] = data
                self.timed(os.pwrite, fd, room, offset)
                room[:] = bytes(BLOCK)
                self.timed(os.preadv, fd, [room], offset)
                assert_same(room[:], data, f"round {count}")
                self.rounds[index] += 1

    def await_progress(self):
        """Waits for every thread to make a few whole rounds. Gives the longest stall since the last call."""
        goals = [count + 3 for count in self.rounds]

        def has_progressed():
            for worker in self.workers:
                assert not worker.done() or worker.result()
            return all(count >= goal for count, goal in zip(self.rounds, goals))
        programs.eventually(has_progressed, 50)
        stall, self.longest_stall = self.longest_stall, 0.0
        return stall

    def compare_with(self, server):
        for index, content in enumerate(self.contents):
            assert_same(server.read(str(index)), bytes(content))

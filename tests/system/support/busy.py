"""Programs that keep a mount busy, and check each result against the server's own files."""
import collections
import contextlib
import errno
import fcntl
import itertools
import mmap
import multiprocessing
import os
import random
import time
import traceback

from . import locks, programs
from .checks import KIB, MIB, descriptor, noise

BLOCK = 4 * KIB
SOURCE = noise(2 * MIB)
NAMES = {f"entry-{number}" for number in range(150)}
MOST_ROUNDS = 10_000_000


def is_granted(fd):
    with contextlib.suppress(BlockingIOError):
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True


class Load:
    """With `may_lose`, a change may fail with EIO. With `may_fail_reads`, so may anything else."""

    def __init__(self, mnt, server, rival=None, may_lose=False, may_fail_reads=False):
        self.mnt, self.server, self.may_lose, self.may_fail_reads = mnt, server, may_lose, may_fail_reads
        self.stopping = multiprocessing.Event()
        self.holder = multiprocessing.RawValue("i")
        self.counts = collections.Counter()
        server.write("source", SOURCE)
        server.sh("mkdir listed; cd listed; touch " + " ".join(NAMES))
        for name in ("written", "direct", "mapped", "counter", "log"):
            server.write(name, b"" if name == "log" else bytes(len(SOURCE)))
        self.programs = [(self.read_directly,), (self.read_mapping,), (self.open_and_list,), (self.append,),
                         (self.write, "written", 0), (self.write, "direct", os.O_DIRECT), (self.write_mapping,),
                         (self.make_names,)]
        if rival:
            self.programs += [(self.take_turns, mnt), (self.take_turns, mnt), (self.take_turns, rival)]
        self.rounds = multiprocessing.RawArray("q", len(self.programs))

    def __enter__(self):
        self.results = multiprocessing.SimpleQueue()
        self.processes = [multiprocessing.Process(target=self.run, args=(number,), daemon=True)
                          for number in range(len(self.programs))]
        for process in self.processes:
            process.start()
        with contextlib.ExitStack() as unless_it_runs:
            unless_it_runs.push(self)
            self.await_progress()
            unless_it_runs.pop_all()
        return self

    def __exit__(self, failure, *_):
        self.stopping.set()
        deadline = time.monotonic() + (1 if failure else 120)
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
        hung = [program[0].__name__ for program, process in zip(self.programs, self.processes) if process.is_alive()]
        for process in self.processes:
            process.kill()
        while not self.results.empty():
            counts, complaint = self.results.get()
            assert not complaint, complaint
            self.counts += counts
        assert failure or not hung, f"these hang: {hung}"

    def await_progress(self):
        """Until each program has done another round."""
        before, deadline = list(self.rounds), time.monotonic() + 120
        while stuck := [self.programs[at][0].__name__ for at, count in enumerate(before) if self.rounds[at] == count]:
            assert time.monotonic() < deadline and self.results.empty(), f"no progress in {stuck}: {self.whereabouts()}"
            time.sleep(0.01)

    def whereabouts(self):
        """What tells a lock that was left on the server from a request that got no answer."""
        waits = programs.attempt("grep", "", *(f"/proc/{each.pid}/wchan" for each in self.processes))
        return f"the server's locks on the counter: {locks.held_on_server(self.server, 'counter')}\n{waits.stdout}"

    def run(self, number):
        program, *arguments = self.programs[number]
        self.number, self.random, self.serial, complaint = number, random.Random(number), itertools.count(1), ""
        try:
            for _ in self.until_stopped():
                with self.tolerating(self.may_fail_reads):
                    program(*arguments)
        except BaseException:
            complaint = traceback.format_exc()[-3000:]
        self.results.put((self.counts, complaint))

    def until_stopped(self):
        for _ in range(MOST_ROUNDS):
            if self.stopping.is_set():
                break
            yield next(self.serial)
            self.rounds[self.number] += 1
            time.sleep(0.005)

    @contextlib.contextmanager
    def tolerating(self, may_fail):
        try:
            yield
        except OSError as error:
            if error.errno != errno.EIO or not may_fail:
                raise
            self.counts["failures"] += 1

    def on_the_server(self, name, offset, size):
        with descriptor(f"{self.server.path}/{name}", os.O_RDONLY) as fd:
            return os.pread(fd, size, offset)

    def some_range(self, longest):
        size = self.random.choice([BLOCK, BLOCK, longest])
        return self.random.randrange((len(SOURCE) - size) // BLOCK) * BLOCK, size

    def read_directly(self):
        longest = 0
        with descriptor(self.mnt / "source", os.O_RDONLY | os.O_DIRECT) as fd:
            for _ in self.until_stopped():
                offset, size = self.some_range(256 * KIB)
                began = time.monotonic()
                assert os.pread(fd, size, offset) == SOURCE[offset:offset + size]
                longest = self.counts["longest read, ms"] = max(longest, round((time.monotonic() - began) * 1000))

    def read_mapping(self):
        """A failed read would be a SIGBUS, so then it does not map."""
        with descriptor(self.mnt / "source", os.O_RDONLY) as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
            for _ in self.until_stopped():
                offset, size = self.some_range(64 * KIB)
                seen = os.pread(fd, size, offset) if self.may_fail_reads else mapping[offset:offset + size]
                assert seen == SOURCE[offset:offset + size]
                mapping.madvise(mmap.MADV_DONTNEED)
                os.posix_fadvise(fd, offset, size, os.POSIX_FADV_DONTNEED)

    def open_and_list(self):
        os.chdir(self.mnt / "listed")
        for _ in self.until_stopped():
            assert sorted(os.listdir()) == sorted(NAMES)
            with open("../source", "rb", buffering=0) as file:
                assert file.read(100) == SOURCE[:100] and os.fstat(file.fileno()).st_size == len(SOURCE)

    def write(self, name, flags):
        with self.tolerating(self.may_lose), descriptor(self.mnt / name, os.O_RDWR | flags) as fd:
            for _ in self.until_stopped():
                offset, size = self.some_range(256 * KIB)
                data = self.random.randbytes(size)
                assert os.pwrite(fd, data, offset) == size
                time.sleep(0.02)
                os.fsync(fd)
                assert self.on_the_server(name, offset, size) == data, "fsync has succeeded for lost data"
                self.counts["syncs"] += 1

    def write_mapping(self):
        with self.tolerating(self.may_lose), descriptor(self.mnt / "mapped", os.O_RDWR) as fd, \
                mmap.mmap(fd, 0) as mapping:
            for _ in self.until_stopped():
                if self.may_fail_reads:
                    continue
                offset, size = self.some_range(16 * KIB)
                mapping[offset:offset + size] = data = self.random.randbytes(size)
                mapping.flush()
                assert self.on_the_server("mapped", offset, size) == data, "msync has succeeded for lost data"
                self.counts["syncs"] += 1

    def append(self):
        with self.tolerating(self.may_lose), descriptor(self.mnt / "log", os.O_WRONLY | os.O_APPEND) as fd:
            for serial in self.until_stopped():
                line = b"%15d\n" % serial
                os.write(fd, line)
                os.fsync(fd)
                size = os.stat(f"{self.server.path}/log").st_size
                last = self.on_the_server("log", max(size - 32, 0), 32)
                assert last.endswith(line) and last.count(line) == 1, last

    def make_names(self):
        """A change that ran twice would fail with EEXIST or ENOENT."""
        for serial in self.until_stopped():
            with self.tolerating(self.may_lose):
                folder = self.mnt / f"folder-{serial}"
                folder.mkdir()
                os.close(os.open(folder / "old", os.O_WRONLY | os.O_CREAT | os.O_EXCL))
                os.rename(folder / "old", folder / "new")
                assert os.listdir(f"{self.server.path}/{folder.name}") == ["new"]
                os.unlink(folder / "new")
                folder.rmdir()

    def take_turns(self, root):
        with self.tolerating(self.may_lose and root == self.mnt), descriptor(root / "counter", os.O_RDWR) as fd:
            for _ in self.until_stopped():
                if root == self.mnt:
                    fcntl.lockf(fd, fcntl.LOCK_EX)
                else:
                    # Where nothing wakes it, the kernel's client would come to look only every 30 s.
                    programs.eventually(lambda: is_granted(fd), 120)
                assert self.holder.value == 0, "two hold the lock"
                self.holder.value = os.getpid()
                try:
                    count = int.from_bytes(os.pread(fd, 8, 0), "big")
                    time.sleep(0.02)
                    os.pwrite(fd, (count + 1).to_bytes(8, "big"), 0)
                    os.fsync(fd)
                    self.counts["turns"] += 1
                    assert self.holder.value == os.getpid(), "two hold the lock"
                finally:
                    self.holder.value = 0
                fcntl.lockf(fd, fcntl.LOCK_UN)
                # Those who poll for the lock get it too.
                time.sleep(self.random.choice([0.02, 0.1]))

    def turns_on_server(self):
        return int.from_bytes(self.on_the_server("counter", 0, 8), "big")

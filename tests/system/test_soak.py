"""Verified work through mounts and the library, on two paths and both versions, under random disconnects.

NFSRDMA_SOAK_SECONDS makes it long, and NFSRDMA_SEED sets its choices. With -s it prints its figures.
"""
import collections
import concurrent.futures
import contextlib
import fcntl
import os
import pathlib
import random
import statistics
import threading
import time

import pytest

from support import locks, mounts, programs
from support.checks import KIB, MIB, assert_same, descriptor
from support.events import counters
from support.rdma_relay import FIRST, SECOND, RdmaRelay
from support.usage import descriptor_count, resident_bytes

SECONDS = float(os.environ.get("NFSRDMA_SOAK_SECONDS", 8))
SEED = int(os.environ.get("NFSRDMA_SEED", 1))
# Different sources, so that a version 3 call that changed paths would miss the duplicate request cache.
OPTIONS = f"remoteports={FIRST}-{SECOND},localports=127.0.0.11-127.0.0.12,rsize=64K,wsize=64K"
FILE_SIZE = 512 * KIB
RING = 5
# Seconds between a worker's steps, and between disconnects, on average.
STEP_PAUSE, DISCONNECT_PAUSE = 0.1, 0.25
SAMPLES = 16


class ThroughMount:
    """The few operations of the library's client that the workers use, as system calls."""

    def __init__(self, root):
        self.root = root

    def rename(self, old, new):
        os.rename(self.root / old, self.root / new)

    def mkdir(self, name, mode):
        os.mkdir(self.root / name, mode)

    def rmdir(self, name):
        os.rmdir(self.root / name)

    def unlink(self, name):
        os.unlink(self.root / name)

    @contextlib.contextmanager
    def create(self, name, flags=0):
        with descriptor(self.root / name, os.O_RDWR | os.O_CREAT | flags) as fd:
            yield MountedFile(fd)


class MountedFile:
    def __init__(self, fd):
        self.fd = fd

    def write(self, data, offset):
        assert os.pwrite(self.fd, data, offset) == len(data)

    def fsync(self):
        os.fsync(self.fd)

    def read(self, count, offset):
        os.posix_fadvise(self.fd, 0, 0, os.POSIX_FADV_DONTNEED)
        return os.pread(self.fd, count, offset)

    def lock(self, kind, start, length, _flags):
        if not locks.ofd(self.fd, kind, start, length):
            raise BlockingIOError


# Each worker is a generator that yields after a step, and has a folder of its own. `truth` is the server's view of it.

def writes(client, folder, truth, chance):
    model = bytearray(FILE_SIZE)
    with client.create(f"{folder}/data") as file:
        file.write(bytes(model), 0)
        while True:
            for _ in range(chance.randint(1, 3)):
                size = chance.randint(1, chance.choice([3 * KIB, 200 * KIB]))
                offset = chance.randrange(FILE_SIZE - size)
                model[offset:offset + size] = data = chance.randbytes(size)
                file.write(data, offset)
            file.fsync()
            assert_same((truth / "data").read_bytes(), model, "the server's copy")
            assert_same(file.read(size, offset), data, "what was read back")
            yield


def names(client, folder, truth, chance):
    """Applied twice, each of these would fail with ENOENT or EEXIST."""
    def expect(*others):
        assert set(os.listdir(truth)) == {f"ring{place}", *others}

    place = 0
    with client.create(f"{folder}/ring0", os.O_EXCL):
        inode = (truth / "ring0").stat().st_ino
    while True:
        old, place = place, (place + 1) % RING
        client.rename(f"{folder}/ring{old}", f"{folder}/ring{place}")
        name = f"{chance.getrandbits(64):x}"
        client.mkdir(f"{folder}/{name}.d", 0o755)
        with client.create(f"{folder}/{name}", os.O_EXCL):
            expect(name, f"{name}.d")
        yield
        client.unlink(f"{folder}/{name}")
        client.rmdir(f"{folder}/{name}.d")
        # A mount hides a file that is unlinked before the kernel has released it, and removes it then.
        programs.eventually(lambda: not any(each.startswith(".nfs") for each in os.listdir(truth)))
        expect()
        assert (truth / f"ring{place}").stat().st_ino == inode


def locking(client, folder, truth, chance):
    """Two open files take turns, so a lock that is lost shows, and so does one that stays."""
    with client.create(f"{folder}/locked") as holder, client.create(f"{folder}/locked") as rival:
        while True:
            start = chance.randrange(100)
            holder.lock(fcntl.F_WRLCK, start, 100, 0)
            yield
            with pytest.raises(BlockingIOError):
                rival.lock(fcntl.F_WRLCK, start + 99, 1, 0)
            holder.lock(fcntl.F_UNLCK, start, 100, 0)
            holder, rival = rival, holder


class Soak:
    def __init__(self):
        self.stop, self.steps, self.longest_step = threading.Event(), {}, {}

    def work(self, name, worker, chance):
        try:
            with contextlib.closing(worker):
                while not self.stop.wait(chance.uniform(0, 2 * STEP_PAUSE)):
                    began = time.monotonic()
                    next(worker)
                    self.steps[name] = self.steps.get(name, 0) + 1
                    self.longest_step[name] = max(self.longest_step.get(name, 0), time.monotonic() - began)
        finally:
            self.stop.set()

    def disturb(self, relays, targets, chance):
        try:
            while not self.stop.wait(chance.uniform(0, 2 * DISCONNECT_PAUSE)):
                relay, kind = chance.choice(relays), chance.randrange(6)
                procedures = ["WRITE", "COMMIT", "READ", "RENAME", "REMOVE", "CREATE"]
                procedures += ["MKDIR", "RMDIR"] if relay.version == "3" else ["OPEN", "CLOSE", "LOCK", "LOCKU"]
                if kind == 0:
                    programs.run(programs.stat, "inject", chance.choice(targets))
                elif kind == 1:
                    # So that some calls are still executing when their duplicates arrive.
                    relay.delay(value=200, count=2)
                    self.stop.wait(chance.uniform(0, 0.1))
                    relay.disconnect(address=chance.choice([FIRST, SECOND]))
                else:
                    fault = "disconnect_before" if kind == 2 else "disconnect_after"
                    relay.command(fault, procedure=chance.choice(procedures), count=1)
        finally:
            self.stop.set()


def own_clients():
    return [ring.stem for ring in pathlib.Path("/dev/shm").glob(f"nfsrdma-*/{os.getpid()}-*.ring")]


def paths_of(targets):
    return [path for target in targets for path in counters(target)["paths"]]


def sample(pids, targets):
    keys = sum(path["levels"]["keys_pooled"] for path in paths_of(targets))
    return {"memory": sum(map(resident_bytes, pids)), "descriptors": sum(map(descriptor_count, pids)), "keys": keys}


@pytest.mark.place("ganesha")
@pytest.mark.timeout(SECONDS + 300)
def test_soak(server):
    soak, chance, samples = Soak(), random.Random(SEED), []
    totals = collections.Counter()
    with RdmaRelay("3", server.export) as old, RdmaRelay("4.2", server.export) as new:
        relays, workers, points = [old, new], {}, []
        for relay in relays:
            # Each version and each face is seen with one thread and with two.
            mount_threads, library_threads = (1, 2) if relay is old else (2, 1)
            points.append(relay.mount(f"{OPTIONS},threads={mount_threads}"))
            connected = relay.connect(f"{OPTIONS},threads={library_threads}")
            for way, client in ("mount", ThroughMount(points[-1])), ("library", connected):
                # This ganesha has no NLM.
                for job in [writes, names] if relay is old else [writes, names, locking]:
                    name = f"{job.__name__}-{way}-v{relay.version}"
                    truth = pathlib.Path(server.path, name)
                    truth.mkdir()
                    workers[name] = job(client, name, truth, random.Random(f"{SEED}{name}"))
        pids, targets = [os.getpid(), *map(mounts.daemon_of, points)], [*map(str, points), *own_clients()]

        with concurrent.futures.ThreadPoolExecutor(len(workers) + 1) as pool:
            running = [pool.submit(soak.work, *each, random.Random(chance.random())) for each in workers.items()]
            running.append(pool.submit(soak.disturb, relays, targets, chance))
            try:
                began = time.monotonic()
                for due in range(1, SAMPLES + 1):
                    if soak.stop.wait(began + due * SECONDS / SAMPLES - time.monotonic()):
                        break
                    samples.append(sample(pids, targets))
                programs.eventually(lambda: soak.stop.is_set() or len(soak.steps) == len(workers))
            finally:
                soak.stop.set()
        for each in running:
            each.result()

        programs.eventually(lambda: not any(path["levels"]["keys_in_use"] for path in paths_of(targets)))
        paths = paths_of(targets)
        for relay in relays:
            totals += relay.statistics().events

    reconnects = sum(path["totals"]["reconnects"] for path in paths)
    early, late = ({key: statistics.median(each[key] for each in part) for key in samples[0]}
                   for part in (samples[SAMPLES // 4:SAMPLES // 2], samples[-SAMPLES // 4:]))
    print(f"\n{SECONDS:g} s, seed {SEED}: {sum(soak.steps.values())} verified steps, the longest",
          f"{max(soak.longest_step.values()):.1f} s; {reconnects} reconnects, {totals['disconnected']} forced by the",
          f"relay; {totals['duplicates_answered']} duplicates answered and {totals['duplicates_dropped']} dropped",
          f"\nearly: {early}\nlate:  {late}")
    assert reconnects >= max(1, SECONDS - 60)
    assert late["memory"] - early["memory"] < 24 * MIB
    # A path that is reconnecting has neither its socket nor its keys.
    assert late["descriptors"] - early["descriptors"] <= len(paths)
    assert late["keys"] - early["keys"] <= 16 * len(paths)

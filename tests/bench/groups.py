"""What is compared with what."""
import collections
import contextlib
import dataclasses
import io
import os
import pathlib
import shutil
import tarfile
import tempfile
import time
import typing

import clients

KIB, MIB = 1 << 10, 1 << 20
LAB_SERVER = "192.0.2.1:/export"
LARGE_READ, LARGE_WRITE = {"size": MIB, "depth": 8}, {"size": MIB, "depth": 8, "write": 1}
QUEUED = {"1 MiB read, depth 8": LARGE_READ, "1 MiB write, depth 8": LARGE_WRITE,
          "4 KiB read, depth 1": {"depth": 1}, "4 KiB read, depth 32": {"depth": 32}}

# Each turns a measurement into a figure. Less is better for all but a rate.
UNITS = {
    "/s": lambda run: run["operations"] / run["seconds"],
    "µs": lambda run: run["seconds"] / run["operations"] * 1e6,
    "µs of CPU": lambda run: run["cpu_seconds"] / run["operations"] * 1e6,
    "allocations": lambda run: run["allocations"] / run["operations"],
    "MiB": lambda run: run["peak_kib"] / KIB,
    "% of a core": lambda run: run["cpu_seconds"] / run["seconds"] * 100,
}


@dataclasses.dataclass
class Comparison:
    name: str
    ours: typing.Callable
    peer: typing.Optional[typing.Callable] = None
    peer_name: str = ""
    units: tuple = ("/s",)


class Bench:
    """A scratch folder on the group's server."""

    def __init__(self, settings, export):
        self.settings, self.export = settings, export
        self.file_size = max(8, int(64 * settings.scale)) * MIB
        self.files = max(1, int(2000 * settings.scale))
        self.timed = {"seconds": settings.seconds, "warmup": settings.seconds / 4, "file_size": self.file_size}
        self.whole = {"bytes": self.file_size, "file_size": self.file_size}
        export.library(**LARGE_WRITE, **self.whole)

    def small_files(self, count):
        """Made once, by whichever comparison first needs them."""
        with self.export.mounted("ours") as path:
            (path / "small").mkdir(exist_ok=True)
            for number in range(len(os.listdir(path / "small")), count):
                (path / "small" / str(number)).write_bytes(bytes(16 * KIB))
        return {"files": count, "size": 16 * KIB}


def library(bench):
    export = bench.export
    for name, work in QUEUED.items():
        yield Comparison(name, lambda: export.library(**work, **bench.timed),
                         lambda: export.on_mount("kernel", "direct", **work, **bench.timed), "kernel")
    yield Comparison(f"read {bench.files} files of 16 KiB", lambda: export.library(**bench.small_files(bench.files)),
                     lambda: export.on_mount("kernel", "buffered", threads=16, **bench.small_files(bench.files)),
                     "kernel")


def source_tree(path, files):
    with tarfile.open(path, "w") as archive:
        for number in range(files):
            member = tarfile.TarInfo(f"tree/{number // 50}/{number}")
            member.size = 1000 + number * 997 % 15000
            archive.addfile(member, io.BytesIO(bytes(member.size)))


def mount(bench):
    export = bench.export

    def both(name, measure):
        return Comparison(name, lambda: measure("ours"), lambda: measure("kernel"), "kernel")

    for name, work in QUEUED.items():
        yield both("direct " + name, lambda whose: export.on_mount(whose, "direct", **work, **bench.timed))
    for name, is_write in (("read", 0), ("write", 1)):
        yield both(f"buffered 1 MiB {name}",
                   lambda whose: export.on_mount(whose, "buffered", size=MIB, write=is_write, **bench.whole))

    # The three take their turns on the same trees, so each round is measured once and then handed out.
    with tempfile.NamedTemporaryFile() as archive:
        source_tree(archive.name, bench.files)
        commands = {"untar": lambda path: ["tar", "-xf", archive.name, "-C", path],
                    "ls -lR": lambda path: ["ls", "-lR", path / "tree"],
                    "rm -r": lambda path: ["rm", "-r", path / "tree"]}
        waiting = collections.defaultdict(list)

        def step(name, whose):
            if not waiting[name, whose]:
                for each, command in commands.items():
                    with export.mounted(whose) as path:
                        waiting[each, whose].append(clients.timed(bench.files, *command(path)))
            return waiting[name, whose].pop(0)

        for name in commands:
            yield both(f"{name} of {bench.files} files", lambda whose: step(name, whose))


def drop_in(bench):
    export = bench.export
    if not export.options.startswith("vers=3"):
        return  # which is what programs use libnfs for
    url = "nfs://" + export.source.replace(":/", "/")
    ours = [export.build / "cli/nfsrdma", "run", "-o", export.options, "--"]
    for name, work in {**QUEUED, "4 KiB write, depth 32": {"depth": 32, "write": 1}}.items():
        yield Comparison(name, lambda: export.load("libnfs", url, ours, **work, **bench.timed),
                         lambda: export.load("libnfs", url, **work, **bench.timed), "libnfs", ("/s", "µs of CPU"))


def iwarp(bench):
    with clients.relay(bench.export.build):
        for name, work in (("1 MiB read, depth 8", LARGE_READ), ("1 MiB write, depth 8", LARGE_WRITE)):
            yield Comparison(name, lambda: bench.export.library("proto=rdma,provider=iwarp", **work, **bench.timed),
                             lambda: bench.export.library(**work, **bench.timed), "our TCP", ("µs of CPU",))


def process_usage(pid):
    status = dict(line.split(":", 1) for line in pathlib.Path(f"/proc/{pid}/status").read_text().splitlines())
    threads = pathlib.Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9, int(status["VmRSS"].split()[0])


def cost(bench):
    export = bench.export

    def idle():
        with export.mounted("ours") as path:
            daemon = export.daemon_of(path)
            before, start = process_usage(daemon)[0], time.monotonic()
            time.sleep(4 * bench.settings.seconds)
            cpu, resident = process_usage(daemon)
            return {"cpu_seconds": cpu - before, "seconds": time.monotonic() - start, "peak_kib": resident}

    def tenfold(name, measure, units=("µs", "MiB")):
        return Comparison("ten times " + name, lambda: measure(10), lambda: measure(1), "one time", units)

    def write(size):
        return export.library("gather", client="library-buffered", size=MIB, write=1, bytes=size, file_size=size)

    def list_folder(count):
        folder = pathlib.Path(os.environ["NFSRDMA_GANESHA_EXPORT"] + export.source.partition(":/export")[2])
        (folder / str(count)).mkdir(exist_ok=True)
        for number in range(count):
            (folder / str(count) / str(number)).touch()
        with export.mounted("ours") as path:
            return clients.timed(count, "ls", "-l", path / str(count))

    yield Comparison("an idle mount", idle, units=("% of a core", "MiB"))
    yield tenfold("the size of a buffered write", lambda factor: write(2 * factor * bench.file_size))
    yield tenfold("the files in a listing", lambda factor: list_folder(factor * bench.files), ("µs",))
    yield tenfold("the open files", lambda factor: export.library(
        depth=32, idle_opens=factor * bench.files // 20, **bench.timed))
    yield tenfold("the queue depth", lambda factor: export.library(depth=32 * factor, **bench.timed))


def alone(settings, version):
    export = clients.Export(settings.build, "127.0.0.1:/", f"vers={version},provider=verbs")
    timed = {"program": "nfsrdma-load-alone", "seconds": settings.seconds, "warmup": settings.seconds / 4}
    for depth in (1, 32):
        yield Comparison(f"4 KiB read, depth {depth}", lambda: export.library(depth=depth, **timed),
                         units=("µs", "µs of CPU", "allocations"))

    def with_threads(name, measure):
        return Comparison(name + ", threads=2", lambda: measure(2), lambda: measure(1), "one thread")

    yield with_threads("4 KiB read by as many callers", lambda count: export.library(
        f"threads={count}", client="library-blocking", threads=count, **timed))
    large = max(8, int(256 * settings.scale)) * MIB
    yield with_threads(f"{large // MIB} MiB read by one caller", lambda count: export.library(
        f"threads={count}", client="library-blocking", size=large, file_size=large, **timed))


Group = collections.namedtuple("Group", "place comparisons")
GROUPS = {"library": Group("guest", library), "mount": Group("guest", mount), "drop-in": Group("ganesha", drop_in),
          "iwarp": Group("ganesha", iwarp), "cost": Group("ganesha", cost), "alone": Group("nowhere", alone)}


@contextlib.contextmanager
def scratch_folder(place, settings, version):
    source, options = "127.0.0.1:/export", f"vers={version},proto=tcp"
    if place == "guest":
        source, options = settings.server or LAB_SERVER, f"vers={version},proto=rdma,port=20049,{settings.options}"
    whole = clients.Export(settings.build, source, options.strip(","))
    with whole.mounted("ours") as path:
        name = os.path.basename(tempfile.mkdtemp(prefix="nfsrdma-bench.", dir=path))
    try:
        yield clients.Export(settings.build, f"{source.rstrip('/')}/{name}", whole.options)
    finally:
        with whole.mounted("ours") as path:
            shutil.rmtree(path / name)


def alternate(comparison, rounds):
    runs = {"ours": [], "peer": []}
    sides = [side for side in runs if getattr(comparison, side)]
    for _ in range(rounds):
        for side in sides:
            runs[side].append(getattr(comparison, side)())
        sides.reverse()
    return runs


def measure(name, settings):
    """Gives a row for each figure, with its value in every round."""
    group = GROUPS[name]
    for version in settings.versions.split(","):
        with contextlib.ExitStack() as stack:
            if group.place == "nowhere":
                comparisons = group.comparisons(settings, version)
            else:
                export = stack.enter_context(scratch_folder(group.place, settings, version))
                comparisons = group.comparisons(Bench(settings, export))
            for comparison in comparisons:
                if settings.match not in comparison.name:
                    continue
                runs = alternate(comparison, settings.rounds)
                for unit in comparison.units:
                    yield {"group": name, "version": version, "work": comparison.name, "unit": unit,
                           "peer_name": comparison.peer_name,
                           **{side: [UNITS[unit](run) for run in each] for side, each in runs.items()}}

"""What is compared with what."""
import collections
import dataclasses
import fcntl
import os
import pathlib
import shutil
import tempfile
import time
import unittest.mock
import typing

import clients
import takeover
import trees
import works

KIB, MIB = 1 << 10, 1 << 20
LARGE_READ, LARGE_WRITE = {"size": MIB, "depth": 8}, {"size": MIB, "depth": 8, "write": 1}
SMALL_WRITES = {"depth": 32, "write": 1}
QUEUED = {"1 MiB read, depth 8": LARGE_READ, "1 MiB write, depth 8": LARGE_WRITE,
          "4 KiB read, depth 1": {"depth": 1}, "4 KiB read, depth 32": {"depth": 32}}


@dataclasses.dataclass
class Comparison:
    name: str
    ours: typing.Callable
    peer: typing.Optional[typing.Callable] = None
    peer_name: str = ""
    units: tuple = ("/s",)


def library(bench):
    export = bench.export
    for name, work in QUEUED.items():
        yield Comparison(name, lambda: export.library(**work, **bench.timed),
                         lambda: export.on_mount("kernel", "direct", **work, **bench.timed), "kernel")
    for name, files in {f"read {bench.files} files of 16 KiB": bench.small_files,
                        f"4 KiB of each of {bench.files} files, 8 folders deep": bench.deep_ranges}.items():
        yield Comparison(name, lambda: export.library(**files()),
                         lambda: export.on_mount("kernel", "buffered", threads=16, **files()), "kernel")


def python(bench):
    export = bench.export

    def on_kernels_mount(**work):
        with export.mounted("kernel") as path:
            return export.python("load_files", path, **work)

    yield Comparison("1 MiB read into a registered array",
                     lambda: export.python("read_blocks", export.url(), size=MIB, **bench.timed),
                     lambda: export.library(client="library-blocking", size=MIB, **bench.timed), "C")
    for workers in (2, 8):
        yield Comparison(f"a loader of {bench.files} files of 16 KiB, {workers} workers",
                         lambda: export.python("load_files", export.url(), workers=workers, **bench.small_files()),
                         lambda: on_kernels_mount(workers=workers, **bench.small_files()), "kernel")


def sync(bench):
    """Both have made every file stable when they end."""
    export = bench.export
    source = pathlib.Path(bench.stack.enter_context(tempfile.TemporaryDirectory()))
    trees.settled(source / "synced", bench.files)

    def ours():
        return clients.timed(bench.files, export.build / "cli/nfsrdma", "sync", source / "synced", export.url())

    def rsync():
        with export.mounted("kernel") as path:
            return clients.timed(bench.files, "rsync", "-a", source / "synced", path)

    def afresh(copy):
        with export.writable() as path:
            shutil.rmtree(path / "synced", ignore_errors=True)
        return bench.counted(copy)

    def again(copy):
        ours()
        return bench.counted(copy)

    for turn, name in ((afresh, "new"), (again, "unchanged")):
        yield Comparison(f"{bench.files} small files, {name}", lambda: turn(ours), lambda: turn(rsync), "rsync",
                         ("/s", "calls") if export.is_here else ("/s",))


def on_both_mounts(name, measure, units=("/s",)):
    return Comparison(name, lambda: measure("ours"), lambda: measure("kernel"), "kernel", units)


def mount(bench):
    export = bench.export
    for name, work in {**QUEUED, "4 KiB write, depth 32": SMALL_WRITES}.items():
        yield on_both_mounts("direct " + name, lambda whose: export.on_mount(whose, "direct", **work, **bench.timed))
    for name, is_write in (("read", 0), ("write", 1)):
        yield on_both_mounts(f"buffered 1 MiB {name}", lambda whose: export.on_mount(
            whose, "buffered", size=MIB, write=is_write, **bench.whole))
    yield on_both_mounts("100-byte appends", lambda whose: export.on_mount(
        whose, "append", size=100, write=1, bytes=bench.files * 200, file_size=bench.files * 200))


def files(bench):
    """A work's steps depend on each other, so each round is measured once and then handed out."""
    waiting = collections.defaultdict(list)

    def step(work, names, name, whose):
        if not waiting[name, whose]:
            for each, figures in zip(names, work(bench, whose), strict=True):
                waiting[each, whose].append(figures)
        return waiting[name, whose].pop(0)

    for work, names in works.named(bench).items():
        for name in names:
            yield on_both_mounts(name, lambda whose: step(work, names, name, whose),
                                 ("/s", "calls") if bench.export.is_here else ("/s",))


def io_uring(bench):
    def comparison(name, measure):
        return Comparison(name, lambda: measure("io_uring"), lambda: measure(""), "/dev/fuse")

    def load(client, options, **work):
        with bench.export.mounted("ours", options) as path:
            return bench.export.load(client, path, **work)

    for name, work in {**QUEUED, "4 KiB write, depth 32": SMALL_WRITES}.items():
        yield comparison("direct " + name, lambda options: load("direct", options, **work, **bench.timed))
    yield comparison("100-byte appends", lambda options: load(
        "append", options, size=100, write=1, bytes=bench.files * 200, file_size=bench.files * 200))
    yield comparison(f"16 threads read {bench.files} files, again",
                     lambda options: works.read_small(bench, "ours", options)[1])


# As in the guest's kernel. With no AES instructions OpenSSL would use SSSE3, which is emulated nine times more slowly.
AES_BY_TABLES = {"OPENSSL_ia32cap": "~0x20000000000"}


def security(bench):
    def comparisons(protection, way, ours):
        """`ours` has what the kernel's client gets from its daemons."""
        export = clients.Export(bench.export.build, bench.export.source,
                                f"{bench.export.options.partition(',')[0]},{way}")

        def load(whose, client, **work):
            with export.mounted(whose, ours if whose == "ours" else "") as path:
                return export.load(client, path, **work)

        for name, work in (("1 MiB read", LARGE_READ), ("1 MiB write", LARGE_WRITE)):
            yield Comparison(f"{protection}: library {name}, depth 8",
                             lambda: export.library(ours, **work, **bench.timed),
                             lambda: load("kernel", "direct", **work, **bench.timed), "kernel")
            yield on_both_mounts(f"{protection}: direct {name}, depth 8",
                                 lambda whose: load(whose, "direct", **work, **bench.timed))
            yield on_both_mounts(f"{protection}: buffered {name}", lambda whose: load(
                whose, "buffered", size=MIB, write=work.get("write", 0), **bench.whole))

    def kerberos(flavour, name):
        with unittest.mock.patch.dict(os.environ, AES_BY_TABLES if flavour == "krb5p" else {}):
            yield from comparisons(name, f"proto=rdma,port=20049,sec={flavour}", "keytab=/etc/krb5.keytab")

    with clients.gssd():
        with clients.encryption_type_of_the_kernel():
            for flavour in ("krb5", "krb5i", "krb5p"):
                yield from kerberos(flavour, flavour)
        yield from kerberos("krb5i", "krb5i, ours on SHA-1")
    yield from comparisons("TLS", "proto=tcp,sec=sys,xprtsec=tls", "tls_ca=/run/certificates/ca.pem")


def drop_in(bench):
    export = bench.export
    if not export.options.startswith("vers=3"):
        return  # which is what programs use libnfs for
    url = "nfs://" + export.source.replace(":/", "/")
    ours = [export.build / "cli/nfsrdma", "run", "-o", export.options, "--"]
    for name, work in {**QUEUED, "4 KiB write, depth 32": SMALL_WRITES}.items():
        yield Comparison(name, lambda: export.load("libnfs", url, ours, **work, **bench.timed),
                         lambda: export.load("libnfs", url, **work, **bench.timed), "libnfs", ("/s", "µs of CPU"))


def iwarp(bench):
    with clients.relay(bench.export.build) as relay:
        yield Comparison("Ctrl-C in Python, in an outage", lambda: bench.export.python(
            "interrupt", bench.export.url("proto=rdma,provider=iwarp"), server=relay.pid), units=("µs",))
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

    def release_locks(count):
        with export.mounted("ours", "busypoll=0") as path, (path / "locked").open("w") as file:
            daemon = export.daemon_of(path)
            for start in range(0, 2 * count, 2):
                fcntl.lockf(file, fcntl.LOCK_EX, 1, start)
            before = process_usage(daemon)[0]
            for start in range(0, 2 * count, 2):
                fcntl.lockf(file, fcntl.LOCK_UN, 1, start)
            return {"operations": count, "cpu_seconds": process_usage(daemon)[0] - before}

    yield Comparison("an idle mount", idle, units=("% of a core", "MiB"))
    yield tenfold("the size of a buffered write", lambda factor: write(2 * factor * bench.file_size))
    yield tenfold("the files in a listing", lambda factor: list_folder(factor * bench.files), ("µs",))
    yield tenfold("the open files", lambda factor: export.library(
        depth=32, idle_opens=factor * bench.files // 20, **bench.timed))
    yield tenfold("the queue depth", lambda factor: export.library(depth=32 * factor, **bench.timed))
    # The lab's ganesha runs no NLM.
    if not export.options.startswith("vers=3"):
        yield tenfold("the locks released", lambda factor: release_locks(factor * bench.files // 2), ("µs of CPU",))


def changing_daemons(bench):
    def with_and_without(name, measure):
        return Comparison(name, lambda: measure(True), lambda: measure(False), "no ledger")

    yield with_and_without("direct 4 KiB read, depth 32",
                           lambda keeps: takeover.load(bench, keeps, "direct", depth=32, **bench.timed))
    yield with_and_without("100-byte appends", lambda keeps: takeover.load(
        bench, keeps, "append", size=100, write=1, bytes=bench.files * 1000, file_size=bench.files * 1000))
    yield with_and_without(f"16 threads read {bench.files} files, cold",
                           lambda keeps: takeover.load(bench, keeps, "buffered", threads=16, **bench.small_files()))
    yield with_and_without("make and remove a file",
                           lambda keeps: takeover.repeated(bench, keeps, takeover.make_and_remove))
    if not bench.export.options.startswith("vers=3"):
        yield with_and_without("lock and unlock",
                               lambda keeps: takeover.repeated(bench, keeps, takeover.lock_and_unlock))
    for inodes in (max(1, bench.files // 20), bench.files * 50):
        for change in (takeover.upgrade, takeover.crash):
            yield Comparison(f"the longest read in one {change.__name__}, {inodes} inodes",
                             lambda: takeover.longest_read(bench, change, inodes), units=("µs",))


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


def fuse(settings, version):
    """The daemon on a provider that answers from memory, beside one that does nothing."""
    export = clients.Export(settings.build, "127.0.0.1:/", f"vers={version},provider=verbs,noacl,nolock")
    timed = {"seconds": settings.seconds, "warmup": settings.seconds / 4}

    def on_mount(whose, client, options, work):
        with export.mounted(whose, options) as path:
            return export.load(client, path, **work, **timed)

    loads = {f"direct {name}": ("direct", "", work) for name, work in QUEUED.items() if "read" in name}
    for name, load in {**loads, "fstat, uncached": ("stat", "actimeo=0", {})}.items():
        yield Comparison(name, lambda: on_mount("alone", *load), lambda: on_mount("null", *load), "null daemon")
    yield Comparison("direct 1 MiB read, depth 8, threads=2",
                     lambda: on_mount("alone", "direct", "threads=2", LARGE_READ),
                     lambda: on_mount("alone", "direct", "", LARGE_READ), "one thread")


Group = collections.namedtuple("Group", "place comparisons")
GROUPS = {"library": Group("guest", library), "mount": Group("guest", mount), "files": Group("guest", files),
          "python": Group("guest", python), "sync": Group("guest", sync), "io_uring": Group("newest guest", io_uring),
          "security": Group("secure guest", security),
          "drop-in": Group("ganesha", drop_in), "iwarp": Group("ganesha", iwarp), "cost": Group("ganesha", cost),
          "takeover": Group("ganesha", changing_daemons),
          "alone": Group("nowhere", alone), "fuse": Group("nowhere", fuse)}

"""How much faster one file is on four data servers than on one. tests/bench/pnfs runs it."""
import contextlib
import itertools
import os
import statistics
import sys
import time

from support import library, metadata_server, mounts, programs, servers, striping
from support.checks import MIB, assert_same, descriptor, noise

RATE = 8 * MIB
DATA = noise(32 * MIB)
BLOCKS = range(0, len(DATA), MIB)


@contextlib.contextmanager
def by_library(cluster):
    with library.Client(cluster.source, cluster.options()) as client:
        yield lambda: client.put("out", DATA), lambda: client.get("in")


@contextlib.contextmanager
def by_mount(cluster):
    def write():
        with descriptor(mnt / "out", os.O_WRONLY | os.O_CREAT) as fd:
            for offset in BLOCKS:
                os.write(fd, DATA[offset:offset + MIB])
            os.fsync(fd)

    def read():
        with descriptor(mnt / "in", os.O_RDONLY) as fd:
            return b"".join(os.read(fd, MIB) for _ in BLOCKS)

    with mounts.ours(cluster.source, cluster.options()) as mnt:
        yield write, read


def rates(shape, client):
    """Of writing and of reading, in MiB a second."""
    folder = servers.Folder(servers.machine("ganesha"), "striped")
    with metadata_server.running(shape, folder) as cluster, client(cluster) as (write, read):
        cluster.put("in", DATA)
        for server in cluster.servers:
            server.rate = RATE
        start, _, written, data, end = time.monotonic(), write(), time.monotonic(), read(), time.monotonic()
        cluster.assert_holds("out", DATA)
        assert_same(data, DATA)
    folder.remove()
    return len(DATA) / MIB / (written - start), len(DATA) / MIB / (end - written)


def main(build, rounds):
    programs.locate(build)
    layouts = {"flexible files": striping.Shape, "files": striping.files}
    print("| MiB a second | Four / one | Ratio (range) |\n|---|---|---|")
    for (layout, shape), client in itertools.product(layouts.items(), (by_library, by_mount)):
        turns = [[rates(shape(stripes=count, mirrors=1, unit=MIB), client) for count in (4, 1)] for _ in range(rounds)]
        for index, work in enumerate(("write", "read")):
            pairs = [(four[index], one[index]) for four, one in turns]
            four, one = map(statistics.median, zip(*pairs))
            ratios = [four / one for four, one in pairs]
            print(f"| {layout}, {client.__name__.removeprefix('by_')}, {work} | {four:.1f} / {one:.1f} | "
                  f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |", flush=True)


main(sys.argv[1], int(sys.argv[2]))

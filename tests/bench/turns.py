"""Gives a group its scratch folder, and each side of a comparison its turns."""
import contextlib
import faulthandler
import functools
import os
import shutil
import tempfile
import time

import clients
import trees
from groups import GROUPS, KIB, LARGE_WRITE, MIB

LONGEST_TURN = 1800

# Each turns a measurement into a figure. Less is better for all but a rate.
UNITS = {
    "/s": lambda run: run["operations"] / run["seconds"],
    "µs": lambda run: run["seconds"] / run["operations"] * 1e6,
    "µs of CPU": lambda run: run["cpu_seconds"] / run["operations"] * 1e6,
    "calls": lambda run: run["calls"] / run["operations"],
    "allocations": lambda run: run["allocations"] / run["operations"],
    "MiB": lambda run: run["peak_kib"] / KIB,
    "% of a core": lambda run: run["cpu_seconds"] / run["seconds"] * 100,
}


class Bench:
    """A scratch folder on the group's server."""

    def __init__(self, settings, export, stack):
        self.settings, self.export, self.stack = settings, export, stack
        self.file_size = max(8, int(64 * settings.scale)) * MIB
        self.files = max(1, int(2000 * settings.scale))
        self.modules = max(1, self.files // 4)
        self.tree = settings.tree
        self.own_files = max(1, self.tree // 4)
        self.timed = {"seconds": settings.seconds, "warmup": settings.seconds / 4, "file_size": self.file_size}
        self.whole = {"bytes": self.file_size, "file_size": self.file_size}
        self.made = set()
        export.library(**LARGE_WRITE, **self.whole)

    def make(self, tree, count):
        """Once, for whichever comparison first needs it."""
        if tree not in self.made:
            self.made.add(tree)
            with self.export.writable() as path:
                tree(path / tree.__name__, count)
            time.sleep(trees.TIME_TO_REST)

    @functools.cached_property
    def archive(self):
        file = self.stack.enter_context(tempfile.NamedTemporaryFile())
        trees.archive(file.name, self.tree)
        return file.name

    def small_files(self):
        self.make(trees.small, self.files)
        return {"files": self.files, "size": 16 * KIB}

    def deep_ranges(self):
        self.make(trees.deep, self.files)
        return {"files": self.files, "size": 4 * KIB, "offset": 8 * KIB, "folders": trees.DEEP_FOLDERS}

    def counted(self, measure):
        """With the calls that the server has had for it, where that can be seen."""
        if not self.export.is_here:
            return measure()
        before = clients.calls_at_server()
        return {**measure(), "calls": clients.calls_at_server() - before}


@contextlib.contextmanager
def scratch_folder(place, settings, version):
    source, options = "127.0.0.1:/export", f"vers={version},proto=tcp"
    if place == "secure guest":
        source, options = clients.SECURE_SERVER, options + ",sec=sys"
    elif place.endswith("guest"):
        source, options = settings.server or clients.LAB_SERVER, f"vers={version},proto=rdma,port=20049"
        options += "," + settings.options
    whole = clients.Export(settings.build, source, options.strip(","))
    with whole.writable() as path:
        name = os.path.basename(tempfile.mkdtemp(prefix="nfsrdma-bench.", dir=path))
        (path / name).chmod(0o755)  # as the top of an export has it
    try:
        yield clients.Export(settings.build, f"{source.rstrip('/')}/{name}", whole.options)
    finally:
        with whole.writable() as path:
            shutil.rmtree(path / name)


def set_watchdog():
    """Ends the benchmark, and shows where it waits, unless it is set again in time."""
    faulthandler.dump_traceback_later(LONGEST_TURN, exit=True)


def alternate(comparison, rounds):
    runs = {"ours": [], "peer": []}
    sides = [side for side in runs if getattr(comparison, side)]
    for _ in range(rounds):
        for side in sides:
            set_watchdog()
            runs[side].append(getattr(comparison, side)())
        sides.reverse()
    return runs


def measure(name, settings):
    """Gives a row for each figure, with its value in every round."""
    group = GROUPS[name]
    for version in settings.versions.split(","):
        set_watchdog()
        with contextlib.ExitStack() as stack:
            if group.place == "nowhere":
                comparisons = group.comparisons(settings, version)
            else:
                export = stack.enter_context(scratch_folder(group.place, settings, version))
                comparisons = group.comparisons(Bench(settings, export, stack))
            for comparison in comparisons:
                if settings.match not in comparison.name:
                    continue
                runs = alternate(comparison, settings.rounds)
                for unit in comparison.units:
                    yield {"group": name, "version": version, "work": comparison.name, "unit": unit,
                           "peer_name": comparison.peer_name,
                           **{side: [UNITS[unit](run) for run in each] for side, each in runs.items()}}

"""What programs do with many files, on either client's mount. Each function gives the figures of its steps."""
import sys
import time

import clients
import trees

IMPORT = """import sys, time
sys.path.insert(0, sys.argv[1])
start = time.monotonic()
import package
print(time.monotonic() - start)"""


def unpack_list_and_remove(bench, whose):
    archive = bench.archive
    for command in (["tar", "-xf", archive, "-C", "{}"], ["ls", "-lR", "{}/tree"], ["rm", "-r", "{}/tree"]):
        # It reads each directory twice, which costs a second call only while the directory is new.
        if command[0] == "rm":
            time.sleep(trees.TIME_TO_REST)
        with bench.export.mounted(whose) as path:
            yield bench.counted(lambda: clients.timed(bench.tree, *(str(word).format(path) for word in command)))


def twice(bench, whose, measure, options=""):
    with bench.export.mounted(whose, options) as path:
        return [bench.counted(lambda: measure(path)) for _ in range(2)]


def list_settled(bench, whose):
    bench.make(trees.settled, bench.tree)
    return twice(bench, whose, lambda path: clients.timed(bench.tree, "ls", "-lR", path / "settled"))


def read_small(bench, whose, options=""):
    files = bench.small_files()
    return twice(bench, whose, lambda path: bench.export.load("buffered", path, threads=16, **files), options)


def read_small_unchecked(bench, whose):
    return read_small(bench, whose, "ro,nocto")[1:]


def git_status(bench, whose):
    bench.make(trees.repository, bench.tree)
    return twice(bench, whose, lambda path: clients.timed(
        bench.tree, "git", "--no-optional-locks", "-C", path / "repository", "status", "--porcelain"))


def python_import(bench, whose):
    bench.make(trees.package, bench.modules)
    return twice(bench, whose, lambda path: {
        "operations": bench.modules, "seconds": float(clients.run(sys.executable, "-ISB", "-c", IMPORT, path))})


def read_after_own_change(bench, whose):
    def for_each(*actions):
        start = time.monotonic()
        for action in actions:
            for file in files:
                action(file)
        return {"operations": len(files), "seconds": time.monotonic() - start}

    def read(file):
        if file.read_bytes() != data:
            sys.exit(f"{file} does not hold what was written")

    data = bytes(range(256)) * 16
    with bench.export.mounted(whose) as path:
        (path / "own").mkdir()
        files = [path / "own" / str(number) for number in range(bench.own_files)]
        yield bench.counted(lambda: for_each(lambda file: file.write_bytes(data), read))
        yield bench.counted(lambda: for_each(lambda file: file.chmod(0o664), read))
    with bench.export.writable() as folder:
        clients.run("rm", "-r", folder / "own")


def named(bench):
    """Each function, with the names of its steps."""
    files, tree = f"{bench.files} files", f"{bench.tree} files"
    return {
        unpack_list_and_remove: [f"untar of {tree}", f"ls -lR of {tree}, new", f"rm -r of {tree}"],
        list_settled: [f"ls -lR of {tree}, settled", f"ls -lR of {tree}, again"],
        read_small: [f"16 threads read {files}, cold", f"16 threads read {files}, again"],
        read_small_unchecked: [f"16 threads read {files}, again under ro,nocto"],
        git_status: [f"git status of {tree}, cold", f"git status of {tree}, again"],
        python_import: [f"Python's import of {bench.modules} files, {turn}" for turn in ("cold", "again")],
        read_after_own_change: [f"{change} and read {bench.own_files} files" for change in ("write", "chmod")]}

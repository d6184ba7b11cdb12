"""What it costs that a mount can change its daemon, and how long a change holds a reader up."""
import concurrent.futures
import contextlib
import fcntl
import os
import pathlib
import signal
import time

import clients

MOST_READS = 10_000_000


def mounted(bench, keeps_ledger):
    """A limit on the size of files leaves no room for a ledger."""
    return bench.export.mounted("ours", through=() if keeps_ledger else ("prlimit", "--fsize=4096"))


def load(bench, keeps_ledger, client, **work):
    with mounted(bench, keeps_ledger) as path:
        return bench.export.load(client, path, **work)


def repeated(bench, keeps_ledger, action):
    with mounted(bench, keeps_ledger) as path, (path / "repeated").open("w") as file:
        start = time.monotonic()
        for number in range(bench.files):
            action(path / f"made-{number}", file)
        return {"operations": bench.files, "seconds": time.monotonic() - start}


def make_and_remove(path, _):
    path.write_bytes(b"data")
    path.unlink()


def lock_and_unlock(_, file):
    fcntl.lockf(file, fcntl.LOCK_EX)
    fcntl.lockf(file, fcntl.LOCK_UN)


def upgrade(export, path):
    clients.run(export.build / "cli/nfsrdma", "upgrade", path)


def crash(export, path):
    os.kill(export.daemon_of(path), signal.SIGKILL)
    os.statvfs(path)


def longest_read(bench, change_daemon, inodes):
    """With that many in the kernel's cache."""
    export, longest = bench.export, 0.0
    folder = pathlib.Path(os.environ["NFSRDMA_GANESHA_EXPORT"] + export.source.partition(":/export")[2]) / f"n{inodes}"
    if not folder.exists():
        folder.mkdir()
        for number in range(inodes):
            (folder / str(number)).write_bytes(b"data")
    with export.mounted("ours", "forcerdirplus") as path, contextlib.ExitStack() as stack:
        os.listdir(path / folder.name)
        fd = os.open(path / folder.name / "0", os.O_RDONLY | os.O_DIRECT)
        stack.callback(os.close, fd)
        change = stack.enter_context(concurrent.futures.ThreadPoolExecutor(1)).submit(change_daemon, export, path)
        for _ in range(MOST_READS):
            is_last, start = change.done(), time.monotonic()
            os.pread(fd, 4, 0)
            longest = max(longest, time.monotonic() - start)
            if is_last:
                break
        change.result()
    return {"operations": 1, "seconds": longest}

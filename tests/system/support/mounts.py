"""Mounts that are gone again, with their daemons, when a test ends."""
import contextlib
import ctypes
import os
import pathlib
import signal
import subprocess
import tempfile

from . import programs

FORCE, LAZY = 1, 2
libc = ctypes.CDLL(None)


def table_entry(path):
    """The source, type and options of the topmost mount on `path`, or None."""
    def unescaped(field):
        return field.decode("unicode_escape")

    rows = [line.split() for line in pathlib.Path("/proc/self/mounts").read_bytes().splitlines()]
    found = [row for row in rows if unescaped(row[1]) == str(path)]
    return (unescaped(found[-1][0]), found[-1][2].decode(), found[-1][3].decode().split(",")) if found else None


def daemon_of(path):
    """Read from the rings, since starting a program is what takes time in the guest."""
    for ring in pathlib.Path("/dev/shm").glob("nfsrdma-*/*.ring"):
        with contextlib.suppress(FileNotFoundError), ring.open("rb") as file:
            if b"\0" + os.fsencode(path) + b"\0" in file.read(3 * 4096):
                return int(ring.name.split("-")[0])
    raise AssertionError(f"no daemon serves {path}")


def unmount(path, flags=0):
    return libc.umount2(os.fsencode(path), flags) == 0


def has_ended(pid):
    try:
        return "State:\tZ" in pathlib.Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def detach(path):
    if table_entry(path):
        unmount(path, FORCE | LAZY)


@contextlib.contextmanager
def folder():
    path = pathlib.Path(tempfile.mkdtemp(prefix="nfsrdma-test."))
    try:
        yield path
    finally:
        detach(path)
        os.rmdir(path)


def start_in_foreground(source, path, options):
    helper = subprocess.Popen([programs.mount_helper, source, path, "-o", options + ",foreground"])
    programs.eventually(lambda: table_entry(path) or helper.poll() is not None)
    assert helper.poll() is None, f"the helper gave {helper.returncode}"
    os.statvfs(path)


@contextlib.contextmanager
def ours(source, options):
    with folder() as path:
        if os.environ.get("NFSRDMA_FOREGROUND"):
            start_in_foreground(source, path, options)
        else:
            programs.run(programs.mount_helper, source, path, "-o", options)
        daemon = daemon_of(path)
        yield path
        if table_entry(path):
            assert not has_ended(daemon), "the daemon died"
            unmount(path)
    programs.eventually(lambda: has_ended(daemon))


@contextlib.contextmanager
def in_foreground(source, options):
    """For tests that end the daemon themselves. Gives the mount point and the daemon, whose log is a pipe."""
    with folder() as path, programs.started(programs.mount_helper, source, path, "-o", options + ",foreground",
                                            stderr=subprocess.PIPE, text=True) as daemon:
        programs.eventually(lambda: table_entry(path) or daemon.poll() is not None)
        assert daemon.poll() is None, daemon.stderr.read()
        os.statvfs(path)
        yield path, daemon


@contextlib.contextmanager
def kernels(source, options):
    with folder() as path:
        programs.run("mount", "-t", "nfs", "-o", f"proto=rdma,port=20049,{options}", source, path)
        yield path
        unmount(path)


@contextlib.contextmanager
def stopped(path):
    daemon = daemon_of(path)
    os.kill(daemon, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(daemon, signal.SIGCONT)

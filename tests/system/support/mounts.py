"""Mounts that are gone again, with their daemons, when a test ends."""
import contextlib
import ctypes
import json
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


def daemons_of(path):
    """Read from the rings, since starting a program is what takes time in the guest. Crashed ones come last."""
    found = []
    for ring in pathlib.Path("/dev/shm").glob("nfsrdma-*/*.ring"):
        with contextlib.suppress(FileNotFoundError), ring.open("rb") as file:
            if b"\0" + os.fsencode(path) + b"\0" in file.read(3 * 4096):
                found.append(int(ring.name.split("-")[0]))
    return sorted(found, key=has_ended)


def daemon_of(path):
    found = daemons_of(path)
    assert found, f"no daemon serves {path}"
    return found[0]


def supervisor_of(daemon):
    return int(pathlib.Path(f"/proc/{daemon}/stat").read_text().rpartition(")")[2].split()[1])


def is_invalidating(daemon):
    """Whether one of its threads waits for a page. Kernels name that wait folio_wait_bit_common or folio_lock."""
    return any("folio_" in wchan.read_text() for wchan in pathlib.Path(f"/proc/{daemon}/task").glob("*/wchan"))


@contextlib.contextmanager
def waiting_for_a_page(daemon, link, path, abort, entering=""):
    """Giving up a lock first drops the pages, one of which a reader has locked. Gives the two programs."""
    opening = f"{entering}\nfd = os.open(path, os.O_RDWR); fcntl.lockf(fd, fcntl.LOCK_EX if locks else fcntl.LOCK_UN)"
    with programs.paused_script(opening, "os.read(fd, 9)", path=str(path), locks=False) as reader, \
            programs.paused_script(opening, "fcntl.lockf(fd, fcntl.LOCK_UN)", path=str(path), locks=True) as locker:
        try:
            link.stall()
            reader.resume()
            assert link.holding.wait(60)
            locker.resume()
            programs.eventually(lambda: is_invalidating(daemon))
            yield reader, locker
        except BaseException:
            # The two cannot end while their requests wait.
            abort()
            raise


def kill_for_good(path):
    """For a mount with maxcrashes=1."""
    daemon = daemon_of(path)
    supervisor = supervisor_of(daemon)
    os.kill(daemon, signal.SIGKILL)
    programs.eventually(lambda: has_ended(supervisor))
    return daemon


def await_successor(path, former):
    return programs.eventually(lambda: [pid for pid in daemons_of(path) if pid != former and not has_ended(pid)])[0]


def crash(path):
    """Ends once another daemon has taken over."""
    daemon = daemon_of(path)
    os.kill(daemon, signal.SIGKILL)
    await_successor(path, daemon)


def upgrade(path):
    former = daemon_of(path)
    told = json.loads(programs.run(programs.command, "upgrade", "--json", path))
    assert told["former_pid"] == former != told["pid"] == await_successor(path, former)
    programs.eventually(lambda: has_ended(former))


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
def ours(source, options, may_change_daemon=False):
    with folder() as path:
        if os.environ.get("NFSRDMA_FOREGROUND"):
            start_in_foreground(source, path, options)
        else:
            programs.run(programs.mount_helper, source, path, "-o", options)
        daemon = daemon_of(path)
        supervisor = supervisor_of(daemon)
        yield path
        if table_entry(path):
            assert not has_ended(supervisor if may_change_daemon else daemon), "the daemon died"
            unmount(path)
    programs.eventually(lambda: has_ended(supervisor))


@contextlib.contextmanager
def in_foreground(source, options, program=None, **settings):
    """For tests that end the mount themselves. Gives the mount point and the supervisor, whose log is a pipe."""
    line = program or programs.mount_helper, source
    with folder() as path, programs.started(*line, path, "-o", options + ",foreground", stderr=subprocess.PIPE,
                                            text=True, **settings) as daemon:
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

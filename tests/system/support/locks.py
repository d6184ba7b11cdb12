"""Locks that conflict even within one process, and the server's view of them."""
import contextlib
import errno
import fcntl
import os
import struct

from . import programs

LAYOUT = "hhqqi4x"


def ofd(fd, kind, start=0, length=0, command=fcntl.F_OFD_SETLK):
    """False if someone else holds the range."""
    try:
        fcntl.fcntl(fd, command, struct.pack(LAYOUT, kind, os.SEEK_SET, start, length, 0))
    except OSError as error:
        if error.errno != errno.EAGAIN:
            raise
        return False
    return True


@contextlib.contextmanager
def holding(fd):
    """Waits for the whole file."""
    programs.eventually(lambda: ofd(fd, fcntl.F_WRLCK))
    yield
    assert ofd(fd, fcntl.F_UNLCK)


def conflict(fd, kind, start=0, length=0):
    """The kind, start and length of a lock that is in the way, or None."""
    answer = fcntl.fcntl(fd, fcntl.F_OFD_GETLK, struct.pack(LAYOUT, kind, os.SEEK_SET, start, length, 0))
    kind, _, start, length, _ = struct.unpack(LAYOUT, answer)
    return None if kind == fcntl.F_UNLCK else (kind, start, length)


def is_free(path, start=0, length=0):
    fd = os.open(path, os.O_RDWR)
    try:
        return conflict(fd, fcntl.F_WRLCK, start, length) is None
    finally:
        os.close(fd)


def held_on_server(server, name):
    """Where each lock on the file starts, as the server's kernel has it. Asking no client frees no lock."""
    numbers, *table = server.sh(f"stat -c '%Hd %Ld %i' {name}; cat /proc/locks").splitlines()
    file = "{:02x}:{:02x}:{}".format(*map(int, numbers.split()))
    rows = [row.split() for row in table]
    return sorted(int(row[-2]) for row in rows if row[1] in ("POSIX", "OFDLCK") and row[-3] == file)

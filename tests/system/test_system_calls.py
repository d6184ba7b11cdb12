"""System calls that FUSE passes on only in part, and that must work as on the kernel's client even so."""
import ctypes
import errno
import fcntl
import mmap
import os
import struct
import time

import pytest

from support import programs
from support.checks import KIB, checked, descriptor, fails_with, libc, noise

pytestmark = pytest.mark.only(fabric="rxe tcp", version="3 4.2")
LONG = "actimeo=600,nobackchannel"
AT_FDCWD, MS_REMOUNT = -100, 32


def handle_of(path):
    handle = ctypes.create_string_buffer(struct.pack("I", 128), 136)
    checked(libc.name_to_handle_at(AT_FDCWD, bytes(path), handle, ctypes.byref(ctypes.c_int()), 0))
    return handle


def open_by_handle(mnt, handle):
    with descriptor(mnt, os.O_RDONLY) as top:
        return checked(libc.open_by_handle_at(top, handle, os.O_RDONLY))


def next_entries(fd, size=200):
    """Names, each with the offset that follows it."""
    data, entries = ctypes.create_string_buffer(size), []
    count = checked(libc.getdents64(fd, data, size))
    rest = data.raw[:count]
    while rest:
        offset, length = struct.unpack_from("qH", rest, 8)
        entries.append((rest[19:length].split(b"\0")[0].decode(), offset))
        rest = rest[length:]
    return entries


def remaining_entries(fd):
    return [entry for batch in iter(lambda: next_entries(fd), []) for entry in batch]


def test_a_removed_file_that_is_held_can_be_examined(mnt, server):
    server.sh("echo data > file; echo two > twin; ln twin twin2; mkfifo fifo; ln -s target link; mkdir dir")
    held = {name: os.open(mnt / name, os.O_PATH | os.O_NOFOLLOW) for name in ("file", "twin", "fifo", "link", "dir")}
    try:
        before = {name: os.fstat(fd) for name, fd in held.items()}
        programs.run("rm", "-r", *mnt.iterdir())
        for name, fd in held.items():
            after = os.fstat(fd)
            assert (after.st_ino, after.st_mode, after.st_nlink) == (before[name].st_ino, before[name].st_mode, 0), name
            assert os.fstatvfs(fd).f_blocks > 0
        assert os.readlink("", dir_fd=held["link"]) == "target"
    finally:
        for fd in held.values():
            os.close(fd)


def test_a_held_file_has_no_links_once_its_hidden_name_has_gone(mount, server):
    server.sh("echo data > file")
    mnt = mount(LONG + ",noacl")
    with descriptor(mnt / "file", os.O_PATH) as held:
        with descriptor(mnt / "file", os.O_RDONLY):
            (mnt / "file").unlink()
            assert os.fstat(held).st_nlink == 0
        assert os.listdir(mnt) == [] and os.fstat(held).st_nlink == 0


def test_file_handles_outlive_the_kernels_inodes(mnt, server):
    server.sh("mkdir -p top/dir; echo kept > top/dir/file; echo gone > top/other")
    file, folder, other = (handle_of(mnt / "top" / name) for name in ("dir/file", "dir", "other"))
    server.sh("mv top moved; rm moved/other")
    # This drops the names and inodes of one mount alone.
    checked(libc.mount(None, bytes(mnt), None, ctypes.c_ulong(MS_REMOUNT), None))

    with open(open_by_handle(mnt, file)) as opened:
        assert opened.read() == "kept\n"
    fd = open_by_handle(mnt, folder)
    place = os.readlink(f"/proc/self/fd/{fd}")
    os.close(fd)
    assert place == f"{mnt}/moved/dir"
    assert handle_of(mnt / "moved/dir/file").raw == file.raw
    with fails_with(errno.ESTALE):
        open_by_handle(mnt, other)


@pytest.mark.only(fabric="tcp", version="4.2")
def test_a_file_handle_of_another_mount_is_stale_until_its_file_is_looked_up(mount, server):
    server.write("file", b"data")
    handle, later = handle_of(mount() / "file"), mount()
    with fails_with(errno.ESTALE):
        open_by_handle(later, handle)
    (later / "file").stat()
    with open(open_by_handle(later, handle)) as opened:
        assert opened.read() == "data"


def test_directory_offsets_are_small_and_hold_while_it_changes(mnt, server):
    server.sh("seq 200 | xargs touch")
    with descriptor(mnt, os.O_RDONLY) as fd:
        entries = remaining_entries(fd)
        assert len(entries) == 202 and max(offset for _, offset in entries) < 2**31
        with descriptor(mnt, os.O_RDONLY) as other:
            os.lseek(other, entries[150][1], os.SEEK_SET)
            assert remaining_entries(other) == entries[151:]
        for name, _ in entries[2:50]:
            (mnt / name).unlink()
        os.lseek(fd, entries[100][1], os.SEEK_SET)
        assert remaining_entries(fd) == entries[101:]


@pytest.mark.parametrize("options", ["", ",noallow_other", ",noacl"])
def test_only_a_forced_stat_asks_the_server(mount, server, options):
    mnt = mount(LONG + options)
    server.write("file", b"1")
    assert (mnt / "file").stat().st_size == 1
    server.write("file", b"12345")
    assert (mnt / "file").stat().st_size == 1
    assert programs.run("stat", "--cached=never", "-c%s", mnt / "file") == "5\n"


def test_a_time_that_was_set_outlasts_write_back(mnt, server):
    with descriptor(mnt / "file", os.O_RDWR | os.O_CREAT) as fd:
        os.write(fd, bytes(100 * KIB))
        with mmap.mmap(fd, 100 * KIB) as pages:
            pages[:3] = b"new"
            os.utime(fd, (10**9, 10**9))
    assert server.sh("stat -c %Y file; head -c3 file") == "1000000000\nnew"


@pytest.mark.parametrize("change", ["chmod", "chown"])
def test_a_mappings_stores_reach_the_server_before_its_rights_change(mnt, server, change):
    """Afterwards they would clear a set-id bit, or be refused."""
    with descriptor(mnt / "file", os.O_RDWR | os.O_CREAT) as fd:
        os.ftruncate(fd, 4 * KIB)
        with mmap.mmap(fd, 4 * KIB) as pages:
            pages[:3] = b"new"
            os.chmod(fd, 0o4555) if change == "chmod" else os.chown(fd, 1001, 1001)
            assert server.sh("head -c3 file") == "new"


def test_a_file_that_is_open_for_direct_io_can_be_mapped(mnt, server):
    server.write("file", noise(8 * KIB))
    with descriptor(mnt / "file", os.O_RDWR | os.O_DIRECT) as fd, mmap.mmap(fd, 8 * KIB) as pages:
        assert pages[:] == noise(8 * KIB)
        pages[:3] = b"new"
        pages.flush()
        assert server.read("file")[:3] == b"new"
        os.pwrite(fd, b"direct", 4 * KIB)
        assert pages[4 * KIB:4 * KIB + 6] == b"direct"


@pytest.mark.parametrize("options, is_found", [("", True), (",nocto", False)])
def test_an_open_finds_what_another_host_has_just_made(mount, server, options, is_found):
    mnt = mount(LONG + options)
    assert not (mnt / "file").exists() and not (mnt / "dir").exists()
    time.sleep(0.02)
    server.sh("echo a > file; mkdir dir; echo b > dir/file")
    assert not (mnt / "file").exists()
    assert (programs.attempt("cat", mnt / "file", mnt / "dir/file").stdout == "a\nb\n") == is_found


def test_a_name_that_was_in_the_way_is_no_longer_absent(mount, server):
    mnt = mount(LONG)
    assert not (mnt / "dir").exists()
    server.sh("mkdir dir")
    with fails_with(errno.EEXIST):
        (mnt / "dir").mkdir()
    assert (mnt / "dir").is_dir()


def test_an_open_sees_that_one_of_several_names_was_replaced(mount, server):
    server.sh("echo old > 0; for n in $(seq 9); do ln 0 $n; done")
    mnt = mount(LONG)
    assert {path.read_text() for path in mnt.iterdir()} == {"old\n"}
    for name in "059":
        time.sleep(0.02)
        server.sh(f"echo new > new; mv new {name}")
        assert ((mnt / "3").read_text(), (mnt / name).read_text()) == ("old\n", "new\n")


@pytest.mark.locks
def test_an_exclusive_flock_of_a_file_that_is_open_to_read(mnt, server, route):
    server.write("file", b"")
    with descriptor(mnt / "file", os.O_RDONLY) as fd, descriptor(mnt / "file", os.O_RDONLY) as other:
        if route.version != "3":
            with fails_with(errno.EBADF):
                fcntl.flock(fd, fcntl.LOCK_EX)
            return
        fcntl.flock(fd, fcntl.LOCK_EX)
        with fails_with(errno.EAGAIN):
            fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)

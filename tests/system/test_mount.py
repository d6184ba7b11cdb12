"""File operations through the mount, checked on the server."""
import concurrent.futures
import ctypes
import errno
import mmap
import os
import stat

import pytest

from support import events, programs
from support.checks import KIB, MIB, assert_same, descriptor, fails_with, noise


def test_names(mnt, server):
    (mnt / "dir").mkdir(0o750)
    (mnt / "dir/a").write_bytes(b"one")
    os.link(mnt / "dir/a", mnt / "b")
    os.rename(mnt / "dir/a", mnt / "dir/c")
    os.symlink("dir/c", mnt / "link")
    os.mkfifo(mnt / "fifo", 0o600)
    os.mknod(mnt / "device", stat.S_IFBLK | 0o600, os.makedev(259, 70000))
    os.mknod(mnt / "plain", stat.S_IFREG | 0o400)
    describe = "stat -c '%n %A %h %i %t:%T %.9Y' dir dir/c b link fifo device plain"
    assert programs.run("sh", "-c", describe, cwd=mnt) == server.sh(describe)
    assert (mnt / "link").read_bytes() == b"one" and (mnt / "b").stat().st_nlink == 2
    with fails_with(errno.ENOTEMPTY):
        os.rmdir(mnt / "dir")
    with fails_with(errno.ENAMETOOLONG):
        os.mkdir(mnt / ("n" * 256))
    for name in ("dir/c", "b", "link", "fifo", "device", "plain"):
        os.unlink(mnt / name)
    os.rmdir(mnt / "dir")
    assert server.sh("ls -A") == ""


def test_names_are_bytes(mnt, server):
    names = sorted([b"\xff\xfe", b"new\nline", b" ", "é".encode(), b"n" * 255, b"back\\slash"])
    for name in names:
        (mnt / os.fsdecode(name)).write_bytes(name)
    assert sorted(os.listdir(bytes(mnt))) == names
    assert sorted(bytes.fromhex(server.sh("find . -type f -printf '%P/' | od -An -v -tx1")).split(b"/")[:-1]) == names


def test_attributes(mnt, server):
    path = mnt / "file"
    with descriptor(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
        os.write(fd, b"0123456789")
        os.ftruncate(fd, 4)
        os.fchown(fd, 1234, 5678)
        os.fchmod(fd, 0o2640)
        os.utime(fd, ns=(1_000_000_000_001, 2_000_999_999_999))
    assert server.sh("stat -c '%a %u %g %s %.9X %.9Y' file") == "2640 1234 5678 4 1000.000000001 2000.999999999\n"
    space, (blocks, size) = os.statvfs(mnt), map(int, server.sh("stat -f -c '%b %S' .").split())
    assert space.f_blocks * space.f_frsize == blocks * size and space.f_namemax == 255


def test_open_flags(mnt, server):
    server.write("file", b"old contents")
    with fails_with(errno.EEXIST):
        os.open(mnt / "file", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    with descriptor(mnt / "file", os.O_WRONLY | os.O_TRUNC | os.O_SYNC) as fd:
        os.write(fd, b"new")
        assert server.read("file") == b"new"
    with descriptor(mnt / "file", os.O_WRONLY | os.O_APPEND) as fd:
        os.write(fd, b"er")
    assert server.read("file") == b"newer"


def test_renames_that_nfs_cannot_do_are_refused(mnt):
    for name in "ab":
        (mnt / name).write_text(name)
    at_cwd, exchange, libc = -100, 2, ctypes.CDLL(None, use_errno=True)
    assert libc.renameat2(at_cwd, bytes(mnt / "a"), at_cwd, bytes(mnt / "b"), exchange) == -1
    assert ctypes.get_errno() == errno.EINVAL and (mnt / "b").read_text() == "b"


def test_shared_mmap(mnt, server):
    data = noise(2 * MIB + 100)
    with descriptor(mnt / "file", os.O_RDWR | os.O_CREAT) as fd:
        os.ftruncate(fd, len(data))
        mapping = mmap.mmap(fd, len(data))
    with mapping:
        mapping[:] = data
        mapping.flush()
        assert_same(server.read("file"), data)
        mapping[:4] = b"last"
    programs.eventually(lambda: server.read("file")[:4] == b"last")


@pytest.mark.parametrize("how", ["unlink", "rename over"])
def test_an_open_file_outlives_its_name(mnt, server, how):
    (mnt / "dir").mkdir()
    with descriptor(mnt / "dir/file", os.O_RDWR | os.O_CREAT | os.O_DIRECT) as fd:
        os.write(fd, b"before")
        if how == "rename over":
            (mnt / "dir/new").write_bytes(b"new")
            os.rename(mnt / "dir/new", mnt / "dir/file")
            assert (mnt / "dir/file").read_bytes() == b"new"
        os.unlink(mnt / "dir/file")
        os.write(fd, b" and after")
        assert os.pread(fd, 100, 0) == b"before and after" and os.fstat(fd).st_nlink == 0
    os.rmdir(mnt / "dir")
    assert server.sh("ls -A") == ""


def test_a_listing_holds_while_the_directory_changes(mnt, server):
    server.sh("seq -f 'kept-%g' 700 | xargs touch; seq -f 'doomed-%g' 700 | xargs touch")
    seen = []
    with os.scandir(mnt) as entries:
        for entry in entries:
            seen.append(entry.name)
            assert entry.is_file(follow_symlinks=False)
            if entry.name.startswith("doomed") and len(seen) % 10 == 0:
                os.unlink(entry.path)
    assert sorted(seen) == sorted(f"{kind}-{n}" for kind in ("kept", "doomed") for n in range(1, 701))
    assert programs.run("ls", "-f", mnt).split()[:2] == [".", ".."]


def test_a_program_on_the_mount_runs(mnt):
    programs.run("cp", "/bin/echo", mnt / "echo")
    assert programs.run(mnt / "echo", "hello") == "hello\n"


def test_many_requests_are_in_flight(mnt, server):
    server.write("file", noise(8 * MIB))
    with events.recording(mnt, "rpc_done") as seen, descriptor(mnt / "file", os.O_RDONLY | os.O_DIRECT) as fd:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            pieces = pool.map(lambda index: os.pread(fd, MIB, index % 8 * MIB), range(32))
        assert_same(b"".join(pieces), noise(8 * MIB) * 4)
    calls = [(e["time_ns"] - e["latency_ns"], e["time_ns"]) for e in seen.named("rpc_done")]
    assert max(sum(start <= moment < end for start, end in calls) for moment, _ in calls) > 1


def test_buffered_io_reaches_full_sized_calls(mnt, server):
    server.write("in", noise(16 * MIB))
    with events.recording(mnt, "rpc_done") as seen:
        programs.run("dd", f"if={mnt}/in", f"of={mnt}/out", "bs=16k")
    assert max(event["received"] for event in seen) >= MIB and max(event["sent"] for event in seen) >= MIB
    assert_same(server.read("out"), noise(16 * MIB))


def test_a_read_only_mount(mount):
    with fails_with(errno.EROFS):
        (mount("ro") / "file").touch()


@pytest.mark.place("guest", "host")
@pytest.mark.parametrize("reported_by", ["fsync", "close"])
def test_a_full_export_is_reported(mount, reported_by):
    path = mount(path="/exports/small") / "file"
    writer = programs.attempt("dd", "if=/dev/zero", f"of={path}", "bs=64k", "count=70",
                              *(["conv=fsync"] if reported_by == "fsync" else []))
    assert "No space left" in writer.stderr and writer.returncode == 1
    path.write_bytes(noise(64 * KIB))
    assert_same(path.read_bytes(), noise(64 * KIB))
    path.unlink()

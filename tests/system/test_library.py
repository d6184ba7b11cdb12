"""The C API's behaviour against real servers."""
import concurrent.futures
import ctypes
import errno
import os
import select
import stat
import time

import pytest

from support import library, programs
from support.checks import KIB, MIB, assert_same, fails_with, in_child, noise


def test_names(client, server):
    client.mkdir("dir", 0o750)
    client.put("dir/a", b"one")
    client.link("dir/a", "b")
    client.rename("dir/a", "dir/c")
    client.symlink("dir/c", "link")
    client.mknod("fifo", stat.S_IFIFO | 0o600, 0, 0)
    client.mknod("device", stat.S_IFCHR | 0o600, 1, 3)
    assert server.sh("stat -c '%n %A' dir dir/c link fifo device; stat -c '%h %t:%T' b device").splitlines() == [
        "dir drwxr-x---", "dir/c -rw-r--r--", "link lrwxrwxrwx", "fifo prw-------", "device crw-------",
        "2 0:0", "1 1:3"]
    assert client.get("link") == client.get("/../dir/../b") == b"one"
    assert stat.S_ISLNK(client.lstat("link").mode) and client.stat("link").fileid == client.stat("b").fileid
    for name in ("dir/c", "b", "link", "fifo", "device"):
        client.unlink(name)
    client.rmdir("dir")
    assert server.sh("ls -A") == ""


def test_errors_are_posix_errors(client):
    client.mkdir("dir", 0o755)
    client.put("dir/file", b"")
    client.symlink("loop", "loop")
    client.symlink("dir", "alias")
    for code, action in [
        (errno.ENOENT, lambda: client.open("missing")),
        (errno.EEXIST, lambda: client.create("dir/file", os.O_EXCL)),
        (errno.EEXIST, lambda: client.mkdir("dir", 0o755)),
        (errno.EISDIR, lambda: client.open("dir", os.O_WRONLY)),
        (errno.EISDIR, lambda: client.create("dir")),
        (errno.ENOTDIR, lambda: client.stat("dir/file/x")),
        (errno.ENOTEMPTY, lambda: client.rmdir("dir")),
        (errno.ELOOP, lambda: client.open("loop")),
        (errno.ENAMETOOLONG, lambda: client.stat("n" * 256)),
        (errno.EBADF, lambda: client.open("dir/file").write(b"x")),
        (errno.EINVAL, lambda: client.stat(None)),
        (errno.EINVAL, lambda: client.utimens("dir", (library.Time * 2)((1, 0, 1), (1, 0, 0)))),
        (errno.ENOTDIR, lambda: client.rename("dir/file", "new/")),
        (errno.ENOTDIR, lambda: client.unlink("alias/")),
        (errno.EISDIR, lambda: client.unlink("dir/")),
        (errno.ENOENT, lambda: client.symlink("dir", "new/")),
        (errno.EEXIST, lambda: client.link("dir/file", "dir/")),
    ]:
        with fails_with(code):
            action()


def test_attributes(client, server):
    client.put("file", b"0123456789")
    client.chmod("file", 0o640)
    client.chown("file", 1234, 5678)
    client.truncate("file", 4)
    client.utimens("file", (library.Time * 2)((1000, 1), (2000, 999_999_999)))
    assert server.sh("stat -c '%a %u %g %s %.9X %.9Y' file") == "640 1234 5678 4 1000.000000001 2000.999999999\n"
    seen = client.stat("file")
    assert (seen.mode, seen.uid, seen.gid, seen.size, seen.mtime.nanoseconds) == (0o100640, 1234, 5678, 4, 999_999_999)
    assert seen.fileid == int(server.sh("stat -c %i file"))
    blocks, size = map(int, server.sh("stat -f -c '%b %S' .").split())
    assert client.statfs("/").total_bytes == blocks * size


def test_an_exclusive_create_leaves_no_verifier_in_the_times(client, server):
    client.open("file", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o604).close()
    mode, accessed, modified, changed = server.sh("stat -c '%a %X %Y %Z' file").split()
    assert mode == "604" and abs(int(accessed) - int(changed)) <= 2 and abs(int(modified) - int(changed)) <= 2


def test_long_calls_and_replies(connect, server):
    client = connect("inline=1k")
    target = "/".join(["x" * 200] * 19)
    client.symlink(target, "link")
    assert client.readlink("link") == server.sh("readlink link").strip() == target
    server.sh("mkdir many; cd many; seq -f 'a-name-of-some-length-%05g' 1500 | xargs touch")
    assert client.listdir("many") == [(f"a-name-of-some-length-{n:05}", 0) for n in range(1, 1501)]


def test_buffered_writes_show_in_sizes_and_reads(client, server):
    with client.create("file") as file:
        file.write(b"tail", 5 * MIB)
        assert client.stat("file").size == file.fstat().size == 5 * MIB + 4
        file.write(b"later", 6 * MIB)
        assert file.read(8, 5 * MIB) == b"tail\0\0\0\0"
        file.ftruncate(2)
    assert server.read("file") == b"\0\0"


def test_buffered_data_reaches_the_server_with_no_further_call(client, server):
    with client.create("file") as file:
        file.write(noise(100 * KIB))
        programs.eventually(lambda: server.read("file") == noise(100 * KIB))


def test_asynchronous_operations_complete_once_behind_the_descriptor(client, server):
    data, count, results = noise(40 * 100 * KIB), 40, []
    block = client.alloc(len(data))
    block.raw = data
    callback = library.Callback(lambda result, index: results.append((index or 0, result)))

    def run_all(start):
        results.clear()
        for index in range(count):
            start(ctypes.byref(block, index * 100 * KIB), 100 * KIB, index * 100 * KIB, callback, index)
        deadline = time.monotonic() + 120
        while len(results) < count:
            assert time.monotonic() < deadline, f"only {len(results)} of {count} callbacks have run"
            assert select.select([client.fd()], [], [], 60)[0]
            client.service(0)
        assert sorted(results) == [(index, 100 * KIB) for index in range(count)]

    with client.create("file") as file:
        run_all(file.pwrite_async)
        assert_same(server.read("file"), data)
        ctypes.memset(block, 0, len(data))
        run_all(file.pread_async)
    assert_same(block.raw, data)


def test_threads_share_a_client(client, server):
    def work(index):
        for size in (10, 70 * KIB, MIB + index):
            client.put(f"file{index}", noise(size, index))
            assert_same(client.get(f"file{index}"), noise(size, index))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert_same(server.read("file7"), noise(MIB + 7, 7))


def test_a_child_is_refused_its_parents_client_and_can_open_its_own(client, route, server):
    client.put("file", noise(MIB))
    with fails_with(errno.EBADF, "fork"):
        in_child(lambda: client.stat("file").size)

    def own():
        with library.Client(route.source(server.export), route.options()) as second:
            return second.get("file")
    assert_same(in_child(own), noise(MIB))
    assert_same(client.get("file"), noise(MIB))


def test_a_url_carries_the_options(route, server):
    server.sh("mkdir 'a b'; echo here > 'a b/file'")
    query = route.options("rsize=64K").replace(",", "&")
    with library.Client(f"nfs://{route.source('')[:-1]}{server.export}/a%20b/?{query}", None) as client:
        assert "rsize=65536" in client.describe() and client.get("file") == b"here\n"


@pytest.mark.only(version="3 4.2")
@pytest.mark.parametrize("option, names_left", [("sillyrename", 1), ("nosillyrename", 0)])
def test_a_removed_open_file_gets_a_silly_name_unless_that_is_off(connect, server, option, names_left):
    client = connect(option)
    with client.create("file"):
        client.unlink("file")
        assert len(server.sh("ls -A").split()) == names_left


@pytest.mark.place("guest", "host")
class TestSpecialExports:
    def test_root_is_squashed(self, connect, machine):
        client = connect(path="/exports/squashed")
        client.put("file", b"data")
        assert machine.sh("stat -c %u /exports/squashed/file") == "65534\n"
        with fails_with(errno.EPERM):
            client.chown("file", 0, 0)
        client.unlink("file")

    def test_a_read_only_export_refuses_changes(self, connect):
        client = connect(path="/exports/readonly")
        with fails_with(errno.EROFS):
            client.create("file")

    def test_a_full_export_is_reported(self, connect):
        client = connect("gather", path="/exports/small")
        file = client.create("file")
        file.write(noise(6 * MIB))
        for report in (file.fsync, file.fsync, file.close):
            with fails_with(errno.ENOSPC):
                report()
        with client.create("file", os.O_SYNC) as file, fails_with(errno.ENOSPC):
            file.write(noise(6 * MIB))
        client.unlink("file")

    @pytest.mark.place("guest")
    def test_root_may_use_a_secure_export(self, connect):
        client = connect(path="/exports/secure")
        client.put("file", b"data")
        assert client.get("file") == b"data"
        client.unlink("file")

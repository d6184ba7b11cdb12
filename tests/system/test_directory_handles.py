"""Paths that begin at a directory's handle, and ranges of many files."""
import ctypes
import errno
import os
import stat

import pytest

from support import library
from support.checks import KIB, MIB, fails_with, noise

pytestmark = pytest.mark.only(fabric="rxe tcp", version="3 4.2")
AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR = 0x100, 0x200


def calls_during(client, action):
    def count():
        return client.counter("calls") - client.counter("SEQUENCE.calls")

    before = count()
    outcome = action()
    return outcome, count() - before


def read_ranges(client, wanted):
    return client.read_each("read_ranges", library.Range, wanted)


def test_each_call_begins_at_the_directory_wherever_it_has_gone(client, server):
    server.sh("mkdir -p a/b other")
    with client.finddir("a/b") as here, client.finddir("other") as other:
        server.sh("mv a/b moved")
        here.mkdirat("sub", 0o750)
        here.mknodat("fifo", stat.S_IFIFO | 0o600, 0, 0)
        here.symlinkat("sub/file", "link")
        with here.openat("link", os.O_WRONLY | os.O_CREAT) as file:
            file.write(b"data")
        here.chmodat("link", 0o640)
        here.chownat("link", 5, 6, 0)
        here.chownat("link", 7, 8, AT_SYMLINK_NOFOLLOW)
        here.utimensat("sub/file", (library.Time * 2)(library.Time(1000), library.Time(2000)), 0)
        here.accessat("link", os.R_OK)
        here.linkat("sub/file", other, "twin")
        here.renameat("fifo", other, "pipe")
        here.mkdirat("gone", 0o700)
        here.unlinkat("gone", AT_REMOVEDIR)
        assert here.text("readlinkat", "link") == b"sub/file"
        assert (here.statat("link").size, here.statat("link", AT_SYMLINK_NOFOLLOW).uid) == (4, 7)
        assert here.statat(".").nlink == 3
        assert here.read_each("read_filesat", library.WholeFile, [("link", 9)]) == (0, [b"data"])
        assert here.read_each("read_rangesat", library.Range, [("sub/file", 2, 1)]) == (0, [b"at"])
        here.unlinkat("sub/file", 0)
    assert server.sh("ls moved other; stat -c '%a %u %g %Y' other/twin").split() == [
        "moved:", "link", "sub", "other:", "pipe", "twin", "640", "5", "6", "2000"]


def test_a_path_in_a_batch_is_refused_as_it_would_be_alone(client, server):
    server.sh("mkdir a; ln -s a link; echo top > file; echo low > a/file")
    wanted = [("link/../../file", 3, 0)] + [("link/file", 3, 0)] * 4
    assert read_ranges(client, wanted[:1]) == (1, [-errno.EXDEV])
    assert read_ranges(client, wanted) == (1, [-errno.EXDEV] + [b"low"] * 4)


def test_dots_and_slashes_lead_where_they_would_locally(client, server):
    server.sh(f"mkdir -p a/b/c x; echo top > file; echo x > x/file; ln -s {server.export}/file a/b/c/absolute; "
              "ln -s ../new a/b/c/dangling; ln -s ../../.. a/b/c/out")
    with client.finddir("a") as first, first.finddirat("b/c") as here:
        client.rename("a/b/c", "x/c")
        for path, size in {"../file": 2, "../../file": 4, "../../../file": 4, "/file": 4, "absolute": 4}.items():
            assert here.statat(path).size == size, path
        here.openat("dangling", os.O_WRONLY | os.O_CREAT).close()
        assert server.sh("ls x").split() == ["c", "file", "new"]
        with fails_with(errno.EXDEV, "leaves the mounted folder"):
            here.statat("out/file")


def test_the_way_to_a_directory_is_walked_once(client, server):
    server.sh("mkdir -p a/b/c/d/e/f/g/h; touch a/b/c/d/e/f/g/h/file")
    with client.finddir("a/b/c/d/e/f/g/h") as here:
        assert calls_during(client, lambda: here.statat("file").size) == (0, 1)


@pytest.mark.place("ganesha")
def test_a_handle_needs_only_the_right_to_search(connect, server):
    server.sh("mkdir -m 711 closed; echo data > closed/file")
    with connect("uid=1000,gid=1000").finddir("closed") as here:
        assert here.statat("file").size == 5
        with fails_with(errno.EACCES):
            here.readdir(ctypes.byref(ctypes.c_void_p()))


@pytest.mark.place("ganesha")
def test_misuse_is_refused(client, connect, server):
    server.sh("touch file")
    with client.finddir("/") as here, connect().finddir("/") as foreign:
        for code, text, action in [
                (errno.ENOTDIR, "", lambda: here.finddirat("file")),
                (errno.EINVAL, "a flag", lambda: here.statat("file", AT_REMOVEDIR)),
                (errno.EINVAL, "a flag", lambda: here.unlinkat("file", AT_SYMLINK_NOFOLLOW)),
                (errno.EINVAL, "NULL", lambda: here.renameat("file", None, "new")),
                (errno.EINVAL, "NULL", lambda: library.call("unlinkat", None, "file", 0)),
                (errno.EXDEV, "different clients", lambda: here.renameat("file", foreign, "new"))]:
            with fails_with(code, text):
                action()
    assert server.sh("ls") == "file\n"


@pytest.mark.place("ganesha")
def test_a_directory_may_be_closed_while_a_call_uses_it(client, server):
    server.sh("mkdir dir")
    results = []
    done = library.Callback(lambda result, _: results.append(result))
    with client.finddir("dir") as here:
        here.mkdirat_async("new", 0o755, done, None)
    client.service(-1)
    assert results == [0] and server.sh("ls dir") == "new\n"


def test_a_range_takes_one_read_and_its_folders_are_looked_up_once(client, server, route):
    server.sh("for d in 1 2; do mkdir -p a/b/c/d/e/f/g/$d; for n in $(seq 20); do "
              "printf %09d $d$n > a/b/c/d/e/f/g/$d/$n; done; done")
    names = [(folder, number) for folder in (1, 2) for number in range(1, 21)]
    wanted = [(f"a/b/c/d/e/f/g/{folder}/{number}", 4, 5) for folder, number in names]
    (failed, found), calls = calls_during(client, lambda: read_ranges(client, wanted))
    assert (failed, found) == (0, [f"{folder}{number}".zfill(4).encode() for folder, number in names])
    assert calls == (7 + 2 + 2 * 40 if route.version == "3" else 1 + 2 + 40)
    if route.version != "3":
        assert calls_during(client, lambda: read_ranges(client, wanted[:1])) == ((0, [b"0011"]), 1)


@pytest.mark.place("ganesha")
def test_each_range_has_its_own_result(client, server):
    data = noise(3 * MIB)
    server.sh("mkdir d d/sub; ln -s file d/link")
    server.write("d/file", data)
    expected = {
        ("d/file", KIB, 5): data[5:5 + KIB], ("d/file", KIB, 3 * MIB - 7): data[-7:], ("d/file", 9, 4 * MIB): b"",
        ("d/file", 2 * MIB + 1, 3): data[3:2 * MIB + 4], ("d/file", 0, 0): b"", ("d/link", 4, 4): data[4:8],
        ("d/../d/file", 1, 1): data[1:2], ("d/file", 9, (1 << 63) - 2): -errno.EINVAL, ("d/sub", 9, 0): -errno.EISDIR,
        ("d/missing", 9, 0): -errno.ENOENT, (None, 9, 0): -errno.EINVAL,
        **{(f"d/file/{n}", 9, 0): -errno.ENOTDIR for n in range(5)}}
    failed, found = read_ranges(client, list(expected))
    assert dict(zip(expected, found)) == expected and failed == 9


@pytest.mark.place("ganesha")
def test_a_range_has_its_buffered_writes(connect):
    client = connect("gather")
    with client.create("file") as file:
        file.write(b"buffered")
        assert read_ranges(client, [("file", 3, 2)]) == (0, [b"ffe"])

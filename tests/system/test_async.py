"""The C API's asynchronous twins, batches and clients that mount later."""
import contextlib
import ctypes
import errno
import fcntl
import itertools
import os
import re
import select
import socket
import stat
import time
from ctypes import byref, c_int, c_uint64, c_void_p

import pytest

from support import events, library, programs
from support.checks import KIB, MIB, fails_with, noise

HEADER = (programs.TOP / "lib/include/nfsrdma/nfsrdma.h").read_text()
TWINNED = set(re.findall(r"^int nfsrdma_(\w+)_async\(", HEADER, re.M))
on_ganesha = pytest.mark.place("ganesha")
once = pytest.mark.only(version="4.2")


class Results(list):
    """Collects (user_data, result) for a callback."""

    def __init__(self, client):
        self.client, self.messages = client, []
        self.callback = library.Callback(self.collect)

    def collect(self, result, user_data):
        self.append((user_data or 0, result))
        self.messages.append(library.last_error())

    def wait_for(self, count):
        deadline = time.monotonic() + 120
        while len(self) < count:
            assert time.monotonic() < deadline, f"only {len(self)} of {count} callbacks have run"
            assert select.select([self.client.fd()], [], [], 60)[0]
            self.client.service(0)
        return self


@contextlib.contextmanager
def through_twins(client, monkeypatch):
    """Sends every operation through its twin, and gives the names of those that were used."""
    used, blocking = set(), library.call

    def call(name, *arguments):
        if name not in TWINNED:
            return blocking(name, *arguments)
        used.add(name)
        results = Results(client)
        assert blocking(name + "_async", *arguments, results.callback, 7) == 0 and not results
        [(user_data, result)] = results.wait_for(1)
        assert user_data == 7
        if result < 0:
            raise OSError(-result, results.messages[0])
        return result

    with monkeypatch.context() as patch:
        patch.setattr(library, "call", call)
        yield used


def times(accessed, modified):
    return (library.Time * 2)((accessed, 0), (modified, 0))


def use_names_and_attributes(client, server):
    client.mkdir("dir", 0o750)
    client.put("dir/a", b"0123456789")
    client.link("dir/a", "b")
    client.rename("b", "c")
    client.symlink("c", "link")
    client.mknod("fifo", stat.S_IFIFO | 0o600, 0, 0)
    client.chmod("link", 0o604)
    client.chown("link", 12, 34)
    client.lchown("link", 56, 78)
    client.truncate("c", 4)
    client.utimens("link", times(1000, 2000))
    client.lutimens("link", times(3000, 4000))
    assert server.sh("stat -c '%n %a %u %g %s %Y' c link") == "c 604 12 34 4 2000\nlink 777 56 78 1 4000\n"
    assert (client.stat("link").nlink, client.lstat("link").uid, client.readlink("link")) == (2, 56, "c")
    assert client.text("realpath", "dir/../link") == b"/c"
    assert client.statfs("/").name_max == 255 and client.access("c", os.R_OK) == 0
    assert [name for name, _ in client.listdir("/")] == ["c", "dir", "fifo", "link"]
    client.unlink("dir/a")
    client.rmdir("dir")
    with fails_with(errno.ENOENT, "dir: "):
        client.stat("dir")
    client.setxattr("c", "user.k", b"value", 5, 0)
    assert client.text("getxattr", "c", "user.k") == b"value" and b"user.k\0" in client.text("listxattr", "c")
    client.removexattr("c", "user.k")
    assert server.sh("getfattr -d c") == ""


def use_open_files(client, server):
    halves = [ctypes.create_string_buffer(part, 3) for part in (b"abc", b"def")]
    with client.create("file") as file, client.create("copy") as copy:
        assert file.pwritev(library.vectors(halves), 2, 0) == 6 and file.fsync() == 0
        assert file.preadv(library.vectors(halves[::-1]), 2, 0) == 6 and halves[0].raw == b"def"
        assert file.pwrite_copy(b"f", 1, 5) == 1
        assert file.read(9) == server.read("file") == b"abcdef"
        assert file.copy_range(1, copy, 0, 3) == 3 and server.read("copy") == b"bcd"
        with fails_with(errno.EOPNOTSUPP):  # ext4 shares no blocks
            file.clone_range(0, copy, 0, 0)
        file.allocate(0, 2 * MIB)
        file.deallocate(MIB, MIB)
        assert file.fstat().size == 2 * MIB and file.seek_data(0) == 0 and 6 <= file.seek_hole(0) <= MIB
        file.ftruncate(2)
        file.fchmod(0o600)
        file.fchown(9, 8)
        file.futimens(times(5, 6))
        assert server.sh("stat -c '%a %u %g %s %Y' file") == "600 9 8 2 6\n"
        file.lock(fcntl.F_WRLCK, 10, 5, 0)
        with client.open("file", os.O_RDWR) as other:
            kind, offset, length = c_int(fcntl.F_RDLCK), c_uint64(), c_uint64()
            other.test_lock(byref(kind), byref(offset), byref(length))
        assert (kind.value, offset.value, length.value) == (fcntl.F_WRLCK, 10, 5)
    assert client.text("read_file", "copy") == b"bcd" and client.read_many(["copy"], 3) == (0, [b"bcd"])


def use_a_directory(client, server):
    server.sh("mkdir -p top/here")
    with client.finddir("top") as top, top.finddirat("here") as here:
        with here.openat("a", os.O_WRONLY | os.O_CREAT) as file:
            file.write(b"data")
        here.mkdirat("dir", 0o750)
        here.mknodat("fifo", stat.S_IFIFO | 0o600, 0, 0)
        here.symlinkat("a", "link")
        here.chmodat("a", 0o604)
        here.chownat("a", 12, 34, 0)
        here.utimensat("a", times(1000, 2000), 0)
        here.linkat("a", top, "b")
        here.renameat("fifo", top, "pipe")
        assert here.accessat("a", os.R_OK) == 0 and here.statat("link").nlink == 2
        assert here.text("readlinkat", "link") == b"a"
        assert here.read_each("read_filesat", library.WholeFile, [("a", 9)]) == (0, [b"data"])
        assert here.read_each("read_rangesat", library.Range, [("a", 2, 1)]) == (0, [b"at"])
        assert client.read_each("read_ranges", library.Range, [("top/b", 2, 2)]) == (0, [b"ta"])
        here.unlinkat("a", 0)
    assert server.sh("cd top; stat -c '%a %u %g %Y' b; ls . here").split() == [
        "604", "12", "34", "2000", ".:", "b", "here", "pipe", "here:", "dir", "link"]


@pytest.mark.only(fabric="rxe", version="4.2")
def test_every_twin_does_what_its_operation_does(route, server, monkeypatch):
    with library.Client(route.source("/"), route.options(), "create") as client:
        with through_twins(client, monkeypatch) as used:
            assert "/export" in client.exports()
            client.mount(server.export)
            use_names_and_attributes(client, server)
            use_open_files(client, server)
            use_a_directory(client, server)
    assert used == TWINNED and len(used) > 40


@on_ganesha
@once
def test_every_function_that_may_wait_has_a_twin():
    never_wait = {
        "version", "error", "create", "free_exports", "describe", "setting", "counter", "counter_name", "set_log",
        "closedir", "alloc", "free", "set_timeout", "set_deadline", "cancel", "cancel_all", "fd", "begin_batch",
        "end_batch", "abort", "register", "register_dmabuf", "unregister", "get_handle"}
    functions = set(re.findall(r"^\w.*? \*?nfsrdma_(\w+)\(", HEADER, re.M))
    blocking = {name for name in functions if not name.endswith("_async")}
    assert blocking - never_wait - TWINNED == {"connect", "disconnect", "end_all", "service"}


@on_ganesha
def test_paths_and_vectors_are_copied_at_once(client, server):
    results, name = Results(client), ctypes.create_string_buffer(b"wanted")
    data = ctypes.create_string_buffer(b"data", 4)
    vectors = library.vectors([data])
    with client.create("file") as file:
        client.begin_batch()
        client.mkdir_async(name, 0o755, results.callback, 1)
        file.pwritev_async(vectors, 1, 0, results.callback, 2)
        name.value, vectors[0].length = b"other", 1
        client.end_batch()
        assert sorted(results.wait_for(2)) == [(1, 0), (2, 4)]
    assert server.sh("ls; cat file") == "file\nwanted\ndata"


@on_ganesha
@once
def test_a_write_that_copies_frees_its_buffer_at_once_even_if_it_must_wait(connect, server):
    client, size = connect("maxdirty=1M"), 512 * KIB
    memory, results = client.alloc(size), Results(client)
    with client.create("file") as file:
        client.begin_batch()
        for index in range(8):
            memory.raw = noise(size, index)
            file.pwrite_copy_async(memory, size, index * size, results.callback, index)
        client.end_batch()
        client.free(memory)
        assert sorted(results.wait_for(8)) == [(index, size) for index in range(8)]
    assert client.counter("buffered_bytes") == 0
    assert server.read("file") == b"".join(noise(size, index) for index in range(8))


def test_a_refused_twin_never_calls_back(client):
    results = Results(client)
    with fails_with(errno.EINVAL, "NULL"):
        client.mkdir_async(None, 0o755, results.callback, 0)
    with fails_with(errno.EINVAL, "NULL"):
        client.mkdir_async("dir", 0o755, None, 0)
    assert client.service(-1) == 0 and not results and client.listdir("/") == []


@on_ganesha
def test_close_waits_for_every_operation_on_the_file(client, server):
    results, attributes, room = Results(client), library.Attributes(), ctypes.create_string_buffer(MIB)
    server.write("file", noise(MIB))
    handle = client.filled(c_void_p, "open", "file", os.O_RDWR, 0)
    client.begin_batch()
    for tag, (name, *arguments) in enumerate([
            ("pread", room, MIB, 0), ("fchmod", 0o600), ("fstat", byref(attributes)), ("close",)]):
        library.call(name + "_async", handle, *arguments, results.callback, tag)
    client.end_batch()
    assert sorted(results.wait_for(4)[:3]) == [(0, MIB), (1, 0), (2, 0)] and results[3] == (3, 0)
    assert room.raw == noise(MIB) and attributes.size == MIB


@on_ganesha
@once
def test_a_directory_takes_one_call_at_a_time(client, server):
    server.sh("touch only")
    results, entry = Results(client), ctypes.POINTER(library.Entry)()
    directory = client.filled(c_void_p, "opendir", "/")
    client.begin_batch()
    for tag in (1, 2):
        library.call("readdir_async", directory, byref(entry), results.callback, tag)
    client.end_batch()
    assert results.wait_for(2) == [(1, 1), (2, -errno.EBUSY)] and entry.contents.name == b"only"
    assert library.call("readdir", directory, byref(entry)) == library.call("closedir", directory) == 0


@pytest.mark.only(fabric="rxe iwarp", version="3")
def test_a_batch_is_posted_as_one(client, server):
    server.write("file", noise(32 * KIB))
    results, block = Results(client), client.alloc(32 * KIB)
    with client.open("file") as file:
        file.pread(block, 32 * KIB, 0)  # the first reply brings the credits
        with events.recording(None, "post_send", "rpc_done", "reply") as seen:
            client.begin_batch()
            for index in range(8):
                file.pread_async(byref(block, index * 4 * KIB), 4 * KIB, index * 4 * KIB, results.callback, index)
            client.end_batch()
            results.wait_for(8)
    assert block.raw == noise(32 * KIB)
    assert [event["event"] for event in seen[:8]] == ["xprtrdma_post_send"] * 8


@on_ganesha
@once
def test_batches_nest_and_never_block_a_call(client, connect):
    results, other = Results(client), connect()
    client.begin_batch()
    client.begin_batch()
    with fails_with(errno.EBUSY, "another client"):
        other.begin_batch()
    client.mkdir_async("dir", 0o755, results.callback, 0)
    assert client.service(-1) == 1 and results == [(0, 0)]
    client.end_batch()
    client.end_batch()
    with fails_with(errno.EINVAL, "no batch"):
        client.end_batch()


@on_ganesha
@once
def test_a_misspelt_procedure_has_no_counter(client):
    assert client.counter("RENAME.calls") == 0
    for name in ("RAED.calls", "read.calls", ".calls"):
        with fails_with(errno.ENOENT):
            client.counter(name)


def test_a_callback_cannot_disconnect_its_client(client):
    codes = []
    callback = library.Callback(lambda *_: codes.append(library.loaded().nfsrdma_disconnect(client)))
    client.access_async("/", os.F_OK, callback, 0)
    assert client.service(-1) == 1 and codes == [-errno.EDEADLK] and client.access("/", os.F_OK) == 0


@on_ganesha
@once
def test_a_callback_may_wait_for_one_that_is_due_behind_it(client):
    steps = []

    def serve_the_other(result, _):
        """The server may answer either first."""
        steps.append(("written", result))
        if len(steps) == 1:
            steps.append(("served", client.service(-1)))

    callback = library.Callback(serve_the_other)
    with client.create("file") as file:
        file.pwrite_async(b"a", 1, 0, callback, 1)
        file.pwrite_async(b"b", 1, 1, callback, 2)
        assert client.service(-1) == 1 and steps == [("written", 1), ("written", 1), ("served", 1)]


@on_ganesha
@once
def test_writes_that_complete_at_once_do_not_keep_timers_from_running(client, server):
    results, offsets = Results(client), itertools.count()
    with client.create("file") as file:
        deadline = time.monotonic() + 60
        while os.path.getsize(f"{server.path}/file") == 0:
            assert time.monotonic() < deadline
            if (offset := next(offsets)) < 30_000:  # which one call can gather
                file.pwrite_async(b"x", 1, offset, results.callback, 0)
                client.service(0)
            time.sleep(0.001)
        assert offset < 30_000


@on_ganesha
def test_a_client_mounts_later_and_may_try_again(route, server):
    server.sh("mkdir dir; echo here > dir/file")
    lines = []
    log = library.Log(lambda line, _: lines.append(line.decode()))
    with library.Client(route.source(server.export + "/dir/file"), route.options("fsc,rsize=64k"), "create") as client:
        client.set_log(log, None)
        descriptor = client.fd()
        with fails_with(errno.ENOTCONN):
            client.stat("/")
        with fails_with(errno.ENOTDIR):
            client.mount(None)
        client.mount(os.path.dirname(client.setting("path")) + "//")
        with fails_with(errno.EISCONN):
            client.mount(None)
        assert client.get("file") == b"here\n" and client.fd() == descriptor
        assert [client.setting(name) for name in ("host", "path", "port", "proto", "provider", "vers", "rsize")] == [
            "127.0.0.1", server.export + "/dir", "2049", "tcp", "", route.version, "65536"]
        with fails_with(errno.ENOENT, "colour"):
            client.setting("colour")
    assert lines == ["the option fsc has no effect"]


@on_ganesha
@once
def test_disconnecting_ends_a_mount_in_progress(route):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        mute.settimeout(60)
        client = library.Client(route.source("/"), route.options(f"port={mute.getsockname()[1]}"), "create")
        results = Results(client)
        client.mount_async(None, results.callback, 0)
        with mute.accept()[0]:
            client.close()
    assert results == [(0, -errno.ECANCELED)]


@on_ganesha
@once
def test_exports_with_and_without_a_mount_service(route):
    with library.Client(route.source("/"), "proto=tcp", "create") as client:
        assert list(client.exports()) == ["/export"] and client.setting("vers") == "4.2,4.1,4.0,3"
    with library.Client(route.source("/"), "proto=tcp,mountport=1", "create") as client:
        assert client.exports() == {"/": []}
    with library.Client(route.source("/"), "proto=tcp,mountport=1,vers=3", "create") as client:
        with fails_with(errno.ECONNREFUSED, "MOUNT"):
            client.exports()

"""The Python package's files and calls, beside those of Python's own io and os on the server's folder."""
import array
import asyncio
import concurrent.futures
import contextlib
import errno
import io
import mmap
import os
import pathlib
import random
import stat

import pytest

from support.checks import KIB, MIB, as_user, assert_same, fails_with, noise
from support.python import api_fixture, python_fixture  # noqa: F401

pytestmark = pytest.mark.only(fabric="tcp rxe", version="3 4.2")
on_ganesha = pytest.mark.place("ganesha")


def outcome(function, *arguments, **settings):
    try:
        return function(*arguments, **settings)
    except (OSError, ValueError, TypeError) as error:
        return type(error), getattr(error, "errno", None)


@on_ganesha
@pytest.mark.parametrize("mode", ["rb", "r+b", "wb", "w+b", "ab", "a+b", "xb"])
@pytest.mark.parametrize("buffering", [-1, 0, 16])
def test_a_file_does_what_pythons_own_does(nfs, server, tmp_path, mode, buffering):
    dice = random.Random(f"{mode}{buffering}")
    if "x" not in mode:
        server.write("file", noise(5000))
        (tmp_path / "file").write_bytes(noise(5000))

    def read_into(file, size):
        room = bytearray(size)
        return file.readinto(room), room

    with nfs.open("file", mode, buffering) as ours, open(tmp_path / "file", mode, 256 * KIB if buffering < 0
                                                         else buffering) as theirs:
        assert isinstance(ours, io.RawIOBase if buffering == 0 else type(theirs)) and ours.mode.count("b") == 1
        for step in range(150):
            size, offset = dice.choice([0, 1, 7, 100, 9000]), dice.randrange(-200, 6000)
            call = dice.choice([
                lambda f: f.read(size), lambda f: f.read(), lambda f: read_into(f, size), lambda f: f.readline(50),
                lambda f: f.write(noise(size, step)), lambda f: f.seek(offset, step % 3), lambda f: f.seek(size),
                lambda f: (f.flush(), f.truncate(offset + 200)), lambda f: (f.flush(), f.tell())])
            assert outcome(call, ours) == outcome(call, theirs), f"step {step}"
    assert_same(server.read("file"), (tmp_path / "file").read_bytes())
    assert outcome(ours.read) == outcome(theirs.read) and ours.closed


@on_ganesha
def test_text_files_and_bad_arguments_are_pythons_own(nfs, server):
    with nfs.open("tëxt \udcff", "w", encoding="utf-16", newline="\r\n") as file:
        print("één", "twee", sep="\n", file=file)
        assert isinstance(file, io.TextIOWrapper) and (file.name, file.mode) == ("tëxt \udcff", "w")
    assert server.read("tëxt \udcff") == "één\r\ntwee\r\n".encode("utf-16")
    with nfs.open(pathlib.Path("tëxt \udcff"), encoding="utf-16") as file:
        assert list(file) == ["één\n", "twee\n"]
    server.write("kept", b"old")
    for arguments in (["rw"], ["wbt"], ["w", 0], ["wb", -1, "utf-8"], ["w", -1, None, None, "x"], ["ww"], [""]):
        assert outcome(nfs.open, "kept", *arguments) == (ValueError, None), arguments
    with pytest.raises(LookupError):
        nfs.open("kept", "w", encoding="no such")
    assert outcome(nfs.open, "kept\0more", "w") == (ValueError, None)
    assert outcome(nfs.write_bytes, "kept", "text") == (TypeError, None) and server.read("kept") == b"old"


@on_ganesha
def test_calls_on_paths_do_what_those_of_os_do(nfs, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.sh("echo data > file")
    (tmp_path / "file").write_text("data\n")
    for name, *arguments in [
            ("mkdir", "a"), ("mkdir", "a"), ("mkdir", "no/b"), ("makedirs", "a/b/c/"), ("makedirs", "a/b"),
            ("makedirs", "a/b", 0o777, True), ("makedirs", "file", 0o777, True), ("makedirs", "file/x"), ("rmdir", "a"),
            ("rmdir", "file"), ("unlink", "a"), ("symlink", "file", "link"), ("readlink", "link"), ("readlink", "file"),
            ("link", "file", "twin"), ("link", "file", "twin"), ("rename", "twin", "a/twin"), ("rename", "gone", "x"),
            ("replace", "a/twin", "a/b"), ("chmod", "file", 0o640), ("chown", "file", 5, -1), ("truncate", "file", 3),
            ("truncate", "file", -1), ("access", "file", os.R_OK), ("access", "gone", os.F_OK), ("listdir", "file"),
            ("listdir", "gone"), ("listdir", "a/b"), ("utime", "file", (1.5, 2.25)), ("remove", "a/twin"),
            ("stat", "file/x"), ("stat", "x" * 300)]:
        assert outcome(getattr(nfs, name), *arguments) == outcome(getattr(os, name), *arguments), (name, arguments)
    for name in ("file", "link", "a", "a/b/c"):
        ours, theirs, servers = nfs.lstat(name), os.lstat(name), os.lstat(f"{server.path}/{name}")
        assert (ours.st_mode, ours.st_uid, ours.st_nlink) == (theirs.st_mode, theirs.st_uid, theirs.st_nlink)
        assert (ours.st_ino, ours.st_size, ours.st_mtime_ns, ours.st_mtime, ours.st_blocks) == (
            servers.st_ino, servers.st_size, servers.st_mtime_ns, servers.st_mtime, servers.st_blocks)
    assert nfs.stat("link").st_mtime == 2.25 and nfs.realpath("a/b/../../link") == "/file"
    assert [(nfs.exists(name), nfs.isfile(name), nfs.isdir(name), nfs.islink(name))
            for name in ("link", "a", "no")] == [
        (True, True, False, True), (True, False, True, False), (False,) * 4]
    assert [(top, sorted(folders), sorted(files)) for top, folders, files in nfs.walk()] == [
        (top, sorted(folders), sorted(files)) for top, folders, files in os.walk(".")]
    assert nfs.statvfs().f_blocks * 4096 == pytest.approx(os.statvfs(server.path).f_blocks * 4096, rel=0.01)


@on_ganesha
def test_errors_have_their_class_and_name_the_file(api, route, server, nfs):
    with pytest.raises(FileNotFoundError, match=r"^\[Errno 2\] No such file or directory: 'a/b'$"):
        nfs.open("a/b")
    with pytest.raises(FileNotFoundError, match="'old' -> 'new'$"):
        nfs.rename("old", "new")
    with fails_with(errno.EINVAL, "no_such_option"):
        api.Client(route.source(server.export), no_such_option=1)
    with pytest.raises(FileNotFoundError, match="missing"):
        api.Client(route.source(server.export + "/missing"), route.options())
    server.sh("mkdir -m 700 closed")
    with api.Client(route.source(server.export), route.options(), uid=5,
                    gid=5) as other, pytest.raises(PermissionError):
        other.exists("closed/file")
    with pytest.raises(ValueError, match="closed"):
        other.listdir()


@on_ganesha
@pytest.mark.parametrize("url, options, named", [
    (" NFSRDMA://127.0.0.1{}/\n", "'proto=tcp,ro'", {}), ("nfs://127.0.0.1:2049{}?proto=tcp", "", {"ro": True}),
    ("127.0.0.1:{}", "", {"proto": "tcp", "ro": True, "acl": False, "remoteports": ["127.0.0.1"], "port": None})])
def test_urls_and_options_may_be_typed_in_any_usual_way(api, route, server, url, options, named):
    with api.Client(url.format(server.export), options, vers=route.version, **named) as client:
        assert (client.setting("vers"), client.setting("path")) == (route.version, server.export)
        assert outcome(client.mkdir, "new") == (OSError, errno.EROFS)


def test_any_buffer_is_read_into_and_written(nfs, server):
    data = noise(3 * MIB + 8)
    with nfs.open("file", "w+b") as file:
        for buffer in (bytearray(len(data)), array.array("d", bytes(len(data))), mmap.mmap(-1, len(data))):
            file.seek(0)
            assert file.write(array.array("d", data)) == len(data)
            file.seek(0)
            assert file.readinto(buffer) == len(data)
            assert_same(bytes(buffer), data)
        for wrong in (b"read-only", 5, "text", memoryview(bytearray(8))[::2]):
            with pytest.raises((TypeError, BufferError)):
                file.raw.preadinto(wrong, 0)
        file.fsync()
    assert_same(server.read("file"), data)


@pytest.mark.place("guest")
def test_a_registered_array_is_filled_with_no_copy_and_cannot_move(nfs, server):
    server.write("file", noise(MIB))
    memory = bytearray(MIB)
    with nfs.open("file", "rb", 0) as file:
        def copied_by_a_read():
            before = nfs.counter("copied_bytes")
            assert file.preadinto(memoryview(memory)[5:], 64 * KIB * 15) == 64 * KIB
            assert file.preadinto(memoryview(memory)[:64 * KIB], 0) == 64 * KIB
            return nfs.counter("copied_bytes") - before

        assert copied_by_a_read() == 64 * KIB
        with nfs.register(memory):
            assert copied_by_a_read() == 0 and memory[:64 * KIB] == noise(MIB)[:64 * KIB]
            with pytest.raises(BufferError):
                memory.clear()
    memory.clear()


def test_batches_read_files_of_any_size_and_say_which_failed(nfs, server):
    contents = {str(size): noise(size, size) for size in (0, 1, 16 * KIB, 64 * KIB, 64 * KIB + 1, MIB, 2 * MIB + 3)}
    for name, data in contents.items():
        server.write(name, data)
    assert nfs.read_files(contents) == nfs.read_files(contents) == list(contents.values())
    one, missing, folder = nfs.try_read_files(["1", "missing", "."])
    assert (one, type(missing), missing.filename, type(folder)) == (contents["1"], FileNotFoundError, "missing",
                                                                    IsADirectoryError)
    assert outcome(nfs.read_files, ["1", "missing"]) == (FileNotFoundError, errno.ENOENT)
    assert outcome(nfs.read_files, "1") == (TypeError, None) and nfs.read_files([]) == []
    assert nfs.read_ranges([(str(MIB), 5, 10), ("1", 0, 10), ("1", 7, 10)]) == [contents[str(MIB)][5:15], contents["1"],
                                                                                b""]
    rooms = memoryview(bytearray(2 * MIB))
    assert nfs.read_files_into([(str(MIB), rooms[:MIB]), ("1", rooms[MIB:])]) == [MIB, 1]
    assert nfs.read_ranges_into([(str(MIB), 1, rooms[MIB + 1:MIB + 3])]) == [2]
    assert_same(bytes(rooms[:MIB + 3]), contents[str(MIB)] + contents["1"] + contents[str(MIB)][1:3])
    assert outcome(nfs.read_files_into, [(str(MIB), bytearray(10))]) == (OSError, errno.EFBIG)


@on_ganesha
def test_threads_share_a_client_and_append_without_loss(nfs, server):
    def work(number):
        data = noise(100 * KIB + number, number)
        with nfs.open("log", "ab", 0) as log:
            for _ in range(10):
                nfs.write_bytes(f"{number}", data)
                assert nfs.read_bytes(f"{number}") == data
                log.write(b"%d\n" % number)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert sorted(server.read("log").split()) == sorted([b"%d" % number for number in range(8)] * 10)


@on_ganesha
def test_a_large_folder_is_listed_and_a_tree_removed_but_no_link_followed(nfs, server):
    server.sh("mkdir -p tree/a/b kept; touch kept/file; ln -s ../kept tree/link; cd tree/a; seq 3000 | xargs touch")
    assert sorted(nfs.listdir("tree/a")) == sorted(os.listdir(f"{server.path}/tree/a"))
    assert {(e.path, e.is_dir(), e.is_symlink()) for e in nfs.scandir("tree")} == {("tree/a", True, False),
                                                                                   ("tree/link", False, True)}
    assert [outcome(nfs.rmtree, name)[1] for name in ("tree/link/", "/", "tree/..")] == [errno.ENOTDIR, errno.EINVAL,
                                                                                         errno.EINVAL]
    nfs.rmtree("tree")
    assert server.sh("find . | sort").split() == [".", "./kept", "./kept/file"]


def test_a_replacement_is_whole_or_absent_and_keeps_the_rights(nfs, server):
    server.sh("echo old > file; chown 5:6 file; chmod 640 file")
    with pytest.raises(KeyError), nfs.replacing("file") as file:
        file.write(b"half")
        raise KeyError
    with nfs.replacing("file") as file:
        file.write(noise(MIB))
        file.fsync()
        [temporary] = set(os.listdir(server.path)) - {"file"}
        assert server.read("file") == b"old\n" and stat.S_IMODE(os.stat(f"{server.path}/{temporary}").st_mode) == 0o600
    assert server.sh("stat -c '%n %a %u:%g' .n* * 2>/dev/null || true") == "file 640 5:6\n"
    nfs.copyfile("file", "copy")
    assert server.read("copy") == server.read("file") == noise(MIB)
    assert outcome(nfs.copyfile, "file", "./file") == (OSError, errno.EINVAL) and server.read("file") == noise(MIB)


@pytest.mark.place("guest")
def test_a_replacement_keeps_the_acl(nfs, server):
    server.sh("touch with without; setfacl -m u:7:rw,g::- with; chmod 660 without; setfacl -dm u:8:rwx .")
    before = server.sh("getfacl -n with without")
    for name in ("with", "without"):
        with nfs.replacing(name) as file:
            file.write(b"new")
    assert server.sh("getfacl -n with without") == before


@on_ganesha
def test_new_files_heed_the_umask(api, route, server):
    def create():
        os.umask(0o027)
        with api.Client(route.source(server.export), route.options()) as client:
            client.write_bytes("file", b"")
            client.makedirs("folder")
    as_user(5, create)
    assert server.sh("stat -c '%a %u' file folder").split("\n") == ["640 5", "750 5", ""]


@pytest.mark.locks
def test_a_lock_excludes_and_shows_what_its_last_holder_wrote(api, route, server, nfs):
    server.write("file", b"old")
    with api.Client(route.source(server.export), route.options()) as other:
        with nfs.open("file", "r+b") as first, other.open("file", "r+b") as second:
            assert second.peek(3) == b"old"
            first.lock()
            first.write(b"new")
            assert outcome(second.lock, wait=False) == (BlockingIOError, errno.EAGAIN)
            first.unlock()
            second.lock()
            assert second.read() == b"new"


@pytest.mark.place("guest")
def test_a_full_disk_fails_the_close_of_a_file_or_else_of_its_client(api, route):
    client = api.Client(route.source("/exports/small"), route.options(), gather=True)
    try:
        with fails_with(errno.ENOSPC), client.open("python", "wb") as file:
            for _ in range(64):
                file.write(bytes(MIB))
        forgotten = client.open("python", "ab")
        forgotten.write(bytes(100 * KIB))
        with fails_with(errno.ENOSPC):
            client.close()
    finally:
        os.unlink("/exports/small/python")


@pytest.mark.place("guest")
def test_a_failure_that_was_swallowed_still_keeps_a_replacement_from_its_name(api, route):
    with api.Client(route.source("/exports/small"), route.options()) as client:
        before = client.listdir()
        with fails_with(errno.ENOSPC), client.replacing("python") as file, contextlib.suppress(OSError), file:
            file.write(bytes(8 * MIB))
        assert client.listdir() == before


def test_asyncio_runs_calls_side_by_side_and_one_loop_after_another(api, route, server):
    client = api.AsyncClient(route.source(server.export), route.options())
    blocks = [noise(70 * KIB, number) for number in range(8)]

    async def append():
        async with await client.open("0", "ab") as file:
            await asyncio.gather(file.write(b""), file.write(b""))

    async def write():
        await asyncio.gather(*(client.write_bytes(f"{number}", block) for number, block in enumerate(blocks)))
        await append()
        async with client.replacing("all") as file:
            await asyncio.gather(*map(file.write, blocks))

    async def read():
        await append()
        async with client, await client.open("all") as file:
            assert await asyncio.gather(*(file.read(70 * KIB) for _ in blocks)) == blocks
            assert await client.read_files(map(str, range(8))) == blocks
            assert [sorted(files) async for _, _, files in client.walk()] == [[*"01234567", "all"]]
            with pytest.raises(FileNotFoundError):
                await client.stat("missing")

    asyncio.run(write())
    assert_same(server.read("all"), b"".join(blocks))
    asyncio.run(read())

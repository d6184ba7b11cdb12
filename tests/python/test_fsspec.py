"""fsspec's own suite and more, on the installed package. tests/system/test_python_installed.py runs it."""
import concurrent.futures
import errno
import gzip
import os
import pickle
import posixpath
import uuid

import fsspec
import nfsrdma
import pytest
from fsspec.tests import abstract
from nfsrdma import _crossing

URL, OPTIONS = os.environ["NFSRDMA_TEST_URL"], os.environ["NFSRDMA_TEST_OPTIONS"]
QUERY = OPTIONS.strip(",").replace(",", "&")


def fill(fs, top, *names):
    """Each file holds its first name."""
    fs.pipe({f"{top}/{name}": name.encode() for name in names})


def tree(fs, top):
    return {path[len(top) + 1:]: fs.cat_file(path).decode() for path in fs.find(top) if not fs.islink(path)}


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self):
        return fsspec.url_to_fs(URL, options=OPTIONS, auto_mkdir=True)[0]

    @pytest.fixture
    def fs_path(self, fs):
        path = posixpath.join(fs._strip_protocol(URL), uuid.uuid4().hex)
        fs.mkdir(path)
        return path


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


class TestOurs(Fixtures):
    def test_both_schemes_take_options_in_the_url_or_by_name(self, fs, fs_path):
        fs.pipe(f"{fs_path}/a%20b #1", b"data")
        named = dict(option.split("=") for option in OPTIONS.strip(",").split(","))
        for url, storage in [(f"nfs://{fs.host}{fs_path}/a%20b #1", named),
                             (f"nfsrdma://{fs.host}{fs_path}/x/../a%20b #1?{QUERY}", {}),
                             (f"nfs://{fs.host}:{named['port']}{fs_path}/a%20b #1",
                              {"options": OPTIONS, "export": fs_path})]:
            with fsspec.open(url, "r", **storage) as file:
                assert file.read() == "data"
        with pytest.raises(ValueError, match="not on this file system's server"):
            fs.cat(f"nfs://elsewhere{fs_path}/a%20b #1")
        with pytest.raises(FileNotFoundError):
            fs.cat("/no/export/holds/this")

    @pytest.mark.parametrize("layer", ["", "simplecache::"])
    @pytest.mark.parametrize("foreign", ["nfs://localhost{}?{}", "nfs://127.0.0.1:9{}?{}", "nfs://127.0.0.1{}?{}&ro=1"])
    def test_a_list_of_urls_opens_nothing_on_the_wrong_server(self, fs, fs_path, layer, foreign):
        def listed(name):
            return [f"{layer}nfs://{fs.host}{fs_path}/first?{QUERY}",
                    layer + foreign.format(f"{fs_path}/{name}", QUERY)]

        files = {f"{fs_path}/first": b"first", f"{fs_path}/second": b"second"}
        fs.pipe(files)
        for name, mode in [("second", "rb"), ("sec*", "rb"), ("second", "wb"), ("new/part*", "wb")]:
            with pytest.raises(ValueError, match="makes a file system for each URL"):
                with pickle.loads(pickle.dumps(fsspec.open_files(listed(name), mode)[1])):
                    pass
        assert fs.cat(list(files)) == files and fs.ls(fs_path) == list(files)

    def test_a_urls_path_serves_its_own_server_and_as_plain_text_any_other(self, fs, fs_path):
        fs.pipe(f"{fs_path}/file", b"data")
        own, path = fsspec.url_to_fs(f"nfs://{fs.host}{fs_path}/file?{QUERY}&rsize=8192", rsize=16384)
        assert path == f"{fs_path}/file" and own.cat(path) == fs.cat(str(path)) == b"data"
        with pytest.raises(ValueError, match="asks for rsize=8192"):
            own.cat(f"nfs://{fs.host}{fs_path}/file?rsize=8192")

    def test_cat_and_cat_ranges_are_batches_that_open_nothing(self, fs, fs_path):
        files = {f"{fs_path}/{number}": os.urandom(1000 + number) for number in range(40)}
        fs.pipe(files)
        fs.mkdir(f"{fs_path}/folder")
        client = fs._exports.locate(fs_path)[0]
        opens = client.counter("OPEN.calls")
        assert fs.cat(list(files)) == fs.cat(f"{fs_path}/*") == fs.cat(fs_path, recursive=True) == files
        name, missing = f"{fs_path}/0", f"{fs_path}/missing"
        spans = [(0, 5), (5, None), (None, -3), (-7, None), (-7, -2), (990, 2000), (-5000, 1 << 60)]
        assert fs.cat_ranges([name] * len(spans), *map(list, zip(*spans))) == [files[name][slice(*span)]
                                                                               for span in spans]
        assert client.counter("OPEN.calls") == opens and fs.cat_file(name, 5, 2) == b""
        assert fs.cat([name, missing], on_error="omit") == {name: files[name]}
        assert fs.cat([name, missing], on_error="return")[missing].filename == missing
        assert [type(each) for each in fs.cat_ranges([missing, name], 0, None)] == [FileNotFoundError, bytes]
        with pytest.raises(FileNotFoundError):
            fs.cat([name, missing])

    def test_a_transaction_shows_nothing_until_it_commits(self, fs, fs_path):
        old, new, log = (f"{fs_path}/{name}" for name in ("old", "new", "log"))
        fs.pipe({old: b"old", log: b"1"})
        fs.chmod(old, 0o600)

        def change():
            fs.pipe(old, b"changed")
            fs.pipe_file(new, b"new", mode="create")
            for digit in "23":
                with fs.open(log, "a") as file:
                    file.write(digit)
            assert fs.cat([old, log]) == {old: b"old", log: b"1"} and not fs.exists(new)

        with pytest.raises(KeyError), fs.transaction:
            change()
            raise KeyError
        assert fs.ls(fs_path) == [log, old]
        with fs.transaction:
            change()
        assert fs.cat(fs_path, recursive=True) == {old: b"changed", new: b"new",
                                                   log: b"123"} and fs.info(old)["mode"] == 0o100600

    def test_mv_renames_and_rm_follows_no_link(self, fs, fs_path):
        fs.pipe({f"{fs_path}/a/deep/file": b"1", f"{fs_path}/kept/file": b"2"})
        fs.symlink("../kept", f"{fs_path}/a/link")
        fs.symlink("deep/file", f"{fs_path}/a/alias")
        number = fs.info(f"{fs_path}/a")["ino"]
        fs.mv(f"{fs_path}/a", f"{fs_path}/b", recursive=True)
        assert fs.info(f"{fs_path}/b")["ino"] == number and fs.isdir(f"{fs_path}/b/link")
        assert [(each["type"], each["islink"])
                for each in fs.ls(f"{fs_path}/b", True)] == [("file", True), ("directory", False), ("other", True)]
        fs.rm(f"{fs_path}/b", recursive=True, maxdepth=1)
        assert fs.find(fs_path) == [f"{fs_path}/b/deep/file", f"{fs_path}/kept/file"]
        fs.rm(f"{fs_path}/b", recursive=True)
        assert fs.ls(fs_path) == [f"{fs_path}/kept"]

    def test_it_pickles_and_its_threads_share_a_connection(self, fs, fs_path):
        fs.pipe(f"{fs_path}/file", b"data")
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            other = pool.submit(pickle.loads, pickle.dumps(fs)).result()
        assert other is not fs and other._exports is fs._exports
        with concurrent.futures.ProcessPoolExecutor(1) as pool:
            assert pool.submit(fs.cat, f"{fs_path}/file").result() == b"data"

    def test_a_failure_is_not_taken_for_absence(self, fs, fs_path):
        fs.pipe(f"{fs_path}/file", b"")
        fs.chmod(fs_path, 0o700)
        stranger = fsspec.filesystem("nfs", host=fs.host, options=OPTIONS, uid=5, gid=5)
        for test in (stranger.exists, stranger.isfile, stranger.isdir):
            with pytest.raises(PermissionError):
                test(f"{fs_path}/file")

    def test_nothing_is_outside_every_export(self, fs, fs_path):
        confined = fsspec.filesystem("nfs", host=fs.host, options=OPTIONS, export=fs_path)
        for each in (fs, confined):
            assert not any(test("/no/export/holds/this") for test in (each.exists, each.lexists, each.islink))

    def test_an_export_that_refuses_the_mount_fails_only_its_own_paths(self, fs, fs_path, monkeypatch):
        good, no_folder = f"{fs_path}/good", f"{fs_path}/file"
        fs.pipe({good: b"data", no_folder: b""})
        export_of, mount, mounts = fs._exports._export_of, fs._exports._client, []
        monkeypatch.setattr(fs._exports, "_export_of", lambda path: export_of(path) if path == good else no_folder)
        monkeypatch.setattr(fs._exports, "_client", lambda export: mounts.append(export) or mount(export))
        paths = [f"{no_folder}/a", good, f"{no_folder}/b"]
        first, second, third = fs.cat_ranges(paths, 0, 2)
        assert (first.filename, second, third.filename) == (paths[0], b"da", paths[2])
        assert mounts.count(no_folder) == 1
        assert fs.cat(paths, on_error="omit") == {good: b"data"}
        with pytest.raises(NotADirectoryError):
            fs.cat_ranges(paths, 0, 2, on_error="raise")

    def test_ukey_and_checksum_see_a_rewrite_that_restores_the_time(self, fs, fs_path):
        path = f"{fs_path}/file"
        client, inner = fs._exports.locate(path)

        def write(data):
            fs.pipe(path, data)
            client.utime(inner, (1, 1))
            return client.stat(inner).st_ctime

        changed, key, checksum = write(b"old"), fs.ukey(path), fs.checksum(path)
        assert fs.cat(path) == b"old" and (fs.ukey(path), fs.checksum(path)) == (key, checksum)
        while write(b"new") == changed:  # the server's clock moves in ticks
            pass
        assert fs.ukey(path) != key and fs.checksum(path) != checksum

    def test_a_file_that_the_user_commits_or_discards_leaves_the_transaction(self, fs, fs_path):
        path = f"{fs_path}/file"

        def write(mode, data):
            with fs.open(path, mode, autocommit=False) as file:
                file.write(data)
            return file

        write("xb", b"0").discard()
        write("xb", b"1").commit()
        write("ab", b"0").discard()
        write("ab", b"2").commit()
        assert not fs.transaction.files
        with fs.transaction:
            write("ab", b"3").commit()
            write("ab", b"0").discard()
            write("ab", b"4")
        assert fs.cat(fs_path, recursive=True) == {path: b"1234"}

    def test_blockcache_reads_each_block_once(self, fs, fs_path, tmp_path):
        path, data = f"{fs_path}/file", os.urandom(100_000)
        fs.pipe(path, data)
        cached = fsspec.filesystem("blockcache", fs=fs, cache_storage=str(tmp_path / "blocks"))
        client, reads = fs._exports.locate(path)[0], []
        for _ in range(2):
            before = client.counter("READ.calls")
            with cached.open(path, block_size=4096) as file:
                file.seek(50_000)
                assert file.read(10_000) == data[50_000:60_000]
            reads.append(client.counter("READ.calls") - before)
        assert reads[0] > 0 and reads[1] == 0
        with fsspec.open(f"blockcache::nfs://{fs.host}{path}", nfs={"options": OPTIONS},
                         blockcache={"cache_storage": str(tmp_path / "whole")}) as file:
            assert file.read() == data

    @pytest.mark.parametrize("cache_type", ["none", "readahead", "all"])
    def test_a_file_takes_a_cache_type(self, fs, fs_path, cache_type):
        fs.pipe(f"{fs_path}/file", b"0123456789")
        with fs.open(f"{fs_path}/file", cache_type=cache_type) as file:
            assert (file.cache.name, file.read(4), file.read(1 << 60)) == (cache_type, b"0123", b"456789")
        assert file._raw.closed

    @pytest.mark.parametrize("compression", ["gzip", "infer"])
    def test_cat_undoes_the_compression_of_pipe(self, fs, fs_path, compression):
        path, torn, data = f"{fs_path}/a.gz", f"{fs_path}/torn.gz", b"0123456789"
        fs.pipe_file(path, data, mode="create", compression=compression)
        assert gzip.decompress(fs.cat(path)) == data
        assert fs.cat_file(path, compression=compression) == fs.cat(path, compression=compression) == data
        assert fs.cat(f"{fs_path}/*", compression=compression) == {path: data}
        spans = [(2, 5), (5, 2), (-3, None), (1, -1), (8, 1 << 60)]
        assert fs.cat_ranges([path] * len(spans), *map(list, zip(*spans)),
                             compression=compression) == [data[slice(*span)] for span in spans]
        fs.pipe(torn, fs.cat(path)[:-10])
        assert fs.cat([path, torn], on_error="omit", compression=compression) == {path: data}
        with pytest.raises(EOFError):
            fs.cat([path, torn], compression=compression)

    def test_cat_keeps_to_maxdepth(self, fs, fs_path):
        fs.pipe({f"{fs_path}/a": b"1", f"{fs_path}/deep/b": b"2"})
        assert fs.cat(f"{fs_path}/**", maxdepth=1) == {f"{fs_path}/a": b"1"}

    def test_no_file_takes_a_name_that_ends_in_a_slash(self, fs, fs_path, tmp_path):
        fill(fs, fs_path, "a")
        (tmp_path / "b").write_text("b")
        fs.cp_file(f"{fs_path}/a", f"{fs_path}/1/")
        fs.copy([f"{fs_path}/a"], [f"{fs_path}/2/"])
        fs.put_file(tmp_path / "b", f"{fs_path}/3/")
        fs.put([str(tmp_path / "b")], [f"{fs_path}/4/"])
        for write in (fs.touch, lambda path: fs.open(path, "a"), lambda path: fs.pipe(path, b""),
                      lambda path: fs.pipe({path: b""}), lambda path: fs.pipe_file(path, b"")):
            with pytest.raises(IsADirectoryError):
                write(f"{fs_path}/5/")
        assert tree(fs, fs_path) == {"a": "a", "1/a": "a", "2/a": "a", "3/b": "b", "4/b": "b"}


class TestUrls(Fixtures):
    def test_options_that_the_file_system_lacks_are_refused(self, fs, fs_path):
        fill(fs, fs_path, "a")
        url = f"nfs://{fs.host}{fs_path}/a"
        for call in (fs.open, fs.cat, fs.exists, fs.rm, lambda path: fs.copy(url, path), lambda path: fs.mv(url, path)):
            for query in ("sec=krb5p", "vers=4.0", f"{QUERY}&ro"):
                with pytest.raises(ValueError, match="was not made with"):
                    call(f"{url}?{query}")
        other = fsspec.filesystem("nfs", host=fs.host, options=OPTIONS, acl=False)
        assert fs.cat(f"{url}?{QUERY}") == other.cat(f"{url}?ACL=off") == b"a"

    def test_options_are_no_part_of_a_name(self, fs, fs_path, tmp_path):
        def url(name):
            return f"nfs://{fs.host}{fs_path}/{name}?{QUERY}"

        fill(fs, fs_path, "a")
        fs.mv(url("a"), url("b"))
        fs.copy(url("b"), url("c"))
        fs.copy(url("b"), url("copied/"))
        fs.get(url("b"), str(tmp_path / "got"))
        fs.put(str(tmp_path / "got"), url("put/"))
        assert tree(fs, fs_path) == dict.fromkeys(["b", "c", "copied/b", "put/got"], "a")
        assert fs.glob(url("*/")) == [f"{fs_path}/copied", f"{fs_path}/put"]

    def test_a_name_may_look_like_options(self, fs, fs_path):
        names = ["p", "p?id=1", "p?id=2"]
        fill(fs, f"{fs_path}/d", *names)
        fs.copy(f"{fs_path}/d", f"nfs://{fs.host}{fs_path}/e", recursive=True)
        fs.mv(f"{fs_path}/e/*", f"nfs://{fs.host}{fs_path}/f")
        assert tree(fs, f"{fs_path}/f") == {name: name for name in names}
        for name in names:
            url = fs.unstrip_protocol(f"{fs_path}/d/{name}")
            with fsspec.open(url, options=OPTIONS) as file:
                assert file.read() == fs.cat_file(url) == name.encode()
        assert fs.cat_file(f"nfs://{fs.host}{fs_path}/d/p?id=1?{QUERY}") == b"p?id=1"


class TestRm(Fixtures):
    @pytest.mark.parametrize("pattern, recursive, maxdepth, kept", [
        ("**/*.t", False, 1, ["s/b.t", "s/u/c.t"]),
        ("**/*.t", False, 2, ["s/u/c.t"]),
        ("*", True, 1, ["s/b.t", "s/u/c.t"]),
        ("*", True, 2, ["s/u/c.t"]),
        ("**", True, 1, ["s/b.t", "s/u/c.t"]),
        ("**", True, None, []),
        ("*/", True, None, ["a.t"]),
    ])
    def test_a_pattern_removes_no_more_than_it_selects(self, fs, fs_path, pattern, recursive, maxdepth, kept):
        fill(fs, fs_path, "a.t", "s/b.t", "s/u/c.t")
        fs.rm(f"{fs_path}/{pattern}", recursive=recursive, maxdepth=maxdepth)
        assert fs.find(fs_path) == [f"{fs_path}/{name}" for name in kept]

    def test_a_link_that_a_pattern_finds_is_not_followed(self, fs, fs_path):
        fill(fs, fs_path, "d/a", "kept/b")
        fs.symlink("../kept", f"{fs_path}/d/link")
        fs.rm(f"{fs_path}/d/*", recursive=True, maxdepth=2)
        assert fs.find(fs_path) == [f"{fs_path}/kept/b"]

    def test_no_match_and_no_depth_are_errors(self, fs, fs_path):
        fill(fs, fs_path, "a")
        with pytest.raises(FileNotFoundError):
            fs.rm(f"{fs_path}/*.t")
        with pytest.raises(ValueError, match="maxdepth"):
            fs.rm(fs_path, recursive=True, maxdepth=0)
        assert tree(fs, fs_path) == {"a": "a"}


class TestMv(Fixtures):
    @pytest.fixture(autouse=True, params=["rename", "copy"])
    def way(self, request, monkeypatch):
        """The test has one export, so EXDEV is played for any rename but that of a temporary file."""
        def refuse(client, source, target):
            if not posixpath.basename(source).startswith(".nfsrdma-"):
                raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
            rename(client, source, target)

        rename = nfsrdma.Client.rename
        if request.param == "copy":
            monkeypatch.setattr(nfsrdma.Client, "rename", refuse)
        return request.param

    def test_a_target_that_ends_in_a_slash_is_a_folder(self, fs, fs_path):
        fill(fs, fs_path, "a", "b", "c", "e", "s/f")
        strict = fsspec.filesystem("nfs", host=fs.host, options=OPTIONS)
        for name in ("a", "b", "s"):
            strict.mv(f"{fs_path}/{name}", f"{fs_path}/new/")
        strict.mv([f"{fs_path}/c"], [f"{fs_path}/listed/"])
        with pytest.raises((FileExistsError, NotADirectoryError)):
            strict.mv(f"{fs_path}/e", f"{fs_path}/new/a/")
        with pytest.raises(FileNotFoundError):
            strict.mv(f"{fs_path}/missing", f"{fs_path}/unmade/")
        assert tree(fs, fs_path) == {"new/a": "a", "new/b": "b", "new/s/f": "s/f", "listed/c": "c", "e": "e"}
        assert not fs.exists(f"{fs_path}/unmade")

    @pytest.mark.parametrize("has_target", [False, True])
    @pytest.mark.parametrize("pattern, recursive, maxdepth, moved", [
        ("*", True, None, "a.c b.h s/c.c s/u/d.c"),
        ("**", True, None, "a.c b.h s/c.c s/u/d.c"),
        ("*", False, None, "a.c b.h"),
        ("*/", True, None, "s/c.c s/u/d.c"),
        ("**/*.c", False, None, "a.c s/c.c s/u/d.c"),
        ("**/*.c", False, 1, "a.c"),
        ("*", True, 1, "a.c b.h"),
        ("**", True, 1, "a.c b.h"),
        ("*", True, 2, "a.c b.h s/c.c"),
    ])
    def test_a_pattern_loses_no_file(self, fs, fs_path, has_target, pattern, recursive, maxdepth, moved):
        names = ["a.c", "b.h", "s/c.c", "s/u/d.c"] + ["old/s/e.c"] * has_target
        fill(fs, fs_path, *names)
        fs.mv(f"{fs_path}/{pattern}", f"{fs_path}/old/", recursive=recursive, maxdepth=maxdepth)
        assert tree(fs, fs_path) == {"old/" * (name in moved.split()) + name: name for name in names}
        assert fs.exists(f"{fs_path}/s") == (not recursive or maxdepth is not None)

    @pytest.mark.parametrize("maxdepth", [None, 3])
    def test_links_modes_and_times_arrive(self, fs, fs_path, way, maxdepth):
        fill(fs, fs_path, "d/s/secret", "kept/a")
        fs.symlink("../kept", f"{fs_path}/d/link")
        fs.symlink("nowhere", f"{fs_path}/d/dangling")
        fs.mkdir(f"{fs_path}/d/empty")
        fs.chmod(f"{fs_path}/d/s/secret", 0o600)
        fs.chmod(f"{fs_path}/d/s", 0o1750)
        old = fs.info(f"{fs_path}/d/s/secret")
        fs.mv(f"{fs_path}/d/*", f"{fs_path}/e", recursive=True, maxdepth=maxdepth)
        new = fs.info(f"{fs_path}/e/s/secret")
        assert (new["mode"], new["mtime"], new["ino"] == old["ino"]) == (0o100600, old["mtime"], way == "rename")
        assert fs.info(f"{fs_path}/e/s")["mode"] == 0o41750 and fs.isdir(f"{fs_path}/e/empty")
        assert fs.islink(f"{fs_path}/e/link") and fs.islink(f"{fs_path}/e/dangling") and not fs.ls(f"{fs_path}/d")
        assert fs.cat(f"{fs_path}/e/link/a") == fs.cat(f"{fs_path}/kept/a") == b"kept/a"

    def test_a_folder_merges_and_keeps_what_is_below_maxdepth(self, fs, fs_path):
        fill(fs, fs_path, "d/a", "d/s/b", "e/s/c")
        fs.mv(f"{fs_path}/d/", f"{fs_path}/e", recursive=True, maxdepth=1)
        assert tree(fs, fs_path) == {"e/a": "d/a", "d/s/b": "d/s/b", "e/s/c": "e/s/c"}
        fs.mv(f"{fs_path}/d/s", f"{fs_path}/e", recursive=True)
        assert tree(fs, fs_path) == {"e/a": "d/a", "e/s/b": "d/s/b", "e/s/c": "e/s/c"} and not fs.ls(f"{fs_path}/d")

    def test_lists_move_in_their_order(self, fs, fs_path):
        fill(fs, fs_path, "log", "log.1")
        fs.mv([f"{fs_path}/log.1", f"{fs_path}/log"], [f"{fs_path}/log.2", f"{fs_path}/log.1"])
        fs.mkdir(f"{fs_path}/old")
        fs.mv(fs.ls(fs_path), f"{fs_path}/old")
        assert tree(fs, fs_path) == {"old/log.1": "log", "old/log.2": "log.1"}

    def test_rotated_folders_keep_their_modes_even_if_empty(self, fs, fs_path):
        fill(fs, fs_path, "log.1/a")
        fs.mkdir(f"{fs_path}/log")
        fs.chmod(f"{fs_path}/log", 0o700)
        fs.mv([f"{fs_path}/log.1", f"{fs_path}/log"], [f"{fs_path}/log.2", f"{fs_path}/log.1"], recursive=True)
        assert fs.info(f"{fs_path}/log.1")["mode"] & 0o777 == 0o700 and tree(fs, fs_path)["log.2/a"] == "log.1/a"

    def test_a_move_that_would_lose_a_file_changes_nothing(self, fs, fs_path):
        fill(fs, fs_path, "a", "d/a", "d/z", "d/d/z")
        before = tree(fs, fs_path)
        a, d = f"{fs_path}/a", f"{fs_path}/d"
        for source, target in [([a, f"{d}/a"], f"{fs_path}/e/"), ([a, f"{d}/a"], [f"{d}/a", a]), (f"{d}/*", fs_path),
                               (d, f"{d}/d/"), ([d, a], [f"{fs_path}/e", f"{fs_path}/e/z"])]:
            with pytest.raises(OSError) as refusal:
                fs.mv(source, target, recursive=True)
            assert refusal.value.errno == errno.EINVAL and tree(fs, fs_path) == before

    @pytest.mark.parametrize("way", ["copy"], indirect=True)
    def test_the_mounted_folder_is_not_emptied(self, fs, fs_path):
        fill(fs, fs_path, "d/a")
        with nfsrdma.Client(f"nfs://{fs.host}{fs_path}/d", OPTIONS) as client, pytest.raises(OSError, match="root of"):
            _crossing.move(_crossing.Place(client, "/"), _crossing.Place(*fs._exports.locate(f"{fs_path}/e")))
        assert tree(fs, fs_path) == {"d/a": "d/a"}

    @pytest.mark.parametrize("way", ["copy"], indirect=True)
    def test_a_file_that_grows_while_it_is_copied_is_kept(self, fs, fs_path, monkeypatch):
        fill(fs, fs_path, "a")
        rename = nfsrdma.Client.rename

        def rename_and_grow(*arguments):
            rename(*arguments)
            fs.pipe(f"{fs_path}/a", b"longer")

        monkeypatch.setattr(nfsrdma.Client, "rename", rename_and_grow)
        with pytest.raises(OSError, match="changed while it was copied"):
            fs.mv(f"{fs_path}/a", f"{fs_path}/b")
        assert tree(fs, fs_path) == {"a": "longer", "b": "a"}

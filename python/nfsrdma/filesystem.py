"""The fsspec file system for nfs:// and nfsrdma:// URLs."""
from __future__ import annotations

import contextlib
import datetime
import errno
import math
import os
import posixpath
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from fsspec import AbstractFileSystem
from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.utils import stringify_path

from ._async_client import ABSENT
from ._async_file import Mode
from ._batches import or_raise
from ._cached_file import CachedFile
from ._client import Client
from ._exports import Exports
from ._memory import size_of
from ._moves import Move
from ._patterns import expand
from ._session import Address
from ._transactions import open_for_transaction
from ._urls import URL, PathFromUrl, names_a_folder, options_of, path_of, settings_of, url_of

T = TypeVar("T")
FSSPECS_OWN = ("use_listings_cache", "listings_expiry_time", "max_paths", "asynchronous", "loop")
# Above this a range is cut to the file's size first, so that an end far beyond it takes no memory.
LARGEST_BLIND_RANGE = 8 << 20


def _details(name: str, found: os.stat_result) -> dict[str, Any]:
    kind = "directory" if stat.S_ISDIR(found.st_mode) else "file" if stat.S_ISREG(found.st_mode) else "other"
    return {"name": name, "size": found.st_size, "type": kind, "islink": stat.S_ISLNK(found.st_mode),
            "mode": found.st_mode, "uid": found.st_uid, "gid": found.st_gid, "mtime": found.st_mtime,
            "ctime": found.st_ctime, "ino": found.st_ino, "nlink": found.st_nlink}


def _raise_unless_absent_or_closed(error: OSError) -> None:
    if error.errno not in (*ABSENT, errno.EACCES):
        raise error


def _prune(client: Client, folder: str, levels: float) -> None:
    """Removes what is within so many levels of the folder, and the folders that this leaves empty."""
    if levels == math.inf:
        return client.rmtree(folder)
    for entry in client.scandir(folder) if levels > 0 else []:
        _prune(client, entry.path, levels - 1) if entry.is_dir() else client.unlink(entry.path)
    if not client.listdir(folder):
        client.rmdir(folder)


class NfsFileSystem(AbstractFileSystem):
    """The files of one server, by their paths there. It keeps no listing and no attributes.

    `export` is the folder to mount; by default it is found. With `auto_mkdir`, writing a file makes the folders
    above it. The other arguments are those of Client.
    """
    protocol = ("nfsrdma", "nfs")
    root_marker = "/"

    def __init__(self, host: str, options: str = "", *, export: str | None = None, auto_mkdir: bool = False,
                 timeout: float | None = None, url_options: str = "", **named: Any) -> None:
        super().__init__(**{name: named.pop(name) for name in FSSPECS_OWN if name in named})
        self.host = f"[{host}]" if ":" in host and not host.startswith("[") else host
        self.auto_mkdir = auto_mkdir
        self._port = named.get("port")
        server = Address.of(f"nfs://{self.host}", options, timeout, named)
        server = Address(server.url, f"{url_options},{server.options}", timeout)
        self._settings, self._url_settings = settings_of(server.options), settings_of(url_options)
        self._exports = Exports.of(server, export and path_of(stringify_path(export)))
        # fsspec's are methods of the class, which would take another server's URL for a path of this one's.
        vars(self)["_strip_protocol"] = self._own_path
        vars(self)["_parent"] = lambda path: posixpath.dirname(self._own_path(path))

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, Any]:
        url = URL.fullmatch(path)
        if url is None:
            return {}
        found = {"host": url["host"], "port": url["port"] and int(url["port"]), "url_options": options_of(url)}
        return {name: value for name, value in found.items() if value}

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        text = stringify_path(path)
        return PathFromUrl.of(text, path_of(text)) if URL.fullmatch(text) else path_of(text)

    def _refuse_if_foreign(self, url: re.Match[str], excused: dict[str, str]) -> None:
        remedy = "fsspec.url_to_fs() makes a file system for each URL, and str() of its path suits any of them"
        if (url["host"].lower() not in ("", self.host.lower())
                or url["port"] and str(int(url["port"])) != self._settings.get("port")):
            raise ValueError(f"{url[0]} is not on this file system's server, {self._server_name()}; {remedy}")
        for name, value in settings_of(options_of(url)).items() - self._settings.items() - excused.items():
            raise ValueError(f"{url[0]} asks for {name}={value}, which this file system was not made with; {remedy}")

    def _own_path(self, path: Any) -> Any:
        if isinstance(path, list):
            return [self._own_path(each) for each in path]
        text = stringify_path(path)
        # The URL that this file system was made from may have options that the named ones overrode.
        source, excused = (text.url, self._url_settings) if isinstance(text, PathFromUrl) else (text, {})
        if url := URL.fullmatch(source):
            self._refuse_if_foreign(url, excused)
        return path_of(text)

    def _plain(self, path: Any) -> Any:
        """fsspec seeks wildcards and a last slash in the text that it is given, and appends names to that."""
        if isinstance(path, (list, tuple)):
            return [self._plain(each) for each in path]
        own = self._own_path(path)
        return posixpath.join(own, "") if names_a_folder(stringify_path(path)) else own

    def _server_name(self) -> str:
        return self.host + (f":{self._port}" if self._port else "")

    def unstrip_protocol(self, name: str) -> str:
        return name if URL.fullmatch(name) else url_of(self._server_name(), self._own_path(name))

    @contextlib.contextmanager
    def _at(self, path: Any) -> Iterator[tuple[Client, str]]:
        """Errors name the path that the caller knows."""
        whole = self._own_path(path)
        client, inner = self._exports.locate(whole)
        try:
            yield client, inner
        except OSError as error:
            if error.filename == inner:
                error.filename = whole
            raise

    def _in_batches(self, paths: Sequence[str],
                    call: Callable[[Client, dict[int, str]], Sequence[T | OSError]]) -> list[T | OSError]:
        """Calls once for each export, with its paths by their index."""
        results: dict[int, T | OSError] = {}
        batches: dict[Client, dict[int, str]] = {}
        for index, place in enumerate(self._exports.locate_each(paths)):
            if isinstance(place, OSError):
                results[index] = place
            else:
                batches.setdefault(place[0], {})[index] = place[1]
        for client, batch in batches.items():
            for index, result in zip(batch, call(client, batch)):
                if isinstance(result, OSError):
                    result.filename = paths[index]
                results[index] = result
        return [results[index] for index in range(len(paths))]

    def _stat_each(self, paths: Sequence[str]) -> list[os.stat_result | OSError]:
        return self._in_batches(paths, lambda client, batch: client.try_stat_files(batch.values()))

    # Looking

    def info(self, path: Any, **kwargs: Any) -> dict[str, Any]:
        with self._at(path) as (client, inner):
            found = client.lstat(inner)
            behind = client.stat(inner) if stat.S_ISLNK(found.st_mode) else found
        return _details(self._own_path(path), behind) | {"islink": stat.S_ISLNK(found.st_mode)}

    def ls(self, path: Any, detail: bool = False, **kwargs: Any) -> list[Any]:
        """A link to a file is listed as that file. One to a folder is "other", so that no walk goes round."""
        folder = self._own_path(path)
        try:
            with self._at(folder) as (client, inner):
                entries = [_details(posixpath.join(folder, e.name), e.attributes) for e in client.scandir(inner)]
        except NotADirectoryError:
            entries = [self.info(folder)]
        entries.sort(key=lambda entry: entry["name"])
        if not detail:
            return [entry["name"] for entry in entries]
        links = [entry for entry in entries if entry["islink"]]
        for link, behind in zip(links, self._stat_each([link["name"] for link in links])):
            if not isinstance(behind, OSError) and stat.S_ISREG(behind.st_mode):
                link.update(_details(link["name"], behind), islink=True)
        return entries

    def walk(self, path: Any, maxdepth: int | None = None, topdown: bool = True,
             on_error: Any = _raise_unless_absent_or_closed, **kwargs: Any) -> Any:
        """By default fsspec would leave out a folder whose listing timed out."""
        return super().walk(path, maxdepth, topdown, on_error, **kwargs)

    def glob(self, path: Any, maxdepth: int | None = None, **kwargs: Any) -> Any:
        return super().glob(self._plain(path), maxdepth, **kwargs)

    def _type_of(self, path: Any) -> str | None:
        """fsspec's tests would take any failure for absence, and Ctrl-C too."""
        try:
            return str(self.info(path)["type"])
        except OSError as error:
            if error.errno not in ABSENT:
                raise
            return None

    def exists(self, path: Any, **kwargs: Any) -> bool:
        return self._type_of(path) is not None

    def isdir(self, path: Any) -> bool:
        return self._type_of(path) == "directory"

    def isfile(self, path: Any) -> bool:
        return self._type_of(path) == "file"

    def lexists(self, path: Any, **kwargs: Any) -> bool:
        return self.exists(path) or self.islink(path)

    def islink(self, path: Any) -> bool:
        try:
            with self._at(path) as (client, inner):
                return client.islink(inner)
        except OSError as error:
            if error.errno not in ABSENT:
                raise
            return False

    def modified(self, path: Any) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["mtime"], datetime.timezone.utc)

    def sizes(self, paths: Sequence[Any]) -> list[int]:
        return [found.st_size for found in or_raise(self._stat_each(self._own_path(list(paths))))]

    # Reading

    @contextlib.contextmanager
    def _through(self, compression: str | None, path: Any, mode: str, **kwargs: Any) -> Iterator[Any]:
        """fsspec's open() leaves the file beneath a codec to the garbage collector, which reports no lost data."""
        codec = get_compression(self._own_path(path), compression)
        with self.open(path, mode, **kwargs) as file:
            with compr[codec](file, mode="r" if "r" in mode else "w") if codec else file as outer:
                yield outer

    def _decompress(self, path: str, span: slice, compression: str) -> bytes | Exception:
        try:
            with self._through(compression, path, "rb") as file:
                if span.stop is None or min(span.start, span.stop) < 0:
                    return bytes(file.read()[span])
                blocks, left = [], span.stop
                while left > 0 and (block := file.read(min(left, LARGEST_BLIND_RANGE))):
                    blocks.append(block[max(span.start - (span.stop - left), 0):])
                    left -= len(block)
                return b"".join(blocks)
        except Exception as error:
            return error

    def _read(self, paths: list[str], start: int | None = None, end: int | None = None,
              compression: str | None = None, **kwargs: Any) -> Sequence[bytes | Exception]:
        if start or end is not None or compression:
            return self.cat_ranges(paths, start, end, compression=compression)
        return self._in_batches(paths, lambda client, batch: client.try_read_files(batch.values()))

    def cat_file(self, path: Any, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        return or_raise(self._read([self._own_path(path)], start, end, **kwargs))[0]

    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise", maxdepth: int | None = None,
            **kwargs: Any) -> Any:
        paths = self.expand_path(path, recursive=recursive, maxdepth=maxdepth)
        if not isinstance(path, list) and paths == [self._own_path(path)]:
            return self.cat_file(path, **kwargs)
        results = self._read(paths, **kwargs)
        # A walk or a pattern finds folders too.
        asked = set(self._own_path(path if isinstance(path, list) else [path])) if not recursive else set()
        found = {name: result for name, result in zip(paths, results)
                 if name in asked or not isinstance(result, IsADirectoryError)}
        if on_error == "raise":
            or_raise(found.values())
        return {name: result for name, result in found.items() if on_error == "return" or isinstance(result, bytes)}

    def cat_ranges(self, paths: Any, starts: Any, ends: Any, max_gap: int | None = None, on_error: str = "return",
                   compression: str | None = None, **kwargs: Any) -> Sequence[bytes | Exception]:
        if not isinstance(paths, list):
            raise TypeError("the paths must be a list")
        names = self._own_path(paths)
        starts, ends = (each if isinstance(each, Iterable) else [each] * len(names) for each in (starts, ends))
        spans = [slice(start or 0, end) for _, start, end in zip(names, starts, ends, strict=True)]
        results: Sequence[bytes | Exception]
        if compression and any(get_compression(name, compression) for name in names):
            results = [self._decompress(name, span, compression) for name, span in zip(names, spans)]
        else:
            results = self._read_ranges(names, spans)
        return results if on_error == "return" else or_raise(results)

    def _read_ranges(self, names: Sequence[str], spans: list[slice]) -> list[bytes | OSError]:
        unsure = [index for index, span in enumerate(spans) if span.stop is None or min(span.start, span.stop) < 0
                  or span.stop - span.start > LARGEST_BLIND_RANGE]
        failures = {}
        for index, found in zip(unsure, self._stat_each([names[index] for index in unsure])):
            if isinstance(found, OSError):
                failures[index] = found
            spans[index] = slice(*spans[index].indices(0 if isinstance(found, OSError) else found.st_size))
        read = self._in_batches(names, lambda client, batch: client.try_read_ranges(
            (inner, spans[i].start, max(spans[i].stop - spans[i].start, 0)) for i, inner in batch.items()))
        return [failures.get(index, result) for index, result in enumerate(read)]

    # Changing

    def _open(self, path: Any, mode: str = "rb", block_size: int | None = None, autocommit: bool = True,
              cache_options: Any = None, cache_type: str | None = None, **kwargs: Any) -> Any:
        buffering = block_size if isinstance(block_size, int) else -1
        if self.auto_mkdir and "r" not in mode:
            self.makedirs(self._parent(path), exist_ok=True)
        with self._at(path) as (client, inner):
            if mode == "rb" and cache_type is not None:
                return CachedFile(self, path, client.open(inner, "rb", 0), kwargs.get("size"),
                                  block_size=block_size or None, cache_type=cache_type, cache_options=cache_options)
            if autocommit or not Mode.parse(mode).writes:
                return client.open(inner, mode, buffering)
            if "r" in mode:
                raise NotImplementedError("a transaction cannot change a file in place")
            return open_for_transaction(client, inner, mode, buffering, self.transaction.files)

    def _refuse_a_folder(self, path: Any) -> None:
        """fsspec drops a last slash, and a file would then take the folder's name."""
        if names_a_folder(stringify_path(path)):
            raise IsADirectoryError(errno.EISDIR, "a name that ends in / is a folder's", self._plain(path))

    def _file_target(self, source: Any, target: Any) -> Any:
        plain = self._plain(target)
        return plain + posixpath.basename(stringify_path(source)) if names_a_folder(plain) else plain

    def open(self, path: Any, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
        if "r" not in mode:
            self._refuse_a_folder(path)
        return super().open(path, mode, *args, **kwargs)

    def pipe(self, path: Any, value: Any = None, **kwargs: Any) -> None:
        for each in path if isinstance(path, dict) else [path] if isinstance(path, str) else []:
            self._refuse_a_folder(each)
        super().pipe(path, value, **kwargs)

    def pipe_file(self, path: Any, value: Any, mode: str = "overwrite", compression: str | None = None,
                  **kwargs: Any) -> None:
        size_of(value)  # before the file is emptied
        with self._through(compression, path, "xb" if mode == "create" else "wb", **kwargs) as file:
            file.write(value)

    def touch(self, path: Any, truncate: bool = True, **kwargs: Any) -> None:
        if truncate or not self.exists(path):
            self.open(path, "wb" if truncate else "ab", **kwargs).close()
            return
        with self._at(path) as (client, inner):
            client.utime(inner)

    def mkdir(self, path: Any, create_parents: bool = True, **kwargs: Any) -> None:
        with self._at(path) as (client, inner):
            client.makedirs(inner) if create_parents else client.mkdir(inner)

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        with self._at(path) as (client, inner):
            client.makedirs(inner, exist_ok=exist_ok)

    def rmdir(self, path: Any) -> None:
        with self._at(path) as (client, inner):
            client.rmdir(inner)

    def rm_file(self, path: Any) -> None:
        with self._at(path) as (client, inner):
            client.unlink(inner)

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        """It follows no link."""
        levels: dict[str, float] = {}
        for given in self._plain(path if isinstance(path, (list, tuple)) else [path]):
            names, below = expand(self, given, maxdepth)
            levels |= {name: max(below, levels.get(name, 0)) for name in names}
        if not levels:
            raise FileNotFoundError(errno.ENOENT, "nothing matches", path)
        for name in sorted(levels, reverse=True):
            with self._at(name) as (client, inner):
                if recursive and stat.S_ISDIR(client.lstat(inner).st_mode):
                    _prune(client, inner, levels[name])
                else:
                    client.unlink(inner)

    def get(self, rpath: Any, lpath: Any, *args: Any, **kwargs: Any) -> None:
        super().get(self._plain(rpath), lpath, *args, **kwargs)

    def put(self, lpath: Any, rpath: Any, *args: Any, **kwargs: Any) -> None:
        super().put(lpath, self._plain(rpath), *args, **kwargs)

    def put_file(self, lpath: Any, rpath: Any, *args: Any, **kwargs: Any) -> None:
        super().put_file(lpath, rpath if os.path.isdir(lpath) else self._file_target(lpath, rpath), *args, **kwargs)

    def copy(self, path1: Any, path2: Any, *args: Any, **kwargs: Any) -> None:
        super().copy(self._plain(path1), self._plain(path2), *args, **kwargs)

    def cp_file(self, path1: Any, path2: Any, **kwargs: Any) -> None:
        if self.isdir(path1):
            return self.makedirs(path2, exist_ok=True)
        path2 = self._file_target(self._own_path(path1), path2)
        self.makedirs(self._parent(path2), exist_ok=True)
        with self._at(path1) as (client, source), self._at(path2) as (other, target):
            if client is other and not self._intrans:
                return client.copyfile(source, target)
        with self.open(path1) as old, self.open(path2, "wb") as new:
            shutil.copyfileobj(old, new, self.blocksize)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> None:
        """Renames, or copies and removes between file systems. It follows no link."""
        if self._intrans:
            raise NotImplementedError("a transaction cannot move a file")
        Move(self, recursive, maxdepth).run(self._plain(path1), self._plain(path2))

    def symlink(self, target: str, path: Any) -> None:
        with self._at(path) as (client, inner):
            client.symlink(target, inner)

    def chmod(self, path: Any, mode: int) -> None:
        with self._at(path) as (client, inner):
            client.chmod(inner, mode)

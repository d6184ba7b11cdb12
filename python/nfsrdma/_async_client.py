"""The calls on paths. The blocking client is made of this one."""
from __future__ import annotations

import contextlib
import dataclasses
import errno
import math
import os
import posixpath
import stat
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from . import _native
from ._async_file import AsyncFile, Mode, _offset
from ._batches import WholeFileReader, or_raise
from ._drivers import AsyncioDriver
from ._memory import DeviceMemory, Registration, for_native, size_of
from ._replacement import Replacement
from ._session import Address, Option, Session, umask

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, StrOrBytesPath

    from ._memory import Destination, Source

UTIME_NOW = (0, (1 << 30) - 1)
UNCHANGED_ID = 2 ** 32 - 1
# Any other failure says nothing of whether a file is there.
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
COPY_BLOCK = 8 << 20


@dataclasses.dataclass(frozen=True)
class DirEntry:
    """As it was when the folder was listed. A link is not followed."""
    name: str
    path: str
    attributes: os.stat_result

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.attributes.st_mode)

    def is_file(self) -> bool:
        return stat.S_ISREG(self.attributes.st_mode)

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self.attributes.st_mode)


def _many(paths: Iterable[StrOrBytesPath]) -> list[StrOrBytesPath]:
    if isinstance(paths, (str, bytes)):
        raise TypeError("this takes several paths; for one, use read_bytes()")
    return list(paths)


class AsyncClient:
    """An export, for asyncio. It connects at `async with`, or at its first call.

    Paths start at the folder that the URL names. A method that the os module also has does what that does.
    """

    def __init__(self, url: str, options: str = "", *, timeout: float | None = None, **named: Option) -> None:
        self._attach(Session(Address.of(url, options, timeout, named), AsyncioDriver()))

    def _attach(self, session: Session) -> None:
        self._session = session
        self._whole_files = WholeFileReader(session)

    @classmethod
    def _on(cls, session: Session) -> AsyncClient:
        client = cls.__new__(cls)
        client._attach(session)
        return client

    def __repr__(self) -> str:
        return f"<nfsrdma.AsyncClient {self._session.address.url!r}>"

    async def __aenter__(self) -> AsyncClient:
        await self._session.connection()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the files that are still open too, and raises if any of their data was lost."""
        await self._session.close()

    async def describe(self) -> str:
        """What was negotiated, for people."""
        return (await self._session.connection()).describe()

    async def setting(self, name: str) -> str:
        """One of host, path, port, proto, provider, vers, rsize and wsize."""
        return (await self._session.connection()).setting(name)

    async def counter(self, name: str) -> int:
        """A counter of nfsrdma-stat(1), such as "copied_bytes" or "READ.calls"."""
        return (await self._session.connection()).counter(name)

    async def register(self, buffer: ReadableBuffer) -> Registration:
        """Lets the server reach any part of the buffer with no copy, and with no pinning for each call."""
        connection = await self._session.connection()
        return Registration(connection, connection.register(buffer))

    async def register_dmabuf(self, address: int, size: int, fd: int, offset: int = 0) -> DeviceMemory:
        """As nfsrdma_register_dmabuf(3)."""
        connection = await self._session.connection()
        connection.register_dmabuf(_native.DeviceRange(address, size), fd, offset)
        return DeviceMemory(Registration(connection, address), range(address, address + size))

    # Files

    async def open(self, path: StrOrBytesPath, mode: str = "rb", *, permissions: int = 0o666,
                   direct: bool = False) -> AsyncFile:
        """Under `direct`, a write is not copied, and returns once it is stable."""
        if Mode.parse(mode).is_text:
            raise ValueError(f"an asyncio file is binary, so its mode needs a b: {mode!r}")
        return await AsyncFile._open(self._session, path, Mode.parse(mode), permissions, direct)

    @contextlib.asynccontextmanager
    async def replacing(self, path: StrOrBytesPath) -> AsyncIterator[AsyncFile]:
        """Gives a new file that takes the name, whole and stable, if the block ends without an exception."""
        replacement = Replacement(self, path)
        try:
            yield await replacement.open("w+b")
            await replacement.commit()
        finally:
            await replacement.discard()

    async def read_bytes(self, path: StrOrBytesPath) -> bytes:
        return (await self.read_files([path]))[0]

    async def write_bytes(self, path: StrOrBytesPath, data: Source) -> int:
        size_of(data)  # before the file is emptied
        async with (await self.open(path, "wb"))._whole_or_abandoned() as file:
            return await file.write(data)

    async def copyfile(self, source: StrOrBytesPath, target: StrOrBytesPath) -> None:
        """Copies the contents, on the server if that can."""
        async with await self.open(source) as old:
            found, existing = await old.stat(), await self._find(target, True)
            if existing is not None and os.path.samestat(found, existing):
                raise OSError(errno.EINVAL, "the two are one file", os.fspath(source), None, os.fspath(target))
            async with (await self.open(target, "wb"))._whole_or_abandoned() as new:
                try:
                    await new._copy_on_server(old, found.st_size)
                except OSError as error:
                    if error.errno not in (errno.EOPNOTSUPP, errno.EXDEV):
                        raise
                    while block := await old.read(min(COPY_BLOCK, found.st_size + 1)):
                        await new.write(block)

    # Batches, whose parts are read side by side

    async def read_files(self, paths: Iterable[StrOrBytesPath]) -> list[bytes]:
        return or_raise(await self.try_read_files(paths))

    async def try_read_files(self, paths: Iterable[StrOrBytesPath]) -> list[bytes | OSError]:
        """Gives a failure in its file's place."""
        return await self._whole_files.read(_many(paths))

    async def read_files_into(self, wanted: Iterable[tuple[StrOrBytesPath, Destination]]) -> list[int]:
        """Takes each path with its buffer, and gives the sizes. A file that does not fit fails with EFBIG."""
        return or_raise(await self._session.run(
            lambda it: it.read_files((path, for_native(buffer, it)) for path, buffer in wanted)))

    async def read_ranges(self, wanted: Iterable[tuple[StrOrBytesPath, int, int]]) -> list[bytes]:
        """Takes each path with an offset and a size."""
        return or_raise(await self.try_read_ranges(wanted))

    async def try_read_ranges(self, wanted: Iterable[tuple[StrOrBytesPath, int, int]]) -> list[bytes | OSError]:
        return await self._session.run(
            lambda it: it.read_ranges((path, _offset(size), _offset(offset)) for path, offset, size in wanted))

    async def read_ranges_into(self, wanted: Iterable[tuple[StrOrBytesPath, int, Destination]]) -> list[int]:
        """Takes each path with an offset and a buffer, and gives the counts."""
        return or_raise(await self._session.run(lambda it: it.read_ranges(
            (path, for_native(buffer, it), _offset(offset)) for path, offset, buffer in wanted)))

    async def try_stat_files(self, paths: Iterable[StrOrBytesPath]) -> list[os.stat_result | OSError]:
        return await self._session.run_each(_native.Connection.stat, _many(paths))

    # Attributes

    async def stat(self, path: StrOrBytesPath, *, follow_symlinks: bool = True) -> os.stat_result:
        return await self._session.run(lambda it: it.stat(path) if follow_symlinks else it.lstat(path))

    async def lstat(self, path: StrOrBytesPath) -> os.stat_result:
        return await self.stat(path, follow_symlinks=False)

    async def _find(self, path: StrOrBytesPath, follow_symlinks: bool) -> os.stat_result | None:
        await self._session.connection()  # an export that is missing is no answer about the path
        try:
            return await self.stat(path, follow_symlinks=follow_symlinks)
        except OSError as error:
            if error.errno not in ABSENT:
                raise
            return None

    async def _is(self, kind: Callable[[int], bool], path: StrOrBytesPath, follow_symlinks: bool = True) -> bool:
        found = await self._find(path, follow_symlinks)
        return found is not None and kind(found.st_mode)

    async def exists(self, path: StrOrBytesPath, *, follow_symlinks: bool = True) -> bool:
        """Unlike os.path.exists(), this and the next three raise if they cannot tell."""
        return await self._find(path, follow_symlinks) is not None

    async def isdir(self, path: StrOrBytesPath) -> bool:
        return await self._is(stat.S_ISDIR, path)

    async def isfile(self, path: StrOrBytesPath) -> bool:
        return await self._is(stat.S_ISREG, path)

    async def islink(self, path: StrOrBytesPath) -> bool:
        return await self._is(stat.S_ISLNK, path, follow_symlinks=False)

    async def access(self, path: StrOrBytesPath, mode: int) -> bool:
        await self._session.connection()
        try:
            await self._session.run(lambda it: it.access(path, mode))
        except OSError as error:
            if error.errno not in (*ABSENT, errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            return False
        return True

    async def statvfs(self, path: StrOrBytesPath = "/") -> os.statvfs_result:
        return await self._session.run(lambda it: it.statfs(path))

    async def chmod(self, path: StrOrBytesPath, mode: int) -> None:
        await self._session.run(lambda it: it.chmod(path, mode))

    async def chown(self, path: StrOrBytesPath, uid: int, gid: int, *, follow_symlinks: bool = True) -> None:
        ids = [UNCHANGED_ID if each == -1 else each for each in (uid, gid)]
        await self._session.run(lambda it: (it.chown if follow_symlinks else it.lchown)(path, ids[0], ids[1]))

    async def utime(self, path: StrOrBytesPath, times: tuple[float, float] | None = None, *,
                    ns: tuple[int, int] | None = None, follow_symlinks: bool = True) -> None:
        if times is not None and ns is not None:
            raise ValueError("utime: you may specify either 'times' or 'ns' but not both")
        exact = ns if times is None else [math.floor(each) * 10 ** 9 + math.floor(each % 1 * 1e9) for each in times]
        atime, mtime = (UTIME_NOW, UTIME_NOW) if exact is None else (divmod(each, 10 ** 9) for each in exact)
        await self._session.run(lambda it: (it.utimens if follow_symlinks else it.lutimens)(path, atime, mtime))

    async def truncate(self, path: StrOrBytesPath, length: int) -> None:
        await self._session.run(lambda it: it.truncate(path, _offset(length)))

    async def getxattr(self, path: StrOrBytesPath, attribute: str | bytes) -> bytes:
        return await self._session.run(lambda it: it.getxattr(path, attribute))

    async def setxattr(self, path: StrOrBytesPath, attribute: str | bytes, value: ReadableBuffer,
                       flags: int = 0) -> None:
        await self._session.run(lambda it: it.setxattr(path, attribute, value, flags))

    async def removexattr(self, path: StrOrBytesPath, attribute: str | bytes) -> None:
        await self._session.run(lambda it: it.removexattr(path, attribute))

    async def listxattr(self, path: StrOrBytesPath) -> list[str]:
        return os.fsdecode(await self._session.run(lambda it: it.listxattr(path))).split("\0")[:-1]

    # Names

    async def listdir(self, path: StrOrBytesPath = ".") -> list[str]:
        return [name for name, _ in await self._list(path, False)]

    async def _list(self, path: StrOrBytesPath, with_attributes: bool) -> list[tuple[str, os.stat_result | None]]:
        entries = await self._session.run(lambda it: it.list_folder(path, with_attributes))
        for name, _ in entries:
            if "/" in name or name in ("", ".", ".."):  # it would lead out of the folder
                raise OSError(errno.EIO, f"the server sent the name {name!r}", os.fspath(path))
        return entries

    async def scandir(self, path: StrOrBytesPath = ".") -> list[DirEntry]:
        entries, folder = [], os.fsdecode(path)
        for name, listed in await self._list(path, True):
            inner = posixpath.join(folder, name)
            if (attributes := listed or await self._find(inner, False)) is not None:
                entries.append(DirEntry(name, inner, attributes))
        return entries

    async def walk(self, top: StrOrBytesPath = ".") -> AsyncIterator[tuple[str, list[str], list[str]]]:
        """From the top down. Unlike os.walk(), it raises for a folder that it cannot list, and a link is a file."""
        waiting = [os.fsdecode(top)]
        while waiting:
            yield (step := await self._walk_one(waiting.pop()))
            waiting += [posixpath.join(step[0], name) for name in reversed(step[1])]

    async def _walk_one(self, folder: str) -> tuple[str, list[str], list[str]]:
        entries = await self.scandir(folder)
        return folder, [e.name for e in entries if e.is_dir()], [e.name for e in entries if not e.is_dir()]

    async def mkdir(self, path: StrOrBytesPath, mode: int = 0o777) -> None:
        await self._session.run(lambda it: it.mkdir(path, mode, umask()))

    async def makedirs(self, path: StrOrBytesPath, mode: int = 0o777, exist_ok: bool = False) -> None:
        name = os.fsdecode(path).rstrip("/") or "/"
        parent = posixpath.dirname(name)
        if parent not in ("", name) and not await self.exists(parent):
            await self.makedirs(parent, exist_ok=True)
        try:
            await self.mkdir(name, mode)
        except OSError:
            # A folder that may not be written refuses even a name that exists.
            if not exist_ok or not await self.isdir(name):
                raise

    async def rmdir(self, path: StrOrBytesPath) -> None:
        await self._session.run(lambda it: it.rmdir(path))

    async def unlink(self, path: StrOrBytesPath) -> None:
        await self._session.run(lambda it: it.unlink(path))

    remove = unlink

    async def rmtree(self, path: StrOrBytesPath) -> None:
        """It follows no link, and refuses the mounted folder and the root of another file system."""
        top = os.fsdecode(path).rstrip("/") or "/"
        found = await self.lstat(top)
        if not stat.S_ISDIR(found.st_mode):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), top)
        if posixpath.basename(top) in ("", ".", ".."):
            raise OSError(errno.EINVAL, "it is the mounted folder, or ends in . or ..", top)
        device = (await self.stat(posixpath.dirname(top) or ".")).st_dev
        folders = [DirEntry("", top, found)]
        for folder in folders:
            if folder.attributes.st_dev != device:
                raise OSError(errno.EBUSY, "it is the root of an export or of a file system", folder.path)
            entries = await self.scandir(folder.path)
            folders += [entry for entry in entries if entry.is_dir()]
            removals = await self._session.run_each(_native.Connection.unlink, [e for e in entries if not e.is_dir()])
            or_raise(each for each in removals if not isinstance(each, FileNotFoundError))
        for folder in reversed(folders):
            await self.rmdir(folder)

    async def rename(self, source: StrOrBytesPath, target: StrOrBytesPath) -> None:
        with _naming(source, target):
            await self._session.run(lambda it: it.rename(source, target))

    replace = rename

    async def link(self, source: StrOrBytesPath, target: StrOrBytesPath) -> None:
        with _naming(source, target):
            await self._session.run(lambda it: it.link(source, target))

    async def symlink(self, source: StrOrBytesPath, target: StrOrBytesPath) -> None:
        with _naming(source, target):
            await self._session.run(lambda it: it.symlink(source, target))

    async def readlink(self, path: StrOrBytesPath) -> str:
        return os.fsdecode(await self._session.run(lambda it: it.readlink(path)))

    async def realpath(self, path: StrOrBytesPath) -> str:
        """From the mounted folder. The file must exist."""
        return os.fsdecode(await self._session.run(lambda it: it.realpath(path)))


@contextlib.contextmanager
def _naming(source: StrOrBytesPath, target: StrOrBytesPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename, error.filename2 = os.fspath(source), os.fspath(target)
        raise

"""An open file with a position. The blocking files are made of this one."""
from __future__ import annotations

import contextlib
import dataclasses
import errno
import fcntl
import io
import operator
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ._memory import for_native, size_of
from ._session import Session, umask

if TYPE_CHECKING:
    from _typeshed import StrOrBytesPath

    from ._memory import Destination, Source
    from ._native import File, Operation

T = TypeVar("T")
LOCK_WAIT = 1
CREATING_FLAGS = {"r": 0, "w": os.O_CREAT | os.O_TRUNC, "x": os.O_CREAT | os.O_EXCL, "a": os.O_CREAT}


@dataclasses.dataclass(frozen=True)
class Mode:
    """As for the built-in open()."""
    letter: str
    is_update: bool
    is_text: bool

    @classmethod
    def parse(cls, mode: str) -> Mode:
        letters = set(mode) & set(CREATING_FLAGS)
        if len(letters) != 1 or len(set(mode)) != len(mode) or set(mode) - letters - set("+bt") or {*"bt"} <= {*mode}:
            raise ValueError(f"invalid mode: {mode!r}")
        return cls(letters.pop(), "+" in mode, "b" not in mode)

    @property
    def reads(self) -> bool:
        return self.letter == "r" or self.is_update

    @property
    def writes(self) -> bool:
        return self.letter != "r" or self.is_update

    @property
    def access(self) -> int:
        return os.O_RDWR if self.is_update else os.O_WRONLY if self.writes else os.O_RDONLY


@dataclasses.dataclass
class Bookmark:
    """What another process needs to go on with a file."""
    path: str | bytes
    mode: Mode
    flags: int
    handle: bytes
    position: int = 0
    has_locked: bool = False


def _offset(number: int) -> int:
    if not 0 <= operator.index(number) < 2 ** 63:
        raise OSError(errno.EINVAL, f"the offset or size {number} is out of range")
    return operator.index(number)


class AsyncFile:
    """Binary and unbuffered: each call is at least one round trip."""

    def __init__(self, session: Session, bookmark: Bookmark, file: File | None = None) -> None:
        self._session = session
        self._bookmark = bookmark
        self._file = file
        self._is_closed = False
        # A write or the close has failed. A finalizer may have swallowed that.
        self._failure: OSError | None = None
        self._has_doubtful_append = False

    @classmethod
    async def _open(cls, session: Session, path: StrOrBytesPath, mode: Mode, permissions: int,
                    direct: bool) -> AsyncFile:
        flags = mode.access | (os.O_DIRECT if direct else 0)
        creating = CREATING_FLAGS[mode.letter]
        file = await session.run(lambda it: it.open(path, flags | creating, permissions, umask() if creating else 0))
        opened = cls(session, Bookmark(os.fspath(path), mode, flags, file.get_handle()), file)
        if mode.letter == "a":
            await opened.seek(0, os.SEEK_END)
        return opened

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_open()
        return type(self), (self._session, dataclasses.replace(self._bookmark))

    @property
    def name(self) -> str | bytes:
        return self._bookmark.path

    @property
    def closed(self) -> bool:
        return self._is_closed

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError("I/O operation on closed file")

    def _own_file(self) -> File | None:
        self._check_open()
        return None if self._file is None or self._file.connection.is_inherited else self._file

    async def _reopen(self) -> File:
        mark = self._bookmark
        if mark.has_locked:
            raise OSError(errno.ENOLCK, "the file's locks belong to another process; open it again", mark.path)
        async with self._session.driver.turn("reopen"):
            if file := self._own_file():
                return file
            file = await self._session.run(lambda it: it.open(mark.path, mark.flags, 0, 0))
            if file.get_handle() != mark.handle:
                raise OSError(errno.ESTALE, "another file has taken its name since it was opened", mark.path)
            self._file = file
            return file

    async def _run(self, make: Callable[[File], Operation[T]]) -> T:
        file = self._own_file() or await self._reopen()
        return await self._session.driver.run(file.connection, make(file))

    def _require(self, is_allowed: bool, what: str) -> None:
        self._check_open()
        if not is_allowed:
            raise io.UnsupportedOperation(f"the file is not open for {what}")

    async def pread(self, size: int, offset: int) -> bytes:
        """Short only at the end of the file. It leaves the position alone, as do the next two."""
        self._require(self._bookmark.mode.reads, "reading")
        return await self._run(lambda it: it.pread(operator.index(size), _offset(offset)))

    async def preadinto(self, buffer: Destination, offset: int) -> int:
        self._require(self._bookmark.mode.reads, "reading")
        return await self._run(lambda it: it.pread(for_native(buffer, it.connection), _offset(offset)))

    async def pwrite(self, data: Source, offset: int) -> int:
        """Never short."""
        self._require(self._bookmark.mode.writes, "writing")
        size_of(data)
        with self._noting_failure():
            return await self._run(lambda it: it.pwrite(for_native(data, it.connection), _offset(offset)))

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            is_refusal = isinstance(error, OSError) and not isinstance(error, TimeoutError)
            self._has_doubtful_append |= not is_refusal
            self._failure = self._failure or OSError(
                *(error.args[:2] if is_refusal else (errno.EIO, "a write was given up, and may have landed")))
            raise

    def _claim(self, size: int) -> int:
        """Calls that overlap get ranges that do not, in the order in which they began."""
        self._bookmark.position += size
        return self._bookmark.position - size

    def _give_back(self, offset: int, size: int, used: int) -> None:
        if self._bookmark.position == offset + size:
            self._bookmark.position = offset + used

    async def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return await self._read_rest()
        offset, data = self._claim(size), b""
        try:
            data = await self.pread(size, offset)
            return data
        finally:
            self._give_back(offset, size, len(data))

    async def _read_rest(self) -> bytes:
        parts = []
        while True:
            wanted = max((await self.stat()).st_size - self._bookmark.position, io.DEFAULT_BUFFER_SIZE) + 1
            parts.append(await self.read(wanted))
            if len(parts[-1]) < wanted:
                return b"".join(parts)

    async def readinto(self, buffer: Destination) -> int:
        return await self._at_position(size_of(buffer), partial(self.preadinto, buffer))

    async def write(self, data: Source) -> int:
        if self._bookmark.mode.letter != "a":
            return await self._write_at_position(data)
        async with self._session.driver.turn(f"append {hash(self._bookmark.handle) % 64}"):
            # A buffer would send the same bytes again, to the new end.
            if self._has_doubtful_append:
                raise OSError(errno.EIO, "an append was given up, and may have landed; open it again", self.name)
            await self.seek(0, os.SEEK_END)
            return await self._write_at_position(data)

    async def _write_at_position(self, data: Source) -> int:
        return await self._at_position(size_of(data), partial(self.pwrite, data))

    async def _at_position(self, size: int, transfer_at: Callable[[int], Awaitable[int]]) -> int:
        offset, count = self._claim(size), 0
        try:
            count = await transfer_at(offset)
            return count
        finally:
            self._give_back(offset, size, count)

    def tell(self) -> int:
        self._check_open()
        return self._bookmark.position

    async def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise ValueError(f"invalid whence ({whence}, should be 0, 1 or 2)")
        start = (await self.stat()).st_size if whence == os.SEEK_END else self.tell() * (whence == os.SEEK_CUR)
        self._bookmark.position = _offset(start + offset)
        return self._bookmark.position

    async def truncate(self, size: int | None = None) -> int:
        self._require(self._bookmark.mode.writes, "writing")
        length = _offset(self.tell() if size is None else size)
        await self._run(lambda it: it.ftruncate(length))
        return length

    async def stat(self) -> os.stat_result:
        return await self._run(lambda it: it.fstat())

    async def fsync(self) -> None:
        """Returns once all that was written is on the server's stable storage."""
        await self._run(lambda it: it.fsync())

    async def lock(self, *, shared: bool = False, wait: bool = True, offset: int = 0, length: int = 0) -> None:
        """A length of 0 goes to the end. Unless it may wait, a conflict raises BlockingIOError."""
        kind = fcntl.F_RDLCK if shared else fcntl.F_WRLCK
        await self._run(lambda it: it.lock(kind, _offset(offset), _offset(length), LOCK_WAIT * wait))
        self._bookmark.has_locked = True

    async def unlock(self, *, offset: int = 0, length: int = 0) -> None:
        await self._run(lambda it: it.lock(fcntl.F_UNLCK, _offset(offset), _offset(length), 0))
        self._bookmark.has_locked &= (offset, length) != (0, 0)

    async def _copy_on_server(self, source: AsyncFile, length: int) -> int:
        readable = source._own_file() or await source._reopen()
        return await self._run(lambda it: readable.copy_range(0, it, 0, length))

    async def close(self) -> None:
        """Syncs it too, and raises if any of its data was lost."""
        file = None if self._is_closed else self._own_file()
        self._is_closed, self._file = True, None
        if file is None or self._session.is_closed:
            return
        # Ctrl-C must not be met by another wait, where no data is at stake.
        if file.connection.was_interrupted and not self._bookmark.mode.writes:
            return file.discard()
        with self._noting_failure():
            await self._session.driver.run(file.connection, file.close())

    async def _abandon(self) -> None:
        """Closes a file whose writing has failed, and after an interruption does not wait for that."""
        file = None if self._is_closed else self._own_file()
        if file is not None and file.connection.was_interrupted:
            self._is_closed, self._file = True, None
            file.discard()
        with contextlib.suppress(OSError):
            await self.close()

    @contextlib.asynccontextmanager
    async def _whole_or_abandoned(self) -> AsyncIterator[AsyncFile]:
        try:
            yield self
            await self.close()
        finally:
            await self._abandon()

    async def __aenter__(self) -> AsyncFile:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

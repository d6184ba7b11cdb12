"""Blocking files, as the io module's classes."""
from __future__ import annotations

import io
import os
from typing import TYPE_CHECKING, Any, SupportsIndex

from ._async_file import AsyncFile
from ._drivers import blocking, complete

if TYPE_CHECKING:
    from ._memory import Destination, Source

# A transfer that is larger than the buffer passes it by.
BUFFER_SIZE = 256 << 10


class RawFile(io.RawIOBase):
    """Unbuffered. A read is short only at the end of the file, and a write never."""

    def __init__(self, inner: AsyncFile) -> None:
        self._inner = inner
        self._mode = inner._bookmark.mode
        self.name = inner.name
        self.mode = self._mode.letter + "b" + "+" * self._mode.is_update

    def __repr__(self) -> str:
        return f"<nfsrdma.RawFile name={self.name!r} mode={self.mode!r}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        if self._mode.writes:
            self.fsync()  # the other process is another client of the server
        return RawFile, (self._inner,)

    pread = blocking(AsyncFile.pread)
    preadinto = blocking(AsyncFile.preadinto)
    pwrite = blocking(AsyncFile.pwrite)
    stat = blocking(AsyncFile.stat)
    fsync = blocking(AsyncFile.fsync)
    lock = blocking(AsyncFile.lock)
    unlock = blocking(AsyncFile.unlock)

    @property
    def size(self) -> int:
        return self.stat().st_size

    @property
    def closed(self) -> bool:
        return self._inner.closed

    def readable(self) -> bool:
        self._inner._check_open()
        return self._mode.reads

    def writable(self) -> bool:
        self._inner._check_open()
        return self._mode.writes

    def seekable(self) -> bool:
        self._inner._check_open()
        return True

    def read(self, size: int | None = -1, /) -> bytes:
        return complete(self._inner.read(size))

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Destination, /) -> int:
        return complete(self._inner.readinto(buffer))

    def write(self, data: Source, /) -> int:
        return complete(self._inner.write(data))

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return complete(self._inner.seek(offset, whence))

    def tell(self) -> int:
        return self._inner.tell()

    def truncate(self, size: int | None = None, /) -> int:
        return complete(self._inner.truncate(size))

    def close(self) -> None:
        complete(self._inner.close())


class _Wrapper:
    """What the buffered classes add to the io module's."""
    _raw: RawFile
    _arguments: tuple[Any, ...]

    def _settle(self) -> None:
        assert isinstance(self, io.IOBase)
        if self.writable():
            self.flush()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        assert isinstance(self, io.IOBase)
        position = self.tell()  # which a text file refuses during iteration, but not after a flush
        self._settle()
        return _wrap_at, (position, self._raw, *self._arguments)

    def fsync(self) -> None:
        """Returns once all that was written is on the server's stable storage."""
        self._settle()
        self._raw.fsync()

    def stat(self) -> os.stat_result:
        self._settle()
        return self._raw.stat()

    @property
    def size(self) -> int:
        return self.stat().st_size

    def lock(self, *, shared: bool = False, wait: bool = True, offset: int = 0, length: int = 0) -> None:
        """As AsyncFile.lock(). What was read ahead is dropped, since the last holder may have changed it."""
        assert isinstance(self, io.IOBase)
        position = self.tell()
        self._settle()
        self._raw.lock(shared=shared, wait=wait, offset=offset, length=length)
        self.seek(0, os.SEEK_END)  # a seek within the buffer would keep it
        self.seek(position)

    def unlock(self, *, offset: int = 0, length: int = 0) -> None:
        self._settle()
        self._raw.unlock(offset=offset, length=length)


class BufferedReader(_Wrapper, io.BufferedReader):
    pass


class BufferedWriter(_Wrapper, io.BufferedWriter):
    pass


class BufferedRandom(_Wrapper, io.BufferedRandom):
    pass


class TextFile(_Wrapper, io.TextIOWrapper):
    mode: str


def check_arguments(is_text: bool, buffering: int, encoding: str | None, errors: str | None,
                    newline: str | None) -> None:
    """Before the open, which may empty the file."""
    if not is_text and (encoding, errors, newline) != (None, None, None):
        raise ValueError("binary mode takes no encoding, errors or newline")
    if is_text and buffering == 0:
        raise ValueError("can't have unbuffered text I/O")
    if is_text:
        io.TextIOWrapper(io.BytesIO(), encoding or "ascii", errors, newline)


def wrap(raw: RawFile, mode: str, buffering: int = -1, encoding: str | None = None, errors: str | None = None,
         newline: str | None = None) -> Any:
    if buffering == 0:
        return raw
    kind = BufferedRandom if "+" in mode else BufferedReader if "r" in mode else BufferedWriter
    file: BufferedReader | BufferedWriter | BufferedRandom | TextFile
    file = kind(raw, buffering if buffering > 1 else BUFFER_SIZE)
    if "b" not in mode:
        file = TextFile(file, encoding, errors, newline, line_buffering=buffering == 1)
        file.mode, encoding = mode, file.encoding
    file._raw, file._arguments = raw, (mode, buffering, encoding, errors, newline)
    raw._inner._session.files.add(file)
    return file


def _wrap_at(position: int, raw: RawFile, *arguments: Any) -> Any:
    file = wrap(raw, *arguments)
    file.seek(position)
    return file

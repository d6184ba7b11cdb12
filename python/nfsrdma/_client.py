"""The blocking client."""
from __future__ import annotations

import contextlib
import os
import posixpath
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, overload

from ._async_client import AsyncClient
from ._async_file import AsyncFile, Mode
from ._drivers import BlockingDriver, blocking, complete
from ._files import BufferedRandom, BufferedReader, BufferedWriter, RawFile, TextFile, check_arguments, wrap
from ._replacement import Replacement
from ._session import Address, Option, Session

if TYPE_CHECKING:
    from _typeshed import (OpenBinaryMode, OpenBinaryModeReading, OpenBinaryModeUpdating, OpenBinaryModeWriting,
                           OpenTextMode, StrOrBytesPath)


class Client:
    """An export, which any thread may use. In another process, by fork or by pickle, it connects anew.

    `url` is nfs://server/path or server:/path. `options` and the named arguments are those of nfsrdma-options(5),
    as in vers=3 or soft=True. `timeout` limits each call, in seconds; without one a call outwaits any outage.
    Paths start at the folder that the URL names. A method that the os module also has does what that does.
    """

    def __init__(self, url: str, options: str = "", *, timeout: float | None = None, **named: Option) -> None:
        self.__setstate__(Session(Address.of(url, options, timeout, named), BlockingDriver()))
        complete(self._inner._session.connection())

    def __getstate__(self) -> Session:
        return self._inner._session

    def __setstate__(self, session: Session) -> None:
        self._inner = AsyncClient._on(session)

    def __repr__(self) -> str:
        return f"<nfsrdma.Client {self._inner._session.address.url!r}>"

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the files that are still open too, and raises if any of their data was lost."""
        with contextlib.ExitStack() as closing:
            closing.callback(lambda: complete(self._inner.close()))
            for file in list(self._inner._session.files):
                closing.callback(file.close)

    @overload
    def open(self, path: StrOrBytesPath, mode: OpenTextMode = "r", buffering: int = -1, encoding: str | None = None,
             errors: str | None = None, newline: str | None = None, *, permissions: int = 0o666,
             direct: bool = False) -> TextFile: ...

    @overload
    def open(self, path: StrOrBytesPath, mode: OpenBinaryMode, buffering: Literal[0], *, permissions: int = 0o666,
             direct: bool = False) -> RawFile: ...

    @overload
    def open(self, path: StrOrBytesPath, mode: OpenBinaryModeUpdating, buffering: Literal[-1] = -1, *,
             permissions: int = 0o666, direct: bool = False) -> BufferedRandom: ...

    @overload
    def open(self, path: StrOrBytesPath, mode: OpenBinaryModeWriting, buffering: Literal[-1] = -1, *,
             permissions: int = 0o666, direct: bool = False) -> BufferedWriter: ...

    @overload
    def open(self, path: StrOrBytesPath, mode: OpenBinaryModeReading, buffering: Literal[-1] = -1, *,
             permissions: int = 0o666, direct: bool = False) -> BufferedReader: ...

    @overload
    def open(self, path: StrOrBytesPath, mode: str, buffering: int = -1, encoding: str | None = None,
             errors: str | None = None, newline: str | None = None, *, permissions: int = 0o666,
             direct: bool = False) -> Any: ...

    def open(self, path: StrOrBytesPath, mode: str = "r", buffering: int = -1, encoding: str | None = None,
             errors: str | None = None, newline: str | None = None, *, permissions: int = 0o666,
             direct: bool = False) -> Any:
        """As the built-in open(). Under `direct`, a write is not copied, and returns once it is stable."""
        parsed = Mode.parse(mode)
        check_arguments(parsed.is_text, buffering, encoding, errors, newline)
        opened = complete(AsyncFile._open(self._inner._session, path, parsed, permissions, direct))
        return wrap(RawFile(opened), mode, buffering, encoding, errors, newline)

    @contextlib.contextmanager
    def replacing(self, path: StrOrBytesPath) -> Iterator[BufferedRandom]:
        """Gives a new file that takes the name, whole and stable, if the block ends without an exception."""
        replacement = Replacement(self._inner, path)
        try:
            file = wrap(RawFile(complete(replacement.open("w+b"))), "w+b")
            yield file
            file.close()
            complete(replacement.commit())
        finally:
            complete(replacement.discard())

    def walk(self, top: StrOrBytesPath = ".") -> Iterator[tuple[str, list[str], list[str]]]:
        """From the top down. Unlike os.walk(), it raises for a folder that it cannot list, and a link is a file."""
        waiting = [os.fsdecode(top)]
        while waiting:
            yield (step := complete(self._inner._walk_one(waiting.pop())))
            waiting += [posixpath.join(step[0], name) for name in reversed(step[1])]

    describe = blocking(AsyncClient.describe)
    setting = blocking(AsyncClient.setting)
    counter = blocking(AsyncClient.counter)
    register = blocking(AsyncClient.register)
    register_dmabuf = blocking(AsyncClient.register_dmabuf)
    read_bytes = blocking(AsyncClient.read_bytes)
    write_bytes = blocking(AsyncClient.write_bytes)
    copyfile = blocking(AsyncClient.copyfile)
    read_files = blocking(AsyncClient.read_files)
    try_read_files = blocking(AsyncClient.try_read_files)
    read_files_into = blocking(AsyncClient.read_files_into)
    read_ranges = blocking(AsyncClient.read_ranges)
    try_read_ranges = blocking(AsyncClient.try_read_ranges)
    read_ranges_into = blocking(AsyncClient.read_ranges_into)
    try_stat_files = blocking(AsyncClient.try_stat_files)
    stat = blocking(AsyncClient.stat)
    lstat = blocking(AsyncClient.lstat)
    exists = blocking(AsyncClient.exists)
    isdir = blocking(AsyncClient.isdir)
    isfile = blocking(AsyncClient.isfile)
    islink = blocking(AsyncClient.islink)
    access = blocking(AsyncClient.access)
    statvfs = blocking(AsyncClient.statvfs)
    chmod = blocking(AsyncClient.chmod)
    chown = blocking(AsyncClient.chown)
    utime = blocking(AsyncClient.utime)
    truncate = blocking(AsyncClient.truncate)
    getxattr = blocking(AsyncClient.getxattr)
    setxattr = blocking(AsyncClient.setxattr)
    removexattr = blocking(AsyncClient.removexattr)
    listxattr = blocking(AsyncClient.listxattr)
    listdir = blocking(AsyncClient.listdir)
    scandir = blocking(AsyncClient.scandir)
    mkdir = blocking(AsyncClient.mkdir)
    makedirs = blocking(AsyncClient.makedirs)
    rmdir = blocking(AsyncClient.rmdir)
    unlink = blocking(AsyncClient.unlink)
    remove = blocking(AsyncClient.remove)
    rmtree = blocking(AsyncClient.rmtree)
    rename = blocking(AsyncClient.rename)
    replace = blocking(AsyncClient.replace)
    link = blocking(AsyncClient.link)
    symlink = blocking(AsyncClient.symlink)
    readlink = blocking(AsyncClient.readlink)
    realpath = blocking(AsyncClient.realpath)

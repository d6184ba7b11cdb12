"""A client's connection in this process, which a forked or unpickled client makes anew."""
from __future__ import annotations

import dataclasses
import functools
import io
import math
import os
import re
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from . import _native
from ._drivers import Driver

if TYPE_CHECKING:
    from ._native import Operation

T = TypeVar("T")
Option = str | int | bool | None | Iterable[str]
SECONDS_FOR_EXIT = 10
MOST_IN_FLIGHT = 256


@dataclasses.dataclass(frozen=True)
class Address:
    """All that it takes to connect."""
    url: str
    options: str
    timeout: float | None

    @classmethod
    def of(cls, url: str, options: str, timeout: float | None, named: Mapping[str, Option]) -> Address:
        if timeout is not None and not 0 < timeout < 2 ** 31 / 1000:
            raise ValueError("the timeout must be a positive number of seconds, under 24 days, or None")
        listed = [_spelled(name, value) for name, value in named.items() if value is not None]
        whole_list = re.sub(r"""^\s*(["'])([^"']*)\1\s*$""", r"\2", options)
        return cls(re.sub(r"(?i)^(\W*)nfsrdma://", r"\1nfs://", url), ",".join([whole_list, *listed]), timeout)


def _spelled(name: str, value: Option) -> str:
    if isinstance(value, bool):
        return name if value else "no" + name
    text = "~".join(value) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
    if "," in text:
        raise ValueError(f"the option {name} has a comma in its value; give several addresses as a list")
    return f"{name}={text}"


def umask() -> int:
    """os.umask() would change it for a moment, for every thread."""
    with open("/proc/self/status", "rb") as status:
        return next(int(line.split()[1], 8) for line in status if line.startswith(b"Umask:"))


@functools.cache
def _tidy_up_before_exit() -> None:
    """Workers end by os._exit(), which runs no handler. Their locks would outlive them on the server."""
    exit_at_once = os._exit

    @functools.wraps(exit_at_once)
    def _exit(status: int) -> NoReturn:
        try:
            _native.end_all(SECONDS_FOR_EXIT)
        finally:
            exit_at_once(status)
    os._exit = _exit


def unmounted(address: Address) -> _native.Connection:
    _tidy_up_before_exit()
    connection = _native.Connection(address.url, address.options)
    if address.timeout is not None:
        connection.set_timeout(math.ceil(address.timeout * 1000))
    return connection


class Session:
    def __init__(self, address: Address, driver: Driver) -> None:
        self.address = address
        self.driver = driver
        self.is_closed = False
        self._connection: _native.Connection | None = None
        self._files: dict[int, weakref.WeakSet[io.IOBase]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        self._current()
        return Session, (self.address, self.driver)

    @property
    def files(self) -> weakref.WeakSet[io.IOBase]:
        """The blocking ones that were made in this process. The buffers of a parent's are the parent's to write."""
        return self._files.setdefault(os.getpid(), weakref.WeakSet())

    def _current(self) -> _native.Connection | None:
        if self.is_closed:
            raise ValueError("the client is closed")
        return None if self._connection is None or self._connection.is_inherited else self._connection

    async def connection(self) -> _native.Connection:
        if connection := self._current():
            return connection
        async with self.driver.turn("connect"):
            return self._current() or await self._connect()

    async def _connect(self) -> _native.Connection:
        connection = unmounted(self.address)
        try:
            await self.driver.run(connection, connection.mount())
            self._current()  # another thread may have closed the client
        except BaseException:
            await self.driver.close(connection)
            raise
        self._connection = connection
        return connection

    async def run(self, make: Callable[[_native.Connection], Operation[T]]) -> T:
        connection = await self.connection()
        return await self.driver.run(connection, make(connection))

    async def run_each(self, make: Callable[[_native.Connection, Any], Operation[T]],
                       subjects: Sequence[Any]) -> list[T | OSError]:
        connection = await self.connection()
        results: list[T | OSError] = []
        for start in range(0, len(subjects), MOST_IN_FLIGHT):
            operations = [make(connection, subject) for subject in subjects[start:start + MOST_IN_FLIGHT]]
            results += await self.driver.run_all(connection, operations)
        return results

    async def close(self) -> None:
        connection = None if self.is_closed else self._current()
        self.is_closed, self._connection = True, None
        if connection is not None:
            await self.driver.close(connection)

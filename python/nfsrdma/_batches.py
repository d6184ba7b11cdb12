"""Reads many whole files whose sizes are not known, with one call for most of them."""
from __future__ import annotations

import errno
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from ._native import Connection
from ._session import Session

if TYPE_CHECKING:
    from _typeshed import StrOrBytesPath

T = TypeVar("T")
LEAST_ROOM, FIRST_ROOM, MOST_ROOM = 16 << 10, 64 << 10, 1 << 20
FILES_PER_CALL = 1024
ROUNDS_FOR_GROWING_FILES = 8


def or_raise(results: Iterable[T | Exception]) -> list[T]:
    values = []
    for result in results:
        if isinstance(result, Exception):
            raise result
        values.append(result)
    return values


class WholeFileReader:
    """Each file gets the room that nine in ten of the last ones needed. Those that need more are measured."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._room = FIRST_ROOM

    async def read(self, paths: Sequence[StrOrBytesPath]) -> list[bytes | OSError]:
        results: list[bytes | OSError] = []
        for start in range(0, len(paths), FILES_PER_CALL):
            results += await self._read_some(paths[start:start + FILES_PER_CALL])
        return results

    async def _read_some(self, paths: Sequence[StrOrBytesPath]) -> list[bytes | OSError]:
        results = await self._attempt([(path, self._room) for path in paths])
        for attempt in range(ROUNDS_FOR_GROWING_FILES):
            large = [index for index, result in enumerate(results)
                     if isinstance(result, OSError) and result.errno == errno.EFBIG]
            if not large:
                break
            rooms = {}
            for index, found in zip(large, await self._session.run_each(Connection.stat, [paths[i] for i in large])):
                if isinstance(found, OSError):
                    results[index] = found
                else:
                    rooms[index] = found.st_size + (MOST_ROOM << 2 * attempt if attempt > 0 else 1)
            for index, result in zip(rooms, await self._attempt([(paths[i], room) for i, room in rooms.items()])):
                results[index] = result
        if sizes := sorted(len(result) for result in results if isinstance(result, bytes)):
            self._room = min(max(1 << sizes[len(sizes) * 9 // 10].bit_length(), LEAST_ROOM), MOST_ROOM)
        return results

    async def _attempt(self, wanted: list[tuple[StrOrBytesPath, int]]) -> list[bytes | OSError]:
        return await self._session.run(lambda it: it.read_files(wanted))

"""The two ways to wait for an operation.

The package's logic is written once, as coroutines. Under the blocking driver they never suspend, so `complete` can
run them with no event loop.
"""
from __future__ import annotations

import abc
import asyncio
import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

if TYPE_CHECKING:
    from ._native import Connection, Operation

T = TypeVar("T")
P = ParamSpec("P")
# How long a cancelled call may wait for its reply, before the connection is broken to get its memory back.
PATIENCE_SECONDS = 0.1


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a blocking call has suspended")


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    """Makes a method that runs `method` on its object's `_inner`."""
    @functools.wraps(method)
    def wait(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return complete(method(self._inner, *args, **kwargs))
    # pickle finds a function by these.
    wait.__module__ = "nfsrdma"
    wait.__qualname__ = method.__qualname__.replace("AsyncClient", "Client").replace("AsyncFile", "RawFile")
    return wait


class Driver(abc.ABC):
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    @abc.abstractmethod
    async def run(self, connection: Connection, operation: Operation[T]) -> T: ...

    @abc.abstractmethod
    async def run_all(self, connection: Connection, operations: Sequence[Operation[T]]) -> list[T | OSError]:
        """Side by side. They must use no memory of the caller's."""

    @abc.abstractmethod
    def turn(self, purpose: str) -> contextlib.AbstractAsyncContextManager[None]:
        """A lock for each purpose and process, since a forked child may inherit one that is held."""

    @abc.abstractmethod
    async def close(self, connection: Connection) -> None: ...


@dataclasses.dataclass
class _Held:
    lock: threading.RLock

    async def __aenter__(self) -> None:
        self.lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self.lock.release()


class BlockingDriver(Driver):
    def __init__(self) -> None:
        self._locks: dict[tuple[int, str], threading.RLock] = {}

    async def run(self, connection: Connection, operation: Operation[T]) -> T:
        return operation.wait()

    async def run_all(self, connection: Connection, operations: Sequence[Operation[T]]) -> list[T | OSError]:
        results: list[T | OSError] = []
        try:
            for operation in operations:
                operation.start(None)
            for operation in operations:
                operation.finish()  # what a signal's handler raises is no result
                try:
                    results.append(operation.result())
                except OSError as error:
                    results.append(error)
        finally:
            for operation in operations[len(results):]:
                operation.cancel()
        return results

    def lock(self, purpose: str) -> threading.RLock:
        return self._locks.setdefault((os.getpid(), purpose), threading.RLock())

    def turn(self, purpose: str) -> contextlib.AbstractAsyncContextManager[None]:
        return _Held(self.lock(purpose))

    async def close(self, connection: Connection) -> None:
        connection.close()
        connection.poll()


class AsyncioDriver(Driver):
    """It watches the connection only while an operation is in progress, so one event loop may follow another."""

    def __init__(self) -> None:
        self._locks: dict[tuple[int, str], tuple[asyncio.AbstractEventLoop, asyncio.Lock]] = {}
        self._watches: dict[Connection, _Watch] = {}

    async def run(self, connection: Connection, operation: Operation[T]) -> T:
        loop = asyncio.get_running_loop()
        watch = self._watches.get(connection) or self._watches.setdefault(connection, _Watch(connection))
        done = watch.start(loop, operation)
        try:
            await asyncio.shield(done)
        except asyncio.CancelledError:
            await _give_up(loop, operation, done)
            raise
        return operation.result()

    async def run_all(self, connection: Connection, operations: Sequence[Operation[T]]) -> list[T | OSError]:
        async def attempt(operation: Operation[T]) -> T | OSError:
            try:
                return await self.run(connection, operation)
            except OSError as error:
                return error
        return await asyncio.gather(*map(attempt, operations))

    def turn(self, purpose: str) -> contextlib.AbstractAsyncContextManager[None]:
        key, loop = (os.getpid(), purpose), asyncio.get_running_loop()
        if key not in self._locks or self._locks[key][0] is not loop:
            self._locks[key] = loop, asyncio.Lock()
        return self._locks[key][1]

    async def close(self, connection: Connection) -> None:
        if watch := self._watches.pop(connection, None):
            watch.stop()
        closing = asyncio.get_running_loop().run_in_executor(None, connection.close)
        # The operations that were in progress have ended inside it.
        closing.add_done_callback(lambda _: connection.poll())
        await asyncio.shield(closing)


async def _give_up(loop: asyncio.AbstractEventLoop, operation: Operation[Any], done: asyncio.Future[None]) -> None:
    """The caller gets its memory back only when the server can no longer reach it, however often it is cancelled."""
    operation.cancel()
    if operation.may_be_left:
        return
    abort = loop.call_later(PATIENCE_SECONDS, operation.abort)
    while not done.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.shield(done)
    abort.cancel()
    operation.release()


class _Watch:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._descriptor = connection.fileno()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._running: set[asyncio.Future[None]] = set()

    def start(self, loop: asyncio.AbstractEventLoop, operation: Operation[Any]) -> asyncio.Future[None]:
        if self._loop is not None and self._loop is not loop and not self._loop.is_closed():
            raise RuntimeError("another event loop is using this client")
        done = loop.create_future()
        operation.start(functools.partial(self._finish, done))
        self._running.add(done)
        if self._loop is not loop:
            self._loop = loop
            loop.add_reader(self._descriptor, self._connection.poll)
        return done

    def _finish(self, done: asyncio.Future[None]) -> None:
        self._running.discard(done)
        if not done.done() and not done.get_loop().is_closed():
            done.set_result(None)
        if not self._running:
            self.stop()

    def stop(self) -> None:
        if self._loop is not None:
            self._loop.remove_reader(self._descriptor)
        self._loop = None

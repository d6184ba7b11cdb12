"""Memory that the server reads and writes directly."""
from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from . import _native

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

    Source: TypeAlias = "ReadableBuffer | DeviceMemory"
    Destination: TypeAlias = "WriteableBuffer | DeviceMemory"


class Registration:
    """Lasts until it or its client is closed, and keeps the memory alive for as long."""

    def __init__(self, connection: _native.Connection, address: int) -> None:
        self._connection: _native.Connection | None = connection
        self._address = address

    def close(self) -> None:
        """Raises OSError with EBUSY while an operation uses the memory."""
        if self._connection is not None:
            self._connection.unregister(self._address)
        self._connection = None

    def __enter__(self) -> Registration:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class DeviceMemory:
    """Bytes of a dma-buf. They stand for a buffer in the reads and writes of unbuffered files, and in batches."""

    def __init__(self, registration: Registration, addresses: range) -> None:
        self._registration = registration
        self._addresses = addresses

    def __len__(self) -> int:
        return len(self._addresses)

    def __getitem__(self, part: slice) -> DeviceMemory:
        if part.step not in (None, 1):
            raise ValueError("device memory must be contiguous")
        return DeviceMemory(self._registration, self._addresses[part])

    def close(self) -> None:
        """Unregisters the whole."""
        self._registration.close()

    def __enter__(self) -> DeviceMemory:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def size_of(memory: Source) -> int:
    if isinstance(memory, DeviceMemory):
        return len(memory)
    return _native.size_of(memory)


def for_native(memory: Source, connection: _native.Connection) -> ReadableBuffer | _native.DeviceRange:
    """A connection that does not know of device memory would take it for the host's."""
    if not isinstance(memory, DeviceMemory):
        size_of(memory)  # a number is no buffer
        return memory
    if memory._registration._connection is not connection:
        raise ValueError("the device memory is not registered with this client, in this process")
    return _native.DeviceRange(memory._addresses.start, len(memory))

"""A file of an fsspec transaction, which is written aside until its commit."""
from __future__ import annotations

from collections.abc import MutableSequence
from typing import Any

from ._client import Client
from ._drivers import complete
from ._files import RawFile, wrap
from ._replacement import Replacement


def open_for_transaction(client: Client, path: str, mode: str, buffering: int, pending: MutableSequence[Any]) -> Any:
    """fsspec adds the file to `pending`, and leaves it there if the user commits or discards it."""
    replacement, earlier = Replacement(client._inner, path), None
    for other in pending:
        if other.target == (client, path):
            other.close()
            earlier = other.replacement
    try:
        file = wrap(RawFile(complete(replacement.open(mode, earlier))), mode, buffering)
    except BaseException:
        complete(replacement.discard())
        raise

    def forget() -> None:
        if file in pending:
            pending.remove(file)

    def commit() -> None:
        file.close()
        complete(replacement.commit())
        forget()

    def discard() -> None:
        forget()
        complete(replacement.discard())

    file.target, file.replacement = (client, path), replacement
    file.commit, file.discard = commit, discard
    return file

"""A file that is written under a temporary name, and takes its own by a rename."""
from __future__ import annotations

import errno
import os
import posixpath
import secrets
import stat
from typing import TYPE_CHECKING

from ._rights import copy_rights

if TYPE_CHECKING:
    from _typeshed import StrOrBytesPath

    from ._async_client import AsyncClient
    from ._async_file import AsyncFile


def temporary_beside(path: str) -> str:
    return posixpath.join(posixpath.dirname(path), f".nfsrdma-{secrets.token_hex(8)}.tmp")


class Replacement:
    def __init__(self, client: AsyncClient, path: StrOrBytesPath) -> None:
        self._client = client
        self._path = os.fsdecode(path)
        self.temporary = temporary_beside(self._path)
        self._old: os.stat_result | None = None
        self._must_be_new = False
        self._may_exist = False
        self._file: AsyncFile | None = None

    async def open(self, mode: str, earlier: Replacement | None = None) -> AsyncFile:
        """Under "a" it starts as a copy of `earlier` or else of the old file. Under "x" there must be neither."""
        self._old, self._must_be_new = await self._client._find(self._path, True), "x" in mode
        if self._must_be_new and (self._old or earlier):
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST), self._path)
        if self._old is not None and stat.S_ISDIR(self._old.st_mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), self._path)
        self._may_exist = True
        try:
            # It is private until it has the old file's rights.
            self._file = await self._client.open(self.temporary, mode.replace("w", "x").replace("a", "x"),
                                                 permissions=0o666 if self._old is None else 0o600)
        except OSError as error:
            error.filename = self._path
            raise
        if "a" in mode:
            await self._file.close()
            if earlier or self._old:
                await self._client.copyfile(earlier.temporary if earlier else self._path, self.temporary)
            self._file = await self._client.open(self.temporary, mode)
        return self._file

    async def commit(self) -> None:
        assert self._file is not None
        await self._file.close()
        if failure := self._file._failure:
            raise OSError(*failure.args, self._path)
        if self._must_be_new:
            await self._client.link(self.temporary, self._path)
            return await self.discard()
        if self._old is not None:
            await copy_rights(self._old, self._client, self._path, self._client, self.temporary)
        await self._client.rename(self.temporary, self._path)
        self._may_exist = False

    async def discard(self) -> None:
        if self._file is not None:
            await self._file._abandon()
        if not self._may_exist:
            return
        self._may_exist = False
        connection = await self._client._session.connection()
        # After an interruption the server may be away. Closing the client gives the removal its chance.
        if connection.was_interrupted:
            connection.unlink(self.temporary).start(None)
        elif await self._client.exists(self.temporary):
            await self._client.unlink(self.temporary)

"""A file that is written under a temporary name, and takes its own by a rename."""
from __future__ import annotations

import errno
import os
import posixpath
import secrets
import stat
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import StrOrBytesPath

    from ._async_client import AsyncClient
    from ._async_file import AsyncFile


class Replacement:
    def __init__(self, client: AsyncClient, path: StrOrBytesPath) -> None:
        self._client = client
        self._path = os.fsdecode(path)
        self.temporary = posixpath.join(posixpath.dirname(self._path), f".nfsrdma-{secrets.token_hex(8)}.tmp")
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
            await self._take_rights(self._old)
        await self._client.rename(self.temporary, self._path)
        self._may_exist = False

    async def _take_rights(self, old: os.stat_result) -> None:
        """Nobody gains one. If the group cannot be kept, only the owner has any."""
        for uid in (old.st_uid, -1):
            try:
                await self._client.chown(self.temporary, uid, old.st_gid)
                break
            except PermissionError:
                continue
        else:
            return await self._client.chmod(self.temporary, old.st_mode & stat.S_IRWXU)
        # A mode would bring an inherited POSIX ACL to life, and may wipe out an NFSv4 one.
        await self._copy_acl("system.posix_acl_access")
        await self._client.chmod(self.temporary, old.st_mode & 0o777)
        await self._copy_acl("system.nfs4_acl")

    async def _copy_acl(self, name: str) -> None:
        try:
            await self._client.setxattr(self.temporary, name, await self._client.getxattr(self._path, name))
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP, errno.ENOENT):
                raise
            if error.errno == errno.ENODATA:  # the folder may have handed one down
                await self._remove_acl(name)

    async def _remove_acl(self, name: str) -> None:
        try:
            await self._client.removexattr(self.temporary, name)
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP):
                raise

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

"""Gives a new file the owner, mode and ACL of the one that it stands for."""
from __future__ import annotations

import errno
import os
import stat
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._async_client import AsyncClient


async def copy_rights(old: os.stat_result, old_client: AsyncClient, old_path: str, client: AsyncClient,
                      path: str) -> None:
    """Nobody gains one. If the group cannot be kept, only the owner has any."""
    for uid in (old.st_uid, -1):
        try:
            await client.chown(path, uid, old.st_gid)
            break
        except PermissionError:
            continue
    else:
        return await client.chmod(path, old.st_mode & stat.S_IRWXU)
    is_folder = stat.S_ISDIR(old.st_mode)
    # A mode would bring an inherited POSIX ACL to life, and may wipe out an NFSv4 one.
    await _copy_acl("system.posix_acl_access", old_client, old_path, client, path)
    if is_folder:
        await _copy_acl("system.posix_acl_default", old_client, old_path, client, path)
    await client.chmod(path, old.st_mode & (0o7777 if is_folder else 0o777))
    await _copy_acl("system.nfs4_acl", old_client, old_path, client, path)


async def _copy_acl(name: str, old_client: AsyncClient, old_path: str, client: AsyncClient, path: str) -> None:
    try:
        await client.setxattr(path, name, await old_client.getxattr(old_path, name))
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP, errno.ENOENT):
            raise
        if error.errno == errno.ENODATA:  # the folder may have handed one down
            await _remove_acl(name, client, path)


async def _remove_acl(name: str, client: AsyncClient, path: str) -> None:
    try:
        await client.removexattr(path, name)
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP):
            raise

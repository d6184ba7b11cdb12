"""Moves a file or a folder, by a copy where a rename cannot cross to another file system."""
from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import shutil
import stat
from typing import NamedTuple

from ._async_client import COPY_BLOCK
from ._client import Client
from ._drivers import complete
from ._replacement import temporary_beside
from ._rights import copy_rights


class Place(NamedTuple):
    client: Client
    path: str

    def child(self, name: str) -> Place:
        return Place(self.client, posixpath.join(self.path, name))


def move(old: Place, new: Place) -> None:
    if old.client is new.client:
        try:
            return old.client.rename(old.path, new.path)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
    found = old.client.lstat(old.path)
    if stat.S_ISDIR(found.st_mode):
        _carry_folder(old, found, new)
    elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
        _carry_file(old, found, new)
    else:
        raise OSError(errno.EXDEV, "a special file cannot move to another file system", old.path)


def copy_attributes(old: Place, found: os.stat_result, new: Place) -> None:
    complete(copy_rights(found, old.client._inner, old.path, new.client._inner, new.path))
    new.client.utime(new.path, ns=(found.st_atime_ns, found.st_mtime_ns))


def _carry_folder(old: Place, found: os.stat_result, new: Place) -> None:
    if old.path == "/" or found.st_dev != old.client.stat(posixpath.dirname(old.path)).st_dev:
        raise OSError(errno.EBUSY, "it is the root of an export or of a file system", old.path)
    names = old.client.listdir(old.path)
    new.client.mkdir(new.path, 0o700)  # private until it has the old one's rights
    for name in names:
        move(old.child(name), new.child(name))
    copy_attributes(old, found, new)
    old.client.rmdir(old.path)


def _carry_file(old: Place, found: os.stat_result, new: Place) -> None:
    aside = Place(new.client, temporary_beside(new.path))
    try:
        if stat.S_ISLNK(found.st_mode):
            aside.client.symlink(old.client.readlink(old.path), aside.path)
        else:
            with old.client.open(old.path, "rb") as source:
                with aside.client.open(aside.path, "xb", permissions=0o600) as target:
                    shutil.copyfileobj(source, target, COPY_BLOCK)
            copy_attributes(old, found, aside)
        aside.client.rename(aside.path, new.path)
    except Exception:  # not Ctrl-C, which must not wait for a server that may be away
        with contextlib.suppress(OSError):
            aside.client.unlink(aside.path)
        raise
    # If two exports show one folder, the old name is now the copy's.
    now = old.client.lstat(old.path)
    if (now.st_ino, now.st_size, now.st_mtime_ns) != (found.st_ino, found.st_size, found.st_mtime_ns):
        raise OSError(errno.EBUSY, "it changed while it was copied, so it was not removed", old.path)
    old.client.unlink(old.path)

"""fsspec's mv, which pairs every old name with a new one before it changes any."""
from __future__ import annotations

import errno
import glob
import math
import os
import posixpath
import stat
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ._crossing import Place, copy_attributes, move
from ._exports import holds
from ._patterns import expand, folder_of, levels_of
from ._urls import names_a_folder, path_of

if TYPE_CHECKING:
    from .filesystem import NfsFileSystem


def _folders_above(path: str) -> Iterator[str]:
    while path != "/":
        yield (path := posixpath.dirname(path))


def _rebased(path: str, old: str, new: str) -> str:
    return posixpath.join(new, posixpath.relpath(path, old))


class Move:
    """One call of mv. It takes paths that may end in a slash, and no URLs."""

    def __init__(self, fs: NfsFileSystem, recursive: bool, maxdepth: int | None) -> None:
        self._fs = fs
        self._recursive = recursive
        self._maxdepth = maxdepth
        self._renames: dict[str, str] = {}
        # Folders whose entries move one by one, because some stay or the new folder has its own.
        self._split: dict[str, tuple[os.stat_result, str]] = {}
        # The target folder, if it lies among the sources.
        self._spared: str | None = None

    def run(self, sources: str | list[str], targets: str | list[str]) -> None:
        if isinstance(targets, list):
            self._add_pairs(sources if isinstance(sources, list) else [sources], targets)
        elif isinstance(sources, list) or glob.has_magic(sources):
            if sources != targets:
                self._add_into(sources if isinstance(sources, list) else [sources], path_of(targets))
        else:
            self._add_one(sources, targets)
        self._check()
        is_one_name = isinstance(sources, str) and isinstance(targets, str) and not glob.has_magic(sources)
        self._carry_out(makes_parents=self._fs.auto_mkdir or not is_one_name or names_a_folder(str(targets)))

    # Pairing

    def _lstat(self, path: str) -> os.stat_result:
        with self._fs._at(path) as (client, inner):
            return client.lstat(inner)

    def _add_one(self, source: str, target: str) -> None:
        old, new = path_of(source), path_of(target)
        found = self._lstat(old)
        means_contents = names_a_folder(source) and stat.S_ISDIR(found.st_mode)
        if old != new and not means_contents and (names_a_folder(target) or self._fs.isdir(new)):
            new = posixpath.join(new, posixpath.basename(old))
        self._add(old, found, new, levels_of(self._maxdepth))

    def _add_pairs(self, sources: list[str], targets: list[str]) -> None:
        if len(sources) != len(targets):
            raise ValueError("a list of targets needs a list of as many sources")
        for source, target in zip(sources, targets):
            old, new = path_of(source), path_of(target)
            found = self._lstat(old)
            if names_a_folder(target) and not stat.S_ISDIR(found.st_mode):
                new = posixpath.join(new, posixpath.basename(old))
            self._add(old, found, new, levels_of(self._maxdepth))

    def _add_into(self, sources: list[str], folder: str) -> None:
        has_matched = False
        for source in sources:
            names, levels = expand(self._fs, source, self._maxdepth)
            has_matched |= bool(names)
            is_pattern = glob.has_magic(source)
            top = folder_of(source) if is_pattern else posixpath.dirname(names[0])
            self._spared = folder if top != folder and holds(top, folder) else None
            found = {name: self._lstat(name) for name in names if name != top and not self._is_spared(name)}
            if is_pattern and not (self._recursive and levels > 0):
                found = {name: each for name, each in found.items() if not stat.S_ISDIR(each.st_mode)}
            base = posixpath.commonpath([posixpath.dirname(name) for name in found] or [top])
            for name, each in found.items():
                self._add(name, each, _rebased(name, base, folder), levels)
        if not has_matched:
            raise FileNotFoundError(errno.ENOENT, "nothing matches", ", ".join(sources))

    def _is_spared(self, path: str) -> bool:
        return self._spared is not None and holds(self._spared, path)

    def _add(self, old: str, found: os.stat_result, new: str, levels: float) -> None:
        if old == new or self._is_spared(old) or self._goes_with_its_folder(old, new):
            return
        if stat.S_ISDIR(found.st_mode):
            holds_spared = self._spared is not None and holds(old, self._spared)
            if holds(old, new) and not holds_spared:
                raise OSError(errno.EINVAL, "a folder cannot move into itself", old, None, new)
            if levels < math.inf or holds_spared or (self._fs.isdir(new) and not self._is_vacated(new)):
                return self._add_entries(old, found, new, levels)
        if self._renames.setdefault(old, new) != new:
            raise OSError(errno.EINVAL, "it would move to two places", old, None, new)

    def _is_vacated(self, path: str) -> bool:
        return any(each in self._renames for each in (path, *_folders_above(path)))

    def _goes_with_its_folder(self, old: str, new: str) -> bool:
        return any(folder in self._renames and _rebased(old, folder, self._renames[folder]) == new
                   for folder in _folders_above(old))

    def _add_entries(self, old: str, found: os.stat_result, new: str, levels: float) -> None:
        if levels == 0:
            return
        if self._fs.isdir(new):
            with self._fs._at(new) as (client, inner):
                if os.path.samestat(found, client.stat(inner)):  # through a link
                    return
        self._split[old] = found, new
        with self._fs._at(old) as (client, inner):
            entries = client.scandir(inner)
        for entry in entries:
            self._add(posixpath.join(old, entry.name), entry.attributes, posixpath.join(new, entry.name), levels - 1)

    def _check(self) -> None:
        """No rename may replace what another has moved, or has yet to move."""
        waiting = set(self._renames)
        sources: dict[str, str] = {}
        for old, new in self._renames.items():
            waiting.remove(old)
            has_arrived = any(folder in sources and self._fs.lexists(_rebased(new, folder, sources[folder]))
                              for folder in _folders_above(new))
            if has_arrived or new in sources or not waiting.isdisjoint([new, *_folders_above(new)]):
                raise OSError(errno.EINVAL, "it would replace another file of the same move", old, None, new)
            sources[new] = old

    # Changing

    def _place(self, path: str) -> Place:
        return Place(*self._fs._exports.locate(path))

    def _carry_out(self, makes_parents: bool) -> None:
        made, parents = set(), set()
        for old, (_, new) in sorted(self._split.items()):
            if not self._fs.isdir(new):
                if makes_parents:
                    self._fs.makedirs(posixpath.dirname(new), exist_ok=True)
                with self._fs._at(new) as (client, inner):
                    client.mkdir(inner, 0o700)  # private until it has the old one's rights
                made.add(old)
        for old, new in self._renames.items():
            if makes_parents and posixpath.dirname(new) not in parents:
                self._fs.makedirs(posixpath.dirname(new), exist_ok=True)
                parents.add(posixpath.dirname(new))
            with self._fs._at(old) as source, self._fs._at(new) as target:
                move(Place(*source), Place(*target))
        filled = {new for _, new in self._split.values()}
        for old, (found, new) in sorted(self._split.items(), reverse=True):
            if old in made:
                copy_attributes(self._place(old), found, self._place(new))
            with self._fs._at(old) as (client, inner):
                if old not in filled and not client.listdir(inner):
                    client.rmdir(inner)

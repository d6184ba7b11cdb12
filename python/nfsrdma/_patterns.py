"""What a path or a pattern selects for fsspec's rm and mv. Its own expand_path() would go through links."""
# mypy: allow-untyped-calls
from __future__ import annotations

import glob
import itertools
import math

from fsspec import AbstractFileSystem

from ._urls import path_of


def levels_of(maxdepth: int | None) -> float:
    if maxdepth is not None and maxdepth < 1:
        raise ValueError("maxdepth must be at least 1")
    return math.inf if maxdepth is None else maxdepth


def expand(fs: AbstractFileSystem, given: str, maxdepth: int | None) -> tuple[list[str], float]:
    """Gives the sorted names, and how many levels below each are within reach. A pattern uses up one."""
    levels = levels_of(maxdepth)
    return (sorted(fs.glob(given, maxdepth)), levels - 1) if glob.has_magic(given) else ([path_of(given)], levels)


def folder_of(pattern: str) -> str:
    """The part before the first name with a wildcard."""
    return path_of("/".join(itertools.takewhile(lambda name: not glob.has_magic(name), pattern.split("/"))))

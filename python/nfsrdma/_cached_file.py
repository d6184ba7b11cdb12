"""A file that is read through one of fsspec's caches."""
# mypy: allow-untyped-calls
from __future__ import annotations

from typing import Any

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile

from ._files import RawFile


class CachedFile(AbstractBufferedFile):
    """It owns `raw`. blockcache replaces a file's `cache`, which the io module's classes would never consult."""

    def __init__(self, fs: AbstractFileSystem, path: str, raw: RawFile, size: int | None = None,
                 **kwargs: Any) -> None:
        self._raw = raw
        try:
            super().__init__(fs, path, size=raw.size if size is None else size, **kwargs)
        except BaseException:
            raw.close()
            raise

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._raw.pread(max(min(end, self.size) - start, 0), start)

    def close(self) -> None:
        try:
            super().close()
        finally:
            if self.closed:  # fsspec can mark a file as one to keep open
                self._raw.close()

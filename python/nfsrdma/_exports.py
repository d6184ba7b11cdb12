"""Finds the export that holds a path of a server's, for URLs that do not say where the export ends."""
from __future__ import annotations

import errno
import urllib.parse
import weakref
from collections.abc import Iterable, Iterator

from ._client import Client
from ._drivers import BlockingDriver, complete
from ._session import Address, unmounted

# A mount that fails in these ways has reached the server.
ABOUT_THE_PATH = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.ESTALE)


def holds(folder: str, path: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


class Exports:
    """A client for each export of one server that is in use."""

    # fsspec makes a file system for each thread.
    _shared: weakref.WeakValueDictionary[tuple[Address, str | None], Exports] = weakref.WeakValueDictionary()

    def __init__(self, server: Address, only: str | None) -> None:
        self._server = server
        self._only = only
        self._driver = BlockingDriver()
        self._clients: dict[str, Client] = {}
        self._names_under_root: set[str] = set()
        self._has_root: bool | None = None
        self._listed: list[str] | None = None

    @classmethod
    def of(cls, server: Address, only: str | None) -> Exports:
        return cls._shared.setdefault((server, only), cls(server, only))

    def locate(self, path: str) -> tuple[Client, str]:
        """Takes a path with no dots in it. Gives the client, and the path below what that has mounted."""
        return self._within(self._export_of(path), path)

    def locate_each(self, paths: Iterable[str]) -> Iterator[tuple[Client, str] | OSError]:
        """Gives a failure in its path's place. What has failed is not tried again, since each try may time out."""
        failed_tops: dict[str, OSError] = {}
        failed_mounts: dict[str, OSError] = {}
        for path in paths:
            top, export = path.split("/")[1], None
            try:
                if (failure := failed_tops.get(top)) is None:
                    export = self._export_of(path)
                    if (failure := failed_mounts.get(export)) is None:
                        yield self._within(export, path)
                        continue
            except OSError as error:
                failure = error
                if export is not None:
                    failed_mounts[export] = error
                elif error.errno != errno.ENOENT:  # an export may still hold another path with this top
                    failed_tops[top] = error
            yield OSError(failure.errno, failure.strerror, path)

    def _within(self, export: str, path: str) -> tuple[Client, str]:
        return self._client(export), "/" + path[len(export):].lstrip("/")

    def _client(self, export: str) -> Client:
        if export not in self._clients:
            with self._driver.lock("mount"):
                if export not in self._clients:
                    url = self._server.url + urllib.parse.quote(export, errors="surrogateescape")
                    self._clients[export] = Client(url, self._server.options, timeout=self._server.timeout)
        return self._clients[export]

    def _export_of(self, path: str) -> str:
        if self._only is not None:
            if not holds(self._only, path):
                raise FileNotFoundError(errno.ENOENT, f"it is outside the export {self._only}", path)
            return self._only
        if self._is_under_root(path.split("/")[1]):
            return "/"
        # NFSv3 does not cross into an export inside another, so it is the innermost.
        if holders := [export for export in self._list() if holds(export, path)]:
            return max(holders, key=len)
        if self._has_root:
            return "/"
        raise FileNotFoundError(errno.ENOENT, "no export holds it, of those that the server lists: "
                                f"{', '.join(self._list()) or 'none'}; if another does, name it with export=", path)

    def _is_under_root(self, name: str) -> bool:
        """NFSv4 shows all its exports below one root, but there may be others that only NFSv3 has."""
        if self._has_root is None:
            self._has_root = self._mounts_root()
        if self._has_root and name not in self._names_under_root and self._client("/").exists("/" + name):
            self._names_under_root.add(name)
        return name in self._names_under_root

    def _mounts_root(self) -> bool:
        if unmounted(self._server).setting("vers") == "3":
            return False
        try:
            return self._client("/").setting("vers") != "3"
        except OSError as error:
            if error.errno not in ABOUT_THE_PATH:
                raise
            return False

    def _list(self) -> list[str]:
        if self._listed is None:
            connection = unmounted(self._server)
            try:
                self._listed = [path.rstrip("/") or "/" for path in connection.list_exports().wait()]
            finally:
                complete(self._driver.close(connection))
        return self._listed

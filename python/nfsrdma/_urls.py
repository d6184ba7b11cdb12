"""What an fsspec URL says: a server, a path and options."""
from __future__ import annotations

import posixpath
import re
from typing import SupportsIndex

# To fsspec a ? is a wildcard, so only the last one ends the path, and only if an option follows it.
URL = re.compile(r"(?is)nfs(?:rdma)?://(?P<host>\[[^]]*]|[^/:?]*)(?::(?P<port>\d*))?(?P<path>/.*?)??"
                 r"(?:\?(?P<query>\w+=[^/?]*))?")
SWITCH_VALUES = {"yes": "1", "on": "1", "true": "1", "no": "0", "off": "0", "false": "0"}


def _written_path(text: str) -> str:
    url = URL.fullmatch(text)
    return (url["path"] or "") if url else text


def path_of(text: str) -> str:
    """Takes a URL or a path. Gives a path from the root, with no dots and no slash at its end."""
    return posixpath.normpath("/" + _written_path(text).lstrip("/"))


class PathFromUrl(str):
    """fsspec.open_files() hands the paths of all its URLs to the first one's file system, which must tell them apart.

    On the way fsspec may fill in a mask, and a cache's layer strips the last slash.
    """
    url: str

    @classmethod
    def of(cls, url: str, path: str) -> PathFromUrl:
        made = cls(path)
        made.url = url
        return made

    def replace(self, old: str, new: str, count: SupportsIndex = -1, /) -> str:
        return self.of(self.url, super().replace(old, new, count))

    def rstrip(self, chars: str | None = None, /) -> str:
        return self.of(self.url, super().rstrip(chars))


def names_a_folder(text: str) -> bool:
    return _written_path(text).endswith("/")


def url_of(server: str, path: str) -> str:
    """URLs have no escapes here, so a name whose end would pass for options is followed by "/."."""
    url = f"nfsrdma://{server}{path}"
    return url if path_of(url) == path else url + "/."


def options_of(url: re.Match[str]) -> str:
    return re.sub("[&;]", ",", url["query"] or "")


def settings_of(options: str) -> dict[str, str]:
    """The last value of each option, with a switch as 0 or 1. Other synonyms stay apart."""
    settings = {}
    for option in filter(None, re.split("[,\n]", re.sub(r"[^\S\n]", "", options.lower()))):
        name, has_value, value = option.partition("=")
        if not has_value:
            name, value = name.removeprefix("no"), "0" if name.startswith("no") else "1"
        settings[name] = SWITCH_VALUES.get(value, value)
    return settings

"""Each layer includes only itself and the layers beneath it."""
import pathlib
import re

import pytest

TOP = pathlib.Path(__file__).resolve().parents[1]
# From the bottom up. Folders that share a row may not include each other.
ROWS = [
    ["lib/base"],
    ["trace"], ["rpc/io", "trace/stat"], ["rpc/xdr", "rpc/tls"], ["rpc"], ["rpc/auth", "xprtrdma"],
    ["xprtrdma/verbs", "xprtrdma/iwarp"], ["lib/config"], ["lib/proto"], ["lib/nfs3", "lib/nfs4"],
    ["lib/pnfs", "lib/io"], ["lib/vfs"], ["lib/client"], ["lib/api", "fuse"], ["cli", "compat/libnfs", "python/native"],
]
ROW_OF = {folder: row for row, folders in enumerate(ROWS) for folder in folders}
# A library's headers stay in the layers that wrap it.
WRAPPED = {"infiniband/": "xprtrdma/verbs", "rdma/": "xprtrdma/verbs", "isa-l/": "xprtrdma/iwarp", "fuse": "fuse",
           "rpc/": "rpc", "nfsrdma/": "lib/api",
           "openssl/": "rpc/tls rpc/auth", "gssapi/": "rpc/auth", "krb5": "rpc/auth"}
# These see nothing of the layers beneath them but the public header and lib/base.
ON_PUBLIC_API = ["cli", "compat/libnfs", "python/native"]


def violations(folder, text):
    def is_allowed(bracket, path):
        if folder in ON_PUBLIC_API:
            if bracket == '"':
                return path.rpartition("/")[0] in (folder, "lib/base")
            return path.startswith("nfsrdma/") or not ((TOP / path).exists() or path.startswith(tuple(WRAPPED)))
        if bracket == "<":
            return all(folder in home.split() for prefix, home in WRAPPED.items() if path.startswith(prefix))
        other = path.rpartition("/")[0]
        return other == folder or (other != "trace/stat" and ROW_OF.get(other, len(ROWS)) < ROW_OF[folder])

    includes = re.findall(r'^#\s*include ([<"])(.+?)[>"]', text, re.M)
    return [path for bracket, path in includes if not is_allowed(bracket, path)]


def test_every_include_points_down():
    tops = ("trace", "rpc", "xprtrdma", "lib", "fuse", "cli", "compat", "python")
    sources = [path for top in tops for path in (TOP / top).rglob("*.[ch]pp")]
    sources = [path for path in sources if TOP / "lib/include" not in path.parents]  # public, and no layer
    found = {str(path): violations(str(path.parent.relative_to(TOP)), path.read_text()) for path in sources}
    assert len(found) > 100 and {path: wrong for path, wrong in found.items() if wrong} == {}


def reachable_from(path):
    found, waiting = set(), [path]
    while waiting:
        included = {TOP / name for name in re.findall(r'^#\s*include "(.+?)"', waiting.pop().read_text(), re.M)}
        waiting += included - found
        found |= included
    return found


def ways_to_backend(path):
    named = re.findall(r"\bbackend", path.read_text(), re.I)
    return named + [header.name for header in reachable_from(path) if header == TOP / "lib/proto/backend.hpp"]


def test_no_front_end_names_a_backend_or_can_see_what_one_is():
    sources = [path for folder in ["fuse", "lib/api", *ON_PUBLIC_API] for path in (TOP / folder).glob("*.[ch]pp")]
    found = {str(path): ways_to_backend(path) for path in sources}
    assert len(found) > 100 and {path: ways for path, ways in found.items() if ways} == {}


def test_a_way_to_a_backend_is_noticed(tmp_path):
    (tmp_path / "indirect.cpp").write_text('#include "lib/nfs4/session.hpp"\n')
    (tmp_path / "named.cpp").write_text("superblock.backend().unmount();\n")
    assert ways_to_backend(tmp_path / "indirect.cpp") == ["backend.hpp"]
    assert ways_to_backend(tmp_path / "named.cpp") == ["backend"]


@pytest.mark.parametrize("folder, include", [
    ("rpc/io", '"rpc/call.hpp"'), ("xprtrdma/iwarp", '"xprtrdma/verbs/domain.hpp"'),
    ("lib/proto", "<infiniband/verbs.h>"), ("cli", '"lib/config/options.hpp"'), ("cli", "<lib/api/handles.hpp>")])
def test_a_wrong_include_is_noticed(folder, include):
    assert violations(folder, f"#include {include}\n") == [include[1:-1]]

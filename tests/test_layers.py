"""Each layer includes only itself and the layers beneath it."""
import pathlib
import re

import pytest

TOP = pathlib.Path(__file__).resolve().parents[1]
# From the bottom up. Folders that share a row may not include each other.
ROWS = [
    ["trace"], ["rpc/io", "trace/stat"], ["rpc/xdr"], ["rpc"], ["xprtrdma"], ["xprtrdma/verbs", "xprtrdma/iwarp"],
    ["lib/core"], ["lib/nfs3", "lib/nfs4"], ["lib/client"], ["lib/api", "fuse"], ["lib/cli", "lib/libnfs"],
]
ROW_OF = {folder: row for row, folders in enumerate(ROWS) for folder in folders}
# A library's headers stay in the one layer that wraps it.
WRAPPED = {"infiniband/": "xprtrdma/verbs", "rdma/": "xprtrdma/verbs", "isa-l/": "xprtrdma/iwarp", "fuse": "fuse",
           "rpc/": "rpc", "nfsrdma/": "lib/api"}
# These see nothing of the layers beneath them but the public header.
ON_PUBLIC_API = ["lib/cli", "lib/libnfs"]


def violations(folder, text):
    def is_allowed(bracket, path):
        if folder in ON_PUBLIC_API:
            if bracket == '"':
                return path.rpartition("/")[0] == folder
            return path.startswith("nfsrdma/") or not ((TOP / path).exists() or path.startswith(tuple(WRAPPED)))
        if bracket == "<":
            return all(folder == home for prefix, home in WRAPPED.items() if path.startswith(prefix))
        other = path.rpartition("/")[0]
        return other == folder or (other != "trace/stat" and ROW_OF.get(other, len(ROWS)) < ROW_OF[folder])

    includes = re.findall(r'^#\s*include ([<"])(.+?)[>"]', text, re.M)
    return [path for bracket, path in includes if not is_allowed(bracket, path)]


def test_every_include_points_down():
    sources = [path for top in ("trace", "rpc", "xprtrdma", "lib", "fuse") for path in (TOP / top).rglob("*.[ch]pp")]
    sources = [path for path in sources if TOP / "lib/include" not in path.parents]  # public, and no layer
    found = {str(path): violations(str(path.parent.relative_to(TOP)), path.read_text()) for path in sources}
    assert len(found) > 100 and {path: wrong for path, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize("folder, include", [
    ("rpc/io", '"rpc/call.hpp"'), ("xprtrdma/iwarp", '"xprtrdma/verbs/domain.hpp"'),
    ("lib/core", "<infiniband/verbs.h>"), ("lib/cli", '"lib/core/options.hpp"'), ("lib/cli", "<lib/api/handles.hpp>")])
def test_a_wrong_include_is_noticed(folder, include):
    assert violations(folder, f"#include {include}\n") == [include[1:-1]]

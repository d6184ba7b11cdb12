"""Slow, silent and restarting servers, staged by the RDMA relay."""
import os

import pytest

from support.checks import KIB, MIB, assert_same, noise
from support.rdma_relay import THROUGH_RELAY, relay_fixture  # noqa: F401

pytestmark = THROUGH_RELAY


@pytest.mark.parametrize("options", ["", "nocrc,noremoteinv,inline=1K"])
def test_every_kind_of_chunk_passes_through(relay, server, options):
    client = relay.connect(options)
    relay.delay(value=1)
    for size in (1, 3 * KIB + 1, 64 * KIB + 2, 3 * MIB + 3):
        client.put("file", noise(size))
        assert_same(server.read("file"), noise(size))
        assert_same(client.get("file"), noise(size))
    client.symlink("t" * 4000, "link")
    assert client.readlink("link") == "t" * 4000 and len(client.listdir("/")) == 2
    events = relay.statistics().events
    assert all(events[kind] for kind in ("read_chunks", "write_chunks", "reply_chunks", "long_calls"))
    assert events["accepted"] == 1 and bool(events["invalidations"]) == (options == "")


def test_a_mount_passes_through(relay, server):
    mnt, data = relay.mount(), noise(2 * MIB + 1)
    (mnt / "written").write_bytes(data)
    server.write("read", data)
    assert_same(server.read("written"), data)
    assert_same((mnt / "read").read_bytes(), data)
    assert sorted(os.listdir(mnt)) == ["read", "written"]

"""What nfsrdma-stat makes of RDMA clients that are held back on purpose."""
import json
import os
import pathlib

import pytest

from support import events, programs
from support.checks import KIB, MIB, noise
from support.rdma_relay import THROUGH_RELAY, relay_fixture  # noqa: F401

pytestmark = THROUGH_RELAY


@pytest.mark.parametrize("options, delay_ms, bottleneck, advice", [
    ("credits=1", 5, "credits", "Raise credits="), ("keys=2", 5, "keys", "only 2. Raise keys="),
    ("", 200, "wire", "the server's reply")], ids=["one-credit", "two-keys", "slow-server"])
def test_why_names_the_staged_cause(relay, server, options, delay_ms, bottleneck, advice):
    server.write("file", noise(MIB))
    with relay.connect(f"rsize=64k,{options}").open("file") as file:
        relay.delay(value=delay_ms, procedure="READ")
        with events.following("why", os.getpid(), "--json", "--for", 60) as outcome:
            assert len(file.read(MIB)) == MIB
    verdict = json.loads(outcome.text)
    assert verdict["calls"] >= 16 and verdict["bottleneck"] == bottleneck and advice in verdict["advice"], verdict


def test_a_paths_counters_agree_with_its_events(relay):
    client = relay.connect("wsize=64k,rsize=64k")
    [before] = events.counters()["paths"]
    with events.recording() as seen:
        client.put("file", noise(256 * KIB))
        client.get("file")
    [after] = events.counters()["paths"]
    for counter, event in (("keys_mapped", "mr_map"), ("keys_invalidated_by_server", "mr_remoteinv"),
                           ("read_chunks", "chunk_read"), ("write_chunks", "chunk_write")):
        assert after["totals"][counter] - before["totals"][counter] == len(seen.named(event)) >= 4
    assert after["levels"]["keys_in_use"] == 0 < after["levels"]["credits_granted"]
    assert "0 in use" in programs.run(programs.stat, "show", str(os.getpid()))


def test_the_audit_finds_a_client_that_starts_later(relay):
    def readers(ring):
        status = ring.stat()
        file = f" {os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino} "
        return pathlib.Path("/proc/locks").read_text().count(file) - 1

    with events.auditing() as findings:
        client = relay.connect()
        ring = events.ring_of()
        programs.eventually(lambda: readers(ring) >= 2)  # the suite's own audit is the other
        for _ in range(20):
            client.put("file", noise(64 * KIB))
        client.close()
    assert (findings.status, findings.clients, findings.offences) == (0, 1, 0) and findings.calls > 0

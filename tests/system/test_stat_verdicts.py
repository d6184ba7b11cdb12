"""nfsrdma-stat's why and audit, on recordings that a test composes."""
import json
import re
import struct

import pytest

from support import events, programs

pytestmark = pytest.mark.only(fabric="tcp", version="4.2")


@pytest.fixture
def compose(client, tmp_path):
    """Writes a recording of one call as docs/tracing.md specifies, from (event, path, fields) for each record."""
    path = tmp_path / "trace.rec"
    programs.run(programs.stat, "record", events.counters()["id"], "-o", path, "--for", "0")
    header = path.read_bytes().split(b"\n")[0]
    schema = [line.removeprefix("xprtrdma_").split("\t") for line in json.loads(header)["schema"].splitlines()]

    def record(event, on_path, fields):
        number = [name for name, _ in schema].index(event)
        words = [fields.get(name, 0) for name in re.findall(r"{(\w+)", schema[number][1])]
        time = fields.get("time_ns", 1)
        return struct.pack(f"QIIHHI{len(words)}Q", time, 7, 9, number, on_path, 0, *words).ljust(120, b"\0")

    def write(*records):
        path.write_bytes(header + b"\n" + b"".join(record(*each) for each in records))
        return path
    return write


def test_each_cause_has_its_remedy(compose):
    remedies = {"slots": "vers=3", "connection": "dump", "credits": "credits=", "buffers": "ulimit -l",
                "keys": "keys=", "registration": "remoteinv", "wire": "server", "copying": "nfsrdma_alloc",
                "client": "thread"}
    for cause, remedy in remedies.items():
        times = {f"{each}_ns": 12000 if each == cause else 1000 for each in remedies}
        recording = compose(("rpc_time", 0, times), ("rpc_done", 0, {"invalidated_by": 2}))
        verdict = events.verdict_now(recording)
        assert (verdict["calls"], verdict["bottleneck"], verdict["shares"][cause]) == (1, cause, 0.6)
        assert remedy in verdict["advice"]
    text = programs.run(programs.stat, "why", recording)
    assert re.search(r"queued in the client +12.0us +60.0%", text) and "Bottleneck: queued in the client" in text


def test_time_is_an_operations_or_a_requests_own_only_while_nothing_runs_beneath_it(compose):
    def ended(event, start_ms, end_ms, **fields):
        return event, 0, dict(fields, time_ns=end_ms * 10**6, latency_ns=(end_ms - start_ms) * 10**6)

    verdict = events.verdict_now(compose(
        ended("rpc_done", 20, 30), ended("rpc_done", 25, 40), ended("rpc_done", 100, 110), ended("nfs_done", 15, 111),
        ended("fuse_done", 10, 113), ended("fuse_done", 105, 114), ("rpc_ticket", 0, {"waited_ns": 5})))
    assert {cause: time for cause, time in verdict["nanoseconds"].items() if time} == {
        "held": 66 * 10**6, "fuse": 10 * 10**6, "ticket": 5}
    assert "grace period" in verdict["advice"]


def test_why_says_so_when_there_were_no_calls(compose):
    for target, text in ((compose(), "has no calls"), (events.counters()["id"], "No calls completed")):
        verdict = events.verdict_now(target)
        assert verdict["bottleneck"] is None and text in verdict["advice"]


def test_the_audit_follows_a_call_from_path_to_path(compose):
    def attempt(path, *steps):
        return [(step, path, {"request": 1, "handle": 5}) for step in steps]

    begun = attempt(0, "op_allocate", "mr_map", "post_send")
    ended = attempt(0, "mr_recycle", "mr_unmap", "op_free")
    second = attempt(1, "op_allocate", "mr_map", "post_send", "mr_remoteinv", "mr_unmap", "op_free")
    done = attempt(1, "rpc_done")
    for records in (begun + ended + second, begun + second + ended, second + ended):
        assert programs.run(programs.stat, "audit", compose(*records, *done)).endswith(" 0 offences\n")
    leak = programs.attempt(programs.stat, "audit", compose(*begun, *second, *done))
    assert leak.returncode == 1 and "key 0x00000005 was still valid on path 0" in leak.stdout

"""nfsrdma-stat's commands, on real traffic and on recordings that a test has tampered with."""
import json
import os
import struct

import pytest

from support import events, mounts, programs
from support.checks import MIB, descriptor, noise

pytestmark = pytest.mark.only(fabric="iwarp", version="4.2")
RECORD = 120


def stat_lines(*arguments):
    return programs.run(programs.stat, *arguments).splitlines()


@pytest.fixture
def recording(mnt, tmp_path):
    path = tmp_path / "trace.rec"
    with events.following("record", mnt, "-o", path) as recorder:
        (mnt / "file").write_bytes(noise(2 * MIB))
        assert len((mnt / "file").read_bytes()) == 2 * MIB
    assert recorder.status == 0 and path.stat().st_mode & 0o777 == 0o600
    return path


def without_first(recording, name):
    """A copy that lacks the first event of this name, read as docs/tracing.md specifies."""
    line, body = recording.read_bytes().split(b"\n", 1)
    number = [row.split("\t")[0] for row in json.loads(line)["schema"].splitlines()].index(name)
    at = next(at for at in range(0, len(body), RECORD) if struct.unpack_from("H", body, at + 16)[0] == number)
    copy = recording.with_name(name)
    copy.write_bytes(line + b"\n" + body[:at] + body[at + RECORD:])
    return copy


def test_the_audit_passes_real_traffic_and_catches_planted_leaks(recording):
    [summary] = stat_lines("audit", recording)
    assert summary.endswith(" 0 offences") and int(summary.split()[2]) >= 4
    for dropped, offence in (("mr_remoteinv", "without invalidating it"), ("mr_unmap", "still mapped"),
                             ("op_free", "without freeing req=")):
        done = programs.attempt(programs.stat, "audit", without_first(recording, "xprtrdma_" + dropped))
        assert done.returncode == 1 and offence in done.stdout and "xid=0x" in done.stdout


def test_the_export_nests_each_key_in_its_call(recording):
    trace = json.loads(programs.run(programs.stat, "export", recording))
    spans = [each for each in trace["traceEvents"] if "dur" in each]
    calls = {span["args"]["xid"]: span for span in spans if span["args"]["event"] == "rpc_done"}
    keys = [span for span in spans if span["name"].startswith("key ")]
    assert {"READ", "WRITE"} <= {call["name"] for call in calls.values()} and len(keys) >= 4
    for key in keys:
        call = calls[key["args"]["xid"]]
        assert call["tid"] == key["tid"] and call["ts"] <= key["ts"] and 0 < key["dur"] <= call["dur"]


def test_the_export_keeps_the_keys_of_a_call_that_never_ended(recording):
    def keys_in(path):
        trace = json.loads(programs.run(programs.stat, "export", path))
        return [each["ph"] for each in trace["traceEvents"] if each["args"]["event"] == "xprtrdma_mr_map"]
    spans = keys_in(recording)
    recording.write_bytes(recording.read_bytes().replace(b"rpc_done", b"rpc_gone", 1))
    assert len(spans) >= 4 and keys_in(recording) == ["i"] * len(spans)


def test_damaged_recordings(recording, mnt):
    whole = recording.read_bytes()
    count = len(stat_lines("events", recording))
    recording.write_bytes(whole[:-7])
    lines = stat_lines("events", recording, "--json")
    assert len(lines) == count and json.loads(lines[-1])["event"] == "lost"
    assert "incomplete" in programs.attempt(programs.stat, "audit", recording).stdout
    recording.write_bytes(whole[:whole.index(b"\n") + 1] + noise(100 * RECORD))
    assert len(stat_lines("events", recording)) <= 100
    for damaged, cause in ((noise(5000), "not a recording"), (whole.replace(b'"version":1', b'"version":9'), "newer"),
                           (b'{"format":' + b"[" * 400_000 + b"]" * 400_000 + b"}\n", "not a recording"),
                           (whole.replace(b"{latency_ns}", b"{latency}"), "rpc_done has no field latency_ns")):
        recording.write_bytes(damaged)
        done = programs.attempt(programs.stat, "export", recording)
        assert done.returncode == 1 and cause in done.stderr
    assert "File exists" in programs.attempt(programs.stat, "record", mnt, "-o", recording).stderr


def test_enabled_events_stay_on_with_no_reader(mnt):
    def calls_held():
        os.statvfs(mnt)
        return len(stat_lines("dump", mnt, "-e", "marshal"))
    assert calls_held() == 0
    programs.run(programs.stat, "enable", mnt, "marsh*")
    assert calls_held() > 0
    programs.run(programs.stat, "disable", mnt, "*")
    assert calls_held() == calls_held()


def test_the_ring_outlives_a_crash(route, server, mountpoint):
    programs.run(programs.mount_helper, route.source(server.export), mountpoint, "-o", route.options("maxcrashes=1"))
    with descriptor(mountpoint, os.O_DIRECTORY):
        daemon = mounts.kill_for_good(mountpoint)
    programs.eventually(lambda: mountpoint in programs.run(programs.stat).partition("Crashed")[2])
    for target in (str(daemon), mountpoint):
        assert any("xprtrdma_inline_thresh" in line for line in stat_lines("dump", target))

"""The events of the layers above the transport."""
import errno
import os

import pytest

from support import events
from support.checks import KIB, fails_with, noise

pytestmark = pytest.mark.only(fabric="iwarp", version="3 4.2")


def test_a_request_is_traced_from_the_kernel_to_the_server(mnt):
    with events.recording(mnt, "fuse_*", "nfs_*") as seen:
        (mnt / "file").write_bytes(noise(300 * KIB))
        with fails_with(errno.ENOENT):
            os.rmdir(mnt / "file\n2")
        with fails_with(errno.ENOTEMPTY):
            (mnt / "full/inside").mkdir(parents=True)
            os.rmdir(mnt / "full")
    requests = {(event["operation"], event["name"], event["error"]): event for event in seen.named("fuse_done")}
    assert {("CREATE", "file", "OK"), ("LOOKUP", "file\n2", "ENOENT"),
            ("RMDIR", "full", "ENOTEMPTY")} <= set(requests)
    write = requests["WRITE", "", "OK"]
    assert (write["bytes"], write["uid"], write["pid"]) == (300 * KIB, 0, os.getpid()) and write["latency_ns"] > 0
    [written] = [event for event in seen.named("nfs_done") if event["direction"] == "write"]
    assert (written["procedure"], written["bytes"], written["status"]) == ("WRITE", 300 * KIB, 0)
    assert ("ENOTEMPTY", 66) in [(event["error"], event["status"]) for event in seen.named("nfs_done")]
    assert (os.getpid(), os.getpid()) in [(event["pid"], event["process"]) for event in seen.named("fuse_caller")]
    assert {"/", "/file", "/full/"} <= {event["part"] for event in seen.named("fuse_file")}


def test_no_layer_calls_a_failed_lookup_ok(mnt):
    with events.following("events", mnt, "-e", "*_done") as outcome:
        assert not (mnt / "absent").exists()
    lookups = [line for line in outcome.text.splitlines() if "LOOKUP" in line]
    assert len(lookups) == 3 and [line for line in lookups if "status=OK" in line] == []
    assert sum("status=ENOENT" in line for line in lookups) == 2


@pytest.mark.only(version="4.2")
def test_the_flight_recorder_holds_the_backchannels_terms(mnt):
    held = events.dump(mnt)
    assert [(event["slots"], event["size"]) for event in held.named("cb_setup")] == [(1, 4096 - 28)]

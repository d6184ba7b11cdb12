"""Each verdict of nfsrdma-stat's why, caused on a real server. test_stat_{rdma,verbs}.py have the others."""
import concurrent.futures
import contextlib
import ctypes
import fcntl
import json
import mmap
import os
import struct
import sys

import pytest

from support import library, mounts, programs
from support.checks import KIB, MIB, descriptor, noise
from support.events import following, verdict_now, watching_why
from support.rdma_relay import THROUGH_RELAY, relay_fixture  # noqa: F401
from support.record_relay import RecordRelay

pytestmark = THROUGH_RELAY
once = pytest.mark.only(version="4.2")
# Long enough to outweigh whatever a busy machine adds.
SLOW_MS = 100


@pytest.fixture(scope="module", autouse=True)
def fusectl():
    """The suite has a mount namespace of its own."""
    point = "/sys/fs/fuse/connections"
    if mounts.table_entry(point):
        yield
        return
    programs.run("mount", "-t", "fusectl", "none", point)
    yield
    mounts.unmount(point, mounts.LAZY)


def longest_wait(verdict):
    return (verdict["waiting"] or {}).get("longest_ns") or 0


@contextlib.contextmanager
def blocked_in_statfs(mnt, count):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(programs.started("stat", "-f", "-c", "", mnt)) for _ in range(count)]


def test_an_outage_is_named_with_its_calls_and_their_wait(relay):
    mnt = relay.mount()
    relay.refuse()
    relay.disconnect()
    with blocked_in_statfs(mnt, 3) as blocked:
        verdict_now(mnt, lambda each: longest_wait(each) > 1e9 and each["waiting"]["requests"] == 3)
        verdict_now(mnt, lambda each: each["waiting"]["calls"] >= 3)
        verdict = verdict_now(mnt / "any/path")
        text = " ".join(programs.run(programs.stat, "why", mnt, "--for", "0").split())
        assert "for a connection, 0 for Kerberos; oldest" in programs.run(programs.stat, "show", mnt)
        relay.accept()
        assert [each.wait(60) for each in blocked] == [0] * 3
    assert (verdict["bottleneck"], verdict["waiting"]["requests"]) == ("connection", 3), verdict
    for phrase in ("outage", "calls wait for a connection, the oldest for", f"127.0.0.1:{relay.port} is", "CONNECTING"):
        assert phrase in text
    assert "none waits" in verdict_now(mnt, lambda each: each["waiting"] is None)["advice"]


@once
def test_an_outage_outweighs_the_work_before_it(relay):
    client = relay.connect()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        try:
            with watching_why(os.getpid()) as verdict:
                relay.delay(value=500, count=1)
                client.put("file", b"x")
                relay.refuse()
                relay.disconnect()
                pool.submit(client.get, "file")
                verdict_now(os.getpid(), lambda each: each["bottleneck"] == "connection")
        finally:
            relay.accept()
    assert verdict["calls"] > 0 and verdict["bottleneck"] == "connection" and "outage" in verdict["advice"], verdict


@once
def test_a_server_that_never_answers_is_no_outage(relay):
    mnt = relay.mount()
    relay.hold()
    with blocked_in_statfs(mnt, 1):
        verdict = verdict_now(mnt, lambda each: longest_wait(each) > 1e9)
        relay.mend()
    assert verdict["bottleneck"] == "wire" and "The connection is up" in verdict["advice"], verdict


def test_small_files_are_blamed_on_metadata_and_not_on_disks(relay, server):
    for number in range(5):
        server.write(str(number), noise(KIB))
    mnt = relay.mount()
    relay.delay(value=SLOW_MS)
    with watching_why(mnt) as verdict:
        for number in range(5):
            assert len((mnt / str(number)).read_bytes()) == KIB
    assert verdict["bottleneck"] == "metadata" and verdict["metadata_calls"] > verdict["calls"] / 2, verdict
    assert "pack small files" in verdict["advice"] and "disks" not in verdict["advice"]
    assert verdict["nanoseconds"]["wire"] >= 5 * SLOW_MS * 1e6 and sum(verdict["shares"].values()) == pytest.approx(1)


def lock_and_unlock(path):
    with descriptor(path, os.O_RDWR) as fd:
        for _ in range(2):
            fcntl.lockf(fd, fcntl.LOCK_EX)
            fcntl.lockf(fd, fcntl.LOCK_UN)


@once
@pytest.mark.parametrize("procedure, work, remedy", [
    ("LOOKUP", os.stat, "actimeo="), ("OPEN", lambda path: open(path).close(), "vers=3"),
    ("REMOVE", os.unlink, "journal"), ("READDIR", lambda path: os.listdir(path.parent), "List large directories"),
    ("LOCK", lock_and_unlock, "local_lock=all")], ids=["lookups", "opens", "changes", "listings", "locks"])
def test_each_kind_of_metadata_has_its_remedy(relay, server, procedure, work, remedy):
    server.write("file", b"")
    mnt = relay.mount()
    relay.delay(value=5 * SLOW_MS, procedure=procedure)
    with watching_why(mnt) as verdict:
        work(mnt / "file")
    assert verdict["bottleneck"] == "metadata" and f"above all {procedure}" in verdict["advice"], verdict
    assert remedy in verdict["advice"]


@once
@pytest.mark.parametrize("size, remedy", [(4 * KIB, "Use larger ones"), (MIB, "the server's disks")])
def test_data_is_blamed_on_its_size_or_on_the_server(relay, server, size, remedy):
    server.write("file", noise(MIB))
    mnt = relay.mount()
    relay.delay(value=5 * SLOW_MS, procedure="READ")
    with descriptor(mnt / "file", os.O_RDONLY | os.O_DIRECT) as fd, watching_why(mnt) as verdict:
        assert len(os.pread(fd, size, 0)) == size
    assert verdict["bottleneck"] == "wire" and remedy in verdict["advice"], verdict


@once
def test_a_daemon_that_does_not_run_leaves_requests_in_the_kernels_queue(relay):
    mnt = relay.mount()
    with watching_why(mnt) as afterwards, contextlib.ExitStack() as stack:
        with mounts.stopped(mnt):
            verdict_now(mnt, lambda each: "is stopped" in each["advice"])
            blocked = stack.enter_context(blocked_in_statfs(mnt, 8))
            programs.eventually(lambda: all(map(programs.is_waiting_for_mount, blocked)))
            meanwhile = json.loads(programs.run(programs.stat, "why", mnt, "--json", "--for", "2"))
        assert [each.wait(60) for each in blocked] == [0] * 8
    assert (meanwhile["bottleneck"], meanwhile["waiting"]["requests"]) == ("queue", 8), meanwhile
    assert f"kill -CONT {mounts.daemon_of(mnt)}" in meanwhile["advice"]
    assert afterwards["bottleneck"] == "queue" and "wait in the kernel" in afterwards["advice"], afterwards


@once
def test_requests_that_need_no_call_are_blamed_on_fuse(relay, tmp_path):
    """A recording leaves out the kernel's queue, whose share depends on the machine."""
    mnt = relay.mount("actimeo=600")
    os.listdir(mnt)
    with following("record", mnt, "-o", tmp_path / "trace.rec", "-e", "fuse_done,rpc_*,nfs_*"):
        for _ in range(200):
            os.access(mnt, os.R_OK)
    verdict = verdict_now(tmp_path / "trace.rec")
    assert verdict["requests"] >= 200 and verdict["bottleneck"] == "fuse", verdict
    assert "the server is not the limit" in verdict["advice"]


@once
def test_requests_that_share_a_call_are_not_blamed_on_fuse(relay):
    mnt = relay.mount()
    with descriptor(mnt / "file", os.O_WRONLY | os.O_CREAT) as fd, concurrent.futures.ThreadPoolExecutor(8) as pool:
        relay.delay(value=10 * SLOW_MS, procedure="WRITE")
        with watching_why(mnt) as verdict:
            os.write(fd, noise(64 * KIB))
            list(pool.map(os.fsync, [fd] * 8))
    assert verdict["nanoseconds"]["fuse"] < verdict["nanoseconds"]["wire"], verdict


@once
def test_a_wait_for_a_lock_is_not_blamed_on_the_server(relay, server):
    server.write("file", b"")
    holder, mnt = relay.mount(), relay.mount()
    waiter = f"import fcntl; fcntl.lockf(open('{mnt}/file', 'r+'), fcntl.LOCK_EX)"
    with descriptor(holder / "file", os.O_RDWR) as fd:
        fcntl.lockf(fd, fcntl.LOCK_EX)
        with programs.started(sys.executable, "-c", waiter) as blocked:
            verdict = verdict_now(mnt, lambda each: each["bottleneck"] == "locks")
            fcntl.lockf(fd, fcntl.LOCK_UN)
            assert blocked.wait(60) == 0
    assert "1 request waits for a file lock" in verdict["advice"]


@once
def test_calls_beyond_the_sessions_slots_wait_for_one(relay, server):
    server.write("file", noise(4 * MIB))
    with relay.connect("rsize=4k").open("file") as file:
        relay.delay(value=SLOW_MS, procedure="READ")
        with watching_why(os.getpid()) as verdict:
            assert len(file.read(4 * MIB)) == 4 * MIB
    assert verdict["bottleneck"] == "slots" and "vers=3" in verdict["advice"], verdict


@once
@pytest.mark.parametrize("wsize, bottleneck, remedy", [("1m", "copying", "nfsrdma_alloc"), ("32k", "client", "thread")])
def test_a_slow_copy_is_blamed_and_so_is_the_queue_behind_it(relay, server, wsize, bottleneck, remedy):
    """A payload in many pieces is copied, and its first piece has yet to be paged in."""
    server.write("slow", noise(KIB))
    mnt = relay.mount()
    with descriptor(mnt / "slow", os.O_RDONLY) as fd:
        slow = (ctypes.c_char * KIB).from_buffer(mmap.mmap(fd, KIB, access=mmap.ACCESS_COPY))
    pieces = [slow, *(ctypes.create_string_buffer(KIB) for _ in range(255))]
    with relay.connect(f"wsize={wsize}").create("file", os.O_SYNC) as file:
        relay.delay(value=10 * SLOW_MS, procedure="READ")
        with watching_why(os.getpid()) as verdict:
            assert file.pwritev(library.vectors(pieces), len(pieces), 0) == 256 * KIB
    del slow, pieces
    assert verdict["bottleneck"] == bottleneck and remedy in verdict["advice"], verdict


@pytest.mark.only(version="3")
def test_a_server_that_says_not_now_is_not_called_slow(route, server):
    def refuse(reply):
        """With NFS3ERR_JUKEBOX, and no attributes."""
        if not next(refusals, False):
            return reply
        return struct.pack(">I", 1 << 31 | 32) + reply[4:28] + struct.pack(">II", 10008, 0)

    refusals = iter([True] * 7)
    with RecordRelay(2049).listen() as link, library.Client(
            route.source(server.export), route.options(f"port={link.port}")) as client:
        link.rewrite_reply = refuse
        with watching_why(os.getpid()) as verdict:
            client.statfs("/")
    assert verdict["bottleneck"] == "held" and "try again later" in verdict["advice"], verdict

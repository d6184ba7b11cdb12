"""Slow, silent and restarting servers, on one path and on several, staged by the RDMA relay."""
import concurrent.futures
import contextlib
import ctypes
import errno
import os
import time

import pytest

from support import library, mounts, programs
from support.checks import KIB, MIB, assert_same, fails_with, noise
from support.events import counters, path_states
from support.rdma_relay import FIRST, SECOND, THIRD, THROUGH_RELAY, relay_fixture  # noqa: F401
from support.reads import Guarded, Reads
from support.usage import descriptor_count

pytestmark = THROUGH_RELAY
PIECE = 32 * KIB
DATA = noise(128 * PIECE)
TWO_PATHS = f"remoteports={FIRST}-{SECOND}"


@pytest.fixture
def opened(relay, server):
    """Gives a client with these options, and its open file of DATA. The relay's counts start there."""
    def connect_and_open(options=""):
        client = relay.connect(options)
        file = client.open("file")
        relay.reset()
        return client, file

    server.write("file", DATA)
    return connect_and_open


def assert_reads_rightly(client, file, pieces=32):
    assert_same(Reads(client, file, pieces, PIECE).data(), DATA[:pieces * PIECE])


def wait_until_reads_reach(relay, address, client, file):
    def they_do():
        assert_reads_rightly(client, file, 8)
        return any(relay.statistics().calls("READ", address))

    programs.eventually(they_do)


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


def test_a_read_is_whole_when_the_server_gets_its_pad_wrong(relay, server):
    client = relay.connect()
    relay.wrong_pad(procedure="READ")
    for size in (5001, 5002, 5003):
        server.write("file", noise(size))
        with client.open("file") as file:
            for asked in (size, size + 1, 64 * KIB):
                assert_same(file.read(asked), noise(size))
    assert relay.statistics().events["write_chunks"] >= 3


def test_a_mount_passes_through(relay, server):
    mnt, data = relay.mount(), noise(2 * MIB + 1)
    (mnt / "written").write_bytes(data)
    server.write("read", data)
    assert_same(server.read("written"), data)
    assert_same((mnt / "read").read_bytes(), data)
    assert sorted(os.listdir(mnt)) == ["read", "written"]


@pytest.mark.only(version="4.2")
def test_a_callback_is_answered(relay):
    relay.connect()
    relay.call_back()
    relay.wait_for(lambda seen: seen.events["callback_replies"] == 1)


def test_data_that_a_restart_lost_is_sent_again(relay, server):
    with relay.connect("wsize=1M").create("file") as file, concurrent.futures.ThreadPoolExecutor(1) as pool:
        relay.hold(procedure="WRITE", count=4)
        writing = pool.submit(file.write, DATA)
        try:
            relay.wait_for(lambda seen: seen.held == 4)
            os.truncate(f"{server.path}/file", 0)
            relay.new_verifier()
        finally:
            relay.release()
        writing.result()
        file.fsync()
        assert_same(server.read("file"), DATA)


@pytest.mark.parametrize("grant, most", [(0, 1), (1, 1), (3, 3), (1 << 31, 16), ((1 << 32) - 1, 16)])
def test_any_grant_of_credits_is_kept_to(relay, opened, grant, most):
    relay.credits(value=grant)
    client, file = opened("credits=16")
    relay.delay(value=1)
    assert_reads_rightly(client, file, 40)
    seen = relay.statistics()
    assert 1 <= seen.most_outstanding <= most and not seen.events["accepted"]


def test_a_grant_that_shrinks_under_load_is_kept_to(relay, opened):
    client, file = opened("credits=16")
    relay.credits(value=2)
    relay.hold(procedure="READ", count=16)
    relay.delay(value=1)
    reads = Reads(client, file, 64, PIECE)
    relay.wait_for(lambda seen: seen.held == 16)
    relay.reset()
    relay.release()
    assert_same(reads.data(), DATA[:64 * PIECE])
    assert 1 <= relay.statistics().most_outstanding <= 2


def test_one_slow_read_holds_up_no_other_and_costs_no_connection(relay, opened):
    _, file = opened(TWO_PATHS)
    relay.hold(procedure="READ", count=1)
    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        try:
            reads = [pool.submit(file.read, PIECE, index * PIECE) for index in range(32)]
            programs.eventually(lambda: sum(read.done() for read in reads) == 31)
            assert len(concurrent.futures.wait(reads, timeout=5).not_done) == 1
        finally:
            relay.release()
    assert_same(b"".join(read.result() for read in reads), DATA[:32 * PIECE])
    seen = relay.statistics()
    assert seen.executed["READ"] == 32 and not seen.events["accepted"]


def test_a_server_too_busy_even_for_probes_is_left_alone(relay, opened):
    users = [opened(), opened(TWO_PATHS)]
    relay.hold()
    pending = [Reads(client, file, 8, PIECE) for client, file in users]
    time.sleep(3)
    relay.mend()
    for reads in pending:
        assert_same(reads.data(), DATA[:8 * PIECE])
    seen = relay.statistics()
    assert any(seen.calls("NULL")) and not seen.events["accepted"]


def test_a_dropped_reply_is_asked_for_again(relay, opened):
    client, file = opened("timeo=3")
    relay.drop_reply(procedure="READ", count=1)
    assert_reads_rightly(client, file)
    assert relay.statistics().events["accepted"] >= 1


def test_a_flapping_link_loses_nothing_and_leaks_nothing(relay, server):
    def flap_under_a_write(index):
        relay.hold(procedure="WRITE", count=1)
        writing = pool.submit((mnt / "file").write_bytes, noise(MIB, index))
        relay.wait_for(lambda seen: seen.held)
        relay.refuse()
        relay.disconnect()
        time.sleep(0.05)
        relay.mend()
        writing.result()
        assert_same(server.read("file"), noise(MIB, index))
        programs.eventually(lambda: levels()["keys_in_use"] == 0)
        return descriptor_count(mounts.daemon_of(mnt)), levels()["keys_pooled"], levels()["pinned_bytes"]

    def levels():
        return counters(mnt)["paths"][0]["levels"]

    mnt = relay.mount("wsize=128K")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        samples = [flap_under_a_write(index) for index in range(6)]
    assert all(late <= early for early, late in zip(samples[0], samples[-1])), samples


@pytest.mark.parametrize("connections", [1, 4, 16])
def test_deep_writes_are_spread_over_the_connections(relay, server, connections):
    client = relay.connect(f"nconnect={connections},wsize=32K")
    programs.eventually(lambda: connections == 1 or f"{connections} of {connections} paths" in client.describe())
    relay.delay(procedure="WRITE", value=5)
    client.put("file", DATA)
    assert_same(server.read("file"), DATA)
    assert_same(client.get("file"), DATA)
    writes = relay.statistics().calls("WRITE")
    assert len(writes) == connections and min(writes) > 0 and sum(writes) == 128


def test_round_robin_takes_turns(relay, opened):
    _, file = opened(f"remoteports={FIRST}~{SECOND}~{THIRD},policy=roundrobin")
    relay.delay(address=SECOND, value=2)
    for index in range(60):
        assert file.read(1, index) == DATA[index:index + 1]
    reads = relay.statistics().calls("READ")
    assert len(reads) == 3 and all(18 <= count <= 22 for count in reads), reads


def test_least_in_flight_avoids_a_busy_path(relay, opened):
    client, file = opened(f"{TWO_PATHS},policy=inflight")
    relay.hold(procedure="READ", count=1)
    Reads(client, file, 1, PIECE)
    relay.wait_for(lambda seen: seen.held)
    for index in range(20):
        assert file.read(1, index) == DATA[index:index + 1]
    # A probe can make the two paths equal for a moment.
    assert min(relay.statistics().calls("READ")) <= 4


def test_lowest_latency_avoids_a_slow_path(relay, opened):
    def reads_keep_to_the_second():
        relay.reset()
        for index in range(20):
            assert file.read(1, index) == DATA[index:index + 1]
        return sum(relay.statistics().calls("READ", SECOND)) == 20

    relay.delay(address=FIRST, procedure="NULL", value=200)
    # Paths are measured only while a call is in flight.
    relay.delay(procedure="READ", value=10)
    _, file = opened(f"{TWO_PATHS},policy=latency")
    assert any(reads_keep_to_the_second() for _ in range(200))


def test_calls_leave_a_silent_path_which_rejoins_later(relay, opened):
    # With this timeo, only a probe can move the calls before the test gives up.
    client, file = opened(f"{TWO_PATHS},timeo=6000")
    relay.silence(address=FIRST)
    assert_reads_rightly(client, file)
    assert sum(relay.reset().calls("READ", SECOND)) == 32
    relay.resume()
    wait_until_reads_reach(relay, FIRST, client, file)


@pytest.mark.parametrize("trouble, absent", [("refuse", FIRST), ("silence", SECOND)])
def test_a_mount_comes_up_on_some_of_its_paths(relay, server, trouble, absent):
    def a_write_takes_the_late_path():
        (mnt / "file").write_bytes(DATA[:4 * PIECE])
        assert_same(server.read("file"), DATA[:4 * PIECE])
        return any(relay.statistics().calls("WRITE", absent))

    relay.command(trouble, address=absent)
    mnt = relay.mount(f"{TWO_PATHS},wsize=32K")
    assert not a_write_takes_the_late_path()
    relay.mend()
    programs.eventually(a_write_takes_the_late_path)


def test_a_path_closes_after_max_reconnect_attempts(relay, opened):
    client, file = opened(f"{TWO_PATHS},max_reconnect_attempts=2")
    relay.refuse(address=SECOND)
    relay.disconnect(address=SECOND)
    programs.eventually(lambda: path_states() == ["CONNECTED", "CLOSED"])
    assert counters()["paths"][1]["totals"]["failed_reconnects"] == 2
    assert_reads_rightly(client, file)
    relay.refuse()
    relay.disconnect()
    with fails_with(errno.EIO, "max_reconnect_attempts"):
        file.read(1)
    relay.mend()
    assert programs.eventually(lambda: Reads(client, file, 1, PIECE).wait() == [PIECE])


@pytest.mark.parametrize("fault", ["disconnect_before", "disconnect_after"])
def test_a_rename_cut_off_by_a_disconnect_is_applied_once(relay, server, fault):
    server.write("old", b"")
    client = relay.connect(TWO_PATHS)
    relay.command(fault, procedure="RENAME", count=1)
    client.rename("old", "new")
    assert os.listdir(server.path) == ["new"] and sum(relay.statistics().calls("RENAME")) >= 2


@pytest.mark.only(version="3")
def test_a_call_that_may_have_run_waits_for_its_source_address(relay, server):
    server.write("old", b"")
    client = relay.connect(f"{TWO_PATHS},localports=127.0.0.11-127.0.0.12")
    relay.hold(procedure="RENAME", count=1)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        try:
            renaming = pool.submit(client.rename, "old", "new")
            relay.wait_for(lambda seen: seen.held)
            used = FIRST if any(relay.statistics().calls("RENAME", FIRST)) else SECOND
            relay.refuse(address=used)
            relay.disconnect(address=used)
            relay.release()
            assert client.stat("new").size == 0 and concurrent.futures.wait([renaming], timeout=1).not_done
        finally:
            relay.mend()
    renaming.result()
    seen = relay.statistics()
    assert seen.executed["RENAME"] == seen.events["duplicates_answered"] == 1
    assert {each["source"] for each in seen.connections} == {"127.0.0.11", "127.0.0.12"}


@pytest.mark.only(version="3")
def test_a_duplicate_that_the_server_drops_is_sent_once_more(relay, server):
    client = relay.connect("timeo=6000")
    relay.hold(procedure="MKDIR", count=1)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        try:
            making = pool.submit(client.mkdir, "folder", 0o755)
            relay.wait_for(lambda seen: seen.held)
            relay.disconnect()
            relay.wait_for(lambda seen: seen.events["duplicates_dropped"])
        finally:
            relay.release()
        making.result(60)
    assert os.listdir(server.path) == ["folder"] and relay.statistics().executed["MKDIR"] == 1


@contextlib.contextmanager
def timeout(client, milliseconds):
    client.set_timeout(milliseconds)
    try:
        yield
    finally:
        client.set_timeout(-1)


@contextlib.contextmanager
def deadline(_, milliseconds):
    due = divmod(time.monotonic_ns() + milliseconds * 10**6, 10**9)
    library.call("set_deadline", (ctypes.c_int64 * 2)(*due))
    try:
        yield
    finally:
        library.call("set_deadline", None)


@pytest.mark.parametrize("limit", [timeout, deadline])
def test_an_overdue_read_ends_and_its_buffer_is_safe(relay, opened, limit):
    client, file = opened()
    buffer = Guarded(8 * PIECE)
    relay.hold(procedure="READ")
    with limit(client, 200), fails_with(errno.ETIMEDOUT):
        file.pread(buffer, buffer.size, 0)
    relay.mend()
    assert_reads_rightly(client, file)
    assert buffer.is_untouched()


def test_a_deadline_that_has_passed_costs_a_disconnect_no_data(opened, server):
    client, _ = opened()
    client.create("new").write(noise(4 * PIECE + 5))
    with deadline(client, -1):
        client.close()
    assert_same(server.read("new"), noise(4 * PIECE + 5))


def test_a_disconnect_that_meets_its_deadline_says_what_it_lost(relay, opened):
    client, _ = opened()
    client.create("new").write(b"lost")
    relay.silence()
    with deadline(client, 200), pytest.raises(OSError, match="at its deadline, with up to .* bytes unwritten"):
        client.close()


def test_cancelled_reads_end_once_and_the_others_go_on(relay, opened):
    client, file = opened("credits=4")
    relay.hold(procedure="READ")
    reads = Reads(client, file, 8, PIECE)
    relay.wait_for(lambda seen: seen.held == 4)
    client.cancel(8)
    assert reads.wait(1) == [-errno.ECANCELED] and reads.results[0][0] == 7
    relay.mend()
    assert reads.wait() == 7 * [PIECE] + [-errno.ECANCELED] and reads.buffers[7].is_untouched()

    relay.hold(procedure="READ")
    reads = Reads(client, file, 8, PIECE)
    relay.wait_for(lambda seen: seen.held == 4)
    client.cancel_all()
    reads.wait(4)
    relay.mend()
    # Those that the server could reach had to wait for their replies, which may then stand.
    assert reads.wait()[4:] == 4 * [-errno.ECANCELED] and set(reads.wait()) <= {PIECE, -errno.ECANCELED}
    for buffer in reads.buffers:
        buffer.wipe()
    assert_reads_rightly(client, file)
    assert len(reads.results) == 8 and all(buffer.is_untouched() for buffer in reads.buffers)


def test_teardown_in_an_outage_ends_each_call_once(relay, opened):
    client, file = opened()
    relay.hold(procedure="READ")
    reads = Reads(client, file, 128, PIECE)
    relay.wait_for(lambda seen: seen.held >= 16)
    relay.silence()
    with contextlib.suppress(OSError):
        client.close()
    assert sorted(index for index, result in reads.results if result < 0) == list(range(128))
    relay.mend()
    relay.wait_for(lambda seen: not seen.open_connections() and not seen.held)
    assert len(reads.results) == 128 and all(buffer.is_untouched() for buffer in reads.buffers)

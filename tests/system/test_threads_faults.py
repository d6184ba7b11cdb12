"""threads=2 against slow, silent and vanishing servers, staged by the RDMA relay."""
import concurrent.futures
import contextlib
import errno
import os
import signal

import pytest

from support import events, library, mounts, programs
from support.checks import KIB, assert_same, fails_with, noise
from support.rdma_relay import FIRST, THIRD, THROUGH_RELAY, relay_fixture  # noqa: F401
from support.reads import Reads

pytestmark = THROUGH_RELAY
PIECE = 64 * KIB
DATA = noise(32 * PIECE)


@pytest.fixture
def opened(relay, server):
    server.write("file", DATA)
    client = relay.connect("threads=2")
    file = client.open("file")
    relay.reset()
    return client, file


@contextlib.contextmanager
def held_read_at_home(relay, file):
    """Gives a pool of threads, whose blocking reads so find the first thread's loop taken."""
    relay.hold(procedure="READ", count=1)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        try:
            pool.submit(file.read, KIB)
            relay.wait_for(lambda seen: seen.held == 1)
            yield pool
        finally:
            relay.mend()


def test_a_second_reader_takes_the_second_thread(relay, opened):
    _, file = opened
    with held_read_at_home(relay, file) as pool:
        assert pool.submit(file.read, KIB, len(DATA) - 100).result() == DATA[-100:]
        assert relay.statistics().calls("READ") == [1, 1]


def test_a_read_there_can_be_cancelled_and_keeps_its_memory_and_file(relay, opened):
    client, file = opened
    memory = client.alloc(KIB)
    with held_read_at_home(relay, file) as pool:
        relay.hold(procedure="READ", count=1)
        reading = pool.submit(file.pread, memory, KIB, 0)
        relay.wait_for(lambda seen: seen.held == 2)
        with fails_with(errno.EBUSY):
            client.free(memory)
        assert client.cancel_all() == 2
        with fails_with(errno.ECANCELED):
            reading.result()
    client.free(memory)


def test_a_close_waits_for_a_read_there(relay, opened):
    _, file = opened
    with held_read_at_home(relay, file) as pool:
        relay.hold(procedure="READ", count=1)
        reading = pool.submit(file.read, KIB, 5)
        relay.wait_for(lambda seen: seen.held == 2)
        closing = pool.submit(file.close)
        assert not concurrent.futures.wait([closing], 0.2).done
        relay.release()
        assert reading.result() == DATA[5:KIB + 5] and closing.result() is None


def test_a_deadline_ends_the_calls_of_every_thread_and_fences_their_memory(relay, opened):
    client, file = opened
    relay.hold(procedure="READ")
    client.set_timeout(300)
    reads = Reads(client, file, 8, PIECE)
    assert reads.wait() == [-errno.ETIMEDOUT] * 8
    assert relay.statistics().calls("READ")[:2] == [4, 4]
    client.set_timeout(-1)
    relay.mend()
    assert_same(Reads(client, file, 32, PIECE).data(), DATA)
    assert all(buffer.is_untouched() for buffer in reads.buffers)


@pytest.mark.parametrize("fault", ["disconnect_before", "disconnect_after"])
def test_writes_survive_the_loss_of_any_connection(relay, server, fault):
    client = relay.connect("threads=2,wsize=64K")
    for seed in range(5):
        relay.command(fault, procedure="WRITE", count=3)
        client.put("file", noise(len(DATA), seed))
        assert_same(server.read("file"), noise(len(DATA), seed))
    assert relay.statistics().events["disconnected"] > 0


def test_a_write_is_sent_again_by_the_thread_that_sent_it(relay, server):
    with relay.connect("threads=2,wsize=64K").create("file") as file, concurrent.futures.ThreadPoolExecutor(1) as pool:
        relay.hold(procedure="WRITE")
        writing = pool.submit(file.write, DATA[:8 * PIECE])
        try:
            relay.wait_for(lambda seen: seen.held == 8)
            relay.disconnect()
        finally:
            relay.mend()
        writing.result()
    assert_same(server.read("file"), DATA[:8 * PIECE])
    writes = events.procedure(events.counters(), "WRITE")
    assert writes["totals"]["calls"] == 8 <= writes["totals"]["retransmissions"]


def test_a_thread_without_a_connection_leaves_its_data_to_the_first(relay, opened):
    client, file = opened
    log = []
    client.set_log(keep := library.Log(lambda line, _: log.append(line.decode())), None)
    vars(client)["log"] = keep
    second = next(path["path"] for path in events.counters()["paths"] if path["thread"] == 1)
    relay.refuse()
    programs.run(programs.stat, "inject", str(os.getpid()), "--path", str(second), "--for", "0")
    # It takes the request at its next call, which then waits for the connection. It gets one only while the
    # first thread is busy.
    relay.hold(procedure="READ")
    first_reads = Reads(client, file, 2, PIECE)
    programs.eventually(lambda: any(line.startswith("thread 1: server") for line in log))
    relay.clear()
    relay.release()
    assert_same(Reads(client, file, 32, PIECE).data(), DATA)
    relay.accept()
    assert_same(first_reads.data(), DATA[:2 * PIECE])

    def both_read():
        relay.reset()
        assert_same(Reads(client, file, 32, PIECE).data(), DATA)
        return sum(map(bool, relay.statistics().calls("READ"))) == 2
    programs.eventually(both_read)


def test_every_thread_takes_the_address_that_the_first_chose(relay):
    for _ in range(8):
        relay.connect(f"threads=3,nconnect=1,remoteports={FIRST}-{THIRD}")
        addresses = [each["address"] for each in relay.statistics().connections[-3:]]
        assert len(set(addresses)) == 1


def test_the_trace_has_every_threads_events_in_order(opened):
    client, file = opened
    with events.recording(None, "rpc_done", "mr_*") as seen:
        Reads(client, file, 32, PIECE).data()
    done = seen.named("rpc_done")
    assert len(done) == len(seen.named("mr_map")) == 32 and {event["path"] for event in done} == {0, 1}
    for path in (0, 1):
        times = [event["time_ns"] for event in done if event["path"] == path]
        assert times == sorted(times)
    reads = events.procedure(events.counters(), "READ")
    assert reads["totals"]["calls"] == 32


def test_a_second_signal_ends_a_mount_whose_threads_wait_for_a_silent_server(relay):
    mnt = relay.mount("threads=2")
    daemon = mounts.daemon_of(mnt)
    relay.hold(procedure="WRITE")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        writing = pool.submit(programs.attempt, "dd", "if=/dev/zero", f"of={mnt}/file", "bs=1M", "count=4")
        relay.wait_for(lambda seen: sum(map(bool, seen.calls("WRITE"))) == 2)
        # Two of one kind could merge.
        os.kill(daemon, signal.SIGTERM)
        os.kill(daemon, signal.SIGINT)
        programs.eventually(lambda: mounts.has_ended(daemon), 20)
        assert writing.result().returncode != 0
    # It was busy, so it stays, and fails.
    assert mounts.table_entry(mnt)
    mounts.detach(mnt)

"""A server that breaks the protocol gets no wrong byte past the client, and no access beyond a live chunk."""
import ctypes
import errno
import os

import pytest

from support import library
from support.checks import KIB, MIB, assert_same, descriptor, fails_with, noise
from support.rdma_relay import THROUGH_RELAY, relay_fixture  # noqa: F401
from support.reads import Guarded, Reads
from support.usage import descriptor_count, resident_bytes

pytestmark = THROUGH_RELAY
# Large enough to be used in place, and not a multiple of four.
SIZE = 256 * KIB + 1
DATA = noise(SIZE)

# Each ends the connection, with these words.
FATAL_TO_A_READ = {
    "long_segment": "a length beyond its segment",
    "write_beyond": "beyond a key's bounds",
    "write_before": "beyond a key's bounds",
    "read_write_only": "read through a write-only key",
    "bad_crc": "a wrong CRC",
    "endless_read_list": "an overlong Read list",
    "endless_write_list": "more than one Write chunk",
    "endless_segments": "malformed chunk lists",
    "truncated_header": "malformed chunk lists",
    "oversized_send": "too long for its Receive",
}


@pytest.fixture
def client(relay, server):
    server.write("file", DATA)
    return relay.connect()


def assert_reads_rightly(file):
    buffer = Guarded(SIZE)
    assert file.pread(buffer, SIZE, 0) == SIZE
    assert_same(buffer.contents(), DATA)
    return buffer


def names_in(client, path, most):
    directory, entry = client.filled(ctypes.c_void_p, "opendir", path), ctypes.POINTER(library.Entry)()
    try:
        for _ in range(most):
            if not library.call("readdir", directory, ctypes.byref(entry)):
                return
            yield entry.contents.name
    finally:
        library.call("closedir", directory)


@pytest.mark.parametrize("fault", FATAL_TO_A_READ)
def test_one_broken_reply_costs_only_the_connection(relay, client, fault):
    with client.open("file") as file:
        relay.command(fault, procedure="READ", count=1)
        assert_reads_rightly(file)
    seen = relay.statistics()
    assert seen.executed["READ"] >= 2 and seen.events["accepted"] == 2 and not seen.events["forbidden_reads_answered"]


@pytest.mark.parametrize("fault, words", FATAL_TO_A_READ.items(), ids=FATAL_TO_A_READ)
@pytest.mark.only(version="3")
def test_a_call_that_always_breaks_the_server_fails_even_on_a_hard_mount(relay, client, fault, words):
    buffer = Guarded(SIZE)
    with client.open("file") as file:
        relay.command(fault, procedure="READ")
        with fails_with(errno.EIO, words):
            file.pread(buffer, SIZE, 0)
        buffer.contents()
    seen = relay.statistics()
    assert seen.executed["READ"] <= 8 and not seen.events["forbidden_reads_answered"]


def test_a_mount_outlives_every_kind_of_broken_reply(relay, server):
    server.write("file", DATA)
    with descriptor(relay.mount() / "file", os.O_RDONLY | os.O_DIRECT) as fd:
        for fault in FATAL_TO_A_READ:
            relay.command(fault, procedure="READ", count=1)
            assert_same(os.pread(fd, SIZE, 0), DATA, fault)
        assert set(relay.statistics().faults) == set(FATAL_TO_A_READ)
        relay.bad_crc(procedure="READ")
        with fails_with(errno.EIO):
            os.pread(fd, SIZE, 0)
        relay.clear()
        assert_same(os.pread(fd, SIZE, 0), DATA)


@pytest.mark.parametrize("fault", ["long_segment", "write_beyond", "read_write_only"])
def test_a_reply_chunk_is_guarded_like_a_write_chunk(relay, client, fault):
    relay.command(fault, procedure="READDIR", count=1)
    assert client.listdir("/") == [("file", SIZE)]
    seen = relay.statistics()
    assert seen.events["accepted"] == 2 and not seen.events["forbidden_reads_answered"]


@pytest.mark.parametrize("fault", ["read_beyond", "write_read_only"])
def test_a_read_chunk_can_only_be_read_and_only_within_its_bounds(relay, client, server, fault):
    block = client.alloc(2 * SIZE)
    block.raw = DATA + DATA
    with client.create("written") as file:
        relay.command(fault, procedure="WRITE", count=1)
        assert file.pwrite(block, SIZE, 0) == SIZE
    assert_same(block.raw, DATA + DATA)
    assert_same(server.read("written"), DATA)
    seen = relay.statistics()
    assert seen.events["accepted"] == 2 and not seen.events["forbidden_reads_answered"]


@pytest.mark.parametrize("fault", ["long_data", "mismatched_xid"])
def test_a_reply_that_contradicts_its_call_fails_that_call(relay, client, fault):
    buffer = Guarded(SIZE)
    with client.open("file") as file:
        relay.command(fault, procedure="READ")
        with fails_with(errno.EIO):
            file.pread(buffer, SIZE, 0)
        buffer.contents()
        relay.clear()
        assert_reads_rightly(file)


@pytest.mark.parametrize("fault, copies", [("unknown_xid", 1), ("unknown_xid", 5000), ("repeated_xid", 1)])
def test_replies_to_no_call_complete_none(relay, client, fault, copies):
    with client.open("file") as file:
        relay.command(fault, procedure="READ", count=3, value=copies)
        assert_same(Reads(client, file, 16, SIZE // 16).data(), DATA[:-1])
        assert_reads_rightly(file)
    assert relay.statistics().faults[fault] == 3


def test_a_reply_may_not_invalidate_another_calls_key(relay, client):
    with client.open("file") as file:
        relay.hold(procedure="READ", count=1)
        waiting = Reads(client, file, 1, SIZE)
        relay.wait_for(lambda seen: seen.held == 1)
        relay.foreign_key(procedure="READ", count=1)
        assert_reads_rightly(file)
        assert_same(waiting.data(), DATA)
    assert relay.statistics().events["accepted"] == 2


def test_a_write_right_behind_the_reply_finds_its_key_invalid(relay, client):
    with client.open("file") as file:
        relay.write_after_reply(procedure="READ", count=1)
        buffer = assert_reads_rightly(file)
        assert_reads_rightly(file)
    assert_same(buffer.contents(), DATA)
    assert relay.statistics().events["accepted"] == 2


@pytest.mark.parametrize("options", ["remoteinv", "noremoteinv"])
def test_a_buffer_is_out_of_reach_once_its_read_has_returned(relay, server, options):
    server.write("file", DATA)
    with relay.connect(options).open("file") as file:
        relay.write_at_next_call(procedure="READ", count=1)
        buffer = assert_reads_rightly(file)
        assert_reads_rightly(file)
    assert_same(buffer.contents(), DATA)
    assert relay.statistics().events["accepted"] == 2


def test_a_flood_of_callbacks_stops_no_call(relay, client):
    with client.open("file") as file:
        relay.call_back(count=5000)
        assert_reads_rightly(file)
    assert relay.statistics().events["callbacks"] == 5000


def test_broken_replies_leave_nothing_behind(relay, client):
    def suffer(rounds):
        for fault in rounds * list(FATAL_TO_A_READ):
            relay.command(fault, procedure="READ", count=1)
            assert file.pread(buffer, SIZE, 0) == SIZE
        return resident_bytes(), descriptor_count()

    buffer = Guarded(SIZE)
    with client.open("file") as file:
        memory, descriptors = suffer(2)
        memory_later, descriptors_later = suffer(10)
    assert_same(buffer.contents(), DATA)
    assert memory_later - memory < 8 * MIB and descriptors_later <= descriptors


@pytest.mark.parametrize("fault, code, words", [
    ("stuck_cookie", errno.ELOOP, "circle"), ("slash_in_name", errno.EIO, "impossible name"),
    ("unterminated_page", errno.EIO, "")])
def test_a_broken_listing_is_an_error(relay, client, fault, code, words):
    mnt, names = relay.mount(), []
    relay.command(fault, procedure="READDIR")
    with fails_with(code, words):
        names.extend(names_in(client, "/", 1000))
    assert not any(b"/" in name for name in names)
    with fails_with(code):
        os.listdir(mnt)
    relay.clear()
    assert client.listdir("/") == [("file", SIZE)] and os.listdir(mnt) == ["file"]


def test_a_directory_without_end_takes_bounded_memory(relay, client):
    relay.endless_directory(procedure="READDIR")
    samples = [resident_bytes() for index, _ in enumerate(names_in(client, "/", 60_001)) if index % 10_000 == 0]
    assert len(samples) == 7 and samples[-1] - samples[1] < 4 * MIB

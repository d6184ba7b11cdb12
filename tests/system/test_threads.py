"""threads=N against real servers: the data is shared out and stays right, through restarts and tight quarters."""
import concurrent.futures
import ctypes
import errno
import fcntl
import mmap
import os
import random

import pytest

from support import aio, events, library, nfsd, programs, servers
from support.checks import KIB, MIB, assert_same, descriptor, fails_with, noise, with_locked_memory
from support.nfsd import former_clients_fixture  # noqa: F401

DATA = noise(8 * MIB + 5)
once_in_the_lab = pytest.mark.only(fabric="tcp rxe")


def bytes_by_thread(direction, target=None):
    moved = {}
    for path in events.counters(target)["paths"]:
        moved[path["thread"]] = moved.get(path["thread"], 0) + path["totals"][direction + "_bytes"]
    return [moved[thread] for thread in sorted(moved)]


def side_by_side(count, work):
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def append_with_aio(path, data):
    """Unlike write(2), this has the kernel queue all the pieces at once."""
    with descriptor(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_DIRECT) as fd, aio.writing(fd, data):
        pass


def test_every_thread_carries_a_share(connect, server):
    client = connect("threads=3,rsize=256k,wsize=256k")
    assert client.describe().endswith("threads=3")
    client.put("file", DATA)
    assert_same(server.read("file"), DATA)
    assert_same(client.get("file"), DATA)
    for direction in ("sent", "received"):
        shares = bytes_by_thread(direction)
        assert len(shares) == 3 and min(shares) >= 256 * KIB, shares
    assert client.counter("WRITE.calls") == 33 and client.counter("READ.received_bytes") > len(DATA)


@once_in_the_lab
def test_registered_memory_is_not_copied_on_any_thread(connect):
    client, size = connect("threads=2"), 4 * MIB
    for seed in range(2):
        source, destination = client.alloc(size), client.alloc(size)
        source.raw = noise(size, seed)
        halves = [(ctypes.c_char * length).from_buffer(destination, at)
                  for at, length in ((0, 2 * MIB - 7), (2 * MIB - 7, 2 * MIB + 7))]
        with client.create("file") as file:
            assert file.pwrite(source, size, 0) == size == file.preadv(library.vectors(halves), 2, 0)
        assert_same(destination.raw, noise(size, seed))
        client.free(source)
        client.free(destination)
    assert client.counter("copied_bytes") == client.counter("buffered_bytes") == 0
    assert min(bytes_by_thread("received")) >= MIB


@once_in_the_lab
def test_readers_side_by_side_see_each_write_that_has_returned(connect, server):
    block, blocks, client = 4 * KIB, 4, connect("threads=2")
    server.write("file", bytes(block * blocks))

    def write_and_read(index):
        chance = random.Random(index)
        expected = bytes(block)
        for count in range(150):
            if count % 50 == 49:
                writer.write(expected := chance.randbytes(block), index * block)
            assert_same(reader.read(block, index * block), expected)

    with client.open("file") as reader, client.open("file", os.O_WRONLY) as writer:
        side_by_side(blocks, write_and_read)
    assert min(bytes_by_thread("received")) > block


@once_in_the_lab
def test_a_mount_shares_out_its_data(mount, server):
    mnt, piece = mount("threads=2"), 512 * KIB

    def write_and_read(index):
        room = mmap.mmap(-1, piece)
        with descriptor(mnt / "file", os.O_RDWR | os.O_CREAT | os.O_DIRECT) as fd:
            for offset in range(index * piece, 8 * MIB, 4 * piece):
                room[:] = DATA[offset:offset + piece]
                assert os.pwrite(fd, room, offset) == piece
                room[:] = bytes(piece)
                assert os.preadv(fd, [room], offset) == piece
                assert_same(room[:], DATA[offset:offset + piece])

    side_by_side(4, write_and_read)
    assert_same(server.read("file"), DATA[:8 * MIB])
    append_with_aio(mnt / "queued", DATA[:8 * MIB])
    assert_same(server.read("queued"), DATA[:8 * MIB])
    (mnt / "buffered").write_bytes(DATA)
    server.write("read", DATA)
    assert_same(server.read("buffered"), DATA)
    assert_same((mnt / "read").read_bytes(), DATA)
    assert min(bytes_by_thread("sent", mnt) + bytes_by_thread("received", mnt)) >= piece


@pytest.mark.place("ganesha")
@pytest.mark.only(version="3")
def test_queued_appends_keep_their_order(mount, server):
    mnt = mount("threads=3")
    for _ in range(8):
        append_with_aio(mnt / "file", DATA[:8 * MIB])
    assert_same(server.read("file"), DATA[:8 * MIB] * 8)


@pytest.mark.only(fabric="siw", version="3")
def test_a_mount_has_as_many_threads_as_its_link_needs(mount, server, machine):
    """The guest has two cores. Its interface has whatever speed it is told. A thread connects at its first call."""
    def threads_after_load():
        def read(_):
            with descriptor(mnt / "file", os.O_RDONLY | os.O_DIRECT) as fd:
                return os.read(fd, 2 * MIB) == DATA[:2 * MIB]
        assert all(side_by_side(3, read))
        return len(bytes_by_thread("received", mnt))

    server.write("file", DATA[:2 * MIB])
    try:
        for megabits, options, threads in ((25_000, "", 1), (100_000, "", 2), (100_000, "threads=1", 1)):
            machine.sh(f"ethtool -s eth0 speed {megabits} duplex full")
            mnt = mount(options)
            programs.eventually(lambda: threads_after_load() >= threads)
            assert threads_after_load() == threads
    finally:
        machine.sh("ethtool -s eth0 speed 1000 duplex full")


@pytest.mark.locks
@once_in_the_lab
def test_a_locked_file_stays_on_the_first_thread(connect, server):
    server.write("file", DATA[:4 * MIB])
    with connect("threads=2").open("file") as file:
        file.lock(fcntl.F_RDLCK, 0, 0, 0)
        assert all(side_by_side(3, lambda _: file.read(4 * MIB) == DATA[:4 * MIB] and file.read(KIB) == DATA[:KIB]))
        assert bytes_by_thread("received")[1] < KIB
        file.lock(fcntl.F_UNLCK, 0, 0, 0)


@pytest.mark.place("guest")
@pytest.mark.only(fabric="rxe", version="3 4.2")
def test_the_servers_errors_reach_the_caller(connect):
    client = connect("threads=2", "/exports/small")
    with client.create("too-large", os.O_DIRECT) as file, fails_with(errno.ENOSPC):
        file.write(DATA)
    client.unlink("too-large")


@pytest.mark.place("guest")
@pytest.mark.only(fabric="rxe", version="3 4.2")
class TestInTheLab:
    def test_threads_go_back_to_work_after_a_restart(self, route, connect, server, machine):
        client, data = connect("threads=2,remoteports=192.0.2.1~192.0.2.129"), DATA[:4 * MIB]
        with client.create("file", os.O_DIRECT) as file:
            file.write(data)
            servers.restart(machine)
            assert_same(file.read(len(data)), data)
            servers.end_grace(machine)
            before = bytes_by_thread("sent")[1]

            def second_thread_writes():
                file.write(data[::-1])
                return bytes_by_thread("sent")[1] >= before + MIB
            programs.eventually(second_thread_writes)
            assert len(nfsd.our_clients()) == (route.version != "3")
        assert_same(server.read("file"), data[::-1])
        client.close()
        assert nfsd.our_clients() == []

    def test_they_share_the_limit_on_locked_memory(self, route, server):
        def copy(threads):
            with library.Client(route.source(server.export), route.options(f"threads={threads}")) as client:
                client.put("file", DATA)
                return client.get("file") == DATA
        assert with_locked_memory(8 * MIB, lambda: copy(2))
        with pytest.raises(OSError, match=r"RLIMIT_MEMLOCK is 8192 KiB, and this client needs \d+ KiB") as caught:
            with_locked_memory(8 * MIB, lambda: copy(4))
        assert with_locked_memory(int(caught.value.strerror.split("needs ")[1].split()[0]) * KIB, lambda: copy(4))

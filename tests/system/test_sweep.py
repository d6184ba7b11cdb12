"""Every awkward size and offset, through the library and the mount, against the server's own files."""
import ctypes
import mmap
import os

import pytest

from support import library, servers
from support.checks import KIB, MIB, assert_same, descriptor
from support.sweep import DATA, check_reads, write_apart


@pytest.mark.parametrize("memory", ["ordinary", "registered"])
def test_library_sweep(client, server, memory):
    room = client.alloc(len(DATA)) if memory == "registered" else ctypes.create_string_buffer(len(DATA))
    server.write("in", DATA)
    with client.open("in") as file:
        check_reads(lambda size, offset: file.pread(room, size, offset), room)

    for name, flags in (("buffered", 0), ("synchronous", os.O_SYNC)):
        with client.create(name, flags) as file:
            def write(data, offset):
                ctypes.memmove(room, data, len(data))
                assert file.pwrite(room, len(data), offset) == len(data)
            expected = write_apart(write)
        assert_same(server.read(name), expected, name)


@pytest.mark.parametrize("flags", [0, os.O_DIRECT], ids=["buffered", "direct"])
def test_mount_sweep(mnt, server, flags):
    room = mmap.mmap(-1, len(DATA))
    server.write("in", DATA)
    with descriptor(mnt / "in", os.O_RDONLY | flags) as fd:
        check_reads(lambda size, offset: os.preadv(fd, [memoryview(room)[:size]], offset),
                    (ctypes.c_char * len(room)).from_buffer(room))

    with descriptor(mnt / "out", os.O_WRONLY | os.O_CREAT | flags) as fd:
        def write(data, offset):
            assert os.pwrite(fd, data, offset) == len(data)
        expected = write_apart(write)
    assert_same(server.read("out"), expected)


@pytest.mark.only(fabric="rxe siw iwarp")
@pytest.mark.parametrize("threshold", [KIB, 4 * KIB])
def test_every_length_near_the_inline_threshold(connect, server, threshold):
    client = connect(f"inline={threshold}")
    assert f"inline {threshold}/{threshold}" in client.describe()
    # Headers, and the room kept for a reply's verifier, move the switch to chunks this far down.
    sizes = range(threshold - 720, threshold + 65)
    with client.create("out", os.O_SYNC) as file:
        expected = write_apart(file.write, [size for size in sizes if size > threshold - 330])
    assert_same(server.read("out"), expected)
    server.write("in", DATA[:3 * threshold])
    room = ctypes.create_string_buffer(2 * threshold)
    with client.open("in") as file:
        check_reads(lambda size, offset: file.pread(room, size, offset), room, [(size, 3) for size in sizes])


@pytest.mark.parametrize("pieces", [2, 16, 17, 200])
def test_vectors(client, server, pieces):
    block = client.alloc(len(DATA))
    length = MIB // pieces - 3
    buffers = [(ctypes.c_char * length).from_buffer(block, index * (length + 7)) for index in range(pieces)]
    for index, buffer in enumerate(buffers):
        buffer.raw = DATA[index * length:(index + 1) * length]
    with client.create("file") as file:
        assert file.pwritev(library.vectors(buffers), pieces, 0) == pieces * length
        assert_same(server.read("file"), DATA[:pieces * length])
        assert file.preadv(library.vectors(buffers), pieces, 5) == pieces * length - 5
    assert_same(b"".join(buffer.raw for buffer in buffers)[:-5], DATA[5:pieces * length])


@pytest.mark.parametrize("options", ["rsize=8k,wsize=8k,credits=2,keys=2", "noremoteinv,nocrc,maxdirty=64k"])
def test_tight_and_unusual_settings(connect, server, options):
    client = connect(options)
    client.put("file", DATA[:2 * MIB + 1])
    assert_same(server.read("file"), DATA[:2 * MIB + 1])
    assert_same(client.get("file"), DATA[:2 * MIB + 1])


@pytest.mark.only(fabric="rxe siw iwarp")
def test_the_server_moves_the_data_by_rdma(mnt, machine):
    reads, writes = servers.rdma_counters(machine)
    (mnt / "file").write_bytes(DATA)
    assert servers.rdma_counters(machine)[0] >= reads + 4
    with descriptor(mnt / "file", os.O_RDONLY | os.O_DIRECT) as fd:
        assert_same(os.read(fd, len(DATA)), DATA)
    assert servers.rdma_counters(machine)[1] >= writes + 4

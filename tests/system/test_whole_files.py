"""Reading whole files by path, and what the counters say of it."""
import ctypes
import errno
import itertools

import pytest

from support import library
from support.checks import KIB, MIB, assert_same, fails_with, noise

brief = pytest.mark.only(fabric="rxe iwarp tcp", version="3 4.2")


@brief
def test_many_files_share_their_directorys_lookup(client, server, route):
    server.sh("mkdir -p a/b; cd a/b; for n in $(seq 200); do printf \"%$((n * 80))d\" $n > $n; done")
    before = client.counter("LOOKUP.calls"), client.counter("READ.calls")
    failed, files = client.read_many([f"a/b/{n}" for n in range(1, 201)], 16 * KIB)
    assert failed == 0 and files == [b"%*d" % (n * 80, n) for n in range(1, 201)]
    lookups, reads = client.counter("LOOKUP.calls") - before[0], client.counter("READ.calls") - before[1]
    assert (lookups, reads) == (202 if route.version == "3" else 1, 200)


@pytest.mark.place("ganesha")
def test_each_file_has_its_own_result(client, server):
    server.sh("mkdir d d/sub; : > d/empty; ln -s fits d/link; ln -s d alias; mkfifo d/fifo")
    server.write("d/fits", noise(8 * KIB))
    server.write("d/large", noise(8 * KIB + 1))
    expected = {
        "d/empty": b"", "d/fits": noise(8 * KIB), "d/large": -errno.EFBIG, "d/missing": -errno.ENOENT,
        "d/link": noise(8 * KIB), "d/sub": -errno.EISDIR, "d/": -errno.EISDIR, "d/fifo": -errno.ENXIO,
        "alias/fits": noise(8 * KIB), "/d/../d/fits": noise(8 * KIB), "d/fits/x": -errno.ENOTDIR,
        "": -errno.ENOENT, None: -errno.EINVAL, **{f"none/{n}": -errno.ENOENT for n in range(5)}}
    failed, files = client.read_many([b"" if path == "" else path for path in expected], 8 * KIB)
    assert library.last_error() == "d/large: the file is larger than the buffer"
    assert dict(zip(expected, files)) == expected and failed == sum(isinstance(each, int) for each in files)
    assert client.read_files(None, 0) == 0


@pytest.mark.place("ganesha")
def test_a_whole_file_has_its_buffered_writes(client):
    with client.create("file") as file:
        file.write(noise(3 * MIB))
        assert_same(client.read_many(["file"], 3 * MIB)[1][0], noise(3 * MIB))
        file.ftruncate(0)
        file.write(b"buffered")
        assert client.text("read_file", "file") == b"buffered"


@pytest.mark.place("ganesha")
def test_a_file_that_may_not_be_read_is_refused(connect, server):
    server.sh("echo a > own; echo b > program; chown 1000 own; chmod 200 own; chmod 711 program")
    assert connect("uid=1000,gid=1000").read_many(["own", "program"], KIB) == (2, [-errno.EACCES] * 2)


@pytest.mark.only(fabric="rxe siw", version="3 4.2")
def test_a_read_into_registered_memory_copies_nothing(client, server):
    server.write("file", noise(4 * MIB))
    block = client.alloc(4 * MIB)
    with client.open("file") as file:
        before = client.counter("copied_bytes")
        assert file.pread(block, 4 * MIB, 0) == 4 * MIB and client.counter("copied_bytes") == before
        assert file.pread(ctypes.create_string_buffer(100), 100, 0) == 100
        assert client.counter("copied_bytes") == before + 100
    assert_same(block.raw, noise(4 * MIB))


@pytest.mark.place("ganesha")
@pytest.mark.only(version="3")
def test_every_named_counter_can_be_read(client):
    client.put("file", noise(KIB))
    names = itertools.takewhile(bool, map(library.loaded().nfsrdma_counter_name, map(ctypes.c_size_t, range(999))))
    values = {name.decode(): client.counter(name) for name in names}
    assert values["buffered_bytes"] == KIB and values["calls"] > 3 and len(values) > 25
    assert (client.counter("WRITE.calls"), client.counter("READ.calls")) == (1, 0)
    with fails_with(errno.ENOENT, "WRITE.colour"):
        client.counter("WRITE.colour")

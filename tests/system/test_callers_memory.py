"""Memory that the program registers: its own, and a device's.

No device's memory is at hand. A file stands for the dma-buf, tests/adapters lets soft-RoCE reach it, and the
program knows it by addresses whose pages it cannot touch. So any access by the CPU would kill it.
"""
import ctypes
import errno
import mmap
import os

import pytest

from support import library, programs
from support.checks import KIB, MIB, assert_same, fails_with, noise
from support.python import output_of
from support.rdma_relay import relay_fixture  # noqa: F401

pytestmark = pytest.mark.only(version="3 4.2")
on_rxe = pytest.mark.only(fabric="rxe")
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p


def mapped(size, protection, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, fd=-1):
    return libc.mmap(None, ctypes.c_size_t(size), protection, flags, fd, ctypes.c_long(0))


@pytest.mark.only(fabric="rxe iwarp")
@pytest.mark.parametrize("options", ["", "threads=2"])
def test_own_memory_is_as_direct_as_the_librarys_but_a_write_from_it_waits_for_no_disk(connect, server, options):
    client, memory = connect(options), ctypes.create_string_buffer(2 * MIB + 1)
    start, size = ctypes.addressof(memory) + 1, 16 * KIB
    server.write("file", noise(2 * MIB))
    client.register(start, 2 * MIB)
    with client.open("file") as file, client.create("direct", os.O_DIRECT) as direct, client.create("plain") as plain:
        assert file.pread(start, 2 * MIB, 0) == 2 * MIB and file.pread(start + 3, size, 3) == size
        direct.pwrite(start, size, 0)
        assert [client.counter(name) for name in ("copied_bytes", "buffered_bytes", "unstable_bytes")] == [0, 0, 0]
        plain.pwrite(start, size, 0)
        assert client.counter("unstable_bytes") > 0
        assert_same(memory.raw[1:], noise(2 * MIB))
        ctypes.memset(memory, 0, len(memory))
    assert server.read("direct") == server.read("plain") == noise(2 * MIB)[:size]
    client.unregister(start)


@on_rxe
def test_memory_is_pinned_once_and_let_go_with_its_registration(client, server):
    server.write("file", noise(MIB))
    address = mapped(MIB, mmap.PROT_READ | mmap.PROT_WRITE)
    with client.open("file") as file:
        idle = client.counter("pinned_bytes")
        client.register(address, MIB)
        file.pread(address, MIB, 0)
        assert client.counter("pinned_bytes") == idle + MIB
        client.unregister(address)
        assert client.counter("pinned_bytes") == idle
        # New pages at the old address.
        assert libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(MIB), mmap.MADV_DONTNEED) == 0
        client.register(address, MIB)
        file.pread(address, MIB, 0)
    assert_same(ctypes.string_at(address, MIB), noise(MIB))


@pytest.mark.place("ganesha")
def test_registrations_do_not_overlap_and_outlast_their_operations(relay, server):
    client, memory = relay.connect(), ctypes.create_string_buffer(MIB)
    start, own = ctypes.addressof(memory), client.alloc(4096)
    client.register(start + 100, MIB - 200)
    for address, size, code in [(start, 101, errno.EEXIST), (start + MIB - 101, 5, errno.EEXIST),
                                (start, MIB, errno.EEXIST),
                                (ctypes.addressof(own), 1, errno.EEXIST), (start, 0, errno.EINVAL),
                                (start, -1, errno.EINVAL)]:
        with fails_with(code):
            client.register(address, size)
    client.register(start, 100)
    for release, address in [(client.free, start), (client.unregister, own), (client.unregister, start + 1)]:
        with fails_with(errno.EINVAL):
            release(address)

    server.write("file", noise(MIB))
    results = []
    callback = library.Callback(lambda result, _: results.append(result))
    with client.open("file") as file:
        relay.hold(procedure="READ", count=1)
        file.pread_async(start + 100, 64 * KIB, 0, callback, 7)
        relay.wait_for(lambda statistics: statistics.held == 1)
        with fails_with(errno.EBUSY):
            client.unregister(start + 100)
        assert client.abort(7) == 1 and client.service(-1) == 1 and results == [-errno.ECANCELED]
        client.unregister(start + 100)
        relay.mend()
    assert memory.raw == bytes(MIB)


def test_a_dmabuf_is_refused_with_the_reason_where_the_cpu_would_move_its_bytes(client, route):
    reason = {"tcp": "proto=rdma", "iwarp": "software iWARP"}.get(route.fabric, "takes no dma-buf")
    with open("/dev/null") as stand_in:
        with fails_with(errno.EOPNOTSUPP, reason):
            client.register_dmabuf(mapped(MIB, 0), MIB, stand_in.fileno(), 0)
        with fails_with(errno.EINVAL, "equally far"):
            client.register_dmabuf(mapped(MIB, 0), MIB, stand_in.fileno(), 1)
    with fails_with(errno.EBADF):
        client.register_dmabuf(mapped(MIB, 0), MIB, -1, 0)


ON_A_DEVICE = """
import ctypes, errno, mmap
sys.path.insert(0, tests)
import pytest
from support import library, programs
from support.checks import MIB, fails_with, noise
from test_callers_memory import mapped
programs.locate(build)
SIZE, OFFSET = 3 * MIB, 8192
fd = os.memfd_create("device")
os.ftruncate(fd, OFFSET + SIZE)
address = mapped(SIZE + 4096, 0)
def on_device(start, size):
    return os.pread(fd, size, OFFSET + start)
"""


def on_a_device(monkeypatch, route, server, adapter, options, code):
    monkeypatch.setenv("NFSRDMA_PRELOAD", f"{os.environ.get('NFSRDMA_PRELOAD', '')} {programs.adapter_shim}")
    monkeypatch.setenv("NFSRDMA_ADAPTER", adapter)
    return output_of(ON_A_DEVICE + code, tests=str(programs.TOP / "tests/system"), build=str(programs.build),
                     url=route.source(server.export), options=route.options(options))


@on_rxe
def test_the_cpu_never_touches_a_dmabuf(monkeypatch, route, server):
    server.write("file", noise(2 * MIB + 3))
    assert on_a_device(monkeypatch, route, server, "mlx5", "threads=2,gather", """
with library.Client(url, options) as client, fails_with(errno.EOPNOTSUPP, "nowindows"):
    client.register_dmabuf(address, SIZE, fd, OFFSET)
client, data = library.Client(url, options + ",nowindows"), noise(2 * MIB + 3)
with fails_with(errno.EINVAL, "refuses the dma-buf"):
    client.register_dmabuf(address, SIZE + 1, fd, OFFSET)
with open(os.dup(fd)) as short_lived:
    client.register_dmabuf(address, SIZE, short_lived.fileno(), OFFSET)
with client.open("file") as file, client.create("copy") as copy:
    for size in (1, 2, 3, 4, 5, 1000, 4095, 4096, 5001, MIB - 1, 2 * MIB + 3):
        os.pwrite(fd, b"-" * (size + 8), OFFSET)
        assert file.pread(address + 1, size, 0) == size
        assert on_device(0, size + 8) == b"-" + data[:size] + b"-" * 7, size
        assert copy.pwrite(address + 1, size, 0) == size and copy.read(size + 1) == data[:size], size
    assert file.pread(address, MIB, len(data) - 5) == 5 and on_device(0, 9) == data[-5:] + data[4:8]
    assert file.pread(address, 10, len(data)) == 0

    host = ctypes.create_string_buffer(3)
    pieces = [(address + 20 * n, 7) for n in range(40)] + [(ctypes.addressof(host), 3)]
    vectors = (library.Vector * len(pieces))(*pieces)
    assert file.preadv(vectors, len(pieces), 0) == 283 and on_device(780, 7) + host.raw == data[273:283]
    assert copy.pwritev(vectors, len(pieces), 1) == 283 and copy.read(283, 1) == data[:283]
    assert client.read_file("file", address, SIZE) == len(data) and on_device(0, len(data)) == data
    for refused in (lambda: copy.pwrite_copy(address, 1, 0), lambda: file.pread(address + SIZE - 1, 2, 0)):
        with fails_with(errno.EFAULT, "dma-buf"):
            refused()
assert client.counter("keys_in_use") == 0
client.unregister(address)
client.close()

with nfsrdma.Client(url, options, windows=False) as client, client.open("file", "rb", 0) as file:
    with client.register_dmabuf(address, SIZE, fd, OFFSET) as memory:
        assert file.preadinto(memory[5:15], 100) == 10 and on_device(5, 10) == data[100:110]
        assert client.read_ranges_into([("file", 7, memory[:2])]) == [2] and on_device(0, 2) == data[7:9]
    with pytest.raises(ValueError, match="not registered"):
        file.readinto(memory)
print("untouched")""") == "untouched\n"


@on_rxe
def test_registered_memory_that_cannot_be_pinned_is_copied(monkeypatch, route, server):
    assert on_a_device(monkeypatch, route, server, "mlx5", "", """
os.pwrite(fd, noise(MIB), 0)
read_only = mapped(MIB, mmap.PROT_READ, mmap.MAP_SHARED, fd)
with library.Client(url, options) as client, client.create("copy", os.O_DIRECT) as file:
    client.register(read_only, MIB)
    print(file.pwrite(read_only, MIB, 0), client.counter("copied_bytes"))""") == f"{MIB} {MIB}\n"
    assert_same(server.read("copy"), noise(MIB))

"""Little locked memory, a small stack, a limit on files, and a host program that forks."""
import concurrent.futures
import errno
import os
import threading

import pytest

from support import libnfs, library, programs
from support.checks import KIB, MIB, assert_same, fails_with, in_child, noise, with_locked_memory


@pytest.mark.only(fabric="rxe siw", version="4.2")
@pytest.mark.parametrize("connections", [1, 16])
def test_8_mib_of_locked_memory_is_enough(route, server, connections):
    data = noise(24 * MIB)

    def copy():
        with library.Client(route.source(server.export), route.options(f"nconnect={connections}")) as client:
            client.put("file", data)
            block = client.alloc(len(data))
            with client.open("file") as file:
                return client.get("file") == data, file.pread(block, len(data), 0), block.raw == data
    assert with_locked_memory(8 * MIB, copy) == (True, len(data), True)
    assert_same(server.read("file"), data)


@pytest.mark.only(fabric="rxe siw", version="4.2")
def test_too_little_names_the_limit_and_an_amount_that_works(route, server):
    def copy():
        with library.Client(route.source(server.export), route.options()) as client:
            client.put("file", noise(4 * MIB))
            return client.get("file") == noise(4 * MIB)
    with pytest.raises(OSError, match=r"RLIMIT_MEMLOCK is 64 KiB, and this client needs \d+ KiB.*ulimit -l") as caught:
        with_locked_memory(64 * KIB, copy)
    assert with_locked_memory(int(caught.value.strerror.split("needs ")[1].split()[0]) * KIB, copy)


@pytest.mark.only(fabric="iwarp", version="4.2")
def test_software_iwarp_locks_nothing(route, server):
    def copy():
        with library.Client(route.source(server.export), route.options()) as client:
            client.put("file", noise(MIB))
            return client.get("file") == noise(MIB)
    assert with_locked_memory(0, copy)


@pytest.mark.only(version="4.2")
def test_eight_workers_forked_during_io(client, route, server):
    data, stopping = noise(2 * MIB), threading.Event()

    def keep_busy():
        while not stopping.is_set():
            client.put("parent", data)
            assert_same(client.get("parent"), data)

    def work(index):
        with fails_with(errno.EBADF, "fork"):
            client.stat("parent")
        with library.Client(route.source(server.export), route.options()) as own:
            own.put(str(index), data[index:200 * KIB])
            return own.get(str(index))

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            for index in range(8):
                assert_same(in_child(lambda: work(index)), data[index:200 * KIB])
        finally:
            stopping.set()
        busy.result()
    assert_same(server.read("parent"), data)


@pytest.mark.place("ganesha")
@pytest.mark.only(version="3 4.2")
@pytest.mark.parametrize("count", [5_000, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_a_huge_directory_on_a_256_kib_stack(client, server, count):
    for index in range(count):
        os.mknod(f"{server.path}/{index}")

    def resident():
        with open("/proc/self/statm") as pages:
            return int(pages.read().split()[1]) * 4 * KIB

    def list_all():
        before = resident()
        return sum(1 for _ in client.entries("/")), resident() - before
    previous = threading.stack_size(256 * KIB)
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            listed, growth = pool.submit(list_all).result()
    finally:
        threading.stack_size(previous)
    assert listed == count and growth < 16 * MIB


@pytest.mark.only(fabric="tcp", version="3 4.2")
@pytest.mark.parametrize("limit", [0, MIB])
def test_a_limit_on_the_size_of_local_files_does_not_matter(route, server, mountpoint, limit):
    """Python ignores SIGXFSZ, and a program that it starts does not."""
    limited, source = ["prlimit", "--core=0", f"--fsize={limit}"], route.source(server.export)
    server.write("file", b"data")
    url = libnfs.url(route, server, "file")
    assert programs.run(*limited, *libnfs.under_run(route.options(), "nfs-cat", url)) == "data"
    programs.run(*limited, programs.mount_helper, source, mountpoint, "-o", route.options())
    try:
        assert programs.run("cat", f"{mountpoint}/file") == "data"
    finally:
        programs.run("umount", mountpoint)

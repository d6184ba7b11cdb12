"""Flexible files layouts from the kernel's server, which names itself as a data server for NFSv3."""
import contextlib
import os

import pytest

import test_sweep
from support import events, library, mounts, nfsd, programs, servers
from support.checks import KIB, MIB, assert_same, noise, with_locked_memory
from support.workload import Workload

pytestmark = [pytest.mark.export("/exports/pnfs"), pytest.mark.only(fabric="rxe siw", version="4.1 4.2")]
ONCE = pytest.mark.only(fabric="rxe", version="4.2")


def test_library_sweep(client, server, machine):
    reads, writes = servers.rdma_counters(machine)
    with nfsd.carrying_data_as("data server"):
        test_sweep.test_library_sweep(client, server, "registered")
    assert servers.rdma_counters(machine)[0] > reads and servers.rdma_counters(machine)[1] > writes
    assert [(path["peer"].split(":")[1], path["data_server"]) for path in events.counters()["paths"]] == [
        ("20049", False), ("20049", True)]


@ONCE
@pytest.mark.parametrize("flags", [0, pytest.param(os.O_DIRECT, marks=pytest.mark.long)], ids=["buffered", "direct"])
def test_mount_sweep(mnt, server, flags):
    with nfsd.carrying_data_as("data server"):
        test_sweep.test_mount_sweep(mnt, server, flags)


@ONCE
def test_a_data_server_over_tcp_is_not_kept_quiet(route, server):
    with nfsd.layouts_with("only_tcp", "Y"), nfsd.carrying_data_as("data server"), \
            mounts.in_foreground(route.source(server.export), route.options()) as (mnt, daemon):
        server.write("in", b"data")
        (mnt / "out").write_bytes((mnt / "in").read_bytes())
        assert events.counters(mnt)["paths"][1]["transport"] == "proto=tcp to 192.0.2.1:2049"
        assert mounts.unmount(mnt)
        log = daemon.stderr.read()
    assert "data server 192.0.2.1:2049 is reached over TCP, since it has no address for RDMA" in log


@ONCE
def test_writes_outlive_a_restart(mnt, server, machine):
    with Workload(mnt) as load:
        servers.restart(machine)
        servers.end_grace(machine)
        load.await_progress()
        programs.eventually(lambda: (before := nfsd.transfers(), load.await_progress())
                            and nfsd.transfers()[2:] == before[2:])
    load.compare_with(server)


@contextlib.contextmanager
def addresses(count):
    def change(verb):
        programs.run("ip", "-batch", "-",
                     input="".join(f"addr {verb} 198.51.100.{number + 1}/32 dev roce0\n" for number in range(count)))
    change("add")
    try:
        yield
    finally:
        change("del")


@ONCE
@pytest.mark.long
def test_200_data_servers_fit_into_8_mib_of_locked_memory(route, server):
    names = [str(number) for number in range(200)]
    for name in names:
        server.write(name, b"")
    server.sh("chmod 666 *")
    assert len({os.stat(f"{server.path}/{name}").st_ino % 200 for name in names}) == 200

    def copy():
        with library.Client(route.source(server.export), route.options()) as client:
            files = [client.open(name, os.O_RDWR) for name in names]
            for number, file in enumerate(files):
                file.write(noise(100 * KIB, number))
            for file in files:
                file.close()
            return client.read_many(names, 100 * KIB)

    with addresses(200), nfsd.layouts_with("data_servers", 200), nfsd.carrying_data_as("data server"):
        failed, contents = with_locked_memory(8 * MIB, copy)
    assert failed == 0
    for number, name in enumerate(names):
        assert_same(contents[number], noise(100 * KIB, number))
        assert_same(server.read(name), contents[number])

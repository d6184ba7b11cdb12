"""nfs-ganesha's own RDMA listener."""
import pytest

from support import library, programs, servers
from support.checks import MIB, assert_same, noise
from support.workload import Workload


@pytest.mark.only(fabric="rxe", version="3 4.0 4.2")
def test_work_goes_on_through_a_disconnect_and_a_restart(mnt, server, machine):
    with Workload(mnt) as work:
        programs.run(programs.stat, "inject", mnt)
        work.await_progress()
        servers.restart(machine)
        work.await_progress()
    work.compare_with(server)


@pytest.mark.only(fabric="rxe", version="4.2")
def test_a_file_of_one_byte_less_than_its_buffer(client, server):
    server.write("file", noise(MIB - 1))
    with client.open("file") as file:
        assert_same(file.read(MIB), noise(MIB - 1))


@pytest.mark.only(fabric="rxe", version="4.0")
def test_with_its_defaults_it_is_mounted_on_4_0(route, server, machine):
    servers.restart(machine, "4.0")
    try:
        with library.Client(route.source(server.export), "") as client:
            assert client.describe().startswith("vers=4.0 proto=rdma provider=verbs")
            client.put("file", noise(MIB + 1))
            assert_same(client.get("file"), noise(MIB + 1))
    finally:
        servers.restart(machine)

"""The kernel's client beside ours, on the tests' metadata server. Only the newest guest's can stripe in both."""
import os

import pytest

from support import programs, servers, striping
from support.checks import KIB, MIB, assert_same, descriptor, noise
from support.compounds import Op
from support.metadata_server import serve_fixture  # noqa: F401
from support.striping import Shape

DATA = noise(MIB + 5)
SHAPES = {
    "flexible": Shape(),
    "flexible-v4.1": Shape(version="4.1", stripes=4),
    "files-sparse": striping.files(first_stripe=1, commits_at_metadata_server=True),
    "files-dense": striping.files(is_dense=True, first_stripe=3),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_each_client_reads_what_the_other_wrote(serve, shape):
    cluster = serve(shape)
    kernels, ours = cluster.kernel_mount(), cluster.mount()
    for name, writer, reader in (("theirs", kernels, ours), ("ours", ours, kernels)):
        before = cluster.carried(Op.WRITE)
        (writer / name).write_bytes(DATA)
        cluster.assert_holds(name, DATA)
        assert all(after > former for after, former in zip(cluster.carried(Op.WRITE), before))
        assert_same((reader / name).read_bytes(), DATA)
    assert cluster.counts[Op.READ] == cluster.counts[Op.WRITE] == 0 and not cluster.errors


@pytest.mark.parametrize("shape", [Shape(), striping.files()], ids=["flexible", "files"])
def test_the_kernels_client_takes_its_recalls(serve, shape):
    cluster = serve(shape)
    with descriptor(cluster.kernel_mount() / "file", os.O_WRONLY | os.O_CREAT | os.O_SYNC) as fd:
        for offset in range(0, len(DATA), 256 * KIB):
            os.write(fd, DATA[offset:offset + 256 * KIB])
            assert cluster.recall() == 1
    cluster.assert_holds("file", DATA)


def test_stripes_and_mirrors_over_rdma(serve):
    cluster = serve()
    for server, host in zip(cluster.servers, ["192.0.2.1", "192.0.2.129"] * 2):
        server.addresses = [("rdma", host, 20049)]
    before = servers.rdma_counters(cluster.folder.machine)
    cluster.connect().put("file", DATA)
    cluster.assert_holds("file", DATA)
    assert servers.rdma_counters(cluster.folder.machine)[0] >= before[0] + 32 and cluster.counts[Op.WRITE] == 0
    assert_same((cluster.kernel_mount() / "file").read_bytes(), DATA)


def test_nothing_is_lost_when_the_metadata_server_restarts(serve, machine):
    cluster = serve()
    with cluster.connect().create("file") as file:
        file.write(DATA[:MIB])
        programs.eventually(lambda: sum(cluster.carried(Op.WRITE)) == 32)
        servers.restart(machine)
        cluster.layouts.clear()
        file.fsync()
        cluster.assert_holds("file", DATA[:MIB])

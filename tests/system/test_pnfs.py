"""Stripes and mirrors on four data servers, in both layouts."""
import os

import pytest

from support import events, programs, striping
from support.checks import KIB, MIB, assert_same, descriptor, noise
from support.compounds import Op, Status
from support.metadata_server import serve_fixture  # noqa: F401
from support.striping import Shape
from support.sweep import DATA, check_reads, write_apart

pytestmark = pytest.mark.place("ganesha")
SHAPES = {
    "flexible": Shape(),
    "flexible-v4.1": Shape(version="4.1", stripes=4, mirrors=2, unit=100_000),
    "flexible-v4.2-segments": Shape(version="4.2", stripes=1, mirrors=3, segment=MIB),
    "files-sparse": striping.files(first_stripe=1),
    "files-dense": striping.files(is_dense=True, first_stripe=3, unit=4160),
    "files-one-commit": striping.files(commits_at_metadata_server=True),
}
BOTH = pytest.mark.parametrize("shape", [Shape(), striping.files()], ids=["flexible", "files"])


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_every_size_goes_to_the_data_servers_alone(serve, shape):
    cluster = serve(shape)
    client = cluster.connect(version="4.1" if shape.is_dense else "4.2")
    room = client.alloc(len(DATA))
    cluster.put("in", DATA)
    with client.open("in") as file:
        check_reads(lambda size, offset: file.pread(room, size, offset), room)
    for name, flags in (("buffered", 0), ("synchronous", os.O_SYNC)):
        with client.create(name, flags) as file:
            expected = write_apart(file.write)
        cluster.assert_holds(name, expected)
        assert_same(client.get(name), expected)
    assert cluster.counts[Op.READ] == cluster.counts[Op.WRITE] == 0
    assert sum(count > 0 for count in cluster.carried(Op.WRITE)) == min(4, shape.stripes * shape.mirrors)
    assert (sum(cluster.carried(Op.COMMIT)) == 0) == shape.commits_at_metadata_server == (cluster.counts[Op.COMMIT] > 0)
    assert cluster.counts[Op.GETDEVICEINFO] <= 4 and not cluster.layouts and not cluster.errors


@BOTH
@pytest.mark.parametrize("flags", [0, os.O_DIRECT], ids=["buffered", "direct"])
def test_a_mount_has_told_the_size_when_fsync_returns(serve, shape, flags):
    cluster = serve(shape)
    mnt = cluster.mount()
    with descriptor(mnt / "file", os.O_RDWR | os.O_CREAT | flags) as fd:
        assert os.write(fd, DATA) == len(DATA) == os.fstat(fd).st_size
        os.fsync(fd)
        cluster.assert_holds("file", DATA)
    assert_same((cluster.mount() / "file").read_bytes(), DATA)
    assert cluster.counts[Op.READ] == cluster.counts[Op.WRITE] == 0


@pytest.mark.parametrize("shape", [Shape(), striping.files(is_dense=True)], ids=["flexible", "files"])
def test_holes_and_truncations_read_as_zeros(serve, shape):
    cluster = serve(shape)
    client = cluster.connect()
    with client.create("file") as file:
        file.write(b"head")
        file.write(b"tail", MIB)
        assert_same(file.read(2 * MIB), b"head".ljust(MIB, b"\0") + b"tail")
        file.ftruncate(2)
        file.ftruncate(300 * KIB)
        assert_same(file.read(2 * MIB), b"he".ljust(300 * KIB, b"\0"))
        assert file.read(10, 300 * KIB) == b""
    assert cluster.counts[Op.READ] == 0


@pytest.mark.parametrize("options", ["nopnfs", "nobackchannel"])
def test_without_it_all_goes_through_the_metadata_server(serve, options):
    cluster = serve()
    client = cluster.connect(options)
    client.put("file", DATA)
    cluster.assert_holds("file", DATA)
    assert_same(client.get("file"), DATA)
    assert cluster.counts[Op.LAYOUTGET] == 0 and cluster.carried(Op.WRITE) == cluster.carried(Op.READ) == [0] * 4


def test_the_flags_of_a_flexible_layout_are_kept_to(serve):
    cluster = serve(Shape(flags=striping.NO_LAYOUTCOMMIT | striping.NO_READ_IO))
    cluster.put("file", DATA)
    with cluster.connect().create("file", os.O_SYNC) as file:
        file.write(b"new")
        assert file.read(5) == b"new" + DATA[3:5]
        assert [layout.modes for layout in cluster.layouts.values()] == [{striping.READ, striping.READ_WRITE}]
    assert cluster.counts[Op.LAYOUTCOMMIT] == 0


@pytest.mark.parametrize("flaw", ["unavailable", "try later", "garbage", "unknown transport", "closed port"])
def test_a_layout_that_cannot_be_used_causes_no_loop(serve, flaw):
    cluster = serve()
    cluster.drops_failed_mirrors = False
    cluster.refusal = {"unavailable": Status.LAYOUTUNAVAILABLE, "try later": Status.LAYOUTTRYLATER}.get(flaw)
    if flaw == "garbage":
        cluster.rewrite_layout = lambda body: body[:40]
    for server in cluster.servers:
        if flaw == "unknown transport":
            server.addresses = [("sctp", "127.0.0.1", server.port)]
        elif flaw == "closed port":
            server.addresses = [("tcp", "127.0.0.1", 1)]
    client = cluster.connect()
    with events.recording(None, "pnfs_*") as seen, client.create("file", os.O_SYNC) as file:
        for offset in range(0, 2 * MIB, 16 * KIB):
            file.write(DATA[offset:offset + 16 * KIB], offset)
    cluster.assert_holds("file", DATA[:2 * MIB])
    assert len(seen.named("pnfs_fallback")) == cluster.counts[Op.WRITE] >= 128
    assert cluster.counts[Op.LAYOUTGET] < 32


def test_a_second_address_serves_when_the_first_does_not(serve):
    cluster = serve()
    for server in cluster.servers:
        server.addresses[:0] = [("tcp", "127.0.0.1", 1), ("udp", "127.0.0.1", server.port)]
    cluster.connect().put("file", DATA)
    cluster.assert_holds("file", DATA)
    assert cluster.counts[Op.WRITE] == 0 and not cluster.errors


def test_files_share_their_connections(serve):
    cluster = serve()
    client = cluster.connect()
    for number in range(20):
        client.put(str(number), noise(200 * KIB, number))
    assert [len(server.sockets) for server in cluster.servers] == [2] * 4
    client.close()
    programs.eventually(lambda: not any(server.connections for server in cluster.servers))


def test_the_metadata_server_hears_what_each_data_server_carried(serve):
    cluster = serve(Shape(stripes=1, report_seconds=1))
    with cluster.connect().create("file", os.O_SYNC) as file:
        programs.eventually(lambda: file.write(DATA[:KIB]) or cluster.statistics)
        assert cluster.statistics[0][0] == Op.LAYOUTSTATS
    writes = cluster.carried(Op.WRITE)[0]
    assert [row[1:] for row in cluster.statistics if row[0] == Op.LAYOUTRETURN] == [
        (0, 0, writes, writes * KIB, striping.device_id(number)) for number in range(2)]


def test_stat_shows_layouts_and_each_data_servers_load(serve):
    cluster = serve()
    client = cluster.connect()
    with events.recording(None, "pnfs_*") as seen:
        client.put("file", DATA)
    [granted], [returned] = seen.named("pnfs_layoutget"), seen.named("pnfs_layoutreturn")
    assert [granted[field] for field in ("iomode", "mirrors", "stripes", "unit")] == ["rw", 2, 2, 64 * KIB]
    assert (returned["file"], returned["errors"]) == (granted["file"], 0)
    paths = {path["peer"]: path for path in events.counters()["paths"] if path["data_server"]}
    assert set(paths) == {f"127.0.0.1:{server.port}" for server in cluster.servers}
    assert all(len(DATA) // 3 < path["totals"]["sent_bytes"] < len(DATA) for path in paths.values())
    assert programs.run(programs.stat, "show", str(os.getpid())).count("(data server)") == 4
    assert f":{cluster.port}" in client.describe()


def test_why_names_a_data_server_that_is_slow_or_silent(serve):
    cluster = serve(Shape(stripes=4, mirrors=1))
    cluster.put("file", DATA)
    mnt, slow = cluster.mount(), cluster.servers[2]
    slow.rate = 256 * KIB
    with events.watching_why(mnt) as verdict:
        assert_same((mnt / "file").read_bytes(), DATA)
    assert f"Data server 127.0.0.1:{slow.port} is slow" in verdict["advice"]
    slow.rate = None
    slow.stall()
    with programs.started("dd", f"if={mnt}/file", "of=/dev/null", "iflag=direct", "bs=1M", "status=none") as reader:
        events.verdict_now(mnt, lambda told: f"127.0.0.1:{slow.port} does not answer" in told["advice"], 0.3)
        slow.come_back()
        assert reader.wait(60) == 0


@pytest.mark.parametrize("publish", ["rename", "link"])
def test_a_new_name_shows_what_was_written_before_it(serve, publish):
    cluster = serve()
    client = cluster.connect()
    with client.create("draft") as file:
        file.write(DATA[:300 * KIB])
        getattr(client, publish)("draft", "final")
        cluster.assert_holds("final", DATA[:300 * KIB])


def test_a_size_that_came_before_the_layoutcommit_is_not_kept(serve):
    cluster = serve()
    mnt = cluster.mount()
    with descriptor(mnt / "file", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        for _ in range(20):
            os.write(fd, DATA[:100 * KIB])
            os.listdir(mnt), (mnt / "file").open("rb").close()
            os.fsync(fd)
            assert os.fstat(fd).st_mtime_ns == os.stat(f"{cluster.folder.path}/file").st_mtime_ns
    cluster.assert_holds("file", DATA[:100 * KIB] * 20)

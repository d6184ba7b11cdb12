"""Data servers that crash, fence or fall silent, and layouts that are recalled."""
import concurrent.futures
import contextlib
import errno
import os

import pytest

from support import events, mounts, programs, striping
from support.checks import KIB, MIB, assert_same, beside, descriptor, fails_with, noise
from support.compounds import Op, Status
from support.metadata_server import serve_fixture  # noqa: F401
from support.striping import Shape
from support.workload import Workload

pytestmark = pytest.mark.place("ganesha")
DATA = noise(2 * MIB)
ALL = pytest.mark.parametrize("shape", [Shape(), Shape(version="4.1"), striping.files()],
                              ids=["flexible", "flexible-v4.1", "files"])


def write_unstably(cluster, file):
    file.write(DATA)
    units = len(DATA) // cluster.shape.unit
    programs.eventually(lambda: sum(cluster.carried(Op.WRITE)) == units * cluster.shape.mirrors)
    assert all(server.undoing for server in cluster.servers)


def assert_all_held(cluster, load):
    for writer in load.writers:
        cluster.assert_holds(writer.path.name, writer.content())


@pytest.mark.parametrize("shape", [Shape(), Shape(version="4.1"), striping.files(is_dense=True),
                                   striping.files(commits_at_metadata_server=True)],
                         ids=["flexible", "flexible-v4.1", "files", "files-one-commit"])
@pytest.mark.parametrize("stays_down", [False, True], ids=["restart", "death"])
def test_what_a_data_server_lost_is_sent_again(serve, shape, stays_down):
    cluster = serve(shape)
    cluster.drops_failed_mirrors = stays_down
    with cluster.connect().create("file") as file:
        write_unstably(cluster, file)
        cluster.servers[1].crash() if stays_down else cluster.servers[1].restart()
        if shape.commits_at_metadata_server:
            cluster.share_verifier()
        assert cluster.servers[1].counts["lost"] > 0
        file.fsync()
        cluster.assert_holds("file", DATA)
    if stays_down and shape.kind == striping.FLEXIBLE:
        assert (1, Status.NXIO) == cluster.errors[0][:2] and cluster.counts[Op.WRITE] == 0


@ALL
def test_writes_outlive_data_servers_that_are_killed(serve, shape):
    cluster = serve(shape)
    with Workload(cluster.mount()) as load:
        for server in cluster.servers:
            server.restart()
            load.await_progress()
        cluster.servers[3].crash()
        load.await_progress()
    assert_all_held(cluster, load)


@ALL
def test_writes_outlive_recalls_of_each_kind(serve, shape):
    cluster = serve(shape)
    mnt = cluster.mount()
    with Workload(mnt) as load:
        for recall in (cluster.recall, cluster.recall_all, cluster.recall_file_system, cluster.recall_any,
                       lambda: cluster.announce_change(0)) * 3:
            assert len(cluster.layouts) == len(load.writers)
            recall()
            load.await_progress()
    assert_all_held(cluster, load)
    assert {event["kind"] for event in events.dump(mnt).named("pnfs_recall")} == {"file", "fsid", "all", "device"}
    assert cluster.counts[Op.WRITE] == 0 and cluster.counts["returns of many"] == 6


@ALL
def test_a_layout_is_committed_before_it_is_given_back(serve, shape):
    cluster = serve(shape)
    with cluster.connect().create("file") as file:
        write_unstably(cluster, file)
        assert cluster.recall() == 1
        cluster.assert_holds("file", DATA)


def test_a_device_that_moves_is_followed(serve):
    cluster = serve(Shape(stripes=1, mirrors=1))
    first, other = cluster.servers[:2]
    with cluster.connect().create("file", os.O_SYNC) as file:
        file.write(b"one")
        other.paths, first.addresses = first.paths, other.addresses
        cluster.announce_change(0)
        file.write(b"two", 3)
    assert cluster.carried(Op.WRITE) == [1, 1, 0, 0]
    cluster.assert_holds("file", b"onetwo")


@pytest.mark.parametrize("version", ["3", "4.1"])
def test_a_fenced_layout_is_reported_and_replaced(serve, version):
    cluster = serve(Shape(version=version))
    client = cluster.connect()
    with client.create("file") as file, events.recording(None, "pnfs_error") as seen:
        file.write(DATA[:100])
        file.fsync()
        cluster.file_named("file").fence()
        file.write(DATA)
        file.fsync()
    cluster.assert_holds("file", DATA)
    assert {error[1:] for error in cluster.errors} == {(Status.ACCESS, Op.WRITE)}
    assert {event["status"] for event in seen.named("pnfs_error")} == {Status.ACCESS}
    assert cluster.counts[Op.WRITE] == 0


@pytest.mark.parametrize("fault", ["crash", "stall"])
def test_reads_move_to_another_mirror_and_then_to_the_metadata_server(serve, fault):
    cluster = serve(Shape(stripes=1))
    cluster.drops_failed_mirrors = False
    cluster.put("file", DATA)
    with cluster.connect("timeo=10").open("file") as file:
        assert_same(file.read(len(DATA)), DATA)
        for number, server in enumerate(cluster.servers[:2]):
            assert cluster.counts[Op.READ] == 0
            getattr(server, fault)()
            assert_same(file.read(len(DATA)), DATA)
            programs.eventually(lambda: (number, Status.NXIO, Op.READ) in cluster.errors)
        assert cluster.counts[Op.READ] > 0
        for server in cluster.servers:
            server.come_back()
        before = sum(cluster.carried(Op.READ))
        programs.eventually(lambda: file.read(10) == DATA[:10] and sum(cluster.carried(Op.READ)) > before + 4)


def test_a_write_waits_for_its_data_server_if_the_metadata_server_must_not_have_it(serve):
    cluster = serve(Shape(stripes=1, mirrors=1, flags=striping.NO_IO_THRU_MDS))
    with cluster.connect().create("file", os.O_SYNC) as file, concurrent.futures.ThreadPoolExecutor() as pool:
        file.write(b"one")
        cluster.servers[0].crash()
        writing = pool.submit(file.write, b"two", 3)
        programs.eventually(lambda: cluster.counts[Op.LAYOUTGET] > 2)
        assert not writing.done()
        cluster.servers[0].come_back()
        writing.result(60)
    cluster.assert_holds("file", b"onetwo")
    assert cluster.counts[Op.WRITE] == 0


def test_a_reader_that_waits_for_a_silent_data_server_can_be_killed(serve):
    cluster = serve()
    cluster.put("file", DATA)
    mnt = cluster.mount()
    with descriptor(mnt / "file", os.O_RDONLY | os.O_DIRECT) as fd:
        assert os.read(fd, 128 * KIB)
    for server in cluster.servers:
        server.stall()
    with programs.started("dd", f"if={mnt}/file", "of=/dev/null", "iflag=direct", "bs=1M") as reader:
        programs.eventually(
            lambda: any(path["levels"]["calls_in_flight"] for path in events.counters(mnt)["paths"][1:]))
        reader.kill()
        reader.wait(30)
    for server in cluster.servers:
        server.come_back()
    assert_same((mnt / "file").read_bytes(), DATA)
    # Those that were given up may have reached their servers only after the close.
    cluster.excused = "READ without a layout"


@ALL
def test_layouts_do_not_keep_a_mount_from_an_upgrade(serve, shape):
    cluster = serve(shape)
    with mounts.ours(cluster.source, cluster.options(), may_change_daemon=True) as mnt:
        with Workload(mnt) as load:
            for _ in range(2):
                mounts.upgrade(mnt)
                load.await_progress()
        assert_all_held(cluster, load)
    assert cluster.counts[Op.WRITE] == 0


def test_a_daemon_that_follows_a_crash_returns_the_layouts_of_the_former(serve):
    cluster = serve()
    with mounts.ours(cluster.source, cluster.options(), may_change_daemon=True) as mnt:
        with descriptor(mnt / "file", os.O_WRONLY | os.O_CREAT | os.O_SYNC) as fd:
            os.write(fd, b"one")
            [former] = cluster.layouts.values()
            mounts.crash(mnt)
            os.write(fd, b"two")
            assert cluster.counts["returns of many"] == 1 and former not in cluster.layouts.values()
    cluster.assert_holds("file", b"onetwo")


def test_a_soft_mount_gives_up_on_a_layoutcommit_with_no_second_round(serve):
    cluster = serve()
    with cluster.connect("softerr,timeo=5,retrans=0").create("file") as file:
        write_unstably(cluster, file)
        written = cluster.carried(Op.WRITE)
        with cluster.lock, fails_with(errno.ETIMEDOUT):
            file.fsync()
        assert cluster.carried(Op.WRITE) == written
        with contextlib.suppress(OSError):
            file.close()


def test_a_data_server_that_keeps_putting_a_write_off_holds_up_no_recall(serve):
    cluster = serve(Shape(stripes=1, mirrors=1))
    cluster.servers[0].refusals[Op.WRITE] = Status.DELAY
    with cluster.connect("timeo=6000").create("file", os.O_SYNC) as file, \
            concurrent.futures.ThreadPoolExecutor() as pool:
        writing = pool.submit(file.write, b"data")
        programs.eventually(lambda: cluster.servers[0].counts["refusals"] > 2)
        assert cluster.recall() == 1
        cluster.servers[0].refusals.clear()
        writing.result(60)
    cluster.assert_holds("file", b"data")
    assert cluster.errors == [(0, Status.DELAY, Op.WRITE)]


def test_commits_that_are_always_refused_lose_nothing_beside_a_reader(serve):
    cluster = serve(Shape(stripes=1, mirrors=1))
    cluster.put("file", DATA)
    cluster.servers[0].refusals[Op.COMMIT] = errno.ENOSPC
    with cluster.connect().create("file") as file:
        def write():
            for offset in (0, 100 * KIB):
                file.write(DATA[-KIB:], offset)
            file.fsync()
        beside([lambda: file.read(KIB, MIB)] * 3, [write])
    expected = bytearray(DATA)
    expected[:KIB] = expected[100 * KIB:101 * KIB] = DATA[-KIB:]
    cluster.assert_holds("file", expected)
    assert cluster.counts[Op.WRITE] > 0

"""How far referrals are followed, and that migration is not. Relays in front of nfs-ganesha play the servers."""
import concurrent.futures
import contextlib
import errno
import os

import pytest

from support import mounts
from support.checks import MIB, assert_same, descriptor, fails_with, noise
from support.compound_relay import CompoundRelay
from support.compounds import Op

pytestmark = pytest.mark.only(fabric="tcp", version="4.2")


@pytest.fixture
def new_server():
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(CompoundRelay().listen())


@pytest.fixture
def first(new_server):
    return new_server()


@pytest.fixture
def refer(server):
    """Makes a name of one server a referral. By default it leads to the folder that has `file`."""
    server.sh("mkdir target; echo data > target/file")

    def make(relay, name, *servers, to="target"):
        os.makedirs(f"{server.path}/{name}", exist_ok=True)
        relay.referrals[os.path.basename(name)] = [each.location(f"{server.export}/{to}") for each in servers]
    return make


def test_a_referral_may_lead_through_16_locations(first, new_server, refer, connect):
    second = new_server()
    for left in range(1, 17):
        refer(second, f"step{left}", second, to=f"step{left - 1}" if left > 1 else "target")
    refer(first, "sixteen", second, to="step15")
    refer(first, "seventeen", second, to="step16")
    client = connect(first.options)
    assert client.get("sixteen/file") == b"data\n"
    with fails_with(errno.ELOOP):
        client.stat("seventeen")


def test_locations_are_tried_in_the_servers_order(first, new_server, refer, connect):
    with CompoundRelay() as dead:
        preferred, spare = new_server(), new_server()
        refer(first, "away", dead, preferred, spare)
        assert connect(first.options).get("away/file") == b"data\n"
    assert preferred.arguments(Op.READ) and spare.connections() == 0


def test_a_mount_has_at_most_32_other_servers(first, new_server, refer, connect):
    others = [new_server() for _ in range(33)]
    for number, other in enumerate(others):
        refer(first, f"away{number}", other)
    refer(first, "again", others[0])
    with connect(first.options) as client:
        for number in range(32):
            assert client.get(f"away{number}/file") == b"data\n"
        with fails_with(errno.EREMOTE, "32 servers"):
            client.stat("away32")
        assert client.get("again/file") == b"data\n"
    assert [other.connections() for other in others] == [1] * 32 + [0]


def test_locations_that_were_never_reached_are_not_among_the_32_servers(first, new_server, refer, connect):
    refer(first, "alive", new_server())
    with connect(first.options) as client, contextlib.ExitStack() as stack:
        for name in ("dead", "gone"):
            refer(first, name, *(stack.enter_context(CompoundRelay()) for _ in range(16)))
            with fails_with(errno.EREMOTE, "refused"):
                client.stat(name)
        assert client.get("alive/file") == b"data\n"


def test_referrals_share_a_connection_unless_one_lies_below_another(first, new_server, refer, connect):
    second = new_server()
    refer(first, "one", second)
    refer(first, "two", second)
    refer(second, "target/below", second)
    with connect(first.options) as client:
        assert client.get("one/file") == client.get("two/file") == b"data\n" and second.connections() == 1
        assert client.get("one/below/file") == b"data\n" and second.connections() == 2


def test_data_behind_a_referral_moves_on_one_thread_unless_the_source_is_there(first, new_server, refer, connect,
                                                                               server):
    second = new_server()
    refer(first, "away", second)
    server.write("target/file", noise(8 * MIB))
    with connect(first.options + ",threads=3") as client:
        assert_same(client.get("away/file"), noise(8 * MIB))
    assert second.connections() == 1 and not first.arguments(Op.READ)
    with connect(first.options + ",threads=3", path=server.export + "/away") as client:
        assert_same(client.get("file"), noise(8 * MIB))
    assert second.connections() >= 1 + 3


def test_the_log_says_why_no_location_was_reached(first, refer, route, server):
    with CompoundRelay() as dead:
        refer(first, "away", dead)
        with mounts.in_foreground(route.source(server.export), route.options(first.options)) as (mnt, daemon):
            with fails_with(errno.EREMOTE):
                (mnt / "away").stat()
            assert mounts.unmount(mnt)
            log = daemon.communicate(timeout=60)[1]
    assert f"127.0.0.1:{dead.port}" in log and "refused" in log


def test_hard_applies_once_a_location_was_reached(first, new_server, refer, connect):
    second = new_server()
    refer(first, "away", second)
    with connect(first.options + ",hard,timeo=1,retrans=0") as client:
        client.stat("away")
        second.go_down()
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            reading = pool.submit(client.get, "away/file")
            has_ended = concurrent.futures.wait([reading], 1).done
            second.come_back()
            assert not has_ended and reading.result(60) == b"data\n"


def test_a_file_system_that_moves_while_in_use_gives_eremote(first, connect, mount, server):
    server.write("file", b"data")
    client, mnt = connect(first.options), mount(first.options)
    with client.open("file") as file, descriptor(mnt / "file", os.O_RDONLY | os.O_DIRECT) as fd:
        first.has_moved = True
        with fails_with(errno.EREMOTE, "migration"):
            file.read(4)
        for action in (lambda: client.stat("file"), lambda: os.pread(fd, 4, 0), (mnt / "other").stat):
            with fails_with(errno.EREMOTE):
                action()
        first.has_moved = False
        assert file.read(4) == os.pread(fd, 4, 0) == b"data"

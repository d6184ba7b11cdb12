"""Referrals of the kernel's server. The lab's own leads to /export, by the server's second address."""
import contextlib
import errno
import os
from fcntl import F_WRLCK

import pytest

from support import events, locks, mounts, programs
from support.checks import MIB, assert_same, descriptor, fails_with, noise

pytestmark = [pytest.mark.place("guest"), pytest.mark.only(fabric="rxe", version="4.0 4.1 4.2")]
once = pytest.mark.only(version="4.2")
REFERRAL = "/exports/referral"
MORE = {
    "relayed": f"{REFERRAL}@192.0.2.129",
    "second": "/export@192.0.2.1.0.9:/export@192.0.2.129",
    "dead": "/export@192.0.2.1.0.9",
    "circle": "/exports/circle@192.0.2.129",
    "above": "/exports@192.0.2.129",
}


@pytest.fixture(scope="module")
def more_referrals(machine):
    with contextlib.ExitStack() as stack:
        for number, (name, location) in enumerate(MORE.items()):
            path = f"/run/v4root/exports/{name}"
            machine.sh(f"mount --mkdir -t tmpfs tmpfs {path}; "
                       f"exportfs -o ro,insecure,no_subtree_check,fsid={100 + number},refer={location} '*:{path}'")
            stack.callback(machine.sh, f"exportfs -u '*:{path}'; umount -l {path}; rmdir {path}")
        yield


def behind(server, referral="referral"):
    return f"{referral}/{os.path.basename(server.export)}"


def test_the_library_crosses_one_and_comes_back(connect, server):
    client = connect(path="/exports")
    client.put(behind(server) + "/file", noise(MIB + 1))
    assert_same(server.read("file"), noise(MIB + 1))
    assert_same(client.get(behind(server) + "/file"), noise(MIB + 1))
    assert "192.0.2.129:20049" in {path["peer"] for path in events.counters()["paths"]}
    with client.finddir("referral") as top:
        assert top.statat("../small").fileid == client.stat("small").fileid
    with fails_with(errno.EXDEV):
        client.rename(behind(server) + "/file", "small/file")
    with fails_with(errno.EXDEV):
        client.link(behind(server) + "/file", "small/file")


def test_the_mount_crosses_one_and_keeps_inode_numbers_apart(mount, server, kernel_mnt):
    root = mount(path="/")
    referred, direct = root / "exports" / behind(server), root / server.export.lstrip("/")
    (referred / "file").write_bytes(noise(MIB + 1))
    assert_same((direct / "file").read_bytes(), noise(MIB + 1))
    places = [root, referred, direct, referred / "file", direct / "file", referred.parent, direct.parent]
    assert len({place.stat().st_ino for place in places}) == len(places)
    assert [entry.inode() for entry in os.scandir(referred)] == [(referred / "file").stat().st_ino]
    with descriptor(referred / "file", os.O_RDWR) as fd:
        assert locks.ofd(fd, F_WRLCK) and not locks.is_free(kernel_mnt / "file")
    (kernel_mnt / "file").write_bytes(b"theirs")
    assert (referred / "file").read_bytes() == b"theirs"
    programs.run("cp", referred / "file", direct / "copy")
    assert server.read("copy") == b"theirs"


def test_a_source_may_lead_through_one(connect, server):
    server.write("file", b"data")
    client = connect(path="/exports/" + behind(server))
    assert client.get("file") == b"data" and "rxe1, memory windows) to 192.0.2.129:20049" in client.describe()


@once
def test_a_long_listing_follows_one_and_a_plain_one_does_not(mount):
    root = mount(path="/exports")

    def has_followed(*flags):
        assert "referral" in programs.attempt("ls", *flags, root).stdout
        return "192.0.2.129:20049" in {path["peer"] for path in events.counters(root)["paths"]}

    assert not has_followed() and has_followed("-l")


@once
def test_the_kernels_client_sees_the_same(route, mount, server):
    server.sh("mkdir folder; touch file")
    # It takes the second address for another path to the same server, and warns if it may have only one.
    with mounts.kernels(route.source("/exports"), "vers=4.2,max_connect=2") as theirs:
        for root in (theirs, mount(path="/exports")):
            assert sorted(os.listdir(root / behind(server))) == ["file", "folder"]
        programs.run("umount", theirs / "referral")


@once
@pytest.mark.usefixtures("more_referrals")
class TestOthers:
    @pytest.mark.parametrize("name", ["relayed", "second"])
    def test_by_way_of_another_or_past_a_dead_location(self, connect, server, name):
        server.write("file", b"data")
        assert connect(path="/exports").get(behind(server, name) + "/file") == b"data"
        assert connect(path="/exports/" + behind(server, name)).get("file") == b"data"

    @pytest.mark.parametrize("name, code, text", [
        ("dead", errno.EREMOTE, "192.0.2.1:9"), ("circle", errno.ELOOP, "circle")])
    def test_one_that_leads_nowhere(self, connect, name, code, text):
        client = connect(path="/exports")
        with fails_with(code, text):
            client.stat(name)
        with fails_with(code, text):
            connect(path="/exports/" + name)
        assert client.listdir("readonly") == []

    def test_one_that_leads_above_itself_has_an_end(self, mount):
        root = mount(path="/exports")
        assert (root / ("above/" * 8) / "small").is_dir()
        with fails_with(errno.ELOOP):
            (root / ("above/" * 9)).stat()

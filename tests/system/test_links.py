"""A path reaches the file that it names on the server, or fails. It never reaches another."""
import errno
import os

import pytest

from support import libnfs
from support.checks import fails_with
from support.command import cli_fixture  # noqa: F401

pytest_plugins = ["support.libnfs"]
pytestmark = pytest.mark.only(fabric="tcp iwarp", version="3 4.2")
on_ganesha = pytest.mark.place("ganesha")


@pytest.fixture(autouse=True)
def scene(server):
    """Whatever mistakes vm for the top of the server finds a decoy there."""
    server.sh(f"""mkdir -p images vm/images vm/p/q vm{server.export}/vm
        printf outer | tee disk > images/f; printf inner > vm/p/f
        printf decoy | tee vm/disk vm/images/f vm{server.export}/disk > vm{server.export}/vm/own; printf own > vm/own
        ln -s ../disk vm/up; ln -s ../images vm/up_folder; ln -s ../new vm/up_dangling; ln -s p/q vm/deep
        ln -s /disk vm/rooted; ln -s /new vm/rooted_dangling; ln -s {server.export}/disk vm/absolute_outer
        ln -s {server.export}/vm/own vm/absolute; ln -s {server.export}/vm/p/new vm/absolute_dangling
        ln -s {server.export}/images vm/absolute_folder; ln -s ../made vm/p/q/dangling""")


@on_ganesha
def test_the_library_refuses_links_that_lead_out(connect, server):
    client = connect(path=f"{server.export}/vm")
    before = server.sh("find . -printf '%p %s %m\n' | sort")
    for link in ("up", "up_dangling", "rooted", "rooted_dangling", "absolute_outer", "up_folder/f"):
        for operation in (client.get, client.stat, client.create, lambda path: client.truncate(path, 0),
                          lambda path: client.chmod(path, 0), lambda path: client.text("read_file", path)):
            with fails_with(errno.EXDEV, f"symbolic link '{link.split('/')[0]}'"):
                operation(link)
    for operation in (client.unlink, lambda path: client.rename("own", path), lambda path: client.link("own", path),
                      lambda path: client.mkdir(path, 0o755)):
        with fails_with(errno.EXDEV, "leaves the mounted folder"):
            operation("up_folder/f")
    assert client.read_many(["up", *["up_folder/f"] * 4], 10) == (5, [-errno.EXDEV] * 5)
    assert client.readlink("up") == "../disk"
    assert server.sh("find . -printf '%p %s %m\n' | sort") == before


@on_ganesha
def test_the_library_follows_links_that_stay_inside(connect, server):
    client = connect(path=f"{server.export}/vm")
    assert (client.get("absolute"), client.get("deep/../f")) == (b"own", b"inner")
    client.put("absolute_dangling", b"one")
    client.put("deep/dangling", b"two")
    assert (server.read("vm/p/new"), server.read("vm/p/made")) == (b"one", b"two")
    assert [client.text("realpath", path) for path in ("absolute", "deep/..", "p/..")] == [b"/own", b"/p", b"/"]


def test_a_source_may_lead_through_links_and_dots(connect, mount, cli, server):
    for way in ("vm/up_folder", "vm/absolute_folder", "vm/../images", "vm/deep/../../../images"):
        assert connect(path=f"{server.export}/{way}").get("f") == b"outer", way
        assert cli("cat", cli.url(f"{way}/f")) == b"outer", way
    assert (mount(path=f"{server.export}/vm/up_folder") / "f").read_bytes() == b"outer"


@on_ganesha
def test_a_link_above_the_servers_root_leads_nowhere(connect, cli, server):
    server.sh(f"ln -s ../../..{server.export}/images beyond")
    with fails_with(errno.EXDEV, "symbolic link 'beyond'"):
        connect(path=f"{server.export}/beyond")
    cli.fails("ls", cli.url("beyond/"),
              saying="refused to mount /" if cli.way.version == "3" else "above the server's root")


@on_ganesha
def test_a_blank_at_the_end_of_a_source_is_part_of_its_name(connect, mount, cli, route, server):
    server.sh("mkdir 'images '; printf blank > 'images /f'; printf blank > 'disk '")
    assert connect(path=f"{server.export}/images ").get("f") == b"blank"
    assert (mount(path=f"{server.export}/images ") / "f").read_bytes() == b"blank"
    assert cli("cat", route.source(f"{server.export}/disk ")) == b"blank"


@on_ganesha
def test_qemu_writes_to_no_other_image(route, server):
    for link in ("up", "rooted", "absolute_outer"):
        done = libnfs.attempt(route.options(), "qemu-io", "-f", "raw", "-c", "write 0 512",
                              libnfs.url(route, server, f"vm/{link}"))
        assert done.returncode != 0 and f"symbolic link '{link}'" in done.stderr
    assert server.sh(f"cat disk vm/disk vm{server.export}/disk") == "outerdecoydecoy"
    assert libnfs.run(route.options(), "nfs-cat", libnfs.url(route, server, "vm/absolute")) == "own"


@on_ganesha
def test_the_drop_in_leaves_a_linked_folder_by_its_real_parent(real, route, server):
    assert libnfs.run(route.options(), real.program("promises"), libnfs.url(route, server, "vm"),
                      "follow_links").split() == ["follow_links"]
    assert os.path.exists(f"{server.path}/vm/own")

"""nfsrdma cp destroys nothing by a copy onto itself, whatever a mount makes the file look like."""
import contextlib
import os
import pathlib
import threading

import pytest

from support import programs
from support.checks import MIB, noise
from support.command import cli_fixture  # noqa: F401

pytestmark = [pytest.mark.only(fabric="tcp", version="3 4.2"), pytest.mark.place("ganesha")]
both_ways = pytest.mark.parametrize("way", ["up", "down"])


def ends(way, local, url):
    return (local, url) if way == "up" else (url, local)


@contextlib.contextmanager
def appender(path):
    """Gives the lines that it has written."""
    lines, stop = [], threading.Event()

    def append():
        for number in range(100_000):
            lines.append(b"%d\n" % number)
            log.write(lines[-1])
            if stop.wait(0.001):
                return

    with open(path, "ab", buffering=0) as log:
        thread = threading.Thread(target=append)
        thread.start()
        try:
            yield lines
        finally:
            stop.set()
            thread.join()


@pytest.fixture(name="renumbered")
def renumbered_fixture(mount, server):
    """The export, as another file system below a mount of the server's root."""
    folder = pathlib.Path(f"{mount('actimeo=600', path='/')}{server.export}")
    assert folder.stat().st_ino != os.stat(server.path).st_ino
    return folder


@pytest.mark.only(version="3")
@both_ways
def test_a_file_is_not_emptied_for_a_copy_of_itself(cli, mount, server, way):
    """The mount's cached time of change makes the two look like different files."""
    server.write("f", b"precious")
    operands = [mount("actimeo=600") / "f", cli.url("f")]
    cached = operands[0].stat().st_ctime_ns
    programs.eventually(lambda: server.sh("touch f") or os.stat(f"{server.path}/f").st_ctime_ns > cached)
    cli.fails("cp", *ends(way, *operands), saying="the same file")
    assert server.read("f") == b"precious"


@both_ways
@pytest.mark.parametrize("name", ["log", "other_name"])
def test_a_growing_file_is_known_for_itself(cli, mount, server, way, name):
    server.sh("printf precious > log; ln log other_name")
    local = mount("actimeo=600") / "log"
    with appender(f"{server.path}/log") as lines:
        for _ in range(4):
            cli.fails("cp", *ends(way, local, cli.url(name)), saying="the same file")
    assert server.read("log") == b"precious" + b"".join(lines)


def test_force_leaves_a_read_only_file_as_it_is(cli, mount, server):
    server.sh("printf precious > f; chown 7:7 f")
    local = mount("actimeo=600") / "f"
    cached = local.stat().st_ctime_ns
    programs.eventually(lambda: server.sh("chmod 444 f") or os.stat(f"{server.path}/f").st_ctime_ns > cached)
    cli.fails("cp", "-f", "-o", "uid=7,gid=7", local, cli.url("f"), saying="the same file")
    assert server.sh("stat -c %a f; cat f") == "444\nprecious"


@pytest.mark.only(version="4.2")
@both_ways
def test_another_inode_number_destroys_nothing(cli, renumbered, server, way):
    server.sh("printf precious > log; ln log other_name; ln -s log link")
    with appender(f"{server.path}/log") as lines:
        cli.fails("cp", *ends(way, renumbered / "log", cli.url("log")), saying="the same file")
        for _ in range(4):
            cli("cp", *ends(way, renumbered / "log", cli.url("other_name")))
    cli.fails("cp", "-r", renumbered / "link", cli.url("log"), saying="a link to it")
    assert server.read("log") == b"precious" + b"".join(lines)
    assert server.sh("ls -A") == "link\nlog\nother_name\n"


@both_ways
@pytest.mark.parametrize("old_size", [10, 2 * MIB, 20 * MIB])
def test_a_target_that_is_not_emptied_first_ends_as_its_source(cli, mount, server, way, old_size):
    server.sh("mkdir from to; truncate -s 4M from/f; printf data >> from/f; truncate -s 12M from/f")
    server.write("to/f", noise(min(old_size, 2 * MIB)))
    server.sh(f"truncate -s {old_size} to/f; ln to/f other_name")
    local = mount()
    cli("cp", *((local / "from/f", cli.url("to/f")) if way == "up" else (cli.url("from/f"), local / "to/f")))
    assert server.sh("cmp from/f other_name; ls -A to") == "f\n"
    assert os.stat(f"{server.path}/to/f").st_blocks * 512 < 4 * MIB


@pytest.mark.only(version="3")
def test_two_files_with_one_inode_number_are_copied(cli, server, tmp_path):
    """An overlay keeps the number of a file that it copies up."""
    server.sh("printf older > f")
    upper, work, merged = (tmp_path / name for name in ("upper", "work", "merged"))
    for folder in (upper, work, merged):
        folder.mkdir()
    layers = f"lowerdir={server.path},upperdir={upper},workdir={work}"
    programs.run("mount", "-t", "overlay", "-o", layers, "overlay", merged)
    try:
        ours, theirs = (merged / "f").rename(merged / "g"), pathlib.Path(server.path, "f")
        programs.eventually(lambda: ours.write_text("new") and ours.stat().st_ctime_ns > theirs.stat().st_ctime_ns)
        assert ours.stat().st_ino == theirs.stat().st_ino
        cli("cp", ours, cli.url("f"))
    finally:
        programs.run("umount", merged)
    assert server.read("f") == b"new"

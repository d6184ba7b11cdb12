"""Runs the programs in examples/, and the one in libnfsrdma(3)."""
import os
import re
import subprocess

import pytest

from support import programs, servers
from support.checks import MIB, assert_same, noise

# One route for each server and provider.
pytestmark = pytest.mark.only(fabric="tcp rxe", version="4.2")
# Nothing, whole blocks, and more blocks than are in flight with a tail.
SIZES = pytest.mark.parametrize("size", [
    pytest.param(0, marks=pytest.mark.place("ganesha")), pytest.param(2 * MIB, marks=pytest.mark.place("ganesha")),
    5 * MIB + 123])


@pytest.fixture
def url(route, server):
    return f"nfs://{servers.ADDRESSES[route.fabric]}{server.export}?" + route.options().strip(",").replace(",", "&")


@pytest.fixture
def example(url):
    def run(name, *arguments, stdout=subprocess.PIPE, **settings):
        command = [programs.build / "examples" / name, url, *arguments]
        return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, timeout=240, **settings)
    return run


@SIZES
def test_the_examples_move_every_byte(example, server, route, size):
    data = noise(size)
    server.write("file", data)
    printed, read, copied = example("cat", "file"), example("epoll-reader", "file"), example("copy", "file", "new")
    assert [(done.returncode, done.stderr) for done in (printed, copied)] == [(0, b"")] * 2
    assert read.returncode == 0, read.stderr
    for what, actual in [("cat", printed.stdout), ("epoll-reader", read.stdout), ("copy", server.read("new"))]:
        assert_same(actual, data, what)
    copied_bytes = int(re.fullmatch(rb"(\d+) bytes were copied\n", read.stderr)[1])
    assert route.fabric == "tcp" or copied_bytes == 0


@pytest.mark.place("ganesha")
def test_round_trip(example, server):
    data = noise(4 * MIB + 1)
    done = example("round-trip", "file", input=data)
    assert done.returncode == 0, done.stderr
    assert_same(done.stdout, data)
    assert_same(server.read("file"), data)


@pytest.mark.place("ganesha")
@pytest.mark.parametrize("command, output", [
    (["cat", "file", "missing", "file"], b"datadata"), (["epoll-reader", "missing"], b""),
    (["copy", "missing", "new"], b"")])
def test_a_missing_file_gets_one_line(example, server, command, output):
    server.write("file", b"data")
    done = example(*command)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, output, 1) and b"missing" in done.stderr
    assert server.sh("ls") == "file\n"


@pytest.mark.place("ganesha")
@pytest.mark.parametrize("name", ["cat", "epoll-reader"])
def test_a_full_disk_is_a_failure(example, server, name):
    server.write("file", noise(2 * MIB))
    with open("/dev/full", "wb") as full:
        done = example(name, "file", stdout=full)
    assert done.returncode == 1 and b"standard output" in done.stderr


@pytest.mark.place("ganesha")
def test_copy_overwrites_nothing(example, server):
    server.write("file", b"data")
    assert example("copy", "file", "file").returncode == 1 and server.read("file") == b"data"


@pytest.mark.place("ganesha")
def test_the_manuals_example(url, server, tmp_path):
    page = (programs.TOP / "man/libnfsrdma.3.scd").read_text()
    (tmp_path / "example.c").write_text(page.partition("# EXAMPLE")[2].split("```")[1].replace("\\\\", "\\"))
    folder = programs.shared_library.parent
    programs.run("cc", "-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{programs.TOP}/lib/include", "example.c",
                 f"-L{folder}", f"-Wl,-rpath,{folder}", "-lnfsrdma", cwd=tmp_path)
    # A library that was built with a sanitizer needs its runtime loaded first.
    environment = os.environ | {"LD_PRELOAD": os.environ.get("NFSRDMA_PRELOAD", "")}
    assert programs.run(tmp_path / "a.out", url, env=environment) == "hello\n"
    assert server.read("greeting") == b"hello"

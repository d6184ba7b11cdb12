"""cp's further flags, mv, du and find, beside the system's own on the server's folder."""
import os
import signal
import socket
import subprocess

import pytest

from support import programs
from support.checks import MIB, assert_same, noise
from support.command import Command, cli_fixture, records_in, snapshot  # noqa: F401
from support.rdma_relay import FIRST, relay_fixture  # noqa: F401

pytestmark = pytest.mark.only(fabric="tcp rxe", version="3 4.2")
on_ganesha = pytest.mark.place("ganesha")
once = pytest.mark.only(version="4.2")
TREE = """mkdir -p tree/a/b tree/empty; cd tree; echo 1 > one.txt; head -c 70000 /dev/urandom > a/Été.BIN; : > a/b/-x
    ln one.txt a/b/twin; ln -s one.txt link; mkfifo a/pipe; chown 5:6 a/Été.BIN; touch -d '49 hours ago' a/b/-x
    touch -d '150 seconds ago' a/Été.BIN; truncate -s 5M sparse"""


def sh(folder, commands):
    return programs.run("sh", "-ec", commands, cwd=folder)


@pytest.mark.place("guest")
@once
def test_an_archive_keeps_hard_links_acls_and_xattrs(cli, server):
    server.sh(TREE + "; setfattr -n user.a -v 1 one.txt a; setfacl -m u:7:r sparse; chmod 444 one.txt")
    for _ in range(2):
        cli("cp", "-aT", cli.url("tree"), cli.url("copy"))
    facts = "stat -c '%n %h' one.txt a/b/twin; getfattr -d one.txt a; getfacl -n sparse"
    assert server.sh("cd copy;" + facts) == server.sh("cd tree;" + facts)
    assert snapshot(f"{server.path}/copy", True) == snapshot(f"{server.path}/tree", True)
    cli.fails("cp", "-a", "-o", "vers=3", f"{server.path}/tree/one.txt", cli.url("on 3"),
              saying="cannot keep the xattrs")


@on_ganesha
def test_hard_links_go_up_and_come_down(cli, server, tmp_path):
    sh(tmp_path, TREE + "; for n in $(seq 40); do ln sparse a/$n; done")
    assert cli.records("cp", "-a", tmp_path / "tree", cli.url())[0]["bytes"] == 5 * MIB + 70002
    cli("cp", "-a", cli.url("tree"), tmp_path / "back")
    assert snapshot(tmp_path / "back", True) == snapshot(tmp_path / "tree", True)
    assert sh(tmp_path, "stat -c %h back/sparse back/one.txt") == "41\n2\n"


@on_ganesha
def test_n_and_u_leave_what_they_should_and_v_tells_of_the_rest(cli, server, tmp_path):
    sh(tmp_path, "for name in older newer same absent; do echo new > $name; done; touch -d 2020-01-01 *")
    server.sh(
        "for name in older newer same; do echo old > $name; done; touch -d 2019-01-01 older; touch -d 2020-01-01 same")
    lines = cli.lines("cp", "-rnv", f"{tmp_path}/.", cli.url())
    assert lines[1] == f"'{tmp_path}/./absent' -> '127.0.0.1:{server.export}/absent'" and lines[2].startswith(
        "files: 1, bytes: 4")
    assert server.sh("ls -A; cat older") == "absent\nnewer\nolder\nsame\nold\n"
    assert cli.records("cp", "-ru", f"{tmp_path}/.", cli.url())[0].items() >= dict(files=1, skipped=3).items()
    assert server.sh("cat older newer same") == "new\nold\nold\n"


@on_ganesha
def test_n_spares_a_file_that_appears_meanwhile(relay, server, tmp_path):
    cli = Command(relay, FIRST, server.export)
    (tmp_path / "file").write_bytes(b"ours")
    relay.hold(procedure="WRITE")
    with cli.started("cp", "-n", tmp_path / "file", cli.url("file")) as cp:
        relay.wait_for(lambda statistics: statistics.held > 0)
        server.write("file", b"theirs")
        relay.mend()
        assert cp.wait(60) == 0
    assert os.listdir(server.path) == ["file"] and server.read("file") == b"theirs"


@on_ganesha
def test_capital_l_follows_links_as_cp_does_and_stops_at_a_loop(cli, server, tmp_path):
    server.sh("mkdir -p tree/a outside; echo 1 > tree/a/file; echo 2 > outside/file")
    server.sh("cd tree; ln -s a/file f; ln -s a d; ln -s ../outside o")
    programs.run("cp", "-rL", f"{server.path}/tree", tmp_path / "expected")
    cli("cp", "-rL", cli.url("tree"), tmp_path / "down")
    cli("cp", "-rL", f"{server.path}/tree", cli.url("up"))
    assert snapshot(tmp_path / "down") == snapshot(f"{server.path}/up") == snapshot(tmp_path / "expected")
    server.sh("ln -s . outside/loop; mkdir other; ln -s gone other/dangling")
    cli.fails("cp", "-rL", cli.url("outside"), tmp_path, saying="leads back")
    cli.fails("cp", "-rL", cli.url("other"), tmp_path, saying="dangling")


@on_ganesha
def test_a_dash_is_standard_input_or_output_whatever_that_is(cli, server, tmp_path):
    data = noise(2 * MIB + 1)
    cli("cp", "-", cli.url("piped"), input=data)
    assert_same(cli("cp", cli.url("piped"), cli.url("piped"), "-", cwd=tmp_path), data + data)
    with open(f"{server.path}/piped", "rb", buffering=0) as file:
        file.seek(5)
        cli("cp", "-", cli.url("rest"), stdin=file)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"sent")
        ours.shutdown(socket.SHUT_WR)
        cli("cp", "-", cli.url("socket"), stdin=theirs)
    assert (server.read("rest"), server.read("socket"), os.listdir(tmp_path)) == (data[5:], b"sent", [])
    cli.fails("cp", "-", cli.url(), saying="Is a directory", input=b"")
    cli.fails("cp", "-p", "-", cli.url("x"), saying="./-", status=2)
    cli.fails("cp", "--json", cli.url("rest"), "-", saying="among the data", status=2)


@on_ganesha
@once
@pytest.mark.parametrize("is_dead", [False, True])
def test_an_interrupted_copy_prints_its_summary(relay, server, tmp_path, is_dead):
    cli = Command(relay, FIRST, server.export)
    server.sh("for n in 1 2 3; do head -c 100000 /dev/urandom > $n; done")
    relay.hold(procedure="READ", skip=2)
    with cli.started("cp", "-rTj1", "--json", cli.url(), tmp_path, stdout=subprocess.PIPE) as cp:
        relay.wait_for(lambda statistics: statistics.held > 0)
        cp.send_signal(signal.SIGTERM)
        relay.silence() if is_dead else relay.mend()
        assert cp.wait(20) == -signal.SIGTERM
        [summary] = records_in(cp.stdout.read())
    assert summary.items() >= dict(files=2, bytes=200000, errors=0,
                                   interrupted=True).items() and len(os.listdir(tmp_path)) == 2


def test_mv_renames_on_a_server_and_copies_across(cli, server, tmp_path):
    server.sh(TREE + "; mkdir -p ../x/y")
    before, number = snapshot(f"{server.path}/tree", True), os.stat(f"{server.path}/tree").st_ino
    cli("mv", cli.url("tree"), cli.url("x/y"))
    assert os.stat(f"{server.path}/x/y/tree").st_ino == number
    cli("mv", cli.url("x/y/tree/"), tmp_path / "down")
    assert os.listdir(f"{server.path}/x/y") == [] and snapshot(tmp_path / "down", True) == before
    cli("mv", tmp_path / "down", cli.url("x/y"), "-T")
    assert os.listdir(tmp_path) == [] and snapshot(f"{server.path}/x/y", True) == before
    assert server.sh("stat -c %h x/y/one.txt") == "2\n"


@pytest.mark.place("guest")
def test_mv_copies_between_exports_and_never_loses_a_file_to_itself(cli, server, kernel_mnt):
    server.sh("mkdir folder; echo data > folder/file; echo data > file")
    other = f"nfs://{cli.host}/exports/small/moved"
    cli("mv", cli.url("folder"), other)
    cli("mv", other, cli.url())
    assert server.read("moved/file") == b"data\n" and not os.path.exists("/exports/small/moved")
    cli.fails("mv", kernel_mnt / "file", cli.url(), saying="same file")
    assert cli.attempt("mv", f"nfs://{cli.host}/exports/small", cli.url("all")).returncode == 1
    assert sorted(os.listdir(server.path)) == ["file", "moved"]


@on_ganesha
def test_mv_refuses_what_would_lose_something(cli, server, tmp_path):
    server.sh("mkdir -p a full/a/x; echo old > kept; ln kept twin; echo new > file; touch a/in; ln -s a link")
    server.sh("ln -s file pointer")
    sh(tmp_path, "mkdir -p a/x; echo old > file; ln file twin")
    before = snapshot(server.path, True)
    for operands, saying in [(["a", "a/b"], "into itself"), (["a", "full"], "not empty"),
                             (["kept", "twin"], "same file"),
                             (["pointer", "file"], "a link to it"),
                             (["link/", "b"], "leave out the slash"), (["a/.", "b"], "no name"),
                             (["gone", "b"], "No such file")]:
        cli.fails("mv", *map(cli.url, operands), saying=saying)
    cli.fails("mv", cli.url("a"), tmp_path, saying="not empty")
    cli("mv", "-n", cli.url("file"), cli.url("kept"))
    assert snapshot(server.path, True) == before
    cli("mv", cli.url("file"), tmp_path)
    assert sh(tmp_path, "cat file twin") == "new\nold\n"


@on_ganesha
@once
@pytest.mark.parametrize("trouble", ["change", "failure"])
def test_mv_keeps_a_source_that_has_changed_or_whose_copy_failed(relay, server, tmp_path, trouble):
    cli = Command(relay, FIRST, server.export)
    sh(tmp_path, "mkdir tree; echo 1 > tree/file; ln -s file tree/link")
    relay.hold(procedure="WRITE")
    with cli.started("mv", tmp_path / "tree", cli.url()) as mv:
        relay.wait_for(lambda statistics: statistics.held > 0)
        sh(tmp_path,
           "sleep 0.02; chmod 600 tree/file") if trouble == "change" else server.sh("mkdir -p tree/file/in-the-way")
        relay.mend()
        assert mv.wait(60) == 1 and (b"has changed" if trouble == "change" else b"so it is kept") in mv.stderr.read()
    assert sorted(os.listdir(tmp_path / "tree")) == (["file"] if trouble == "change" else ["file", "link"])


def relative(lines, top):
    return sorted(line.replace(top, "") for line in lines)


@pytest.mark.parametrize("flags",
                         ["-c", *(pytest.param(each, marks=on_ganesha) for each in ("-s", "-d 1", "-sh", "-ad1"))])
def test_du_adds_up_as_the_systems_does(cli, server, flags):
    server.sh(TREE + "; rm a/b/twin; ln one.txt twin" + "; rm twin" * ("a" in flags) + "; sync -f .")
    theirs = programs.run("du", *flags.split(), f"{server.path}/tree").splitlines()
    assert relative(cli.lines("du", *flags.split(), cli.url("tree")),
                    f"{cli.host}:{server.export}") == relative(theirs, server.path)
    size = 5 * MIB + 70000 + 2 + len("one.txt")
    assert [(each["bytes"], each["files"])
            for each in cli.records("du", "-sbc", cli.url("tree"), cli.url("tree/a"))] == [(size, 10)] * 2


@pytest.mark.parametrize("tests", ["", *(pytest.param(each, marks=[on_ganesha, once]) for each in (
    "-name *.txt", "-iname éTÉ.b?n", "-name -x", "-name [a-l]* -name *k -print", "-path */a/*", "-type d", "-type l,p",
    "-type f -size +1",
    "-size -1M", "-size 69k", "-size 2c", "-mtime 2", "-mtime +1", "-mtime +2", "-type f -mtime -1", "-mmin 3",
    "-mmin +2", "-type f -mmin -3",
    "-type f -mmin -2", "-uid 5", "-gid +0", "-empty", "-maxdepth 1 -empty", "-mindepth 2 -maxdepth 2",
    "-maxdepth 0"))])
def test_find_finds_what_the_systems_does(cli, server, tests):
    server.sh(TREE)
    theirs = programs.run("find", f"{server.path}/tree", *tests.split(), env={"LC_ALL": "C.UTF-8"}).splitlines()
    assert relative(cli.lines("find", cli.url("tree"), *tests.split()),
                    f"{cli.host}:{server.export}") == relative(theirs, server.path)


@on_ganesha
@once
def test_finds_output_feeds_other_commands_and_what_it_lacks_is_refused(cli, server):
    server.sh("touch 'a b' \"$(printf 'c\\nd')\"; mkdir many; cd many; seq 5000 | xargs mkdir")
    cli("rm", *cli("find", cli.url(), "-maxdepth", "1", "-type", "f", "-print0").split(b"\0")[:-1])
    assert [each["name"] for each in cli.records("find", cli.url(), "--mindepth=1", "--maxdepth=1")] == ["many"]
    for words, saying in [("! -name a", "operators"), ("-name a -o -name b", "operators"), ("-delete", "delete"),
                          ("-size 1x", "-size takes"), ("-type z", "-type takes")]:
        cli.fails("find", cli.url(), *words.split(), saying=saying, status=2)
    with cli.started("find", cli.url(), stdout=subprocess.PIPE) as find:
        find.stdout.close()
        assert (find.wait(60), find.stderr.read()) == (-signal.SIGPIPE, b"")

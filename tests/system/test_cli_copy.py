"""nfsrdma cp, with cp(1) as the judge of its rules."""
import os
import pathlib
import resource
import stat

import pytest

from support import programs
from support.checks import MIB, assert_same, noise
from support.command import cli_fixture, snapshot  # noqa: F401

pytestmark = [pytest.mark.place("ganesha"), pytest.mark.only(version="3 4.2")]
once = pytest.mark.only(version="4.2")
SIZES = [0, 1, MIB - 1, MIB, MIB + 1, 5 * MIB + 7]
SCENE = """mkdir -p d/sub into/d full/f; echo new > f; echo inner > d/sub/g; echo old > old; echo kept > into/d/kept
    chmod 751 f; chmod 604 old; chown 7:8 old; ln -s f to_f; ln -s old to_old; ln -s into to_into; ln -s d to_d
    ln -s nowhere dangling; mkdir farm; ln -s ../d/sub/g farm/g"""
# The last operand is the target.
RULES = ["f new", "f old", "f into", "f into/", "f new/", "f old/", "f old into", "f old new", "f full", "f no/new",
         "missing f into", "d new", "to_f new", "f to_old", "f to_into", "f dangling", "dangling new", "-T f into",
         "-r d new", "-r d/ new/", "-r d into", "-r d/. into", "-r d/sub/.. into", "-rT d into", "-r d old",
         "-r to_d new", "-r to_d/ new", "-r to_f to_old", "-r dangling into", "-r d dangling", "-r d into/d full",
         "f f", "f .", "to_f f", "-r to_f f", "-r d .", "-rT farm d/sub"]


def make_tree(top):
    (top / "a/b").mkdir(parents=True)
    (top / "empty").mkdir()
    for size in SIZES:
        (top / f"a/{size}").write_bytes(noise(size, size))
    for number, name in enumerate([b"new\nline", b"\xff\x1b", b"n" * 255, b"[a,b]", b".hidden", b"blank "] * 4):
        (top / f"a/b/{number % 5}").mkdir(exist_ok=True)
        (top / f"a/b/{number % 5}" / os.fsdecode(name)).write_bytes(name)
    programs.run("sh", "-ec", """ln -s /no/such/file absolute; ln -s a/b relative; mkfifo fifo
        chown -h 7:8 a/1 relative a; chmod 6755 a/1; chmod 444 a/0; chmod 555 a/b; chmod 1777 empty
        touch -hd @1000000000.25 * a/*""", cwd=top)


@pytest.mark.parametrize("flags", [pytest.param("-r", marks=pytest.mark.long), "-rp"])
def test_a_tree_goes_up_across_and_down(cli, server, tmp_path, flags):
    make_tree(tmp_path / "source")
    programs.run("cp", flags, tmp_path / "source", tmp_path / "expected")
    [summary] = cli.records("cp", flags, tmp_path / "source", cli.url("up"))
    cli("cp", flags, cli.url("up"), cli.url("across"))
    cli("cp", flags, "-j3", cli.url("across"), tmp_path / "down")
    expected = snapshot(tmp_path / "expected", "p" in flags)
    for copy in (f"{server.path}/up", f"{server.path}/across", tmp_path / "down"):
        assert snapshot(copy, "p" in flags) == expected
    times = [os.lstat(f"{copy}/relative").st_mtime_ns for copy in (f"{server.path}/across", tmp_path / "down")]
    assert (times[0] == times[1]) == ("p" in flags)
    folders = sum(mode[0] == "d" for mode, *_ in expected.values())
    size = sum(path.lstat().st_size for path in (tmp_path / "source").rglob("*") if stat.S_ISREG(path.lstat().st_mode))
    assert summary.pop("seconds") > 0
    assert summary == dict(files=len(expected) - folders, directories=folders + 1, bytes=size, errors=0,
                           skipped=0, interrupted=False)


def assert_follows_the_rules(cli, server, tmp_path, way):
    """Both sides are one folder, which the command sees locally and through the server."""
    programs.run("sh", "-ec", f"mkdir scene; cd scene; {SCENE}", cwd=tmp_path)
    for number, rule in enumerate(RULES):
        ours, theirs = pathlib.Path(server.path, str(number)), tmp_path / str(number)
        programs.run("sh", "-ec", 'cp -a scene "$0"; cp -a scene "$1"', ours, theirs, cwd=tmp_path)
        words = rule.split()
        remote = [word[0] != "-" and (at == len(words) - 1) == (way == "up") for at, word in enumerate(words)]
        operands = [cli.url(f"{number}/{word}") if is_remote else word for word, is_remote in zip(words, remote)]
        done = cli.attempt("cp", *operands, cwd=ours)
        assert done.returncode == programs.attempt("cp", *words, cwd=theirs).returncode, (rule, done.stderr)
        assert snapshot(ours) == snapshot(theirs), rule
        assert (ours / "old").stat().st_uid == 7, rule


def test_targets_and_links_are_as_for_cp(cli, server, tmp_path):
    assert_follows_the_rules(cli, server, tmp_path, "up" if cli.way.version == "3" else "down")


@pytest.mark.long
def test_targets_and_links_are_as_for_cp_the_other_way(cli, server, tmp_path):
    assert_follows_the_rules(cli, server, tmp_path, "down" if cli.way.version == "3" else "up")


def test_a_thing_is_not_copied_onto_or_into_itself(cli, server):
    server.sh("mkdir -p d/a/b; echo x > d/f; ln d/f hard; ln -s d link")
    before = snapshot(server.path)
    other_version = "3" if cli.way.version != "3" else "4.1"
    cli.fails("cp", cli.url("d/f"), cli.url("hard"), saying="the same file")
    cli.fails("cp", cli.url("d/f"), f"localhost:{server.export}/d", saying="the same file")
    for target in (cli.url("d"), cli.url("d/a/b/new"), cli.url("link"), f"{server.path}/d/a"):
        cli.fails("cp", "-r", cli.url("d"), target, saying="into itself")
    done = programs.attempt(programs.command, "cp", "-r", f"{cli.url('d')}?tcp&vers={cli.way.version}",
                            f"{cli.url('d/a')}?tcp&vers={other_version}")
    assert done.returncode == 1 and "into itself" in done.stderr
    assert snapshot(server.path) == before
    # Here the path does not show it, so the walk has to.
    server.sh("ln -s d/a hidden")
    cli.fails("cp", "-r", cli.url("d"), cli.url("hidden/b/new"), saying="into itself")


@once
def test_links_in_the_target_do_not_lead_the_copy_out_of_it(cli, server, tmp_path):
    outside, target = tmp_path / "outside", tmp_path / "target"
    outside.mkdir()
    (outside / "file").write_text("precious")
    server.sh(f"mkdir -p first second/folder; ln -s {outside} first/folder; ln -s {outside}/file first/file;"
              "echo evil | tee second/folder/file > second/file")
    cli("cp", "-r", cli.url("first"), target)
    cli.fails("cp", "-rT", cli.url("second"), target, saying="folder': it is not a folder")
    assert (target / "file").read_text() == "evil\n" and not (target / "file").is_symlink()
    cli.fails("cp", "-r", cli.url("first/file"), cli.url("second/file"), target, saying="the same name")
    assert os.listdir(outside) == ["file"] and (outside / "file").read_text() == "precious"


def test_a_file_that_may_not_be_written_is_replaced_only_by_force(cli, server, tmp_path):
    (tmp_path / "f").write_text("new")
    server.sh("echo old > f; chown 7:7 f; chmod 440 f; mkdir locked")
    cli.fails("cp", "-o", "uid=7,gid=7", tmp_path / "f", cli.url(), saying="/f': Permission denied")
    cli.fails("cp", "-o", "uid=7,gid=7", tmp_path / "f", cli.url("locked"), saying="locked/f': Permission denied")
    assert server.read("f") == b"old\n"
    cli("cp", "-f", "-o", "uid=7,gid=7", tmp_path / "f", cli.url())
    assert server.read("f") == b"new" and server.sh("stat -c %a f; ls -A . locked").split() == [
        "440", ".:", "f", "locked", "locked:"]


@once
def test_setuid_is_dropped_with_an_owner_that_cannot_be_kept(cli, server, tmp_path):
    (tmp_path / "f").write_text("program")
    (tmp_path / "f").chmod(0o6755)
    cli.fails("cp", "-p", "-o", "uid=7,gid=7", tmp_path / "f", cli.url(), saying="cannot keep the owner")
    assert server.sh("stat -c '%a %u' f; cat f") == "755 7\nprogram"


@once
def test_pipes_holes_and_files_that_misstate_their_size(cli, server, tmp_path):
    cli("cp", "/dev/stdin", cli.url("piped"), input=noise(2 * MIB + 1))
    assert_same(server.read("piped"), noise(2 * MIB + 1))
    cli("cp", "/proc/version", cli.url())
    assert server.read("version") == pathlib.Path("/proc/version").read_bytes()
    server.sh("truncate -s 8M holes; echo data >> holes; truncate -s 17000000 holes")
    cli("cp", cli.url("holes"), tmp_path)
    assert_same((tmp_path / "holes").read_bytes(), server.read("holes"))
    assert (tmp_path / "holes").stat().st_blocks * 512 < 2 * MIB
    os.mkfifo(tmp_path / "fifo")
    cli.fails("cp", cli.url("piped"), tmp_path / "fifo", saying="not a regular file")
    assert (tmp_path / "fifo").is_fifo()


@once
def test_local_names_that_look_like_something_else(cli, server, tmp_path):
    names = ["12:30", "[a,b]", "++", "ls", "{}", "-r"]
    for name in names:
        (tmp_path / name).write_text(name)
    cli("cp", *names[:-1], "--", names[-1], cli.url(), cwd=tmp_path)
    assert snapshot(server.path) == snapshot(tmp_path)
    cli.fails("cp", "ls", "127.0.0.1:relative", cwd=tmp_path, saying="starts with /", status=2)


@once
def test_a_local_write_that_fails_leaves_the_old_file(cli, server, tmp_path):
    server.write("big", noise(4 * MIB))
    server.write("small", b"fits")
    (tmp_path / "big").write_text("old")
    cli.fails("cp", cli.url("big"), cli.url("small"), tmp_path, saying=f"{tmp_path}/big': File too large",
              preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3 * MIB, 3 * MIB)))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"big": "old", "small": "fits"}

"""nfsrdma sync, beside rsync -a where the two should agree."""
import contextlib
import os
import pathlib
import random
import shutil
import signal
import subprocess
import time

import pytest

from support import programs
from support.checks import MIB, NOBODY, assert_same, noise
from support.command import Command, cli_fixture, records_in, snapshot  # noqa: F401
from support.rdma_relay import FIRST, relay_fixture  # noqa: F401

pytestmark = pytest.mark.only(fabric="tcp rxe", version="3 4.2")
on_ganesha = pytest.mark.place("ganesha")
once = pytest.mark.only(version="4.2")
TREE = """mkdir -p a/b/c empty 'odd [name]' read-only; echo 1 > one.txt; echo 22 > a/two.o; echo 333 > a/b/three.txt
    head -c 1200000 /dev/urandom > a/b/c/large; : > a/nothing; echo x > 'odd [name]/*'; echo y > read-only/file
    ln -s ../one.txt a/link; ln -s /nowhere dangling; mkfifo pipe; chmod 400 read-only/file; chmod 555 read-only
    chown 5:6 a/two.o a/b; chmod 4755 a/two.o; chmod 2770 a/b; chmod 666 one.txt
    touch -d '2001-02-03 04:05:06.789' a/nothing a"""


def sh(folder, commands):
    return programs.run("sh", "-ec", commands, cwd=folder)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    sh(tmp_path / "source", TREE)
    return tmp_path / "source"


def summary(cli, *arguments):
    return {name: value for name, value in cli.records("sync", *arguments)[-1].items() if value and name != "seconds"}


def assert_identical(one, other):
    assert snapshot(one, True) == snapshot(other, True)


@pytest.mark.parametrize("way", ["up", "down", pytest.param("across", marks=on_ganesha)])
def test_only_what_differs_is_sent(cli, server, source, tmp_path, way):
    if way != "up":
        source = pathlib.Path(server.path, "source")
        server.sh("mkdir source; cd source;" + TREE)
    target = tmp_path / "target" if way == "down" else pathlib.Path(server.path, "target")
    operands = [f"{source}/" if way == "up" else cli.url("source/"), target if way == "down" else cli.url("target")]
    assert summary(cli, *operands) == dict(files=10, directories=7, bytes=1200013)
    assert_identical(source, target)
    assert summary(cli, *operands) == dict(skipped=10)

    sh(source, """echo 4444 > one.txt; echo 444 > a/b/three.txt; chmod 600 a/nothing; ln -sfn other a/link
        echo new > read-only/new; rmdir empty; echo file > empty; rm pipe; mkdir pipe""")
    steps = {(step["action"], step["target"].rpartition("target")[2])
             for step in cli.records("sync", "-n", *operands)[:-1]}
    assert steps == {*(("copy", name)
                       for name in ("/one.txt", "/a/b/three.txt", "/a/link", "/read-only/new", "/empty")),
                     *(("update", name) for name in ("", "/a", "/a/nothing", "/read-only")), ("mkdir", "/pipe")}
    assert summary(cli, *operands) == dict(files=5, directories=1, bytes=18, updated=4, skipped=5)
    assert_identical(source, target)

    sh(target, f"echo 5555 > one.txt; touch -r {source}/one.txt one.txt; touch a/b/c/large")
    assert summary(cli, "--checksum", *operands) == dict(files=1, bytes=5, updated=1, skipped=9)
    assert_identical(source, target)


@on_ganesha
@once
@pytest.mark.parametrize("rules", [
    "--exclude *.txt", "--exclude=/one.txt --exclude /source/a/b", "--exclude b/", "--exclude link/", "--exclude a/*",
    "--exclude a/**", "--exclude a/***", "--exclude **/c", "--exclude a/*/three.txt --exclude b/c",
    "--exclude /a/**.txt",
    "--include */ --include *.txt --exclude *", "--exclude *.txt --include one.txt",
    "--include one.txt --exclude *.txt",
    "--exclude [!a-n]*.???", "--exclude [[:lower:]]", r"--exclude \* --exclude odd?\[name]", "--exclude source",
    "--exclude *.o --exclude ! --exclude -x", "--exclude **/one.txt", "--exclude a**c", "--exclude-from rules"])
@pytest.mark.parametrize("slash", ["", "/"])
def test_rules_and_deletions_are_rsyncs(cli, server, source, tmp_path, rules, slash):
    (tmp_path / "rules").write_bytes(b"# comment\r\n+ three.txt\r\n\r\n*.txt\n")
    for target in (server.path, tmp_path / "expected"):
        os.makedirs(f"{target}/source", exist_ok=True)
        sh(f"{target}/{'' if slash else 'source'}",
           "mkdir -p a/b old/c; touch stray.txt a/b/stray.o old/c/x old/kept.txt")
    programs.run("rsync", "-a", "--delete", *rules.split(), f"source{slash}", "expected", cwd=tmp_path)
    assert cli.attempt("sync", "-a", "--delete", *rules.split(), f"source{slash}", cli.url(),
                       cwd=tmp_path).returncode == 0
    assert snapshot(server.path) == snapshot(tmp_path / "expected")


@on_ganesha
def test_nothing_is_deleted_after_a_failure_to_read_or_in_a_dry_run(cli, server, tmp_path):
    server.sh(
        "mkdir -p source/closed source/open; touch source/closed/a source/open/b source/was; chmod 700 source/closed")
    sh(tmp_path, "mkdir -p closed open was/full; touch closed/a open/stray stray")
    before, operands = snapshot(tmp_path, True), ["--delete", cli.url("source/"), tmp_path]
    assert sorted(line.replace(str(tmp_path), "") for line in cli.lines("sync", "--dry-run", *operands)
                  if "delete " in line) == [
        "delete /open/stray", "delete /stray", "delete /was", "delete /was/full"]
    assert snapshot(tmp_path, True) == before
    done = cli.attempt("sync", "-o", f"uid={NOBODY},gid={NOBODY}", *operands)
    assert done.returncode == 1 and b"cannot list" in done.stderr and b"nothing is deleted" in done.stderr
    assert set(snapshot(tmp_path)) == {*before, "open/b"}
    cli.fails("sync", *operands[1:], saying="only --delete")
    cli("sync", *operands)
    assert_identical(tmp_path, f"{server.path}/source")


@on_ganesha
def test_operands_are_rsyncs_but_no_tree_is_its_own_target(cli, server, source):
    cli("sync", source / "one.txt", cli.url("named"))
    cli("sync", source / "one.txt", cli.url("made/"))
    cli("sync", source / "a/b", cli.url("new"))
    assert [server.read(name) for name in ("named", "made/one.txt", "new/b/three.txt")] == [b"1\n", b"1\n", b"333\n"]
    before = snapshot(server.path, True)
    for operands, saying in [(["new/b/", "new"], "inside its target"), (["new", "new/b"], "into itself"),
                             (["new/", "new"], "own target"),
                             (["new", "named"], "Not a directory"), (["gone/", "new"], "No such file"),
                             (["new", "no/way"], "No such file")]:
        cli.fails("sync", "--delete", *map(cli.url, operands), saying=saying)
    cli.fails("sync", "--exclude", "[a", source, cli.url(), saying="lacks a ]", status=2)
    cli.fails("sync", "--exclude-from", "/missing", source, cli.url(), saying="No such file", status=2)
    assert snapshot(server.path, True) == before


@pytest.mark.place("guest")
def test_a_copy_gets_no_right_from_its_folder_and_keeps_its_own_acl(cli, route, server, tmp_path):
    sh(tmp_path, "mkdir sub; touch plain sub/plain listed; chmod 640 plain sub/plain; setfacl -m u:7:rw,g::- listed")
    server.sh("chgrp 9 .; chmod g+s .; setfacl -dm u:8:rwx .")
    cli("sync", f"{tmp_path}/", cli.url())
    assert "user:8" not in server.sh("getfacl -an plain sub/plain listed") and server.sh(
        "stat -c %g plain sub/plain") == "0\n0\n"
    assert server.sh("stat -c %a listed") == ("664\n" if route.version == "3" else "604\n")
    assert summary(cli, f"{tmp_path}/", cli.url()) == dict(skipped=3)


@on_ganesha
def test_an_ordinary_user_settles_at_once_and_can_change_a_read_only_folder(cli, server, tmp_path):
    server.sh("mkdir -p source/locked; echo 1 > source/locked/file; touch source/locked/stray")
    server.sh("chmod 4555 source/locked/file; chmod 555 source/locked")
    user = dict(user=NOBODY, group=NOBODY, extra_groups=[])
    operands = ["--json", "--delete", cli.url("source/"), cli.url("target")]
    cli("sync", *operands, **user)
    server.sh("echo 22 > source/locked/file; rm source/locked/stray")
    assert records_in(cli("sync", *operands, **user))[0].items() >= dict(files=1, deleted=1).items()
    assert records_in(cli("sync", *operands, **user))[0].items() >= dict(files=0, updated=0).items()
    assert server.sh(
        "cd target; stat -c '%n %a %u' locked locked/*") == f"locked 555 {NOBODY}\nlocked/file 555 {NOBODY}\n"


@on_ganesha
def test_a_small_file_takes_four_calls_or_five_and_a_second_run_none(relay, server, tmp_path):
    sh(tmp_path, "mkdir -p a/b/c; cd a/b/c; for n in $(seq 200); do echo $n > $n; done")
    cli = Command(relay, FIRST, server.export)
    programs.touch_finely(server.path)
    cli("sync", f"{tmp_path}/a/", cli.url("a"))
    calls = relay.reset().executed
    assert calls["WRITE"] == 200 and sum(count // 200 for count in calls.values()) <= (4 if relay.version == "3"
                                                                                       else 5), calls
    cli("sync", f"{tmp_path}/a/", cli.url("a"))
    calls = relay.reset().executed
    assert calls["WRITE"] == calls["READ"] == calls["SETATTR"] == 0 and calls.total() < 100, calls


@on_ganesha
@pytest.mark.parametrize("procedure", ["WRITE", "READ"])
@pytest.mark.parametrize("ending, is_changed",
                         [(signal.SIGKILL, False), (signal.SIGINT, False), (signal.SIGKILL, True)])
def test_a_large_file_resumes_unless_its_source_has_changed(relay, server, tmp_path, procedure, ending, is_changed):
    cli, data = Command(relay, FIRST, server.export), noise(30 * MIB + 5)
    folders, operands = [tmp_path, pathlib.Path(server.path)], [f"{tmp_path}/", cli.url()]
    (source, target), operands = (folders, operands) if procedure == "WRITE" else (folders[::-1], operands[::-1])
    (source / "file").write_bytes(data)
    (target / "file").write_bytes(b"old")
    relay.hold(procedure=procedure, skip=20)
    with cli.started("sync", "-j1", "--json", *operands, stdout=subprocess.PIPE) as sync:
        relay.wait_for(lambda statistics: statistics.held > 0)
        sync.send_signal(ending)
        assert sync.wait(20) == -ending
        assert ending == signal.SIGKILL or records_in(sync.stdout.read())[0]["interrupted"]
    relay.disconnect()
    relay.mend()
    assert (target / "file").read_bytes() == b"old" and len(os.listdir(target)) == 2
    if is_changed:
        times = (source / "file").stat()
        with (source / "file").open("r+b") as file:
            file.write(b"changed")
        os.utime(source / "file", ns=(times.st_atime_ns, times.st_mtime_ns))
    done = summary(cli, *operands)
    assert (done.get("bytes_resumed", 0), done["bytes"]) == ((0, len(data)) if is_changed
                                                             else (16 * MIB, len(data) - 16 * MIB))
    assert_identical(source, target)


@on_ganesha
@once
def test_of_two_runs_that_overlap_neither_publishes_the_others_file(relay, server, tmp_path):
    cli = Command(relay, FIRST, server.export)
    (tmp_path / "file").write_bytes(noise(12 * MIB))
    line = ["sync", "-qj1", tmp_path / "file", cli.url()]
    relay.hold(procedure="WRITE", skip=2, count=1)
    with cli.started(*line) as first:
        relay.wait_for(lambda statistics: statistics.held == 1)
        relay.drop_reply(procedure="WRITE", count=1)
        with cli.started(*line):
            relay.wait_for(lambda statistics: statistics.faults["drop_reply"] == 1)
            relay.release()
            assert first.wait(60) == 1 and not os.path.exists(f"{server.path}/file")
    cli(*line)
    assert_identical(tmp_path, server.path)


@on_ganesha
@once
def test_a_private_folder_is_private_before_its_files_arrive(relay, server, tmp_path):
    sh(tmp_path, "chmod 700 .; echo secret > file")
    cli = Command(relay, FIRST, server.export)
    relay.hold(procedure="WRITE")
    with cli.started("sync", f"{tmp_path}/", cli.url()):
        relay.wait_for(lambda statistics: statistics.held > 0)
        assert server.sh("stat -c %a .") == "700\n"


@on_ganesha
@once
@pytest.mark.parametrize("rule, saying", [("*.log", b"not empty"), ("data/", b"it is excluded")])
def test_what_is_excluded_stays_even_in_the_way_of_a_file(cli, server, tmp_path, rule, saying):
    server.sh("mkdir data; touch data/kept.log")
    (tmp_path / "data").touch()
    done = cli.attempt("sync", "--delete", "--exclude", rule, f"{tmp_path}/", cli.url())
    assert done.returncode == 1 and saying in done.stderr and server.sh("ls data") == "kept.log\n"


@on_ganesha
@pytest.mark.parametrize("size", [3 * MIB, 12 * MIB])
def test_a_source_that_changes_meanwhile_is_sent_again(relay, server, tmp_path, size):
    cli = Command(relay, FIRST, server.export)
    (tmp_path / "file").write_bytes(noise(size, 1))
    os.utime(tmp_path / "file", (1, 1))
    relay.hold(procedure="WRITE", skip=1, count=1)
    with cli.started("sync", "-qj1", tmp_path / "file", cli.url()) as sync:
        relay.wait_for(lambda statistics: statistics.held > 0)
        with (tmp_path / "file").open("r+b") as file:
            file.write(noise(size, 2))
        relay.mend()
        assert sync.wait(60) == 0
    assert os.listdir(server.path) == ["file"]
    assert_same(server.read("file"), noise(size, 2))


@pytest.mark.parametrize("rounds", [pytest.param(50, marks=on_ganesha),
                                    pytest.param(50, marks=[pytest.mark.place("guest"), pytest.mark.long])],
                         ids=["here", "in the guest"])
@pytest.mark.timeout(1200)
def test_killed_at_any_point_and_run_again_it_ends_with_an_identical_tree(cli, server, source, rounds):
    """Between kills the source changes too. Every name must hold one of its versions at all times."""
    dice, target = random.Random(1), pathlib.Path(server.path, "target")
    sizes = {f"a/{number}": 3000 for number in range(60)} | {"a/b/huge": 18 * MIB + 1, "read-only/medium": 2 * MIB}
    versions = {name: set() for name in sizes}

    def rewrite(names):
        for name in names:
            data = dice.randbytes(sizes[name])
            (source / name).write_bytes(data)
            versions[name].add(hash(data))

    line, kills = ["sync", "-q", f"{source}/", cli.url("target")], 0
    rewrite(sizes)
    start = time.monotonic()
    cli(*line)
    longest = time.monotonic() - start
    for _ in range(40 * rounds):
        if dice.random() < 0.1:
            shutil.rmtree(target, ignore_errors=True)
        if dice.random() < 0.5:
            rewrite(name for name in sizes if dice.random() < 0.7)
        with cli.started(*line) as sync, contextlib.suppress(subprocess.TimeoutExpired):
            assert sync.wait(dice.uniform(0, longest)) == 0, sync.stderr.read()
        kills += sync.returncode != 0
        assert all(hash((target / name).read_bytes()) in known for name, known in versions.items()
                   if (target / name).exists())
        if sync.returncode != 0 and kills % 5 == 0:
            cli(*line)
            assert_identical(source, target)
            if kills == rounds:
                return
    pytest.fail(f"only {kills} runs were killed in time")

"""nfsrdma-stat's who: the load on a mount by process, user and file."""
import concurrent.futures
import json
import os
import shutil

import pytest

from support import events, programs
from support.checks import KIB, NOBODY, as_user, descriptor, noise
from test_stat_counters import ESCAPED, HOSTILE

pytestmark = pytest.mark.only(fabric="tcp", version="4.2")


def ranking(recording, *flags):
    return json.loads(programs.run(programs.stat, "who", recording, "--json", *flags))


def test_short_lived_processes_are_found_with_their_users_and_files(mnt, server, tmp_path):
    deep = "/".join(["a-long-name-" * 8] * 3)
    (mnt / deep).mkdir(parents=True)
    os.chmod(mnt / deep, 0o777)
    server.write("input", noise(64 * KIB))
    with events.following("who", mnt / deep, "--json", "--for", 60, "--sort", "bytes", "-n", 0) as live, \
            events.following("record", mnt, "-o", tmp_path / "trace.rec", "-e", "fuse_*"):
        programs.run("sh", "-c", f"exec head -c {256 * KIB} /dev/zero >{mnt}/{deep}/output", user=NOBODY, cwd="/")
        programs.run("cmp", mnt / "input", f"{server.path}/input")
    for report in (json.loads(live.text), ranking(tmp_path / "trace.rec", "--sort", "bytes", "-n", "0")):
        def first_two(view, *fields):
            return [tuple(row[each] for each in (*fields, "read_bytes", "written_bytes")) for row in report[view][:2]]
        assert first_two("processes", "command", "uid") == [("head", NOBODY, 0, 256 * KIB), ("cmp", 0, 64 * KIB, 0)]
        assert first_two("users", "uid") == [(NOBODY, 0, 256 * KIB), (0, 64 * KIB, 0)]
        assert first_two("files", "path") == [(f"/{deep}/output", 0, 256 * KIB), ("/input", 64 * KIB, 0)]
        for view in ("processes", "users", "files"):
            assert sum(row["requests"] for row in report[view]) == report["total"]["requests"]
    assert json.loads(live.text)["users"][0]["user"] == "nobody"
    text = programs.run(programs.stat, "who", tmp_path / "trace.rec", "--by", "process", "--sort", "bytes", "-n", "1")
    assert f" head ({NOBODY})\n" in text and " more)\n" in text and "FILE" not in text


@pytest.mark.place("ganesha")
def test_a_process_keeps_its_name_when_its_last_request_outlives_it(mnt, server):
    server.write("file", b"data")
    with events.following("who", mnt, "--json", "--for", 240, "-n", 0) as outcome:
        programs.run("sh", "-c", f"for _ in $(seq 500); do dash -c 'exec 3< {mnt}/file'; done")
    commands = [row["command"] for row in json.loads(outcome.text)["processes"] if row["pid"]]
    assert commands.count("dash") == 500 and all(commands)


def test_threads_count_as_their_process_for_each_new_reader(mnt):
    with descriptor(mnt / "file", os.O_WRONLY | os.O_CREAT) as fd, concurrent.futures.ThreadPoolExecutor(4) as pool:
        for _ in range(2):
            with events.following("who", mnt, "--json", "--for", 60) as outcome:
                list(pool.map(lambda block: os.pwrite(fd, b"x", block * 4 * KIB), range(100)))
            report = json.loads(outcome.text)
            assert [(row["pid"], row["written_bytes"]) for row in report["processes"] if row["written_bytes"]] == [
                (os.getpid(), 100)]
            assert report["files"][0]["path"] == "/file"


def test_a_release_is_not_charged_to_root(mnt):
    os.chmod(mnt, 0o777)
    with events.following("who", mnt, "--json", "--for", 60) as outcome:
        as_user(NOBODY, lambda: (mnt / "file").touch())
        programs.eventually(lambda: "RELEASE" in [event.get("operation") for event in events.dump(mnt)])
    assert {row["uid"] for row in json.loads(outcome.text)["users"]} == {NOBODY, None}


def test_hostile_names_stay_text(mnt, tmp_path):
    program = shutil.copy(shutil.which("tee"), tmp_path / "t\x1b[2J\n\"")
    with events.following("who", mnt, "--for", 60) as text, events.following("who", mnt, "--for", 60, "--json") as data:
        programs.run(program, mnt / HOSTILE, input="data")
    assert ESCAPED in text.text and r't\x1b[2J\x0a"' in text.text and text.text.replace("\n", "").isprintable()
    report = json.loads(data.text)
    assert "/" + os.fsencode(HOSTILE).decode(errors="replace") in [row["path"] for row in report["files"]]
    assert program.name in [row["command"] for row in report["processes"]]


def test_nothing_is_kept_while_nobody_watches(mnt):
    (mnt / "file").write_bytes(b"data")
    assert not [event for event in events.dump(mnt) if event["event"].startswith("fuse_")]
    assert "answered no request" in programs.run(programs.stat, "who", mnt, "--for", "0")


def test_a_programs_client_has_no_such_views(client):
    done = programs.attempt(programs.stat, "who", str(os.getpid()))
    assert done.returncode == 1 and f"all its load is from process {os.getpid()}" in done.stderr

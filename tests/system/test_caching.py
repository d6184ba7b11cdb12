"""What docs/semantics.md promises about caches, with the server's own changes as the other client."""
import errno
import os
import time

import pytest

from support import events, programs
from support.checks import MIB, assert_same, descriptor, fails_with, noise

# No fabric changes any of this. Delegations would hide the caches, so the server grants none.
pytestmark = pytest.mark.only(fabric="rxe tcp", version="3 4.2")
LONG = "actimeo=600,nobackchannel"


def rewrite(server, name, data):
    # NFSv3 sees a change by its time, which the server keeps only to a tick.
    time.sleep(0.02)
    server.write(name, data)


@pytest.mark.parametrize("new", [b"NEW bytes", b"short", b"rather longer than it was"])
def test_an_open_sees_every_earlier_change(mount, server, new):
    mnt = mount(LONG)
    server.write("file", b"old bytes")
    assert (mnt / "file").read_bytes() == b"old bytes"
    rewrite(server, "file", new)
    with descriptor(mnt / "file", os.O_RDONLY) as fd, open(os.devnull, "wb") as sink:
        assert os.sendfile(sink.fileno(), fd, 0, 100) == len(new) and os.pread(fd, 100, 0) == new


def test_an_open_sees_a_file_that_was_replaced_or_removed(mount, server):
    mnt = mount(LONG)
    server.sh("mkdir dir; echo one > dir/file")
    assert (mnt / "dir/file").read_text() == "one\n"
    server.sh("mv dir/file kept; echo two > dir/file")
    (mnt / "dir/file").write_text("three\n")
    assert server.sh("cat kept dir/file") == "one\nthree\n"
    server.sh("rm -r dir; mkdir dir; echo four > dir/file")
    assert (mnt / "dir/file").read_text() == "four\n"
    server.sh("rm dir/file")
    with fails_with(errno.ENOENT):
        (mnt / "dir/file").read_text()


def test_an_open_sees_a_replaced_directory_that_the_server_still_holds(mount, server):
    mnt = mount(LONG)
    server.sh("mkdir dir; echo old > dir/file")
    assert (mnt / "dir/file").read_text() == "old\n"
    # A change that the mount notices makes the kernel ask for the file's name again, but not for the directory's.
    rewrite(server, "dir/other", b"")
    os.close(os.open(mnt / "dir", os.O_RDONLY))
    with descriptor(f"{server.path}/dir", os.O_RDONLY):
        time.sleep(0.2)
        server.sh("rm -r dir; mkdir dir; echo new > dir/file")
        assert (mnt / "dir/file").read_text() == "new\n"


@pytest.mark.parametrize("change", ["printf 12345678 > log", "printf 1 > log"])
def test_an_append_goes_to_the_end_as_of_the_open(mount, server, change):
    mnt = mount(LONG)
    (mnt / "log").write_text("123")
    before = server.sh(f"{change}; cat log")
    with (mnt / "log").open("a") as log:
        log.write("+")
    assert server.sh("cat log") == before + "+"


def test_pages_survive_a_reopen_of_an_unchanged_file(mount, server):
    mnt = mount(LONG)
    server.write("file", noise(MIB))
    (mnt / "file").read_bytes()
    with events.recording(mnt, "rpc_done") as seen:
        assert_same((mnt / "file").read_bytes(), noise(MIB))
    assert seen.calls() and "READ" not in seen.calls()


def test_nocto_trusts_the_cache_at_an_open(mount, server):
    server.write("file", b"old bytes")
    mnt = mount(LONG + ",nocto")
    (mnt / "file").read_bytes()
    rewrite(server, "file", b"NEW bytes")
    assert (mnt / "file").read_bytes() == b"old bytes"


@pytest.mark.parametrize("options, is_fresh", [
    (LONG, False), ("noac,nobackchannel", True), (LONG + ",acregmax=0", True)])
def test_attributes_follow_the_ac_options(mount, server, options, is_fresh):
    mnt = mount(options)
    server.write("file", b"1")
    assert (mnt / "file").stat().st_size == 1
    server.write("file", b"22")
    assert (mnt / "file").stat().st_size == (2 if is_fresh else 1)


def test_an_open_file_sees_changes_once_its_attributes_expire(mount, server):
    server.write("file", b"old bytes")
    with descriptor(mount("actimeo=1,nobackchannel") / "file", os.O_RDONLY) as fd:
        assert os.pread(fd, 100, 0) == b"old bytes"
        rewrite(server, "file", b"NEW bytes")
        programs.eventually(lambda: os.pread(fd, 100, 0) == b"NEW bytes")


@pytest.mark.parametrize("cache, sees_new, sees_gone", [
    ("all", False, False), ("pos", True, False), ("none", True, True)])
def test_names_follow_lookupcache(mount, server, cache, sees_new, sees_gone):
    mnt = mount(f"{LONG},lookupcache={cache}")
    server.write("gone", b"")
    assert (mnt / "gone").exists() and not (mnt / "new").exists()
    time.sleep(0.02)
    server.sh("mv gone new")
    assert (not (mnt / "gone").exists(), (mnt / "new").exists()) == (sees_gone, sees_new)
    # A listing shows that the directory has changed, which ends the trust in its names.
    assert os.listdir(mnt) == ["new"]
    programs.eventually(lambda: (mnt / "new").exists() and not (mnt / "gone").exists())


def test_a_cached_name_never_fails_an_exclusive_create(mount, server):
    mnt = mount(LONG)
    for mode in (0o755, 0o700):
        (mnt / f"{mode}").mkdir(mode)
        (mnt / f"{mode}/lock").mkdir()
        (mnt / f"{mode}/file").touch()
        server.sh(f"rmdir {mode}/lock; rm {mode}/file")
        (mnt / f"{mode}/lock").mkdir()
        (mnt / f"{mode}/file").touch(exist_ok=False)
        assert server.sh(f"ls {mode}") == "file\nlock\n"


def test_a_stale_handle_is_looked_up_again(mount, server):
    mnt = mount(LONG)
    server.sh("mkdir dir")
    assert os.listdir(mnt / "dir") == []
    server.sh("mkdir other; rmdir dir; mv other dir; touch dir/file")
    assert os.listdir(mnt / "dir") == ["file"]


def test_inode_numbers_are_the_same_on_every_mount(mount, server):
    number = int(server.sh("touch file; stat -c %i file"))
    assert [(mount() / "file").stat().st_ino for _ in range(2)] == [number, number]
    assert [entry.inode() for entry in os.scandir(mount("nordirplus"))] == [number]


def test_small_writes_are_gathered_and_committed_unasked(mount, server):
    mnt = mount(LONG)
    with descriptor(mnt / "file", os.O_WRONLY | os.O_CREAT) as fd, events.recording(mnt, "rpc_done") as seen:
        for _ in range(500):
            os.write(fd, b"0123456789")
        programs.eventually(lambda: len(server.read("file")) == 5000)
    assert seen.calls().count("WRITE") < 10


def test_fsync_and_close_end_with_stable_data(mount):
    mnt = mount(LONG)
    with events.recording(mnt, "rpc_done") as seen, descriptor(mnt / "file", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, noise(3 * MIB))
        os.fsync(fd)
        os.statvfs(mnt)
        os.write(fd, noise(3 * MIB))
    steps = [name for name in seen.calls() if name in ("WRITE", "COMMIT")]
    assert steps.count("COMMIT") >= 2 and steps[-1] == "COMMIT"


@pytest.mark.place("ganesha")
def test_a_listing_spares_the_lookups_of_its_names(mount, server):
    server.sh("mkdir few many; seq 300 | (cd few; xargs touch); seq 6000 | (cd many; xargs touch)")
    mnt = mount()

    def lookups(*command):
        with events.recording(mnt, "rpc_done") as seen:
            programs.run(*command)
        return seen.procedures().count("LOOKUP")

    assert lookups("rm", "-r", mnt / "few") < 10
    assert lookups("ls", "-l", mnt / "many") < 2000
    # A long listing holds its details back until someone wants them.
    mnt = mount()
    os.listdir(mnt / "many")
    with events.recording(mnt, "fuse_done") as seen:
        programs.run("stat", *(mnt / f"many/{number}" for number in range(1, 101)))
    assert len(seen) > 50

"""One mount that serves several users, and mounts made by users themselves."""
import errno
import mmap
import os
import signal
import subprocess

import pytest

from support import library, mounts, programs
from support.checks import as_user, descriptor, fails_with, outcome

pytestmark = pytest.mark.only(fabric="rxe tcp", version="3 4.2")
ALICE, BOB, TEAM = 1001, 1002, 2000


def test_each_call_carries_its_callers_ids_and_groups(mnt, server):
    server.sh(f"mkdir -m 770 team; chgrp {TEAM} team")
    as_user(ALICE, lambda: (mnt / "team/file").write_text("from alice"), groups=[5, TEAM])
    assert server.sh("stat -c %u:%g team/file") == f"{ALICE}:{ALICE}\n"
    assert as_user(BOB, lambda: (mnt / "team/file").read_text(), groups=[TEAM]) == "from alice"
    rights = as_user(BOB, lambda: [os.access(mnt / "team/file", how) for how in (os.R_OK, os.W_OK)], groups=[TEAM])
    assert rights == [True, False]
    with fails_with(errno.EPERM):
        as_user(BOB, lambda: os.chmod(mnt / "team/file", 0o666), groups=[TEAM])


@pytest.mark.only(fabric="tcp", version="4.2")
def test_a_call_carries_the_first_16_groups(mnt, connect, server):
    groups = range(TEAM, TEAM + 40)
    names = [str(groups[index]) for index in (0, 15, 16, 39)]
    server.sh(f"for group in {' '.join(names)}; do touch $group; chgrp $group $group; chmod 640 $group; done")

    def read_each():
        with connect() as client:
            return [[outcome(lambda: read(name)) for name in names]
                    for read in (lambda name: (mnt / name).read_bytes(), client.get)]

    library.loaded()
    assert as_user(BOB, read_each, groups) == [["done", "done", "EACCES", "EACCES"]] * 2
    assert as_user(BOB, read_each, groups[16:]) == [["EACCES", "EACCES", "done", "EACCES"]] * 2


def test_no_cache_gives_away_a_private_file_or_directory(mount, server):
    mnt = mount("actimeo=600")
    server.sh(f"mkdir -p private/sub; echo a > private/sub/open; echo b > secret; chown -R {ALICE} private secret; "
              "chmod 700 private; chmod 600 secret")
    for path in (mnt / "secret", mnt / "private/sub/open"):
        assert as_user(ALICE, lambda: path.read_text() + path.read_text())
        with fails_with(errno.EACCES):
            as_user(BOB, path.read_text)
    for action in ((mnt / "private/sub").stat, (mnt / "private/absent").stat, lambda: os.listdir(mnt / "private")):
        with fails_with(errno.EACCES):
            as_user(BOB, action)


def test_closing_a_directory_closes_the_names_cached_in_it(mount, server):
    mnt = mount("actimeo=600")
    server.sh("mkdir dir; echo a > dir/file")
    assert as_user(BOB, (mnt / "dir/file").read_text) == "a\n"
    os.chmod(mnt / "dir", 0o700)
    with fails_with(errno.EACCES):
        as_user(BOB, (mnt / "dir/file").read_text)


@pytest.mark.place("guest")
def test_an_acl_on_a_directory_that_everyone_else_may_search(mount, server):
    mnt = mount("actimeo=600")
    server.sh(f"mkdir -p dir/sub; echo a > dir/sub/file; setfacl -m u:{BOB}:--- dir")
    assert as_user(ALICE, (mnt / "dir/sub/file").read_text) == "a\n"
    with fails_with(errno.EACCES):
        as_user(BOB, (mnt / "dir/sub/file").read_text)


def test_a_file_that_may_only_be_executed(mnt, server):
    server.sh("cp /bin/true run; chmod 711 run; cp /bin/true read; chmod 744 read")
    assert as_user(BOB, lambda: subprocess.call([mnt / "run"])) == 0
    for action in ((mnt / "run").read_bytes, lambda: subprocess.call([mnt / "read"])):
        with fails_with(errno.EACCES):
            as_user(BOB, action)


def test_an_open_file_keeps_its_openers_rights(mnt, server):
    with descriptor(mnt / "file", os.O_RDWR | os.O_CREAT, 0o600) as fd:
        as_user(BOB, lambda: os.write(fd, b"through root's descriptor") and os.fsync(fd))
    assert server.read("file") == b"through root's descriptor"


def test_a_new_read_only_file_can_be_written(mnt, server):
    def write():
        with descriptor(mnt / "file", os.O_RDWR | os.O_CREAT, 0o444) as fd:
            os.write(fd, b"data")
            os.ftruncate(fd, 3)
    as_user(ALICE, write)
    assert server.read("file") == b"dat"


@pytest.mark.place("guest")
def test_writing_to_anothers_setuid_file_clears_the_bit(mnt, server):
    server.sh("echo a > file; chmod 4777 file")

    def append():
        with descriptor(mnt / "file", os.O_WRONLY | os.O_APPEND) as fd:
            os.write(fd, b"b")
    as_user(BOB, append)
    assert server.sh("stat -c %a file; cat file") == "777\na\nb"


@pytest.mark.place("guest")
def test_mmap_as_a_user_on_a_root_squashed_export(mount, machine):
    path = mount(path="/exports/squashed") / "mapped"

    def write():
        with descriptor(path, os.O_RDWR | os.O_CREAT, 0o600) as fd:
            os.ftruncate(fd, 8192)
            mapping = mmap.mmap(fd, 8192)
        mapping[5000:5005] = b"hello"
        mapping.close()
    as_user(ALICE, write)
    programs.eventually(lambda: machine.read("/exports/squashed/mapped")[5000:5005] == b"hello")
    with fails_with(errno.EACCES):
        path.read_bytes()
    as_user(ALICE, path.unlink)


def test_setuid_and_devices_are_off_unless_asked_for(mount):
    assert {"nosuid", "nodev"} <= set(mounts.table_entry(mount())[2])
    assert {"nosuid", "nodev", "noexec"} & set(mounts.table_entry(mount("suid,dev,noexec"))[2]) == {"noexec"}


@pytest.mark.place("guest")
def test_a_user_mounts_for_themselves(route, server, mountpoint, machine):
    nobody, helper = 65534, "/run/mount.nfsrdma-fuse"
    # The build folder may be where that user cannot reach it.
    machine.sh(f"install {programs.mount_helper} {helper}; chown {nobody} {mountpoint}")
    as_user(nobody, lambda: programs.run(helper, route.source(server.export), mountpoint, "-o", route.options()))
    as_user(nobody, lambda: programs.run("cp", "/bin/true", mountpoint))
    assert server.sh("cmp true /bin/true; stat -c %u true") == f"{nobody}\n"
    with fails_with(errno.EACCES):
        as_user(BOB, lambda: os.listdir(mountpoint))
    as_user(nobody, lambda: programs.run("fusermount3", "-u", mountpoint))
    assert mounts.table_entry(mountpoint) is None


@pytest.mark.place("guest")
@pytest.mark.only(version="3")
@pytest.mark.parametrize("is_busy", [False, True])
def test_a_signal_unmounts_a_users_own_mount_only_if_it_is_idle(route, server, mountpoint, machine, is_busy):
    nobody, helper = 65534, "/run/mount.nfsrdma-fuse"
    machine.sh(f"install {programs.mount_helper} {helper}; chown {nobody} {mountpoint}")
    as_user(nobody, lambda: programs.run(helper, route.source(server.export), mountpoint, "-o", route.options()))
    daemon = mounts.daemon_of(mountpoint)

    def end_it():
        os.chdir(mountpoint if is_busy else "/")
        os.kill(daemon, signal.SIGTERM)
        programs.eventually(lambda: mounts.has_ended(daemon))
    as_user(nobody, end_it)
    assert bool(mounts.table_entry(mountpoint)) == is_busy

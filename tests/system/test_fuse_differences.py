"""The results that docs/semantics.md gives where FUSE makes the mount differ from the kernel's client."""
import ctypes
import errno
import os

import pytest

from support import mounts
from support.checks import as_user, checked, descriptor, fails_with, in_child, libc, outcome

pytestmark = pytest.mark.only(fabric="tcp", version="4.2")
BOB = 1002
AT_FDCWD, AT_STATX_DONT_SYNC, STATX_SIZE, IN_MODIFY = -100, 0x4000, 0x200, 2


@pytest.fixture
def mnt(mount):
    return mount("actimeo=600,nobackchannel")


def for_bob(*actions):
    return as_user(BOB, lambda: [outcome(action) for action in actions])


def opening(path, flags):
    return lambda: os.close(os.open(path, flags | os.O_NONBLOCK))


def watching(path):
    return lambda: checked(libc.inotify_add_watch(checked(libc.inotify_init()), bytes(path), IN_MODIFY))


def test_a_refused_watch_on_anothers_working_directory_gives_enomem(mnt, server):
    server.sh("mkdir -p home/work home/other; chmod 700 home")
    work, other = mnt / "home/work", mnt / "home/other"

    def work_there():
        os.chdir(work)
        other.stat()
        return in_child(lambda: os.chdir("/") or for_bob(watching(work), watching(other))), os.getcwd()

    assert in_child(work_there) == (["ENOMEM", "EACCES"], str(work))


def test_anyone_may_watch_a_name_that_the_kernel_has(mnt, server):
    server.sh("touch private; chmod 600 private")
    (mnt / "private").stat()
    assert for_bob(watching(mnt / "private"), (mnt / "private").read_bytes) == ["done", "EACCES"]


def test_a_statx_that_does_not_sync_needs_no_daemon(mount, server):
    server.sh("touch file")
    path = mount("actimeo=600,noacl") / "file"
    path.stat()
    with mounts.stopped(path.parent):
        assert for_bob(lambda: checked(libc.statx(AT_FDCWD, bytes(path), AT_STATX_DONT_SYNC, STATX_SIZE,
                                                  ctypes.create_string_buffer(256)))) == ["done"]


def test_dots_lead_through_a_directory_that_may_not_be_searched(mnt, server):
    server.sh("mkdir -m 700 closed; touch file closed/file")
    paths = [f"{mnt}/closed/{rest}" for rest in (".", "../file", "file")]
    assert for_bob(*(opening(path, os.O_PATH) for path in paths)) == ["done", "done", "EACCES"]


def test_a_path_descriptor_is_no_way_into_a_directory_that_was_closed_since(mnt, server):
    server.sh("mkdir -p top/sub; touch top/sub/file")

    def open_below(flags):
        (mnt / "top").chmod(0o755)
        with descriptor(mnt / "top/sub", flags) as fd:
            (mnt / "top").chmod(0o700)
            return for_bob(lambda: os.open("file", os.O_RDONLY, dir_fd=fd))

    assert open_below(os.O_PATH) + open_below(os.O_RDONLY) == ["EACCES", "done"]


def test_the_kernels_own_refusal_comes_before_the_servers(mnt, server):
    server.sh("mkdir -p roots/dir; touch roots/file private; chmod 600 private; mkdir -m 700 closed")
    folder, file = mnt / "roots/dir", mnt / "roots/file"
    assert for_bob(folder.unlink, file.rmdir, folder.rmdir, file.unlink) == ["EISDIR", "ENOTDIR", "EACCES", "EACCES"]
    assert for_bob(*(opening(mnt / "private", flags) for flags in (os.O_NOATIME, 0))) == ["EPERM", "EACCES"]
    assert for_bob(*(opening(f"{mnt}/closed/{name}", os.O_CREAT) for name in ("new/", "new"))) == ["EISDIR", "EACCES"]


def test_o_path_of_a_fifo_needs_the_right_to_use_it(mnt, server):
    server.sh("mkfifo -m 644 readable; mkfifo -m 666 usable")
    assert for_bob(*(opening(mnt / name, os.O_PATH) for name in ("readable", "usable"))) == ["EACCES", "done"]


def test_a_held_fifo_opens_through_proc_with_no_new_check(mnt, server):
    server.sh("mkfifo -m 600 fifo")
    with descriptor(mnt / "fifo", os.O_RDWR) as fd:
        assert for_bob(opening(f"/proc/self/fd/{fd}", os.O_RDWR), opening(mnt / "fifo", os.O_RDWR)) == [
            "done", "EACCES"]


def test_a_removed_file_that_only_o_path_holds_cannot_be_opened_or_changed(mnt, server):
    server.sh("mkdir dir; touch dir/file")
    with descriptor(mnt / "dir/file", os.O_PATH) as fd:
        held = f"/proc/self/fd/{fd}"
        actions = opening(held, os.O_RDONLY), lambda: os.chmod(held, 0o600), lambda: os.stat(held)
        assert [outcome(action) for action in actions] == ["done"] * 3
        (mnt / "dir/file").unlink()
        (mnt / "dir").rmdir()
        assert [outcome(action) == "done" for action in actions] == [False, False, True]


def test_a_removed_file_that_is_open_has_no_links_and_gets_none(mnt, server):
    with descriptor(mnt / "file", os.O_RDWR | os.O_CREAT) as fd, descriptor("/proc/self/fd", os.O_RDONLY) as held:
        os.link(str(fd), mnt / "twin", src_dir_fd=held)
        for name in ("twin", "file"):
            (mnt / name).unlink()
        assert os.fstat(fd).st_nlink == 0 and server.sh("ls -A").startswith(".nfs")
        with fails_with(errno.ENOENT):
            os.link(str(fd), mnt / "again", src_dir_fd=held)

"""Who hears of written data that the server refused, and when written data reaches it."""
import contextlib
import errno
import mmap
import os
import pathlib
import subprocess

import pytest

from support import programs
from support.checks import KIB, descriptor, fails_with, in_child, noise, outcome

pytestmark = pytest.mark.only(fabric="rxe tcp", version="3 4.2")
in_guest = pytest.mark.place("guest")
once = pytest.mark.only(fabric="tcp", version="3")
SMALL = "/exports/small"
DATA = noise(200 * KIB)
AS_A_USER = "uid=1001,gid=1001"


@pytest.fixture
def full_disk(machine):
    @contextlib.contextmanager
    def for_a_while():
        machine.sh(f"cat /dev/zero > {SMALL}/ballast || true")
        try:
            yield
        finally:
            machine.sh(f"rm {SMALL}/ballast")

    machine.write(f"{SMALL}/file", b"")
    yield for_a_while
    machine.sh(f"rm -f {SMALL}/*")


@pytest.fixture
def path(mount, full_disk):
    return mount(path=SMALL) / "file"


def lose_a_write(mnt, server, name):
    """NFSv3 checks the right to write at each WRITE. No fsync reports the loss."""
    real = pathlib.Path(server.path, name)
    real.touch()
    real.chmod(0o666)
    with fails_with(errno.EACCES), descriptor(mnt / name, os.O_WRONLY) as fd:
        real.chmod(0o644)
        os.write(fd, b"refused")
    real.chmod(0o666)


def sync_after_a_new_open(path):
    with descriptor(path, os.O_RDONLY) as fd:
        return outcome(lambda: os.fsync(fd))


@in_guest
def test_only_an_fsync_consumes_an_error(path, full_disk):
    with descriptor(path, os.O_WRONLY) as fd, descriptor(path, os.O_WRONLY) as other:
        with full_disk():
            os.write(fd, DATA)
            subprocess.run(["true"], close_fds=False)
            with fails_with(errno.ENOSPC):
                os.close(os.dup(fd))
        with fails_with(errno.ENOSPC):
            os.write(fd, b"x")
        os.write(other, b"nothing to do with it")
        for each in (fd, other):
            with fails_with(errno.ENOSPC):
                os.fsync(each)
            os.fsync(each)
    assert path.read_bytes() == b"nothing to do with it"


@in_guest
def test_an_error_that_nobody_saw_reaches_the_next_opener(path, full_disk):
    with full_disk():
        programs.attempt("sh", "-c", f"exec 3>>{path}; printf %5000s x >&3; kill -9 $$")
    with fails_with(errno.ENOSPC), path.open("ab") as log:
        log.write(b"one ")
    with path.open("ab") as log:
        log.write(b"two")
    with descriptor(path, os.O_RDONLY) as fd, fails_with(errno.ENOSPC):
        os.fsync(fd)
    with descriptor(path, os.O_WRONLY) as fd:
        os.fsync(fd)
    assert path.read_bytes() == b"one two"


@once
def test_emptying_a_file_ends_the_reports_to_later_opens(mount, server):
    mnt = mount(AS_A_USER)
    for name in ("left", "cut", "emptied", "reopened"):
        lose_a_write(mnt, server, name)
    os.truncate(mnt / "cut", 1)
    os.truncate(mnt / "emptied", 0)
    os.close(os.open(mnt / "reopened", os.O_WRONLY | os.O_TRUNC))
    assert {path.name: sync_after_a_new_open(path) for path in mnt.iterdir()} == {
        "left": "EACCES", "cut": "EACCES", "emptied": "done", "reopened": "done"}


@once
def test_unreported_losses_are_kept_for_the_latest_4096_files(mount, server):
    mnt = mount(AS_A_USER + ",lookupcache=pos")
    for number in range(4097):
        lose_a_write(mnt, server, str(number))
    assert [sync_after_a_new_open(mnt / name) for name in ("0", "1", "4096")] == ["done", "EACCES", "EACCES"]


@once
@pytest.mark.parametrize("syncs", [0, 2])
def test_the_library_reports_a_loss_until_the_close_which_counts_as_a_sync(connect, server, syncs):
    server.sh("touch file; chmod 666 file")
    client = connect(AS_A_USER + ",gather")
    file = client.open("file", os.O_WRONLY)
    server.sh("chmod 644 file")
    file.write(b"refused")
    assert [outcome(step) for step in [file.fsync] * syncs + [file.close]] == ["EACCES"] * (syncs + 1)
    server.sh("chmod 666 file")
    with client.open("file", os.O_WRONLY) as later:
        later.fsync()


@in_guest
@pytest.mark.parametrize("how", ["write", "mapping"])
def test_refused_bytes_are_not_read_back(path, full_disk, how):
    os.truncate(path, len(DATA))
    with descriptor(path, os.O_RDWR) as fd, mmap.mmap(fd, len(DATA)) as mapping:
        assert os.pread(fd, len(DATA), 0) == bytes(len(DATA))
        with full_disk(), fails_with(errno.ENOSPC):
            os.write(fd, DATA) if how == "write" else mapping.write(DATA)
            os.fsync(fd)
        assert os.pread(fd, len(DATA), 0) == mapping[:] == bytes(len(DATA))


@in_guest
def test_an_append_after_a_refused_one_leaves_no_hole(path, full_disk):
    with descriptor(path, os.O_WRONLY | os.O_APPEND) as fd:
        with full_disk(), fails_with(errno.ENOSPC):
            os.write(fd, DATA)
            os.fsync(fd)
        os.write(fd, b"record")
        assert os.fstat(fd).st_size == 6
    assert path.read_bytes() == b"record"


@in_guest
@pytest.mark.only(version="3")
def test_a_user_who_loses_the_right_to_write_costs_another_nothing(mnt, server):
    server.sh("touch file; chmod 666 file")

    def lose_the_right():
        with descriptor(mnt / "file", os.O_WRONLY) as fd:
            os.seteuid(0)
            server.sh("chmod 644 file")
            os.write(fd, b"refused")
            os.pwrite(owners, b"kept", 7)

    with descriptor(mnt / "file", os.O_WRONLY) as owners:
        with fails_with(errno.EACCES):
            in_child(lambda: os.seteuid(1001) or lose_the_right())
        os.write(owners, b"written")
        with fails_with(errno.EACCES):
            os.fsync(owners)
    assert server.read("file") == b"writtenkept"


@in_guest
def test_a_write_by_the_library_fails_by_itself(connect, full_disk, machine):
    with connect(path=SMALL).open("file", os.O_WRONLY) as file:
        with full_disk(), fails_with(errno.ENOSPC):
            file.write(DATA)
        file.write(DATA)
        file.fsync()
    assert machine.read(f"{SMALL}/file") == DATA


@in_guest
@pytest.mark.parametrize("publish", ["rename", "link"])
def test_gathered_data_that_was_lost_is_not_published(connect, full_disk, machine, publish):
    client = connect("gather", path=SMALL)
    with fails_with(errno.ENOSPC), client.open("file", os.O_WRONLY) as file:
        with full_disk():
            file.write(DATA)
            with fails_with(errno.ENOSPC, "lost"):
                getattr(client, publish)("file", "latest")
    assert machine.sh(f"ls {SMALL}") == "file\n"


@pytest.mark.parametrize("options", ["", "gather"])
@pytest.mark.parametrize("publish, old, new", [
    ("rename", "dir/new", "latest"), ("link", "dir/new", "latest"), ("rename", "dir", "done")])
def test_a_new_name_shows_what_was_written_before_it(connect, server, options, publish, old, new):
    client = connect(options)
    client.mkdir("dir", 0o755)
    with client.create("dir/new") as file:
        file.write(b"checkpoint")
        getattr(client, publish)(old, new)
        assert server.read("done/new" if new == "done" else new) == b"checkpoint"


@once
@pytest.mark.parametrize("publish", [os.rename, os.link])
def test_a_new_name_on_a_mount_shows_what_was_written_before_it(mnt, server, publish):
    with descriptor(mnt / "new", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"checkpoint")
        publish(mnt / "new", mnt / "latest")
        assert server.read("latest") == b"checkpoint"


@once
def test_a_write_by_the_library_outlives_its_program(connect, server):
    in_child(lambda: connect().create("file").write(b"acknowledged"))
    assert server.read("file") == b"acknowledged"


def test_nogather_makes_a_mounts_writes_wait_for_the_server(mount, server):
    with descriptor(mount("nogather") / "file", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"there")
        assert server.read("file") == b"there"

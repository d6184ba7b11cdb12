"""Who hears of written data that the server refused, and when written data reaches it."""
import contextlib
import errno
import mmap
import os
import subprocess

import pytest

from support import programs
from support.checks import KIB, descriptor, fails_with, in_child, noise

pytestmark = pytest.mark.only(fabric="rxe tcp", version="3 4.2")
in_guest = pytest.mark.place("guest")
SMALL = "/exports/small"
DATA = noise(200 * KIB)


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


@pytest.mark.only(fabric="tcp", version="3")
def test_a_write_by_the_library_outlives_its_program(connect, server):
    in_child(lambda: connect().create("file").write(b"acknowledged"))
    assert server.read("file") == b"acknowledged"


def test_nogather_makes_a_mounts_writes_wait_for_the_server(mount, server):
    with descriptor(mount("nogather") / "file", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"there")
        assert server.read("file") == b"there"

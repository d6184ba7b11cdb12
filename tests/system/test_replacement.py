"""An open file stays usable when it loses its name, and an open finds the old file or the new."""
import concurrent.futures
import errno
import functools
import itertools
import mmap
import os

import pytest

from support import mounts, programs
from support.checks import as_user, beside, descriptor, fails_with
from support.record_relay import RecordRelay

pytestmark = pytest.mark.only(fabric="rxe tcp", version="3 4.2")
RENAME = 14
CONTENTS = b"whole" * 1000


@pytest.fixture
def rounds(route):
    return 150 if route.fabric == "tcp" else 25


def read_mapped(path):
    """Through the kernel, so that a page which cannot be read gives EFAULT and no SIGBUS."""
    with descriptor(path, os.O_RDONLY) as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping, \
            open(os.memfd_create("copy"), "r+b", 0) as copy:
        copy.write(mapping)
        return os.pread(copy.fileno(), len(mapping), 0)


def test_readers_on_a_mount_outlast_replacements(mnt, server, rounds):
    def replace(name):
        for _ in range(rounds):
            (mnt / name).write_bytes(CONTENTS)
            os.rename(mnt / name, mnt / "file")

    def check(look, expected):
        assert look() == expected

    (mnt / "file").write_bytes(CONTENTS)
    looks = [((mnt / "file").read_bytes, CONTENTS), (lambda: read_mapped(mnt / "file"), CONTENTS),
             (lambda: (mnt / "file").stat().st_size, len(CONTENTS))]
    beside([functools.partial(check, *look) for look in looks], [functools.partial(replace, name) for name in "ab"])
    assert os.listdir(mnt) == ["file"]


@pytest.mark.only(fabric="tcp", version="3")
def test_an_open_whose_check_overtakes_a_rename_gets_the_new_file(mount, server):
    server.sh("printf old > file; printf new > next")
    # The server goes on opening a removed file for as long as anything there holds it.
    with RecordRelay(2049).listen() as relay, descriptor(f"{server.path}/file", os.O_RDONLY):
        mnt = mount(f"port={relay.port},actimeo=600")
        relay.let_next_be_overtaken(RENAME)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            renaming = pool.submit(os.rename, mnt / "next", mnt / "file")
            programs.eventually(lambda: relay.xids(RENAME))
            assert (mnt / "file").read_bytes() == b"new"
            renaming.result()
        assert mounts.unmount(mnt)


def test_a_link_that_is_replaced_can_always_be_followed(mnt, server, rounds):
    def replace():
        for number in range(rounds):
            os.symlink("ab"[number % 2], mnt / "new")
            os.rename(mnt / "new", mnt / "current")

    def follow():
        assert (mnt / "current").read_text() in ("a", "b")

    server.sh("printf a > a; printf b > b; ln -s a current")
    beside([follow, follow], [replace])


def test_readers_in_the_library_outlast_replacements(client, rounds):
    def replace(name):
        for _ in range(rounds):
            client.put(name, CONTENTS)
            client.rename(name, "file")

    def read():
        assert client.get("file") == CONTENTS

    client.put("file", CONTENTS)
    beside([read, read], [functools.partial(replace, name) for name in "ab"])
    assert client.listdir("/") == [("file", len(CONTENTS))]


@pytest.mark.parametrize("how, twins", itertools.product(["unlink", "rename over"], [0, 1]))
def test_a_file_that_the_library_has_open_outlives_its_names(client, server, how, twins):
    with client.create("file") as file:
        file.write(b"before")
        if twins:
            client.link("file", "twin")
            client.unlink("twin")
        if how == "rename over":
            client.put("new", b"new")
            client.rename("new", "file")
            assert client.get("file") == b"new"
        client.unlink("file")
        file.write(b" and after", 6)
        assert file.read(100) == b"before and after"
        [hidden] = server.sh("ls -A").split()
        with fails_with(errno.EBUSY):
            client.unlink(hidden)
    assert server.sh("ls -A") == ""


def test_a_file_outlives_another_clients_removal_of_its_other_name(mnt, client, server):
    server.sh("for name in a b; do printf kept > $name; ln $name $name.twin; done")
    with descriptor(mnt / "a", os.O_RDONLY) as fd, client.open("b") as file:
        os.unlink(mnt / "a")
        client.unlink("b")
        server.sh("rm *.twin")
        assert os.pread(fd, 9, 0) == file.read(9) == b"kept"


def test_a_name_that_is_not_the_open_one_goes_at_once(mnt, server):
    server.sh("mkdir dir; touch file; ln file dir/twin")
    with descriptor(mnt / "file", os.O_RDONLY):
        os.unlink(mnt / "dir/twin")
        os.rmdir(mnt / "dir")
        assert server.sh("ls -A") == "file\n"


def test_a_rename_that_a_sticky_directory_refuses_hides_nothing(mnt, server):
    server.sh("chmod 1777 .; touch theirs mine; chmod 666 theirs; chown 1001 theirs; chown 1002 mine")
    with descriptor(mnt / "theirs", os.O_RDONLY), pytest.raises(PermissionError):
        as_user(1002, lambda: os.rename(mnt / "mine", mnt / "theirs"))
    assert server.sh("ls -A") == "mine\ntheirs\n"


def test_a_rename_that_fails_hides_nothing(client, server):
    client.mkdir("dir", 0o755)
    with client.create("file"):
        client.rename("file", "file")
        for source in ("absent", "dir"):
            with pytest.raises(OSError):
                client.rename(source, "file")
        assert server.sh("ls -A") == "dir\nfile\n"

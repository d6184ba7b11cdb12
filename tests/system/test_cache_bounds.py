"""How much the mount keeps of listings and written files, and for how long."""
import os
import pathlib
import time

import pytest

from support import events
from support.checks import KIB, assert_same, descriptor, noise

pytestmark = pytest.mark.only(fabric="tcp", version="3")
LONG = "actimeo=600"
TIME_TO_REST = 2.1
LARGEST = 128 * KIB


def calls_during(mnt, action, procedure):
    with events.recording(mnt, "rpc_done") as seen:
        action()
    return sum(name.startswith(procedure) for name in seen.calls())


def write_in_one_call(path, size):
    with descriptor(path, os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, noise(size))


def is_read_from_the_server(path, size):
    return calls_during(path.parent, lambda: assert_same(path.read_bytes(), noise(size)), "READ") > 0


def test_a_written_file_is_kept_up_to_128_kib(mount):
    mnt = mount(LONG)
    for size in (LARGEST, LARGEST + 1):
        assert calls_during(mnt, lambda: write_in_one_call(mnt / str(size), size), "WRITE") == 1
        assert is_read_from_the_server(mnt / str(size), size) == (size > LARGEST)


def test_written_files_and_listings_share_16_mib(mount, server):
    server.sh("mkdir listed written; touch listed/file")
    time.sleep(TIME_TO_REST)
    mnt = mount(LONG)

    def listing_calls():
        return calls_during(mnt, lambda: os.listdir(mnt / "listed"), "READDIR")

    def write(numbers):
        for number in numbers:
            write_in_one_call(mnt / f"written/{number}", LARGEST)

    assert listing_calls() == 1
    write(range(120))
    assert listing_calls() == 0
    write(range(120, 130))
    assert listing_calls() == 1
    assert [calls_during(mnt, (mnt / f"written/{number}").read_bytes, "READ") > 0 for number in (0, 10, 129)] == [
        True, False, False]


def test_a_directorys_first_4096_names_are_listed_from_the_cache(mount, server):
    sizes = {"fits": 4096, "longer": 8192}
    pathlib.Path(server.path, "file").touch()
    for name, size in sizes.items():
        os.mkdir(f"{server.path}/{name}")
        for number in range(size):
            os.link(f"{server.path}/file", f"{server.path}/{name}/{number}")
    time.sleep(TIME_TO_REST)
    mnt = mount(LONG)

    def listing_calls(name):
        names = []
        calls = calls_during(mnt, lambda: names.extend(os.listdir(mnt / name)), "READDIR")
        assert sorted(map(int, names)) == list(range(sizes[name]))
        return calls

    assert listing_calls("fits") > 0 == listing_calls("fits")
    assert listing_calls("longer") > listing_calls("longer") > 0


def test_a_listing_answers_stat_for_no_more_than_3_seconds(mount, server):
    server.sh("mkdir dir; cd dir; seq 100 | xargs touch")
    mnt = mount(LONG)
    for number in range(1, 91):
        (mnt / f"dir/{number}").stat()
    server.write("dir/100", b"grown")
    time.sleep(3)
    assert (mnt / "dir/100").stat().st_size == 5


def test_the_library_keeps_no_names_attributes_or_data(connect, server):
    client = connect(LONG)
    server.write("file", b"old")
    with client.open("file") as file:
        assert (client.listdir("/"), file.fstat().size, file.read(9)) == ([("file", 3)], 3, b"old")
        server.sh("printf newer > file; mv file moved")
        assert (client.listdir("/"), file.fstat().size, file.read(9)) == ([("moved", 5)], 5, b"newer")
        with pytest.raises(FileNotFoundError):
            client.stat("file")

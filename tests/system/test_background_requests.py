"""What the kernel sends with nobody waiting for it: read-ahead, a mapping's pages, and a closed file's release."""
import fcntl
import mmap
import os
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from support import aio, locks, mounts, programs
from support.checks import MIB, descriptor, in_child
from support.rdma_relay import relay_fixture  # noqa: F401
from support.record_relay import RecordRelay

PAGE = mmap.PAGESIZE
WRITE = 7
# Long enough for what should not happen to show.
A_WHILE = 0.3
LOCKS = {"flock": lambda fd: fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB) is None,
         "ofd": lambda fd: locks.ofd(fd, fcntl.F_WRLCK)}


@pytest.mark.place("ganesha")
@pytest.mark.only(fabric="tcp", version="4.2")
@pytest.mark.parametrize("kind", LOCKS)
@pytest.mark.parametrize("is_opened_later", [False, True])
def test_a_lock_follows_the_release_of_a_file_that_was_closed_during_read_ahead(relay, mount, server, kind,
                                                                                is_opened_later):
    """A later open tends to get the closed one's address in the kernel, and so its name as a lock's owner."""
    def close_and_lock_again(earlier):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        with descriptor(path, os.O_RDWR) as closed:
            assert LOCKS[kind](closed)
            relay.hold(procedure="READ")
            os.posix_fadvise(closed, 0, PAGE, os.POSIX_FADV_WILLNEED)
            relay.wait_for(lambda seen: seen.held)
        fd = os.open(path, os.O_RDWR) if is_opened_later else os.dup(earlier)
        return fd, LOCKS[kind](fd)

    server.write("file", bytes(PAGE))
    path = relay.mount() / "file"
    with descriptor(path, os.O_RDWR) as earlier, ThreadPoolExecutor() as pool:
        locking = pool.submit(close_and_lock_again, earlier)
        relay.wait_for(lambda seen: seen.held)
        wait([locking], A_WHILE)
        relay.mend()
        fd, is_granted = locking.result(60)
        try:
            os.pread(fd, 1, 0)
            assert is_granted and not locks.is_free(mount() / "file")
        finally:
            os.close(fd)


@pytest.mark.only(fabric="tcp", version="3")
def test_a_page_that_was_read_during_a_direct_write_does_not_outlast_it(route, server):
    """With AIO, even the newest kernels drop pages only as the write is submitted."""
    server.write("file", b"o" * PAGE)
    with RecordRelay(2049).listen() as relay, \
            mounts.ours(route.source(server.export), route.options(f"nolock,port={relay.port}")) as mnt, \
            descriptor(mnt / "file", os.O_RDONLY) as reader, descriptor(mnt / "file", os.O_RDWR | os.O_DIRECT) as fd, \
            mmap.mmap(reader, PAGE, prot=mmap.PROT_READ) as mapping:
        relay.let_next_be_overtaken(WRITE)
        with aio.writing(fd, b"n" * PAGE):
            programs.eventually(lambda: relay.xids(WRITE))
            os.posix_fadvise(reader, 0, PAGE, os.POSIX_FADV_WILLNEED)
        assert in_child(lambda: mapping[:3]) == b"nnn"  # a fault here would stop the relay's thread too


@pytest.mark.place("ganesha")
@pytest.mark.only(fabric="tcp", version="4.2")
def test_a_buffered_write_that_turns_direct_does_not_wait_for_its_own_page(relay, server):
    """Its second request has the new flag, while the kernel keeps the page that it fills in part locked."""
    size = MIB + 100
    with descriptor(relay.mount("sync") / "file", os.O_WRONLY | os.O_CREAT) as fd, ThreadPoolExecutor() as pool:
        relay.hold(procedure="WRITE")
        writing = pool.submit(os.pwrite, fd, b"x" * size, 0)
        relay.wait_for(lambda seen: seen.held)
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_DIRECT)
        relay.mend()
        assert writing.result(60) == size
    assert server.read("file") == b"x" * size


@pytest.mark.only(fabric="rxe", version="4.2")
@pytest.mark.parametrize("change", ["unlock", "time"])
def test_a_mappings_pages_come_first_though_the_kernel_has_queued_them(mount, server, change):
    """Each run of pages is a request, and the kernel hands over 128 at a time. The small cap slows their replies."""
    runs = 600
    server.sh(f"truncate -s {runs * 2 * PAGE} file")
    path = mount("maxdirty=128k,wsize=4k") / "file"
    with descriptor(path, os.O_RDWR) as fd, mmap.mmap(fd, runs * 2 * PAGE) as mapping:
        fcntl.flock(fd, fcntl.LOCK_EX)
        mapping[::2 * PAGE] = b"\1" * runs
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)  # starts the write-back, and does not wait
        if change == "unlock":
            fcntl.flock(fd, fcntl.LOCK_UN)
            assert server.read("file").count(1) == runs
        else:
            os.utime(path, (1000, 1000))
            os.fsync(fd)
            assert server.sh("stat -c %Y file").strip() == "1000"

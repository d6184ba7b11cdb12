"""No appended record is lost or misplaced, whoever else looks at the file."""
import functools
import os

import pytest

from support import locks, mounts, programs
from support.checks import beside, descriptor
from support.record_relay import RecordRelay

pytestmark = pytest.mark.only(fabric="rxe tcp", version="3 4.2")
RWF_NOAPPEND = 0x20
WAYS = {"O_APPEND": (os.O_APPEND, 0), "RWF_APPEND": (0, os.RWF_APPEND), "O_DIRECT": (os.O_APPEND | os.O_DIRECT, 0)}


def list_details(log):
    assert [entry.stat().st_ino for entry in os.scandir(log.parent)]


@pytest.mark.locks
@pytest.mark.parametrize("way", WAYS)
def test_locked_appends_from_two_mounts_outlast_bystanders(mount, server, route, way):
    open_flags, write_flags = WAYS[way]
    logs, count = [mount("nobackchannel") / "log" for _ in range(2)], 100 if route.fabric == "tcp" else 8
    server.write("log", b"")

    def append(who):
        with descriptor(logs[who % 2], os.O_WRONLY | open_flags) as fd:
            for number in range(count):
                with locks.holding(fd):
                    os.pwritev(fd, [b"%d:%d\n" % (who, number)], 0, write_flags)

    looks = [logs[0].stat, logs[1].stat, functools.partial(list_details, logs[0]), logs[1].read_bytes]
    beside(looks, [functools.partial(append, who) for who in range(4)])
    expected = [b"%d:%d" % (who, number) for who in range(4) for number in range(count)]
    assert sorted(server.read("log").splitlines()) == sorted(expected)


@pytest.mark.locks
@pytest.mark.parametrize("way", WAYS)
def test_a_locked_append_follows_a_log_that_has_grown_or_shrunk(mount, server, way):
    open_flags, write_flags = WAYS[way]
    server.write("log", b"first contents")
    with descriptor(mount("actimeo=600,nobackchannel") / "log", os.O_RDWR | open_flags) as fd:
        for contents in (b"contents that are longer", b"short", b""):
            os.pread(fd, 100, 0)
            server.write("log", contents)
            with locks.holding(fd):
                os.pwritev(fd, [b"+"], 0, write_flags)
            assert server.read("log") == os.pread(fd, 100, 0) == contents + b"+"


@pytest.mark.locks
@pytest.mark.only(fabric="tcp", version="4.2")
def test_a_lock_brings_the_size_although_another_descriptor_is_closed_meanwhile(route, server):
    """The third reply is to the daemon's own stat, and the kernel discards attributes that a write has overtaken."""
    def disturb(reply):
        if len(relay.calls) == third:
            other.close()
            os.pwrite(fd, b"S", 0)
        return reply

    server.write("log", b"first contents")
    with RecordRelay(2049).listen() as relay, \
            mounts.ours(route.source(server.export), route.options(f"port={relay.port},nobackchannel")) as mnt, \
            (mnt / "log").open("rb") as other, descriptor(mnt / "log", os.O_WRONLY) as fd:
        server.write("log", b"short")
        third, relay.rewrite_reply = len(relay.calls) + 3, disturb
        with locks.holding(fd):
            os.pwritev(fd, [b"+"], 0, os.RWF_APPEND)
    assert server.read("log") == b"Short+"


def test_appends_from_one_mount_outlast_changes_of_attributes(mnt, server, route):
    log, count = mnt / "log", 300 if route.fabric == "tcp" else 30
    log.touch()

    def append():
        for _ in range(count):
            with descriptor(log, os.O_WRONLY | os.O_APPEND) as fd:
                os.write(fd, b"record\n")

    def link():
        for number in range(count):
            os.link(log, mnt / f"twin{number}")

    beside([log.stat, functools.partial(log.chmod, 0o640)], [append, append, link])
    assert server.read("log") == b"record\n" * 2 * count


@pytest.mark.parametrize("flags", [0, os.O_DIRECT], ids=["buffered", "O_DIRECT"])
def test_a_log_that_is_emptied_beside_its_writer_gets_no_hole(mnt, server, route, flags):
    def empty():
        for _ in range(30 if route.fabric == "tcp" else 6):
            programs.eventually(lambda: server.read("log"))
            (mnt / "log").write_bytes(b"")
            assert server.read("log").replace(b"record\n", b"") == b""

    with descriptor(mnt / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND | flags) as fd:
        beside([lambda: os.write(fd, b"record\n") and os.fstat(fd)], [empty])


@pytest.mark.place("guest")
def test_a_write_with_rwf_noappend_stays_where_it_was_put(mnt, server):
    with descriptor(mnt / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        os.write(fd, b"header record")
        os.pwritev(fd, [b"HEADER"], 0, RWF_NOAPPEND)
    assert server.read("log") == b"HEADER record"

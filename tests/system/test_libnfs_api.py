"""Programs written against libnfs see the same through the drop-in, over RDMA, as through the real one."""
import os

import pytest

from support import libnfs, programs, rdma_relay
from support.rdma_relay import relay_fixture  # noqa: F401

pytest_plugins = ["support.libnfs"]
pytestmark = rdma_relay.THROUGH_RELAY
# Where a real libnfs is wrong: its line, then ours.
MENDED = {
    ("nfs:///a/b as 2: /a/b|-|-", "nfs:///a/b as 2: -|-|-"),
    ('nfs_open("/absent", O_RDONLY) = -34', 'nfs_open("/absent", O_RDONLY) = -2'),
    ("  created with mode 100666 and 4 bytes", "  created with mode 100666 and 0 bytes"),
    ("short readlink = 0", "short readlink = -36"),
    ("  seekdir strays", "  seekdir returns"),
    ("umount = -5", "umount = 0"),
}


def keep_promises(real, relay, route, server, *scenarios):
    done = libnfs.attempt(relay.options(), real.program("promises"), libnfs.url(route, server), *scenarios)
    assert (done.returncode, done.stdout.split()) == (0, list(scenarios)), done.stderr
    return done.stderr


@pytest.mark.parametrize("form", ["blocking", "async"])
def test_results_are_the_real_librarys(real, relay, route, server, form):
    server.sh("mkdir -m 755 real ours")
    expected = programs.run(real.program("transcript"), libnfs.url(route, server, "real"), form)
    assert not relay.statistics().executed
    found = libnfs.run(relay.options(), real.program("transcript"), libnfs.url(route, server, "ours"), form)
    assert len(expected.splitlines()) == len(found.splitlines()) > 150
    pairs = zip(expected.splitlines(), found.splitlines())
    assert [(theirs, ours) for theirs, ours in pairs if theirs != ours and (theirs, ours) not in MENDED] == []
    assert not {wrong for wrong, _ in MENDED} & set(found.splitlines())
    assert relay.statistics().executed["WRITE"] > 0
    server.sh("diff -r --no-dereference -x device real ours")


def test_operations_keep_their_order_and_their_data(real, relay, route, server):
    errors = keep_promises(real, relay, route, server, "close_with_writes_in_flight", "keep_order",
                           "truncate_between_writes", "sync_beside_a_stream",
                           "read_more_than_one_call_holds", "destroy_with_writes_in_flight",
                           "block_inside_a_callback", "share_among_threads", "mount_again")
    assert errors == ""


def test_a_write_that_has_completed_is_on_the_server(real, relay, route, server):
    assert keep_promises(real, relay, route, server, "append_in_turn", "exit_without_closing") == ""
    assert (server.read("appended"), server.read("left-open")) == (b"ABABAB", b"last words")


def test_identities_exports_and_refusals(real, relay, route, server):
    errors = keep_promises(real, relay, route, server, "act_as_another_user", "list_exports_on_a_raw_context",
                           "refuse")
    assert errors.count("\n") == 1 and "is not provided" in errors


@pytest.mark.locks
def test_locks(real, relay, route, server):
    keep_promises(real, relay, route, server, "lock")


@pytest.mark.only(version="3")
def test_a_timeout_wakes_the_descriptor(real, relay, route, server):
    relay.hold(procedure="READ", count=1)
    keep_promises(real, relay, route, server, "time_out")


@pytest.mark.only(version="3")
def test_fio_sees_every_transfer_end(relay, route, server, conda):
    """With queues that fill, and with one that never does."""
    relay.delay(value=2, procedure="READ")
    size = 1 << 20
    moved = libnfs.fio(relay.options(), libnfs.url(route, server), f"--size={size}", "--verify=crc32c",
                       "--name=deep", "--rw=randwrite", "--bs=4k", "--iodepth=16",
                       "--name=single", "--rw=write", "--bs=32k", "--iodepth=1",
                       "--name=unfilled", "--rw=write", "--bs=256k", "--iodepth=32", "--loops=12")
    assert moved == [(size, size), (size, size), (12 * size, 12 * size)]
    assert relay.statistics().most_outstanding >= 8


@pytest.mark.only(version="3")
def test_the_command_line_beats_the_environment_which_beats_the_url(relay, route, server):
    def owner(query, environment, options):
        name = f"{len(os.listdir(server.path))}"
        way = f"provider=iwarp&nfsport={relay.port}&version=3&readahead=4096&readdir-buffer=1,2&autoreconnect=-1"
        libnfs.run(options, "nfs-cp", "/etc/passwd", f"{libnfs.url(route, server, name)}?{way}&{query}",
                   env={**os.environ, "NFSRDMA_OPTIONS": environment})
        return os.stat(f"{server.path}/{name}").st_uid

    assert owner("uid=11", "", "") == 11
    assert owner("uid=11", "uid=22", "") == 22
    assert owner("uid=11", "uid=22", "uid=33") == 33
    assert relay.statistics().executed["WRITE"] >= 3


@pytest.mark.only(version="3")
@pytest.mark.parametrize("query, cause", [
    ("?verzion=3", "did you mean version"), ("?sec=krb4", "use sys, krb5"), ("", "20049")])
def test_a_mount_that_fails_says_why_and_does_not_turn_to_tcp(route, server, query, cause):
    server.write("file", b"data")
    done = libnfs.attempt("", "nfs-cat", libnfs.url(route, server, "file") + query)
    assert done.returncode != 0 and done.stdout == "" and cause in done.stderr

"""What servers that the lab lacks are known to do, played by the relays, and what is said of a wrong source."""
import errno
import os
import pathlib
import struct
from fcntl import F_WRLCK

import pytest

from support import library, programs, servers
from support.checks import KIB, assert_same, descriptor, fails_with, noise
from support.locks import held_on_server
from support.rdma_relay import THROUGH_RELAY, relay_fixture  # noqa: F401
from support.record_relay import RecordRelay

NLM_LOCK = 2


class TestThroughTheRelay:
    pytestmark = THROUGH_RELAY

    @pytest.mark.parametrize("quirk", ["needs_pad_room", "wrong_pad"])
    def test_odd_reads_from_a_server_with_no_private_data(self, relay, server, quirk):
        relay.no_private_data()
        relay.command(quirk)
        client = relay.connect()
        assert "inline 1024/1024, rsize=524288" in client.describe()
        for size in range(5000, 5005):
            server.write("file", noise(size))
            with client.open("file") as file:
                for asked in range(5000, 5005):
                    assert_same(file.read(asked), noise(size)[:asked])

    @pytest.mark.only(version="3")
    def test_a_cache_that_looks_at_the_port_finds_a_repeated_call(self, relay):
        relay.cached_by_port()
        client = relay.connect()
        relay.disconnect_after(procedure="MKDIR", count=1)
        client.mkdir("folder", 0o755)
        seen = relay.statistics()
        assert seen.executed["MKDIR"] == seen.events["duplicates_answered"] == 1

    def test_data_is_made_stable_where_each_reply_has_another_verifier(self, relay, server):
        client, mnt = relay.connect("wsize=32K"), relay.mount("wsize=32K")
        relay.fresh_verifier()
        with client.create("file") as file:
            file.write(noise(128 * KIB))
            file.fsync()
        with descriptor(mnt / "other", os.O_WRONLY | os.O_CREAT) as fd:
            os.write(fd, noise(128 * KIB))
            os.fsync(fd)
        assert server.read("file") == server.read("other") == noise(128 * KIB)
        relay.reset()
        client.put("later", noise(128 * KIB))
        assert relay.statistics().executed["WRITE"] == 4 and not relay.statistics().executed["COMMIT"]


@pytest.mark.place("guest")
@pytest.mark.only(fabric="rxe", version="3")
class TestLockManagers:
    @pytest.fixture
    def nlm(self):
        with RecordRelay(20050).listen() as relay:
            yield relay

    def test_a_lock_carries_the_state_of_the_hosts_own_monitor(self, nlm, route, server, machine):
        (stored := pathlib.Path("/var/lib/nfs/state")).rename("/var/lib/nfs/state.kept")
        try:
            stored.write_bytes(struct.pack("=i", 47))
            options = route.options(f"proto=tcp,nlmport={nlm.port}")
            assert programs.attempt(programs.command, "selftest", "-t0.1", "-o", options,
                                    f"127.0.0.1:{server.export}").stdout.count("ok      locks") == 1
        finally:
            os.rename("/var/lib/nfs/state.kept", stored)
        locks = [record for record, (_, procedure) in zip(nlm.records, nlm.calls) if procedure == NLM_LOCK]
        assert {record[-4:] for record in locks} == {struct.pack(">i", 47)}

    def test_a_lock_is_not_reclaimed_once_the_grace_period_is_over(self, nlm, server, machine):
        def grant_reclaims_at_any_time(record):
            is_lock = struct.unpack_from(">I", record, 24)[0] == NLM_LOCK
            return record[:-8] + bytes(4) + record[-4:] if is_lock else record

        def restart_unseen():
            servers.restart(machine)
            servers.end_grace(machine)
            # The server says that the period is over a moment before it is. Another client's lock waits for that.
            with library.Client(f"127.0.0.1:{server.export}", "vers=3,proto=tcp") as witness:
                with witness.create("witness") as file:
                    file.lock(F_WRLCK, 0, 0, 0)

        nlm.rewrite = grant_reclaims_at_any_time
        with library.Client(f"127.0.0.1:{server.export}", f"vers=3,proto=tcp,nlmport={nlm.port}") as client:
            with client.create("file", os.O_SYNC) as file, client.create("other") as other:
                file.lock(F_WRLCK, 0, 0, 0)
                nlm.lose_reply_to_next(b"a marker", restart_unseen)
                other.lock(F_WRLCK, int.from_bytes(b"a marker", "big"), 1, 0)
                with fails_with(errno.EIO, "lost a lock"):
                    file.write(b"unguarded")
                assert held_on_server(server, "file") == []


@pytest.mark.only(fabric="tcp rxe", version="4.2")
def test_the_tcp_port_with_no_proto_is_explained(route, server):
    done = programs.attempt(programs.command, "ls", f"nfs://{servers.ADDRESSES[route.fabric]}:2049{server.export}")
    assert done.returncode == 1 and "2049, which is NFS's port for TCP; add proto=tcp" in done.stderr


@pytest.mark.only(fabric="tcp rxe", version="3 4.2")
def test_a_missing_folder_is_not_blamed_on_the_exports(connect, server):
    with fails_with(errno.ENOENT, "the export is there, but has no 'typo'"):
        connect(path=server.export + "/typo/deeper")
    with pytest.raises(OSError, match="export") as missing:
        connect(path="/typo")
    assert "the export is there" not in str(missing.value)


@pytest.mark.only(fabric="tcp", version="4.2")
def test_sockets_carry_the_type_of_service(relay, connect):
    connect("tos=104")
    relay.connect("tos=136")
    sockets = programs.run("ss", "-Htn", "--tos")
    assert sockets.count("tos:0x68") == sockets.count("tos:0x88") == 1

"""Calls whose first copy may still run when they are sent again, or given up."""
import concurrent.futures
import contextlib
import errno
import os
import re
import struct
from fcntl import F_UNLCK, F_WRLCK

import pytest

from support import library, programs, servers
from support.checks import fails_with
from support.locks import held_on_server
from support.rdma_relay import FIRST, SECOND, THROUGH_RELAY, relay_fixture  # noqa: F401
from support.record_relay import RecordRelay

SETATTR, WRITE, CREATE, NLM_LOCK, NLM_UNLOCK = 2, 7, 8, 2, 4
GUARDED, EXCLUSIVE = 1, 2


class TestThroughTheRelay:
    pytestmark = THROUGH_RELAY

    @pytest.mark.only(version="3")
    @pytest.mark.parametrize("options, moves", [("", False), ("writefailover", True)])
    def test_a_write_that_may_have_run_changes_address_only_on_request(self, relay, server, options, moves):
        client = relay.connect(f"remoteports={FIRST}-{SECOND},localports=127.0.0.11-127.0.0.12,{options}")
        file = client.create("file", os.O_SYNC)
        relay.hold(procedure="WRITE", count=1)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            try:
                writing = pool.submit(file.write, b"data")
                relay.wait_for(lambda seen: seen.held)
                used = FIRST if any(relay.statistics().calls("WRITE", FIRST)) else SECOND
                relay.refuse(address=used)
                relay.disconnect(address=used)
                client.put("other", b"other writes go on")
                assert bool(concurrent.futures.wait([writing], timeout=60 if moves else 2).done) == moves
            finally:
                relay.mend()
        writing.result()
        assert server.read("file") == b"data" and relay.statistics().executed["WRITE"] == (3 if moves else 2)

    @pytest.mark.only(version="4.2")
    @pytest.mark.parametrize("holds_another", [False, True])
    def test_a_lock_that_timed_out_is_freed_by_close(self, relay, server, holds_another):
        client = relay.connect("softerr,timeo=10,retrans=0")
        # The second open keeps the first one's close from the server.
        with client.create("file") as file, client.create("file"):
            if holds_another:
                file.lock(F_WRLCK, 0, 1, 0)
            relay.drop_reply(procedure="LOCK", count=1)
            with fails_with(errno.ETIMEDOUT):
                file.lock(F_WRLCK, 10, 1, 0)
            assert 10 in held_on_server(server, "file")
            if holds_another:
                file.lock(F_UNLCK, 0, 1, 0)
            file.close()
            assert held_on_server(server, "file") == []


@pytest.mark.locks
@pytest.mark.only(fabric="iwarp", version="3")
class TestUnderTheLockManager:
    @pytest.fixture
    def nlm(self):
        with RecordRelay(servers.lab_port("NLM")).listen() as relay:
            yield relay

    def test_a_locked_files_write_keeps_its_xid(self, route, server):
        options = f"vers=3,proto=tcp,mountport={servers.lab_port('MOUNT')},nlmport={servers.lab_port('NLM')}"
        with RecordRelay(servers.lab_port("TCP")).listen() as relay:
            with library.Client(route.source(server.export), f"{options},port={relay.port}") as client:
                with client.create("file", os.O_SYNC) as file:
                    file.lock(F_WRLCK, 0, 0, 0)
                    relay.strand_next(WRITE)
                    file.write(b"data")
        first, second = relay.xids(WRITE)
        assert first == second and server.read("file") == b"data"

    def test_a_lock_that_arrives_after_its_unlock_is_freed(self, nlm, connect, server):
        with connect(f"nlmport={nlm.port}").create("file") as file:
            nlm.strand_next(NLM_LOCK)
            file.lock(F_WRLCK, 0, 0, 0)
            file.lock(F_UNLCK, 0, 0, 0)
            nlm.deliver_stranded()
            programs.eventually(lambda: held_on_server(server, "file") == [])

    def test_an_unlock_that_arrives_late_frees_no_later_lock(self, nlm, connect, server):
        client = connect(f"nlmport={nlm.port}")
        with client.create("file") as file:
            file.lock(F_WRLCK, 0, 1, 0)
            file.lock(F_WRLCK, 10, 1, 0)
            nlm.strand_next(NLM_UNLOCK)
            file.lock(F_UNLCK, 10, 1, 0)
            file.lock(F_WRLCK, 20, 1, 0)
            client.set_timeout(300)
            with fails_with(errno.ETIMEDOUT):
                file.lock(F_WRLCK, 10, 1, 1)
            client.set_timeout(-1)
            file.lock(F_UNLCK, 0, 0, 0)
            file.lock(F_WRLCK, 10, 1, 0)
            nlm.deliver_stranded()
            assert held_on_server(server, "file") == [10]


@pytest.mark.only(fabric="iwarp", version="3 4.2")
@pytest.mark.parametrize("is_replaced", [False, pytest.param(True, marks=pytest.mark.long)])
def test_an_exclusive_create_knows_its_own_file_after_a_restart(route, server, machine, is_replaced):
    def restart():
        server.sh("rm exclusive; touch exclusive" if is_replaced else "test -e exclusive")
        servers.restart(machine)
        servers.end_grace(machine)

    options = f"vers={route.version},proto=tcp,mountport={servers.lab_port('MOUNT')},uid=1000,gid=1000,nobackchannel"
    with RecordRelay(servers.lab_port("TCP")).listen() as relay:
        with library.Client(route.source(server.export), f"{options},port={relay.port}") as client:
            relay.lose_reply_to_next(b"exclusive", restart)
            with fails_with(errno.EEXIST) if is_replaced else contextlib.nullcontext():
                with client.open("exclusive", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444) as file:
                    file.write(b"data")
    assert relay.loses is None
    assert server.sh("stat -c '%a %u %s' exclusive").split() == (["644", "0", "0"] if is_replaced
                                                                 else ["444", "1000", "4"])


@pytest.mark.only(fabric="tcp", version="3")
@pytest.mark.parametrize("mode, is_coarse, how", [
    (0o755, False, GUARDED), (0o4755, False, EXCLUSIVE), (0o2755, False, EXCLUSIVE), (0o755, True, EXCLUSIVE)])
def test_an_exclusive_create_uses_a_verifier_for_a_set_id_mode_or_coarse_times(connect, server, mode, is_coarse, how):
    """The repeat comes from another port of the relay, so the server's duplicate cache does not know it."""
    seconds, nanoseconds = divmod(programs.touch_finely(server.path), 10**9)
    real, shown = (struct.pack(">II", seconds, part) for part in (nanoseconds, 0 if is_coarse else nanoseconds))
    with RecordRelay(2049).listen() as relay:
        relay.rewrite_reply = lambda reply: reply.replace(real, shown)
        with connect(f"port={relay.port},uid=1000,gid=1000") as client:
            relay.lose_reply_to_next(b"unique name!", lambda: None)
            client.open("unique name!", os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode).close()
            creates = [record for record, (_, called) in zip(relay.records, relay.calls) if called == CREATE]
            assert [struct.unpack_from(">I", each.partition(b"unique name!")[2])[0] for each in creates] == [how] * 2
            assert len(relay.xids(SETATTR)) == (how == EXCLUSIVE)
            with fails_with(errno.EEXIST):
                client.open("unique name!", os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    made = os.stat(f"{server.path}/unique name!")
    assert made.st_mode & 0o7777 == mode and abs(made.st_mtime - made.st_ctime) < 60


@pytest.mark.only(fabric="tcp", version="3")
@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_the_roots_fine_time_vouches_for_its_own_file_system(connect, server, is_elsewhere):
    def with_round_time(found):
        return (b"elsewher" if is_elsewhere else found["fsid"]) + found["between"] + bytes(4)

    server.sh("mkdir folder")
    programs.touch_finely(server.path)
    fileid = re.escape(struct.pack(">Q", os.stat(f"{server.path}/folder").st_ino))
    # RFC 1813, 2.5: fattr3 ends with fsid, fileid, atime, mtime and ctime.
    end_of_attributes = re.compile(b"(?P<fsid>.{8})(?P<between>%b.{20}).{4}" % fileid, re.DOTALL)
    with RecordRelay(2049).listen() as relay:
        relay.rewrite_reply = lambda reply: end_of_attributes.sub(with_round_time, reply)
        with connect(f"port={relay.port}") as client:
            client.open("folder/file", os.O_WRONLY | os.O_CREAT | os.O_EXCL).close()
            assert client.stat("folder").ctime.nanoseconds == 0
        assert len(relay.xids(SETATTR)) == is_elsewhere

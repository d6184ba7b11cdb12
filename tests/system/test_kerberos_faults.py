"""Kerberos when tickets expire, connections and servers fail, and replies are changed on their way."""
import concurrent.futures
import contextlib
import ctypes
import errno
import os
import signal
import subprocess
import threading
import time

import pytest

import test_faults
from support import events, programs, secure, servers
from support.checks import KIB, assert_same, fails_with, noise
from support.record_relay import RecordRelay
from support.relay import Relay
from support.secure import ALICE, BOB, DAVE, FLAVOURS, alice_fixture  # noqa: F401
from support.workload import Workload

pytestmark = [pytest.mark.export("/exports/gss"), pytest.mark.only(version="3 4.0 4.2")]
in_guest = pytest.mark.place("guest")
on_rxe = pytest.mark.only(fabric="rxe")
once = pytest.mark.only(version="4.2")
BLOCK = 8 * KIB
# Enough for a slow guest to open a file in.
BRIEFLY = 6


def write_until(fd, deadline):
    """Gives what was accepted."""
    accepted = b""
    while time.monotonic() < deadline:
        block = noise(1000, len(accepted))
        try:
            accepted += block[:os.write(fd, block)]
        except OSError as error:
            assert error.errno == errno.EKEYEXPIRED, error
        time.sleep(0.02)
    return accepted


def outlive_a_ticket(mnt, server):
    BOB.kinit()
    with ALICE.session() as alice:
        expiry = ALICE.kinit(BRIEFLY)
        fd = alice(os.open, mnt / "file", os.O_WRONLY | os.O_CREAT, 0o600)
        accepted = alice(write_until, fd, expiry)
        assert accepted
        with fails_with(errno.EKEYEXPIRED):
            alice(os.fsync, fd)
        BOB.does(lambda: (mnt / "bob").write_text("meanwhile"))
        assert server.read("bob") == b"meanwhile"
        ALICE.kinit()
        programs.eventually(lambda: server.read("file") == accepted)
        alice(os.fsync, fd)
        alice(os.write, fd, b"and more")
        alice(os.close, fd)
    assert_same(server.read("file"), accepted + b"and more")


@once
def test_data_outlives_a_ticket_that_expires_during_a_write(mount, server):
    outlive_a_ticket(mount("sec=krb5p"), server)


@in_guest
@on_rxe
@pytest.mark.long
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_data_outlives_a_ticket_on_each_version_and_flavour(mount, server, flavour):
    outlive_a_ticket(mount(f"sec={flavour}"), server)


@once
@pytest.mark.short()
def test_data_outlives_a_close_and_a_cache_that_is_gone(mount, server):
    mnt = mount("sec=krb5")
    with ALICE.session() as alice:
        expiry = ALICE.kinit(BRIEFLY)
        fd = alice(os.open, mnt / "file", os.O_WRONLY | os.O_CREAT, 0o600)
        alice(os.write, fd, b"first")
        ALICE.cache.unlink()
        accepted = b"first"
        while time.monotonic() < expiry:
            with contextlib.suppress(PermissionError):
                accepted += b"x" * alice(os.write, fd, b"x")
            time.sleep(0.02)
        with fails_with(errno.EACCES):
            alice(os.close, fd)
    ALICE.kinit()
    programs.eventually(lambda: server.read("file") == accepted)


@once
@pytest.mark.short()
def test_the_library_tells_of_an_expired_ticket_and_takes_up_a_new_one(connect, server):
    expiry = ALICE.kinit(BRIEFLY)
    client = connect(f"sec=krb5i,ccache={ALICE.cache}")
    with client.create("file", os.O_SYNC) as file:
        file.write(b"before")
        programs.eventually(lambda: time.monotonic() > expiry)
        with fails_with(errno.EKEYEXPIRED, "expired"):
            file.write(b"refused", 6)
        ALICE.kinit()

        def is_written():
            with contextlib.suppress(OSError):
                return file.pwrite(b" and after", 10, 6)
        programs.eventually(is_written)
    assert server.read("file") == b"before and after"


@once
@pytest.mark.short()
def test_a_timely_kinit_is_taken_up_without_an_error(mount, server):
    mnt = mount("sec=krb5i")
    with ALICE.session() as alice:
        expiry = ALICE.kinit(BRIEFLY)
        fd = alice(os.open, mnt / "file", os.O_WRONLY | os.O_CREAT | os.O_SYNC)
        ALICE.kinit()
        before, count = ALICE.requests("TGS_REQ"), 0
        while time.monotonic() < expiry + 1:
            count += alice(os.write, fd, b"x")
            time.sleep(0.02)
        alice(os.close, fd)
    assert server.read("file") == b"x" * count and ALICE.requests("TGS_REQ") > before


@pytest.mark.only(version="4.0 4.2")
def test_contexts_are_renewed_from_a_keytab_under_load(mount, server):
    mnt = mount(f"sec=krb5i,keytab={DAVE.keytab},principal=dave")
    before = DAVE.requests("AS_REQ")
    with Workload(mnt) as work:
        programs.eventually(lambda: DAVE.requests("AS_REQ") >= before + 2)
        work.await_progress()
    work.compare_with(server)


@pytest.mark.parametrize("flavour", ["krb5", "krb5p"])
def test_work_goes_on_through_reconnects(mount, server, flavour):
    mnt = mount(f"sec={flavour}")

    def reconnects():
        return events.counters(mnt)["paths"][0]["totals"]["reconnects"]
    with Workload(mnt) as work:
        for _ in range(2):
            before = reconnects()
            programs.run(programs.stat, "inject", mnt)
            programs.eventually(lambda: reconnects() > before)
            work.await_progress()
    work.compare_with(server)


@in_guest
@on_rxe
@pytest.mark.parametrize("flavour", [pytest.param(name, marks=[pytest.mark.long] * (name != "krb5i"))
                                     for name in FLAVOURS])
def test_the_server_forgets_its_contexts_and_then_restarts(mount, server, machine, flavour):
    mnt = mount(f"sec={flavour}")
    ALICE.kinit()
    with ALICE.session() as alice, Workload(mnt) as work:
        fd = alice(os.open, mnt / "alice", os.O_WRONLY | os.O_CREAT, 0o600)
        alice(os.write, fd, b"before")
        refused = secure.refused_credentials()
        secure.forget_contexts()
        work.await_progress()
        assert secure.refused_credentials() > refused
        try:
            servers.restart(machine)
            secure.forget_contexts()
            work.await_progress()
            alice(os.write, fd, b" and after")
            alice(os.close, fd)
        finally:
            servers.end_grace(machine)
    work.compare_with(server)
    assert server.read("alice") == b"before and after"


@in_guest
@on_rxe
@pytest.mark.only(version="3 4.2")
def test_work_fails_over_to_the_other_path(mount, server, machine):
    mnt = mount(f"sec=krb5i,{test_faults.TWO_PATHS},writefailover")
    with Workload(mnt) as work:
        test_faults.await_paths(mnt, 2)
        with test_faults.link_down(machine):
            test_faults.await_paths(mnt, 1)
            work.await_progress()
        test_faults.await_paths(mnt, 2)
        work.await_progress()
    work.compare_with(server)


@once
@pytest.mark.place("ganesha")
def test_many_clients_make_their_contexts_at_once(as_alice):
    with concurrent.futures.ThreadPoolExecutor(15) as pool:
        assert set(pool.map(lambda _: as_alice("sec=krb5i").setting("sec"), range(15))) == {"krb5i"}


def is_gss(record):
    return int.from_bytes(record[28:32]) == 6


@once
@pytest.mark.only(fabric="tcp")
@in_guest
def test_a_client_outwaits_the_servers_kerberos_daemon(as_alice):
    """The kernel's server hangs up on a client for which it has waited too long for rpc.svcgssd."""
    daemon = int(programs.run("pidof", "rpc.svcgssd"))
    with RecordRelay(2049).listen() as relay, concurrent.futures.ThreadPoolExecutor() as pool:
        os.kill(daemon, signal.SIGSTOP)
        try:
            connecting = pool.submit(as_alice, f"sec=krb5i,remoteports=127.0.0.1,port={relay.port}")
            programs.eventually(lambda: sum(map(is_gss, relay.records)) > 1)
        finally:
            os.kill(daemon, signal.SIGCONT)
        with connecting.result() as client:
            assert client.setting("sec") == "krb5i"


@once
@pytest.mark.place("ganesha")
def test_a_server_that_is_slow_to_hang_up_has_not_refused_the_ticket(as_alice):
    """Seven prompt hang-ups are borne, and an eighth would be a refusal."""
    dropped = []

    def drop_late(reply):
        if not is_gss(relay.records[-1]) or len(dropped) == 9:
            return reply
        dropped.append(reply)
        time.sleep(1 if len(dropped) > 7 else 0)
        return b""

    with RecordRelay(2049).listen() as relay:
        relay.rewrite_reply = drop_late
        with as_alice(f"sec=krb5i,remoteports=127.0.0.1,port={relay.port}") as client:
            assert (client.setting("sec"), len(dropped)) == ("krb5i", 9)


def flipped(record, at):
    return record[:at] + bytes([record[at] ^ 1]) + record[at + 1:]


def verifiers_end(reply):
    return 24 + (int.from_bytes(reply[20:24]) + 3) // 4 * 4


def marked(record):
    return (1 << 31 | len(record) - 4).to_bytes(4) + record[4:]


# Each takes a reply with its record mark, and an earlier one to a READ of other data.
CHANGES = {
    "data": lambda reply, _: flipped(reply, len(reply) // 2),
    "body-of-another": lambda reply, old: marked(reply[:verifiers_end(reply)] + old[verifiers_end(old):]),
    "cut-short": lambda reply, _: marked(reply[:-16]),
    "verifier": lambda reply, _: flipped(reply, verifiers_end(reply) - 5),
    "no-verifier": lambda reply, _: marked(reply[:16] + bytes(8) + reply[verifiers_end(reply):]),
    "replayed": lambda reply, old: marked(reply[:8] + old[8:]),
}
OF_THE_HEADER = ("verifier", "no-verifier", "replayed")


def read_through_changes(as_alice, server, flavour, change, times):
    """Gives the bytes read or the error, and what the caller's buffer then holds."""
    name, data, replies = f"{flavour} {change}", noise(2 * BLOCK), []
    server.write(name, data)

    def rewrite(reply):
        if len(reply) < BLOCK:
            return reply
        replies.append(reply)
        return CHANGES[change](reply, replies[0]) if 1 < len(replies) <= 1 + times else reply

    options = f"sec={flavour},remoteports=127.0.0.1"
    with RecordRelay(2049).listen() as relay, as_alice(f"{options},port={relay.port}") as client:
        relay.rewrite_reply = rewrite
        room = ctypes.create_string_buffer(b"\xa5" * BLOCK, BLOCK)
        with client.open(name) as file:
            assert file.read(BLOCK) == data[:BLOCK]
            try:
                outcome = file.pread(room, BLOCK, BLOCK)
            except OSError as error:
                outcome = errno.errorcode[error.errno]
            assert len(replies) > 1
            relay.rewrite_reply = lambda reply: reply
            assert file.read(BLOCK, BLOCK) == data[BLOCK:]
    return outcome, room.raw


@pytest.mark.only(fabric="tcp", version="3 4.2")
def test_a_reply_that_is_always_changed_is_refused(as_alice, server):
    """Side by side, since each client waits between its attempts."""
    cases = [(flavour, change) for flavour in FLAVOURS for change in CHANGES
             if flavour != "krb5" or change in OF_THE_HEADER]
    turn = threading.Lock()

    def connect(options):
        with turn:
            return as_alice(options)
    with concurrent.futures.ThreadPoolExecutor(len(cases)) as pool:
        results = list(pool.map(lambda case: read_through_changes(connect, server, *case, times=1000), cases))
    for (flavour, change), (outcome, held) in zip(cases, results):
        assert outcome in ("EIO", "EACCES"), (flavour, change)
        assert flavour == "krb5" or held == b"\xa5" * BLOCK, (flavour, change)


@pytest.mark.only(fabric="tcp")
@pytest.mark.short()
@pytest.mark.parametrize("flavour, change", [("krb5", "replayed"), ("krb5i", "data"), ("krb5p", "body-of-another")])
def test_a_reply_that_is_changed_once_is_asked_for_again(as_alice, server, flavour, change):
    assert read_through_changes(as_alice, server, flavour, change, times=1) == (BLOCK, noise(2 * BLOCK)[BLOCK:])


@once
@pytest.mark.place("ganesha")
def test_an_exit_waits_for_the_server_though_openssl_has_shut_down(route, server, as_alice):
    with Relay(2049).listen() as relay:
        options = route.options(f"sec=krb5p,gather,nobackchannel,port={relay.port},remoteports=127.0.0.1")
        with secure.late_writer(route.source(server.export), options) as process:
            relay.go_down()
            # Longer than an exit waits when nothing is left to write.
            with pytest.raises(subprocess.TimeoutExpired):
                process.communicate(b"\n", 8)
            relay.come_back()
            assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 0)
    assert server.read("file") == b"dirty"

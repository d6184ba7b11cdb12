"""RPC-with-TLS against the kernel's server and its tlshd."""
import contextlib
import errno
import os
import pathlib
import re
import shutil
import socket
import sys
from fcntl import F_WRLCK

import pytest

from support import events, library, locks, nfsd, programs, secure, servers
from support.checks import KIB, MIB, assert_same, descriptor, fails_with, in_child, noise
from support.command import cli_fixture  # noqa: F401
from support.nfsd import former_clients_fixture  # noqa: F401
from support.relay import Relay

pytestmark = [pytest.mark.place("guest"), pytest.mark.only(fabric="tcp"), pytest.mark.export("/exports/tls")]
once = pytest.mark.only(version="4.2")
on_3_and_4 = pytest.mark.short("tcp-v3", "tcp-v4.2")
TLS = f"xprtsec=tls,tls_ca={secure.certificate('ca')}"
DATA = noise(2 * MIB + 1)


def mtls(name="client"):
    return (f"xprtsec=mtls,tls_ca={secure.certificate('ca')},"
            f"tls_cert={secure.certificate(name)},tls_key={secure.private_key(name)}")


def shows_data(packets):
    return any(DATA[at:at + 16] in packets for at in range(0, len(DATA) - 16, 64 * KIB))


def round_trip(client, server):
    client.put("file", DATA)
    assert_same(server.read("file"), DATA)
    assert_same(client.get("file"), DATA)


@contextlib.contextmanager
def refusal(code, text):
    with pytest.raises(OSError) as caught:
        yield
    said = caught.value.strerror
    assert caught.value.errno == code and text in said and "TLS" in said and "; " in said and "\n" not in said, said


@on_3_and_4
def test_every_size_arrives(connect, server):
    client = connect(TLS)
    assert re.search(r"proto=tcp xprtsec=tls \(TLSv1\.3, TLS_\w+\)", client.describe())
    for size in (0, 1, 3, 4097, 16 * KIB - 1, 16 * KIB + 1, 256 * KIB, MIB, 2 * MIB + 1):
        client.put("file", DATA[:size])
        assert_same(server.read("file"), DATA[:size])
        assert_same(client.get("file"), DATA[:size])


@on_3_and_4
@pytest.mark.export("/exports/mtls")
def test_a_mount_presents_its_certificate_and_has_locks(mount, server):
    mnt = mount(mtls())
    server.write("in", DATA)
    (mnt / "out").write_bytes((mnt / "in").read_bytes())
    assert_same(server.read("out"), DATA)
    with descriptor(mnt / "out", os.O_RDWR) as fd:
        assert locks.ofd(fd, F_WRLCK) and not locks.is_free(f"{server.path}/out")


@once
def test_the_command_reaches_a_server_by_its_address(cli, server):
    server.write("file", b"data")
    assert cli("cat", "-o", f"{TLS},sec=sys", f"nfs://192.0.2.1{server.export}/file") == b"data"


@pytest.mark.export("/export")
def test_no_path_or_thread_shows_data_on_the_wire(connect, server):
    with secure.capture() as plain:
        round_trip(connect(), server)
    with secure.capture() as packets:
        client = connect(f"{TLS},nconnect=2,threads=2,rsize=131072,wsize=131072")
        round_trip(client, server)
    assert shows_data(plain) and not shows_data(packets)
    assert packets.count(b"STARTTLS") == 4 and len(packets) > 2 * len(DATA)


@once
@pytest.mark.export("/export")
def test_a_referral_is_followed_under_tls_to_the_name_that_it_gives(connect, server, machine):
    def refer(name, host):
        path = f"/run/v4root/exports/{name}"
        machine.sh(f"mount --mkdir -t tmpfs tmpfs {path}; "
                   f"exportfs -o ro,insecure,no_subtree_check,fsid=900,refer={server.export}@{host} '*:{path}'")
        try:
            return connect(f"{TLS},tls_name=server.lab.test", f"/exports/{name}")
        finally:
            machine.sh(f"exportfs -u '*:{path}'; umount -l {path}; rmdir {path}")

    with secure.capture() as packets:
        round_trip(refer("certified", "192.0.2.1"), server)
    assert not shows_data(packets)
    with fails_with(errno.EREMOTE, "TLS certificate is for server.lab.test, 192.0.2.1, not 192.0.2.129"):
        refer("uncertified", "192.0.2.129")


@pytest.mark.only(version="4.1 4.2")
def test_a_delegation_is_recalled(mount, server):
    server.write("file", b"old")
    mnt = mount(TLS)
    programs.eventually(lambda: (mnt / "file").read_bytes() and nfsd.states("deleg"))
    with events.recording(mnt, "cb_*", "rpc_done") as seen:
        server.write("file", b"newer")
        assert (mnt / "file").read_bytes() == b"newer"
    assert seen.named("cb_reply")[0]["status"] == 0 and "DELEGRETURN" in seen.procedures()


@pytest.mark.export("/exports/mtls")
def test_open_files_outlive_a_restart(mount, server, machine):
    mnt = mount(mtls())
    try:
        with descriptor(mnt / "file", os.O_RDWR | os.O_CREAT) as fd:
            os.write(fd, DATA)
            servers.restart(machine)
            os.write(fd, b"after")
            os.fsync(fd)
    finally:
        servers.end_grace(machine)
    assert_same(server.read("file"), DATA + b"after")


def listener_at(address):
    with contextlib.suppress(OSError):
        return socket.create_server(address)


class StrippingRelay(Relay):
    """While `strips` is set, the server seems to know no TLS. It would then serve plain text gladly."""
    strips = False
    stripped = 0

    def pump(self, peer_of):
        client, server = peer_of
        with contextlib.suppress(OSError):
            server.sendall(client.recv(KIB))
            reply = server.recv(KIB)
            self.stripped += self.strips
            client.sendall(reply.replace(b"STARTTLS", bytes(8)) if self.strips else reply)
        super().pump(peer_of)


@on_3_and_4
@pytest.mark.export("/export")
def test_a_write_waits_while_tls_is_stripped(connect, server):
    with StrippingRelay(2049).listen() as relay, secure.capture() as packets:
        options = f"{TLS},port={relay.port},remoteports=127.0.0.1,nobackchannel"
        client = connect(options)
        with client.create("file") as file:
            source = relay.callers[0]
            relay.strips = True
            relay.stall()
            relay.start(file.write, DATA)
            writer = relay.threads[-1]
            assert relay.holding.wait(60)
            relay.go_down()
            # The WRITE may have run, so it must get its source port back, though attempts come from others.
            with programs.eventually(lambda: listener_at(source)):
                relay.come_back()
                programs.eventually(lambda: relay.stripped >= 3 and relay.callers[-1] != source)
            programs.eventually(lambda: relay.callers[-1] == source)
            with refusal(errno.EACCES, "does not offer TLS"):
                connect(options)
            assert server.read("file") == b""
            relay.strips = False
            programs.eventually(lambda: server.read("file") == DATA)
            writer.join(60)
        client.close()
    assert not shows_data(packets)


@once
@pytest.mark.parametrize("name, text", [
    ("untrusted-server", "is not trusted"), ("expired-server", "has expired"),
    ("misnamed-server", "is for other.lab.test, not server.lab.test")])
def test_a_bad_server_certificate_is_refused(connect, name, text):
    with secure.serving(name), refusal(errno.EACCES, text):
        connect(TLS)


@once
def test_the_name_to_verify_can_be_given(connect):
    with secure.serving("misnamed-server"):
        connect(f"{TLS},tls_name=other.lab.test")


@once
def test_the_systems_store_is_the_default(cli, tmp_path):
    store = {"SSL_CERT_FILE": secure.certificate("other-ca"), "SSL_CERT_DIR": tmp_path}
    cli.fails("ls", "-o", "xprtsec=tls", cli.url(), saying="not trusted by the system's store", env=store)
    shutil.copy(secure.certificate("ca"), tmp_path)
    programs.run("openssl", "rehash", tmp_path)
    cli("ls", "-o", "xprtsec=tls", cli.url(), env=store)


@once
@pytest.mark.parametrize("name", ["untrusted-client", "expired-client"])
def test_a_rejected_client_certificate_ends_even_a_patient_mount(route, server, mountpoint, name):
    done = programs.attempt(programs.mount_helper, route.source(server.export), mountpoint,
                            "-o", route.options(f"{mtls(name)},retry=10"))
    assert done.returncode != 0 and "rejected the TLS client certificate" in done.stderr, done.stderr


@on_3_and_4
@pytest.mark.export("/exports/mtls")
@pytest.mark.parametrize("options", ["", TLS], ids=["plain", "anonymous"])
def test_an_export_that_demands_more_is_not_mounted(connect, options):
    with pytest.raises(PermissionError):
        connect(options)


@once
def test_unusable_files_are_named(connect, tmp_path):
    programs.run("openssl", "pkey", "-in", secure.private_key("client"), "-aes128", "-passout", "pass:secret",
                 "-out", tmp_path / "encrypted")
    for option, text in [(f"tls_ca={tmp_path}/absent", "No such file"), (f"tls_key={tmp_path}/encrypted", "encrypted"),
                         (f"tls_key={secure.private_key('server')}", "does not match")]:
        with refusal(errno.ENOKEY, text):
            connect(f"{mtls()},{option}")


@once
@pytest.mark.long
def test_a_silent_tlshd_is_named(connect):
    """The kernel gives it 5 s, and then hangs up."""
    with secure.silent_tlshd(), refusal(errno.ECONNRESET, "check that tlshd runs"):
        connect(TLS)


@once
def test_a_forked_child_makes_its_own_session(connect, route, server):
    def read_anew():
        with library.Client(route.source(server.export), route.options(mtls())) as own:
            return own.get("file")

    client = connect(mtls())
    client.put("file", b"data")
    assert in_child(read_anew) == client.get("file") == b"data"


@once
@pytest.mark.parametrize("first", ["pass", "import ssl; ssl.create_default_context()"], ids=["ours", "theirs"])
def test_open_files_are_written_at_exit_whoever_set_openssl_up(route, server, first):
    script = f"""{first}
from support import library, programs
programs.locate({str(programs.build)!r})
library.Client({route.source(server.export)!r}, {route.options(mtls() + ",gather")!r}).create("file").write(b"dirty")
"""
    done = programs.attempt(sys.executable, "-c", script, cwd=pathlib.Path(__file__).parent)
    assert (done.returncode, done.stderr, server.read("file")) == (0, "", b"dirty")
    assert nfsd.states("open") == []


@once
@pytest.mark.long
def test_an_exit_does_not_wait_for_a_connection_that_openssl_can_no_longer_make(route, server):
    with Relay(2049).listen() as relay:
        options = route.options(f"{TLS},gather,nobackchannel,port={relay.port},remoteports=127.0.0.1")
        with secure.late_writer(route.source(server.export), options) as process:
            relay.go_down()
            assert b"may have lost data" in process.communicate(b"\n", 120)[1] and process.returncode == 0
    nfsd.expire_our_client()


@once
@pytest.mark.parametrize("options", [TLS, ""], ids=["tls", "plain"])
@pytest.mark.export("/export")
def test_a_mount_makes_no_core_file_under_tls(route, server, mountpoint, options):
    asked = route.options(f"sec=sys,{options}")
    assert secure.mount_may_dump_core(route.source(server.export), mountpoint, asked) == (not options)


@once
@pytest.mark.export("/exports/tls-pnfs")
def test_a_data_server_is_reached_with_tls_too(connect, server):
    with nfsd.carrying_data_as("data server"):
        round_trip(connect(TLS), server)
    assert ["TLS" in path["transport"] for path in events.counters()["paths"]] == [True, True]

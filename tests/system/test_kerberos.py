"""Each flavour of Kerberos moves the right bytes, through each way in, and shows no more than it should."""
import base64
import errno
import fcntl
import os
import struct
import sys

import pytest

import test_rdma
import test_sweep
import test_threads
from support import events, libnfs, library, mounts, nfsd, programs, python, secure
from support.checks import KIB, MIB, assert_same, fails_with, noise
from support.command import cli_fixture, records_in  # noqa: F401
from support.record_relay import RecordRelay
from support.secure import ALICE, BOB, FLAVOURS, alice_fixture  # noqa: F401

pytestmark = pytest.mark.export("/exports/gss")
each_flavour = pytest.mark.parametrize("flavour", FLAVOURS)
once = pytest.mark.only(version="4.2")
DATA = noise(MIB + 3)
RPCSEC_GSS = 6


def owner(server, name):
    return os.stat(f"{server.path}/{name}").st_uid


@each_flavour
def test_library_sweep(as_alice, server, flavour):
    client = as_alice(f"sec={flavour}")
    assert client.setting("sec") == flavour
    test_sweep.test_library_sweep(client, server, "ordinary")
    assert owner(server, "buffered") == ALICE.uid


@each_flavour
@pytest.mark.only(fabric="rxe", version="3 4.2")
@pytest.mark.long
def test_library_sweep_in_registered_memory(as_alice, server, flavour):
    test_sweep.test_library_sweep(as_alice(f"sec={flavour}"), server, "registered")


@each_flavour
@pytest.mark.only(version="3 4.0 4.2")
@pytest.mark.short()
@pytest.mark.parametrize("flags", [0, os.O_DIRECT], ids=["buffered", "direct"])
def test_mount_sweep(mount, server, flavour, flags):
    test_sweep.test_mount_sweep(mount(f"sec={flavour}"), server, flags)


@each_flavour
@pytest.mark.only(fabric="rxe", version="3 4.0 4.2")
@pytest.mark.parametrize("threshold", [KIB, pytest.param(4 * KIB, marks=pytest.mark.long)])
@pytest.mark.short("rxe-v3")
def test_every_length_near_the_inline_threshold(as_alice, server, flavour, threshold):
    test_sweep.test_every_length_near_the_inline_threshold(
        lambda options: as_alice(f"sec={flavour},{options}"), server, threshold)


@each_flavour
@pytest.mark.only(version="3 4.0 4.2")
@pytest.mark.short("rxe-v3", "rxe-v4.0", "tcp-v4.2")
def test_a_mount_serves_data_names_and_long_listings(mount, server, flavour):
    names = [f"{number:0100}" for number in range(150)]
    for name in names:
        server.write(name, b"")
    mnt = mount(f"sec={flavour}")
    assert sorted(os.listdir(mnt)) == names
    (mnt / "out").write_bytes(DATA)
    os.rename(mnt / "out", mnt / "renamed")
    assert_same(server.read("renamed"), DATA)
    server.write("in", DATA)
    os.symlink("./" * 450 + "in", mnt / "link")
    assert os.readlink(f"{server.path}/link") == "./" * 450 + "in"
    os.symlink("./" * 451 + "in", f"{server.path}/theirs")
    assert_same((mnt / "theirs").read_bytes(), DATA)


@pytest.mark.locks
@pytest.mark.only(version="3 4.0 4.2")
def test_a_lock_keeps_another_client_out(as_alice):
    with as_alice("sec=krb5i").create("file") as first, as_alice("sec=krb5p").create("file") as second:
        first.lock(fcntl.F_WRLCK, 0, 0, 0)
        with pytest.raises(BlockingIOError):
            second.lock(fcntl.F_WRLCK, 0, 0, 0)
        first.lock(fcntl.F_UNLCK, 0, 0, 0)
        second.lock(fcntl.F_WRLCK, 0, 0, 0)


@pytest.mark.only(version="3 4.2")
@pytest.mark.parametrize("options", ["sec=krb5,threads=2", "sec=krb5i,nconnect=3", "sec=krb5p,threads=2,nconnect=4"])
def test_threads_and_connections_share_the_work(as_alice, mount, server, options):
    """In small pieces, so that more calls are under way than a server's window of sequence numbers has room for."""
    options, data = options + ",rsize=8k,wsize=8k", noise(3 * MIB + 1)
    client, mnt = as_alice(options), mount(options)
    client.put("library", data)
    (mnt / "mount").write_bytes(data)
    for copy in (server.read("library"), server.read("mount"), client.get("mount"), (mnt / "library").read_bytes()):
        assert_same(copy, data)


@pytest.mark.only(version="3 4.2")
@pytest.mark.parametrize("flavour", ["krb5", "krb5i"])
def test_threads_join_in_by_themselves_once_protected_calls_overlap(as_alice, server, flavour):
    client, data = as_alice(f"sec={flavour},rsize=64k,wsize=64k"), noise(MIB)
    client.put("small", b"data")
    assert len(test_threads.bytes_by_thread("sent")) == 1

    def moves_on_each_of(count):
        client.put("file", data)
        assert_same(client.get("file"), data)
        return [sum(moved > len(data) // 16 for moved in test_threads.bytes_by_thread(direction))
                for direction in ("sent", "received")] == [count, count]

    threads = min(len(os.sched_getaffinity(0)), 4) if flavour == "krb5i" else 1
    assert ("threads=" in client.describe()) == (threads > 1)
    programs.eventually(lambda: moves_on_each_of(threads))
    assert_same(server.read("file"), data)


@pytest.mark.only(fabric="rxe", version="3 4.2")
def test_krb5_keeps_direct_placement(mount):
    seen = test_rdma.bulk_events(mount("sec=krb5"))
    assert all(event["position"] > 0 for event in seen.named("chunk_read"))


@once
@pytest.mark.parametrize("way", ["default cache", "KRB5CCNAME", "KRB5_CLIENT_KTNAME", "ccache", "keytab"])
@pytest.mark.place("ganesha")
def test_the_library_finds_a_users_ticket_without_root(route, server, way):
    elsewhere = "/tmp/krb5cc-elsewhere"
    if way in ("default cache", "KRB5CCNAME", "ccache"):
        ALICE.kinit(cache=None if way == "default cache" else elsewhere)

    def put():
        if way.startswith("KRB5"):
            os.environ[way] = f"FILE:{elsewhere if way == 'KRB5CCNAME' else ALICE.keytab}"
        options = {"ccache": f"ccache=FILE:{elsewhere}", "keytab": f"keytab={ALICE.keytab}"}.get(way, "")
        with library.Client(route.source(server.export), route.options(f"sec=krb5i,{options}")) as client:
            client.put("file", DATA)
    library.loaded()
    ALICE.does(put)
    assert_same(server.read("file"), DATA)
    assert owner(server, "file") == ALICE.uid


@once
@pytest.mark.parametrize("spn", ["nfs@server.lab.test", "nfs/server.lab.test@LAB.TEST"])
def test_principals_can_be_named(route, server, tmp_path, spn):
    keytab = tmp_path / "both"
    keytab.write_bytes(ALICE.keytab.read_bytes() + BOB.keytab.read_bytes()[2:])
    options = f"sec=krb5,keytab={keytab},principal=bob,spn={spn}"
    with library.Client(f"stranger.lab.test:{server.export}", route.options(options)) as client:
        client.put("file", b"")
    assert owner(server, "file") == BOB.uid
    assert not ALICE.cache.exists() and not os.path.exists("/tmp/krb5cc_0"), "a default cache was overwritten"


@once
def test_the_command(cli, server, tmp_path):
    ALICE.kinit()
    (tmp_path / "file").write_bytes(DATA)
    cli("cp", "-o", "sec=krb5p", tmp_path / "file", cli.url("file"), env={"KRB5CCNAME": ALICE.cache})
    assert_same(server.read("file"), DATA)
    assert owner(server, "file") == ALICE.uid
    assert_same(cli("cat", "-o", f"keytab={BOB.keytab}", cli.url("file")), DATA)
    cli.fails("ls", "-o", "sec=krb5,ccache=/tmp/krb5cc-absent", cli.url(), saying="no Kerberos ticket")


@once
def test_python_and_a_child_that_it_forks(route, server, monkeypatch):
    ALICE.kinit()
    monkeypatch.setenv("KRB5CCNAME", str(ALICE.cache))
    server.write("in", DATA)
    python.output_of("""
def copy(name):
    with client.open("in", "rb") as source, client.open(name, "wb") as target:
        target.write(source.read())
with nfsrdma.Client(source, options) as client:
    copy("before")
    if os.fork() == 0:
        copy("child")
        os._exit(0)
    assert os.wait()[1] == 0
    copy("after")
""", source=route.source(server.export), options=route.options("sec=krb5p"))
    for name in ("before", "child", "after"):
        assert_same(server.read(name), DATA)
        assert owner(server, name) == ALICE.uid


@once
def test_the_drop_in(route, server, tmp_path, monkeypatch):
    ALICE.kinit()
    monkeypatch.setenv("KRB5CCNAME", str(ALICE.cache))
    (tmp_path / "file").write_bytes(DATA)
    libnfs.run(route.options("sec=krb5i"), "nfs-cp", tmp_path / "file", libnfs.url(route, server, "file"))
    libnfs.run(route.options(), "nfs-cp", libnfs.url(route, server, "file"), tmp_path / "back")
    assert_same(server.read("file"), DATA)
    assert_same((tmp_path / "back").read_bytes(), DATA)
    assert owner(server, "file") == ALICE.uid


@pytest.mark.only(fabric="tcp", version="4.0 4.2")
def test_owners_travel_as_names(mount, server):
    server.sh("touch ours theirs; chown carol:alice theirs")
    mnt = mount("sec=krb5")
    with secure.capture() as packets:
        os.chown(mnt / "ours", BOB.uid, secure.DAVE.uid)
        status = os.stat(mnt / "theirs")
    assert (status.st_uid, status.st_gid) == (secure.CAROL.uid, ALICE.uid)
    assert server.sh("stat -c %U:%G ours") == "bob:dave\n"
    assert b"bob@lab.test" in packets and b"carol@lab.test" in packets and b"\4" + b"4202" not in packets


@pytest.mark.only(fabric="tcp", version="3 4.2")
@pytest.mark.parametrize("flavour", ["krb5", "krb5p"])
def test_a_capture_shows_data_and_names_only_without_privacy(as_alice, server, flavour):
    written, read = b"what Alice writes. ", b"what Alice reads. "
    server.write("a telling name", read * 10000)
    with secure.capture() as packets:
        client = as_alice(f"sec={flavour}")
        client.put("out", written * 10000)
        assert client.get("a telling name") == read * 10000
    assert len(packets) > len(written + read) * 10000
    assert [text in packets for text in (written, read, b"a telling name")] == [flavour == "krb5"] * 3


@each_flavour
@pytest.mark.place("ganesha")
def test_every_call_has_the_flavour_that_was_asked_for(as_alice, flavour):
    with RecordRelay(2049).listen() as relay, as_alice(f"sec={flavour},port={relay.port}") as client:
        client.put("file", b"data")
        assert client.get("file") == b"data"
        with fails_with(errno.ENOENT):
            client.stat("absent")
    calls = [struct.unpack_from(">7I", record, 24) for record in relay.records if record[24:28] != bytes(4)]
    used = {(kind, service) for _, kind, _, _, _, _, service in calls}
    assert used == {(RPCSEC_GSS, 1 + FLAVOURS.index(flavour))}


@once
def test_no_key_or_ticket_reaches_a_trace_or_the_log(route, server, tmp_path):
    ALICE.kinit()
    with mounts.in_foreground(route.source(server.export), route.options("sec=krb5p")) as (mnt, daemon):
        with events.following("record", mnt, "-o", tmp_path / "recording"):
            ALICE.does(lambda: (mnt / "file").write_bytes(DATA))
            with fails_with(errno.EACCES):
                BOB.does((mnt / "file").read_bytes)
        told = [events.ring_of(mnt).read_bytes(), (tmp_path / "recording").read_bytes(),
                programs.run(programs.stat, "events", tmp_path / "recording", "--json").encode()]
        assert b"WRITE" in told[-1]
        mounts.unmount(mnt)
        told.append(daemon.communicate(timeout=60)[1].encode())
    secrets = secure.secrets_in(ALICE.cache) + secure.keys_in("/etc/krb5.keytab")
    assert len(secrets) >= 3
    for part in (secret[start:start + 12] for secret in secrets for start in range(3)):
        for form in (part, part.hex().encode(), part.hex().upper().encode(), base64.b64encode(part)):
            assert not any(form in text for text in told)


@once
@pytest.mark.only(fabric="rxe")
@pytest.mark.long
@pytest.mark.parametrize("protection", [*FLAVOURS, "krb5i, ours on SHA-1", "TLS"])
def test_the_benchmark_runs(route, protection):
    table = programs.run(sys.executable, "-B", programs.TOP / "tests/bench/compare.py", "--build", programs.build,
                         "--here", "security", "--versions=4.2", "--rounds=1", "--seconds=0.02", "--scale=0.005",
                         f"--match={protection}:")
    rows = records_in(table.encode())
    assert [row["work"].partition(":")[0] for row in rows] == [protection] * 6
    assert all(row["ours"][0] > 0 and row["peer"][0] > 0 for row in rows)


@once
@pytest.mark.parametrize("export, flavour", [("/exports/gss", "krb5"), ("/export", "sys")])
def test_a_mount_makes_no_core_file_under_kerberos(route, mountpoint, export, flavour):
    options = route.options(f"sec={flavour}")
    assert secure.mount_may_dump_core(route.source(export), mountpoint, options) == (flavour == "sys")


@once
@pytest.mark.place("guest")
@pytest.mark.export("/exports/any-pnfs")
def test_a_data_server_that_would_get_no_kerberos_gets_no_data(as_alice, server):
    for flavour, carrier in (("sys", "data server"), ("krb5p", "metadata server")):
        client = as_alice(f"sec={flavour}")
        with nfsd.carrying_data_as(carrier):
            client.put(flavour, DATA)
            assert_same(client.get(flavour), DATA)

"""What happens on the wire: providers, keys, chunks and connections."""
import collections
import mmap
import os
import pathlib

import pytest

from support import events, library, programs, servers
from support.checks import KIB, MIB, assert_same, descriptor, noise

DATA = noise(4 * MIB)


def bulk_events(mnt):
    aligned = mmap.mmap(-1, len(DATA))
    aligned[:] = DATA
    with events.recording(mnt) as seen, descriptor(mnt / "file", os.O_RDWR | os.O_CREAT | os.O_DIRECT) as fd:
        os.write(fd, aligned)
        aligned[:] = bytes(len(DATA))
        os.preadv(fd, [aligned], 0)
    assert_same(aligned[:], DATA)
    mapped = [event["handle"] for event in seen.named("mr_map")]
    assert len(mapped) >= 8 and sorted(mapped) == sorted(event["handle"] for event in seen.named("mr_unmap"))
    assert sum(event["length"] for event in seen.named("chunk_read")) == len(DATA)
    assert sum(event["length"] for event in seen.named("chunk_write")) >= len(DATA)
    return seen


@pytest.mark.only(fabric="rxe iwarp")
def test_the_server_invalidates_every_bulk_key(mnt):
    seen = bulk_events(mnt)
    handles = [event["handle"] for event in seen.named("mr_map")]
    assert len(seen.named("mr_remoteinv")) == len(handles) == len(set(handles))
    assert not seen.named("mr_localinv") and not seen.named("wc_li_wake")


@pytest.mark.only(fabric="rxe iwarp")
def test_without_remote_invalidation_each_call_waits_for_its_fence(mount):
    seen = bulk_events(mount("noremoteinv"))
    assert not seen.named("mr_remoteinv")
    for key in seen.named("mr_map"):
        steps = [event["event"] for event in seen if event.get("task") == key["task"]]
        assert steps.index("xprtrdma_mr_localinv") < steps.index("xprtrdma_wc_li_wake") < steps.index("rpc_done")


@pytest.mark.only(fabric="siw")
def test_a_device_without_windows_registers_for_each_call(mnt):
    seen = bulk_events(mnt)
    assert len(seen.named("mr_localinv")) == len(seen.named("mr_map")) and not seen.named("mr_remoteinv")


@pytest.mark.only(fabric="rxe siw iwarp")
def test_auto_says_which_provider_it_chose(route, server, mountpoint):
    done = programs.attempt(programs.mount_helper, route.source(server.export), mountpoint, "-o",
                            route.options("provider=auto"))
    assert done.returncode == 0
    assert {"rxe": "provider=verbs (rxe0, memory windows)", "siw": "provider=verbs (siw0, registration for each call)",
            "iwarp": "provider=iwarp (software, CRC on)"}[route.fabric] in done.stderr


@pytest.mark.only(fabric="rxe")
@pytest.mark.parametrize("address, options", [
    ("2001:db8::1", "proto=rdma6"), ("2001:db8:f::15", "provider=verbs"), ("2001:db8:f::15", "provider=iwarp"),
    ("2001:db8::1", "proto=tcp6")])
def test_ipv6(route, server, address, options):
    with library.Client(f"[{address}]:{server.export}", f"vers={route.version},{options}") as client:
        client.put("file", DATA[:MIB + 1])
        assert_same(client.get("file"), DATA[:MIB + 1])
    assert_same(server.read("file"), DATA[:MIB + 1])


@pytest.mark.only(fabric="iwarp", version="3")
def test_200_connections_each_get_their_first_reply(route, server):
    # A first call is never tried on a second connection, so one without a reply fails here.
    for _ in range(200):
        with library.Client(route.source(server.export), route.options("soft,timeo=100,retrans=0")) as client:
            assert "provider=iwarp" in client.describe()


# NFSv4 has its own test of this, since each restart costs it a grace period.
@pytest.mark.only(fabric="rxe siw iwarp", version="3")
def test_io_resumes_after_a_server_restart(client, server, machine):
    with client.create("file") as file:
        file.write(DATA)
        file.fstat()  # sends the data, and leaves it uncommitted
        servers.restart(machine)
        file.write(DATA, len(DATA))
        file.fsync()
        assert_same(file.read(MIB, len(DATA) - 5), DATA[-5:] + DATA[:MIB - 5])
    assert_same(server.read("file"), DATA + DATA)
    servers.end_grace(machine)


def tshark(capture, *arguments):
    # Without this, the port that QEMU picks can pass for another protocol's.
    return programs.run("tshark", "-n", "-2", "-r", capture, "-o", "tcp.try_heuristic_first:TRUE", *arguments)


@pytest.mark.only(fabric="iwarp")
def test_tshark_decodes_every_chunk_kind(connect):
    capture = pathlib.Path(os.environ["NFSRDMA_LAB"]) / "capture.pcap"
    programs.run(servers.LAB, "capture", capture)
    try:
        client = connect("inline=1k")
        with events.recording() as seen:
            client.put("file", DATA[:100 * KIB])
            assert_same(client.get("file"), DATA[:100 * KIB])
            client.symlink("x" * 2000, "link")
            assert client.readlink("link") == "x" * 2000
            assert len(client.listdir("/")) == 2
        client.close()
    finally:
        programs.run(servers.LAB, "capture")

    assert {event["rtype"] for event in seen.named("marshal")} == {"inline", "read list", "*read list"}
    assert {event["wtype"] for event in seen.named("marshal")} == {"inline", "write list", "reply chunk"}
    assert tshark(capture, "-Y", "_ws.malformed || _ws.expert.severity == error") == ""
    details = tshark(capture, "-V", "-Y", "iwarp_mpa")
    assert "Good CRC32" in details and "Bad CRC32" not in details

    decoded = collections.Counter()
    fields = [f"-erpcordma.rdma_{name}" for name in ("handle", "length", "offset")]
    for line in tshark(capture, "-Tfields", *fields, "-Y", "tcp.dstport == 20049 && rpcordma.rdma_handle").splitlines():
        decoded.update(zip(*([int(word, 0) for word in column.split(",")] for column in line.split("\t"))))
    ours = collections.Counter((event["handle"], event["length"], event["offset"])
                               for kind in ("read", "write", "reply") for event in seen.named("chunk_" + kind))
    assert len(ours) >= 5 and not ours - decoded

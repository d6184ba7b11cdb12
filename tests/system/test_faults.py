"""Faults of links, devices and the server, in the guest, under verified I/O.

The times are printed for people. What is judged is that work goes on well before `timeo` would come to its aid.
"""
import contextlib
import os
import pathlib
import time

import pytest

from support import events, library, mounts, programs, servers
from support.checks import MIB, assert_same, noise
from support.usage import descriptor_count
from support.workload import Workload

pytestmark = [pytest.mark.place("guest"), pytest.mark.only(fabric="rxe", version="3 4.2")]
once = pytest.mark.only(version="4.2")
# To an NFSv4 client, the kernel's too, each address of nfs-ganesha is another server.
on_several_addresses = pytest.mark.only(version="3" if servers.ganesha_in_guest else "3 4.2")
once_on_several_addresses = on_several_addresses if servers.ganesha_in_guest else once
TWO_PATHS = "remoteports=192.0.2.1~192.0.2.129"
LINKS = {"rxe0": "rxe netdev roce0", "rxe1": "rxe netdev roce1", "siw0": "siw netdev eth0"}


@pytest.fixture
def say(capsys):
    def to_people(text):
        with capsys.disabled():
            print(f"\n    {text}", end=" ")
    return to_people


@contextlib.contextmanager
def fault(machine, cause, cure):
    try:
        start = time.monotonic()
        machine.sh(cause)
        yield time.monotonic() - start
    finally:
        machine.sh(cure)


def adding(device):
    return f"rdma link add {device} type {LINKS[device]}; chmod 666 /dev/infiniband/uverbs*"


def removed(machine, device):
    # The command cannot be interrupted while it waits for the device's users.
    removal = f"rdma link del {device} & export removal=$!; "
    if servers.ganesha_in_guest:  # the client must lose the device before it loses the server
        removal += f"timeout 30 sh -c 'while rdma link show {device}/1; do :; done'; "
    removal += servers.changing_devices("timeout 30 tail -s 0.02 --pid=$removal -f /dev/null")
    return fault(machine, removal, servers.changing_devices(adding(device)))


def mend_rxe1():
    """If rxe cannot send a management datagram, it never connects again, for the kernel's client either. Then only a
    new device helps."""
    renewal = servers.changing_devices("rdma link del rxe1; " + adding("rxe1"))
    return f"if rdma resource show qp link rxe1/1 | grep -q 'GSI state ERR'; then {renewal}; fi"


def link_down(machine):
    return fault(machine, "ip link set roce1 down",
                 f"ip link set roce1 up; ip addr replace 2001:db8:1::1/64 dev roce1 nodad; {mend_rxe1()}")


def silent_loss(machine):
    return fault(machine, "ip addr del 192.0.2.129/25 dev roce1",
                 f"ip addr add 192.0.2.129/25 dev roce1; {mend_rxe1()}")


def await_paths(mnt, count):
    programs.eventually(lambda: any(str(mnt) in line and f"{count} of 2 paths" in line
                                    for line in programs.run(programs.stat).splitlines()))


@on_several_addresses
def test_two_paths_ride_out_each_fault(mount, server, machine, say):
    # Otherwise an NFSv3 WRITE that the fault catches waits for its own address to return.
    mnt = mount(TWO_PATHS + ",writefailover")
    faults = {"link down": link_down, "silent loss": silent_loss, "device removal": lambda on: removed(on, "rxe1")}
    with Workload(mnt) as work:
        for name, cause in faults.items():
            await_paths(mnt, 2)
            with cause(machine) as seconds:
                await_paths(mnt, 1)
                stall = work.await_progress()
            await_paths(mnt, 2)
            stall = max(stall, work.await_progress())
            say(f"{name}: the command took {seconds:.2f} s, the longest stall {stall:.2f} s")
        servers.restart(machine)
        say(f"server restart: the longest stall {work.await_progress():.2f} s")
        await_paths(mnt, 2)
    work.compare_with(server)
    servers.end_grace(machine)


@once
def test_the_only_device_is_removed_and_returns(mount, server, machine, say):
    mnt = mount()
    with events.recording(mnt, "rpcrdma_*", "remove", "reinsert") as seen, Workload(mnt) as work:
        with removed(machine, "siw0"), removed(machine, "rxe1"), removed(machine, "rxe0") as seconds:
            assert os.listdir("/sys/class/infiniband") == []
        say(f"removing the only device took {seconds:.2f} s")
        work.await_progress()
    work.compare_with(server)
    steps = [seen.named("rpcrdma_client_remove_one"), seen.named("rpcrdma_client_wait_on"),
             seen.named("rpcrdma_client_remove_one_done"), seen.named("rpcrdma_client_add_one")]
    assert [step["device"] for [step] in steps] == ["rxe0"] * 4
    assert steps == sorted(steps, key=lambda step: seen.index(step[0]))
    assert seen.named("rpcrdma_client_unregister")[0]["index"] < seen.named("rpcrdma_client_register")[-1]["index"]


@once
def test_a_process_whose_clients_have_ended_does_not_hold_a_device(route, server, machine, say):
    with library.Client(f"192.0.2.129:{server.export}", route.options()) as client:
        client.put("file", noise(MIB))
    with removed(machine, "rxe1") as seconds:
        say(f"the removal took {seconds:.2f} s")
    with library.Client(f"192.0.2.129:{server.export}", route.options()) as client:
        assert_same(client.get("file"), noise(MIB))


@once_on_several_addresses
def test_a_mount_comes_up_on_one_path_and_the_other_joins(mount, machine):
    with silent_loss(machine):
        mnt = mount(TWO_PATHS + ",localports=192.0.2.1~192.0.2.129")
        (mnt / "file").write_text("one path")
        await_paths(mnt, 1)
    await_paths(mnt, 2)
    with events.recording(mnt, "rpc_done") as seen:
        for _ in range(4):
            os.statvfs(mnt)
    assert {event["path"] for event in seen} == {0, 1}


@once
def test_an_iwarp_address_that_drops_packets_holds_up_no_other_path(mount, server, machine, say):
    # The kernel lets no attempt be given up, and siw's lasts two minutes by default.
    hole = """ip link add hole type veth peer name void; ip link set void up; ip link set hole up
        ip addr add 198.51.100.1/24 dev hole; ip neigh add 198.51.100.2 lladdr 02:00:00:00:00:02 dev hole
        rdma link add siw1 type siw netdev hole; sysctl -q net.ipv4.tcp_syn_retries=3"""
    with fault(machine, hole, "rdma link del siw1; ip link del hole; sysctl -q net.ipv4.tcp_syn_retries=6"):
        mnt = mount("remoteports=192.0.2.1~198.51.100.2")
        assert events.path_states(mnt) == ["CONNECTED", "CONNECTING"]
        with Workload(mnt) as work:
            # The first attempt times out, and the next is refused while the device still holds that one.
            programs.eventually(lambda: events.counters(mnt)["paths"][1]["totals"]["failed_reconnects"] > 0)
            threads = pathlib.Path(f"/proc/{mounts.daemon_of(mnt)}/task").glob("*/comm")
            assert [each.read_text() for each in threads].count("nfsrdma-dialer\n") <= 1
            say(f"the longest stall {work.await_progress():.2f} s")
        work.compare_with(server)
        mounts.unmount(mnt)


def test_paths_over_different_kinds_of_device(connect, server):
    client = connect("remoteports=192.0.2.1~192.0.2.129~10.0.2.15,nconnect=6")
    assert all(part in client.describe() for part in ("6 of 6 paths", "rxe0", "rxe1", "siw0"))
    client.put("file", noise(12 * MIB))
    assert_same(client.get("file"), noise(12 * MIB))
    assert_same(server.read("file"), noise(12 * MIB))


@once
def test_a_flapping_link_leaks_nothing(mount, server, machine):
    mnt = mount("remoteports=192.0.2.129")

    def held():
        path = events.counters(mnt)["paths"][0]["levels"]
        return descriptor_count(mounts.daemon_of(mnt)), path["keys_pooled"], path["pinned_bytes"]
    with Workload(mnt) as work:
        samples = []
        for _ in range(3):
            with link_down(machine):
                time.sleep(0.5)
            work.await_progress()
            samples.append(held())
    (descriptors, keys, pinned), last = samples[0], samples[-1]
    assert last[:2] == (descriptors, keys) and 0 < last[2] < 2 * pinned
    work.compare_with(server)


# Not a link that goes down: that may flush the queue pair, and end its endpoint, before its event comes.
@once
def test_an_event_of_the_device_is_traced(mount, machine):
    mnt = mount("remoteports=192.0.2.129")

    def traced():
        return {(event["device"], event["kind"]) for event in events.dump(mnt).named("qp_event")}
    with fault(machine, "ip addr add 192.0.2.200/25 dev roce1", "ip addr del 192.0.2.200/25 dev roce1"):
        programs.eventually(lambda: ("rxe1", "GID table change") in traced())
    os.statvfs(mnt)

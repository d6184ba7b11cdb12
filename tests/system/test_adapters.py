"""The verbs provider on soft-RoCE, which tests/adapters makes behave as each adapter does."""
import concurrent.futures
import mmap
import os
import pathlib
import signal

import pytest

from support import events, mounts, programs
from support.checks import MIB, assert_same, descriptor, noise
from support.command import cli_fixture, records_in  # noqa: F401

pytestmark = [pytest.mark.place("guest"), pytest.mark.only(fabric="rxe", version="4.2")]
WINDOWS, NO_WINDOWS = "rxe0, memory windows", "rxe0, registration for each call"


class Adapter:
    def __init__(self, monkeypatch, folder):
        self.monkeypatch, self.file = monkeypatch, folder / "log"

    def environment(self, name, **more):
        return {"LD_PRELOAD": str(programs.adapter_shim), "NFSRDMA_ADAPTER": name,
                **{f"NFSRDMA_ADAPTER_{key.upper()}": str(value) for key, value in (more | {"log": self.file}).items()}}

    def mount(self, mount, name, options="", **more):
        with self.monkeypatch.context() as patch:
            for key, value in self.environment(name, **more).items():
                patch.setenv(key, value)
            return mount(options)

    def logged(self, kind):
        return [words[1:] for words in map(str.split, self.file.read_text().splitlines()) if words[0] == kind]

    def has_begun_key(self, size):
        return [str(size), "relaxed"] in self.logged("key")

    def has_begun_to_drop_every_key(self):
        return len(self.logged("unkey")) == len(self.logged("key"))


@pytest.fixture
def adapter(monkeypatch, tmp_path):
    return Adapter(monkeypatch, tmp_path)


def read_directly(path, size=MIB):
    with descriptor(path, os.O_RDONLY | os.O_DIRECT) as fd:
        return os.read(fd, size)


@pytest.mark.parametrize("name, keys, warning", [
    ("mlx5", WINDOWS, ""), ("irdma", NO_WINDOWS, ""), ("bnxt_re", NO_WINDOWS, ""), ("hns", NO_WINDOWS, "bind"),
    ("mana", NO_WINDOWS, "ibv_post_send")])
def test_each_adapter_carries_data_with_the_keys_that_it_can(cli, adapter, server, tmp_path, name, keys, warning):
    (tmp_path / "file").write_bytes(noise(3 * MIB + 1))
    played = adapter.environment(name)
    copied = cli.attempt("cp", "-o", "keys=8192", tmp_path / "file", cli.url("file"), env=played)
    assert copied.returncode == 0 and bool(copied.stderr) == bool(warning) and warning in copied.stderr.decode()
    assert_same(server.read("file"), noise(3 * MIB + 1))
    assert_same(cli.attempt("cat", cli.url("file"), env=played).stdout, noise(3 * MIB + 1))
    assert keys in cli.attempt("doctor", cli.url(), env=played).stdout.decode()
    assert {ordering for _, ordering in adapter.logged("memory") + adapter.logged("key")} == {"relaxed"}


def test_selftest_passes_where_windows_fail(cli, adapter):
    done = cli.attempt("selftest", "--json", "-t", "2", cli.url(), env=adapter.environment("hns"))
    assert done.returncode == 0 and records_in(done.stdout)[-1]["detail"] == "passed", done


def test_windows_can_be_turned_off(connect):
    client = connect("nowindows")
    client.put("file", noise(MIB))
    assert NO_WINDOWS in client.describe() and client.get("file") == noise(MIB)


def test_other_calls_go_on_while_a_key_is_registered_or_deregistered(mount, adapter, server):
    server.write("file", noise(MIB))
    mnt = adapter.mount(mount, "irdma", delay=2_000_000)
    with concurrent.futures.ThreadPoolExecutor(1) as pool, events.recording(mnt, "rpc_done", "mr_map") as seen:
        reading = pool.submit(read_directly, mnt / "file", 65536)
        for step in (lambda: adapter.has_begun_key(65536), adapter.has_begun_to_drop_every_key):
            programs.eventually(step)
            os.statvfs(mnt)
        assert_same(reading.result(), noise(MIB)[:65536])
    steps = [event.get("procedure") or event["length"] for event in seen]
    first, last = steps.index(65536), steps.index("READ")
    assert "GETATTR" in steps[steps.index("OPEN"):first] and "GETATTR" in steps[first:last]


def test_a_reader_that_is_killed_during_its_registration_leaves_no_key(mount, adapter, server, machine):
    server.write("file", noise(MIB))
    mnt = adapter.mount(mount, "irdma", delay=500_000)
    with programs.started("dd", f"if={mnt}/file", "of=/dev/null", "bs=1M", "iflag=direct") as reader:
        programs.eventually(lambda: adapter.has_begun_key(MIB))
        reader.send_signal(signal.SIGKILL)
    programs.eventually(adapter.has_begun_to_drop_every_key)
    assert_same(read_directly(mnt / "file"), noise(MIB))
    assert events.counters(mnt)["paths"][0]["levels"]["keys_in_use"] == 0
    assert "rxe_reg_user_mr" not in machine.sh("dmesg"), "memory was registered after it had been freed"


def test_connections_share_a_domain_and_spread_their_interrupts(mount, adapter, server):
    server.write("file", noise(MIB))
    mnt = adapter.mount(mount, "mlx5", "nconnect=4,tos=106")
    with descriptor(mnt / "file", os.O_RDONLY | os.O_DIRECT) as fd:
        aligned = mmap.mmap(-1, MIB)
        for _ in range(8):
            assert os.preadv(fd, [aligned], 0) == MIB and aligned[:] == noise(MIB)
    assert all(path["totals"]["write_chunks"] for path in events.counters(mnt)["paths"])
    domains = [domain for [domain] in adapter.logged("pair")]
    assert len(domains) >= 4 and len(set(domains)) == 1
    # A buffer of the mount has room for FUSE's headers too.
    assert 1 <= sum(MIB <= int(size) <= MIB + 65536 for size, _ in adapter.logged("memory")) < 4
    assert len({vector for [vector] in adapter.logged("vector")}) == 4
    assert adapter.logged("class") == [["106"]] * 4


def test_messages_lie_on_the_devices_node(mount, adapter, tmp_path):
    (tmp_path / "device").mkdir()
    (tmp_path / "device/numa_node").write_text("0\n")
    mnt = adapter.mount(mount, "mlx5", sysfs=tmp_path)
    assert pathlib.Path(f"/proc/{mounts.daemon_of(mnt)}/numa_maps").read_text().count("prefer:0") == 1


def test_a_stale_rejection_and_a_failed_queue_pair_are_ridden_out(mount, adapter, machine):
    mnt = adapter.mount(mount, "mlx5", "remoteports=192.0.2.129", rejects=2, fatal=1)
    assert [length for length, _ in adapter.logged("accepted")] == ["196"] * 3
    machine.sh("ip addr add 192.0.2.201/25 dev roce1")
    try:
        programs.eventually(lambda: len(adapter.logged("accepted")) > 3)
    finally:
        machine.sh("ip addr del 192.0.2.201/25 dev roce1")
    (mnt / "file").write_bytes(noise(MIB))
    assert_same(read_directly(mnt / "file"), noise(MIB))
    assert len({port for _, port in adapter.logged("accepted")[2:]}) == 1


def test_an_address_that_nobody_has_is_not_blamed_on_the_device(cli):
    done = cli.attempt("ls", "-o", "provider=auto", "nfs://192.0.2.77/export")
    assert b"provider=verbs: nothing answers at that address" in done.stderr and b"iwarp" not in done.stderr


def test_an_efa_is_called_unusable(cli):
    pretend = "mount -t tmpfs tmpfs /sys/class/infiniband; mkdir -p /sys/class/infiniband/efa_0/device; " \
              'ln -s ../drivers/efa /sys/class/infiniband/efa_0/device/driver; exec "$@"'
    done = programs.attempt("unshare", "-m", "sh", "-ec", pretend, "-", *cli.line("ls", "nfs://203.0.113.1/export"))
    assert "an EFA has no reliable connections" in done.stderr

"""nfsrdma doctor on setups that are broken in one way each, and the command against the kernel's server."""
import contextlib
import os
import socketserver
import struct
import threading

import pytest

from support import programs
from support.checks import MIB, noise
from support.command import cli_fixture, records_in  # noqa: F401
from support.rdma_relay import relay_fixture  # noqa: F401

pytestmark = pytest.mark.only(version="4.2")
CHECKS = ["device", "route", "memlock", "listener", "security", "versions", "export"]
UNUSED_PORT = 20001


def examine(url, options, under=()):
    """The findings by check. They come in order, and end at the first failure."""
    done = programs.attempt(*under, programs.command, "doctor", "--json", "-o", options, url)
    found = records_in(done.stdout.encode())
    statuses = [each["status"] for each in found]
    assert found and [each["check"] for each in found] == CHECKS[:len(found)], done
    assert "failed" not in statuses[:-1] and (statuses[-1] == "failed" or len(found) == len(CHECKS))
    assert done.returncode == (statuses[-1] == "failed")
    assert all(bool(each["remedy"]) == (each["status"] != "ok") for each in found)
    return {each["check"]: each for each in found}


def assert_fails_at(check, findings, detail, remedy):
    last = list(findings.values())[-1]
    assert (last["check"], last["status"]) == (check, "failed") and detail in last["detail"], last
    assert remedy in last["remedy"], last


@contextlib.contextmanager
def server_of_version(version):
    """Answers NULL in that version of NFS, and PROG_MISMATCH in others. Gives its port."""
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(ConnectionError):
                while mark := self.rfile.read(4):
                    xid, _, _, _, asked = struct.unpack_from(">5I", self.rfile.read(int.from_bytes(mark) & 0xffff))
                    words = [xid, 1, 0, 0, 0] + ([0] if asked == version else [2, version, version])
                    self.wfile.write(struct.pack(f">{len(words) + 1}I", 1 << 31 | 4 * len(words), *words))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield mock.server_address[1]
        finally:
            mock.shutdown()


@pytest.mark.place("ganesha")
def test_a_path_that_is_down_is_told(cli, relay):
    for addresses, status in (("127.0.0.1,nconnect=2", "ok"), ("127.0.0.1~127.0.0.99", "note")):
        assert examine(cli.url(), f"port={relay.port},remoteports={addresses}")["export"]["status"] == status


def with_sysfs(script):
    """Runs a program where /sys/class holds only what the script makes."""
    script = f'mount -t tmpfs tmpfs /sys/class; cd /sys/class; {script}; exec "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, "-"]


@pytest.mark.place("ganesha")
def test_no_device_is_told_but_is_no_failure(cli, relay):
    findings = examine(cli.url(), f"port={relay.port}", with_sysfs("true"))
    assert findings["device"]["status"] == "note" and "software iWARP" in findings["device"]["detail"]
    negotiated = dict(status="ok", vers="4.2", proto="rdma", provider="iwarp", rsize=MIB)
    assert findings["export"].items() >= negotiated.items()
    assert_fails_at("device", examine(cli.url(), f"port={relay.port},provider=verbs", with_sysfs("true")),
                    "no RDMA device", "rdma link add")
    port_down = ("mkdir -p infiniband/mlx5_0/ports/1; cd infiniband/mlx5_0/ports/1; echo '1: DOWN' > state;"
                 "echo InfiniBand > link_layer")
    assert_fails_at("device", examine(cli.url(), f"port={relay.port},provider=verbs", with_sysfs(port_down)),
                    "mlx5_0 port 1 (InfiniBand, DOWN)", "subnet manager")


@pytest.mark.place("ganesha")
def test_each_failure_is_laid_at_its_own_step(cli, server):
    # A network namespace with no interface up, from which nothing can leave.
    assert_fails_at("route", examine("192.0.2.1", "tcp", ["unshare", "--net"]), "unreachable", "ip route")
    assert_fails_at("route", examine("no..name:/export", "tcp", ["unshare", "--net"]), "cannot resolve", "name")
    assert_fails_at("listener", examine(cli.url(), f"port={UNUSED_PORT}"), "2049 does answer",
                    f"rdma=y and rdma-port={UNUSED_PORT}")
    assert_fails_at("listener", examine(cli.url(), f"tcp,port={UNUSED_PORT}"), "refused", "start the NFS server")
    with server_of_version(3) as port:
        assert_fails_at("versions", examine("127.0.0.1:/none", f"tcp,port={port},vers=4"), "version", "use vers=3")
    with server_of_version(2) as port:
        assert_fails_at("versions", examine("127.0.0.1:/none", f"tcp,port={port}"), "version", "enable NFS")
    assert_fails_at("export", examine(cli.url(), f"tcp,vers=3,mountport={UNUSED_PORT}"), "MOUNT", "rpc.mountd")
    for path, remedy in (("/exprot", "it exports /export"), ("/export/no/such", "the export /export is there")):
        assert_fails_at("export", examine(f"127.0.0.1:{path}", "tcp,vers=4.2"), path, remedy)
    server.sh("mkdir -m 700 private")
    assert_fails_at("export", examine(cli.url("private"), "tcp,uid=7,gid=7"), "Permission denied", "permissions")
    assert [line.split()[:2] for line in cli.lines("doctor", cli.url())] == [["ok", check] for check in CHECKS]


@pytest.mark.place("guest")
def test_doctor_finds_the_device_on_the_route(cli, route):
    findings = examine(cli.url(), "")
    assert {each["status"] for each in findings.values()} == {"ok"}
    devices = findings["device"]["detail"]
    assert "rxe0 port 1 (RoCE, ACTIVE, on roce0)" in devices and "siw0 port 1 (iWARP, ACTIVE" in devices
    assert findings["route"]["detail"].endswith(f"by {route.fabric}0 port 1")
    assert findings["export"]["provider"] == "verbs"


@pytest.mark.place("guest")
@pytest.mark.only(fabric="rxe")
def test_doctor_on_a_device_that_is_of_no_use(cli):
    limited = ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock"]
    assert_fails_at("memlock", examine(cli.url(), "", limited), "RLIMIT_MEMLOCK is 64 KiB", "ulimit -l")
    assert_fails_at("listener", examine(cli.url(), f"port={UNUSED_PORT}"), "2049 does answer", f"rdma {UNUSED_PORT}")
    assert_fails_at("security", examine(f"{cli.host}:/exports/kerberos", "sec=sys"), "not allow sec=sys", "sec=krb5")


@pytest.mark.place("host")
def test_doctor_and_exports_against_the_kernel(cli):
    assert examine(cli.url(), cli.way.options())["export"]["provider"] == "iwarp"
    assert "is read-only" in examine(f"{cli.host}:/exports/readonly", cli.way.options())["export"]["detail"]
    exports = {each["path"]: each["clients"] for each in cli.records("exports", cli.host)}
    assert exports["/export"] == ["*"] and "/exports/small" in exports
    cli.fails("rm", "-r", f"{cli.host}:/exports/small", saying="the root of an export")


@pytest.mark.place("guest")
@pytest.mark.only(fabric="rxe")
def test_a_copy_that_fills_the_export_leaves_the_old_file(cli, tmp_path):
    folder = f"/exports/small/cli-{os.getpid()}"
    (tmp_path / "fits").write_bytes(noise(MIB + 1))
    (tmp_path / "too large").write_bytes(noise(5 * MIB))
    os.mkdir(folder)
    try:
        cli("cp", tmp_path / "fits", f"{cli.host}:{folder}/f")
        for version, name in (("3", "new"), ("4.2", "f")):
            cli.fails("cp", "-o", f"vers={version}", tmp_path / "too large", f"{cli.host}:{folder}/{name}",
                      saying=f"{folder}/{name}': No space left on device")
        assert os.listdir(folder) == ["f"]
        programs.run("cmp", tmp_path / "fits", f"{folder}/f")
        cli.fails("cp", "-o", "vers=3", tmp_path / "too large", f"{cli.host}:{folder}/f", saying="may be incomplete")
    finally:
        programs.run("rm", "-r", folder)

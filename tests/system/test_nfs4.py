"""What NFSv4 adds: negotiation, names, few round trips, and 4.2's operations."""
import ctypes
import errno
import os
import subprocess

import pytest

from support import events, library, programs, servers
from support.checks import KIB, MIB, assert_same, descriptor, fails_with, noise

pytestmark = pytest.mark.only(version="4.0 4.1 4.2")
version_4_2 = pytest.mark.only(version="4.2")
linux_server = pytest.mark.only(fabric="rxe siw iwarp")


def without_version(route, more=""):
    return route.options(more).split(",", 1)[1]


@version_4_2
@pytest.mark.only(fabric="rxe")
def test_negotiation_takes_the_best_version_on_offer(route, server, machine):
    def negotiated(options=""):
        with library.Client(route.source(server.export), without_version(route, options)) as client:
            return client.describe().split()[0]

    def offer(flags):
        machine.sh(f"rpc.nfsd 0; rpc.nfsd --rdma=20049 --grace-time 10 --lease-time 10 {flags} 8")

    assert negotiated() == negotiated("vers=4") == "vers=4.2" and negotiated("vers=4,minorversion=1") == "vers=4.1"
    try:
        offer("-N 4.2")
        assert negotiated() == negotiated("vers=4") == "vers=4.1"
        with fails_with(errno.EPROTONOSUPPORT, "vers="):
            negotiated("vers=4.2")
        offer("-N 4.1 -N 4.2")
        assert negotiated() == negotiated("vers=4") == "vers=4.0"
        offer("-N 4")
        assert negotiated() == "vers=3"
        with fails_with(errno.EPROTONOSUPPORT, "vers="):
            negotiated("vers=4")
    finally:
        offer("-V 4 -V 4.0 -V 4.1 -V 4.2")
        servers.end_grace(machine)


def test_a_path_is_one_call_and_so_is_a_small_file(client, server):
    server.sh("mkdir -p a/b/c/d; ln -s a/b link")
    server.write("a/b/c/d/small", noise(16 * KIB))
    server.write("a/large", noise(2 * MIB + 1))
    room = ctypes.create_string_buffer(3 * MIB)
    with events.recording(None, "rpc_done") as seen:
        assert client.stat("a/b/c/d/small").size == 16 * KIB
        assert client.read_file("a/b/c/d/small", room, len(room)) == 16 * KIB
    assert seen.calls() == ["LOOKUP", "READ"] and room.raw[:16 * KIB] == noise(16 * KIB)
    assert client.read_file("link/c/d/small", room, 16 * KIB) == 16 * KIB
    assert_same(ctypes.string_at(room, client.read_file("a/large", room, len(room))), noise(2 * MIB + 1))
    with fails_with(errno.EISDIR):
        client.read_file("a", room, 1)


def test_a_path_longer_than_one_compound(client, server):
    path = "/".join(["d"] * 70)
    server.sh(f"mkdir -p {path}; echo deep > {path}/file")
    assert client.get(f"{path}/file") == b"deep\n"


@linux_server
def test_a_reply_chunk_is_offered_only_where_it_is_needed(client):
    with events.recording(None, "rpc_done", "chunk_reply") as seen:
        client.put("file", b"data")
        client.symlink("file", "link")
        client.rename("link", "other")
        assert client.get("other") == b"data" and len(client.listdir("/")) == 2
    long_replies = {event["task"] for event in seen.named("chunk_reply")}
    assert {event["procedure"] for event in seen.named("rpc_done") if event["task"] in long_replies} == {
        "READLINK", "READDIR"}


@linux_server
def test_the_pseudo_root_leads_into_every_export(mount, machine):
    root = mount(path="/")
    folders = [root, root / "export", *(root / "exports" / name for name in ("squashed", "small", "readonly", "xfs"))]
    assert len({folder.stat().st_ino for folder in folders}) == len(folders)
    assert {"small", "kerberos", "referral"} <= set(os.listdir(root / "exports"))
    (root / "exports/small/file").write_bytes(b"crossed")
    assert machine.read("/exports/small/file") == b"crossed"
    with fails_with(errno.EXDEV):
        os.rename(root / "exports/small/file", root / "exports/squashed/file")
    (root / "exports/small/file").unlink()


@linux_server
def test_a_kerberos_export_is_explained(connect):
    with fails_with(errno.EACCES, "cannot use sec=krb5: no Kerberos ticket"):
        connect(path="/exports/kerberos")


@version_4_2
@pytest.mark.only(fabric="rxe")
def test_owners_by_name(connect, server, machine):
    switch = "/sys/module/nfsd/parameters/nfs4_disable_idmapping"
    machine.write("/etc/idmapd.conf", b"[General]\nDomain = lab.example\n[Mapping]\nNobody-Group = nogroup\n")
    machine.sh("mountpoint -q /var/lib/nfs/rpc_pipefs || mount -t rpc_pipefs pipefs /var/lib/nfs/rpc_pipefs")
    with subprocess.Popen(["rpc.idmapd", "-f", "-S"]) as mapper:
        try:
            programs.eventually(lambda: "nfs4.nametoid" in machine.sh(f"ls -l /proc/{mapper.pid}/fd || true"))
            machine.sh(f"echo N > {switch}")
            client = connect()
            client.put("file", b"")
            client.chown("file", 1, 2)
            assert server.sh("stat -c %U:%G file") == "daemon:bin\n"
            assert (client.stat("file").uid, client.stat("file").gid) == (1, 2)
            assert connect("domain=other.example").stat("file").uid == 65534
        finally:
            machine.sh(f"echo Y > {switch}")
            mapper.terminate()


@version_4_2
@linux_server
class TestServerSideWork:
    def test_a_copy_moves_no_file_data(self, mnt, server):
        server.write("seed", noise(MIB + 1))
        server.sh("for n in 1 2 3 4 5 6 7 8; do cat seed seed > twice; mv twice seed; done; truncate -s 256M seed")
        with events.recording(mnt, "rpc_done") as seen:
            programs.run("cp", mnt / "seed", mnt / "copy")
        assert "COPY" in seen.procedures() and not {"READ", "WRITE"} & set(seen.procedures())
        assert sum(event["sent"] + event["received"] for event in seen) < MIB
        assert (mnt / "copy").stat().st_size == 256 * MIB and server.sh("cmp seed copy && echo same") == "same\n"

    def test_a_copy_sees_buffered_writes_and_stops_at_the_end(self, client):
        with client.create("from") as source, client.create("to") as target:
            source.write(b"0123456789")
            target.write(b"abcdefgh")
            assert source.copy_range(6, target, 2, 100) == 4 and source.copy_range(50, target, 0, 1) == 0
            assert target.read(100) == b"ab6789gh"

    def test_clone(self, connect, client, machine):
        on_xfs = connect(path="/exports/xfs")
        with on_xfs.create("from") as source, on_xfs.create("to") as target:
            source.write(noise(MIB))
            source.clone_range(0, target, 0, 0)
            assert_same(target.read(2 * MIB), noise(MIB))
        assert "shared" in machine.sh("cd /exports/xfs; filefrag -v to; rm from to")
        with client.create("a") as source, client.create("b") as target, fails_with(errno.EOPNOTSUPP):
            source.clone_range(0, target, 0, 0)

    def test_holes(self, mnt, server):
        punch_hole, libc = 3, ctypes.CDLL(None)
        with descriptor(mnt / "file", os.O_RDWR | os.O_CREAT) as fd:
            os.write(fd, b"x" * 3 * MIB)
            assert libc.fallocate(fd, punch_hole, ctypes.c_int64(MIB), ctypes.c_int64(MIB)) == 0
            assert os.pread(fd, 4, MIB - 2) == b"xx\0\0"
            assert os.lseek(fd, 0, os.SEEK_HOLE) == MIB and os.lseek(fd, MIB, os.SEEK_DATA) == 2 * MIB
            assert os.lseek(fd, 2 * MIB, os.SEEK_HOLE) == 3 * MIB
            with fails_with(errno.ENXIO):
                os.lseek(fd, 3 * MIB, os.SEEK_DATA)
            assert libc.fallocate(fd, 0, ctypes.c_int64(3 * MIB), ctypes.c_int64(5 * MIB)) == 0
            assert os.fstat(fd).st_size == 8 * MIB
        assert int(server.sh("stat -c %b file")) * 512 >= 7 * MIB

    def test_holes_through_the_library(self, client):
        with client.create("file") as file:
            file.write(b"x" * 2 * MIB)
            file.deallocate(0, MIB)
            file.allocate(2 * MIB, MIB)
            assert (file.seek_hole(0), file.seek_data(0), file.fstat().size) == (0, MIB, 3 * MIB)

    def test_extended_attributes(self, mnt, server):
        path = mnt / "file"
        path.touch()
        os.setxattr(path, "user.a", b"one\0two")
        os.setxattr(path, "user.empty", b"")
        assert os.getxattr(path, "user.a") == b"one\0two" and os.getxattr(path, "user.empty") == b""
        assert server.sh("getfattr --only-values -n user.a file") == "one\0two"
        assert sorted(os.listxattr(path)) == ["system.nfs4_acl", "user.a", "user.empty"]
        with fails_with(errno.EEXIST):
            os.setxattr(path, "user.a", b"", os.XATTR_CREATE)
        os.removexattr(path, "user.a")
        with fails_with(errno.ENODATA):
            os.getxattr(path, "user.a")
        with fails_with(errno.EOPNOTSUPP):
            os.setxattr(path, "trusted.a", b"")

    def test_long_extended_attributes(self, connect):
        client = connect(path="/exports/xfs")
        client.put("file", b"")
        names = [f"user.{index:0200}" for index in range(40)]
        for name in names:
            client.setxattr("file", name, b"", 0, 0)
        client.setxattr("file", names[0], noise(60001), 60001, os.XATTR_REPLACE)
        assert client.text("getxattr", "file", names[0]) == noise(60001)
        assert set(names) <= set(client.text("listxattr", "file").decode().split("\0"))
        with fails_with(errno.ERANGE):
            client.getxattr("file", names[0], ctypes.create_string_buffer(5), 5)
        client.removexattr("file", names[0])
        client.unlink("file")


@pytest.mark.only(version="4.0 4.1")
def test_without_4_2_the_kernel_falls_back(mnt, client, server):
    (mnt / "from").write_bytes(noise(MIB))
    programs.run("cp", mnt / "from", mnt / "to")
    assert_same(server.read("to"), noise(MIB))
    with descriptor(mnt / "to", os.O_RDONLY) as fd:
        assert os.lseek(fd, 0, os.SEEK_HOLE) == MIB
    with client.open("to") as file, fails_with(errno.EOPNOTSUPP, "NFSv4.2"):
        file.seek_hole(0)


@linux_server
def test_acl_tools(mnt, server):
    path = mnt / "file"
    path.touch(0o600)
    programs.run("nfs4_setfacl", "-a", "A::1234:R", path)
    assert "A::1234:r" in programs.run("nfs4_getfacl", path)
    assert "user:1234:r--" in server.sh("getfacl -n file") and path.stat().st_mode & 0o777 == 0o640

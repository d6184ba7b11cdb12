"""mount.nfsrdma-fuse as a command: mount(8), installation and mistakes."""
import os
import pathlib
import socket
import tempfile
import threading

import pytest

from support import mounts, programs, servers


def assert_one_line(done, status, *phrases):
    assert (done.returncode, len(done.stderr.splitlines()), done.stdout) == (status, 1, ""), done.stderr
    for phrase in phrases:
        assert phrase in done.stderr


@pytest.fixture
def helper(route, server, mountpoint):
    def attempt(options="", *flags, source=None):
        return programs.attempt(programs.mount_helper, source or route.source(server.export), mountpoint, *flags,
                                "-o", route.options(options))
    return attempt


def test_a_wrong_export_is_explained(helper, route):
    assert_one_line(helper(source=route.source("/nowhere")), 32, "/nowhere", "check the path")


@pytest.mark.only(fabric="tcp", version="3")
def test_a_missing_export_is_called_missing_when_any_version_may_be_used(route, mountpoint):
    done = programs.attempt(programs.mount_helper, route.source("/nowhere"), mountpoint, "-o", "proto=tcp")
    assert_one_line(done, 32, "it exports", "No such file")


@pytest.mark.only(fabric="rxe", version="3")
def test_io_uring_is_refused_by_a_kernel_without_it(helper, mountpoint):
    assert_one_line(helper("io_uring"), 32, "cannot use io_uring", "enable_uring")
    assert mounts.table_entry(mountpoint) is None


def test_a_wrong_port_is_explained(helper, mountpoint):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        assert_one_line(helper(f"port={port}"), 32, f":{port}", "check that the")
    assert mounts.table_entry(mountpoint) is None


@pytest.mark.only(fabric="iwarp", version="3")
class TestMistakes:
    @pytest.mark.parametrize("options, phrase", [
        ("rsise=1M", "did you mean rsize?"), ("port=many", "use a whole number"), ("sec=krb4", "use sys, krb5"),
        ("proto=udp", "use rdma or"), ("a\x1b[2Jb", "a\\x1b[2jb")])
    def test_options(self, helper, options, phrase):
        assert_one_line(helper(options), 1, phrase)

    def test_sloppy_ignores_unknown_options_but_not_security(self, helper):
        assert_one_line(helper("sec=krb4", "-s"), 1, "use sys, krb5")
        assert_one_line(helper("frobnicate", "-s"), 0, "ignoring unknown option")

    def test_a_host_that_cannot_be_resolved(self, helper):
        # An address of the wrong family fails with no query to any name server.
        assert_one_line(helper("proto=rdma6"), 32, "cannot resolve '127.0.0.1'", "check the server's name")

    def test_no_device(self, helper):
        assert_one_line(helper("provider=verbs"), 32, "RDMA device", "provider=iwarp")

    def test_a_listener_that_is_not_iwarp(self, helper):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            def answer():
                with listener.accept()[0] as peer:
                    peer.recv(100)
                    peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            threading.Thread(target=answer, daemon=True).start()
            assert_one_line(helper(f"port={listener.getsockname()[1]}"), 32, "does not speak iWARP", "RoCE")

    def test_usage(self, route):
        assert_one_line(programs.attempt(programs.mount_helper), 1, "usage:")
        assert_one_line(programs.attempt(programs.mount_helper, "/", route.source("/export")), 1, "comes before")
        assert_one_line(programs.attempt(programs.mount_helper, "no-colon", "/"), 1, "server:/export")
        assert_one_line(programs.attempt(programs.mount_helper, route.source("/export"), "/nonexistent"), 32, "folder")

    def test_mounting_twice_however_it_is_spelt(self, helper, route, server):
        assert helper().returncode == 0
        source = route.source(server.export)
        for spelling in (source, source + "/", "nfs://" + source.replace(":/", "/")):
            assert_one_line(helper(source=spelling), 32, "already mounted")

    def test_a_fake_mount_mounts_nothing(self, helper, mountpoint):
        assert_one_line(helper("", "-fvn"), 0, "vers=3")
        assert mounts.table_entry(mountpoint) is None


@pytest.mark.only(fabric="iwarp", version="3")
def test_four_mistakes_give_four_messages_each_with_its_remedy(helper, route):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert_one_line(helper(f"port={unused.getsockname()[1]}"), 32, "refused", "listens for RDMA on that port")
    assert_one_line(helper("provider=verbs"), 32, "RDMA device", "use provider=iwarp")
    assert_one_line(helper(source=route.source("/nowhere")), 32, "/nowhere", "check the path")
    assert_one_line(helper("vers=4.3"), 1, "not supported", "use vers=4.2")


@pytest.mark.only(fabric="iwarp tcp")
def test_success_means_that_the_mount_answers(helper, route, server, mountpoint):
    server.write("file", b"")
    for _ in range(100 if route.fabric == "tcp" else 10):
        assert helper().returncode == 0 and os.listdir(mountpoint) == ["file"]
        programs.run("umount", mountpoint)


@pytest.mark.only(fabric="iwarp")
def test_a_path_cannot_add_a_fuse_option(helper, route, server, mountpoint):
    name = "a,suid,b \\c"
    server.sh(f"mkdir '{name}'; touch '{name}/file'")
    source = route.source(f"{server.export}/{name}")
    assert helper(source=source).returncode == 0
    shown, kind, options = mounts.table_entry(mountpoint)
    assert (shown, kind, os.listdir(mountpoint)) == (source, "fuse.nfsrdma-fuse", ["file"])
    assert {"nosuid", "nodev"} <= set(options)


@pytest.fixture(scope="module")
def installed():
    """A DESTDIR install, whose programs therefore run away from the prefix that they were built for."""
    with tempfile.TemporaryDirectory(prefix="nfsrdma-test.") as folder:
        os.chmod(folder, 0o755)
        programs.run("meson", "install", "-C", programs.build, "--no-rebuild", "--destdir", folder)
        yield {path.name: path for path in pathlib.Path(folder).rglob("*") if not path.is_dir()}


@pytest.mark.only(fabric="iwarp", version="3")
@pytest.mark.usefixtures("route")
class TestInstalled:
    def test_programs_run_with_no_environment(self, installed, route, server, mountpoint):
        helper = installed["mount.nfsrdma-fuse"]
        programs.run(helper, route.source(server.export), mountpoint, "-o", route.options(), env={})
        assert mountpoint in programs.run(installed["nfsrdma-stat"], env={})
        assert installed["mount.fuse.nfsrdma-fuse"].samefile(helper)
        assert {"nfsrdma.h", "nfsrdma.pc", "libnfsrdma.so.0", "nfsrdma-options.5"} <= installed.keys()

    def test_the_library_exports_only_its_api(self, installed):
        symbols = programs.run("nm", "-D", "--defined-only", "-j", installed["libnfsrdma.so"]).split()
        assert "nfsrdma_connect@@NFSRDMA_0.1" in symbols
        assert [name for name in symbols if not name.lower().startswith("nfsrdma_")] == []

    @pytest.mark.parametrize("kind", ["nfsrdma-fuse", "fuse.nfsrdma-fuse"])
    def test_mount_8_finds_the_helper(self, installed, server, mountpoint, kind):
        server.write("file", b"through mount(8)\n")
        options = (f"rw,nolock,vers=3,provider=iwarp,port={servers.lab_port('RDMA')},mountproto=tcp,"
                   f"mountport={servers.lab_port('MOUNT')}")
        # In a mount namespace, so that the host's /sbin stays as it is.
        script = f"""mount -t overlay -o lowerdir={installed['mount.nfsrdma-fuse'].parent}:/usr/sbin overlay /usr/sbin
            mount -t {kind} -o {options} 127.0.0.1:{server.export} {mountpoint}
            cat {mountpoint}/file; findmnt -no VFS-OPTIONS {mountpoint}; umount {mountpoint}"""
        assert programs.run("unshare", "-m", "sh", "-ec", script) == "through mount(8)\nrw,nosuid,nodev,relatime\n"

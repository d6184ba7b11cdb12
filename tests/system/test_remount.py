"""The generic flags of mount(8), at a mount and at a remount."""
import contextlib
import ctypes
import errno
import mmap
import os
import subprocess

import pytest

from support import mounts, programs
from support.checks import NOBODY, as_user, descriptor, fails_with
from support.relay import link_fixture  # noqa: F401

over_tcp = pytest.mark.only(fabric="tcp", version="4.2")
in_guest = pytest.mark.only(fabric="rxe", version="4.2")
CONTEXT = 'context="system_u:object_r:nfs_t:s0:c1,c2"'


def flags_of(path):
    return {flag for flag in mounts.table_entry(path)[2] if "=" not in flag and flag != "allow_other"}


def remount_line(path, options):
    return programs.mount_helper, mounts.table_entry(path)[0], path, "-o", "remount," + options


def remount(path, options, status=0):
    done = programs.attempt(*remount_line(path, options))
    assert done.returncode == status, done.stderr
    return done.stderr


@pytest.fixture
def installed_helper(tmp_path):
    """The suite has a mount namespace of its own, so the host's /sbin stays as it is."""
    (tmp_path / "sbin").mkdir()
    for name in ("mount.nfsrdma-fuse", "mount.fuse.nfsrdma-fuse"):
        (tmp_path / "sbin" / name).symlink_to(programs.mount_helper)
    programs.run("mount", "-t", "overlay", "-o", f"lowerdir={tmp_path}/sbin:/usr/sbin", "overlay", "/usr/sbin")
    yield
    mounts.unmount("/usr/sbin", mounts.LAZY)


@over_tcp
@pytest.mark.usefixtures("installed_helper")
@pytest.mark.parametrize("has_fstab_line", [True, False])
def test_mount_8_makes_it_read_only_and_writable(route, server, mountpoint, tmp_path, has_fstab_line):
    source, options = route.source(server.export), route.options("ro,noexec,nosymfollow,timeo=77,_netdev")
    (tmp_path / "fstab").write_text(f"{source}/ {mountpoint} nfsrdma-fuse {options} 0 0\n" * has_fstab_line)
    command = ["mount", "-T", tmp_path / "fstab", mountpoint, "-o"]
    programs.run("mount", "-t", "nfsrdma-fuse", "-o", options, source, mountpoint)
    kept = {"nosuid", "nodev", "noexec", "nosymfollow", "relatime"}
    for name in "ab":
        assert flags_of(mountpoint) == kept | {"ro"}
        with fails_with(errno.EROFS):
            os.mkdir(f"{mountpoint}/{name}")
        programs.run(*command, "remount,rw")
        assert flags_of(mountpoint) == kept | {"rw"}
        programs.run("sh", "-c", f"echo {name} > {mountpoint}/{name}")
        programs.run(*command, "remount,ro")
        assert server.read(name) == f"{name}\n".encode()
    refused = programs.attempt(*command, "remount,rw,timeo=78")
    assert refused.returncode == 1 and "change timeo=77 to timeo=78" in refused.stderr
    assert "ro" in flags_of(mountpoint)
    programs.run(*command, "remount,exec,suid=1")
    assert flags_of(mountpoint) == kept - {"noexec", "nosuid"} | {"ro"}


@pytest.mark.only(fabric="tcp rxe", version="4.2")
def test_flags_reach_the_kernel_and_can_change(mount, server):
    server.sh("echo text > file; ln -s file link")
    mnt = mount("nosymfollow,noatime,nodiratime,dirsync,lazytime,silent,iversion,nomand,suid")
    assert flags_of(mnt) == {"rw", "nodev", "nosymfollow", "noatime", "nodiratime", "dirsync", "lazytime"}
    with fails_with(errno.ELOOP):
        (mnt / "link").read_text()
    assert "is no longer nosymfollow" in remount(mnt, "strictatime,noexec,sync")
    assert flags_of(mnt) == {"rw", "nodev", "noexec", "dirsync", "sync"}
    assert (mnt / "link").read_text() == "text\n"
    assert remount(mnt, "exec,nosuid,relatime") == ""
    assert flags_of(mnt) == {"rw", "nosuid", "nodev", "dirsync", "relatime"}


@over_tcp
def test_sync_comes_and_goes(link, mount, server):
    mnt = mount(f"port={link.port},sync")
    script = "fd = os.open(path, os.O_WRONLY | os.O_CREAT); os.write(fd, b'1')", "os.write(fd, b'2'); print(flush=True)"
    remount(mnt, "async")
    with programs.paused_script(*script, path=str(mnt / "gathered")) as writer:
        link.stall()
        writer.resume()
        assert writer.stdout.readline()
        link.come_back()
    with descriptor(mnt / "stable", os.O_WRONLY | os.O_CREAT) as opened_before:
        remount(mnt, "sync")
        os.write(opened_before, b"at once")
        assert server.read("stable") == b"at once"


@over_tcp
def test_what_cannot_be_done_is_refused_with_its_cause(mnt, mountpoint, route):
    assert "change hard to soft" in remount(mnt, "ro,soft", 1)
    assert f"add {CONTEXT}" in remount(mnt, CONTEXT, 1)
    assert "unknown option 'noexce'" in remount(mnt, "noexce", 1)
    with open(mnt / "file", "w"):
        assert "open for writing" in remount(mnt, "ro", 32)
    with mounts.stopped(mnt):
        assert "daemon is stopped" in remount(mnt, "ro", 32)
    for source, path, cause in ((route.source("/other"), mnt, "not of"), ("s:/", mountpoint, "nothing is mounted"),
                                ("s:/", "/proc", "of type proc")):
        assert cause in programs.attempt(programs.mount_helper, source, path, "-o", "remount,ro").stderr
    programs.run(*remount_line(mnt, "ro"), "-f")
    assert "rw" in flags_of(mnt)

    for _ in range(2):
        mounts.crash(mnt)
    mounts.kill_for_good(mnt)
    assert "daemon has ended" in remount(mnt, "ro", 32)
    mounts.detach(mnt)


@contextlib.contextmanager
def changed_mapping(path):
    """Unmapped at the end. Its file is closed by then, so nothing waits for the data."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    with descriptor(path, os.O_RDWR) as fd:
        address = ctypes.c_void_p(libc.mmap(None, 3, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0))
    ctypes.memmove(address, b"new", 3)
    yield
    assert libc.munmap(address, 3) == 0


@pytest.mark.only(fabric="tcp", version="3")
def test_it_waits_until_written_data_is_stable(mount, link, server):
    server.write("file", b"old")
    mnt = mount(f"port={link.port}")
    with changed_mapping(mnt / "file"):
        link.stall()
    with programs.started(*remount_line(mnt, "ro"), stderr=subprocess.PIPE, text=True) as helper:
        assert "waiting for the server" in helper.stderr.readline() and server.read("file") == b"old"
        link.come_back()
        assert helper.wait(60) == 0
    assert server.read("file") == b"new" and "ro" in flags_of(mnt)


@pytest.mark.only(fabric="tcp", version="3")
def test_it_fails_once_for_data_that_was_lost(mount, link, server):
    server.write("file", b"old")
    mnt = mount(f"port={link.port},soft,timeo=5,retrans=0")
    before = flags_of(mnt)
    with changed_mapping(mnt / "file"):
        link.go_down()
    assert "did not reach the server" in remount(mnt, "ro,noexec", 32) and flags_of(mnt) == before
    remount(mnt, "ro")
    assert "ro" in flags_of(mnt)
    link.come_back()


@over_tcp
def test_a_context_that_the_kernel_refuses_fails_the_mount(route, server, mountpoint):
    context = CONTEXT.replace("nfs_t", "no_such_t")
    done = programs.attempt(programs.mount_helper, route.source(server.export), mountpoint, "-s", "-o",
                            route.options(context))
    assert done.returncode == 32 and f"the kernel refuses {context}" in done.stderr
    assert mounts.table_entry(mountpoint) is None


@in_guest
def test_a_users_flags_are_set_or_refused(route, server, mountpoint, machine):
    helper, name = "/run/mount.nfsrdma-fuse", "a,suid,b \\c"
    machine.sh(f"install {programs.mount_helper} {helper}; chown {NOBODY} {mountpoint}")
    server.sh(f"mkdir -m 777 '{name}'")
    source = route.source(f"{server.export}/{name}")

    def attempt(options):
        return as_user(NOBODY, lambda: programs.attempt(helper, source, mountpoint, "-o", route.options(options)))

    # Whether it is set depends on the version of fusermount3.
    done = attempt("nosymfollow")
    assert "nosymfollow" in (flags_of(mountpoint) if done.returncode == 0 else done.stderr)
    mounts.detach(mountpoint)
    done = attempt(CONTEXT)
    assert done.returncode == 32 and mounts.table_entry(mountpoint) is None, done.stderr

    done = attempt("ro,noexec,suid,sync,dirsync,noatime,lazytime,auto_unmount")
    assert done.returncode == 0 and "suid ignored" in done.stderr
    assert flags_of(mountpoint) == {"ro", "nosuid", "nodev", "noexec", "sync", "dirsync", "noatime"}
    assert mounts.table_entry(mountpoint)[0] == source
    assert "takes root" in attempt("remount,rw").stderr
    remount(mountpoint, "rw")
    as_user(NOBODY, lambda: os.mkdir(f"{mountpoint}/made"))
    for _ in range(2):
        mounts.crash(mountpoint)
        assert as_user(NOBODY, lambda: os.listdir(mountpoint)) == ["made"]
    mounts.kill_for_good(mountpoint)
    programs.eventually(lambda: mounts.table_entry(mountpoint) is None)

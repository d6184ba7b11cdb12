"""The daemon as containers run it: handed /dev/fuse, in namespaces of its own, and short of memory."""
import contextlib
import errno
import json
import os
import pathlib
import signal
import subprocess

import pytest

from support import mounts, programs
from support.checks import MIB, NOBODY, as_user, descriptor, fails_with, noise, outcome
from support.relay import link_fixture  # noqa: F401

pytestmark = pytest.mark.only(version="4.2")
over_tcp = pytest.mark.only(fabric="tcp")
# The guest's kernel is older than 6.16, which tells more of a /dev/fuse.
on_both_kernels = pytest.mark.only(fabric="tcp rxe")
NODEV_NOSUID = 6


def children_of(pid):
    return [int(word) for word in programs.run("pgrep", "-P", str(pid)).split()]


def listed(path):
    return json.loads(programs.run(programs.command, "mounts", "--json", path))


@contextlib.contextmanager
def parents_mount(path, more=""):
    with descriptor("/dev/fuse", os.O_RDWR) as fd:
        data = f"fd={fd},rootmode=40000,user_id=0,group_id=0{more}".encode()
        assert mounts.libc.mount(b"parent", os.fsencode(path), b"fuse", NODEV_NOSUID, data) == 0
        yield fd


@pytest.fixture
def serving(route, server):
    def line(fd, options=""):
        return programs.mount_helper, route.source(server.export), f"/dev/fd/{fd}", "-o", route.options(options)
    return line


@on_both_kernels
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_it_serves_a_descriptor_and_never_unmounts(serving, server, mountpoint, ending):
    server.sh("echo secret > private; chmod 600 private")
    with mounts.folder() as other, parents_mount(other), parents_mount(mountpoint, ",allow_other") as fd:
        programs.run(*serving(0, "nosuid,uid=0,maxcrashes=2" if ending == signal.SIGKILL else "nosuid"), stdin=fd)
        pathlib.Path(mountpoint, "file").write_bytes(b"data")
        assert server.read("file") == b"data" and os.stat(mountpoint).st_size == os.stat(server.path).st_size
        if ending == signal.SIGTERM:
            with fails_with(errno.EACCES):
                as_user(NOBODY, pathlib.Path(mountpoint, "private").read_text)
        found = listed(mountpoint)
        assert found["state"] == "ok" and "allow_other" in found["options"]
        supervisor = mounts.supervisor_of(found["pid"])
        (mounts.crash if ending == signal.SIGKILL else mounts.upgrade)(mountpoint)
        assert pathlib.Path(mountpoint, "file").read_bytes() == b"data"

        os.kill(mounts.daemon_of(mountpoint), ending)
        programs.eventually(lambda: mounts.has_ended(supervisor))
        # The parent still has the device open.
        with fails_with(errno.ENOTCONN):
            os.listdir(mountpoint)
        assert mounts.table_entry(mountpoint)[0] == "parent" and listed(mountpoint)["state"] == "dead"


@over_tcp
def test_on_a_descriptor_a_callers_own_groups_are_unknown(serving, server, mountpoint, mnt):
    team = 54321
    server.sh(f"touch file; chgrp {team} file; chmod 640 file")
    with parents_mount(mountpoint, ",allow_other") as fd:
        programs.run(*serving(0), stdin=fd)
    assert [as_user(NOBODY, lambda: outcome(pathlib.Path(top, "file").read_bytes), [team])
            for top in (mnt, mountpoint)] == ["done", "EACCES"]


@on_both_kernels
def test_as_apptainer_runs_it_where_the_mount_cannot_be_seen(serving, server, mountpoint):
    server.write("file", b"data")
    hidden = ["unshare", "-m", "sh", "-ec", f'umount -cl {mountpoint}; exec "$@"', "-"]
    with parents_mount(mountpoint) as fd, programs.started(*hidden, *serving(fd, "ro,noexec"), "-f", pass_fds=[fd],
                                                           stderr=subprocess.PIPE, text=True) as daemon:
        assert "noexec is up to the program that mounted" in daemon.stderr.readline()
        file, new = pathlib.Path(mountpoint, "file"), pathlib.Path(mountpoint, "new")
        assert file.read_bytes() == b"data"
        for change in (file.unlink, file.touch, new.mkdir, new.touch, lambda: file.rename(new), lambda: file.chmod(0),
                       lambda: os.link(file, new), lambda: os.truncate(file, 0), lambda: file.write_bytes(b"")):
            with fails_with(errno.EROFS):
                change()
        assert daemon.poll() is None and mounts.unmount(mountpoint) and daemon.wait(60) == 0


@on_both_kernels
def test_a_restriction_that_the_parent_left_out_is_refused(serving, mountpoint):
    with parents_mount(mountpoint, ",allow_other") as fd:
        done = programs.attempt(*serving(fd, "nodev,noexec,noallow_other"), pass_fds=[fd])
    assert done.returncode == 32 and f"{mountpoint} was mounted without noexec,noallow_other" in done.stderr


@over_tcp
def test_a_descriptor_that_cannot_be_served_is_explained(serving, mountpoint):
    def refusal(fd, options="", **settings):
        done = programs.attempt(*serving(fd, options), **dict(pass_fds=[fd]) | settings)
        assert done.returncode == 32 and done.stderr.count("\n") == 1, done
        return done.stderr

    assert "is not open" in refusal(77, pass_fds=[])
    for path, cause in (("/dev/null", "is not /dev/fuse"), ("/dev/fuse", "is not mounted")):
        with descriptor(path, os.O_RDWR) as fd:
            assert cause in refusal(fd)
    with parents_mount(mountpoint, ",allow_other") as fd:
        assert "leave out auto_unmount" in refusal(fd, "auto_unmount")
        programs.run(*serving(fd), pass_fds=[fd])
        with mounts.stopped(mountpoint):
            assert "another daemon has served" in refusal(fd)


LIFE = """"$helper" "$source" "$point" -o "$options"
    cat "$point/file"; "$helper" "$source" "$point" -o remount,ro; findmnt -no VFS-OPTIONS "$point"
    pid=$("$command" mounts --json "$point" | sed -n 's/.*"state":"ok".*"pid":\\([0-9]*\\).*/\\1/p')
    "$stat" | grep -c "$point"
    kill -STOP $pid; "$command" mounts "$point" | grep -c stopped:; kill -CONT $pid
    gone() { for tick in $(seq 600); do grep -q " $point " /proc/self/mounts || return 0; sleep 0.1; done; false; }
    kill $pid; gone
    "$helper" "$source" "$point" -o "$options,auto_unmount,maxcrashes=1"
    kill -KILL $("$command" mounts "$point" | sed -n 's/ Daemon: *//p'); gone"""


def run_life(namespaces, route, server, mountpoint, folder=None):
    def found(program):
        return f"{folder}/{program.name}" if folder else str(program)

    names = dict(helper=found(programs.mount_helper), command=found(programs.command), stat=found(programs.stat),
                 source=route.source(server.export), point=mountpoint, options=route.options(),
                 LD_LIBRARY_PATH=folder or "", PATH=os.environ["PATH"],
                 LSAN_OPTIONS=os.environ.get("LSAN_OPTIONS", ""))
    said = programs.run("unshare", *namespaces.split(), "sh", "-ec", LIFE, env=names, cwd="/")
    assert said == "data\nro,nosuid,nodev,relatime\n1\n1\n"


@over_tcp
@pytest.mark.parametrize("namespaces", ["-Urm", "-mpf", "-Urmpf --mount-proc"])
def test_a_mounts_life_in_namespaces(route, server, mountpoint, namespaces):
    server.write("file", b"data\n")
    run_life(namespaces, route, server, mountpoint)


@pytest.mark.only(fabric="rxe")
def test_a_mounts_life_in_a_users_own_namespaces(route, server, mountpoint, machine):
    # The build folder may be where that user cannot reach it.
    built = f"{programs.mount_helper} {programs.command} {programs.stat} {programs.shared_library}.0"
    machine.sh(f"install -D -t /run/programs {built}")
    server.write("file", b"data\n")
    as_user(NOBODY, lambda: run_life("-Urmpf", route, server, mountpoint, "/run/programs"))


@over_tcp
def test_as_process_1_it_stays_in_the_foreground(route, server, mountpoint):
    server.write("file", b"")
    with programs.started("unshare", "-pf", "--kill-child", programs.mount_helper, route.source(server.export),
                          mountpoint, "-o", route.options(), stderr=subprocess.PIPE, text=True) as parent:
        assert "staying in the foreground" in parent.stderr.readline()
        programs.eventually(lambda: os.listdir(mountpoint) == ["file"])
        os.kill(listed(mountpoint)["pid"], signal.SIGTERM)
        assert parent.wait(60) == 0 and mounts.table_entry(mountpoint) is None


@over_tcp
def test_in_namespaces_the_supervisor_frees_the_callers_of_a_killed_daemon(route, server, mountpoint, link):
    server.write("file", noise(MIB))
    options = route.options(f"port={link.port},actimeo=600,nobackchannel,maxcrashes=1")
    script = 'mountpoint -q /sys/fs/fuse/connections || mount -t fusectl none /sys/fs/fuse/connections; exec "$@"'
    with programs.started("unshare", "-m", "sh", "-ec", script, "-", "unshare", "-Urmpf", "--kill-child",
                          programs.mount_helper, route.source(server.export), mountpoint, "-o", options) as parent:
        programs.eventually(lambda: mountpoint in pathlib.Path(f"/proc/{parent.pid}/mounts").read_text())
        [supervisor] = children_of(parent.pid)
        [daemon] = children_of(supervisor)
        # With a /dev/fuse to clone, the daemon's end alone would free them.
        programs.run("nsenter", "-U", "-m", "-t", str(daemon), "mount", "--bind", "/dev/null", "/dev/fuse")
        entering = f"""import ctypes
for kind in ('user', 'mnt'): assert ctypes.CDLL(None).setns(os.open('/proc/{daemon}/ns/' + kind, 0), 0) == 0"""
        device = programs.run("findmnt", "-N", str(daemon), "-rno", "MAJ:MIN", "-M", mountpoint).strip()
        connection = device.removeprefix("0:")
        switch = pathlib.Path(f"/proc/{parent.pid}/root/sys/fs/fuse/connections/{connection}/abort")
        with switch.open("wb", 0) as abort, \
                mounts.waiting_for_a_page(daemon, link, f"{mountpoint}/file", lambda: abort.write(b"1"),
                                          entering) as callers:
            os.kill(daemon, signal.SIGKILL)
            assert [each.wait(30) for each in callers] == [1, 1]


def is_io_flusher(task):
    no_io = 0x80000  # PF_MEMALLOC_NOIO
    return bool(int((task / "stat").read_text().rpartition(")")[2].split()[6]) & no_io)


@pytest.mark.only(fabric="rxe")
def test_the_daemon_is_protected_and_fusermount3_is_not(route, server, mountpoint, tmp_path):
    spy = tmp_path / "fusermount3"
    spy.write_text(f"#!/bin/sh\ncp /proc/self/stat /proc/self/oom_score_adj {tmp_path}\nexit 1\n")
    spy.chmod(0o755)
    line = programs.mount_helper, route.source(server.export), mountpoint, "-o", route.options("threads=2")
    done = programs.attempt("choom", "-n", "300", "--", "setpriv", "--bounding-set=-sys_admin", *line,
                            env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert "fusermount3 refused" in done.stderr
    assert (tmp_path / "oom_score_adj").read_text() == "300\n" and not is_io_flusher(tmp_path)

    programs.run(*line)
    daemon = mounts.daemon_of(mountpoint)
    for process in (daemon, mounts.supervisor_of(daemon)):
        assert pathlib.Path(f"/proc/{process}/oom_score_adj").read_text() == "-1000\n"
    threads = list(pathlib.Path(f"/proc/{daemon}/task").iterdir())
    assert len(threads) >= 3 and all(map(is_io_flusher, threads))

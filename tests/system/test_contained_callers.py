"""Callers that a daemon in namespaces of its own cannot see, ids that it maps, and an overlay above it."""
import concurrent.futures
import contextlib
import errno
import os
import pathlib
import select
import shlex
import shutil
import signal
import stat
import tempfile
import time

import pytest

from support import locks, mounts, programs
from support.checks import as_user, descriptor, in_child, noise, outcome
from support.relay import THROUGH_LINK, link_fixture  # noqa: F401

on_real_servers = pytest.mark.only(fabric="rxe tcp", version="3 4.2")
once = pytest.mark.only(fabric="tcp", version="4.2")
ALICE, BOB, TEAM = 1001, 1002, 2000


@pytest.fixture
def scratch():
    """A folder that every user can reach, with a user database in which Alice belongs to the team."""
    with tempfile.TemporaryDirectory(dir="/run") as name:
        folder = pathlib.Path(name)
        folder.chmod(0o755)
        (folder / "passwd").write_text(f"root:x:0:0::/:\nalice:x:{ALICE}:{ALICE}::/:\n")
        (folder / "group").write_text(f"root:x:0:\nteam:x:{TEAM}:alice\n")
        (folder / "mnt").mkdir()
        yield folder


def with_users_of(scratch, *command):
    script = f'mount --bind {scratch}/passwd /etc/passwd; mount --bind {scratch}/group /etc/group; exec "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, "-", *command]


def unmount_beside(process, path):
    with descriptor(f"/proc/{process}/ns/mnt", os.O_RDONLY) as namespace:
        assert mounts.libc.setns(namespace, 0) == 0 and mounts.unmount(path, mounts.LAZY)


@pytest.fixture
def contained(route, server, scratch):
    """Mounts with the daemon in a pid namespace, from which the test's own processes cannot be seen."""
    with contextlib.ExitStack() as stack:
        def mount(options="", proc=("--mount-proc",)):
            command = with_users_of(scratch, "unshare", "--pid", "--kill-child", *proc, programs.mount_helper,
                                    route.source(server.export), scratch / "mnt", "-o",
                                    route.options(options + ",foreground"))
            outer = stack.enter_context(programs.started(*command))
            table = pathlib.Path(f"/proc/{outer.pid}/mounts")
            programs.eventually(lambda: outer.poll() is not None or f"{scratch}/mnt" in table.read_text())
            assert outer.poll() is None
            stack.callback(outer.wait, 30)
            stack.callback(in_child, lambda: unmount_beside(outer.pid, scratch / "mnt"))
            return pathlib.Path(f"/proc/{outer.pid}/root{scratch}/mnt")
        yield mount


def from_inside(mnt, uid, function):
    """Other users may not pass through root's entries in /proc."""
    with descriptor(mnt, os.O_PATH) as fd:
        return as_user(uid, lambda: function(pathlib.Path(f"/dev/fd/{fd}")))


@on_real_servers
@pytest.mark.parametrize("proc", [("--mount-proc",), ()], ids=["own", "parents"])
def test_an_unseen_caller_has_its_users_listed_groups(contained, server, proc):
    server.sh(f"echo a > file; chgrp {TEAM} file; chmod 640 file")
    mnt = contained(proc=proc)
    assert from_inside(mnt, ALICE, lambda top: (top / "file").read_text()) == "a\n"
    with pytest.raises(PermissionError):
        from_inside(mnt, BOB, lambda top: (top / "file").read_text())


@once
@pytest.mark.long
def test_an_unseen_callers_groups_are_at_most_10_seconds_old(contained, server, scratch):
    server.sh(f"echo a > file; chgrp {TEAM} file; chmod 640 file")
    mnt = contained()

    def reads():
        return [from_inside(mnt, user, lambda top: outcome((top / "file").read_text)) for user in (ALICE, BOB)]

    with (scratch / "passwd").open("a") as users:
        users.write(f"bob:x:{BOB}:{BOB}::/:\n")
    assert reads() == ["done", "EACCES"]
    (scratch / "group").write_text(f"root:x:0:\nteam:x:{TEAM}:bob\n")
    time.sleep(10.1)
    assert reads() == ["EACCES", "done"]


@on_real_servers
@pytest.mark.locks
def test_an_unseen_callers_locked_append_follows_a_log_that_has_grown(contained, server):
    """The kernel would take the last page of each log for complete, if that page's one byte were stored."""
    server.write("log", b"")
    with descriptor(contained("actimeo=600,nobackchannel") / "log", os.O_RDWR) as fd:
        for contents in (noise(1), noise(4097), noise(8193)):
            server.write("log", contents)
            with locks.holding(fd):
                os.pwritev(fd, [b"+"], 0, os.RWF_APPEND)
                assert os.pread(fd, 9000, 0) == contents + b"+"
            assert server.read("log") == contents + b"+"


@once
def test_an_unseen_caller_finds_only_the_fifos_and_sockets_that_it_may_use(contained, mnt, server):
    files = {"own": (stat.S_IFIFO, 0o400), "both": (stat.S_IFIFO, 0o666), "read": (stat.S_IFIFO, 0o644),
             "write": (stat.S_IFIFO, 0o622), "open socket": (stat.S_IFSOCK, 0o622), "socket": (stat.S_IFSOCK, 0o644)}
    for name, (kind, mode) in files.items():
        os.mknod(f"{server.path}/{name}", kind)
        os.chmod(f"{server.path}/{name}", mode)
    server.sh(f"chown {BOB} own")

    def refused(top):
        return {name: result for name in files if (result := outcome((top / name).stat)) != "done"}

    assert from_inside(mnt, BOB, refused) == {}
    assert from_inside(contained(), BOB, refused) == dict.fromkeys(["read", "write", "socket"], "EACCES")


@once
def test_an_unseen_callers_paths_start_only_at_its_users_open_files(contained, mnt, server):
    server.sh("mkdir -p home/work; echo a > home/work/file")

    def read_once_closed(top, holds_it_open):
        os.chdir(top / "home/work")
        os.seteuid(BOB)
        if holds_it_open:
            os.open("file", os.O_RDONLY)
        os.seteuid(0)
        os.chmod("..", 0o700)
        os.seteuid(BOB)
        result = outcome(pathlib.Path("file").read_text)
        os.seteuid(0)
        os.chmod("..", 0o755)
        return result

    unseen = contained()
    cases = [(mnt, False), (unseen, False), (unseen, True)]
    assert [in_child(lambda: read_once_closed(*case)) for case in cases] == ["done", "EACCES", "done"]


@once
def test_an_unseen_callers_paths_start_at_its_users_open_directories(contained, mnt, server):
    server.sh("mkdir -p home/work; echo a > home/work/file")

    def open_once_closed(top):
        os.chdir(top)
        os.chmod("home", 0o755)
        os.seteuid(BOB)
        work = os.open("home/work", os.O_RDONLY)
        os.seteuid(0)
        os.chmod("home", 0o700)
        os.seteuid(BOB)
        return outcome(lambda: os.open("file", os.O_RDONLY, dir_fd=work))

    assert [in_child(lambda: open_once_closed(top)) for top in (mnt, contained())] == ["done", "done"]


@on_real_servers
def test_unseen_callers_open_hard_links_side_by_side(contained, server):
    server.sh("printf x > a; ln a b")
    mnt = contained("nobackchannel")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        read = pool.map(lambda name: {(mnt / name).read_text() for _ in range(50)}, "abab")
        assert list(read) == [{"x"}] * 4


@on_real_servers
def test_unseen_callers_see_each_replacement(contained, server):
    server.sh("printf 0 > file")
    mnt = contained("actimeo=600,nobackchannel")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for turn in range(1, 6):
            text = str(turn) * turn
            server.sh(f"ln file old{turn}; printf {text} > new; mv new file")
            assert set(pool.map(lambda _: (mnt / "file").read_text(), range(8))) == {text}


@THROUGH_LINK
@pytest.mark.parametrize("call", ["ready(); os.stat('absent')", "ready(); os.ftruncate(fd, 1)",
                                  "os.write(fd, b'new'); ready(); os.close(fd)"])
def test_an_unseen_caller_can_be_killed_in_an_outage(link, contained, server, call):
    server.write("file", b"old")
    mnt = contained(f"port={link.port},nobackchannel")
    before = "os.chdir(mnt); fd = os.open('file', os.O_RDWR); ready = lambda: print(flush=True)"
    with programs.paused_script(before, call, mnt=str(mnt)) as program:
        link.go_down()
        program.resume()
        assert program.stdout.readline()
        programs.eventually(lambda: programs.is_waiting_for_mount(program))
        program.kill()
        assert program.wait(30) == -signal.SIGKILL
    link.come_back()
    assert (mnt / "file").read_text() == ("new" if "write" in call else "old")


@contextlib.contextmanager
def signalled_in_an_outage(mnt, link, begin_outage):
    """A caller that asks and one that changes, each past a signal that it catches. Each prints its errno."""
    before = ("import ctypes, signal; libc = ctypes.CDLL(None, use_errno=True); os.chdir(mnt); "
              "signal.signal(signal.SIGUSR1, lambda *_: 0); fd = os.open('file', os.O_RDWR)")
    calls = "statvfs(b'.', ctypes.create_string_buffer(256))", "fchmod(fd, 0o600)"
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(programs.paused_script(
            before, f"print(flush=True); print(libc.{call} and ctypes.get_errno(), flush=True)",
            mnt=str(mnt))) for call in calls]
        stack.callback(link.come_back)
        begin_outage()
        for caller in callers:
            caller.resume()
            assert caller.stdout.readline()
            programs.eventually(lambda: programs.is_waiting_for_mount(caller))
        for caller in callers:
            caller.send_signal(signal.SIGUSR1)
        yield callers


def errnos_of(callers):
    for caller in callers:
        assert select.select([caller.stdout], [], [], 40)[0], "it is still waiting"
    return [int(caller.stdout.readline()) for caller in callers]


@once
def test_any_signal_ends_an_unseen_callers_call_after_2_seconds_of_outage(link, contained, mount, server):
    server.write("file", b"")
    options = f"port={link.port},nobackchannel,nolock"
    seen, unseen = mount(options), contained(options)
    began = time.monotonic()
    with signalled_in_an_outage(unseen, link, link.go_down) as callers:
        assert errnos_of(callers) == [errno.EINTR, errno.EIO] and time.monotonic() - began >= 2
    with signalled_in_an_outage(seen, link, link.go_down) as callers:
        time.sleep(2.5)
        link.come_back()
        assert errnos_of(callers) == [0, 0]


@once
@pytest.mark.long
def test_an_unseen_callers_change_waits_15_seconds_for_a_server_that_is_connected(link, contained, server):
    server.write("file", b"")
    mnt = contained(f"port={link.port},nobackchannel,nolock,timeo=6000")
    began = time.monotonic()
    with signalled_in_an_outage(mnt, link, link.stall) as callers:
        assert errnos_of(callers) == [errno.EINTR, errno.EIO] and time.monotonic() - began >= 15


def in_alices_namespace(route, server, scratch, script):
    """Runs it in a mount that she has made as root of a user namespace."""
    helper = shutil.copy(programs.mount_helper, scratch)
    os.mknod(scratch / "fuse", 0o20666, os.stat("/dev/fuse").st_rdev)
    (scratch / "fuse").chmod(0o666)
    mount = shlex.join([helper, route.source(server.export), f"{scratch}/mnt", "-o", route.options()])
    inside = f"{mount}; trap 'cd /; umount {scratch}/mnt' EXIT; cd {scratch}/mnt; {script}"
    become = f'mount --bind {scratch}/fuse /dev/fuse; exec setpriv --reuid={ALICE} --regid={ALICE} --groups={TEAM} "$@"'
    return programs.run(*with_users_of(scratch, "sh", "-ec", become, "-", "unshare", "-Urm", "sh", "-ec", inside))


@once
def test_read_ahead_is_128_kib_unless_root_has_mounted(route, server, scratch, mnt):
    show = "cat /sys/class/bdi/$(mountpoint -d .)/read_ahead_kb"
    assert int(in_alices_namespace(route, server, scratch, show)) == 128
    programs.eventually(lambda: int(programs.run("sh", "-c", show, cwd=mnt)) == 4096)


@on_real_servers
def test_a_user_namespace_maps_ids_both_ways(route, server, scratch):
    server.sh(f"mkdir -m 2770 team; echo a > team/bobs; chown {BOB}:{TEAM} team team/bobs; echo b > roots; "
              f"echo c > own; chown {ALICE}:{ALICE} own")
    shown = in_alices_namespace(route, server, scratch, """stat -c %u:%g . own team/bobs
        echo d >> own; echo e > new; chown 0:0 new
        echo f > team/alices; stat -c %u:%g team/alices; echo g >> team/alices; rm team/bobs
        if echo h >> roots; then exit 1; fi""")
    assert shown.split() == ["65534:65534", "0:0", "65534:65534", "0:65534"]
    assert server.sh("stat -c %n:%u:%g new team/*; cat own team/* roots").split() == [
        f"new:{ALICE}:{ALICE}", f"team/alices:{ALICE}:{TEAM}", *"cdfgb"]


@on_real_servers
def test_the_library_in_a_user_namespace_calls_as_the_real_user(route, server, scratch):
    for program in (programs.command, programs.shared_library.resolve()):
        shutil.copy(program, scratch)
    (scratch / "libnfsrdma.so.0").symlink_to(programs.shared_library.resolve().name)
    programs.run("unshare", "-Ur", scratch / "nfsrdma", "mkdir", "-o", route.options(),
                 route.source(server.export + "/dir"), user=ALICE, group=BOB, extra_groups=[],
                 env={**os.environ, "LD_LIBRARY_PATH": str(scratch)})
    assert server.sh("stat -c %u:%g dir") == f"{ALICE}:{BOB}\n"


@on_real_servers
def test_hard_links_in_an_overlays_lower_layer(mnt, server, scratch):
    def by_descriptor(change):
        def step(path):
            with descriptor(path, os.O_RDONLY) as fd:
                change(fd)
        return step

    steps = {"append": lambda path: path.open("a").close(), "chmod": lambda path: path.chmod(0o600),
             "link": lambda path: os.link(path, f"{path}2"), "fchmod": by_descriptor(lambda fd: os.fchmod(fd, 0o600)),
             "futimens": by_descriptor(os.utime), "many": by_descriptor(os.utime)}
    server.sh(f"for name in {' '.join(steps)}; do echo data > $name; ln $name $name.twin; done; "
              "for n in $(seq 40); do ln many many.$n; done")
    for name in ("upper", "work"):
        (scratch / name).mkdir()
    merged = scratch / "mnt"
    programs.run("mount", "-t", "overlay", "-o", f"lowerdir={mnt},upperdir={scratch}/upper,workdir={scratch}/work",
                 "overlay", merged)
    try:
        assert all(path.stat().st_size == 5 for path in merged.iterdir())
        for name, step in steps.items():
            step(merged / name)
            assert (scratch / "upper" / name).read_text() == "data\n"
    finally:
        assert mounts.unmount(merged)

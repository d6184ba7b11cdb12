"""The checks that a client must make by itself, beside the kernel's client where there is one."""
import ctypes
import errno
import os
import pathlib
import platform
import socket
import stat

import pytest

from support import mounts, programs
from support.checks import as_user, descriptor, fails_with, in_child, outcome

pytestmark = pytest.mark.only(fabric="rxe tcp", version="3 4.2")
in_guest = pytest.mark.place("guest")
ALICE, BOB, TEAM = 1001, 1002, 2000


@pytest.fixture
def clients(route, request, mount):
    """The expectations hold for the kernel's client too."""
    # That of the newest kernel lets O_TRUNC pass without the right to write.
    has_peer = route.fabric == "rxe" and not request.config.getoption("--io-uring")
    return [*([request.getfixturevalue("kernel_mnt")] if has_peer else []), mount("actimeo=600")]


def outcomes(uid, actions, groups=()):
    return as_user(uid, lambda: {name: outcome(action) for name, action in actions.items()}, groups)


def opening(path, flags):
    return lambda: os.close(os.open(path, flags | os.O_NONBLOCK))


def actions_in(folder):
    file = folder / "file"
    return {
        "stat": file.stat, "read": file.read_text, "append": opening(file, os.O_WRONLY | os.O_APPEND),
        "list": lambda: os.listdir(folder), "readlink": (folder / "link").readlink,
        "statfs": lambda: os.statvfs(folder), "utime": lambda: os.utime(file), "truncate": lambda: os.truncate(file, 1),
        "fifo": opening(folder / "fifo", os.O_RDWR), "create": (folder / "new").touch,
        "mkdir": (folder / "dir").mkdir, "link": lambda: os.link(file, folder / "twin"),
        "rename": lambda: os.rename(file, folder / "moved"), "unlink": (folder / "link").unlink,
        "chdir": lambda: os.chdir(folder), "tmpfile": opening(folder, os.O_TMPFILE | os.O_RDWR)}


@pytest.fixture
def closed_to_bob(server):
    server.sh(f"mkdir -p top/sub; cd top/sub; echo a > file; ln -s file link; mkfifo fifo; chmod -R a+rwX .; "
              f"setfacl -m u:{BOB}:--- ..")


@in_guest
def test_an_acl_closes_all_that_is_below_a_directory(closed_to_bob, clients, server):
    for mnt in clients:
        actions = actions_in(mnt / "top/sub")
        harmless = {name: actions[name] for name in ("stat", "read", "list", "readlink", "fifo")}
        for name, action in actions.items():
            assert set(outcomes(ALICE, harmless).values()) == {"done"}
            assert outcomes(BOB, {name: action}) == {name: "EACCES"}
        assert outcomes(ALICE, {"tmpfile": actions["tmpfile"]}) == {"tmpfile": "ENOTSUP"}
        assert outcomes(ALICE, {"stat": actions["stat"]}) == {"stat": "done"}
        assert outcomes(BOB, {"tmpfile": actions["tmpfile"]}) == {"tmpfile": "EACCES"}
    assert server.sh("ls top/sub; cat top/sub/file") == "fifo\nfile\nlink\na\n"


@in_guest
def test_an_acl_closes_the_mounted_directory_itself(server, clients):
    server.sh(f"echo a > file; setfacl -m u:{BOB}:--- .")
    for mnt in clients:
        assert outcomes(ALICE, {"read": (mnt / "file").read_text}) == {"read": "done"}
        assert outcomes(BOB, {"stat": (mnt / "file").stat}) == {"stat": "EACCES"}


@in_guest
def test_whoever_is_below_a_closed_directory_already_may_work_there(closed_to_bob, clients, server, mountpoint):
    server.sh("mkdir top/sub/deeper")
    for mnt in clients:
        def from_inside():
            os.chdir(mnt / "top/sub/deeper")
            return outcomes(BOB, {"read": pathlib.Path("../file").read_text, "list": os.listdir})

        programs.run("mount", "--bind", mnt / "top/sub", mountpoint)
        assert as_user(BOB, pathlib.Path(mountpoint, "file").read_text) == "a\n"
        programs.run("umount", mountpoint)

        assert set(in_child(from_inside).values()) == {"done"}
        with descriptor(mnt / "top/sub/file", os.O_RDONLY) as fd:
            assert as_user(BOB, lambda: os.fstat(fd).st_size) == 2


@in_guest
def test_what_an_acl_grants_keeps_working(server, clients):
    server.sh(f"mkdir -m 700 dir; echo a > dir/file; mkfifo dir/fifo; chmod 600 dir/*; setfacl -R -m u:{BOB}:rwX dir")
    for mnt in clients:
        actions = actions_in(mnt / "dir")
        wanted = {name: actions[name] for name in ("stat", "read", "append", "list", "truncate", "fifo", "create")}
        assert outcomes(BOB, wanted) == dict.fromkeys(wanted, "done")


def test_a_thread_that_leaves_a_group_loses_its_rights_at_once(server, clients):
    server.sh(f"echo a > file; chgrp {TEAM} file; chmod 640 file")

    def read_with_and_without(path):
        os.setgid(BOB)
        os.setgroups([TEAM])
        os.seteuid(BOB)
        path.read_text()
        os.seteuid(0)
        os.setgroups([])
        os.seteuid(BOB)
        with fails_with(errno.EACCES):
            path.read_text()
        return True

    assert all(in_child(lambda: read_with_and_without(mnt / "file")) for mnt in clients)


@pytest.mark.parametrize("mode, readers, writers", [(0o600, [ALICE], [ALICE]), (0o424, [ALICE, BOB], []),
                                                    (0o202, [], [ALICE, BOB])])
def test_a_fifo_opens_as_its_mode_says(server, clients, mode, readers, writers):
    server.sh(f"mkfifo fifo; chown {ALICE} fifo; chmod {mode:o} fifo")
    for mnt in clients:
        fifo = mnt / "fifo"
        actions = {"read": opening(fifo, os.O_RDONLY), "write": opening(fifo, os.O_WRONLY),
                   "both": opening(fifo, os.O_RDWR), "stat": fifo.stat}
        # The kernel's client gives EIO for its first open of a FIFO that it has not looked up.
        assert fifo.is_fifo()
        with descriptor(fifo, os.O_RDWR):
            for user in (ALICE, BOB):
                allowed = {"read": user in readers, "write": user in writers,
                           "both": user in readers and user in writers, "stat": True}
                assert outcomes(user, actions) == {name: "done" if may else "EACCES" for name, may in allowed.items()}
    as_user(BOB, lambda: os.rename(fifo, mnt / "moved") or os.unlink(mnt / "moved"))


def test_a_private_socket_stays_private(clients):
    for number, mnt in enumerate(clients):
        path = mnt / f"socket{number}"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(path))
            listener.listen()
            os.chown(path, ALICE, ALICE)
            path.chmod(0o600)
            actions = {"connect": lambda: socket.socket(socket.AF_UNIX).connect(str(path)), "stat": path.stat}
            assert outcomes(ALICE, actions) == {"connect": "done", "stat": "done"}
            assert outcomes(BOB, actions) == {"connect": "EACCES", "stat": "done"}


def test_an_owner_cannot_empty_a_read_only_file(server, clients, connect):
    server.sh(f"printf kept > file; chown {ALICE} file; chmod 444 file")
    for mnt in clients:
        actions = {"truncate": lambda: os.truncate(mnt / "file", 0)}
        for mode in (os.O_RDONLY, os.O_WRONLY):
            actions |= {(mode, more): opening(mnt / "file", mode | os.O_TRUNC | more) for more in (0, os.O_CREAT)}
        assert set(outcomes(ALICE, actions).values()) == {"EACCES"}, mounts.table_entry(mnt)[1]

    client = connect(f"uid={ALICE},gid={ALICE}")
    for flags in (os.O_RDONLY, os.O_WRONLY, os.O_RDONLY | os.O_CREAT, os.O_WRONLY | os.O_CREAT):
        with fails_with(errno.EACCES):
            client.open("file", flags | os.O_TRUNC)
    with fails_with(errno.EACCES):
        client.truncate("file", 0)
    assert server.read("file") == b"kept"


@in_guest
def test_anothers_private_file_cannot_be_linked(server, clients, machine):
    server.sh("echo a > private; chmod 600 private; sysctl -q fs.protected_hardlinks=1")
    try:
        for mnt in clients:
            assert outcomes(BOB, {"link": lambda: os.link(mnt / "private", mnt / "mine")}) == {"link": "EPERM"}
    finally:
        machine.sh("sysctl -q fs.protected_hardlinks=0")


@pytest.fixture
def home(server, mount):
    server.sh(f"mkdir -p home/work/sub; echo a > home/work/file; chown -R {ALICE} home; chmod 700 home")
    return mount("actimeo=600") / "home"


def test_a_refused_look_leaves_anothers_working_directory(home):
    work = home / "work"

    def by_way_of_a_descriptor():
        with descriptor(work, os.O_PATH) as fd:
            os.open("file", os.O_RDONLY, dir_fd=fd)

    def work_there():
        os.chdir(work)
        assert pathlib.Path("file").read_text() and not pathlib.Path("absent").exists()
        actions = {**actions_in(work), "itself": work.stat, "absent": (work / "absent").stat,
                   "path": opening(work / "file", os.O_PATH), "held": by_way_of_a_descriptor}
        refused = in_child(lambda: os.chdir("/") or outcomes(BOB, actions))
        return refused, os.getcwd(), os.readlink("/proc/self/cwd")

    refused, *places = in_child(work_there)
    assert set(refused.values()) == {"EACCES"}, refused
    assert places == [str(work)] * 2


def test_a_private_mount_refuses_a_former_working_directory(server, mount):
    server.sh(f"mkdir -p home/work; echo a > home/work/file; chown -R {ALICE} home")
    home = mount(f"uid={ALICE},gid={ALICE},lookupcache=none") / "home"
    assert in_child(lambda: os.chdir(home / "work") or pathlib.Path("file").read_text()) == "a\n"
    home.chmod(0)
    with fails_with(errno.EACCES):
        (home / "work/file").read_text()


def test_a_refused_user_gets_nothing_by_making_the_directory_its_root(home):
    in_child(lambda: os.chdir(home / "work"))
    new_user, new_mounts, bind, pivot_root = 0x10000000, 0x20000, 0x1000, {"x86_64": 155}.get(platform.machine(), 41)

    def break_in():
        assert mounts.libc.unshare(new_user | new_mounts) == 0
        assert mounts.libc.mount(bytes(home / "work"), b"/mnt", None, ctypes.c_ulong(bind), None) == 0
        assert mounts.libc.syscall(pivot_root, b"/mnt", b"/mnt") == 0
        return pathlib.Path("/file").read_text()

    with fails_with(errno.EACCES):
        as_user(BOB, break_in)


def test_a_refused_look_neither_detaches_nor_enters_a_mount(home):
    below = home / "work/sub"
    programs.run("mount", "-t", "tmpfs", "tmpfs", below)
    try:
        (below / "secret").write_text("a")
        actions = {"above": (home / "work").stat, "inside": (below / "secret").read_text}
        assert outcomes(BOB, actions) == {"above": "EACCES", "inside": "ENOMEM"}
        assert as_user(ALICE, (below / "secret").read_text) == "a"
    finally:
        assert mounts.unmount(below)


@in_guest
@pytest.mark.parametrize("closing", ["chmod 700", "by ACL"])
def test_closing_a_directory_hides_what_was_cached_below_it(server, mount, route, closing):
    server.sh("mkdir -p top/sub; echo a > top/sub/file")
    top = mount("actimeo=600") / "top"
    look = {"stat": (top / "sub/file").stat}
    assert outcomes(BOB, look) == {"stat": "done"}
    by_acl = f"setfacl -m u:{BOB}:---" if route.version == "3" else f"nfs4_setfacl -a D::{BOB}:rwx"
    programs.run(*(by_acl if closing == "by ACL" else closing).split(), top)
    for _ in range(2):
        assert outcomes(BOB, look) == {"stat": "EACCES"}
        assert (top / "sub/file").stat().st_size == 2


@in_guest
def test_anothers_trap_in_a_sticky_directory_does_not_spring(server, clients, machine):
    server.sh("mkdir -m 1777 tmp; cd tmp; touch file; mkfifo fifo; chmod 666 *; ln -s file link; "
              "ln -s . here; ln -s file tmp")
    os.mknod(f"{server.path}/tmp/socket", stat.S_IFSOCK)
    server.sh(f"chmod 666 tmp/socket; chown -h {ALICE} tmp/*")
    saved = machine.sh("sysctl fs.protected_symlinks fs.protected_regular fs.protected_fifos").replace(" ", "").split()
    machine.sh("sysctl -q fs.protected_symlinks=1 fs.protected_regular=1 fs.protected_fifos=1")
    try:
        for mnt in clients:
            tmp = mnt / "tmp"
            assert (tmp / "fifo").is_fifo() and (tmp / "socket").is_socket()
            traps = {"link": (tmp / "link").read_text, "namesake": (tmp / "tmp").read_text,
                     "file": opening(tmp / "file", os.O_WRONLY | os.O_CREAT),
                     "fifo": opening(tmp / "fifo", os.O_RDWR | os.O_CREAT)}
            others = {"target": (tmp / "link").readlink, "through": (tmp / "here/file").read_text,
                      "plain": opening(tmp / "file", os.O_WRONLY)}
            assert outcomes(ALICE, traps) == dict.fromkeys(traps, "done")
            assert outcomes(BOB, traps | others) == dict.fromkeys(traps, "EACCES") | dict.fromkeys(others, "done")
            creation = {"socket": opening(tmp / "socket", os.O_RDWR | os.O_CREAT)}
            assert [outcomes(user, creation)["socket"] for user in (ALICE, BOB)] == ["ENXIO", "EACCES"]
    finally:
        machine.sh("sysctl -q " + " ".join(saved))


@in_guest
def test_others_may_not_change_a_sticky_directorys_xattrs(server, clients):
    server.sh("mkdir -m 1777 open; mkdir -m 1755 closed")
    for mnt in clients:
        changes = {"set": lambda: os.setxattr(mnt / "open", "user.a", b"1"),
                   "set in closed": lambda: os.setxattr(mnt / "closed", "user.a", b"1"),
                   "remove": lambda: os.removexattr(mnt / "open", "user.a")}
        assert outcomes(BOB, changes) == dict.fromkeys(changes, "EPERM")


def test_asking_for_the_right_to_enter_a_directory_does_not_expose_it(server, clients):
    server.sh("mkdir -m 700 closed; mkdir closed/inner")
    for mnt in clients:
        assert os.access(mnt / "closed/inner", os.X_OK)
        assert outcomes(BOB, {"find": opening(mnt / "closed/inner", os.O_PATH)}) == {"find": "EACCES"}

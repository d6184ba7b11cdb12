"""POSIX ACLs on NFS 3, and what a default ACL does to the umask. Of the servers, only Linux's shows ACLs."""
import contextlib
import errno
import os
import stat
import struct

import pytest

from support import events, mounts, programs
from support.checks import as_user, beside, descriptor, fails_with, in_child
from support.command import cli_fixture  # noqa: F401
from support.record_relay import RecordRelay
from support.xdr import Reader, array, pack, record

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
ALICE, BOB, TEAM = 4001, 4002, 4100
NO_ID = 2**32 - 1
NFSACL, GETACL = 100227, 1
with_nfsacl = pytest.mark.only(fabric="rxe", version="3")
# What each folder hands down.
FOLDERS = {"team": f"u::rwx,g::rwx,g:{TEAM}:rwx,o::rx", "narrow": f"u::rwx,u:{BOB}:-,g::r,g:{TEAM}:rwx,o::r",
           "minimal": "u::rwx,g::rwx,o::-", "plain": None}


def acl(*users, owner=6, group=4, mask=6, others=0):
    """In Linux's format. The users may read and write."""
    entries = [(1, owner, NO_ID), *((2, 6, uid) for uid in users), (4, group, NO_ID),
               *([(16, mask, NO_ID)] if mask is not None else []), (32, others, NO_ID)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def umasked(mode, mask):
    """NFSRDMA_UMASKED()."""
    return mode & ~mask | (mode & mask) << 16


def outcome(function, *arguments, **settings):
    try:
        return function(*arguments, **settings)
    except OSError as error:
        return errno.errorcode[error.errno]


def rights_below(top):
    """Each name's mode and ACLs, from the server's own file system."""
    paths = [os.path.join(parent, name) for parent, folders, files in os.walk(top) for name in folders + files]
    return {os.path.relpath(path, top): (stat.filemode(os.lstat(path).st_mode), *(
        outcome(os.getxattr, path, name, follow_symlinks=False) for name in (ACCESS, DEFAULT))) for path in paths}


def make_folders(server, *tops):
    defaults = "".join(f"; setfacl -d -m {entries} {name}" for name, entries in FOLDERS.items() if entries)
    server.sh("; ".join(f"(mkdir -p {top}; cd {top}; mkdir -m 2777 {' '.join(FOLDERS)}{defaults})" for top in tops))


def create_each_kind(top, masks=(0o077, 0o002)):
    for mask in masks:
        os.umask(mask)
        for folder in FOLDERS:
            stem = f"{top}/{folder}/{mask:o}"
            os.close(os.open(f"{stem}-file", os.O_CREAT | os.O_WRONLY, 0o666))
            os.close(os.open(f"{stem}-exclusive", os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))
            os.mkdir(f"{stem}-folder", 0o777)
            os.mkfifo(f"{stem}-fifo", 0o646)


def calls(name, mnt):
    rows = events.counters(mounts.daemon_of(mnt))["procedures"]
    return sum(row["totals"]["calls"] for row in rows if row["procedure"] == name)


@pytest.mark.only(fabric="rxe", version="3 4.1 4.2")
def test_new_files_get_the_rights_that_the_kernels_client_gives(mnt, kernel_mnt, server, route):
    make_folders(server, "ours", "kernels")
    for top in (mnt / "ours", kernel_mnt / "kernels"):
        as_user(ALICE, lambda: create_each_kind(top))
    ours = rights_below(f"{server.path}/ours")
    assert ours == rights_below(f"{server.path}/kernels")
    assert ours["plain/77-file"][0] == "-rw-------"
    assert ours["team/77-exclusive"][0] == ("-rw-------" if route.version in ("4.0", "4.1") else "-rw-rw-r--")


@pytest.mark.only(fabric="rxe", version="3 4.2")
@pytest.mark.not_on_4_0  # it cannot be told of the umask
def test_the_librarys_new_files_get_the_rights_of_local_ones(client, server):
    make_folders(server, "ours", "local")
    in_child(lambda: create_each_kind(f"{server.path}/local", (0o077, 0)))
    for mask in (0o077, 0):
        for folder in FOLDERS:
            stem = f"ours/{folder}/{mask:o}"
            client.open(f"{stem}-file", os.O_CREAT | os.O_WRONLY, umasked(0o666, mask)).close()
            client.open(f"{stem}-exclusive", os.O_CREAT | os.O_EXCL | os.O_WRONLY, umasked(0o666, mask)).close()
            client.mkdir(f"{stem}-folder", umasked(0o777, mask))
            client.mknod(f"{stem}-fifo", umasked(stat.S_IFIFO | 0o646, mask), 0, 0)
    assert rights_below(f"{server.path}/ours") == rights_below(f"{server.path}/local")


@pytest.mark.only(fabric="iwarp", version="3 4.2")
def test_the_commands_new_files_get_the_rights_of_local_ones(cli, server, tmp_path):
    sources = "mkdir -p from/sub; touch from/sub/f from/r; mkfifo from/p; chmod -R 777 from; chmod 555 from/sub from/r"
    programs.run("sh", "-ec", f"cd {tmp_path}; {sources}")
    make_folders(server, "ours", "local")
    # cp(1) makes a folder that only its owner may write, and then adds what the umask allows, despite the ACL.
    server.sh(f"{sources}; umask 77; for to in local/team local/plain; do cp -r from $to; mkdir -p $to/a/b; done;"
              "chmod g+w local/team/from")
    for folder in ("ours/team", "ours/plain"):
        cli("cp", "-r", tmp_path / "from", cli.url(folder), umask=0o077)
        cli("mkdir", "-p", cli.url(f"{folder}/a/b"), umask=0o077)
    look = "find . | sort | xargs getfacl -n"
    assert server.sh(f"cd ours; {look}") == server.sh(f"cd local; {look}")
    assert server.sh("stat -c %a ours/team/from/sub/f ours/plain/from/sub/f") == "775\n700\n"


def try_the_xattr_calls(top):
    seen = {}
    for name in ("file", "folder", "fifo", "link", "others"):
        path = top / name

        def step(label, function, *arguments):
            result = outcome(function, path, *arguments, follow_symlinks=False)
            state = [outcome(os.getxattr, path, kind, follow_symlinks=False) for kind in (ACCESS, DEFAULT)]
            names = outcome(os.listxattr, path, follow_symlinks=False)
            seen[name, label] = (result, state, sorted(names), oct(os.lstat(path).st_mode))

        step("remove none", os.removexattr, ACCESS)
        step("set", os.setxattr, ACCESS, acl(BOB), os.XATTR_REPLACE)
        step("set the default", os.setxattr, DEFAULT, acl(BOB, ALICE))
        step("set a mask alone", os.setxattr, ACCESS, acl(owner=7, mask=7), os.XATTR_CREATE)
        step("set a needless mask", os.setxattr, ACCESS, acl(mask=4))
        step("set a mode", os.setxattr, ACCESS, acl(owner=7, mask=None))
        step("set no mask", os.setxattr, ACCESS, acl(BOB, mask=None))
        step("set many", os.setxattr, ACCESS, acl(*range(300)))
        step("set more than Linux's server takes", os.setxattr, ACCESS, acl(*range(450)))
        step("set a minimal default", os.setxattr, DEFAULT, acl(mask=None))
        step("set again", os.setxattr, ACCESS, acl(BOB))
        step("remove the default", os.removexattr, DEFAULT)
        step("remove", os.removexattr, ACCESS)
        for other in ("user.a", "trusted.a", "security.a", "system.a", "other.a"):
            seen[name, other] = [outcome(function, path, other, *value, follow_symlinks=False) for function, *value in (
                (os.getxattr,), (os.setxattr, b"x"), (os.getxattr,), (os.removexattr,))]
    return seen


def is_decided_by_the_kernel(name, label):
    """It judges a POSIX ACL for FUSE before it could learn that the file system has none."""
    is_refused = name == "others" or label == "set no mask" or ("default" in label and name != "folder")
    return is_refused and label.startswith(("set", "remove"))


@pytest.mark.parametrize("options", ["acl", pytest.param("noacl", marks=pytest.mark.long)])
@pytest.mark.only(fabric="rxe", version="3 4.2")
def test_the_xattr_calls_answer_as_on_the_kernels_client(mount, server, route, options):
    server.sh(f"mkdir ours; cd ours; mkdir folder; touch file; mkfifo fifo; ln -s file link; chown -h {ALICE} *;"
              "touch others; chmod 600 others; cp -a . ../kernels")
    mnt = mount(options)
    ours = as_user(ALICE, lambda: try_the_xattr_calls(mnt / "ours"))
    with mounts.kernels(route.source(server.export), f"vers={route.version},{options}") as kernel_mnt:
        kernels = as_user(ALICE, lambda: try_the_xattr_calls(kernel_mnt / "kernels"))
    differences = {step: (ours[step], kernels[step]) for step in ours if ours[step] != kernels[step]
                   and not ((route.version, options) != ("3", "acl") and is_decided_by_the_kernel(*step))}
    assert not differences, "\n".join(map(str, differences.items()))
    assert rights_below(f"{server.path}/ours") == rights_below(f"{server.path}/kernels")
    assert (ours["file", "set"][1][0] == acl(BOB)) == ((route.version, options) == ("3", "acl"))


@with_nfsacl
def test_the_tools_see_set_and_copy_acls(mnt, server):
    shown = programs.run("sh", "-ec", f"""cd {mnt}; mkdir -p from/folder; touch from/file from/plain
        setfacl -m u:{BOB}:rw from/file; setfacl -m d:g:{TEAM}:rwx from/folder; cp -a from to; ls -l to""")
    assert [line[10] for line in shown.splitlines()[1:]] == ["+", "+", " "]
    assert f"user:{BOB}:rw-" in server.sh("getfacl -n to/file")
    assert rights_below(f"{server.path}/to") == rights_below(f"{server.path}/from")
    as_user(BOB, lambda: (mnt / "to/file").write_text("allowed"))
    os.chmod(mnt / "to/file", 0o600)
    assert os.getxattr(mnt / "to/file", ACCESS) == acl(BOB, mask=0)


@pytest.mark.long
@with_nfsacl
def test_rsync_copies_acls_both_ways(mnt, server, tmp_path):
    make_folders(server, "from")
    in_child(lambda: create_each_kind(f"{server.path}/from"))
    programs.run("rsync", "-aA", f"{mnt}/from/", tmp_path)
    programs.run("rsync", "-aA", f"{tmp_path}/", mnt / "to")
    assert rights_below(f"{server.path}/to") == rights_below(f"{server.path}/from")


@with_nfsacl
def test_acls_are_cached_through_our_own_changes_but_not_through_anothers(mount, server):
    make_folders(server, ".")
    mnt = mount("actimeo=600")
    team = mnt / "team"
    for number in range(4):
        (team / "new").touch()
        os.stat(team)
        os.rename(team / "new", team / str(number))
        os.link(team / str(number), team / "link")
        os.unlink(team / "link")
        os.mkdir(team / "folder")
        os.rmdir(team / "folder")
    # The mounted folder's shows whether everyone may search it.
    assert calls("GETACL", mnt) == 2
    programs.run("ls", "-l", team, team)
    assert calls("GETACL", mnt) == 2 + 4
    server.sh("setfacl -k team")
    (team / "private").touch()
    assert rights_below(server.path)["team/private"] == ("-rw-r--r--", "ENODATA", "ENODATA")
    server.sh(f"setfacl -m u:{BOB}:rw team/private")
    with descriptor(team / "private", os.O_RDONLY) as fd:
        assert os.getxattr(fd, ACCESS) == acl(BOB, others=4)


@with_nfsacl
def test_setting_one_of_a_folders_acls_keeps_anothers_change_of_the_other(mount, server):
    mnt = mount("actimeo=600")
    assert os.listxattr(mnt) == []
    os.setxattr(server.path, DEFAULT, acl(ALICE))
    os.setxattr(mnt, ACCESS, acl(BOB))
    assert [os.getxattr(server.path, name) for name in (ACCESS, DEFAULT)] == [acl(BOB), acl(ALICE)]


@pytest.mark.only(fabric="rxe iwarp", version="3")
def test_the_library_carries_long_acls_and_says_what_is_wrong_with_one(connect, server):
    """Linux's server takes no more of an ACL than fits in a page. Two of those need chunks both ways."""
    client, longest = connect(path="/exports/xfs"), acl(*range(300))
    folder = os.path.basename(server.path)
    client.mkdir(folder, 0o755)
    for name in (ACCESS, DEFAULT):
        client.setxattr(folder, name, longest, len(longest), 0)
    assert client.text("listxattr", folder) == f"{ACCESS}\0{DEFAULT}\0".encode()
    assert client.text("getxattr", folder, ACCESS) == client.text("getxattr", folder, DEFAULT) == longest
    assert server.sh(f"getfacl -pn /exports/xfs/{folder}").count("user:299:rw-") == 2
    for value, code, text in ((acl(*range(1021)), errno.ENOSPC, "1024"), (acl(BOB, mask=None), errno.EINVAL, "mask")):
        with fails_with(code, text):
            client.setxattr(folder, ACCESS, value, len(value), 0)
    client.removexattr(folder, DEFAULT)
    with fails_with(errno.ENODATA):
        client.text("getxattr", folder, DEFAULT)
    client.rmdir(folder)


def with_acl(value, call, reply):
    """The reply of a server on which every file has this ACL."""
    xid, _, _, program, _, procedure = Reader(call, 4).take("iiiiii")
    if program != NFSACL:
        return reply
    entries = [pack("iii", tag, 0 if who == NO_ID else who, rights)
               for tag, rights, who in struct.iter_unpack("<HHI", value[4:])]
    results = pack("ii", 0, False) + call[-4:] + pack("i", len(entries)) + array(entries) + pack("ii", 0, 0)
    return record(pack("iiiioi", xid, 1, 0, 0, b"", 0) + (results if procedure == GETACL else b""))


@pytest.mark.only(fabric="tcp", version="3")
@pytest.mark.parametrize("entries", [511, 512])
def test_a_mount_shows_an_acl_of_511_entries_and_no_longer_one(route, connect, server, entries):
    """A relay plays the server, since Linux's sends no ACL that is this long."""
    value = acl(*range(entries - 4))
    server.write("file", b"")
    with RecordRelay(2049).listen() as relay:
        relay.rewrite_reply = lambda reply: with_acl(value, relay.records[-1], reply)
        with connect(f"port={relay.port}") as client:
            assert client.text("getxattr", "file", ACCESS) == value
        with mounts.ours(route.source(server.export), route.options(f"port={relay.port}")) as mnt:
            with fails_with(errno.E2BIG) if entries > 511 else contextlib.nullcontext():
                assert os.getxattr(mnt / "file", ACCESS) == value


@pytest.mark.only(fabric="tcp", version="4.2")
def test_the_library_refuses_an_xattr_of_more_than_64_kib(client, server):
    server.write("file", b"")
    with fails_with(errno.E2BIG):
        client.setxattr("file", "user.long", bytes(65537), 65537, 0)


@with_nfsacl
def test_a_mount_made_in_a_user_namespace_refuses_acls(route, server, mountpoint):
    server.write("file", b"")
    script = f"""{programs.mount_helper} {route.source(server.export)} {mountpoint} -o {route.options()}
        trap 'umount {mountpoint}' EXIT; setfacl -m u:0:r {mountpoint}/file"""
    assert "Operation not supported" in programs.attempt("unshare", "-Urm", "sh", "-ec", script).stderr
    programs.run("unshare", "-m", "sh", "-ec", script)
    assert "user:0:r--" in server.sh("getfacl -n file")


@with_nfsacl
def test_noacl_hides_acls_and_leaves_the_umask(mount, connect, server):
    make_folders(server, ".")
    mnt = mount("noacl")
    (mnt / "team/file").touch()
    assert rights_below(server.path)["team/file"][0] == "-rw-r--r--"
    assert os.listxattr(mnt / "team") == [] and calls("GETACL", mnt) == 0
    with fails_with(errno.EOPNOTSUPP, "noacl"):
        connect("noacl").text("getxattr", "team", DEFAULT)


@pytest.mark.place("ganesha")
def test_without_help_from_the_server_the_umask_applies(mnt, server, route):
    make_folders(server, ".")
    beside([], [lambda name=name: outcome(os.getxattr, mnt / name, ACCESS) for name in FOLDERS])
    in_child(lambda: create_each_kind(mnt, [0o027]))
    assert server.sh("stat -c %a plain/* | sed s/^2//").split() == ["640", "640", "640", "750"]
    with fails_with(errno.EOPNOTSUPP):
        os.setxattr(mnt / "plain", ACCESS, acl(BOB))
    assert ACCESS not in os.listxattr(mnt / "team/27-file")
    assert (calls("GETACL", mnt), calls("SETACL", mnt)) == (1 if route.version == "3" else 0, 0)


@pytest.mark.only(fabric="rxe", version="3")
def test_a_mount_clamps_times_as_the_kernels_client_and_the_library_refuses(mnt, kernel_mnt, client, server):
    server.sh("touch ours kernels")
    for times in ((-10**12, 2**33 * 10**9 + 5), (5, (2**32 - 1) * 10**9 + 5), (10**9 + 5, 2**31 * 10**9 + 5)):
        os.utime(mnt / "ours", ns=times)
        os.utime(kernel_mnt / "kernels", ns=times)
        ours, kernels = (os.stat(f"{server.path}/{name}") for name in ("ours", "kernels"))
        assert (ours.st_atime_ns, ours.st_mtime_ns) == (kernels.st_atime_ns, kernels.st_mtime_ns)
    with fails_with(errno.EOVERFLOW, "1970"):
        client.utimens("ours", struct.pack("qIIqII", -1, 0, 0, 0, 0, 0))

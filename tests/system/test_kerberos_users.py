"""One Kerberos mount that serves several users, each with her own ticket or with none."""
import errno
import os
import pathlib
import shutil

import pytest

from support import mounts, programs, secure
from support.checks import KIB, MIB, assert_same, descriptor, fails_with, noise
from support.secure import ALICE, BOB, CAROL

pytestmark = [pytest.mark.export("/exports/gss"), pytest.mark.only(version="3 4.0 4.2")]
once = pytest.mark.only(version="4.2")


def write_and_read_back(path, seed):
    data = noise(MIB + seed, seed)
    with descriptor(path, os.O_RDWR | os.O_CREAT, 0o600) as fd:
        for offset in range(0, len(data), 100 * KIB):
            os.write(fd, data[offset:offset + 100 * KIB])
    with descriptor(path, os.O_RDONLY | os.O_DIRECT) as fd:
        return os.read(fd, 2 * MIB) == data


def assert_refused(user, *command, **environment):
    done = user.attempt(*command, **environment)
    assert done.returncode != 0 and "Permission denied" in done.stderr, done


@pytest.mark.parametrize("flavour", secure.FLAVOURS)
def test_two_users_at_once(mount, server, flavour):
    mnt = mount(f"sec={flavour},allow_other")
    ALICE.kinit()
    BOB.kinit()
    with ALICE.session() as alice, BOB.session() as bob:
        turns = [alice.start(write_and_read_back, mnt / "alice", ALICE.uid),
                 bob.start(write_and_read_back, mnt / "bob", BOB.uid)]
        assert [turn.get(200) for turn in turns] == [True, True]
        for session, name in ((alice, "bob"), (bob, "alice")):
            with fails_with(errno.EACCES):
                session((mnt / name).read_bytes)
    for user in (ALICE, BOB):
        assert os.stat(f"{server.path}/{user.name}").st_uid == user.uid
        assert_same(server.read(user.name), noise(MIB + user.uid, user.uid))


@pytest.mark.short("rxe-v3", "rxe-v4.2")
def test_a_user_without_a_ticket_sees_nothing_that_another_has_cached(mount, server):
    server.sh("mkdir dir; echo public > dir/file; ln -s file dir/link")
    mnt = mount("sec=krb5,actimeo=600")
    folder, file = mnt / "dir", mnt / "dir/file"
    ALICE.kinit()
    # A descriptor of the folder spares her the walk from the top, as a working directory would.
    with descriptor(folder, os.O_PATH) as inside:
        looks = {"top": lambda: os.listdir(mnt), "listing": lambda: os.listdir(folder), "folder": folder.stat,
                 "attributes": file.stat, "data": file.read_bytes, "link": lambda: os.readlink(folder / "link"),
                 "name": lambda: os.open(file, os.O_PATH), "absent name": (folder / "absent").stat,
                 "attributes from inside": lambda: os.stat("file", dir_fd=inside),
                 "link from inside": lambda: os.readlink("link", dir_fd=inside),
                 "open from inside": lambda: os.open("file", os.O_RDONLY, dir_fd=inside)}

        def outcome(look):
            try:
                look()
            except OSError as error:
                return errno.errorcode[error.errno]

        allowed = dict.fromkeys(looks) | {"absent name": "ENOENT"}
        refused = {}
        for name, look in looks.items():
            assert ALICE.does(lambda: [outcome(look), outcome(look)]) == [allowed[name]] * 2, name
            refused[name] = CAROL.does(lambda: outcome(look))
        assert refused == dict.fromkeys(looks, "EACCES")
    with fails_with(errno.EACCES):
        CAROL.does((mnt / "new").touch)
    CAROL.kinit()
    programs.eventually(lambda: CAROL.does(lambda: outcome(file.read_bytes)) is None)


@once
def test_the_ticket_says_who_the_caller_is(mount, server):
    mnt = mount("sec=krb5")
    ALICE.kinit()
    os.rename(ALICE.cache, BOB.cache)
    os.chown(BOB.cache, BOB.uid, BOB.uid)
    BOB.does((mnt / "file").touch)
    assert server.sh("stat -c %U file") == "alice\n"


@once
@pytest.mark.place("ganesha")
@pytest.mark.parametrize("cache, is_named", [
    ("FILE:/run/user/4201/tickets", True), ("DIR:/run/user/4201/collection", True), ("/tmp/krb5cc_4201_Xy12", False),
    ("/run/user/4201/krb5cc", False)])
def test_each_place_for_a_callers_cache(mount, server, cache, is_named):
    home = pathlib.Path("/run/user/4201")
    home.mkdir(0o700, parents=True)
    try:
        os.chown(home, ALICE.uid, ALICE.uid)
        ALICE.kinit(cache=cache)
        ALICE.run("touch", mount("sec=krb5") / "file", **{"KRB5CCNAME": cache} if is_named else {})
    finally:
        shutil.rmtree(home)
    assert server.sh("stat -c %U file") == "alice\n"


@once
@pytest.mark.place("guest")
def test_a_cache_in_the_kernels_keyring(mount, server):
    cache = f"KEYRING:persistent:{ALICE.uid}"
    ALICE.kinit(cache=cache)
    try:
        ALICE.run("touch", mount("sec=krb5") / "file", KRB5CCNAME=cache)
    finally:
        ALICE.run("kdestroy", "-A", KRB5CCNAME=cache)
    assert server.sh("stat -c %U file") == "alice\n"


@once
@pytest.mark.parametrize("way", ["named", "linked", "readable", "the machine's keytab"])
@pytest.mark.place("ganesha")
def test_nobody_gets_the_use_of_anothers_tickets(mount, way):
    mnt = mount("sec=krb5")
    ALICE.kinit()
    ALICE.run("ls", mnt)
    environment = {"named": {"KRB5CCNAME": str(ALICE.cache)},
                   "the machine's keytab": {"KRB5_CLIENT_KTNAME": "/etc/krb5.keytab"}}.get(way, {})
    if way == "linked":
        CAROL.does(lambda: CAROL.cache.symlink_to(ALICE.cache))
    if way == "readable":
        ALICE.cache.chmod(0o644)
    assert_refused(CAROL, "ls", mnt, **environment)


@once
@pytest.mark.place("ganesha")
@pytest.mark.parametrize("damage", ["garbage", "fifo"])
def test_a_broken_cache_harms_only_its_owner(mount, damage):
    mnt = mount("sec=krb5")
    CAROL.does(lambda: os.mkfifo(CAROL.cache) if damage == "fifo" else CAROL.cache.write_bytes(b"\5\4" + noise(999)))
    ALICE.kinit()
    with CAROL.session() as carol:
        hers = carol.start(os.listdir, mnt)
        assert ALICE.does(lambda: write_and_read_back(mnt / "file", 1))
        with fails_with(errno.EACCES):
            hers.get(120)


@once
def test_a_silent_kdc_holds_up_only_the_user_who_needs_it(mount):
    mnt = mount("sec=krb5i")
    ALICE.kinit()
    BOB.kinit()
    with ALICE.session() as alice, BOB.session() as bob:
        alice(os.listdir, mnt)
        with secure.silent_kdc():
            his = bob.start(os.listdir, mnt)
            programs.eventually(secure.kdc_has_a_request_waiting)
            assert alice(write_and_read_back, mnt / "file", 1)
            assert not his.ready()
        assert his.get(120) == ["file"]


@once
@pytest.mark.place("guest")
@pytest.mark.only(fabric="rxe")
def test_a_user_mounts_with_her_own_ticket(route, server, mountpoint, machine):
    helper = "/run/mount.nfsrdma-fuse"
    machine.sh(f"install {programs.mount_helper} {helper}; chown alice {mountpoint}")
    command = [helper, route.source(server.export), mountpoint, "-o", route.options("sec=krb5p")]
    done = ALICE.attempt(*command)
    assert done.returncode != 0 and "no Kerberos ticket" in done.stderr and "kinit" in done.stderr, done
    ALICE.kinit()
    ALICE.run(*command)
    ALICE.run("cp", "/bin/true", mountpoint)
    assert server.sh("cmp true /bin/true; stat -c %U true") == "alice\n"
    ALICE.run("fusermount3", "-u", mountpoint)
    assert mounts.table_entry(mountpoint) is None

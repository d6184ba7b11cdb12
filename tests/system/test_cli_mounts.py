"""nfsrdma mounts, and doctor on a mount point, for mounts that are well and that are not."""
import os
import pathlib
import shutil

import pytest

from support import mounts, programs, servers
from support.checks import MIB, NOBODY, as_user
from support.command import records_in
from support.relay import link_fixture  # noqa: F401

over_tcp = pytest.mark.only(fabric="tcp", version="4.2")


def listed(*paths):
    records = records_in(programs.run(programs.command, "mounts", "--json", *paths).encode())
    return {each["mountpoint"]: each for each in records}


def verdict(path, **settings):
    """Doctor's last step."""
    done = programs.attempt(programs.command, "doctor", "--json", path, **settings)
    last = records_in(done.stdout.encode())[-1]
    assert done.returncode == (last["status"] == "failed"), done
    return last


def folder_of(path):
    device = os.stat(path).st_dev
    [folder] = pathlib.Path("/dev/shm").glob(f"nfsrdma-mount.{os.major(device)}.{os.minor(device)}.*")
    return folder


@pytest.mark.only(fabric="tcp rxe iwarp", version="3 4.2")
def test_it_shows_what_was_negotiated(mount, route, server):
    mnt = mount(("vers=4," if route.version == "4.2" else "") + "rsize=64k,softerr,timeo=77,actimeo=9,nolock,noexec")
    address = servers.ADDRESSES[route.fabric]
    found = listed()[str(mnt)]
    assert found.items() >= dict(
        source=route.source(server.export), state="ok", pid=mounts.daemon_of(mnt), addresses=[address],
        vers=route.version, proto="tcp" if route.fabric == "tcp" else "rdma", sec="sys",
        provider=dict(tcp="", rxe="verbs", iwarp="iwarp")[route.fabric], rsize=65536, wsize=MIB, recovery="softerr",
        timeo=77, retrans=2, acregmax=9, local_lock="all", nconnect=1,
        flags=["rw", "nosuid", "nodev", "noexec", "relatime"]).items()
    assert len(found["paths"]) == 1 and f"to {address}:{found['port']}" in found["paths"][0]
    text = programs.run(programs.command, "mounts", mnt)
    assert text.startswith(f"{mnt} from {route.source(server.export)}\n") and ",".join(found["options"]) in text
    assert verdict(".", cwd=mnt, env={"NFSRDMA_OPTIONS": "port=1"})["state"] == "ok"


@over_tcp
def test_it_says_who_is_silent_and_never_hangs(mount, link, tmp_path):
    well, away, stopped, dead = mount(), mount(f"port={link.port}"), mount(), mount("rsize=4k,maxcrashes=1")
    (tmp_path / "link").symlink_to(stopped / "below")
    mounts.kill_for_good(dead)
    link.stall()
    with mounts.stopped(stopped):
        found = listed()
        assert [found[str(each)]["state"] for each in (well, away, stopped, dead)] == \
            ["ok", "server-away", "stopped", "dead"]
        assert found[str(dead)]["rsize"] == 4096
        assert verdict(tmp_path / "link/deeper")["remedy"] == f"kill -CONT {mounts.daemon_of(stopped)}"
    assert verdict(dead)["state"] == "dead"
    mounts.detach(dead)
    link.go_down()
    assert verdict(away)["check"] == "listener"
    link.come_back()
    programs.eventually(lambda: listed(away)[str(away)]["state"] == "ok")


@over_tcp
def test_a_mount_without_a_record(mount, mountpoint):
    mnt = mount("maxcrashes=1")
    shutil.rmtree(folder_of(mnt))
    assert listed(mnt)[str(mnt)]["state"] == "unknown" and verdict(mnt)["check"] == "mount"
    mounts.kill_for_good(mnt)
    assert listed(mnt)[str(mnt)]["state"] == "dead"
    mounts.detach(mnt)
    for verb in ("mounts", "doctor"):
        done = programs.attempt(programs.command, verb, mountpoint)
        assert done.returncode == 1 and "not on a mount of nfsrdma-fuse" in done.stderr


@over_tcp
def test_records_are_private_unless_the_mount_is_shared_and_go_with_it(mount):
    shared, private = mount(), mount("noallow_other,maxcrashes=1")
    folders = [folder_of(shared), folder_of(private)]
    assert as_user(NOBODY, lambda: [os.access(folder / "record", os.R_OK) for folder in folders]) == [True, False]

    # One that a user has made for someone else's mount does not count.
    forged = folders[0].with_suffix(".forged")
    as_user(NOBODY, lambda: (forged.mkdir(), (forged / "record").write_text("nfsrdma-mount 1\nsource other:/\n")))
    assert listed(shared)[str(shared)]["state"] == "ok"
    shutil.rmtree(forged)

    mounts.kill_for_good(private)
    assert mounts.unmount(shared) and mounts.unmount(private)
    programs.eventually(lambda: not folders[0].exists())
    mount()
    assert not folders[1].exists()

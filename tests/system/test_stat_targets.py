"""Which clients nfsrdma-stat finds, and what is said of those that it cannot."""
import os
import pathlib
import re
import shutil
import signal
import subprocess
import sys

import pytest

from support import events, mounts, programs
from support.checks import NOBODY
from test_stat_counters import checked_metrics

pytestmark = pytest.mark.only(fabric="tcp", version="4.2")


def refusal(*arguments, **settings):
    done = programs.attempt(*arguments, **settings)
    assert done.returncode == 1, done
    return done.stderr


def in_namespaces(flags, script, route, server, mountpoint):
    """Gives all that the script prints. Its processes end with it."""
    names = dict(helper=programs.mount_helper, command=programs.command, stat=programs.stat, point=mountpoint,
                 source=route.source(server.export), options=route.options())
    return programs.run("unshare", *flags.split(), "sh", "-ec", "exec 2>&1\n" + script, cwd="/",
                        env=os.environ | {name: str(value) for name, value in names.items()})


def test_any_path_inside_a_mount_names_it(mount, mountpoint, tmp_path):
    mnt, other = mount(), mount()
    (mnt / "folder").mkdir()
    (mnt / "folder/file").write_text("no recording")
    (tmp_path / "link").symlink_to(mnt / "folder")
    programs.run("mount", "--bind", mnt / "folder", mountpoint)
    try:
        with mounts.stopped(mnt):
            for target in (mnt / "folder/file", mnt / "absent/too", tmp_path / "link/file", mountpoint):
                assert events.counters(target)["mountpoint"] == str(mnt)
    finally:
        mounts.unmount(mountpoint)
    assert events.verdict_now(mnt / "folder/file")["client"] == mounts.daemon_of(mnt)
    assert str(mnt) in programs.run(programs.stat, "show", ".", cwd=mnt / "folder")
    assert str(other) in programs.run(programs.stat, "show", str(mounts.daemon_of(other)), cwd=mnt)
    assert "is not the mount point" in refusal(programs.stat, "show", "4194305", cwd=mnt)


def test_a_recording_in_a_mount_is_still_a_recording(mount):
    mnt, store = mount(), mount()
    programs.run(programs.stat, "record", mnt, "-o", store / "trace", "--for", "0")
    assert events.verdict_now(store / "trace")["client"] == mounts.daemon_of(mnt)


def test_another_users_mount_is_refused_as_such(mnt):
    with mounts.folder() as public:
        public.chmod(0o755)
        stat = shutil.copy(programs.stat, public)
        try:
            for command in ("show", "who", "why", "dump"):
                assert "a mount of another user, uid 0" in refusal(stat, command, mnt / "file", user=NOBODY, cwd="/")
            assert "of another user" in refusal(stat, "who", str(mounts.daemon_of(mnt)), user=NOBODY, cwd="/")
            assert str(mnt) not in programs.run(stat, "show", "--prometheus", user=NOBODY, cwd="/")
        finally:
            os.unlink(stat)


def test_one_scrape_covers_every_client(mount, connect):
    points = [mount(), mount()]
    connect().put("file", b"x")
    metrics = checked_metrics()
    up = re.findall(r'^nfsrdma_client_up{id="(\d+)-.*mountpoint="(.*)"} 1$', metrics, re.M)
    assert set(up) == {(str(os.getpid()), ""), *((str(mounts.daemon_of(point)), str(point)) for point in points)}
    assert len(re.findall(r'^nfsrdma_path_state{.*"CONNECTED"} 1$', metrics, re.M)) == 3


def test_a_scrape_with_no_client_succeeds():
    checked_metrics()


def test_killed_workers_never_push_out_a_crashed_mount(route, server, mountpoint):
    programs.run(programs.mount_helper, route.source(server.export), mountpoint, "-o", route.options("maxcrashes=1"))
    ring = events.ring_of(mountpoint)
    daemon = mounts.kill_for_good(mountpoint)
    worker = f"""import ctypes, os
library = ctypes.CDLL('{programs.shared_library}')
assert library.nfsrdma_create(b'{route.source(server.export)}', b'tcp', ctypes.byref(ctypes.c_void_p())) == 0
os.kill(os.getpid(), 9)"""
    for _ in range(8):
        assert subprocess.run([sys.executable, "-c", worker], timeout=60).returncode == -signal.SIGKILL

    live, crashed = programs.run(programs.stat).split("Crashed")
    assert mountpoint not in live and re.search(rf"^ *{daemon}  {ring.stem} .* {mountpoint} ", crashed, re.M)
    assert 4 <= len(re.findall(r"^ *\d+ .*  -  ", crashed, re.M)) <= 5
    assert f"has crashed: nfsrdma-stat dump {ring.stem}" in refusal(programs.stat, "why", mountpoint)
    assert events.dump(ring.stem).named("path_state")
    assert re.search(rf'^nfsrdma_client_up{{id="{ring.stem}".*}} 0$', checked_metrics(), re.M)


@pytest.mark.parametrize("preparation, cause", [
    ("mount -t tmpfs -o size=1m tmpfs /dev/shm", "/dev/shm is too full for a ring"),
    ("mount -t tmpfs tmpfs /dev/shm; ulimit -f 100", "ulimit -f is too low"),
    ("mount -t tmpfs tmpfs /dev/shm; mkdir -m 777 /dev/shm/nfsrdma-0", "is another's, or open to others")],
    ids=["full", "limit", "folder"])
def test_everyone_says_why_there_is_no_ring(route, server, mountpoint, preparation, cause):
    said = in_namespaces("-mpf --mount-proc", f"""{preparation}
        $helper $source $point -o $options; echo ---
        $command ls -o $options $source; echo ---
        $command doctor $point; echo ---
        $stat show $point || umount $point""", route, server, mountpoint).split("---")
    assert len(said) == 4 and all(cause in " ".join(each.split()) for each in said), said
    assert len(re.findall(r"^note +tracing", said[2], re.M)) == 2


def test_everyone_says_so_when_a_namespace_hides_the_ring(route, server, mountpoint):
    said = in_namespaces("-mpf --mount-proc", """mount -t tmpfs tmpfs /dev/shm
        mount -t tmpfs --make-shared tmpfs $point; mkdir $point/inner
        unshare -m --propagation unchanged sh -ec '
            mount -t tmpfs tmpfs /dev/shm; $helper $source $point/inner -o $options'; echo ---
        $command doctor $point/inner || true; echo ---
        $stat show $point/inner || umount $point/inner""", route, server, mountpoint).split("---")
    assert "has its own /dev/shm" in said[0], said
    assert all("in a container or a mount namespace" in " ".join(each.split()) for each in said[1:]), said


def test_a_ring_that_was_removed_is_told(mnt):
    events.ring_of(mnt).unlink()
    assert "its ring was removed" in refusal(programs.stat, "show", mnt)


def test_a_recording_of_release_0_1_opens_whole():
    """That release made it, of a mount on which a file of 300 KiB was written and read."""
    path = pathlib.Path(__file__).with_name("format-1.rec")
    held = events.dump(path)
    assert len(held) == len(path.read_bytes().split(b"\n", 1)[1]) / 120 and not held.named("unknown")
    verdict = events.verdict_now(path)
    assert (verdict["calls"], verdict["requests"]) == (len(held.calls()), len(held.named("fuse_done")))
    assert " 300K " in programs.run(programs.stat, "who", path)
    assert programs.run(programs.stat, "audit", path).endswith(" 0 offences\n")
    assert '"name":"WRITE"' in programs.run(programs.stat, "export", path)

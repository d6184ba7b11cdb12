"""Each way in which the mount saves calls, and that it still sees what another host does."""
import errno
import os
import subprocess
import time

import pytest

from support import events, mounts, programs
from support.checks import descriptor, fails_with

pytestmark = [pytest.mark.place("guest"), pytest.mark.only(fabric="rxe", version="3 4.2")]
# Delegations would hide the caches, so the server grants none.
LONG = "actimeo=600,nobackchannel"
TIME_TO_REST = 2.1
TICK = 0.02


def calls_during(mnt, action):
    with events.recording(mnt, "rpc_done") as seen:
        action()
    return [name for name in seen.calls() if name != "CLOSE"]


@pytest.mark.not_on_4_0  # an open that overlaps a close confirms a new owner
def test_files_at_rest_save_calls_and_still_show_every_change(mount, server, route):
    names = ["renamed", "replaced", "removed", "closed", "rewritten"]
    server.sh(f"mkdir dir; for name in {' '.join(names)}; do echo old > dir/$name; done")
    time.sleep(TIME_TO_REST)
    mnt = mount(LONG + ",uid=1000,gid=1000")
    folder = mnt / "dir"

    def read_all():
        assert sorted(os.listdir(folder)) == sorted(names)
        assert [(folder / name).read_text() for name in names] == ["old\n"] * 5

    read_all()
    assert calls_during(mnt, read_all) == ["ACCESS"] + ["ACCESS" if route.version == "3" else "OPEN"] * 5
    server.sh("cd dir; mv renamed kept; echo new > renamed; echo new > draft; mv draft replaced; rm removed; "
              "chmod 600 closed; echo new > rewritten")
    assert [(folder / name).read_text() for name in ("renamed", "replaced", "rewritten")] == ["new\n"] * 3
    for code, name in ((errno.ENOENT, "removed"), (errno.EACCES, "closed")):
        with fails_with(code):
            (folder / name).read_text()
    assert sorted(os.listdir(folder)) == ["closed", "kept", "renamed", "replaced", "rewritten"]


@pytest.mark.only(version="3")
def test_known_rights_spare_an_open_its_access_call(mount, server):
    server.write("file", b"data")
    checked, unchecked = (mount(f"{LONG},uid=1000,gid=1000,{option}") for option in ("cto", "nocto"))
    for mnt, most in ((checked, 1), (unchecked, 0)):
        (mnt / "file").read_bytes()
        assert len(calls_during(mnt, (mnt / "file").read_bytes)) == most
    server.sh("setfacl -m u:1000:- file")
    with fails_with(errno.EACCES):
        (checked / "file").read_bytes()


@pytest.mark.not_on_4_0  # a CREATE brings no attributes
def test_a_new_directory_is_filled_without_lookups(mount, server, route):
    mnt = mount(LONG)
    (mnt / "new").mkdir()
    (mnt / "new/first").touch(exist_ok=False)

    def fill():
        (mnt / "new/file").touch(0o444, exist_ok=False)
        (mnt / "new/dir").mkdir()
        (mnt / "new/link").symlink_to("file")

    assert calls_during(mnt, fill) == (["CREATE", "MKDIR", "SYMLINK"] if route.version == "3"
                                       else ["OPEN", "CREATE", "CREATE"])
    mode, accessed, modified = server.sh("stat -c '%a %X %Y' new/file").split()
    assert mode == "444" and 0 <= int(modified) - int(accessed) < 60


@pytest.mark.parametrize("path", ["theirs/file", "theirs/theirs"])
def test_another_hosts_names_in_a_new_directory_are_found(mount, server, path):
    mnt = mount(LONG)
    (mnt / "new").mkdir()
    server.sh("cd new; mkdir theirs; echo data > file; echo data > read; touch lock")
    (mnt / "new" / path).touch(exist_ok=False)
    with fails_with(errno.EEXIST):
        (mnt / "new/lock").touch(exist_ok=False)
    with (mnt / "new/file").open("a") as file:
        file.write("more\n")
    assert (mnt / "new/read").read_text() == "data\n" and server.sh(f"cat new/file new/{path}") == "data\nmore\n"


def test_a_32_bit_readlink_is_not_taken_for_a_creat(mount, server, tmp_path):
    """The two have one number. The program's status is the length of the link."""
    (tmp_path / "readlink.s").write_text("""
        .globl _start
        _start: mov $85, %eax; mov 8(%esp), %ebx; lea -256(%esp), %ecx; mov $100, %edx; int $0x80
        mov %eax, %ebx; mov $1, %eax; int $0x80
    """)
    programs.run("as", "--32", "-o", tmp_path / "readlink.o", tmp_path / "readlink.s")
    programs.run("ld", "-m", "elf_i386", "-z", "noexecstack", "-o", tmp_path / "readlink", tmp_path / "readlink.o")
    mnt = mount(LONG + ",noacl")
    (mnt / "new").mkdir()
    server.sh("ln -s target new/link")
    assert subprocess.run([tmp_path / "readlink", mnt / "new/link"], timeout=60).returncode == len("target")


def test_an_overlay_finds_a_file_that_the_kernel_has_forgotten(mount, tmp_path):
    """It looks in the lower layer for a name that it will create in the upper."""
    mnt = mount(LONG + ",noacl")
    (mnt / "new").mkdir()
    (mnt / "new/file").write_text("old ")
    with descriptor(mnt / "new", os.O_PATH):
        programs.run("sh", "-c", "sleep 1; echo 2 > /proc/sys/vm/drop_caches; sleep 1")
        assert programs.run("unshare", "-m", "sh", "-ec", f"""
            mount -t tmpfs none {tmp_path}; cd {tmp_path}; mkdir upper work merged
            mount -t overlay none -o lowerdir={mnt},upperdir=upper,workdir=work merged
            echo new >> merged/new/file; cat merged/new/file""") == "old new\n"


def test_system_calls_are_still_read_where_that_could_block(route, server):
    """The daemon is told that its kernel is an old one."""
    with mounts.folder() as mnt:
        programs.run("setarch", "--uname-2.6", programs.mount_helper, route.source(server.export), mnt,
                     "-o", route.options(LONG))
        calls = calls_during(mnt, lambda: [(mnt / "absent").exists() for _ in range(20)])
        assert 1 <= calls.count("LOOKUP") < 20
        mounts.unmount(mnt)


@pytest.mark.only(version="4.2")
def test_pages_are_read_again_if_a_write_could_hide_beside_a_change_of_attributes(mount, server):
    server.write("file", b"data")
    file = mount(LONG) / "file"
    time.sleep(TIME_TO_REST)
    times = (0, file.stat().st_mtime_ns)
    file.read_bytes()
    os.utime(file, ns=times)
    assert "READ" in calls_during(file.parent, file.read_bytes)


def test_its_own_changes_leave_a_directorys_names_cached(mount, server):
    server.sh("mkdir dir; touch dir/old dir/gone")
    mnt = mount(LONG)
    (mnt / "dir/old").stat()
    (mnt / "dir/gone").unlink()
    os.listdir(mnt / "dir")
    assert calls_during(mnt, (mnt / "dir/old").stat) == []
    time.sleep(TICK)
    server.sh("rm dir/old")
    (mnt / "dir/new").touch()
    programs.eventually(lambda: not (mnt / "dir/old").exists())


def test_a_written_file_is_not_read_back_unless_it_has_changed(mount, server):
    mnt = mount(LONG)

    def write(name):
        with descriptor(mnt / name, os.O_WRONLY | os.O_CREAT) as fd:
            os.write(fd, b"ours")

    def read(name, flags=0):
        with descriptor(mnt / name, os.O_RDONLY | flags) as fd:
            return os.read(fd, 100)

    def read_and_change_mode():
        for mode in (0o640, 0o644):
            assert read("same") == b"ours"
            os.chmod(mnt / "same", mode)

    for name in ("same", "direct", "changed", "cut", "hidden"):
        write(name)
    time.sleep(TIME_TO_REST)
    os.chmod(mnt / "same", 0o600)
    assert "READ" not in calls_during(mnt, read_and_change_mode)
    assert "READ" in calls_during(mnt, lambda: read("direct", os.O_DIRECT))
    time.sleep(TICK)
    server.sh("printf THEM > changed; printf THEM > hidden")
    os.utime(mnt / "hidden", (1, 1))
    for size in (2, 4):
        os.truncate(mnt / "cut", size)
    assert [read(name) for name in ("changed", "hidden", "cut")] == [b"THEM", b"THEM", b"ou\0\0"]


def test_a_scan_of_many_names_reads_the_directory_instead(mount, server):
    server.sh("mkdir dir; cd dir; seq 100 | xargs touch")
    mnt = mount(LONG)

    def scan():
        assert all((mnt / f"dir/{number}").stat().st_size == 0 for number in range(1, 91))
        server.sh("cd dir; rm 91; mv 92 kept; echo new > 92; echo new > 93; echo new > 101")
        (mnt / "dir/91").touch(exist_ok=False)
        assert [(mnt / f"dir/{number}").read_text() for number in (92, 93, 101)] == ["new\n"] * 3

    calls = calls_during(mnt, scan)
    assert calls.count("LOOKUP") < 45 and any(name.startswith("READDIR") for name in calls)


@pytest.mark.parametrize("take", [os.unlink, lambda path: os.rename(path, path.with_name("moved"))])
def test_a_listing_never_brings_back_a_name_that_the_server_has_denied(mount, server, take):
    server.sh("mkdir dir; touch dir/gone dir/other")
    mnt = mount(LONG)
    os.listdir(mnt / "dir")
    server.sh("rm dir/gone")
    with fails_with(errno.ENOENT):
        take(mnt / "dir/gone")
    assert not (mnt / "dir/gone").exists()


@pytest.mark.only(version="3")
def test_a_long_listing_has_its_acls_fetched_side_by_side(mount, server):
    server.sh("seq 60 | xargs touch; setfacl -m u:1000:r 7 42")
    mnt = mount(LONG)
    with events.recording(mnt, "rpc_done") as seen:
        lines = programs.run("ls", "-l", mnt).splitlines()
    assert sorted(line.split()[-1] for line in lines if line[10:11] == "+") == ["42", "7"]
    spans = [(event["time_ns"] - event["latency_ns"], event["time_ns"]) for event in seen
             if event["procedure"] == "GETACL"]
    assert 60 <= len(spans) <= 62 and max(sum(start < end <= last for start, last in spans) for _, end in spans) >= 8


@pytest.mark.only(fabric="rxe", version="3")
def test_with_local_locks_a_readers_close_waits_for_no_daemon(mount, server):
    server.sh("touch file")
    mnt = mount(LONG + ",nolock")
    with programs.paused_script("fd = os.open(path, os.O_RDONLY)", "os.close(fd)", path=str(mnt / "file")) as reader:
        with mounts.stopped(mnt):
            reader.resume()
            assert reader.wait(60) == 0

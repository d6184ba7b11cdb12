"""Programs that know nothing of us, working on the mount."""
import os
import re
import shlex
import subprocess
import time

import pytest

from support import mounts, programs
from support.checks import MIB
from support.usage import resident_bytes

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600), pytest.mark.only(version="3 4.2")]
from_host = pytest.mark.place("host", "ganesha")


def sh(script, folder):
    done = subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def tree(tmp_path):
    sh(f"cp -a {programs.TOP}/{{lib,rpc,fuse,tests}} .; ln lib/meson.build linked; ln -s lib symlink; mkfifo fifo; "
       "touch -h -d 2001-02-03 symlink; truncate -s 5M sparse; chown 12:34 sparse", tmp_path)
    return tmp_path


@from_host
def test_git(mnt, tree):
    sh("rm fifo; git init -q; git add .; git -c user.name=test -c user.email=test@example.com commit -qm all", tree)
    assert sh(f"git clone -q --no-local {tree} clone; cd clone; git gc -q --aggressive; git fsck --strict; "
              "git status --porcelain", mnt) == ""


@from_host
def test_rsync_finds_nothing_to_do_the_second_time(mount, tree, route):
    # nfs-ganesha ignores a request to set a symbolic link's times.
    command = f"rsync -aH {'--omit-link-times' * (route.fabric == 'tcp')} --itemize-changes {tree}/ copy/"
    first = mount()
    assert "linked" in sh(command, first)
    assert sh(command, first) == sh(command + " --checksum", mount()) == ""


@from_host
def test_tar(mnt, tree):
    assert sh(f"mkdir out; tar cf - -C {tree} --format=posix . | tee all.tar | tar xf - -C out; "
              "tar df all.tar -C out; rm -r out all.tar; ls -A", mnt) == ""


@from_host
@pytest.mark.parametrize("how", ["--ioengine=libaio --direct=1 --iodepth=16", "--ioengine=psync", "--ioengine=mmap"])
def test_fio_verifies(mnt, how):
    assert "err= 0" in sh(f"fio --name=v {how} --rw=randwrite --bsrange=4k-1m --size=24m --numjobs=2 --verify=crc32c "
                          "--verify_fatal=1 --verify_state_save=0", mnt)


@pytest.mark.only(fabric="rxe")
def test_two_sqlite_writers(mnt, kernel_mnt):
    programs.run("sqlite3", mnt / "db", "create table t(who, n, filler)")
    inserts = ".timeout 600000\n" + "insert into t values('{0}', (select count(*) from t), randomblob(3000));\n" * 100
    writers = [subprocess.Popen(["sqlite3", "-bail", folder / "db"], stdin=subprocess.PIPE, text=True)
               for folder in (mnt, kernel_mnt)]
    for who, writer in enumerate(writers):
        writer.stdin.write(inserts.format(who))
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0]
    for folder in (mnt, kernel_mnt):
        report = programs.run("sqlite3", folder / "db", "pragma integrity_check; select count(distinct n) from t")
        assert report == "ok\n200\n"


STRESSORS = """access chdir chmod chown copy-file dentry dir dirdeep dirmany dup fallocate fcntl filename flock fpunch
    fstat getdent hdd io iomix link locka lockf lockofd mknod open readahead rename seek symlink sync-file touch utime
    xattr""".split()


@from_host
@pytest.mark.locks
@pytest.mark.parametrize("stressor", STRESSORS)
def test_stress_ng(mnt, stressor):
    sizes = "--hdd-bytes 8M --iomix-bytes 8M --fallocate-bytes 8M --readahead-bytes 8M --sync-file-bytes 8M"
    # Its timeout leaves out the tidying, which for links is 8,192 unlinks a worker, however few it made.
    done = programs.attempt("stress-ng", f"--{stressor}", "2", "--timeout", "2", "--verify", "--temp-path", mnt,
                            *sizes.split(), timeout=None)
    not_applicable = (3, 4)
    report = done.stdout + done.stderr
    assert done.returncode in (0, *not_applicable) and " fail: " not in report, report


def cpython_command(route, folder, *arguments):
    # Its own probe for xattrs removes a folder in which it has left a file open, which no NFS client allows.
    code = (f"from test.support import os_helper; os_helper._can_xattr = {route.version == '4.2'}; "
            "from test.libregrtest import main; main()")
    return ["env", f"TMPDIR={folder}", "/usr/bin/python3", "-c", code, "-v", f"--tempdir={folder}", *arguments]


def failures_in(report):
    assert re.search(r"^Ran \d+ tests?", report, re.M), report[-2000:]
    return set(re.findall(r"^(?:FAIL|ERROR): \w+ \(([\w.]+)", report, re.M))


def match_clocks(mnt, machine):
    """The guest's clock starts up to a second off, and some tests compare the server's times with ours."""
    def lag():
        os.utime(mnt)
        return time.time() - mnt.stat().st_mtime
    step = f"import time; time.clock_settime(time.CLOCK_REALTIME, time.time() + {min(lag() for _ in range(20))})"
    machine.sh(shlex.join(["python3", "-c", step]))


@pytest.mark.place("host")
@pytest.mark.parametrize("module", ["test_os", "test_posix", "test_shutil", "test_mmap", "test_fcntl"])
def test_cpython_fails_only_where_the_kernels_client_does(mnt, route, server, machine, module):
    match_clocks(mnt, machine)
    done = subprocess.run(cpython_command(route, mnt, module), capture_output=True, text=True, errors="replace")
    failures = failures_in(done.stdout)
    print("failures:", *sorted(failures))
    if failures:
        command = cpython_command(route, "/run/kernel", *(f"-m{name}" for name in failures), module)
        report = machine.sh(f"""mkdir -p /run/kernel
            mount -t nfs -o vers={route.version},proto=rdma,port=20049 192.0.2.1:{server.export} /run/kernel
            {shlex.join(command)} || true; umount -l /run/kernel""")
        assert failures - failures_in(report) == set(), done.stdout[done.stdout.find("=" * 70):]


def resident_mib(pid):
    return resident_bytes(pid) // MIB


@pytest.mark.place("ganesha")
def test_a_million_entries(mount, server, capsys):
    """The times are printed for people. What is judged is the count and the memory."""
    for count in (100_000, 1_000_000):
        os.mkdir(f"{server.path}/{count}")
        for index in range(count):
            os.mknod(f"{server.path}/{count}/{index}")
    mnt = mount("forcerdirplus")
    daemon = mounts.daemon_of(mnt)
    for count in (100_000, 1_000_000):
        start = time.monotonic()
        assert sum(1 for _ in os.scandir(mnt / str(count))) == count
        with capsys.disabled():
            print(f"\n{count} entries: {time.monotonic() - start:.1f} s, {resident_mib(daemon)} MiB")
    peak = resident_mib(daemon)
    # A remount makes the kernel drop this one mount's unused names.
    programs.run("mount", "-i", "-o", "remount", mnt)
    programs.eventually(lambda: resident_mib(daemon) < peak / 4)
    with capsys.disabled():
        print(f"forgotten: {resident_mib(daemon)} MiB")

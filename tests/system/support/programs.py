"""Where the built programs are, and how tests run commands and wait."""
import contextlib
import os
import pathlib
import subprocess
import sys
import time

TOP = pathlib.Path(__file__).resolve().parents[3]
build = command = mount_helper = stat = shared_library = adapter_shim = None


def locate(folder):
    global build, command, mount_helper, stat, shared_library, adapter_shim
    build = pathlib.Path(folder).resolve()
    command = build / "cli/nfsrdma"
    mount_helper = build / "fuse/mount.nfsrdma-fuse"
    stat = build / "trace/nfsrdma-stat"
    shared_library = build / "lib/libnfsrdma.so"
    adapter_shim = build / "tests/adapters/adapter.so"
    sys.path.append(str(build / "python"))


def attempt(*command, timeout=240, **settings):
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout, **settings)


def run(*command, **settings):
    done = attempt(*command, **settings)
    assert done.returncode == 0, f"{command} gave {done.returncode}: {done.stdout}{done.stderr}"
    return done.stdout


@contextlib.contextmanager
def started(*command, **settings):
    """Killed at the end of the block, where Popen alone would wait for ever after a failed assertion."""
    with subprocess.Popen(command, **settings) as process:
        try:
            yield process
        finally:
            process.kill()


def is_waiting_for_mount(process):
    return "request_wait_answer" in pathlib.Path(f"/proc/{process.pid}/wchan").read_text()


@contextlib.contextmanager
def paused_script(before, after, **names):
    """Runs the Python code `before`. What it gives has `resume()`, which lets `after` run."""
    code = f"import fcntl, mmap, os\nglobals().update({names!r})\n{before}\nprint(flush=True); input()\n{after}"
    with started(sys.executable, "-c", code, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        assert process.stdout.readline(), "the script failed"
        process.resume = lambda: process.stdin.write(b"\n")
        yield process


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.02)
    return value


def touch_finely(path):
    """Returns its new ctime, which shows that times are kept to the nanosecond. One in a hundred does not."""
    def fine_ctime():
        os.utime(path)
        ctime = os.stat(path).st_ctime_ns
        return ctime % 100 and ctime

    return eventually(fine_ctime)

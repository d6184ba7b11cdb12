"""Where the built programs are, and how tests run commands and wait."""
import contextlib
import pathlib
import subprocess
import time

TOP = pathlib.Path(__file__).resolve().parents[3]
build = command = mount_helper = stat = shared_library = None


def locate(folder):
    global build, command, mount_helper, stat, shared_library
    build = pathlib.Path(folder).resolve()
    command = build / "lib/cli/nfsrdma"
    mount_helper = build / "fuse/mount.nfsrdma-fuse"
    stat = build / "trace/nfsrdma-stat"
    shared_library = build / "lib/libnfsrdma.so"


def attempt(*command, **settings):
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=240, **settings)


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


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.02)
    return value

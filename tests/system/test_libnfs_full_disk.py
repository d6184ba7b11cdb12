"""A libnfs program hears of a full disk from the write that meets it, and can go on once there is room."""
import subprocess

import pytest

from support import libnfs, servers
from support.checks import KIB, noise

pytest_plugins = ["support.libnfs"]
pytestmark = pytest.mark.only(fabric="iwarp", version="3 4.2")
SMALL = "/exports/small"


@pytest.fixture
def full(route, machine):
    """The URL of an export with no room for data, which `ballast` takes up."""
    machine.sh(f"cd {SMALL}; truncate -s 1M disk; ! cat /dev/zero > ballast")
    yield f"nfs://{servers.ADDRESSES[route.fabric]}{SMALL}"
    machine.sh(f"cd {SMALL}; rm -f ballast disk copy converted")


def test_a_copy_fails(route, full, tmp_path):
    (tmp_path / "source").write_bytes(noise(128 * KIB))
    copied = libnfs.attempt(route.options(), "nfs-cp", tmp_path / "source", f"{full}/copy")
    assert copied.returncode != 0 and "Failed to write" in copied.stderr
    converted = libnfs.attempt(route.options(), "qemu-img", "convert", "-f", "raw", tmp_path / "source",
                               f"{full}/converted")
    assert converted.returncode != 0 and "No space left on device" in converted.stderr


def test_qemu_goes_on_once_there_is_room(route, machine, full):
    command = libnfs.under_run(route.options(), "timeout", "200", "qemu-io", "-f", "raw", "-t", "writeback",
                               f"{full}/disk")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
                          bufsize=1) as qemu:
        print("write -P 65 0 64k", file=qemu.stdin)
        assert "No space left on device" in qemu.stdout.readline()
        machine.sh(f"rm {SMALL}/ballast")
        output, errors = qemu.communicate("write -P 66 0 64k\nflush\n")
    # The first write's complaint is the only one, so the flush and the close had none.
    assert "wrote 65536/65536" in output and "failed" not in output and errors.count("\n") <= 1, (output, errors)
    assert machine.read(f"{SMALL}/disk")[:64 * KIB] == b"B" * 64 * KIB

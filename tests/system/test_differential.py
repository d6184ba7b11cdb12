"""The mount against the kernel's client, under the same random system calls."""
import concurrent.futures
import re
import subprocess

import pytest

from support import programs

pytestmark = pytest.mark.place("guest")
VERSIONS = ["3", "4.2"]


def compare(version, calls, *words):
    command = [programs.TOP / "tests/differential/run", programs.build, version, *words, f"--calls={calls}"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(f"NFS {version}:\n{done.stdout}")
    assert done.returncode == 0, f"see the output for NFS {version}"
    made, succeeded = map(int, re.search(r"^(\d+) calls, (\d+) succeeded", done.stdout, re.M).groups())
    assert made >= calls and succeeded > made * 0.6


def compare_on_both_versions(calls, *words):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(lambda version: compare(version, calls, *words), VERSIONS))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_short_run(version):
    compare(version, 1000)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_a_long_run():
    compare_on_both_versions(8000, "--seed=100")


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_the_kernels_client_agrees_with_itself():
    compare_on_both_versions(2000, "control")

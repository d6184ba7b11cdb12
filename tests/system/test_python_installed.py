"""The Python package as tests/python/install has installed it, over RDMA against the kernel's server."""
import os
import pathlib
import re

import pytest

from support import programs, servers
from support.checks import noise

pytestmark = pytest.mark.place("host")
once = pytest.mark.only(version="4.2")
EXAMPLES = programs.TOP / "examples/python"
FSSPEC_TESTS = programs.TOP / "tests/python/test_fsspec.py"


def run_in(install, *arguments, cwd="/", **names):
    python = pathlib.Path(os.environ["NFSRDMA_LAB_CACHE"], "python", install, "bin/python")
    assert python.exists(), "run tests/python/install first"
    return programs.run(python, "-B", *arguments, cwd=cwd, env=names)


def url_of(route, server):
    return f"nfs://{servers.ADDRESSES[route.fabric]}{server.export}"


@once
@pytest.mark.parametrize("install", ["wheel", "git"])
def test_it_reads_over_rdma_with_no_other_part_of_ours_installed(route, server, machine, install):
    server.write("file", noise(100_000))
    writes = servers.rdma_counters(machine)[1]
    said = run_in(install, "-c", """if True:
        import importlib.metadata, nfsrdma, sys
        with nfsrdma.Client(*sys.argv[1:]) as client:
            print(client.read_bytes("file").hex(), nfsrdma.__file__,
                  nfsrdma.__version__ == importlib.metadata.version("nfsrdma"),
                  "libnfsrdma" in open("/proc/self/maps").read())""", url_of(route, server), route.options()).split()
    assert said[0] == noise(100_000).hex() and f"/python/{install}/lib/" in said[1] and said[2:] == ["True", "False"]
    assert servers.rdma_counters(machine)[1] > writes


@pytest.mark.only(version="3 4.2")
@pytest.mark.parametrize("part", re.findall(r"^class (Test\w+)", FSSPEC_TESTS.read_text(), re.MULTILINE))
def test_it_passes_fsspecs_suite(route, server, part):
    said = run_in("wheel", "-m", "pytest", "-q", "-p", "no:cacheprovider", f"{FSSPEC_TESTS}::{part}",
                  NFSRDMA_TEST_URL=url_of(route, server), NFSRDMA_TEST_OPTIONS=route.options())
    assert re.fullmatch(r"\d+ passed(, 1 warning)? in .*", said.splitlines()[-1]), said


@once
def test_the_example_of_tables(route, server):
    assert run_in("wheel", EXAMPLES / "tables.py", url_of(route, server),
                  route.options()) == "100000 rows\n25000 of sensor 2\n"
    assert server.read("by-sensor/sensor=2/part-0.parquet").startswith(b"PAR1")


@once
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_the_example_of_a_loader(route, server, machine, start_method):
    server.sh("head -c 100000 /dev/urandom > ../$$; split -b 1000 ../$$; rm ../$$")
    total = sum(map(int, server.sh("cat * | od -An -v -tu1").split()))
    clients = machine.sh("ls /proc/fs/nfsd/clients").split()
    assert run_in("wheel", EXAMPLES / "loader.py", url_of(route, server), route.options(), start_method) == "".join(
        f"epoch {epoch}: the bytes add up to {total}\n" for epoch in range(2))
    assert set(machine.sh("ls /proc/fs/nfsd/clients").split()) <= set(clients)


@once
def test_the_example_of_a_checkpoint(route, server):
    for step in (1, 2):
        assert run_in("wheel", EXAMPLES / "checkpoint.py", url_of(route, server), route.options()) == (
            f"saved step {step}; the weights came back whole\n")
    assert server.sh("ls -A") == "model.pt\nweights\n"


def test_mypy_accepts_the_package_and_the_examples_and_sees_the_installed_types(tmp_path):
    assert run_in("wheel", "-m", "mypy", f"--cache-dir={tmp_path}", cwd=programs.TOP).startswith("Success")
    said = run_in("wheel", "-m", "mypy", f"--cache-dir={tmp_path}", "-c",
                  "import nfsrdma; c = nfsrdma.Client(''); "
                  "reveal_type((c.read_files(['a']), c.open('a', 'rb').read(), c.open('a').read()))")
    assert "tuple[list[bytes], bytes, str]" in said.replace("builtins.", "")

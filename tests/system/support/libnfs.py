"""The real libnfs of each version, and programs run under `nfsrdma run`.

A test module names this one in `pytest_plugins`. Versions 5 and 6 come through tests/libnfs/prepare.
PYTEST_DONT_REWRITE, since it is imported before it becomes a plugin.
"""
import dataclasses
import json
import os
import pathlib
import shutil

import pytest

from . import programs, servers

# sudo gives root's home.
CACHE = (os.environ.get("NFSRDMA_LAB_CACHE")
         or os.path.expanduser(f"~{os.environ.get('SUDO_USER', '')}/.cache/nfsrdma-lab"))
CONDA = pathlib.Path(CACHE) / "libnfs6"
left_out = []


def pytest_collection_modifyitems(config, items):
    if (CONDA / "ready").exists() or shutil.which("micromamba"):
        return
    left_out.extend(item for item in items if "conda" in item.fixturenames or "libnfs6" in item.name)
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def pytest_terminal_summary(terminalreporter):
    if left_out:
        terminalreporter.write_line("libnfs.so.16: no micromamba, so the tests that need conda-forge are left out")


def find_conda():
    assert (CONDA / "ready").exists(), f"{CONDA} is missing: run tests/libnfs/prepare"
    return CONDA


@pytest.fixture
def conda():
    return find_conda()


@dataclasses.dataclass
class Real:
    soname: int
    headers: pathlib.Path
    library: pathlib.Path
    scratch: pathlib.Path

    @property
    def ours(self):
        return programs.build / f"compat/libnfs/libnfs.so.{self.soname}"

    def program(self, name):
        """One of tests/libnfs, tied to the real library by a DT_RPATH, as conda's programs are."""
        path = self.scratch / name
        if not path.exists():
            programs.run("cc", "-pthread", "-isystem", self.headers.parent, programs.TOP / f"tests/libnfs/{name}.c",
                         self.library, f"-Wl,--disable-new-dtags,-rpath,{self.library.parent}", "-o", path)
        return path


@pytest.fixture(scope="session", params=["libnfs4", "libnfs5", "libnfs6"])
def real(request, tmp_path_factory):
    scratch = tmp_path_factory.mktemp(request.param)
    if request.param == "libnfs6":
        return Real(16, find_conda() / "include/nfsc", CONDA / "lib/libnfs.so", scratch)
    if request.param == "libnfs5":
        built = CONDA.with_name("libnfs5")
        assert (built / "ready").exists(), f"{built} is missing: run tests/libnfs/prepare"
        return Real(14, built / "include/nfsc", built / "lib/libnfs.so", scratch)
    folder = programs.run("pkg-config", "--variable=libdir", "libnfs").strip()
    return Real(13, pathlib.Path("/usr/include/nfsc"), pathlib.Path(folder) / "libnfs.so", scratch)


def under_run(options, *command):
    """The program gets a sanitizer's runtime, if the drop-in was built with one."""
    preload = os.environ.get("NFSRDMA_PRELOAD")
    # Under an audit module the loader sizes thread storage early, and ThreadSanitizer needs much of it.
    runtime = ["env", f"LD_PRELOAD={preload}", "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=1048576"]
    return [programs.command, "run", "-o", options, "--", *(runtime if preload else []), *command]


def run(options, *command, **settings):
    return programs.run(*under_run(options, *command), **settings)


def attempt(options, *command, **settings):
    return programs.attempt(*under_run(options, *command), **settings)


def fio(options, location, *arguments):
    """Returns the bytes that each job wrote and read."""
    done = attempt(options, CONDA / "bin/fio", "--output-format=json", "--ioengine=nfs", f"--nfs_url={location}",
                   "--verify_state_save=0", *arguments)
    assert (done.returncode, done.stderr) == (0, ""), f"fio gave {done.returncode}: {done.stderr}"
    jobs = json.loads(done.stdout)["jobs"]
    assert not any(job["error"] for job in jobs)
    return [(job["write"]["io_bytes"], job["read"]["io_bytes"]) for job in jobs]


def url(route, server, name=""):
    return f"nfs://{servers.ADDRESSES[route.fabric]}{server.export}{name and '/' + name}"

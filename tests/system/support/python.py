"""The Python package, from the build folder. A test module imports `api_fixture` and `python_fixture`."""
import importlib
import os
import subprocess
import sys

import pytest

from . import programs


@pytest.fixture(name="api")
def api_fixture():
    """The package itself, which a build of the mount alone lacks."""
    return importlib.import_module("nfsrdma")


@pytest.fixture(name="nfs")
def python_fixture(api, route, server):
    with api.Client(route.source(server.export), route.options()) as client:
        yield client


def script(code, **names):
    """Starts a Python of its own, which has `names` and the package."""
    preamble = f"import nfsrdma, os, sys\nglobals().update({names!r})\n"
    environment = os.environ | {"PYTHONPATH": str(programs.build / "python"),
                                "LD_PRELOAD": os.environ.get("NFSRDMA_PRELOAD", "")}
    return programs.started(sys.executable, "-u", "-c", preamble + code, env=environment, text=True,
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def output_of(code, **names):
    with script(code, **names) as process:
        output, errors = process.communicate(timeout=200)
        assert (process.returncode, errors) == (0, ""), errors
        return output

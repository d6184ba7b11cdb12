"""The verdicts of nfsrdma-stat's why that take a device."""
import os

import pytest

from support import library, programs
from support.checks import KIB, MIB, noise, with_locked_memory
from support.events import watching_why
from test_adapters import adapter, read_directly  # noqa: F401

pytestmark = [pytest.mark.place("guest"), pytest.mark.only(fabric="rxe", version="4.2")]


def test_an_adapter_that_registers_slowly_is_blamed(mount, adapter, server):  # noqa: F811
    server.write("file", noise(64 * KIB))
    mnt = adapter.mount(mount, "irdma", delay=1_000_000)
    with watching_why(mnt) as verdict:
        read_directly(mnt / "file", 64 * KIB)
    assert verdict["bottleneck"] == "registration" and "remoteinv" in verdict["advice"], verdict


def test_too_little_locked_memory_is_blamed(route, server, machine, monkeypatch):
    def read():
        with library.Client(route.source(server.export), route.options("nowindows")) as client:
            with client.open("file") as file, watching_why(os.getpid()) as verdict:
                assert len(file.read(32 * MIB)) == 32 * MIB
        return verdict

    # The build folder may be where that user cannot reach it.
    machine.sh(f"install -D -t /run/programs {programs.stat}; truncate -s 32M {server.path}/file")
    monkeypatch.setattr(programs, "stat", "/run/programs/nfsrdma-stat")
    verdict = with_locked_memory(8 * MIB, read)
    assert verdict["bottleneck"] == "buffers" and "ulimit -l" in verdict["advice"], verdict

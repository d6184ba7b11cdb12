"""When written data becomes stable, as the calls on the wire show it."""
import os
import time

import pytest

from support.checks import KIB, descriptor, noise
from support.compound_relay import CompoundRelay
from support.compounds import Op

pytestmark = pytest.mark.only(fabric="tcp", version="4.2")
UNSTABLE = 0
DATA = noise(64 * KIB)


@pytest.fixture
def relay():
    with CompoundRelay().listen() as between:
        yield between


def fate_of_writes(relay):
    fate = "unsent"
    for part in (part for call in list(relay.calls) for part in call.parts):
        if part.code == Op.WRITE and part.values[2] == UNSTABLE:
            fate = "unstable"
        elif part.code == Op.COMMIT or (part.code == Op.WRITE and fate == "unsent"):
            fate = "stable"
    return fate


def test_unstable_data_is_committed_within_3_seconds_unasked(relay, connect):
    client = connect(relay.options)
    with client.create("file") as file:
        file.write(DATA)
        assert [values[2] for values in relay.arguments(Op.WRITE)] == [UNSTABLE]
        time.sleep(3)
        # However slow the client is, what was due before these calls is sent before the last of them.
        for _ in range(3):
            client.statfs("/")
        assert fate_of_writes(relay) == "stable"


@pytest.mark.parametrize("flag", ["O_SYNC", "O_DSYNC", "O_DIRECT"])
class TestAFlagMakesAWriteStableBeforeItReturns:
    def test_in_the_library(self, relay, connect, flag):
        with connect(relay.options).create("file", getattr(os, flag)) as file:
            file.write(DATA)
            assert fate_of_writes(relay) == "stable"

    def test_on_a_mount(self, relay, mount, flag):
        with descriptor(mount(relay.options) / "file", os.O_WRONLY | os.O_CREAT | getattr(os, flag)) as fd:
            os.write(fd, DATA)
            assert fate_of_writes(relay) == "stable"


def test_a_write_from_the_librarys_own_memory_is_stable_before_it_returns(relay, connect):
    client = connect(relay.options)
    with client.create("file") as file:
        file.write(client.alloc(len(DATA)))
        assert fate_of_writes(relay) == "stable"

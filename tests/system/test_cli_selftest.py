"""nfsrdma selftest."""
import os
import signal
import subprocess

import pytest

from support import programs
from support.command import Command, cli_fixture, records_in  # noqa: F401
from support.rdma_relay import FIRST, THROUGH_RELAY, relay_fixture  # noqa: F401

CHECKS = ["client", "adapter", "server", "sizes", "names", "chunks", "locks", "reconnect", "audit", "tidying",
          "verdict"]


@pytest.mark.only(fabric="rxe tcp", version="4.2")
def test_it_passes_says_on_what_and_leaves_nothing(cli, server, route):
    found = {record["check"]: record for record in cli.records("selftest", "-t", "2", cli.url())}
    assert list(found) == CHECKS and {record["status"] for record in found.values()} == {"ok"}
    assert found["adapter"]["detail"] == {"rxe": "rxe0, driver rdma_rxe: in software", "tcp": "none: TCP"}[route.fabric]
    assert found["server"]["vers"] == "4.2" and "a lock stayed held" in found["reconnect"]["detail"]
    assert " 0 offences" in found["audit"]["detail"] and os.listdir(server.path) == []


@pytest.mark.only(fabric="tcp", version="4.2")
def test_an_interrupted_one_leaves_nothing(cli, server):
    with cli.started("selftest", cli.url(), stdout=subprocess.DEVNULL) as test:
        programs.eventually(lambda: "load-5" in server.sh("ls -RA || true"))
        test.send_signal(signal.SIGINT)
        assert test.wait(60) == -signal.SIGINT
    assert os.listdir(server.path) == []


class TestAgainstABrokenServer:
    pytestmark = [*THROUGH_RELAY, pytest.mark.only(version="4.2")]

    def test_a_wrong_byte_fails_it(self, relay, server):
        relay.wrong_byte(procedure="READ")
        cli = Command(relay, FIRST, server.export)
        done = cli.attempt("selftest", "--json", "-t", "1", cli.url())
        found = {record["check"]: record for record in records_in(done.stdout)}
        assert done.returncode == 1 and found["verdict"]["detail"] == "failed: sizes, reconnect"
        assert "differs from what was written" in found["sizes"]["detail"] and os.listdir(server.path) == []

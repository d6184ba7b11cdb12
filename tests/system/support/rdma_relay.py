"""Runs tests/relay, which puts RPC-over-RDMA in front of nfs-ganesha, and scripts it.

A test module imports `relay_fixture`, which gives it `relay`, and sets `pytestmark = THROUGH_RELAY`.
"""
import collections
import contextlib
import functools
import itertools
import json
import subprocess
import threading

import pytest

from . import library, mounts, programs

# The route only names the version. Ganesha has a network namespace of its own, so the ports are free.
THROUGH_RELAY = [pytest.mark.place("ganesha"), pytest.mark.only(fabric="tcp", version="3 4.2")]
FIRST, SECOND, THIRD = ADDRESSES = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
GANESHA_PORT = 2049
ports = itertools.count(20049)


class Statistics:
    """Procedures passed to the server (`executed`), calls that rules matched (`faults`), and other `events`."""

    def __init__(self, answer):
        self.executed, self.faults, self.events = (
            collections.Counter(answer[name]) for name in ("executed", "faults", "events"))
        self.held, self.connections = answer["held"], answer["connections"]
        self.most_outstanding = max((each["most_outstanding"] for each in self.connections), default=0)

    def open_connections(self):
        return [each for each in self.connections if each["is_open"]]

    def calls(self, procedure, address=None):
        """How many arrived on each connection."""
        return [each["calls"].get(procedure, 0) for each in self.connections if address in (None, each["address"])]


class RdmaRelay:
    """Any other method is the command of its name (tests/relay/commands.hpp), with its settings as keywords:

        relay.delay(value=50, procedure="READ", count=1)
        relay.silence(address=SECOND)
    """

    def __init__(self, version, export):
        self.version, self.source, self.port = version, f"{FIRST}:{export}", next(ports)
        self.lock, self.users = threading.Lock(), contextlib.ExitStack()
        command = [programs.build / "tests/relay/nfsrdma-relay", str(GANESHA_PORT), str(self.port), *ADDRESSES]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        assert self.process.stdout.readline(), "the relay did not start"

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        """Mends everything first, so that the clients can leave."""
        with self.process:
            try:
                with self.users:
                    self.mend()
                events = self.statistics().events
            finally:
                self.process.kill()
        assert failure or not events["violation"], "a client broke the protocol"

    def __getattr__(self, verb):
        return functools.partial(self.command, verb)

    def command(self, verb, **settings):
        with self.lock:
            print(verb, *(f"{key}={value}" for key, value in settings.items()), file=self.process.stdin)
            answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, f"{verb} {settings}: {answer['error']}"
        return answer

    def mend(self):
        for verb in ("clear", "release", "resume", "accept"):
            self.command(verb)

    def statistics(self):
        return Statistics(self.command("statistics"))

    def reset(self):
        """Returns the statistics up to now."""
        statistics = Statistics(self.command("reset"))
        assert not statistics.events["violation"], "a client broke the protocol"
        return statistics

    def wait_for(self, condition):
        programs.eventually(lambda: condition(self.statistics()))

    def options(self, more=""):
        return f"vers={self.version},provider=iwarp,port={self.port},{more}"

    def connect(self, options=""):
        """A client of the library, which lasts no longer than the relay."""
        return self.users.enter_context(library.Client(self.source, self.options(options)))

    def mount(self, options=""):
        return self.users.enter_context(mounts.ours(self.source, self.options(options)))


@pytest.fixture(name="relay")
def relay_fixture(route, server):
    with RdmaRelay(route.version, server.export) as relay:
        yield relay

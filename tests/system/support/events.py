"""Follows clients' events with nfsrdma-stat."""
import contextlib
import ctypes
import json
import os
import pathlib
import re
import signal
import subprocess
import tempfile
import types

from . import programs

PR_SET_PDEATHSIG = 1
libc = ctypes.CDLL(None)


class Events(list):
    def named(self, name):
        return [event for event in self if event["event"] in (name, "xprtrdma_" + name)]

    def procedures(self):
        return [event["procedure"] for event in self.named("rpc_done")]

    def calls(self):
        """The procedures without the lease's renewals, which come at any time."""
        return [name for name in self.procedures() if name not in ("SEQUENCE", "RENEW")]


@contextlib.contextmanager
def following(*arguments):
    """Runs nfsrdma-stat for the length of the block. What it gives then has `status`, `text` and `errors`."""
    def end_with_parent():
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGTERM)  # a timeout ends pytest with no teardown

    outcome = types.SimpleNamespace()
    with tempfile.TemporaryFile() as output, subprocess.Popen(
            [programs.stat, *map(str, arguments)], stdout=output, stderr=subprocess.PIPE,
            preexec_fn=end_with_parent if "--all" in arguments else None) as reader:
        try:
            greeting = reader.stderr.readline()
            assert greeting.startswith(b"following"), greeting
            yield outcome
        finally:
            reader.terminate()
        outcome.status = reader.wait(60)
        output.seek(0)
        outcome.text, outcome.errors = output.read().decode(), reader.stderr.read().decode()


@contextlib.contextmanager
def recording(target=None, *globs):
    """Fills the list that it gives when the block ends. The target is by default this process's one client."""
    events = Events()
    with following("events", target or os.getpid(), "--json", *(f"-e{glob}" for glob in globs)) as outcome:
        yield events
    assert outcome.status == 0
    events.extend(json.loads(line) for line in outcome.text.splitlines())
    assert not events.named("lost")


@contextlib.contextmanager
def auditing():
    """As `following`, for every client, and with the numbers of `clients`, `calls` and `offences`."""
    with following("audit", "--all") as outcome:
        yield outcome
    summary = re.search(r"^(\d+) clients, (\d+) calls, \d+ keys, (\d+) offences", outcome.text, re.M)
    assert summary, f"the audit gave {outcome.status}: {outcome.text}{outcome.errors}"
    outcome.clients, outcome.calls, outcome.offences = map(int, summary.groups())


@contextlib.contextmanager
def watching_why(target):
    """Fills what it gives with the verdict on the block."""
    verdict = {}
    with following("why", target, "--json", "--for", 240) as outcome:
        yield verdict
    verdict.update(json.loads(outcome.text))


def verdict_now(target, condition=bool, seconds=0):
    """The first one that meets the condition."""
    def ask():
        verdict = json.loads(programs.run(programs.stat, "why", str(target), "--json", "--for", str(seconds)))
        return condition(verdict) and verdict
    return programs.eventually(ask)


def dump(target):
    """What the flight recorder holds."""
    return Events(map(json.loads, programs.run(programs.stat, "dump", target, "--json").splitlines()))


def counters(target=None):
    return json.loads(programs.run(programs.stat, "show", str(target or os.getpid()), "--json"))


def procedure(report, name):
    """One procedure's part of what `counters` gives."""
    [row] = [row for row in report["procedures"] if row["procedure"] == name]
    return row


def path_states(target=None):
    return [path["state"] for path in counters(target)["paths"]]


def ring_of(target=None):
    return pathlib.Path(f"/dev/shm/nfsrdma-{os.geteuid()}/{counters(target)['id']}.ring")

"""Runs the nfsrdma command as a user would, with an empty environment."""
import contextlib
import json
import os
import pty
import stat
import subprocess
import urllib.parse

import pytest

from . import programs, servers


class Command:
    """`way` is a Route or an RdmaRelay: whatever has the options."""

    def __init__(self, way, host, export):
        self.way, self.host, self.export = way, host, export

    def url(self, name=""):
        return f"nfs://{self.host}{self.export}/{urllib.parse.quote(os.fsencode(name))}"

    def line(self, verb, *arguments):
        return [programs.command, verb, "-o", self.way.options(), *arguments]

    def attempt(self, *arguments, **settings):
        defaults = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, env={}, timeout=120)
        return subprocess.run(self.line(*arguments), **defaults | settings)

    def __call__(self, *arguments, **settings):
        done = self.attempt(*arguments, **settings)
        assert (done.returncode, done.stderr) == (0, b""), (done.returncode, done.stderr)
        return done.stdout

    def lines(self, *arguments):
        return os.fsdecode(self(*arguments)).splitlines()

    def records(self, verb, *arguments):
        return records_in(self(verb, "--json", *arguments))

    def fails(self, *arguments, saying, status=1, **settings):
        """With one line."""
        done = self.attempt(*arguments, **settings)
        said = done.stderr.decode()
        assert done.returncode == status and said.startswith("nfsrdma: ") and said.count("\n") == 1, done
        assert saying in said, said

    def started(self, *arguments, **settings):
        return programs.started(*self.line(*arguments), **dict(stderr=subprocess.PIPE, env={}) | settings)


def records_in(output):
    return [json.loads(line) for line in output.decode("ascii").splitlines()]


@pytest.fixture(name="cli")
def cli_fixture(route, server):
    return Command(route, servers.ADDRESSES[route.fabric], server.export)


@contextlib.contextmanager
def terminal():
    """Gives the two ends: the one to read, and the program's."""
    ends = pty.openpty()
    try:
        yield ends
    finally:
        for end in ends:
            os.close(end)


def snapshot(folder, attributes=False):
    """Each name's mode and contents, and if asked its owner and time. Ganesha sets no time on a link."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            status = os.lstat(path)
            contents = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
            if stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    contents = hash(file.read())
            time = None if stat.S_ISLNK(status.st_mode) else status.st_mtime_ns
            more = (status.st_uid, status.st_gid, time) if attributes else ()
            found[os.path.relpath(path, folder)] = (stat.filemode(status.st_mode), contents, *more)
    return found

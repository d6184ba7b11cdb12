"""The ways to start each client under comparison."""
import contextlib
import json
import os
import pathlib
import select
import subprocess
import sys
import tempfile
import time

HERE = pathlib.Path(__file__).resolve().parent
LAB_SERVER = "192.0.2.1:/export"
SECURE_SERVER = "server.lab.test:/exports/any"
PROGRAMS = {"ours": "fuse/mount.nfsrdma-fuse", "alone": "tests/bench/mount-alone"}


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1800)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} gave {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def timed(operations, *command):
    start = time.monotonic()
    run(*command)
    return {"operations": operations, "seconds": time.monotonic() - start}


def calls_at_server():
    """Of this machine's server, but for NULL, once clients have sent what they do in the background."""
    def count():
        rows = {name: row for name, *row in map(str.split, pathlib.Path("/proc/net/rpc/nfsd").read_text().splitlines())}
        return int(rows["rpc"][0]) - int(rows["proc3"][1]) - int(rows["proc4"][1])

    latest = count()
    for _ in range(600):
        time.sleep(0.1)
        earlier, latest = latest, count()
        if latest == earlier:
            break
    return latest


class Export:
    """A folder on a server, with the options that both the kernel's client and ours understand."""

    def __init__(self, build, source, options):
        self.build, self.source, self.options = build, source, options
        self.is_here = source.startswith(LAB_SERVER) and os.path.exists("/run/lab/guest-main")

    def url(self, more=""):
        host, _, path = self.source.partition(":/")
        return f"nfs://{host}/{path}?" + f"{self.options},{more}".strip(",").replace(",", "&")

    def load(self, client, where, through=(), program="nfsrdma-load", **settings):
        return json.loads(run(*through, self.build / "tests/bench" / program, client, where,
                              *(f"{name}={float(value)}" for name, value in settings.items())))

    def library(self, more="", client="library", **settings):
        return self.load(client, self.url(more), **settings)

    def python(self, work, where, **settings):
        return json.loads(run("env", f"PYTHONPATH={self.build}/python", sys.executable, "-B", HERE / "in_python.py",
                              work, where,
                              *(f"{name}={value}" for name, value in settings.items())))

    @contextlib.contextmanager
    def mounted(self, whose, more="", through=()):
        """A new mount, and so a cold cache."""
        path = pathlib.Path(tempfile.mkdtemp(prefix="nfsrdma-bench."))
        options = f"{self.options},{more}".strip(",")
        try:
            if whose == "kernel":
                run("mount", "-t", "nfs", "-o", options + ",nosharecache", self.source, path)
            elif whose == "null":
                run(self.build / "tests/bench/null-daemon", path)
            else:
                run(*through, self.build / PROGRAMS[whose], self.source, path, "-o", options)
            yield path
        finally:
            if os.path.ismount(path):
                self.unmount(whose, path)
            path.rmdir()

    def writable(self):
        """The folder, by the quickest way."""
        if self.is_here:
            return contextlib.nullcontext(pathlib.Path(self.source.partition(":")[2]))
        return self.mounted("ours")

    def unmount(self, whose, path):
        """Our daemon gives its delegations back after umount has returned, which would slow the next turn."""
        daemon = os.pidfd_open(self.daemon_of(path)) if whose in PROGRAMS else None
        run("umount", path)
        if daemon is not None:
            select.select([daemon], [], [], 120)
            os.close(daemon)

    def on_mount(self, whose, client, **settings):
        with self.mounted(whose) as path:
            return self.load(client, path, **settings)

    def daemon_of(self, path):
        return json.loads(run(self.build / "cli/nfsrdma", "mounts", "--json", path))["pid"]


@contextlib.contextmanager
def gssd():
    """What the kernel's client needs for Kerberos. It is ready when it has opened the kernel's pipe."""
    with subprocess.Popen(["rpc.gssd", "-f", "-p", "/var/lib/nfs/rpc_pipefs"]) as process:
        try:
            run("timeout", "60", "sh", "-c", f"until ls -l /proc/{process.pid}/fd | grep -q clntXX; do sleep 0.1; done")
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def encryption_type_of_the_kernel():
    """rpc.gssd asks for the first of these whatever krb5.conf says. The Kerberos library's default is the second."""
    types = "aes256-cts-hmac-sha384-192 aes256-cts-hmac-sha1-96"
    file = pathlib.Path("/etc/krb5.conf")
    before = file.read_text()
    file.write_text(before.replace("\n", f"\npermitted_enctypes = {types}\n", 1))
    try:
        yield
    finally:
        file.write_text(before)


@contextlib.contextmanager
def relay(build):
    """RPC-over-RDMA on software iWARP, in front of nfs-ganesha."""
    with subprocess.Popen([build / "tests/relay/nfsrdma-relay", "2049", "20049", "127.0.0.1"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.terminate()

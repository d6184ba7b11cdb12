"""The lab's Kerberos realm and certificates, and what can be seen on its wire. For tests that run with --secure."""
import contextlib
import io
import multiprocessing
import os
import pathlib
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time

import pytest

from . import mounts, programs, servers
from .checks import MIB, as_user

FLAVOURS = ["krb5", "krb5i", "krb5p"]
REALM = pathlib.Path("/run/realm")
CERTIFICATES = pathlib.Path("/run/certificates")
ETH_P_ALL, SOL_PACKET, PACKET_STATISTICS, PACKET_IGNORE_OUTGOING, SO_RCVBUFFORCE = 3, 263, 6, 23, 33


@contextlib.contextmanager
def late_writer(source, options):
    """A Python that has used OpenSSL itself. At a line of input it writes "dirty" to "file", and exits."""
    script = f"""import ssl; ssl.create_default_context()
from support import library, programs
programs.locate({str(programs.build)!r})
file = library.Client({source!r}, {options!r}).create("file")
print(flush=True); input(); file.write(b"dirty")
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with programs.started(sys.executable, "-c", script, cwd=pathlib.Path(__file__).parents[1], **pipes) as process:
        assert process.stdout.readline()
        yield process


def certificate(name):
    return CERTIFICATES / f"{name}.pem"


def private_key(name):
    return CERTIFICATES / f"{name}.key"


@contextlib.contextmanager
def serving(name):
    """The guest's server shows that certificate in each new handshake."""
    def install(chosen):
        for file in (certificate, private_key):
            shutil.copyfile(file(chosen), file("serving"))
    install(name)
    try:
        yield
    finally:
        install("server")


@contextlib.contextmanager
def stopped(pid_file):
    pid = int(pathlib.Path(pid_file).read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def silent_kdc():
    return stopped(REALM / "kdc.pid")


def silent_tlshd():
    return stopped("/run/tlshd.pid")


class Session:
    """A process of one user's, which keeps its descriptors from one call to the next."""

    def __init__(self, pool):
        self.pool = pool

    def start(self, function, *arguments):
        return self.pool.apply_async(function, arguments)

    def __call__(self, function, *arguments):
        return self.start(function, *arguments).get(120)


class User:
    def __init__(self, name, uid):
        self.name, self.uid = name, uid
        self.keytab, self.cache = REALM / f"{name}.keytab", pathlib.Path(f"/tmp/krb5cc_{uid}")
        self.ids = dict(user=uid, group=uid, extra_groups=[])

    def does(self, function):
        return as_user(self.uid, function)

    def attempt(self, *command, **environment):
        return programs.attempt(*command, **self.ids, env=os.environ | environment, cwd="/")

    def run(self, *command, **environment):
        return programs.run(*command, **self.ids, env=os.environ | environment, cwd="/")

    def kinit(self, seconds=3600, cache=None):
        """Gives a time of the monotonic clock by which the ticket has expired."""
        self.run("kinit", "-k", "-t", self.keytab, "-l", f"{seconds}s", "-c", cache or self.cache, self.name)
        return time.monotonic() + seconds + 1

    def become(self):
        os.setgroups([])
        os.setgid(self.uid)
        os.setuid(self.uid)

    @contextlib.contextmanager
    def session(self):
        with multiprocessing.Pool(1, self.become) as pool:
            yield Session(pool)

    def requests(self, kind):
        """How many tickets the KDC has given her: with AS_REQ for herself, with TGS_REQ for a server."""
        return len(re.findall(f"{kind} .* ISSUE: .* {self.name}@LAB.TEST for ", (REALM / "kdc.log").read_text()))


ALICE, BOB, CAROL, DAVE = (User(name, 4201 + index) for index, name in enumerate(["alice", "bob", "carol", "dave"]))


@pytest.fixture(name="as_alice")
def alice_fixture(connect, monkeypatch):
    """As `connect`, with a ticket of Alice's."""
    ALICE.kinit()
    monkeypatch.setenv("KRB5CCNAME", str(ALICE.cache))
    return connect


def mount_may_dump_core(source, mountpoint, options):
    """The kernel gives the /proc files of a process that may not to root's group."""
    programs.run(programs.mount_helper, source, mountpoint, "-o", options, group=ALICE.uid)
    return os.stat(f"/proc/{mounts.daemon_of(mountpoint)}/status").st_gid == ALICE.uid


def kdc_has_a_request_waiting():
    rows = [line.split() for line in pathlib.Path("/proc/net/udp").read_text().splitlines()]
    return any(row[1].endswith(":0058") and not row[4].endswith(":00000000") for row in rows)


def after_header(cache):
    """What follows the header of a ticket cache in MIT's file format 4."""
    content = cache.read_bytes()
    assert content[:2] == b"\5\4"
    return content[4 + int.from_bytes(content[2:4]):]


def shift_clock(cache, seconds):
    """MIT's library adds the header's offset to the time, so the cache's user gets a clock that is this wrong."""
    cache.write_bytes(struct.pack(">4H2i", 0x504, 12, 1, 8, seconds, 0) + after_header(cache))


def secrets_in(cache):
    """The session key of each ticket, and the encrypted end of the ticket itself."""
    source, found = io.BytesIO(after_header(cache)), []

    def number():
        return int.from_bytes(source.read(4))

    def string():
        return source.read(number())

    def principal():
        number()
        return [string() for _ in range(number() + 1)]

    principal()
    while source.tell() < len(source.getvalue()):
        _, server, _, key = principal(), principal(), source.read(2), string()
        source.read(21)
        assert (number(), number()) == (0, 0), "it has addresses or authorization data"
        ticket, _ = string(), string()
        if server[0] != b"X-CACHECONF:":
            found += [key, ticket[-32:]]
    return found


def keys_in(keytab):
    return [bytes.fromhex(key) for key in re.findall(r"\(0x(\w+)\)", programs.run("klist", "-kK", keytab))]


def forget_tickets():
    for cache in [*pathlib.Path("/tmp").glob("krb5cc*"), *pathlib.Path("/run/user").glob("*/krb5cc*")]:
        cache.unlink()


def refused_credentials():
    """How many the kernel's server has counted."""
    return int(re.search(r"^rpc \d+ \d+ \d+ (\d+)", pathlib.Path("/proc/net/rpc/nfsd").read_text(), re.M)[1])


def forget_contexts():
    """Makes the kernel's server drop every RPCSEC_GSS context."""
    pathlib.Path("/proc/net/rpc/auth.rpcsec.context/flush").write_text("1\n")


@contextlib.contextmanager
def kernels_mount(route, path, options=""):
    """With rpc.gssd running for as long as the mount lasts."""
    way = "" if route.fabric == "rxe" else "proto=tcp,port=2049,"
    with programs.started("rpc.gssd", "-f", "-p", "/var/lib/nfs/rpc_pipefs", stderr=subprocess.DEVNULL) as gssd:
        programs.eventually(lambda: is_listening(gssd))
        with mounts.kernels(route.source(path), f"{way}vers={route.version},retry=0,{options}".rstrip(",")) as mnt:
            yield mnt


def is_listening(gssd):
    """By the kernel's own test: this pipe is open."""
    for link in pathlib.Path(f"/proc/{gssd.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(link).endswith("/gssd/clntXX/gssd"):
                return True
    return False


@contextlib.contextmanager
def capture():
    """When the block ends, what it gave holds every packet of loopback, where the lab's traffic is."""
    assert servers.is_secure, "only the guest's loopback, or that of with-ganesha, is ours to watch"
    packets = bytearray()
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 128 * MIB)
        tap.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
        tap.bind(("lo", ETH_P_ALL))
        yield packets
        count, dropped = struct.unpack("II", tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
        assert dropped == 0
        for _ in range(count):
            packets += tap.recv(1 << 17)

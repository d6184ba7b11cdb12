"""The lab's Kerberos realm and certificates, and what can be seen on its wire. For tests that run with --secure."""
import contextlib
import os
import pathlib
import shutil
import signal
import socket
import struct

from . import mounts, programs, servers
from .checks import MIB, as_user

REALM = pathlib.Path("/run/realm")
CERTIFICATES = pathlib.Path("/run/certificates")
ETH_P_ALL, SOL_PACKET, PACKET_STATISTICS, PACKET_IGNORE_OUTGOING, SO_RCVBUFFORCE = 3, 263, 6, 23, 33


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


class User:
    def __init__(self, name, uid):
        self.name, self.uid = name, uid
        self.keytab, self.cache = REALM / f"{name}.keytab", pathlib.Path(f"/tmp/krb5cc_{uid}")

    def does(self, function):
        return as_user(self.uid, function)

    def kinit(self, lifetime="1h", cache=None):
        programs.run("kinit", "-k", "-t", self.keytab, "-l", lifetime, "-c", cache or self.cache, self.name,
                     user=self.uid, group=self.uid, extra_groups=[])


ALICE, BOB, CAROL = User("alice", 4201), User("bob", 4202), User("carol", 4203)


def forget_tickets():
    for cache in [*pathlib.Path("/tmp").glob("krb5cc*"), *pathlib.Path("/run/user").glob("*/krb5cc*")]:
        cache.unlink()


def forget_contexts():
    """Makes the kernel's server drop every RPCSEC_GSS context."""
    pathlib.Path("/proc/net/rpc/auth.rpcsec.context/flush").write_text("1\n")


@contextlib.contextmanager
def kernels_mount(route, path, options=""):
    """With rpc.gssd running for as long as the mount lasts."""
    way = "" if route.fabric == "rxe" else "proto=tcp,port=2049,"
    with programs.started("rpc.gssd", "-f", "-p", "/var/lib/nfs/rpc_pipefs"):
        programs.eventually(gssd_listens)
        with mounts.kernels(route.source(path), f"{way}vers={route.version},retry=0,{options}".rstrip(",")) as mnt:
            yield mnt


def gssd_listens():
    """By the kernel's own test: a process holds this pipe open."""
    for link in pathlib.Path("/proc").glob("[0-9]*/fd/*"):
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

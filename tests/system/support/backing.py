"""What a metadata server asks of the real server behind it, which is on this machine."""
import itertools
import os
import socket

from .compounds import Op, call_message
from .record_relay import read_record
from .xdr import Reader, array, pack

PORTMAP, NFS, MOUNT = 100000, 100003, 100005
FILEID = 1 << 20
xids = itertools.count(os.getpid() << 10 & 0x7fffffff)


def call(port, *what):
    with socket.create_connection(("127.0.0.1", port), 60) as server:
        server.sendall(call_message(next(xids), *what))
        results = Reader(read_record(server), 4)
    assert results.take("iiiioi")[-1] == 0
    return results


def last_result(*operations):
    """By NFS 4.0, which needs no session. The results before it must be empty."""
    results = call(2049, NFS, 4, 1, pack("oi", b"", 0) + array(operations))
    assert (status := results.take("ioi")[0]) == 0, status
    results.take("ii" * len(operations))
    return results


def attributes(handle, wanted):
    return last_result(pack("io", Op.PUTFH, handle), pack("ib", Op.GETATTR, wanted))


def fileid_of(handle):
    return int.from_bytes(attributes(handle, [FILEID]).take("bo")[1], "big")


def handle_in(results):
    assert (status := results.one("i")) == 0, status
    return results.one("o")


def mounted(folder):
    port = call(111, PORTMAP, 2, 3, pack("iiii", MOUNT, 3, socket.IPPROTO_TCP, 0)).one("i")
    return handle_in(call(port, MOUNT, 3, 1, pack("o", folder.encode())))


def handle_of(folder, name, version):
    if version == "3":
        return handle_in(call(2049, NFS, 3, 3, pack("oo", mounted(folder), name.encode())))
    lookups = (pack("io", Op.LOOKUP, step.encode()) for step in [*folder.split("/")[1:], name])
    return last_result(pack("i", Op.PUTROOTFH), *lookups, pack("i", Op.GETFH)).one("o")

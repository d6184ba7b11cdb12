"""One data server of pNFS: a folder of the real server, behind a relay that can be slow, crash and lose data."""
import collections
import contextlib
import os
import socket
import threading
import time

from . import compounds
from .compounds import Op, Status
from .record_relay import read_record
from .relay import Relay
from .xdr import Reader, pack, record

NFS3_CALLS = {6: (Op.READ, "oqi"), 7: (Op.WRITE, "oqi"), 21: (Op.COMMIT, "oqi")}
STATUS_AT = 28
RECLAIM_COMPLETE = 58


class DataServer(Relay):
    """`is_permitted` is asked about each READ and WRITE, with the data file and any stateid."""

    def __init__(self, is_permitted):
        super().__init__(2049)
        self.is_permitted = is_permitted
        self.addresses = [("tcp", "127.0.0.1", self.port)]
        self.rate = None  # in bytes a second
        self.refusals = {}  # the status for each kind of call, on NFSv3
        self.verifier = os.urandom(8)
        self.paths = {}  # by handle
        self.on_stable_write = {}  # by path
        self.counts = collections.Counter()
        self.connections = 0
        self.disk, self.busy_until = threading.RLock(), 0
        self.undoing = collections.defaultdict(list)  # for each path, what its unstable writes have replaced
        self.name, self.issued = os.urandom(8), set()

    def crash(self):
        """As at a loss of power. It stays down until come_back()."""
        with self.disk:
            self.go_down()
            for path, steps in self.undoing.items():
                with open(path, "r+b", 0) as file:
                    for size, offset, data in reversed(steps):
                        os.pwrite(file.fileno(), data, offset)
                        file.truncate(size)
                        self.counts["lost"] += 1
            self.undoing.clear()
            self.verifier = os.urandom(8)
            self.issued.clear()
            self.counts["crashes"] += 1

    def restart(self):
        self.crash()
        self.come_back()

    @contextlib.contextmanager
    def changing(self, path):
        """For the metadata server, whose changes are stable."""
        with self.disk, open(path, "r+b", 0) as file:
            self.undoing.pop(path, None)
            yield file

    def pump(self, peer_of):
        client, server = peer_of
        self.connections += 1
        boot = self.counts["crashes"]
        with contextlib.suppress(OSError):
            while message := read_record(client):
                self.flowing.wait()
                with self.disk:
                    if self.counts["crashes"] != boot or not (reply := self.serve(compounds.Call(message), server)):
                        break
                time.sleep(max(0, self.busy_until - time.monotonic()))
                client.sendall(reply)
            client.shutdown(socket.SHUT_RDWR)
        self.connections -= 1

    def serve(self, call, server):
        for part in call.parts:
            self.prepare(part)
        code, path, stateid, offset, count = self.transfer_in(call) or [None] * 5
        if code in (Op.READ, Op.WRITE):
            self.is_permitted(code, path, stateid)
            if self.rate:
                self.busy_until = max(self.busy_until, time.monotonic() - 0.02) + count / self.rate
        if code in self.refusals:
            self.counts["refusals"] += 1
            return record(pack("iiiioi" + "iii", call.xid, 1, 0, 0, b"", 0, self.refusals[code], False, False))
        if code == Op.WRITE:
            with open(path, "rb") as file:
                self.undoing[path].append((os.path.getsize(path), offset, os.pread(file.fileno(), count, offset)))
        server.sendall(call.encode())
        reply = read_record(server)
        if reply and call.parts and call.parts[0].code in (Op.EXCHANGE_ID, Op.CREATE_SESSION):
            return self.note_issued(compounds.Reply(reply, call.parts))
        if reply and call.tail.startswith(pack("i", RECLAIM_COMPLETE)) and call.is_compound:
            return self.refuse_last(reply, call)
        if not reply or code is None or Reader(reply, STATUS_AT).one("i") != 0:
            return reply
        self.counts[code] += 1
        if code == Op.READ:
            return reply
        is_stable_write = code == Op.WRITE and Reader(reply, len(reply) - 12).one("i") != 0
        if is_stable_write and path in self.on_stable_write:
            self.on_stable_write[path]()
        if is_stable_write or code == Op.COMMIT:
            self.undoing.pop(path, None)
        return reply[:-8] + self.verifier

    @staticmethod
    def refuse_last(reply, call):
        """As one must that is nothing but a data server (RFC 8881, section 13.6)."""
        refused = compounds.Reply(reply, call.parts)
        if refused.status == Status.OK:
            refused.status, refused.tail = Status.NOTSUPP, pack("ii", RECLAIM_COMPLETE, Status.NOTSUPP)
        return refused.encode()

    def transfer_in(self, call):
        """Its kind, data file, stateid, offset and count."""
        if call.version == 3 and call.procedure in NFS3_CALLS:
            code, form = NFS3_CALLS[call.procedure]
            handle, offset, count = Reader(call.tail).take(form)
            return code, self.paths[handle], None, offset, count
        if not call.parts or (last := call.parts[-1]).code not in (Op.READ, Op.WRITE, Op.COMMIT):
            return None
        path = self.paths[call.parts[1].values[0]]
        if last.code == Op.COMMIT:
            return last.code, path, None, *last.values
        return last.code, path, *last.values[:2], len(last.values[3]) if last.code == Op.WRITE else last.values[2]

    def prepare(self, part):
        """The real server knows neither of a crash nor of the metadata server's stateids."""
        if part.code == Op.EXCHANGE_ID:
            compounds.introduce(part, self.name + pack("i", self.counts["crashes"]))
        elif part.code == Op.CREATE_SESSION and part.values[0] not in self.issued:
            part.body = bytes(8) + part.body[8:]
        elif part.code in (Op.READ, Op.WRITE) or part.code == Op.SEQUENCE and part.values[0] not in self.issued:
            part.body = bytes(16) + part.body[16:]

    def note_issued(self, reply):
        for part in reply.parts:
            self.issued.add(part.values[0])
            if part.code == Op.EXCHANGE_ID:
                compounds.disguise(part, self.name, compounds.DATA_SERVER)
        return reply.encode()

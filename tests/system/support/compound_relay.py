"""A relay that records NFSv4's operations, and can play a server with referrals or one whose files have moved.

It takes one call at a time and passes on no callbacks, so its clients need its `options`.
"""
import contextlib

from .compounds import Call, Op, Part, Reply, Status
from .record_relay import read_record
from .relay import Relay
from .xdr import array, pack

FS_LOCATIONS = 1 << 24


class CompoundRelay(Relay):
    """`referrals` gives the locations for a name, which must exist on the real server."""

    def __init__(self):
        super().__init__(2049)
        self.calls, self.referrals, self.has_moved = [], {}, False
        self.options = f"port={self.port},nobackchannel"

    def location(self, path):
        return f"127.0.0.1.{self.port >> 8}.{self.port & 255}", path

    def connections(self):
        return len(self.sockets) // 2

    def arguments(self, code):
        """Those of each such operation so far."""
        return [part.values for call in list(self.calls) for part in call.parts if part.code == code]

    def pump(self, peer_of):
        client, server = peer_of
        with contextlib.suppress(OSError), client, server:
            while message := read_record(client):
                self.calls.append(call := Call(message))
                server.sendall(message)
                if not (answer := read_record(server)):
                    return
                client.sendall(self.altered(call, answer) or answer)

    def altered(self, call, answer):
        for index, (before, asked) in enumerate(zip(call.parts, call.parts[1:]), 1):
            locations = self.referrals.get(before.values[0].decode()) if before.code == Op.LOOKUP else None
            if locations or (self.has_moved and before.code == Op.PUTFH):
                reply = Reply(answer, call.parts[:index + 1])
                if len(reply.parts) < index:
                    return None
                if locations and asked.code == Op.GETATTR and asked.values[0][0] & FS_LOCATIONS:
                    reply.replace(index, Part(asked.code, pack("bo", [FS_LOCATIONS], fs_locations(locations))))
                else:
                    reply.replace(index, Part(asked.code, status=Status.MOVED))
                return reply.encode()
        return None


def fs_locations(locations):
    """RFC 8881, section 11.16."""
    def names(texts):
        return array(pack("o", text.encode()) for text in texts)
    return names([]) + array(names([host]) + names(path.split("/")[1:]) for host, path in locations)

"""A relay of RPC over TCP that can strand a call: its connection ends, and it reaches the server later.

It can also let a call be overtaken by the next, and lose or change a reply."""
import contextlib
import socket
import struct

from .relay import Relay


class RecordRelay(Relay):
    def __init__(self, target_port):
        super().__init__(target_port)
        self.calls, self.strands, self.stranded, self.yields = [], None, None, None
        self.loses, self.before_losing = None, None
        self.records, self.rewrite = [], lambda record: record
        self.rewrite_reply = lambda record: record

    def xids(self, procedure):
        return [xid for xid, called in self.calls if called == procedure]

    def strand_next(self, procedure):
        self.strands = procedure

    def let_next_be_overtaken(self, procedure):
        self.yields = procedure

    def lose_reply_to_next(self, text, action):
        """To the next call with these bytes in it. Its connection ends once the action has."""
        self.loses, self.before_losing = text, action

    def deliver_stranded(self):
        """Returns once the server has run it."""
        server, record = self.stranded
        server.sendall(record)
        assert read_record(server)

    def pump(self, peer_of):
        """One call at a time."""
        client, server = peer_of
        with contextlib.suppress(OSError):
            while record := read_record(client):
                xid, *_, procedure = struct.unpack_from(">6I", record, 4)
                self.calls.append((xid, procedure))
                self.records.append(record)
                if procedure == self.strands:
                    self.strands, self.stranded = None, (server, record)
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    return client.close()
                if procedure == self.yields:
                    self.yields = None
                    server.sendall(read_record(client))
                    client.sendall(read_record(server))
                server.sendall(self.rewrite(record))
                reply = read_record(server)
                if self.loses and self.loses in record:
                    self.loses = None
                    self.before_losing()
                    return client.shutdown(socket.SHUT_RDWR)
                reply = reply and self.rewrite_reply(reply)
                if not reply:  # as when the kernel's server has waited too long for rpc.svcgssd
                    return client.shutdown(socket.SHUT_RDWR)
                client.sendall(reply)


def read_record(source):
    """With its mark, or nothing at the end of the stream."""
    mark = source.recv(4, socket.MSG_WAITALL)
    return mark and mark + source.recv(int.from_bytes(mark, "big") & 0x7fffffff, socket.MSG_WAITALL)

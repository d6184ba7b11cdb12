"""A relay that answers some of a COMPOUND's operations itself, and calls its clients back.

Such an operation reaches the real server as one without effect, so that the server still keeps the session.
"""
import contextlib
import dataclasses
import itertools
import os
import queue
import socket
import threading

from . import backing, compounds
from .compounds import Op, Part, Status
from .record_relay import read_record
from .relay import Relay
from .xdr import Reader, pack

CB_SEQUENCE = 11
BACK_CHANNEL = 2
SIZE, LAYOUT_TYPES = 1 << 4, 1 << 62 - 32
WANT_NO_DELEGATION = 0x400


@dataclasses.dataclass(eq=False)
class Session:
    client_id: int
    name: bytes
    minor_version: int
    program: int
    send: object = None  # on its backchannel
    sequence: int = 0


class MetadataRelay(Relay):
    """A subclass has `layout_kind`, `follow_truncation(handle)`, and for each of its operations a method of that
    name, which takes the session, the current handle and the arguments, and gives a result or a status."""

    def __init__(self):
        super().__init__(2049)
        self.name = os.urandom(8)
        self.sessions, self.awaited, self.xids = {}, {}, itertools.count(0x7e000000)
        self.lock, self.callback_slot = threading.RLock(), threading.Lock()

    def method_for(self, code):
        return getattr(self, code.name.lower(), None)

    def pump(self, peer_of):
        client, server = peer_of
        sending, pending = threading.Lock(), {}

        def send(message):
            with sending:
                client.sendall(message)

        self.start(self.pump_replies, client, server, pending, send)
        with contextlib.suppress(OSError):
            while message := read_record(client):
                xid, is_reply = Reader(message, 4).take("ii")
                if is_reply and xid in self.awaited:
                    self.awaited.pop(xid).put(message)
                    continue
                if not is_reply and (call := compounds.Call(message)).parts:
                    pending[xid] = call, (sent := [self.stand_in_for(part) for part in call.parts])
                    message = call.encode(sent)
                server.sendall(message)
            server.shutdown(socket.SHUT_RDWR)

    def pump_replies(self, client, server, pending, send):
        with contextlib.suppress(OSError):
            try:
                while message := read_record(server):
                    xid, is_reply = Reader(message, 4).take("ii")
                    with self.lock:
                        if is_reply and xid in pending:
                            call, sent = pending.pop(xid)
                            message = self.complete(call, compounds.Reply(message, sent), send).encode()
                        send(message)
            finally:
                client.shutdown(socket.SHUT_RDWR)

    def stand_in_for(self, part):
        if self.method_for(part.code):
            return Part(Op.PUTROOTFH if part.code == Op.GETDEVICEINFO else Op.GETFH)
        if part.code == Op.EXCHANGE_ID:
            compounds.introduce(part, self.name)
        elif part.code == Op.OPEN:
            part.body = part.body[:4] + pack("i", part.body[7] | WANT_NO_DELEGATION) + part.body[8:]
        elif part.code == Op.GETATTR and asks_for_layout_types(part):
            # Later attributes would have to follow it, and are optional.
            part.body = pack("b", [part.values[0][0], part.values[0][1] % LAYOUT_TYPES])
        return part

    def complete(self, call, reply, send):
        session = handle = None
        has_answered = is_truncated = False
        for index, (asked, told) in enumerate(zip(call.parts, reply.parts)):
            if Op.PUTFH == asked.code or Op.GETFH == told.code:
                handle = (asked if asked.code == Op.PUTFH else told).values[0]
            if method := self.method_for(asked.code):
                result = method(session, handle, *asked.values)
                is_failure, has_answered = isinstance(result, tuple), True
                reply.replace(index, Part(asked.code, result[1], status=result[0]) if is_failure
                              else Part(asked.code, result))
                if is_failure:
                    break
            elif asked.code == Op.SEQUENCE:
                session = self.sessions[asked.values[0]]
            elif asked.code == Op.GETATTR and asks_for_layout_types(asked):
                words = [*told.values[0], 0, 0]
                told.body = pack("bo", [words[0], words[1] | LAYOUT_TYPES],
                                 told.values[1] + pack("b", [self.layout_kind]))
            elif asked.code == Op.GETATTR and has_answered:
                told.body = backing.attributes(handle, asked.values[0][:2]).rest()
            elif asked.code in (Op.OPEN, Op.SETATTR):
                words = asked.values[1] if asked.code == Op.SETATTR else next(iter(asked.values), None)
                is_truncated = bool(words and words[0] & SIZE)
            else:
                self.follow_sessions(call, asked, told, send)
        if is_truncated:
            self.follow_truncation(handle)
        return reply

    def follow_sessions(self, call, asked, told, send):
        if asked.code == Op.EXCHANGE_ID:
            compounds.disguise(told, self.name, compounds.METADATA_SERVER)
        elif asked.code == Op.CREATE_SESSION:
            self.sessions[told.values[0]] = Session(asked.values[0], told.values[0], call.minor_version,
                                                    asked.values[-1], send if told.values[2] & BACK_CHANNEL else None)
        elif asked.code == Op.BIND_CONN_TO_SESSION and told.values[1] & BACK_CHANNEL:
            self.sessions[told.values[0]].send = send

    def call_back(self, session, make_operation):
        """Gives the status. The operation is made in order with the replies that the client gets."""
        with self.callback_slot:
            xid = next(self.xids)
            self.awaited[xid] = answer = queue.SimpleQueue()
            with self.lock:
                if not (operation := make_operation()):
                    return Status.OK
                sequence = pack("ihiiiii", CB_SEQUENCE, session.name, session.sequence + 1, 0, 0, False, 0)
                arguments = pack("oiii", b"", session.minor_version, 0, 2) + sequence + operation
                session.send(compounds.call_message(xid, session.program, 1, 1, arguments))
            results = Reader(answer.get(timeout=60), 4)
            status, _, _, _, sequence_status = results.take("iiiioi" + "ioiii")[6:]
            session.sequence += sequence_status == Status.OK
            return status


def asks_for_layout_types(part):
    return len(part.values[0]) > 1 and part.values[0][1] & LAYOUT_TYPES

"""Takes NFSv4's calls and replies apart, as far as the operations that pNFS concerns, and puts them together."""
import dataclasses
import enum

from .xdr import Reader, pack, record

Op = enum.IntEnum("Op", dict(
    ACCESS=3, CLOSE=4, COMMIT=5, DELEGRETURN=8, GETATTR=9, GETFH=10, LOOKUP=15, OPEN=18, OPEN_DOWNGRADE=21, PUTFH=22,
    PUTROOTFH=24, READ=25, SAVEFH=32, SETATTR=34, WRITE=38, BIND_CONN_TO_SESSION=41, EXCHANGE_ID=42, CREATE_SESSION=43,
    GETDEVICEINFO=47, LAYOUTCOMMIT=49, LAYOUTGET=50, LAYOUTRETURN=51, SEQUENCE=53, ALLOCATE=59, COPY=60, DEALLOCATE=62,
    LAYOUTERROR=64, LAYOUTSTATS=65, READ_PLUS=68, SEEK=69, CLONE=71))
Status = enum.IntEnum("Status", dict(
    OK=0, NXIO=6, ACCESS=13, NOTSUPP=10004, TOOSMALL=10005, DELAY=10008, MOVED=10019, BAD_STATEID=10025,
    BADLAYOUT=10050, LAYOUTTRYLATER=10058, LAYOUTUNAVAILABLE=10059, NOMATCHING_LAYOUT=10060, RECALLCONFLICT=10061))
METADATA_SERVER, DATA_SERVER, ALL_ROLES = 0x20000, 0x40000, 0x70000


def open_arguments(source):
    """Gives the first words of the new file's attributes."""
    source.take("iiiqo")
    attributes = []
    if source.one("i"):
        attributes = source.take(["bo", "bo", "v", "vbo"][source.one("i")])[-2:-1]
    source.take(["o", "i", "ho", "o", "", "h", ""][source.one("i")])
    return attributes


def open_result(source):
    values = source.take("hiqqibi")
    assert values[-1] in (0, 3), "a delegation was granted"
    if values[-1] == 3 and source.one("i") in (1, 2):
        source.one("i")
    return values


def layout_commit_arguments(source):
    values = [*source.take("qqih"), source.optional("q")]
    source.optional("qi")
    return values + source.take("io")


def layout_return_arguments(source):
    values = source.take("iiii")
    return values + source.take("qqho" if values[-1] == 1 else "")


def device_errors(source):
    """Each device, with the status and the operation."""
    source.take("qqh")
    return [source.take("hii") for _ in range(source.one("i"))]


# Those that stand alone in their COMPOUND are read only as far as is needed.
FORMS = {
    Op.ACCESS: ("i", "ii"), Op.CLOSE: ("ih", "h"), Op.COMMIT: ("qi", "v"), Op.DELEGRETURN: ("h", ""),
    Op.GETATTR: ("b", "bo"), Op.GETFH: ("", "o"), Op.LOOKUP: ("o", ""), Op.OPEN: (open_arguments, open_result),
    Op.OPEN_DOWNGRADE: ("hiii", "h"), Op.PUTFH: ("o", ""), Op.PUTROOTFH: ("", ""), Op.READ: ("hqi", "io"),
    Op.SAVEFH: ("", ""), Op.SETATTR: ("hbo", "b"), Op.WRITE: ("hqio", "iiv"), Op.BIND_CONN_TO_SESSION: ("h", "hi"),
    Op.EXCHANGE_ID: ("voi", "qiiiqo"), Op.CREATE_SESSION: ("qii" + "iiiiiib" * 2 + "i", "hii"),
    Op.SEQUENCE: ("hiiii", "hiiiii"), Op.GETDEVICEINFO: ("hiib", None), Op.LAYOUTGET: ("iiiqqqhi", None),
    Op.LAYOUTCOMMIT: (layout_commit_arguments, None), Op.LAYOUTRETURN: (layout_return_arguments, None),
    Op.LAYOUTERROR: (device_errors, None), Op.LAYOUTSTATS: ("qqhqqqqhio", None), Op.READ_PLUS: ("hqi", None),
    Op.ALLOCATE: ("hqq", None), Op.DEALLOCATE: ("hqq", None), Op.SEEK: ("hqi", None), Op.CLONE: ("hhqqq", None),
    Op.COPY: ("hhqqqiib", None),
}


@dataclasses.dataclass
class Part:
    """One operation's arguments or result. `values` stay what was received."""
    code: int
    body: bytes = b""
    values: list = dataclasses.field(default_factory=list)
    status: int = Status.OK

    @classmethod
    def read(cls, code, source, form):
        start = source.at
        values = source.take(form) if isinstance(form, str) else form(source)
        return cls(code, source.data[start:source.at], values)


class Call:
    def __init__(self, message):
        source = Reader(message, 4)
        self.xid, _, _, _, self.version, self.procedure = source.take("iiiiii")
        source.take("ioio")
        self.is_compound = (self.version, self.procedure) == (4, 1)
        _, self.minor_version, count = source.take("oii") if self.is_compound else (0, 0, 0)
        self.head, self.parts = message[4:source.at], []
        while len(self.parts) < count and (code := Reader(message, source.at).one("i")) in FORMS:
            self.parts.append(Part.read(Op(source.one("i")), source, FORMS[code][0]))
        self.tail = source.rest()

    def encode(self, parts=None):
        return record(b"".join([self.head, *(pack("i", part.code) + part.body for part in parts or self.parts),
                                self.tail]))


class Reply:
    """To a COMPOUND. Its parts are the successes among those that were `sent`."""

    def __init__(self, message, sent):
        source = Reader(message, 4)
        source.take("iiiioi")
        self.head = message[4:source.at]
        self.status, self.tag, self.count = source.take("ioi")
        self.parts = []
        for part in sent[:self.count]:
            if Reader(message, source.at).take("ii") != [part.code, Status.OK]:
                break
            source.take("ii")
            self.parts.append(Part.read(part.code, source, FORMS[part.code][1]))
        self.tail = source.rest()

    def replace(self, index, part):
        self.parts[index:index + 1] = [part]
        if part.status != Status.OK:
            self.status, self.count, self.parts, self.tail = part.status, index + 1, self.parts[:index + 1], b""

    def encode(self):
        return record(b"".join([self.head, pack("ioi", self.status, self.tag, self.count),
                                *(pack("ii", part.code, part.status) + part.body for part in self.parts), self.tail]))


def introduce(asked, name):
    """The server takes a client that comes through another relay for another client."""
    incarnation, owner, flags = asked.values
    asked.body = pack("voi", incarnation, owner + name, flags & ~ALL_ROLES)


def disguise(answered, name, role):
    """And the client takes each relay for another server."""
    client_id, sequence, flags, protection, minor_id, _ = answered.values
    answered.body = pack("qiiiqo", client_id, sequence, flags & ~ALL_ROLES | role, protection, minor_id, name)


def call_message(xid, program, version, procedure, arguments):
    """As root."""
    credential = pack("ioiib", 0, b"", 0, 0, [])
    return record(pack("iiiiiiioio", xid, 0, 2, program, version, procedure, 1, credential, 0, b"") + arguments)

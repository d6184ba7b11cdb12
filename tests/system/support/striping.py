"""Where a file's bytes lie on the data servers, and the layouts that say so (RFC 8435, and RFC 8881, section 13)."""
import dataclasses
import os
import threading

from . import backing
from .checks import KIB, MIB
from .xdr import array, pack

FILES, FLEXIBLE = 1, 4
READ, READ_WRITE = 1, 2
NO_LAYOUTCOMMIT, NO_IO_THRU_MDS, NO_READ_IO = 1, 2, 4
GROUP, READER = 28418, 28419


@dataclasses.dataclass(frozen=True)
class Shape:
    kind: int = FLEXIBLE
    stripes: int = 2
    mirrors: int = 2
    version: str = "3"  # the data servers'
    unit: int = 64 * KIB
    segment: int = None  # the length of each, unless one has the whole file
    flags: int = 0
    report_seconds: int = 0
    is_dense: bool = False
    commits_at_metadata_server: bool = False
    first_stripe: int = 0


def files(**more):
    return Shape(**dict(kind=FILES, stripes=4, mirrors=1, version="4.1") | more)


def device_id(number):
    return pack("qq", 1, number)


def multipath(server):
    return array(pack("oo", netid.encode(), f"{host}.{port >> 8}.{port & 255}".encode())
                 for netid, host, port in server.addresses)


def device_body(shape, servers, device):
    if shape.kind == FILES:
        return pack("b", range(shape.stripes)) + array(map(multipath, servers[:shape.stripes]))
    major, _, minor = shape.version.partition(".")
    server = servers[int.from_bytes(device[8:], "big")]
    return multipath(server) + array([pack("iiiii", int(major), int(minor or 0), MIB, MIB, False)])


@dataclasses.dataclass
class DataFile:
    number: int  # of its server
    server: object
    path: str
    handle: bytes


class StripedFile:
    """The real server's file at `path` holds the attributes, and no data."""

    def __init__(self, path, shape, servers, folder):
        self.path, self.shape, self.owner = path, shape, 19452
        self.descriptor, self.growing = os.open(path, os.O_RDWR), threading.Lock()
        self.mirrors = [[self.make_data_file(servers, folder, mirror, stripe) for stripe in range(shape.stripes)]
                        for mirror in range(shape.mirrors)]
        self.data_files = sum(self.mirrors, [])
        self.fence()

    def make_data_file(self, servers, folder, mirror, stripe):
        shape = self.shape
        shift = shape.stripes if shape.stripes * shape.mirrors <= len(servers) else 1
        number = (stripe + mirror * shift) % len(servers)
        name = f"{os.fstat(self.descriptor).st_ino}.{mirror}.{stripe}"
        folder.write(name, b"")
        made = DataFile(number, servers[number], f"{folder.path}/{name}",
                        backing.handle_of(folder.export, name, shape.version))
        made.server.paths[made.handle] = made.path
        if shape.kind == FILES:
            made.server.on_stable_write[made.path] = self.follow_data_files
        return made

    def fence(self):
        """The layouts that were given so far no longer work (RFC 8435, section 2.2)."""
        self.owner += 1
        for each in self.data_files:
            os.chown(each.path, self.owner, GROUP)
            os.chmod(each.path, 0o640 if self.shape.kind == FLEXIBLE else 0o666)

    def drop_mirror_on(self, number):
        """The last one stays."""
        self.mirrors = [mirror for mirror in self.mirrors
                        if all(each.number != number for each in mirror)] or self.mirrors

    def size(self):
        return os.fstat(self.descriptor).st_size

    def note_written(self, end):
        with self.growing:
            os.ftruncate(self.descriptor, max(end, self.size()))
        os.utime(self.descriptor)

    def follow_data_files(self):
        """In the files layout, Linux sends no LAYOUTCOMMIT after FILE_SYNC, or a COMMIT at the metadata server."""
        shape = self.shape
        for stripe, each in enumerate(self.mirrors[0]):
            if (end := os.path.getsize(each.path)) and shape.is_dense:
                row, within = divmod(end - 1, shape.unit)
                end = (row * shape.stripes + (stripe - shape.first_stripe) % shape.stripes) * shape.unit + within + 1
            self.note_written(end)

    def pieces(self, offset, end):
        """Each one's stripe, offset in the data file, offset in the file, and length."""
        shape = self.shape
        while offset < end:
            number, within = divmod(offset, shape.unit)
            length = min(shape.unit - within, end - offset)
            place = number // shape.stripes * shape.unit + within if shape.is_dense else offset
            yield (number + shape.first_stripe) % shape.stripes, place, offset, length
            offset += length

    def read(self, offset, count, mirror=0):
        data = []
        for stripe, place, _, length in self.pieces(offset, min(offset + count, self.size())):
            with open(self.mirrors[mirror][stripe].path, "rb") as file:
                data.append(os.pread(file.fileno(), length, place).ljust(length, b"\0"))
        return b"".join(data)

    def write(self, offset, data):
        for stripe, place, start, length in self.pieces(offset, offset + len(data)):
            for each in (mirror[stripe] for mirror in self.mirrors):
                with each.server.changing(each.path) as file:
                    os.pwrite(file.fileno(), data[start - offset:start - offset + length], place)
        self.note_written(offset + len(data))

    def follow_truncation(self):
        size = self.size()
        ends = {stripe: place + length for stripe, place, _, length in self.pieces(0, size)}
        for mirror in self.mirrors:
            for stripe, each in enumerate(mirror):
                with each.server.changing(each.path) as file:
                    file.truncate(min(ends.get(stripe, 0), os.path.getsize(each.path)))

    def layout_body(self, mode):
        shape = self.shape
        if shape.kind == FILES:
            flags = shape.unit | shape.is_dense | shape.commits_at_metadata_server << 1
            handles = array(pack("o", each.handle) for each in self.mirrors[0])
            return pack("hiiq", device_id(0), flags, shape.first_stripe, 0) + handles
        user = self.owner if mode == READ_WRITE else READER
        mirrors = array(array(pack("hihiooo", device_id(each.number), 1, bytes(16), 1, each.handle, b"%d" % user,
                                   b"%d" % GROUP) for each in mirror) for mirror in self.mirrors)
        return pack("q", shape.unit * (shape.stripes > 1)) + mirrors + pack("ii", shape.flags, shape.report_seconds)

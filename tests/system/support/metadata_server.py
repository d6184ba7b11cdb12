"""A metadata server of pNFS with stripes, mirrors and recalls, made of one real server on this machine.

That server keeps the names, attributes, opens and sessions, and also stands behind each data server. The kernel's
client is the witness that the whole is a pNFS server: see test_pnfs_witness.py.
"""
import collections
import contextlib
import dataclasses
import os
import pathlib

import pytest

from . import backing, compounds, library, mounts, programs, servers, striping
from .checks import assert_same
from .compounds import Op, Status
from .data_server import DataServer
from .metadata_relay import MetadataRelay
from .xdr import Reader, array, pack

CB_LAYOUTRECALL, CB_RECALL_ANY, CB_NOTIFY_DEVICEID = 5, 8, 14
ANY_MODE, OF_FILE, OF_FILE_SYSTEM, OF_ALL = 3, 1, 2, 3
FSID = 1 << 8
FILE_SYNC = 2
ENDLESS = 2 ** 64 - 1


@dataclasses.dataclass
class Layout:
    session: object
    handle: bytes
    file: striping.StripedFile
    other: bytes = dataclasses.field(default_factory=lambda: os.urandom(12))
    sequence: int = 0
    modes: set = dataclasses.field(default_factory=set)
    is_recalled: bool = False

    def next_stateid(self):
        self.sequence += 1
        return pack("i", self.sequence) + self.other


def refused(status, body=b""):
    return status, body


class MetadataServer(MetadataRelay):
    def __init__(self, shape, folder, data_folder, count):
        super().__init__()
        self.shape, self.layout_kind, self.folder, self.data_folder = shape, shape.kind, folder, data_folder
        self.servers = [DataServer(self.check_transfer) for _ in range(count)]
        self.files, self.layouts = {}, {}  # by fileid, and by client id and handle
        self.by_handle = {}
        self.counts = collections.Counter()
        self.errors, self.statistics, self.offences = [], [], []
        self.recalled_scope = None  # during a recall of many
        self.excused = None  # one of those offences
        self.refusal, self.rewrite_layout = None, lambda body: body
        self.drops_failed_mirrors = True
        self.verifier = os.urandom(8)
        if shape.commits_at_metadata_server:
            self.share_verifier()

    def share_verifier(self):
        self.verifier = os.urandom(8)
        for server in self.servers:
            server.verifier = self.verifier

    def options(self, version="4.2", more=""):
        return f"vers={version},proto=tcp,port={self.port},{more}"

    @property
    def source(self):
        return f"127.0.0.1:{self.folder.export}"

    def file_at(self, path):
        with self.lock:
            fileid = os.stat(path).st_ino
            if fileid not in self.files:
                self.files[fileid] = striping.StripedFile(path, self.shape, self.servers, self.data_folder)
            return self.files[fileid]

    def file_named(self, name):
        return self.file_at(f"{self.folder.path}/{name}")

    def file_of(self, handle):
        if handle not in self.by_handle:
            fileid = backing.fileid_of(handle)
            self.by_handle[handle] = self.files.get(fileid) or self.file_at(next(
                path for path in pathlib.Path(self.folder.path).rglob("*") if path.lstat().st_ino == fileid))
        return self.by_handle[handle]

    def put(self, name, data):
        self.folder.write(name, b"")
        self.file_named(name).write(0, data)

    def assert_holds(self, name, data):
        """Every mirror does, and no data server has it only in memory."""
        file = self.file_named(name)
        for number, mirror in enumerate(file.mirrors):
            assert_same(file.read(0, len(data) + 1, number), data, f"mirror {number}")
            assert not any(each.server.undoing.get(each.path) for each in mirror)

    def carried(self, code):
        return [server.counts[code] for server in self.servers]

    def check_transfer(self, code, path, stateid):
        modes = {mode for layout in list(self.layouts.values()) for mode in layout.modes
                 if any(each.path == path for each in layout.file.data_files)}
        if not modes or code == Op.WRITE and striping.READ_WRITE not in modes:
            self.offences.append(f"{code.name} without a layout")
        # RFC 8881, section 13.9.1.
        if self.shape.kind == striping.FILES and (stateid[:4] != bytes(4) or stateid == bytes(16)):
            self.offences.append(f"{code.name} with the stateid {stateid.hex()}")

    def follow_truncation(self, handle):
        self.file_of(handle).follow_truncation()

    def note_errors(self, file, errors):
        for device, status, code in errors:
            self.errors.append((number := int.from_bytes(device[8:], "big"), status, code))
            if self.drops_failed_mirrors and status == Status.NXIO:
                file.drop_mirror_on(number)

    def layoutget(self, session, handle, _, kind, mode, offset, length, least, stateid, room):
        self.counts[Op.LAYOUTGET] += 1
        if self.refusal:
            return refused(self.refusal, pack("i", False) * (self.refusal == Status.LAYOUTTRYLATER))
        key = session.client_id, handle
        layout = self.layouts.get(key) or Layout(session, handle, self.file_of(handle))
        if layout.is_recalled:
            return refused(Status.RECALLCONFLICT)
        size = self.shape.segment
        start, length = (offset - offset % size, size) if size else (0, ENDLESS)
        segments = array([pack("qqiio", start, length, mode, kind, self.rewrite_layout(layout.file.layout_body(mode)))])
        if len(segments) > room:
            return refused(Status.TOOSMALL)
        layout.session, self.layouts[key] = session, layout
        layout.modes.add(mode)
        return pack("ih", True, layout.next_stateid()) + segments

    def getdeviceinfo(self, _, __, device, kind, room, notifications):
        self.counts[Op.GETDEVICEINFO] += 1
        body = pack("io", kind, striping.device_body(self.shape, self.servers, device))
        return body + pack("b", notifications) if len(body) <= room else refused(Status.TOOSMALL, pack("i", len(body)))

    def layoutcommit(self, session, handle, offset, length, is_reclaim, stateid, last, *_):
        layout = self.layouts.get((session.client_id, handle))
        if not layout or layout.other != stateid[4:]:
            return refused(Status.BAD_STATEID)
        self.counts[Op.LAYOUTCOMMIT] += 1
        layout.file.note_written(last[0] + 1 if last else 0)
        return pack("iq", True, layout.file.size())

    def layoutreturn(self, session, handle, is_reclaim, kind, mode, scope, *of_file):
        """It never fails, since the real server has run any CLOSE that follows it."""
        self.counts[Op.LAYOUTRETURN if scope == OF_FILE else "returns of many"] += 1
        if self.recalled_scope not in (None, scope):
            self.offences.append(f"a return of scope {scope} during a recall of scope {self.recalled_scope}")
        self.recalled_scope = None
        for key, layout in list(self.layouts.items()):
            if key[0] == session.client_id and (scope != OF_FILE or key[1] == handle):
                is_whole = scope != OF_FILE or of_file[:2] == (0, ENDLESS)
                layout.modes -= {1, 2} if is_whole and mode == ANY_MODE else {mode} if is_whole else set()
                if not layout.modes:
                    del self.layouts[key]
        if of_file and of_file[3]:
            report = Reader(of_file[3])
            for _ in range(report.one("i")):
                self.note_errors(self.file_of(handle), compounds.device_errors(report))
            for _ in range(report.one("i")):
                self.statistics.append((Op.LAYOUTRETURN, *report.take("qqhqqqqh")[3:]))
                report.take("ooo" + "qqqqqqiqi" * 2 + "qii")
            assert not report.rest()
        left = self.layouts.get((session.client_id, handle))
        return pack("ih", True, left.next_stateid()) if left else pack("i", False)

    def layouterror(self, _, handle, *errors):
        self.counts[Op.LAYOUTERROR] += 1
        self.note_errors(self.file_of(handle), errors)
        return b""

    def layoutstats(self, _, __, *values):
        self.statistics.append((Op.LAYOUTSTATS, *values[3:8]))
        return b""

    def read(self, _, handle, stateid, offset, count):
        self.counts[Op.READ] += 1
        data = (file := self.file_of(handle)).read(offset, count)
        return pack("io", offset + len(data) >= file.size(), data)

    def write(self, _, handle, stateid, offset, stability, data):
        self.counts[Op.WRITE] += 1
        self.file_of(handle).write(offset, data)
        return pack("iiv", len(data), FILE_SYNC, self.verifier)

    def commit(self, _, handle, *__):
        self.counts[Op.COMMIT] += 1
        if self.shape.commits_at_metadata_server:
            for each in self.file_of(handle).data_files:
                with each.server.changing(each.path):
                    pass
            self.file_of(handle).follow_data_files()
        return pack("v", self.verifier)

    def read_plus(self, *_):
        """The real server would do these to a file without data."""
        return refused(Status.NOTSUPP)

    allocate = deallocate = seek = clone = copy = read_plus

    def recall_one(self, key, layout):
        def operation():
            if self.layouts.get(key) is not layout:
                return None
            layout.is_recalled = True
            return pack("iiiiioqqh", CB_LAYOUTRECALL, self.layout_kind, ANY_MODE, True, OF_FILE, layout.handle, 0,
                        ENDLESS, layout.next_stateid())

        status = self.call_back(layout.session, operation)
        assert status in (Status.OK, Status.DELAY, Status.NOMATCHING_LAYOUT), status
        with self.lock:
            if status == Status.NOMATCHING_LAYOUT and self.layouts.get(key) is layout:
                del self.layouts[key]
        return status != Status.DELAY

    def recall(self):
        """Each file's by itself. Ends when they are back, and gives how many there were."""
        held = list(self.layouts.items())
        for key, layout in held:
            programs.eventually(lambda: self.recall_one(key, layout))
        self.await_return(held)
        return len(held)

    def tell_holders(self, operation):
        held = list(self.layouts.items())
        for session in {layout.session for _, layout in held}:
            assert self.call_back(session, lambda: operation) in (Status.OK, Status.NOMATCHING_LAYOUT)
        self.await_return(held)

    def await_return(self, held):
        programs.eventually(lambda: all(self.layouts.get(key) is not layout for key, layout in held))

    def recall_all(self, scope=OF_ALL, fsid=b""):
        self.recalled_scope = scope
        self.tell_holders(pack("iiiii", CB_LAYOUTRECALL, self.layout_kind, ANY_MODE, True, scope) + fsid)

    def recall_file_system(self):
        self.recall_all(OF_FILE_SYSTEM, backing.attributes(next(iter(self.by_handle)), [FSID]).take("bo")[1])

    def recall_any(self):
        self.tell_holders(pack("iib", CB_RECALL_ANY, 0, [1 << 3 if self.layout_kind == striping.FILES else 3 << 16]))

    def announce_change(self, number):
        change = pack("ihi", self.layout_kind, striping.device_id(number), True)
        self.tell_holders(pack("iibo", CB_NOTIFY_DEVICEID, 1, [1 << 1], change))


@contextlib.contextmanager
def running(shape, folder, count=4):
    data_folder = servers.Folder(folder.machine, folder.export.rpartition("/")[2] + ".data")
    with contextlib.ExitStack() as stack:
        stack.callback(data_folder.remove)
        cluster = MetadataServer(shape, folder, data_folder, count)
        stack.callback(lambda: [os.close(file.descriptor) for file in cluster.files.values()])
        for relay in [cluster, *cluster.servers]:
            stack.enter_context(relay).listen()
        yield cluster
    assert set(cluster.offences) <= {cluster.excused}, cluster.offences


@pytest.fixture(name="serve")
def serve_fixture(server):
    """Starts one. Its `connect`, `mount` and `kernel_mount` give clients that end before it does."""
    with contextlib.ExitStack() as stack:
        def start(shape=striping.Shape(), count=4):
            made = stack.enter_context(running(shape, server, count))

            def client_by(begin):
                return lambda more="", version="4.2": stack.enter_context(
                    begin(made.source, made.options(version, more)))
            made.connect, made.mount, made.kernel_mount = map(client_by, (library.Client, mounts.ours, mounts.kernels))
            return made
        yield start

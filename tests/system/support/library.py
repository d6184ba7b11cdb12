"""libnfsrdma through ctypes. A negative result raises OSError with the library's message."""
import ctypes
import functools
import itertools
import os
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_uint32, c_uint64, c_void_p

from . import programs


class Time(ctypes.Structure):
    _fields_ = [("seconds", c_int64), ("nanoseconds", c_uint32), ("reserved", c_uint32)]


class Attributes(ctypes.Structure):
    _fields_ = [
        *((name, c_uint32) for name in ("mode", "nlink", "uid", "gid")),
        *((name, c_uint64) for name in ("size", "bytes_used", "fsid", "fileid")),
        *((name, c_uint32) for name in ("rdev_major", "rdev_minor")),
        *((name, Time) for name in ("atime", "mtime", "ctime")),
        ("reserved", c_uint64 * 8),
    ]


class Space(ctypes.Structure):
    _fields_ = [
        *((f"{kind}_{unit}", c_uint64) for unit in ("bytes", "files") for kind in ("total", "free", "available")),
        ("name_max", c_uint64),
        ("reserved", c_uint64 * 8),
    ]


class Entry(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("fileid", c_uint64), ("attributes", POINTER(Attributes))]


class Vector(ctypes.Structure):
    _fields_ = [("base", c_void_p), ("length", c_size_t)]


class WholeFile(ctypes.Structure):
    _fields_ = [("path", c_char_p), ("buffer", c_void_p), ("size", c_size_t), ("result", c_int64),
                ("reserved", c_uint64 * 4)]


class Range(ctypes.Structure):
    _fields_ = [("path", c_char_p), ("buffer", c_void_p), ("size", c_size_t), ("offset", c_uint64),
                ("result", c_int64), ("reserved", c_uint64 * 4)]


class Export(ctypes.Structure):
    _fields_ = [("next", c_void_p), ("path", c_char_p), ("clients", POINTER(c_char_p))]


Callback = ctypes.CFUNCTYPE(None, c_int64, c_void_p)
Log = ctypes.CFUNCTYPE(None, c_char_p, c_void_p)
RETURNS_SIZE = {
    "pread", "preadv", "pwrite", "pwrite_copy", "pwritev", "read_file", "read_files", "copy_range", "seek_data",
    "seek_hole", "read_ranges", "read_filesat", "read_rangesat"}


@functools.cache
def loaded():
    library = ctypes.CDLL(str(programs.shared_library))
    library.nfsrdma_error.restype = library.nfsrdma_counter_name.restype = c_char_p
    return library


def last_error():
    return os.fsdecode(loaded().nfsrdma_error())


def call(name, *arguments):
    """Every integer is passed in a whole register, which serves for each of the API's integer types."""
    def convert(value):
        return os.fsencode(value) if isinstance(value, str) else c_int64(value) if isinstance(value, int) else value

    function = getattr(loaded(), "nfsrdma_" + name)
    function.restype = c_ssize_t if name in RETURNS_SIZE else c_int
    result = function(*map(convert, arguments))
    if result < 0:
        raise OSError(-result, last_error())
    return result


def vectors(buffers):
    return (Vector * len(buffers))(*(Vector(ctypes.addressof(each), len(each)) for each in buffers))


class Handle:
    """Any other method calls the C function of its name, with this handle first."""

    def __init__(self):
        self._as_parameter_ = c_void_p()

    def __getattr__(self, name):
        return functools.partial(call, name, self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def release(self, function):
        handle, self._as_parameter_ = self._as_parameter_, c_void_p()
        if handle:
            call(function, handle)

    def filled(self, kind, name, *arguments):
        result = kind()
        call(name, self, *arguments, byref(result))
        return result

    def text(self, name, *arguments):
        room = ctypes.create_string_buffer(70000)
        length = call(name, self, *arguments, room, len(room))
        return room.raw[:length]

    def read_each(self, function, kind, wanted):
        """Takes each path, size and perhaps offset. Gives how many failed, and each one's data or negative errno."""
        rooms = [ctypes.create_string_buffer(size) for _, size, *_ in wanted]
        items = (kind * len(wanted))(*(kind(path and os.fsencode(path), ctypes.addressof(room), *rest)
                                       for room, (path, *rest) in zip(rooms, wanted)))
        failed = call(function, self, items, len(items))
        return failed, [ctypes.string_at(item.buffer, item.result) if item.result >= 0 else item.result
                        for item in items]

    def made(self, kind, name, *arguments):
        handle = kind()
        call(name, self, *arguments, byref(handle._as_parameter_))
        return handle


class Directory(Handle):
    def close(self):
        self.release("closedir")

    def finddirat(self, path):
        return self.made(Directory, "finddirat", path)

    def openat(self, path, flags=os.O_RDONLY, mode=0o644):
        return self.made(File, "openat", path, flags, mode)

    def statat(self, path, flags=0):
        return self.filled(Attributes, "statat", path, flags)


class File(Handle):
    def close(self):
        self.release("close")

    def read(self, count, offset=0):
        room = ctypes.create_string_buffer(count)
        return ctypes.string_at(room, self.pread(room, count, offset))

    def write(self, data, offset=0):
        assert self.pwrite(data, len(data), offset) == len(data)

    def fstat(self):
        return self.filled(Attributes, "fstat")


class Client(Handle):
    def __init__(self, source, options, how="connect"):
        super().__init__()
        call(how, source, options, byref(self._as_parameter_))

    def close(self):
        self.release("disconnect")

    def describe(self):
        return self.text("describe").decode()

    def setting(self, name):
        return self.text("setting", name).decode()

    def counter(self, name):
        return self.filled(c_uint64, "counter", name).value

    def exports(self):
        """Each path, with its clients."""
        first, found = self.filled(c_void_p, "list_exports"), {}
        address = first.value
        while address:
            export = Export.from_address(address)
            found[export.path.decode()] = [name.decode() for name in itertools.takewhile(bool, export.clients)]
            address = export.next
        loaded().nfsrdma_free_exports(first)
        return found

    def read_many(self, paths, size):
        return self.read_each("read_files", WholeFile, [(path, size) for path in paths])

    def finddir(self, path):
        return self.made(Directory, "finddir", path)

    def open(self, path, flags=os.O_RDONLY, mode=0o644):
        return self.made(File, "open", path, flags, mode)

    def create(self, path, flags=0):
        return self.open(path, os.O_RDWR | os.O_CREAT | flags)

    def put(self, path, data):
        with self.create(path, os.O_TRUNC) as file:
            file.write(data)

    def get(self, path):
        with self.open(path) as file:
            return file.read(file.fstat().size + 1)

    def stat(self, path):
        return self.filled(Attributes, "stat", path)

    def lstat(self, path):
        return self.filled(Attributes, "lstat", path)

    def statfs(self, path):
        return self.filled(Space, "statfs", path)

    def readlink(self, path):
        return os.fsdecode(self.text("readlink", path))

    def alloc(self, size):
        return (ctypes.c_char * size).from_address(self.filled(c_void_p, "alloc", size).value)

    def entries(self, path):
        """Each name, with its size."""
        directory, entry = self.filled(c_void_p, "opendir", path), POINTER(Entry)()
        while call("readdir", directory, byref(entry)):
            yield os.fsdecode(entry.contents.name), entry.contents.attributes.contents.size
        call("closedir", directory)

    def listdir(self, path):
        return sorted(self.entries(path))

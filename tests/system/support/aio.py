"""Linux's own asynchronous I/O."""
import contextlib
import ctypes
import mmap
import struct

WRITE = 1


@contextlib.contextmanager
def writing(fd, data):
    """At offset 0. It is submitted on entry, and has succeeded on exit."""
    aio, context = ctypes.CDLL("libaio.so.1"), ctypes.c_void_p()
    memory, event = mmap.mmap(-1, len(data)), (ctypes.c_int64 * 4)()
    memory[:] = data
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    request = ctypes.create_string_buffer(struct.pack("16xHxxIQQ24x", WRITE, fd, address, len(data)))
    assert aio.io_setup(1, ctypes.byref(context)) == 0
    assert aio.io_submit(context, 1, ctypes.byref(ctypes.pointer(request))) == 1
    yield
    assert aio.io_getevents(context, 1, 1, event, None) == 1 and aio.io_destroy(context) == 0
    assert event[2] == len(data)

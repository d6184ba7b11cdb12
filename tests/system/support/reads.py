"""Reads into buffers that show any byte written out of place or too late."""
import ctypes
import time

from . import library


class Guarded:
    """A buffer between bytes that nothing may touch."""
    MARGIN, FILL = 4096, b"\xa5"

    def __init__(self, size):
        self.size, self.whole = size, ctypes.create_string_buffer(size + 2 * self.MARGIN)
        self._as_parameter_ = ctypes.byref(self.whole, self.MARGIN)
        self.wipe()

    def wipe(self):
        self.whole.raw = self.FILL * len(self.whole)

    def contents(self):
        raw = self.whole.raw
        assert raw[:self.MARGIN] == raw[-self.MARGIN:] == self.FILL * self.MARGIN, "a guard byte was touched"
        return raw[self.MARGIN:-self.MARGIN]

    def is_untouched(self):
        return self.contents() == self.FILL * self.size


class Reads:
    """Asynchronous reads of a file's pieces, each into a guarded buffer. A read's user data is its index plus 1."""

    def __init__(self, client, file, count, size):
        self.client, self.results = client, []
        self.buffers = [Guarded(size) for _ in range(count)]
        self.callback = library.Callback(lambda result, tag: self.results.append((tag - 1, result)))
        # A test that fails early leaves reads pending, which must still find their buffers and callback.
        vars(client).setdefault("kept", []).append(self)
        for index, buffer in enumerate(self.buffers):
            file.pread_async(buffer, size, index * size, self.callback, index + 1)

    def wait(self, count=None):
        """The results so far, in the order of the reads."""
        deadline = time.monotonic() + 60
        while len(self.results) < (count or len(self.buffers)):
            assert time.monotonic() < deadline, f"only {len(self.results)} reads have ended"
            self.client.service(100)
        return [result for _, result in sorted(self.results)]

    def data(self):
        assert self.wait() == [buffer.size for buffer in self.buffers]
        return b"".join(buffer.contents() for buffer in self.buffers)

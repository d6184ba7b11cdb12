"""XDR by format strings. i and q are numbers, o is opaque data, b an array of words, v and h are 8 and 16 bytes."""
import struct

FIXED = {"i": ">I", "q": ">Q", "v": "8s", "h": "16s"}


def pack(form, *values):
    def packed(kind, value):
        if kind == "o":
            return pack("i", len(value)) + value + bytes(-len(value) % 4)
        return array(pack("i", word) for word in value) if kind == "b" else struct.pack(FIXED[kind], value)
    return b"".join(packed(*pair) for pair in zip(form, values, strict=True))


def array(items):
    items = list(items)
    return pack("i", len(items)) + b"".join(items)


def record(message):
    return pack("i", 1 << 31 | len(message)) + message


class Reader:
    def __init__(self, data, at=0):
        self.data, self.at = data, at

    def one(self, kind):
        if kind == "b":
            return self.take("i" * self.one("i"))
        form = f"{(size := self.one('i'))}s{-size % 4}x" if kind == "o" else FIXED[kind]
        [value] = struct.unpack_from(form, self.data, self.at)
        self.at += struct.calcsize(form)
        return value

    def take(self, form):
        return [self.one(kind) for kind in form]

    def optional(self, form):
        return self.take(form) if self.one("i") else None

    def rest(self):
        return self.data[self.at:]

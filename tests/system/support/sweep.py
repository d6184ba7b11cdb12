"""Reads and writes of every awkward size and offset."""
import ctypes

from . import servers
from .checks import KIB, MIB, assert_same, noise

DATA = noise(4 * MIB + 3)
SIZES = [1, 2, 3, 5, 511, 4095, 4096, 4097, 65535, 65537, 128 * KIB + 1, MIB - 1, MIB, MIB + 1, 3 * MIB + 5]
OFFSETS = [0, 1, 4093, MIB - 2]
READS = [(size, offset) for size in SIZES for offset in OFFSETS]
READS += [(size, len(DATA) - left) for size in (7, 5000, 2 * MIB + 1) for left in (-9, 0, 1, 6, 4099, MIB + 2)]
GUARD = b"\xa5"


def check_reads(read_into, room, cases=READS):
    for size, offset in cases:
        ctypes.memset(room, GUARD[0], size + 16)
        count = read_into(size, offset)
        expected = DATA[offset:offset + size]
        assert count == len(expected), (size, offset)
        if servers.ganesha_in_guest:  # it writes a pad of its own behind the data of a short read
            expected += ctypes.string_at(room, size)[count:count + count % 4]
        assert_same(ctypes.string_at(room, size + 16), expected.ljust(size + 16, GUARD), f"{size} at {offset}")


def write_apart(write, sizes=SIZES):
    """Leaves a hole of odd length before each write, and gives what the file should then hold."""
    expected = bytearray()
    for index, size in enumerate(sizes):
        expected += bytes(index * 1021 % 4099)
        write(DATA[index:index + size], len(expected))
        expected += DATA[index:index + size]
    return expected

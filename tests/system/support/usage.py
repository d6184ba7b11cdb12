"""What a process holds, for the tests that look for leaks."""
import mmap
import pathlib


def resident_bytes(pid="self"):
    """Without files' pages, since a client's trace ring becomes resident as it fills."""
    resident, shared = map(int, pathlib.Path(f"/proc/{pid}/statm").read_text().split()[1:3])
    return (resident - shared) * mmap.PAGESIZE


def descriptor_count(pid="self"):
    return len(list(pathlib.Path(f"/proc/{pid}/fd").iterdir()))

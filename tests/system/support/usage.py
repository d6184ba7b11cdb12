"""What a process holds, for the tests that look for leaks."""
import mmap
import pathlib


def resident_bytes(pid="self"):
    """Without files' pages, since a client's trace ring becomes resident as it fills."""
    resident, shared = map(int, pathlib.Path(f"/proc/{pid}/statm").read_text().split()[1:3])
    # ThreadSanitizer keeps four bytes of shadow for each of the program's.
    copies = 5 if "libtsan" in pathlib.Path(f"/proc/{pid}/maps").read_text() else 1
    return (resident - shared) * mmap.PAGESIZE // copies


def descriptor_count(pid="self"):
    return len(list(pathlib.Path(f"/proc/{pid}/fd").iterdir()))

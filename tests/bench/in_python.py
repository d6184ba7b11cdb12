"""in_python.py WORK WHERE NAME=NUMBER...: makes one measurement of a Python program, and prints it as JSON.

WHERE is a URL for the package, or the path of a mount.
"""
import array
import json
import multiprocessing
import os
import signal
import sys
import threading
import time

import nfsrdma

BATCH = 64


def read_blocks(url, size, file_size, seconds, warmup):
    memory = array.array("f", bytes(int(size)))
    with nfsrdma.Client(url) as client, client.register(memory), client.open("bench", "rb") as file:
        for length in (warmup, seconds):
            start, count = time.monotonic(), 0
            while time.monotonic() < start + length:
                if file.tell() == file_size:
                    file.seek(0)
                if file.readinto(memory) != size:
                    sys.exit("a read was short")
                count += 1
        return count, time.monotonic() - start


def load_files(where, files, size, workers):
    """As a DataLoader's epoch goes: forked workers each take batches. The forks, and our connects, count too."""
    def from_mount(paths):
        for path in paths:
            with open(f"{where}/{path}", "rb", buffering=0) as file:
                yield file.read()

    def work(number):
        for batch in batches[number::int(workers)]:
            if [len(data) for data in read(batch)] != [size] * len(batch):
                sys.exit("a file has the wrong size")

    read = nfsrdma.Client(where).read_files if "://" in where else from_mount
    paths = [f"small/{number}" for number in range(int(files))]
    batches = [paths[first:first + BATCH] for first in range(0, len(paths), BATCH)]
    processes = [multiprocessing.get_context("fork").Process(target=work, args=[n]) for n in range(int(workers))]
    start = time.monotonic()
    for step in (multiprocessing.Process.start, multiprocessing.Process.join):
        for process in processes:
            step(process)
    if any(process.exitcode != 0 for process in processes):
        sys.exit("a worker failed")
    return len(paths), time.monotonic() - start


def interrupt(url, server):
    """How long Ctrl-C takes, in a read from a server whose process has been stopped."""
    def press():
        pressed.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    pressed = []
    with nfsrdma.Client(url) as client, client.open("bench", "rb") as file:
        os.kill(int(server), signal.SIGSTOP)
        try:
            threading.Timer(0.3, press).start()
            file.read(1 << 20)
        except KeyboardInterrupt:
            return 1, time.monotonic() - pressed[0]
        finally:
            os.kill(int(server), signal.SIGCONT)
    sys.exit("the read was answered")


if __name__ == "__main__":
    settings = {name: float(value) for name, value in (word.split("=") for word in sys.argv[3:])}
    print(json.dumps(dict(zip(("operations", "seconds"), globals()[sys.argv[1]](sys.argv[2], **settings)))))

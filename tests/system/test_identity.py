"""Clients that start together are all different clients to an NFSv4 server."""
import multiprocessing
import threading
from fcntl import F_WRLCK

import pytest

from support import library, mounts
from support.checks import in_child

CLONE_NEWPID = 0x20000000


@pytest.mark.only(fabric="tcp", version="4.2")
def test_64_clients_in_threads_forks_and_pid_namespaces_evict_none(route, server):
    server.write("file", b"")
    together, passed = multiprocessing.Barrier(64, timeout=120), multiprocessing.Value("i")

    def hold_a_byte(index):
        together.wait()
        with library.Client(route.source(server.export), route.options()) as client, client.create("file") as file:
            file.lock(F_WRLCK, index, 1, 0)
            together.wait()
            with pytest.raises(BlockingIOError):
                file.lock(F_WRLCK, (index + 1) % 64, 1, 0)
            file.write(bytes([index]), index)
            file.fsync()
            together.wait()
        with passed.get_lock():
            passed.value += 1

    def as_process_1(index):
        assert mounts.libc.unshare(CLONE_NEWPID) == 0
        in_child(lambda: hold_a_byte(index))

    kinds = [(multiprocessing.Process, as_process_1), (multiprocessing.Process, hold_a_byte),
             (threading.Thread, hold_a_byte), (threading.Thread, hold_a_byte)]
    workers = [kind(target=target, args=(index,)) for index in range(64) for kind, target in [kinds[index // 16]]]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert passed.value == 64 and server.read("file") == bytes(range(64))

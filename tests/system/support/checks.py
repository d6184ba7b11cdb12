"""Small helpers for stating what should happen."""
import concurrent.futures
import contextlib
import ctypes
import errno
import os
import pickle
import random
import resource
import threading

import pytest

from . import library

KIB = 1 << 10
MIB = 1 << 20
NOBODY = 65534
libc = ctypes.CDLL(None, use_errno=True)


def noise(size, seed=1):
    return random.Random(seed).randbytes(size)


def assert_same(actual, expected, what=""):
    """Names the first wrong byte, where pytest would spend minutes on a difference."""
    if actual != expected:
        first = next((at for at, pair in enumerate(zip(actual, expected)) if pair[0] != pair[1]), "none")
        pytest.fail(f"{what}: {len(actual)} bytes for {len(expected)}; first wrong byte: {first}")


@contextlib.contextmanager
def fails_with(code, text=""):
    with pytest.raises(OSError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] == errno.errorcode[code], caught.value
    assert text in caught.value.strerror


def checked(result):
    """The result of a function of `libc`."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def outcome(action):
    """The name of its errno, or "done"."""
    try:
        action()
    except OSError as error:
        return errno.errorcode[error.errno]
    return "done"


@contextlib.contextmanager
def descriptor(path, flags, mode=0o644):
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


def beside(bystanders, workers):
    """Runs each worker once, while each bystander is called over and over. Gives the workers' results."""
    done = threading.Event()

    def repeat(bystander):
        for _ in range(1_000_000):
            bystander()
            if done.is_set():
                break

    with concurrent.futures.ThreadPoolExecutor(len(bystanders) + len(workers)) as pool:
        repeating = [pool.submit(repeat, bystander) for bystander in bystanders]
        try:
            return [future.result() for future in [pool.submit(worker) for worker in workers]]
        finally:
            done.set()
            for future in repeating:
                future.result()


def in_child(function):
    """Runs it in a forked process, and passes on what it returns or raises."""
    receiver, sender = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            try:
                outcome = (function(), None)
            except Exception as error:
                outcome = (None, error)
            with open(sender, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(sender)
    with open(receiver, "rb") as pipe:
        value, error = pickle.load(pipe)
    os.waitpid(child, 0)
    if error:
        raise error
    return value


def as_user(uid, function, groups=()):
    def become_and_run():
        os.setgroups(groups)
        os.setgid(uid)
        os.setuid(uid)
        return function()
    return in_child(become_and_run)


def with_locked_memory(limit, function):
    def limited():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, limit))
        return as_user(NOBODY, function)
    library.loaded()
    return in_child(limited)

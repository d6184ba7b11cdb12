"""The Python package under signals, outages, forks and exits."""
import asyncio
import errno
import glob
import pickle
import signal
import threading

import pytest

from support.checks import MIB, assert_same, fails_with, in_child, noise
from support.python import api_fixture, output_of, python_fixture, script  # noqa: F401
from support.rdma_relay import relay_fixture  # noqa: F401

pytestmark = pytest.mark.only(version="3 4.2")
on_ganesha = pytest.mark.place("ganesha")
# Far less than any wait for a server, which has no end. The benchmark has the real figure.
PROMPTLY = 20
CALLS = {
    "READ": "file.readinto(memory)", "WRITE": "client.open('new', 'wb', 0).write(memory)",
    "RENAME": "client.rename('file', 'new')",
    "READDIR": "client.listdir()", "whole WRITEs": "client.write_bytes('new', memory)",
    "aside WRITEs": "with client.replacing('new') as new: new.write(memory)",
    "many READs": "client.read_files_into([('file', memory)])"}


@on_ganesha
@pytest.mark.parametrize("held", CALLS)
def test_ctrl_c_ends_a_call_that_is_never_answered_and_frees_its_buffer(relay, server, held):
    server.write("file", noise(MIB))
    procedure = held.split()[-1].rstrip("s")
    code = f"""
memory = bytearray({MIB})
with nfsrdma.Client(url, options) as client, client.open("file", "rb") as file:
    print(); input()
    try:
        {CALLS[held]}
    except KeyboardInterrupt:
        print("interrupted"); input()
    print(client.statvfs().f_namemax, any(memory))
    memory.clear()"""
    with script(code, url=relay.source, options=relay.options()) as python:
        assert python.stdout.readline()
        relay.hold(procedure=procedure, count=1)
        print(file=python.stdin, flush=True)
        relay.wait_for(lambda statistics: statistics.held > 0)
        python.send_signal(signal.SIGINT)
        assert python.stdout.readline() == "interrupted\n"
        relay.mend()
        assert python.communicate("\n", PROMPTLY)[0] == "255 False\n" and python.returncode == 0


@on_ganesha
@pytest.mark.parametrize("code", [
    "with nfsrdma.Client(url, options) as client, client.open('file', 'rb') as file: file.read()",
    "file = nfsrdma.Client(url, options).open('file', 'rb'); file.read()",
    "import asyncio\nasync def main():\n async with nfsrdma.AsyncClient(url, options) as client, "
    "await client.open('file') as file: await file.read()\nasyncio.run(main())"], ids=["with", "bare", "asyncio"])
def test_one_ctrl_c_ends_a_reader_whose_server_is_dead(relay, server, code):
    server.write("file", noise(MIB))
    relay.hold(procedure="READ")
    with script(code, url=relay.source, options=relay.options()) as python:
        relay.wait_for(lambda statistics: statistics.held > 0)
        relay.silence()
        python.send_signal(signal.SIGINT)
        assert python.wait(PROMPTLY) == -signal.SIGINT and python.stderr.read().endswith("KeyboardInterrupt\n")
        assert not glob.glob(f"/dev/shm/nfsrdma*/{python.pid}-*")


@on_ganesha
def test_ctrl_c_ends_a_connect_and_other_signals_end_nothing(relay, server):
    relay.silence()
    code = """
import signal
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
print()
nfsrdma.Client(url, options)"""
    with script(code, url=relay.source, options=relay.options()) as python:
        assert python.stdout.readline()
        relay.wait_for(lambda statistics: statistics.connections)
        python.send_signal(signal.SIGUSR1)
        assert python.stdout.readline() == "handled\n" and python.poll() is None
        python.send_signal(signal.SIGINT)
        assert python.wait(PROMPTLY) == -signal.SIGINT


@on_ganesha
def test_a_call_that_waits_holds_up_neither_the_gil_nor_the_client(api, relay, server):
    server.write("file", noise(MIB))
    with api.Client(relay.source, relay.options()) as client:
        relay.hold(procedure="READ")
        results = []
        reader = threading.Thread(target=lambda: results.append(client.read_bytes("file")))
        reader.start()
        relay.wait_for(lambda statistics: statistics.held > 0)
        assert client.listdir() == ["file"] and not results
        relay.mend()
        reader.join()
    assert results == [noise(MIB)]


@on_ganesha
def test_a_timeout_and_a_cancelled_task_give_the_buffer_back(api, relay, server):
    server.write("file", noise(MIB))
    memory = bytearray(MIB)

    async def main():
        async with api.AsyncClient(relay.source, relay.options()) as client, await client.open("file") as file:
            reading = asyncio.create_task(file.readinto(memory))
            await asyncio.to_thread(relay.wait_for, lambda statistics: statistics.held > 0)
            for _ in range(3):
                reading.cancel()
                await asyncio.sleep(0)
            await asyncio.wait([reading])
            relay.mend()
            assert reading.cancelled() and file.tell() == 0
            assert_same(await file.read(), noise(MIB))

    relay.hold(procedure="READ", count=1)
    asyncio.run(main())
    with api.Client(relay.source, relay.options(), timeout=2) as client:
        relay.hold(procedure="READ", count=1)
        with pytest.raises(TimeoutError):
            client.read_files_into([("file", memory)])
        relay.mend()
    assert not any(memory)
    memory.clear()


@on_ganesha
def test_an_append_that_timed_out_is_not_made_twice(api, relay, server):
    with api.Client(relay.source, relay.options(), timeout=2) as client:
        file = client.open("log", "ab")
        file.write(b"once")
        relay.hold(procedure="WRITE", count=1)
        with pytest.raises(TimeoutError):
            file.flush()
        relay.mend()
        with fails_with(errno.EIO, "may have landed"):
            file.close()
    assert server.read("log") == b"once"


@on_ganesha
def test_an_outage_is_logged_while_a_call_waits(relay, server):
    server.write("file", noise(MIB))
    relay.hold(procedure="READ")
    with script("nfsrdma.Client(url, options).read_bytes('file')", url=relay.source,
                options=relay.options("timeo=2,retrans=0")) as python:
        relay.wait_for(lambda statistics: statistics.held > 0)
        relay.refuse()
        relay.disconnect()
        assert "127.0.0.1" in python.stderr.readline()
        relay.mend()
        assert python.wait(60) == 0


@pytest.mark.only(fabric="tcp rxe")
def test_a_forked_child_goes_on_with_a_connection_of_its_own(nfs, server):
    server.write("file", noise(MIB))
    memory = bytearray(MIB)
    with nfs.open("file", "rb", 0) as file, nfs.register(memory):
        file.seek(5)

        def child():
            file.readinto(memory)
            read = bytes(memory), nfs.listdir()
            nfs.close()
            return read

        assert in_child(child) == (noise(MIB)[5:] + bytes(5), ["file"])
        assert not any(memory) and file.readinto(memory) == MIB - 5 and memory[:-5] == noise(MIB)[5:]


@on_ganesha
def test_clients_and_files_pickle_but_never_come_to_mean_another_file(api, route, nfs, server):
    server.write("text", "één\ntwee\n".encode())
    with nfs.open("text", encoding="utf-8") as text, nfs.open("new", "wb") as new:
        with nfs.open("text", encoding="utf-8") as iterated, pytest.raises(OSError, match="telling"):
            next(iterated)
            pickle.dumps(iterated)
        text.readline()
        new.write(b"first ")
        other_client, other_text, other_new = pickle.loads(pickle.dumps([nfs, text, new]))
    with other_client:
        assert isinstance(other_text, api.TextFile) and other_text.read() == "twee\n"
        other_new.write(b"second")
    assert server.read("new") == b"first second"
    with nfs.open("text", "rb") as file:
        kept = pickle.dumps(file)
    server.sh("rm text; echo other > text")
    with fails_with(errno.ESTALE, "another file"), pickle.loads(kept) as file:
        file.read()
    copy = pickle.loads(pickle.dumps(api.AsyncClient(route.source(server.export), route.options())))
    assert asyncio.run(copy.read_bytes("text")) == b"other\n"


@pytest.mark.locks
@pytest.mark.only(fabric="tcp rxe")
def test_a_lock_is_not_taken_to_have_crossed_to_another_process(nfs):
    with nfs.open("file", "wb", 0) as file:
        file.lock()
        with fails_with(errno.ENOLCK, "another process"):
            in_child(lambda: file.write(b"unguarded"))


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=on_ganesha),
                                    pytest.param("forkserver", marks=on_ganesha)])
@pytest.mark.only(fabric="tcp rxe")
def test_workers_reconnect_and_leave_nothing_behind(route, server, method):
    server.write("file", b"data")
    code = """
import concurrent.futures, glob, multiprocessing
def standing():
    return glob.glob("/dev/shm/nfsrdma*/*.ring"), glob.glob(records)
client = nfsrdma.Client(url, options)
before = standing()
with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
    print(list(pool.map(nfsrdma.Client.read_bytes, [client] * 3, ["file"] * 3)))
if os.fork() == 0:
    unsaved = client.open("left open", "wb", 0)
    unsaved.write(b"data")
    removed = client.open("removed", "wb")
    client.unlink("removed")
    if has_locks: unsaved.lock()
    os._exit(0)
os.wait()
print([set(now) - set(then) for now, then in zip(standing(), before)], sorted(client.listdir()))
if has_locks: client.open("left open", "r+b").lock(wait=False)"""
    # NFS 4.0 has no way to end a client's record.
    records = "" if route.version == "4.0" else "/proc/fs/nfsd/clients/*"
    assert output_of(code, url=route.source(server.export), options=route.options(), method=method,
                     has_locks=route.has_locks, records=records) == (
        "[b'data', b'data', b'data']\n[set(), set()] ['file', 'left open']\n")
    assert server.read("left open") == b"data"


@on_ganesha
def test_an_exit_saves_what_was_left_open_beside_busy_daemon_threads(route, server):
    server.write("file", noise(MIB))
    code = """
import threading
client = nfsrdma.Client(url, options)
def read(client=client):
    for _ in range(10 ** 6): client.read_bytes("file")
for _ in range(4): threading.Thread(target=read, daemon=True).start()
file = client.open("new", "wb", 0)
file.write(b"data")
print(os.getpid())"""
    pid = output_of(code, url=route.source(server.export), options=route.options("gather")).strip()
    assert server.read("new") == b"data" and not glob.glob(f"/dev/shm/nfsrdma*/{pid}-*")

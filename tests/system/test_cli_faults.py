"""The nfsrdma command over RDMA, through the relay: parallelism, signals and failing servers."""
import os
import pathlib
import select
import signal
import subprocess

import pytest

from support import programs
from support.checks import MIB, assert_same, noise
from support.command import Command, terminal
from support.rdma_relay import FIRST, THROUGH_RELAY, relay_fixture  # noqa: F401

pytestmark = THROUGH_RELAY
once = pytest.mark.only(version="4.2")
DATA = noise(4 * MIB + 5)
BEFORE = {"READ": b"old", "WRITE": None}
# Far less than any wait for a server, which has no end or lasts a minute.
PROMPTLY = 20


@pytest.fixture
def cli(relay, server):
    return Command(relay, FIRST, server.export)


@pytest.fixture(params=["READ", "WRITE"])
def copying(request, cli, server, tmp_path):
    """Copies DATA to f. Gives the procedure that moves it, the operands and the target's folder.

    Only the local target is there before: ganesha shows no ACLs, so a file of its would be written in place.
    """
    down = request.param == "READ"
    (tmp_path / "f").write_bytes(b"old" if down else DATA)
    if down:
        server.write("f", DATA)
    operands = [cli.url("f"), tmp_path / "f"]
    return request.param, operands if down else operands[::-1], tmp_path if down else server.path


def contents_of(folder):
    """Its names but f, and what f holds."""
    target = pathlib.Path(folder, "f")
    return sorted(set(os.listdir(folder)) - {"f"}), target.read_bytes() if target.exists() else None


@once
def test_blocks_are_in_flight_together_and_outlast_a_disconnect(cli, relay, copying):
    procedure, operands, folder = copying
    relay.hold(procedure=procedure, count=4)
    with cli.started("cp", *operands) as cp:
        relay.wait_for(lambda statistics: statistics.held == 4)
        assert contents_of(folder)[1] == BEFORE[procedure]
        relay.disconnect()
        relay.release()
        assert cp.wait(60) == 0
    assert os.listdir(folder) == ["f"]
    assert_same(contents_of(folder)[1], DATA)


@once
def test_files_are_in_flight_together_under_a_progress_bar(cli, relay, server, tmp_path):
    server.sh("for n in $(seq 8); do head -c 1024 /dev/urandom > $n; done")
    relay.hold(procedure="READ")
    with terminal() as (screen, tty), cli.started("cp", "-rT", cli.url(), tmp_path, stderr=tty) as cp:
        relay.wait_for(lambda statistics: statistics.held == 8)
        shown = bytearray()

        def has_shown(text):
            if select.select([screen], [], [], 0)[0]:
                shown.extend(os.read(screen, 4096))
            return shown.endswith(text)

        programs.eventually(lambda: has_shown(b"0%  0 of 8.0K  0/s  0 files"))
        relay.mend()
        assert cp.wait(60) == 0
        programs.eventually(lambda: has_shown(b"\r\x1b[K"))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        name: server.read(name) for name in "12345678"}


def test_a_signal_leaves_the_old_file_and_nothing_else(cli, relay, copying):
    procedure, operands, folder = copying
    ending = signal.SIGINT if relay.version == "3" else signal.SIGTERM
    relay.hold(procedure=procedure, count=1)
    with cli.started("cp", *operands) as cp:
        relay.wait_for(lambda statistics: statistics.held == 1)
        assert len(contents_of(folder)[0]) == 1
        cp.send_signal(ending)
        relay.release()
        assert (cp.wait(PROMPTLY), cp.stderr.read()) == (-ending, b"")
    assert contents_of(folder) == ([], BEFORE[procedure])


@once
def test_a_signal_ends_a_copy_whose_server_is_dead(cli, relay, copying):
    procedure, operands, folder = copying
    relay.hold(procedure=procedure)
    with cli.started("cp", *operands) as cp:
        relay.wait_for(lambda statistics: statistics.held > 0)
        relay.silence()
        cp.send_signal(signal.SIGINT)
        assert cp.wait(PROMPTLY) == -signal.SIGINT
        names, contents = contents_of(folder)
        assert contents == BEFORE[procedure]
        if procedure == "READ":
            assert names == []
        else:
            assert f"/{names[0]}'" in cp.stderr.read().decode(), "what is left on the server must be named"


@once
def test_a_soft_copy_fails_and_tidies_up(cli, relay, copying):
    procedure, operands, folder = copying
    relay.disconnect_before(procedure=procedure)
    done = cli.attempt("cp", "-o", "soft,timeo=5,retrans=0", *operands)
    assert done.returncode == 1 and f"cannot {procedure.lower()} '{FIRST}:{cli.export}/f'" in done.stderr.decode()
    assert contents_of(folder) == ([], BEFORE[procedure])


@once
@pytest.mark.long
def test_a_soft_copy_gives_up_on_a_server_that_has_gone(cli, relay, copying):
    procedure, operands, folder = copying
    relay.hold(procedure=procedure)
    with cli.started("cp", "-o", "softerr,timeo=10,retrans=0", *operands) as cp:
        relay.wait_for(lambda statistics: statistics.held > 0)
        relay.refuse()
        relay.disconnect()
        assert cp.wait(60) == 1
        names, contents = contents_of(folder)
        said = cp.stderr.read().decode()
    assert contents == BEFORE[procedure] and f"cannot {procedure.lower()} " in said
    assert names == [] if procedure == "READ" else f"/{names[0]}'" in said


@once
def test_a_pipe_that_ends_with_the_signal_is_not_taken_for_whole(cli, server):
    with cli.started("cp", "/dev/stdin", cli.url("f"), stdin=subprocess.PIPE) as cp:
        cp.stdin.write(DATA)
        cp.stdin.flush()
        cp.send_signal(signal.SIGHUP)
        cp.stdin.close()
        assert cp.wait(PROMPTLY) == -signal.SIGHUP
    assert os.listdir(server.path) == []


@once
def test_an_outage_is_told_and_can_be_interrupted(cli, relay, server):
    server.write("f", DATA)
    relay.hold(procedure="READ")
    with cli.started("cat", "-o", "timeo=2,retrans=0", cli.url("f"), stdout=subprocess.DEVNULL) as cat:
        relay.wait_for(lambda statistics: statistics.held > 0)
        relay.refuse()
        relay.disconnect()
        assert select.select([cat.stderr], [], [], 60)[0] and FIRST.encode() in cat.stderr.readline()
        cat.send_signal(signal.SIGINT)
        assert cat.wait(PROMPTLY) == -signal.SIGINT


@pytest.mark.only(version="3")
def test_a_name_with_a_slash_is_refused(cli, relay, server, tmp_path):
    server.sh("touch a-rather-long-name")
    relay.slash_in_name()
    cli.fails("cp", "-r", cli.url(), tmp_path / "target", saying="cannot list")
    assert os.listdir(tmp_path) == []


def test_bench_reports_what_the_server_saw_and_leaves_nothing(cli, relay, server):
    relay.delay(procedure="READ", value=5)
    write, read = cli.records("bench", "--random", "-b", "8k", "-s", "1MiB", "-d", "3", "-t", "0.1", cli.url())
    executed = relay.statistics().executed
    assert (read["operations"], write["operations"] + 1) == (executed["READ"], executed["WRITE"])
    assert 5000 <= read["p50_us"] <= read["p99_us"] <= read["p999_us"] <= read["max_us"]
    assert read["bytes_per_second"] == pytest.approx(read["operations"] * 8192 / read["seconds"])
    assert read["seconds"] >= 0.1 and read["cpu_percent"] > 0
    assert read.items() >= dict(operation="read", pattern="random", vers=relay.version, proto="rdma",
                                provider="iwarp", block_size=8192, depth=3, size=MIB).items()
    assert os.listdir(server.path) == []


@once
def test_an_interrupted_bench_removes_its_file(cli, relay, server):
    with cli.started("bench", "--read", "-s", "2M", "-t", "600", cli.url(), stdout=subprocess.PIPE) as bench:
        assert bench.stdout.readline().startswith(b"NFS 4.2 over RDMA, provider iwarp")
        relay.wait_for(lambda statistics: statistics.executed["READ"] > 0)
        bench.send_signal(signal.SIGINT)
        assert bench.wait(PROMPTLY) == -signal.SIGINT
    assert os.listdir(server.path) == []

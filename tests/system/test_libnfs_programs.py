"""Unmodified programs that use libnfs work over RDMA against the kernel's server."""
import concurrent.futures
import contextlib
import json
import os
import re
import signal
import subprocess
import threading

import pytest

from support import libnfs, programs, servers
from support.checks import MIB

pytest_plugins = ["support.libnfs"]


@contextlib.contextmanager
def over_rdma(machine):
    """The server fetches written data with RDMA Reads, and sends what is read with RDMA Writes."""
    before = servers.rdma_counters(machine)
    yield
    assert all(now > then for now, then in zip(servers.rdma_counters(machine), before))


@pytest.fixture
def image(tmp_path):
    path = tmp_path / "image.raw"
    path.write_bytes(os.urandom(MIB) + bytes(MIB) + os.urandom(MIB + 512))
    return path


@pytest.mark.only(fabric="iwarp", version="4.2")
def test_qemu(route, server, machine, image):
    def run(*command):
        return libnfs.run(route.options(), *command)

    disk, copy = libnfs.url(route, server, "disk.qcow2"), libnfs.url(route, server, "copy.raw")
    with over_rdma(machine):
        run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", image, disk)
        assert "identical" in run("qemu-img", "compare", image, disk)
    output = run("qemu-io", "-c", "aio_write -P 7 512 300k", "-c", "aio_write -P 9 1M 4k", "-c", "aio_flush",
                 "-c", "read -P 7 512 300k", "-c", "read -P 9 1M 4k", disk)
    assert output.count("read ") == 2 and "failed" not in output
    assert "No errors" in run("qemu-img", "check", disk)
    assert json.loads(run("qemu-img", "info", "--output=json", disk))["actual-size"] >= 2 * MIB
    server.write("copy.raw", b"stale" * (MIB // 2))
    run("qemu-img", "convert", "-O", "raw", disk, copy)
    expected = bytearray(image.read_bytes())
    expected[512:512 + 300 * 1024], expected[MIB:MIB + 4096] = b"\7" * 300 * 1024, b"\x09" * 4096
    assert server.read("copy.raw") == expected


@pytest.mark.only(fabric="rxe", version="4.2")
def test_qemu_on_verbs(route, server, machine, image):
    os.truncate(image, MIB // 2)
    disk = libnfs.url(route, server, "disk.raw")
    with over_rdma(machine):
        libnfs.run(route.options(), "qemu-img", "convert", "-f", "raw", "-O", "raw", image, disk)
        assert "identical" in libnfs.run(route.options(), "qemu-img", "compare", "-F", "raw", image, disk)
    assert server.read("disk.raw") == image.read_bytes()


def keep_writing(route, server, started, may_stop):
    """Has one qemu-io write and read back, without a flush, until it may stop. Returns what the file should hold."""
    size, slots = 128 * 1024, 8
    contents = [0] * slots
    disk = libnfs.url(route, server, f"{route}.io")
    libnfs.run(route.options(), "qemu-img", "create", "-f", "raw", disk, str(size * slots))
    command = libnfs.under_run(route.options(), "timeout", "200", "qemu-io", "-f", "raw", "-t", "writeback", disk)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as qemu:
        for step in range(100_000):
            is_last, slot = may_stop.wait(0.02), step % slots
            contents[slot] = step % 255 + 1
            for verb, answer in (("write", "wrote"), ("read", "read")):
                print(f"{verb} -P {contents[slot]} {slot * size} {size}", file=qemu.stdin)
                lines = qemu.stdout.readline() + qemu.stdout.readline()
                assert f"{answer} {size}/{size}" in lines and "failed" not in lines
            started.set()
            if is_last:
                break
        qemu.communicate()
    assert qemu.returncode == 0
    return b"".join(bytes([byte]) * size for byte in contents)


@contextlib.contextmanager
def held_conversion(route, image, disk):
    """A slow qemu-img convert, which is stopped as soon as it reports progress."""
    command = libnfs.under_run(route.options(), "qemu-img", "convert", "-p", "-r", "512k", "-O", "qcow2", image, disk)
    with programs.started(*command, stdout=subprocess.PIPE) as qemu:
        progress = b""
        while not re.search(rb"\([1-9]", progress):
            progress = qemu.stdout.read1()
            assert progress, "the conversion ended early"
        qemu.send_signal(signal.SIGSTOP)
        assert os.waitid(os.P_PID, qemu.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_code == os.CLD_STOPPED
        yield qemu


@pytest.mark.place("host")
def test_qemu_outlives_a_restart_of_the_server(server, machine, image):
    """Both versions share the one restart."""
    routes = [servers.Route("iwarp", version) for version in ("3", "4.2")]
    started, may_stop = [threading.Event() for _ in routes], threading.Event()
    disks = [libnfs.url(route, server, f"{route}.qcow2") for route in routes]
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor())
        stack.callback(may_stop.set)
        writers = [pool.submit(keep_writing, route, server, event, may_stop) for route, event in zip(routes, started)]
        assert all(event.wait(120) for event in started), [writer.result(0) for writer in writers if writer.done()]
        converters = [stack.enter_context(held_conversion(route, image, disk)) for route, disk in zip(routes, disks)]
        servers.restart(machine)
        for converter in converters:
            converter.send_signal(signal.SIGCONT)
        servers.end_grace(machine)
        with over_rdma(machine):
            may_stop.set()
            assert [converter.wait(120) for converter in converters] == [0, 0]
            for route, disk, writer in zip(routes, disks, writers):
                assert writer.result(120) == server.read(f"{route}.io")
                assert "identical" in libnfs.run(route.options(), "qemu-img", "compare", image, disk)
                assert "No errors" in libnfs.run(route.options(), "qemu-img", "check", disk)


@pytest.mark.only(fabric="iwarp", version="3")
def test_libnfs_utils(route, server, machine, tmp_path):
    def run(*command):
        return libnfs.run(route.options(), *command)

    text, there = os.urandom(300_001).hex(), libnfs.url(route, server, "a file")
    (tmp_path / "sent").write_text(text)
    with over_rdma(machine):
        run("nfs-cp", tmp_path / "sent", there)
        assert run("nfs-cat", there) == text
    run("nfs-cp", there, tmp_path / "back")
    assert server.read("a file").decode() == (tmp_path / "back").read_text() == text
    listing = run("nfs-ls", libnfs.url(route, server))
    assert listing.split() == ["-rw-rw----", "1", "0", "0", str(len(text)), "a", "file"]


@pytest.mark.only(fabric="iwarp", version="4.2")
def test_fio(route, server, machine, conda):
    with over_rdma(machine):
        moved = libnfs.fio(route.options(), libnfs.url(route, server), "--verify=crc32c", "--iodepth=16", "--size=1m",
                           "--name=random", "--rw=randwrite", "--bs=16k", "--name=large", "--rw=write", "--bs=512k")
    assert moved == [(MIB, MIB)] * 2

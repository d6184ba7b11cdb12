"""nfsrdma-stat's show, top and inject, and how a client is named."""
import contextlib
import fcntl
import json
import os
import re
import select
import signal
import struct
import subprocess
import termios

import pytest

from support import command, events, mounts, programs
from support.checks import MIB, assert_same, noise
from support.events import procedure, ring_of

pytestmark = pytest.mark.only(fabric="tcp", version="4.2")
# A quote, a line feed, a backslash, two escape sequences, a right-to-left override, and invalid UTF-8.
HOSTILE = os.fsdecode(b'a"b\nc\\d\x1b[2J\xc2\x9b31m\xe2\x80\xae\xff\xed\xa0\x80\xe0\x80\x80\xc3\xa9z')
ESCAPED = r'a"b\x0ac\x5cd\x1b[2J\xc2\x9b31m\xe2\x80\xae\xff\xed\xa0\x80\xe0\x80\x80éz'


def stat(*arguments):
    """Its output must be valid UTF-8."""
    return subprocess.run([programs.stat, *map(str, arguments)], stdout=subprocess.PIPE, timeout=60,
                          check=True).stdout.decode()


def checked_metrics(*target):
    text = stat("show", *target, "--prometheus")
    programs.run("promtool", "check", "metrics", input=text)
    return text


class Terminal:
    def __init__(self, controller, process):
        self.controller, self.process, self.output = controller, process, b""

    def wait_for(self, text):
        def has_come():
            if select.select([self.controller], [], [], 0)[0]:
                self.output += os.read(self.controller, 1 << 16)
            return text.encode() in self.output
        programs.eventually(has_come, 30)

    def resize(self, rows, columns):
        fcntl.ioctl(self.controller, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.process.send_signal(signal.SIGWINCH)

    def quit(self):
        os.write(self.controller, b"q")
        self.wait_for("\x1b[?1049l")  # back to the shell's screen
        assert self.process.wait(30) == 0


@contextlib.contextmanager
def top(target, locale="C.UTF-8"):
    with command.terminal() as (controller, device), programs.started(
            programs.stat, "top", str(target), "0.05", stdin=device, stdout=device, stderr=device,
            env={"TERM": "xterm", "LC_ALL": locale}) as process:
        terminal = Terminal(controller, process)
        terminal.wait_for("q quits")
        yield terminal


def test_the_counters_agree_with_the_events_in_every_format(client):
    with events.recording(None, "rpc_done") as seen:
        client.put("file", noise(3 * MIB))
    writes = [event for event in seen.named("rpc_done") if event["procedure"] == "WRITE"]
    sent, latencies = sum(event["sent"] for event in writes), [event["latency_ns"] for event in writes]

    report = events.counters()
    assert (report["version"], report["client"], report["corrupt"]) == (1, os.getpid(), False)
    write = procedure(report, "WRITE")
    assert (write["totals"]["calls"], write["totals"]["sent_bytes"]) == (len(writes), sent) and sent > 3 * MIB
    assert write["per_second"]["sent_bytes"] == pytest.approx(sent / report["interval_ns"] * 1e9)
    assert write["latency_ns"]["mean"] == sum(latencies) // len(writes)
    assert write["latency_ns"]["p999"] == pytest.approx(max(latencies), rel=0.25)
    [path] = report["paths"]
    assert (path["state"], path["peer"], path["levels"]["calls_in_flight"]) == ("CONNECTED", "127.0.0.1:2049", 0)

    text = stat("show", os.getpid())
    assert re.search(rf"^WRITE +{len(writes)} ", text, re.M) and "path 0  CONNECTED" in text
    assert max(map(len, text.splitlines()[2:])) <= 80

    metrics = checked_metrics(os.getpid())
    for name, labels, value in (("procedure_sent_bytes_total", 'procedure="WRITE"', sent),
                                ("procedure_latency_seconds_bucket", 'procedure="WRITE",le="+Inf"', len(writes)),
                                ("procedure_latency_seconds_sum", 'procedure="WRITE"', f"{sum(latencies) / 1e9:.9f}"),
                                ("path_info", 'auxiliary="false",thread="0"', 1),
                                ("path_state", 'state="CONNECTED"', 1)):
        assert re.search(rf"^nfsrdma_{name}{{.*{re.escape(labels)}}} {value}$", metrics, re.M), name


def test_each_interval_counts_only_its_own_calls(client):
    client.put("file", b"x")
    reports = [json.loads(line) for line in stat("show", os.getpid(), 0.02, 2, "--json").splitlines()]
    assert len(reports) == 2 and reports[1]["interval_ns"] == reports[1]["time_ns"] - reports[0]["time_ns"]
    assert procedure(reports[0], "WRITE")["latency_ns"] is None

    with subprocess.Popen([programs.stat, "show", str(os.getpid()), "0.02", "1000", "--json"],
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as shower:
        shower.stdout.readline()
        client.put("file", b"y")
        client.close()
        assert sum(procedure(json.loads(line), "WRITE")["totals"]["calls"] for line in shower.stdout) == 1
        assert b"has ended" in shower.stderr.read()


@pytest.mark.parametrize("arguments, status, cause", [
    ("show PID nan", 2, "INTERVAL"), ("show PID 0", 2, "INTERVAL"), ("show PID 1 0", 2, "COUNT"),
    ("show PID --json --prometheus", 2, "excludes"), ("audit PID --all", 2, "excludes"),
    (f"show {__file__}", 1, "needs a live client"), ("top PID", 1, "needs a terminal"),
    ("inject PID --path 7", 1, "no path 7"), ("why PID --for nan", 2, "--for")], ids=range(9))
def test_refusals(client, arguments, status, cause):
    done = programs.attempt(programs.stat, *arguments.replace("PID", str(os.getpid())).split(" ", 3))
    assert done.returncode == status and cause in done.stderr


def test_a_report_that_cannot_be_written_is_a_failure(client):
    with open("/dev/full", "wb") as full:
        done = subprocess.run([programs.stat, "show", str(os.getpid()), "--prometheus"], stdout=full,
                              stderr=subprocess.PIPE, timeout=60)
    assert done.returncode == 1 and b"No space left" in done.stderr


def test_ids_tell_apart_the_clients_of_one_process(connect):
    connect().put("file", b"x")
    connect()
    ids = re.findall(rf"^ *{os.getpid()}  (\S+)", stat(), re.M)
    refusal = programs.attempt(programs.stat, "show", str(os.getpid()))
    assert refusal.returncode == 1 and all(each in refusal.stderr for each in ids)
    assert sorted("WRITE" in stat("show", each) for each in ids) == [False, True]


def test_a_mount_that_hangs_is_never_touched(mount, tmp_path):
    hung = mount("noac")
    mount()
    (tmp_path / "link").symlink_to(hung)
    with mounts.stopped(hung):
        for target in (hung, f"{hung}/", tmp_path / "link"):
            assert json.loads(stat("show", target, "--json"))["mountpoint"] == str(hung)


def test_an_injected_disconnect_waits_for_the_next_call(client):
    assert stat("inject", os.getpid(), "--path", 0, "--for", 0).startswith("pending")
    with events.recording(None, "op_inject_dsc") as seen:
        client.put("file", b"data")
        with subprocess.Popen([programs.stat, "inject", str(os.getpid()), "--for", "60"],
                              stdout=subprocess.PIPE) as injector:
            programs.eventually(lambda: client.statfs("/") and injector.poll() is not None)
            assert injector.stdout.read().startswith(b"taken")
        assert client.get("file") == b"data"
    assert len(seen) == 2


@pytest.mark.parametrize("locale, peak", [("C.UTF-8", "█"), ("C", "@")], ids=["unicode", "ascii"])
def test_top_follows_traffic_at_any_size(client, locale, peak):
    with top(os.getpid(), locale) as terminal:
        client.put("file", b"x")
        for text in ("CONNECTED", "WRITE", peak):
            terminal.wait_for(text)
        for rows, columns in ((1, 1), (9, 20), (50, 200)):
            terminal.resize(rows, columns)
        terminal.wait_for("\x1b[50")  # the cursor goes to the new last row
        terminal.quit()
    assert terminal.output.isascii() == (locale == "C")


def test_top_ends_with_its_client(client):
    with top(os.getpid()) as terminal:
        client.close()
        terminal.wait_for("the client has ended")
        assert terminal.process.wait(30) == 0


def test_hostile_names_stay_text(route, server, tmp_path):
    os.mkdir(f"{server.path}/{HOSTILE}")
    point = tmp_path / HOSTILE
    point.mkdir()
    programs.run(programs.mount_helper, route.source(f"{server.export}/{HOSTILE}"), point, "-o", route.options())
    try:
        with events.recording(point, "fuse_done") as seen, events.following("events", point) as lines:
            assert not (point / HOSTILE).exists()
        report, metrics = events.counters(point), checked_metrics(point)
        texts = [(stat(), 2), (stat("show", point), 2), (lines.text, 1)]
        with top(point) as terminal:
            terminal.resize(24, 300)
            terminal.wait_for(report["id"])
            terminal.quit()
    finally:
        mounts.unmount(point, mounts.LAZY)

    for text, count in texts:
        assert text.count(ESCAPED) >= count and text.replace("\n", "").isprintable()
    assert terminal.output.decode().count(ESCAPED) >= 2 and b"\xc2\x9b" not in terminal.output
    label = ESCAPED.replace("\\", "\\\\").replace('"', '\\"')
    assert f'/{label}",mountpoint="{tmp_path}/{label}"' in metrics
    in_json = os.fsencode(HOSTILE).decode(errors="replace")
    assert report["source"].endswith(in_json) and report["mountpoint"].endswith(in_json)
    assert in_json in [event["name"] for event in seen]


def test_everyone_survives_noise_over_the_whole_ring(mnt):
    data, ring = noise(MIB), ring_of(mnt)
    header = ring.read_bytes()
    header = header[:header.index(b"\0", header.index(b"rpc_done\t")) + 1]
    with events.following("events", mnt) as lines, events.following("why", mnt, "--for", 60) as why, \
            events.following("audit", mnt) as audit, top(mnt) as terminal, ring.open("r+b", buffering=0) as file:
        file.write(noise(ring.stat().st_size))
        (mnt / "file").write_bytes(data)
        assert_same((mnt / "file").read_bytes(), data)
        terminal.wait_for("overwritten")
        terminal.quit()
        assert str(mnt) not in stat()
        # With its header back, new readers meet the rest of the noise.
        os.pwrite(file.fileno(), header, 0)
    assert (lines.status, why.status, audit.status) == (0, 0, 1)
    assert "audited no further" in audit.errors and "incomplete" in audit.text
    report = events.counters(mnt)
    assert report["corrupt"] and report["procedures"] == [] and "overwritten" in stat("show", mnt)
    assert re.search(r"^nfsrdma_client_corrupt{.*} 1$", checked_metrics(mnt), re.M)
    assert stat("dump", mnt).replace("\n", "").isprintable()

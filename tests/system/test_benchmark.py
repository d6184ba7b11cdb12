"""The benchmark runs. Its speeds are not for a test to judge, but its counts of calls are."""
import json
import re
import sys
import xml.etree.ElementTree

import pytest

from support import nfsd, programs


def compare(folder, *arguments):
    table = programs.run(sys.executable, "-B", programs.TOP / "tests/bench/compare.py", "--build", programs.build,
                         "--rounds=1", "--seconds=0.02", "--scale=0.005", "--json", folder / "rows.json",
                         "--chart", folder / "chart.svg", *arguments)
    rows = json.loads((folder / "rows.json").read_text())["rows"]
    assert len(table.splitlines()) == 2 + len(rows)
    assert all(row["ratio"]["median"] == row["ours"][0] / row["peer"][0] for row in rows if any(row["peer"]))
    labels = [each.text for each in xml.etree.ElementTree.parse(folder / "chart.svg").iter() if each.text]
    return rows, labels


@pytest.mark.only(fabric="rxe", version="3")
@pytest.mark.parametrize("match, count", [("files", 2), pytest.param("", 14, marks=pytest.mark.long)])
def test_it_compares_with_the_kernel_on_a_named_server(route, server, tmp_path, match, count):
    rows, labels = compare(tmp_path, "library", "mount", "--versions=3", f"--match={match}", "--server",
                           f"192.0.2.129:{server.export}")
    assert [row["peer_name"] for row in rows] == ["kernel"] * count
    assert "library v3, read 10 files of 16 KiB" in labels and server.sh("ls -A") == ""


@pytest.mark.only(fabric="rxe", version="4.2")
def test_it_compares_python_and_sync(route, server, tmp_path):
    rows, _ = compare(tmp_path, "python", "sync", "--versions=4.2", "--server", f"192.0.2.129:{server.export}")
    assert [row["peer_name"] for row in rows] == ["C", "kernel", "kernel", "rsync", "rsync"]


@pytest.mark.only(fabric="rxe", version="3 4.2")
@pytest.mark.timeout(900)
@pytest.mark.not_on_4_0  # an open that overlaps a close confirms a new owner
def test_each_works_calls_are_bounded_by_those_of_the_kernels_client(route, server, tmp_path):
    """Nothing expires meanwhile, so the counts hold on any machine, but for the renewals of NFSv4's lease."""
    rows, _ = compare(tmp_path, "files", f"--versions={route.version}", "--scale=0.02", "--tree=40",
                      "--options=actimeo=900", "--server", f"192.0.2.1:{server.export}")
    seconds = {row["work"]: 1 / row["ours"][0] for row in rows if row["unit"] == "/s"}
    counts = {row["work"]: (row["ours"][0], row["peer"][0]) for row in rows if row["unit"] == "calls"}
    assert len(counts) == 14 and all(kernels > 0 for work, (_, kernels) in counts.items() if "again" not in work)
    # Each open of an absent name asks the server, and a new directory's ACL is read.
    known_excess = {("3", "git status of 40 files, again"): 6, ("4.2", "write and read 10 files"): 1}
    for work, (ours, kernels) in counts.items():
        excess = known_excess.get((route.version, work), 0)
        files = int(re.search(r"(\d+) files", work)[1])
        renewals = 0 if route.version == "3" else 1 + seconds[work] * files * 3 / nfsd.LEASE
        assert round(ours * files) <= round(kernels * files) + excess + renewals, f"{work}: {counts}"


@pytest.mark.place("ganesha")
def test_it_compares_on_the_host(tmp_path):
    rows, labels = compare(tmp_path, "--versions=3", "drop-in", "iwarp", "cost", "takeover", "alone", "fuse")
    assert {row["peer_name"] for row in rows} == {"libnfs", "our TCP", "one time", "no ledger", "one thread",
                                                  "null daemon", ""}
    assert "drop-in v3, 4 KiB read, depth 32" in labels


@pytest.mark.place("ganesha")
@pytest.mark.parametrize("version", ["3", "4.2"])
def test_a_read_allocates_nothing(version):
    run = json.loads(programs.run(
        programs.build / "tests/bench/nfsrdma-load-alone", "library", f"nfs://127.0.0.1/?vers={version}&provider=verbs",
        "depth=32", f"bytes={50_000 * 4096}"))
    # The pools fill at first, and once more if the client's own thread takes a turn.
    assert run["operations"] >= 50_000 and run["allocations"] < 2000


@pytest.mark.place("ganesha")
def test_it_prints_what_tracing_costs():
    table = programs.run(programs.TOP / "tests/bench/tracing", programs.build, "1", "0.01")
    assert len(re.findall(r"_median +[\d.]+ ns", table)) == 3 and len(re.findall(r"\| \d+\.\d\d \(", table)) == 2

"""The benchmark runs. Its figures are not for a test to judge."""
import json
import re
import sys
import xml.etree.ElementTree

import pytest

from support import programs, servers


def compare(folder, *arguments):
    table = programs.run(sys.executable, "-B", programs.TOP / "tests/bench/compare.py", "--build", programs.build,
                         "--rounds=1", "--seconds=0.02", "--scale=0.005", "--json", folder / "rows.json",
                         "--chart", folder / "chart.svg", *arguments)
    rows = json.loads((folder / "rows.json").read_text())["rows"]
    assert len(table.splitlines()) == 2 + len(rows)
    assert all(row["ratio"]["median"] == row["ours"][0] / row["peer"][0] for row in rows if row["peer"])
    labels = [each.text for each in xml.etree.ElementTree.parse(folder / "chart.svg").iter() if each.text]
    return rows, labels


@pytest.mark.only(fabric="rxe", version="3")
@pytest.mark.parametrize("match, count", [("files", 4), pytest.param("", 14, marks=pytest.mark.long)])
def test_it_compares_with_the_kernel_on_a_named_server(route, server, tmp_path, match, count):
    rows, labels = compare(tmp_path, "--versions=3", f"--match={match}", "--server",
                           f"{servers.ADDRESSES['rxe']}:{server.export}")
    assert [row["peer_name"] for row in rows] == ["kernel"] * count
    assert "mount v3, untar of 10 files" in labels and server.sh("ls -A") == ""


@pytest.mark.place("ganesha")
def test_it_compares_on_the_host(tmp_path):
    rows, labels = compare(tmp_path, "--versions=3", "drop-in", "iwarp", "cost", "alone")
    assert {row["peer_name"] for row in rows} == {"libnfs", "our TCP", "one time", "one thread", ""}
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

"""The benchmark runs. Its figures are not for a test to judge."""
import re

import pytest

from support import programs


@pytest.mark.only(fabric="rxe", version="3")
def test_it_prints_a_ratio_for_each_client_and_workload(route):
    table = programs.run(programs.TOP / "tests/bench/in-guest", programs.build, route.version, "1", "0.1")
    assert len(re.findall(r"\| \d+\.\d\d \(", table)) == 8


@pytest.mark.place("ganesha")
def test_it_prints_what_tracing_costs():
    table = programs.run(programs.TOP / "tests/bench/tracing", programs.build, "1", "0.01")
    assert len(re.findall(r"_median +[\d.]+ ns", table)) == 3 and len(re.findall(r"\| \d+\.\d\d \(", table)) == 2

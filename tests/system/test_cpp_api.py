"""The C++ API, through the scenarios of cpp_api.cpp and the server's view of what they leave."""
import re
import signal

import pytest

from support import programs
from support.rdma_relay import relay_fixture  # noqa: F401

ON_GANESHA = pytest.mark.only(fabric="tcp", version="4.2")
BOTH_WAYS = pytest.mark.parametrize("way", ["blocking", "awaited"])


def program():
    return programs.build / "tests/system/cpp-api"


@pytest.fixture
def play(route, server):
    return lambda scenario: programs.run(program(), scenario, route.source(server.export), route.options())


@pytest.mark.only(fabric="tcp rxe", version="4.2")
@BOTH_WAYS
def test_operations(play, server, route, way):
    play(f"{way}_operations")
    assert server.sh("stat -c '%n %a %u:%g %Y' file data; stat -c '%n %a %t:%T' dir dir/*").splitlines() == [
        "file 640 11:12 200", "data 604 21:22 600", "dir 750 0:0", "dir/device 600 1:3"]
    assert server.read("data") == b"01234567abcde"
    # Ganesha ignores a symbolic link's new times.
    assert route.fabric == "tcp" or server.sh("stat -c '%X %Y' link") == "300 400\n"


@pytest.mark.only(fabric="rxe", version="4.2")
@BOTH_WAYS
def test_offloads_and_extended_attributes(route, machine, way):
    folder = f"/exports/xfs/cpp-{way}"
    machine.make_folder(folder)
    try:
        programs.run(program(), f"{way}_offloads", route.source(folder), route.options())
        assert machine.read(f"{folder}/to") == b"x" * 4096 + b"\0xx\0\0\0"
    finally:
        machine.remove_folder(folder)


@ON_GANESHA
def test_objects_may_be_destroyed_in_any_order(play, server):
    play("lifetimes")
    assert [server.read(name) for name in ("orphan", "last", "owned")] == [
        b"outlives", b"in service", b"by a coroutine"]


@ON_GANESHA
def test_a_failed_close_is_reported_even_from_a_destructor(relay):
    relay.drop_reply(procedure="WRITE")
    programs.run(program(), "lost_data", relay.source, relay.options("gather,soft,timeo=5,retrans=0"))


@ON_GANESHA
def test_cancellation(play):
    play("cancellation")


@ON_GANESHA
def test_destroying_a_waiting_coroutine_ends_the_program(route, server, tmp_path):
    done = programs.attempt(program(), "destroyed_while_waiting", route.source(server.export), route.options(),
                            cwd=tmp_path)
    assert done.returncode == -signal.SIGABRT and "terminate called" in done.stderr


@ON_GANESHA
@pytest.mark.parametrize("scenario", ["reads_allocate_nothing", "threads"])
def test_awaited_reads(play, server, scenario):
    server.write("input", b"hello".ljust(4096))
    play(scenario)


@pytest.mark.place("ganesha")
def test_every_twin_is_an_operation_that_a_scenario_uses():
    headers = programs.TOP / "lib/include/nfsrdma"
    twins = set(re.findall(r"nfsrdma_(\w+)_async\(", (headers / "nfsrdma.h").read_text()))
    members = set(re.findall(r"^    auto (\w+)\(", (headers / "nfsrdma.hpp").read_text(), re.M))
    used = set(re.findall(r"co_await \w+\.(\w+)\(", (programs.TOP / "tests/system/cpp_api.cpp").read_text()))
    assert len(twins) > 40 and twins - members == set() and twins - used == set()


@pytest.mark.place("ganesha")
def test_no_symbol_can_clash_with_the_librarys_own():
    scopes = re.findall(r"\bnfsrdma::(\w+)", programs.run("nm", "--demangle", program()))
    assert set(scopes) == {"v1"}

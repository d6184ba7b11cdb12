"""The lists of trace events and of calls' names are complete."""
import pathlib
import re

TOP = pathlib.Path(__file__).resolve().parents[1]


def test_no_event_is_left_out():
    events = re.findall(r"^ +E\((\w+),", (TOP / "trace/events.hpp").read_text(), re.M)
    tests = "".join(path.read_text() for pattern in ("unit/*.cpp", "system/test_*.py")
                    for path in (TOP / "tests").glob(pattern))
    examined = set(re.findall(r'\b(?:events|named)\("(\w+)"\)', tests))
    assert len(events) > 60
    assert [name for name in events if not examined & {name, name.removeprefix("xprtrdma_")}] == []


def test_the_library_knows_the_name_of_every_call():
    listed = re.search(r"procedure_names =(.*?);", (TOP / "lib/api/inspection.cpp").read_text(), re.S)[1]
    sources = [*TOP.glob("lib/*nfs*/*pp"), TOP / "rpc/client.hpp", TOP / "rpc/auth/control.cpp"]
    used = {name for path in sources for name in re.findall(r'"([A-Z_]{4,})"', path.read_text())}
    assert set(re.findall(r"[A-Z_]+", listed)) == used

"""Every trace event is looked at by some test."""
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

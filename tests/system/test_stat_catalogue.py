"""The list of events, the manual and the USDT probes agree."""
import re

import pytest

from support import programs

pytestmark = pytest.mark.place("ganesha")


def listed_events():
    return set(re.findall(r"^\w+", programs.run(programs.stat, "list"), re.M))


def test_the_list_names_fields_and_counters():
    assert re.search(r"^xprtrdma_chunk_read .*\n +fields: position length offset handle order$",
                     programs.run(programs.stat, "list"), re.M)
    assert re.search(r"^path +keys_in_use +level ", programs.run(programs.stat, "list", "--counters"), re.M)


def test_the_manual_lists_every_event_and_no_other():
    page = (programs.TOP / "man/nfsrdma-stat.1.scd").read_text()
    section = page.split("\n# EVENTS\n")[1].split("\n# ")[0]
    in_manual = {name for line in re.findall(r"^\t.*", section, re.M) for name in re.findall(r"\w+", line)}
    assert in_manual == {name.removeprefix("xprtrdma_") for name in listed_events()}


@pytest.mark.parametrize("binary", ["shared_library", "mount_helper"])
def test_every_event_is_a_probe_with_a_semaphore(binary):
    notes = programs.run("readelf", "-n", getattr(programs, binary))
    probes = re.findall(r"Provider: nfsrdma\s+Name: (\w+)\s+Location: .* Semaphore: 0x0*[1-9a-f]", notes)
    assert set(probes) == listed_events()

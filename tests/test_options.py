"""The table of options and nfsrdma-options(5) have the same names and values."""
import pathlib
import re

import pytest

TOP = pathlib.Path(__file__).resolve().parents[1]
TABLE = "".join((TOP / "lib/config" / name).read_text() for name in ("options.cpp", "security_rules.cpp"))
MANUAL = (TOP / "man/nfsrdma-options.5.scd").read_text()


def disagreements(table, manual):
    """Gives the words that only the table has, and those that only the manual has."""
    # In the table, every string of one word is a name or a value.
    accepted = set(re.findall(r'"(\w[\w.-]*)"', table))
    negated = {"no" + name for name in re.findall(r'add_switch\(\w+, "(\w+)"', table)}
    # In the manual, they are in bold on a line that an indented one follows.
    headings = " ".join(re.findall(r"^(\*.*)\n\t", manual, re.M)).replace("\\", "")
    documented = {word for bold in re.findall(r"\*(.+?)\*", headings) for word in bold.split("=") if word}
    return accepted - documented, documented - accepted - negated - {"x-"}


def test_the_table_and_the_manual_agree():
    assert disagreements(TABLE, MANUAL) == (set(), set())


@pytest.mark.parametrize("word", ["nfsport", "roundrobin", "crc", "v4.1"])
def test_a_word_that_one_of_them_lacks_is_noticed(word):
    assert disagreements(TABLE.replace(f'"{word}"', '"other-name"'), MANUAL) == ({"other-name"}, {word})

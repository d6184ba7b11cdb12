"""The header, the shared library and the manual page agree on what the C API is."""
import ctypes
import re

import pytest

from support import library, programs

pytestmark = pytest.mark.place("ganesha")
HEADER = programs.TOP / "lib/include/nfsrdma/nfsrdma.h"


@pytest.fixture(scope="module")
def declared():
    names = set(re.findall(r"\b(nfsrdma_\w+)\(", programs.run("cc", "-E", HEADER)))
    assert len(names) > 100
    return names


@pytest.mark.parametrize("compiler, language, standard", [
    ("cc", "c", "c99"), ("cc", "c", "c11"), ("c++", "c++", "c++11")])
def test_the_header_stands_alone_in_strict_modes(compiler, language, standard):
    source = f'#include "{HEADER}"\nint use(const struct nfsrdma_time* at) {{ return nfsrdma_set_deadline(at); }}\n'
    programs.run(compiler, "-x", language, f"-std={standard}", "-pedantic", "-Wall", "-Wextra", "-Werror",
                 "-fsyntax-only", "-", input=source)


def test_the_library_exports_the_headers_functions_with_versions_and_nothing_else(declared):
    symbols = [line.split()[1:] for line in
               programs.run("nm", "--dynamic", "--defined-only", programs.shared_library).splitlines()]
    versions = {name for kind, name in symbols if kind == "A"}
    exported = [(kind, *name.partition("@@")[::2]) for kind, name in symbols if kind != "A"]
    assert {name for _, name, _ in exported} == declared
    assert all(kind == "T" and version in versions for kind, _, version in exported)
    assert all(re.fullmatch(r"NFSRDMA_\d+\.\d+", version) for version in versions)


def test_the_manual_names_every_function_and_no_other(declared):
    page = (programs.TOP / "man/libnfsrdma.3.scd").read_text()
    assert set(re.findall(r"\*(nfsrdma_\w+)\*\(", page)) == declared


def test_the_headers_version_is_the_librarys():
    macros = programs.run("cc", "-E", "-dM", HEADER)
    parts = [re.search(rf"NFSRDMA_VERSION_{part} (\d+)", macros)[1] for part in ("MAJOR", "MINOR")]
    version = library.loaded().nfsrdma_version
    version.restype = ctypes.c_char_p
    assert version().decode().split(".")[:2] == parts

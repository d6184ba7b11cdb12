"""tests/abi/compare notices what would break a program, and nothing else."""
import os
import pathlib
import re
import subprocess

import pytest

TOP = pathlib.Path(__file__).resolve().parents[1]
HEADER = (TOP / "lib/include/nfsrdma/nfsrdma.h").read_text()
FSYNC = "int nfsrdma_fsync(nfsrdma_file* file);"


def compare(folder, *options, header=HEADER, hidden=(), version="NFSRDMA_0.1", soname="libnfsrdma.so.0"):
    """Runs it on a library that has the header's functions, against the baseline beside the folder."""
    names = set(re.findall(r"^\w.* (nfsrdma_\w+)\(", header, re.M)) - set(hidden)
    (folder / "nfsrdma.h").write_text(header)
    (folder / "library.s").write_text("".join(f".globl {name}\n{name}:\n" for name in names))
    (folder / "versions").write_text(version + " { nfsrdma_*; };")
    subprocess.run(["gcc", "-shared", "-nostdlib", "-o", "library.so", "library.s",
                    f"-Wl,-soname,{soname},--version-script=versions,-z,noexecstack"], cwd=folder, check=True,
                   timeout=120)
    files = {"NFSRDMA_ABI_HEADER": folder / "nfsrdma.h", "NFSRDMA_ABI_BASELINE": folder.parent / "baseline.abi"}
    return subprocess.run([TOP / "tests/abi/compare", *options, folder / "library.so"], env=os.environ | files,
                          capture_output=True, text=True, timeout=120)


def edited(old, new):
    assert HEADER.count(old) == 1
    return HEADER.replace(old, new)


@pytest.fixture(scope="module", autouse=True)
def baseline(tmp_path_factory):
    assert compare(tmp_path_factory.mktemp("renewal"), "--renew").returncode == 0


@pytest.mark.parametrize("change, named", [
    ({"header": edited("uint64_t name_max;", "uint64_t name_max, path_max;")}, "nfsrdma_space"),
    ({"header": edited("uint32_t uid;\n    uint32_t gid;", "uint32_t gid, uid;")}, "nfsrdma_attributes"),
    ({"header": edited("nfsrdma_ftruncate(nfsrdma_file* file, uint64_t", "nfsrdma_ftruncate(nfsrdma_file*, uint32_t")},
     "nfsrdma_ftruncate"),
    ({"header": edited(FSYNC, "int nfsrdma_fsync(nfsrdma_file* file, int flags);")}, "nfsrdma_fsync"),
    ({"header": edited("(*nfsrdma_callback)(int64_t", "(*nfsrdma_callback)(int")}, "nfsrdma_callback"),
    ({"header": edited("NFSRDMA_LOCK_WAIT 1", "NFSRDMA_LOCK_WAIT 2")}, "NFSRDMA_LOCK_WAIT"),
    ({"header": edited(FSYNC, "")}, "nfsrdma_fsync"),
    ({"hidden": ["nfsrdma_fsync"]}, "nfsrdma_fsync"),
    ({"version": "NFSRDMA_0.2"}, "NFSRDMA_0.1"),
    ({"soname": "libnfsrdma.so.1"}, "libnfsrdma.so.1"),
], ids=["grown structure", "swapped members", "narrower parameter", "new parameter", "callback", "constant",
        "removed function", "function not exported", "symbol version", "soname"])
def test_a_break_is_noticed(tmp_path, change, named):
    done = compare(tmp_path, **change)
    assert done.returncode == 1 and named in done.stdout and "the ABI has changed" in done.stderr


def test_the_same_abi_passes(tmp_path):
    done = compare(tmp_path, header="/* Every line has moved. */\n" + HEADER)
    assert (done.returncode, done.stdout) == (0, "The ABI is the baseline's.\n")


def test_an_added_function_passes(tmp_path):
    done = compare(tmp_path, header=edited(FSYNC, FSYNC + "\nint nfsrdma_fdatasync(nfsrdma_file* file);"))
    assert done.returncode == 0 and "--renew" in done.stdout


def test_the_baseline_has_no_path_and_no_private_type():
    text = (TOP / "tests/abi/libnfsrdma.abi").read_text()
    assert re.findall(r"='[^']*/[^']*'", text) == [] and "namespace-decl" not in text and "nfsrdma_space" in text

"""The drop-in's declarations and symbols are libnfs's, and `nfsrdma run` puts it in the real one's place."""
import os
import re
import shutil
import sys

import pytest

from support import libnfs, programs

pytest_plugins = ["support.libnfs"]
pytestmark = pytest.mark.place("ganesha")
SOURCES = programs.TOP / "compat/libnfs"
# Prints where each library that it is asked for came from.
LOADER = """import ctypes, sys
for name in sys.argv[1:]:
    ctypes.CDLL(name).nfs_init_context
print(*sorted({line.split()[-1] for line in open("/proc/self/maps") if "/libnfs.so" in line}))"""


def compiles(real, text):
    headers = "".join(f"#include <nfsc/libnfs{part}.h>\n" for part in ("", "-raw", "-raw-mount"))
    return programs.attempt(
        "g++", "-fsyntax-only", "-DHAVE_TLS", f"-DLIBNFS_SONAME={real.soname}", "-isystem", real.headers.parent,
        "-I", SOURCES, "-xc++", "-", input="#include <cstddef>\n#include <cstdint>\n#include <sys/time.h>\n"
        "#include <sys/socket.h>\n" + headers + text)


def exported(library):
    return {line.split()[-1] for line in programs.run("nm", "-D", "--defined-only", library).splitlines()}


def test_structures_and_constants_are_the_real_ones(real):
    text = re.sub(r"//.*", "", (SOURCES / "types.hpp").read_text())
    checks = []
    for name, body in re.findall(r"struct (\w+) \{(.*?)\}", text, re.S):
        checks.append(f"sizeof({name}) == sizeof(ours::{name})")
        for member in re.findall(r"(\w+)[,;]", body):
            checks.append(f"offsetof({name}, {member}) == offsetof(ours::{name}, {member})")
            checks.append(f"sizeof({name}::{member}) == sizeof(ours::{name}::{member})")
    for name, body in re.findall(r"enum (\w+) : unsigned \{(.*?)\}", text, re.S):
        if real.soname == 16 or not name.startswith("rpc_"):
            checks += [f"int({value}) == int(ours::{value})" for value in re.findall(r"\w+", body)]
    done = compiles(real, 'namespace ours {\n#include "types.hpp"\n}\n'
                    + "".join(f"static_assert({check});\n" for check in checks))
    assert len(checks) > 120 and done.returncode == 0, done.stderr


def test_signatures_are_the_real_ones(real):
    """C functions cannot be overloaded, so a declaration that differs from the real one is an error."""
    lacking = "enum rpc_sec {}; enum rpc_xprtsec {};\n" if real.soname < 16 else ""
    callbacks = "".join(re.findall(r"^using \w+_cb = .*\n", (SOURCES / "types.hpp").read_text(), re.M))
    done = compiles(real, lacking + callbacks + '#include "functions.hpp"\n')
    assert callbacks.count("\n") == 2 and done.returncode == 0, done.stderr
    other = f'#undef LIBNFS_SONAME\n#define LIBNFS_SONAME {13 if real.soname == 16 else 16}\n#include "functions.hpp"\n'
    assert "conflicting declaration of C function" in compiles(real, lacking + other).stderr


def test_everything_that_a_program_can_bind_is_there(real):
    def words(*headers):
        text = "".join(header.read_text(errors="replace") for header in headers)
        return set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", text, flags=re.S)))

    public = exported(real.library) & words(*real.headers.glob("*.h"))
    assert len(public) > 700 and public - exported(real.ours) == set()
    refused = set(re.findall(r"REFUSE\((\w+)", programs.run(SOURCES / "refusals")))
    assert refused & words(real.headers / "libnfs.h") == {"nfs_find_local_servers", "free_nfs_srvr_list"}
    assert [name for name in exported(real.ours) if name.startswith(("_Z", "nfsrdma"))] == []


def test_each_soname_is_redirected_even_by_its_path():
    real = programs.run(sys.executable, "-c", LOADER, "libnfs.so.13").strip()
    assert real.startswith("/usr/lib")
    loaded = libnfs.run("", sys.executable, "-c", LOADER, real, "libnfs.so.14", "libnfs.so.16.2.0").split()
    assert loaded == [f"{programs.build}/compat/libnfs/libnfs.so.{soname}" for soname in (13, 14, 16)]


@pytest.mark.parametrize("name", ["libnfs.so.17", "libnfs.so"])
def test_another_version_is_not_loaded(name):
    done = libnfs.attempt("", sys.executable, "-c", LOADER, name)
    assert done.returncode != 0 and f"asks for {name}, but only" in done.stderr


def test_the_program_replaces_the_command():
    done = libnfs.attempt("'vers=3,tcp'", "sh", "-c", 'echo "$NFSRDMA_OPTIONS" "$1"; exit 7', "-", "-o a\nb",
                          env={**os.environ, "NFSRDMA_OPTIONS": "soft"})
    assert (done.returncode, done.stdout, done.stderr) == (7, "soft,vers=3,tcp -o a\nb\n", "")


def test_what_cannot_be_redirected_is_not_run(tmp_path):
    def refusal(*arguments, **variables):
        done = programs.attempt(programs.command, "run", *arguments, env={**os.environ, **variables})
        assert done.stdout == "" and done.stderr.count("\n") == 1
        return f"{done.returncode} {done.stderr}"

    assert re.match("2 .*did you mean vers", refusal("-o", "verz=3", "--", "echo"))
    assert re.match("2 .*NFSRDMA_OPTIONS: .*use sys, krb5", refusal("--", "echo", NFSRDMA_OPTIONS="sec=krb4"))
    assert re.match(r'127 .*"no\\nsuch".*No such file', refusal("--", "no\nsuch"))
    assert re.match("126 .*Permission denied", refusal("--", "/etc/passwd"))
    static = shutil.which("busybox")
    assert re.match("126 .*linked statically", refusal("--", static, "echo"))
    script = tmp_path / "script"
    script.write_text(f"#! {static} sh\necho\n")
    script.chmod(0o755)
    assert re.match("126 .*busybox.*linked statically", refusal("--", script))
    privileged = shutil.copy("/bin/echo", tmp_path)
    os.chown(privileged, 65534, 65534)
    os.chmod(privileged, 0o4755)
    assert re.match("126 .*setuid", refusal("--", privileged))

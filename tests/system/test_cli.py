"""The nfsrdma command's operands, output and simple subcommands."""
import json
import os
import pathlib
import re
import signal
import subprocess

import pytest

from support import programs
from support.checks import MIB, assert_same, noise
from support.command import cli_fixture, records_in, snapshot, terminal  # noqa: F401

pytestmark = [pytest.mark.place("ganesha"), pytest.mark.only(version="3 4.2")]
once = pytest.mark.only(version="4.2")
COMPLETION = programs.TOP / "cli/completion.bash"
VERBS = ["bench", "cat", "cp", "df", "doctor", "du", "exports", "find", "ls", "mkdir", "mounts", "mv", "rm", "run",
         "selftest", "stat", "sync", "upgrade"]
ODD_NAMES = [b"new\nline", b"\x1b[2Jescape", b"not\xff\xc0\x80utf8", "é 名".encode(), b"q\"'\\%41?#", b"-n", b"[a,b]"]


def test_ls_sorts_hides_and_recurses(cli, server):
    server.sh("mkdir -p d/e .h; touch b a .dot d/e/f .h/g; ln -s d link")
    top = f"127.0.0.1:{server.export}"
    assert cli.lines("ls", cli.url()) == ["a", "b", "d", "link"]
    assert cli.lines("ls", "-a", top) == [".dot", ".h", "a", "b", "d", "link"]
    assert cli.lines("ls", "-R", top) == [
        f"{top}:", "a", "b", "d", "link", "", f"{top}/d:", "e", "", f"{top}/d/e:", "f"]
    assert cli.lines("ls", cli.url("link")) == ["e"]
    assert cli.lines("ls", "-d", cli.url("link"), cli.url("d/e/f")) == [f"{top}/link", f"{top}/d/e/f"]
    assert os.path.basename(server.export) in cli.lines("ls", "nfs://127.0.0.1/export")


@once
def test_a_long_listing_is_that_of_ls(cli, server):
    server.sh("mkdir -m 1777 d; truncate -s 1536K f; chown 12345:54321 f; chmod 6644 f; touch -d 2001-02-03 old;"
              "ln -s nowhere l; mkfifo p")
    for flags in ("-l", "-lh", "-n"):
        expected = programs.run("ls", flags, server.path, env={}).splitlines()[1:]
        assert [line.split() for line in cli.lines("ls", flags, cli.url())] == [line.split() for line in expected]


@once
def test_stat_tells_what_the_server_has(cli, server):
    server.sh("echo hello > f; chown 7:8 f; chmod 640 f; touch -d @1000000000.5 f; ln -s f l; mknod c c 1 3")
    file, link, device = cli.records("stat", cli.url("f"), cli.url("l"), cli.url("c"))
    real = os.stat(f"{server.path}/f")
    assert file == dict(
        path=f"{server.export}/f", name="f", type="file", mode="0640", nlink=1, uid=7, gid=8, size=6,
        bytes_used=real.st_blocks * 512, fileid=real.st_ino, atime=10**9, atime_nsec=5 * 10**8, mtime=10**9,
        mtime_nsec=5 * 10**8, ctime=real.st_ctime_ns // 10**9, ctime_nsec=real.st_ctime_ns % 10**9)
    assert (link["type"], link["target"]) == ("symlink", "f")
    assert (device["type"], device["rdev_major"], device["rdev_minor"]) == ("character", 1, 3)
    assert cli.records("stat", "-L", cli.url("l")) == [file] and file in cli.records("ls", cli.url())
    text = cli("stat", cli.url("f"), env={"TZ": "UTC"}).decode()
    assert "Mode: 0640 (-rw-r-----)" in text and "Modify: 2001-09-09 01:46:40.500000000 +0000" in text


@once
def test_odd_names_stay_text(cli, server):
    for name in ODD_NAMES:
        server.write(os.fsdecode(name), name)
    names = [bytes.fromhex(each["name_hex"]) if "name_hex" in each else each["name"].encode()
             for each in cli.records("ls", cli.url())]
    assert names == sorted(ODD_NAMES)
    assert cli("ls", cli.url()) == b"".join(name + b"\n" for name in names)
    assert cli("cat", *map(cli.url, names)) == b"".join(names)
    with terminal() as (screen, tty):
        cli("ls", cli.url(), stdout=tty)
        os.write(tty, b"\0")
        shown = b"".join(iter(lambda: os.read(screen, 1), b"\0")).decode().split("\r\n")
    assert {r"new\x0aline", r"\x1b[2Jescape", r"not\xff\xc0\x80utf8", "é 名", "q\"'\\x5c%41?#"} < set(shown)
    cli.fails("cat", cli.url("no\n\x1bsuch"), saying=r"/no\x0a\x1bsuch': No such file or directory")


@once
def test_operands_and_options_as_people_type_them(cli, server):
    server.write("f", b"plain")
    server.write("f ", b"blank")
    path = f"{server.export}/f"
    forms = [f"NFS://127.0.0.1:2049{path}", f" nfs://127.0.0.1/{path}\r", f"'127.0.0.1:{path}'",
             f"nfs://127.0.0.1{server.export}/.//%66?rsize=4k"]
    assert cli("cat", *forms, f"127.0.0.1:{path} ") == b"plain" * len(forms) + b"blank"
    command = [programs.command, "-o", "'VERS=4.1, hard'", "doctor", cli.url(), "--json"]
    last = records_in(subprocess.check_output(command, env={"NFSRDMA_OPTIONS": '"tcp,vers=3"'}, timeout=60))[-1]
    assert (last["proto"], last["vers"]) == ("tcp", "4.1")
    assert cli("cat", "-o", 'remoteports="127.0.0.1,127.0.0.1"', "-o", "'hard','ro'", cli.url("f")) == b"plain"
    done = cli.attempt("cat", "-o", "fsc", cli.url("f"), "nfs://127.0.0.1/export/missing")
    assert done.stderr.count(b"fsc") == 1


@once
def test_bad_usage_gets_one_line_and_status_2(cli):
    for saying, *arguments in [
            ("URL is required", "ls"), ("--colour", "ls", "--colour", cli.url()), ("nfs://", "cat", "/just/a/path"),
            ("rsize", "ls", "-o", "rsiz=1", cli.url()), ("krb5p", "ls", "-o", "sec=krb4", cli.url()),
            ("octal", "mkdir", "-m", "u=rwx", cli.url("d")), ("a source and a target", "cp", cli.url()),
            ("is on a server", "cp", "a", "./b:c"), ("--jobs", "rm", "-j0", cli.url("f")),
            ("--seconds", "bench", "-t", "nan", cli.url()), ("--size", "bench", "-b2M", "-s1M", cli.url()),
            ("--block-size", "bench", "-b", "big", cli.url())]:
        cli.fails(*arguments, saying=saying, status=2)
    assert "no command 'lss'" in programs.attempt(programs.command, "lss").stderr
    for arguments in ([], ["frobnicate"]):
        assert programs.attempt(programs.command, *arguments).returncode == 2


def test_cat_prints_every_byte_and_goes_on_after_a_failure(cli, server):
    sizes = [0, 1, MIB, 9 * MIB + 3]
    for size in sizes:
        server.write(str(size), noise(size))
    done = cli.attempt("cat", cli.url("missing"), cli.url(), *(cli.url(str(size)) for size in sizes))
    assert_same(done.stdout, b"".join(map(noise, sizes)))
    assert done.returncode == 1 and re.fullmatch(rb".*missing': No such file.*\n.*Is a directory\n", done.stderr)


def test_a_link_may_lead_out_of_its_folder(cli, server):
    server.sh(f"mkdir -p a/b b/c; echo right > b/f; echo wrong > a/b/f; ln -s ../b/f a/up; ln -s ../b/c a/c;"
              f"ln -s {server.export}/b/f a/absolute; ln -s loop a/loop")
    assert cli("cat", cli.url("a/up"), cli.url("a/absolute"), cli.url("a/c/../f")) == b"right\n" * 3
    cli.fails("cat", cli.url("a/loop"), saying="Too many levels of symbolic links")
    cli.fails("cat", cli.url("b/f/"), saying="Not a directory")


@once
def test_output_that_cannot_be_written_is_noticed(cli, server):
    server.write("f", noise(4 * MIB))
    with open("/dev/full", "wb") as full:
        for arguments in (["cat", cli.url("f")], ["ls", cli.url()], ["df", "--json", cli.url()], ["ls", "--help"]):
            cli.fails(*arguments, stdout=full, saying="cannot write the output: No space left on device")
    cli.fails("cat", cli.url("f"), preexec_fn=lambda: os.close(1), saying="Bad file descriptor")
    with cli.started("cat", cli.url("f"), stdout=subprocess.PIPE) as cat:
        assert cat.stdout.read(1)
        cat.stdout.close()
        assert (cat.wait(60), cat.stderr.read()) == (-signal.SIGPIPE, b"")


def test_mkdir(cli, server):
    cli.fails("mkdir", cli.url("a/b"), saying="No such file")
    cli("mkdir", "-p", "-m", "2770", cli.url("a/b/c/"), cli.url("a"), cli.url(), "127.0.0.1:/export")
    cli("mkdir", cli.url("private"), umask=0o077)
    server.sh("touch f; ln -s a link")
    cli("mkdir", "-p", cli.url("link"), cli.url("link/d/e"))
    cli.fails("mkdir", cli.url("a"), saying="File exists")
    cli.fails("mkdir", "-p", cli.url("f"), saying="File exists")
    cli.fails("mkdir", "-p", cli.url("f/g"), saying="Not a directory")
    modes = {name: mode for name, (mode, _) in snapshot(server.path).items() if mode[0] == "d"}
    assert modes == {"a/b/c": "drwxrws---", "private": "drwx------",
                     **dict.fromkeys(["a", "a/b", "a/d", "a/d/e"], "drwxr-xr-x")}


def test_rm_never_follows_a_link(cli, server):
    server.sh("mkdir -p kept doomed/a/b doomed/empty; touch kept/f f $(seq -f doomed/a/b/%g 60); ln -s kept link;"
              "ln -s ../../kept doomed/a/link")
    before = snapshot(server.path)
    cli.fails("rm", cli.url("doomed"), saying="use -r")
    cli.fails("rm", "-r", cli.url("link/"), saying="Not a directory")
    cli.fails("rm", "-r", cli.url("doomed/."), saying="ends in . or ..")
    cli.fails("rm", "-r", cli.url("doomed/a/.."), saying="ends in . or ..")
    cli.fails("rm", cli.url("missing"), saying="No such file")
    cli("rm", "-f", cli.url("missing"), cli.url("missing/too"))
    assert snapshot(server.path) == before
    cli("rm", "-r", cli.url("doomed/"), cli.url("link"), cli.url("f"))
    assert set(snapshot(server.path)) == {"kept", "kept/f"}


def test_rm_refuses_an_export_however_it_is_named(cli, server):
    server.sh("touch f")
    for url in ("nfs://127.0.0.1/export", "127.0.0.1://export/", cli.url("../../export")):
        cli.fails("rm", "-rf", url, saying="the root of an export")
    assert os.listdir(server.path) == ["f"]


@once
def test_rm_goes_on_past_what_it_may_not_remove(cli, server):
    server.sh("mkdir -p d/locked d/open; touch d/locked/f d/open/f; chown 7 d d/open")
    cli.fails("rm", "-r", "-o", "uid=7,gid=7", cli.url("d"), saying="d/locked/f': Permission denied")
    server.sh("mkdir d/locked/mine; touch d/locked/mine/f; chown 7 d/locked/mine")
    cli.fails("rm", "-r", "-o", "uid=7,gid=7", cli.url("d/locked/mine"), saying="mine': Permission denied")
    assert set(snapshot(server.path)) == {"d", "d/locked", "d/locked/f", "d/locked/mine", "d/locked/mine/f"}


def test_df_and_exports(cli, server):
    real = os.statvfs(server.path)
    [space] = cli.records("df", cli.url())
    assert (space["total_bytes"], space["total_files"]) == (real.f_blocks * real.f_frsize, real.f_files)
    assert 0 < space["available_bytes"] <= space["free_bytes"] <= space["total_bytes"]
    heading, row = (line.split() for line in cli.lines("df", cli.url()))
    assert (heading[0], int(row[0])) == ("1K-blocks", space["total_bytes"] // 1024)
    assert row[-1] == f"127.0.0.1:{server.export}"
    assert re.match(r" *[\d.]+[MGT] ", cli.lines("df", "-h", cli.url())[1])
    assert [each["path"] for each in cli.records("exports", cli.url())] == ["/export"]
    assert [line.split()[0] for line in cli.lines("exports", "127.0.0.1")] == ["/export"]


@once
def test_run_passes_arguments_on_as_they_are(cli):
    arguments = ["[a,b]", "++", "--", "-o", "", "ls", "--help"]
    for dashes in ([], ["--"]):
        assert cli.lines("run", *dashes, "printf", r"%s\n", *arguments) == arguments
    assert cli.attempt("run", "--", "sh", "-c", "exit 7").returncode == 7


def completions(*words, folder=None):
    script = '''source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); word=${@: -1}; previous=${@: -2:1}
        [[ $word == = ]] && word=''
        $(complete -p nfsrdma | cut -d' ' -f3) "$1" "$word" "$previous"; printf '%s\\n' "${COMPREPLY[@]}"'''
    return sorted(filter(None, programs.run("bash", "-c", script, COMPLETION, programs.command, *words,
                                            cwd=folder).splitlines()))


def test_bash_completes_commands_flags_options_and_files(tmp_path):
    (tmp_path / "two words").touch()
    assert completions("") == VERBS
    assert completions("-o", "vers", "=", "3", "d") == ["df", "doctor", "du"]
    assert completions("cp", "--p") == ["--preserve"] and "-l" in completions("ls", "-")
    assert completions("ls", "-o", "hard,pro") == ["hard,proto=", "hard,provider="]
    assert completions("ls", "-o", "hard,provider", "=", "v") == ["verbs"]
    assert completions("ls", "-o", "vers", "=") == ["3", "4", "4.0", "4.1", "4.2"]
    assert completions("cp", "t", folder=tmp_path) == ["two words"] and not completions("rm", "t", folder=tmp_path)
    assert "printf" in completions("run", "--", "print")


def test_the_manual_has_every_command_and_flag():
    manual = (programs.TOP / "man/nfsrdma.1.scd").read_text()
    for verb in VERBS:
        section = re.search(rf"^## {verb}\b.*?(?=^#)", manual, re.M | re.S)[0]
        flags = set(completions(verb, "--")) - {"--help", "--options"}
        assert {flag for flag in flags if f"*{flag}*" not in section} == set()


def test_it_is_installed_with_its_completion_and_uses_the_shared_library():
    installed = json.loads((programs.build / "meson-info/intro-installed.json").read_text())
    places = {pathlib.Path(source).name: pathlib.Path(place) for source, place in installed.items()}
    assert places["completion.bash"].match("bash-completion/completions/nfsrdma")
    assert places["nfsrdma"].match("bin/nfsrdma")
    assert "libnfsrdma.so" in programs.run("readelf", "-d", programs.command)

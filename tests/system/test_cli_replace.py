"""A file that nfsrdma cp replaces keeps all but its contents, so nobody gains or loses a right."""
import os
import pathlib
import signal
import subprocess

import pytest

from support import programs
from support.checks import MIB, noise
from support.command import cli_fixture  # noqa: F401

pytestmark = pytest.mark.only(fabric="tcp iwarp", version="3 4.2")
on_ganesha = pytest.mark.place("ganesha")
# The folder hands down an ACL that none of the files in it has.
OLD_FILES = """mkdir -p old/heirs new/heirs; cd old
    for name in plain acl masked denied tagged linked setuid heirs/plain; do
        echo 'old and longer' > $name; chown 7:8 $name; chmod 640 $name; echo new > ../new/$name
    done
    chmod 600 acl; setfacl -m u:1001:rw acl; setfacl -m u:1001:rw,m::r masked
    chmod 644 denied; setfacl -m u:1001:- denied; setfattr -n user.tag -v kept tagged
    ln linked other_name; chmod 4750 setuid; setfacl -d -m u:1002:rwx heirs"""
RIGHTS = "cd old; for name in $(find . -type f | sort); do getfacl -n $name; getfattr -d $name; stat -c %h $name; done"


@pytest.mark.parametrize("way", ["up", pytest.param("down", marks=on_ganesha)])
def test_it_keeps_its_owner_mode_acl_xattrs_and_links(cli, server, way):
    server.sh(OLD_FILES)
    before = server.sh(RIGHTS)
    cli("cp", "-rT", cli.url("new"), cli.url("old") if way == "up" else f"{server.path}/old")
    assert server.sh(RIGHTS) == before
    assert server.sh("find old -type f | xargs cat") == "new\n" * 9


def interrupt_a_copy(cli, target):
    with cli.started("cp", "/dev/stdin", target, stdin=subprocess.PIPE) as cp:
        cp.stdin.write(noise(2 * MIB))
        cp.stdin.flush()
        cp.send_signal(signal.SIGTERM)
        assert cp.wait(60) == -signal.SIGTERM


@pytest.mark.only(fabric="iwarp", version="4.2")
def test_where_the_server_shows_everything_it_is_whole_or_untouched(cli, server):
    server.sh("printf old > f; chown 7:8 f; setfattr -n user.tag -v kept f")
    interrupt_a_copy(cli, cli.url("f"))
    assert server.sh("ls -A; cat f") == "f\nold"


@on_ganesha
@pytest.mark.only(version="3")
def test_a_local_file_with_an_acl_is_replaced_at_once(cli, server):
    server.sh(OLD_FILES)
    for name in ("acl", "tagged", "heirs/plain"):
        with open(f"{server.path}/old/{name}") as reader:
            cli("cp", cli.url(f"new/{name}"), f"{server.path}/old/{name}")
            assert reader.read() == "old and longer\n"


def test_another_users_file_in_a_closed_folder_is_written_in_place(cli, server):
    server.sh("printf new > new; mkdir -m 755 closed; for name in f closed/f; do echo older > $name;"
              "chown 8:7 $name; chmod 660 $name; done")
    for name in ("f", "closed/f"):
        cli("cp", "-o", "uid=7,gid=7", cli.url("new"), cli.url(name))
        assert server.sh(f"stat -c '%u:%g %a' {name}; cat {name}") == "8:7 660\nnew"


@on_ganesha
def test_force_gives_the_group_no_right_that_was_the_acls(cli, server):
    server.sh("printf new > new; echo old | tee theirs ours > linked; chown 8:7 theirs; chown 7:7 ours linked;"
              "chmod 400 theirs ours linked; setfacl -m u:1001:r theirs ours; ln linked other_name")
    before = server.sh("getfacl -n ours")
    for name in ("theirs", "ours", "linked"):
        cli("cp", "-f", "-o", "uid=7,gid=7", cli.url("new"), cli.url(name))
    assert server.sh("stat -c %a theirs; cat theirs ours linked other_name") == "400\nnewnewnewold\n"
    assert server.sh("getfacl -n ours") == before


@on_ganesha
@pytest.mark.only(version="3")
def test_two_names_of_one_file_do_not_mix_their_sources(cli, server, tmp_path):
    sources = [noise(8 * MIB, seed) for seed in range(4)]
    for name, data in enumerate(sources):
        (tmp_path / str(name)).write_bytes(data)
    server.sh("touch 0; ln 0 1; ln 0 2; ln 0 3")
    cli("cp", "-rT", tmp_path, cli.url())
    assert sources.count(server.read("0")) == 1


@on_ganesha
@pytest.mark.only(version="3")
def test_a_private_file_is_private_while_it_is_copied_with_its_mode(cli, server, tmp_path):
    os.mkfifo(tmp_path / "secret", 0o600)
    server.sh("echo old > f; chmod 644 f")
    target = pathlib.Path(server.path, "f")
    with open(tmp_path / "secret", "r+b", buffering=0) as pipe, cli.started("cp", "-p", pipe.name, cli.url("f")):
        programs.eventually(lambda: target.stat().st_mode & 0o777 == 0o600)
        assert target.stat().st_size == 0

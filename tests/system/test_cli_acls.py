"""nfsrdma cp -p gives nobody a right that the source did not. Of the servers, only Linux's shows ACLs."""
import pytest

from support import programs
from support.command import cli_fixture  # noqa: F401

pytestmark = pytest.mark.only(fabric="tcp iwarp", version="3 4.2")
with_nfs4_acls = pytest.mark.only(fabric="iwarp", version="4.2")
SOURCES = """mkdir from; cd from; mkdir folder; mkfifo fifo; echo new | tee named masked denied plain > /dev/null
    chmod 600 named fifo; chmod 700 folder; chmod 660 masked plain; chmod 644 denied
    setfacl -m u:1001:rw named fifo; setfacl -m u:1001:rwx,d:u:1002:rx folder
    setfacl -m u:1001:r,m::r masked; setfacl -m u:1001:- denied"""
TARGETS = """mkdir to; cd to; mkdir folder; echo old | tee named plain > /dev/null; chmod 600 named plain
    setfacl -m u:1003:rw named plain; setfacl -m u:1003:rwx,d:u:1003:rwx folder; setfacl -m d:u:1003:rwx ."""
MODES = "stat -c '%n %a' *"
NARROWED = "denied 600\nfifo 600\nfolder 700\nmasked 640\nnamed 600\nplain 660\n"


def here(folder, script):
    return programs.run("sh", "-ec", f"cd {folder}; {script}")


def test_a_local_acl_that_cannot_be_carried_leaves_no_right_behind(cli, server, tmp_path):
    here(tmp_path, SOURCES)
    cli("cp", "-rp", "-o", "noacl", tmp_path / "from", cli.url("to"))
    assert server.sh(f"cd to; {MODES}; getfacl -s *") == NARROWED


@pytest.mark.only(fabric="iwarp", version="3")
@pytest.mark.parametrize("way", ["up", "down", "across"])
def test_posix_acls_are_carried_on_version_3(cli, server, tmp_path, way):
    def local(script):
        return here(tmp_path, script)

    at_source, source = (local, tmp_path / "from") if way == "up" else (server.sh, cli.url("from"))
    at_target, target = (local, tmp_path / "to") if way == "down" else (server.sh, cli.url("to"))
    at_source(f"{SOURCES}; chmod u+s named")
    at_target(TARGETS)
    cli("cp", "-rpT", source, target)
    assert at_target("cd to; getfacl -n . *") == at_source("cd from; getfacl -n . *")


@with_nfs4_acls
def test_a_servers_acl_that_cannot_be_carried_leaves_no_right_behind(cli, server, tmp_path):
    server.sh(SOURCES)
    here(tmp_path, TARGETS)
    cli("cp", "-rpT", cli.url("from"), tmp_path / "to")
    assert here(tmp_path / "to", f"{MODES}; getfacl -s . *") == NARROWED


@with_nfs4_acls
def test_a_server_loses_the_acls_of_its_targets(cli, server, tmp_path):
    here(tmp_path, SOURCES)
    server.sh(f"{TARGETS}; ln plain ../other_name")
    cli("cp", "-rpT", tmp_path / "from", cli.url("to"))
    assert server.sh(f"cd to; {MODES}; getfacl -as . * ../other_name") == NARROWED
    assert server.sh("getfacl -cd to/folder").split() == ["user::rwx", "group::---", "other::---"]
    assert "1003" not in server.sh("getfacl -Rn to")


@with_nfs4_acls
def test_an_acl_is_carried_between_two_urls(cli, server):
    server.sh(f"{SOURCES}; chmod u+s named")
    server.sh(TARGETS)
    cli("cp", "-rpT", cli.url("from"), cli.url("to"))
    # The server shows a masked entry with its effective rights.
    expected = server.sh("cd from; setfacl -m g::r masked; getfacl -n *")
    assert server.sh("cd to; getfacl -n *") == expected
    assert "1003" not in server.sh("getfacl -n to")


@pytest.mark.parametrize("way", ["up", "down"])
def test_a_plain_source_takes_the_acl_off_its_target(cli, server, tmp_path, way):
    script = """echo new > new; chmod 660 new; echo old > old; chmod 600 old; setfacl -m u:1001:rw old
        setfattr -n user.tag -v kept old"""
    server.sh(script)
    here(tmp_path, script)
    cli("cp", "-p", *((tmp_path / "new", cli.url("old")) if way == "up" else (cli.url("new"), tmp_path / "old")))
    look = server.sh if way == "up" else lambda command: here(tmp_path, command)
    assert look("stat -c %a old; getfacl -s old; cat old") == "660\nnew\n"
    if way == "down" or (cli.way.version == "4.2" and cli.way.fabric == "iwarp"):  # ganesha has no xattrs
        assert look("getfattr --only-values -n user.tag old") == "kept"


def test_without_p_the_rights_are_those_that_cp_gives(cli, server, tmp_path):
    here(tmp_path, f"{SOURCES}; cd ..; umask 22; cp -r from reference")
    cli("cp", "-r", tmp_path / "from", cli.url("to"), umask=0o22)
    look = f"{MODES}; getfacl -s *"
    assert server.sh(f"cd to; {look}") == here(tmp_path / "reference", look)

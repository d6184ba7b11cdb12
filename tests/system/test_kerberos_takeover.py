"""A Kerberos mount that changes its daemon."""
import os
from fcntl import F_WRLCK

import pytest

from support import locks, mounts, programs
from support.secure import ALICE

pytestmark = pytest.mark.only(version="4.2")


def options_of(mnt):
    return programs.run(programs.command, "mounts", mnt)


@pytest.mark.export("/exports/gss")
def test_a_users_locked_file_stays_though_whoever_named_her_tickets_has_ended(route, server):
    cache = f"FILE:/tmp/elsewhere-{os.getpid()}"
    ALICE.kinit(cache=cache)
    server.write("file", b"data")
    server.sh("chown alice file")
    with mounts.ours(route.source(server.export), route.options("sec=krb5p,allow_other"), True) as mnt:
        ALICE.run("cat", mnt / "file", KRB5CCNAME=cache)
        with ALICE.session() as alice:
            fd = alice(os.open, mnt / "file", os.O_RDWR | os.O_DIRECT)
            assert alice(locks.ofd, fd, F_WRLCK)
            for replace_daemon in (mounts.upgrade, mounts.crash):
                replace_daemon(mnt)
                assert alice(os.pread, fd, 9, 0) == b"data" and "sec=krb5p" in options_of(mnt)
            alice(os.close, fd)
    os.unlink(cache.removeprefix("FILE:"))


@pytest.mark.export("/exports/mixed")
def test_a_ticket_that_has_come_since_does_not_change_the_flavour(route, server, mount, monkeypatch, tmp_path):
    monkeypatch.setenv("KRB5CCNAME", str(tmp_path / "cache"))
    monkeypatch.setenv("KRB5_KTNAME", str(tmp_path / "none"))
    with mounts.ours(route.source(server.export), route.options("noallow_other"), True) as mnt:
        assert "sec=sys" in options_of(mnt)
        programs.run("kinit", "-k", "-t", ALICE.keytab, "alice")
        assert "sec=krb5," in options_of(mount("noallow_other"))
        mounts.crash(mnt)
        assert os.listdir(mnt) == []
        programs.eventually(lambda: "sec=sys" in options_of(mnt))

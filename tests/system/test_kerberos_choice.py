"""Which flavour is chosen, and what is said when none will do."""
import errno
import itertools
import os
import re
import time

import pytest

from support import library, mounts, programs, secure, servers
from support.checks import fails_with
from support.command import records_in
from support.secure import ALICE, CAROL, alice_fixture  # noqa: F401

pytestmark = [pytest.mark.export("/exports/gss"), pytest.mark.only(version="3 4.0 4.2")]
ALLOWED = {"/export": ["sys"], "/exports/gss": secure.FLAVOURS, "/exports/krb5p": ["krb5p"],
           "/exports/mixed": ["krb5", "sys"], "/exports/outer/inner": ["krb5i"]}
# An export, the list that the client is given, and the one of those that Linux's server prefers.
CHOICES = [("/export", "", "sys"), ("/export", "krb5:sys", "sys"), ("/exports/gss", "", "krb5"),
           ("/exports/gss", "sys:krb5p:krb5i", "krb5i"), ("/exports/krb5p", "", "krb5p"),
           ("/exports/krb5p", "krb5:krb5p", "krb5p"), ("/exports/mixed", "", "krb5"),
           ("/exports/mixed", "sys:krb5", "krb5"), ("/exports/mixed", "krb5p:sys", "sys"),
           ("/exports/outer/inner", "", "krb5i")]


def option(flavours):
    return flavours and f"sec={flavours}"


@pytest.mark.parametrize("export, flavours", [choice[:2] for choice in CHOICES])
@pytest.mark.place("ganesha")
def test_the_choice_suits_both_sides_and_is_used(as_alice, machine, export, flavours):
    folder = servers.Folder(machine, f"choice-{os.getpid()}", export)
    try:
        with as_alice(option(flavours), folder.export) as client:
            chosen = client.setting("sec")
            client.put("file", b"")
        assert chosen in ALLOWED[export] and (not flavours or chosen in flavours.split(":"))
        assert folder.sh("stat -c %U file") == ("root\n" if chosen == "sys" else "alice\n")
    finally:
        folder.remove()


@pytest.mark.place("guest")
@pytest.mark.short("rxe-v3", "rxe-v4.2")
def test_the_choice_is_that_of_the_kernels_client(route, as_alice):
    """On NFSv4 a client keeps its first guess if the server takes it: the list's first, or on 4.0 krb5p."""
    ours, kernels = {}, {}
    for export, flavours, _ in CHOICES:
        with secure.kernels_mount(route, export, option(flavours)) as mnt:
            [kernels[export, flavours]] = [word[4:] for word in mounts.table_entry(mnt)[2] if word.startswith("sec=")]
        with as_alice(option(flavours), export) as client:
            ours[export, flavours] = client.setting("sec")
    preferred = {(export, flavours): chosen for export, flavours, chosen in CHOICES}
    guesses = {} if route.version == "3" else {("/exports/mixed", "sys:krb5"): "sys"}
    if route.version == "4.0":
        guesses["/exports/gss", ""] = "krb5p"
    assert kernels == preferred | guesses
    assert ours == kernels


@pytest.mark.export("/exports/mixed")
@pytest.mark.short("rxe-v3", "rxe-v4.2")
def test_without_a_ticket_sys_is_chosen_only_if_the_list_has_it(route, server):
    def choice(flavours):
        with library.Client(route.source(server.export), route.options(option(flavours))) as client:
            client.put("file", b"")
            return client.setting("sec")
    library.loaded()
    assert [CAROL.does(lambda: choice(flavours)) for flavours in ("", "krb5:sys")] == ["sys", "sys"]
    with fails_with(errno.EACCES, "no Kerberos ticket"):
        CAROL.does(lambda: choice("krb5:krb5i"))


@pytest.mark.short("rxe-v3", "rxe-v4.2")
@pytest.mark.parametrize("export, flavours", [
    ("/export", "krb5p"), ("/exports/gss", "sys"), ("/exports/krb5p", "sys:krb5:krb5i"), ("/exports/mixed", "krb5i")])
def test_the_list_is_never_left(as_alice, export, flavours):
    with pytest.raises(PermissionError) as refusal:
        as_alice(f"sec={flavours}", export)
    lists = re.findall(r"sec=(\w+(?::\w+)*)", refusal.value.strerror)
    assert set(ALLOWED[export]) in [set(each.split(":")) for each in lists], refusal.value


@pytest.mark.export("/exports/outer/inner")
@pytest.mark.only(version="4.0 4.2")
@pytest.mark.parametrize("flavours", ["", "sys:krb5i"])
def test_a_nested_export_gets_its_own_flavour(mount, as_alice, server, flavours):
    inner = server.export.removeprefix("/exports/outer/")
    mnt, client = mount(option(flavours), "/exports/outer"), as_alice(option(flavours), "/exports/outer")
    client.put(f"{inner}/library", b"data")
    ALICE.does(lambda: (mnt / inner / "mount").write_bytes((mnt / inner / "library").read_bytes()))
    assert server.sh("stat -c %U library mount; cat mount") == "alice\nalice\ndata"
    with fails_with(errno.EACCES):
        CAROL.does((mnt / inner / "mount").read_bytes)
    # Without a list, the outer export may get krb5i too.
    assert not flavours or "inner" in CAROL.does(lambda: os.listdir(mnt))


@pytest.mark.export("/exports/outer/inner")
@pytest.mark.only(version="4.0 4.2")
def test_a_nested_export_outside_the_list_is_refused(as_alice, server):
    server.write("file", b"data")
    client = as_alice("sec=sys:krb5p", "/exports/outer")
    with pytest.raises(PermissionError):
        client.get(server.export.removeprefix("/exports/outer/") + "/file")
    assert client.stat(".").mode == 0o41777


def stage(cause):
    """Gives the source and the options that have this fault."""
    if cause == "expired":
        expiry = ALICE.kinit(1)
        programs.eventually(lambda: time.monotonic() > expiry)
    elif cause != "no ticket":
        ALICE.kinit()
    if cause == "skew":
        secure.shift_clock(ALICE.cache, 900)
    host = "stranger" if cause == "unknown principal" else "server"
    export = "krb5p" if cause == "flavour" else "gss"
    more = ",spn=nfs/other.lab.test" * (cause == "wrong principal")
    return f"{host}.lab.test:/exports/{export}", f"sec=krb5,ccache={ALICE.cache}{more}"


def diagnosis(source, options):
    done = programs.attempt(programs.command, "doctor", "--json", "-o", options, source)
    return done.returncode, {each["check"]: each for each in records_in(done.stdout.encode())}


@pytest.mark.only(version="3 4.2")
@pytest.mark.parametrize("cause, code, words, remedy", [
    ("no ticket", errno.EACCES, "no Kerberos ticket", "kinit"), ("expired", errno.EKEYEXPIRED, "expired", "kinit"),
    ("skew", None, "clock", ""), ("unknown principal", None, "principal", ""),
    ("wrong principal", None, "principal", ""), ("flavour", None, "sec=krb5p", "sec=krb5p")])
def test_each_usual_cause_is_named_by_the_error_and_by_doctor(route, cause, code, words, remedy):
    source, options = stage(cause)
    with pytest.raises(OSError) as refusal:
        library.Client(source, route.options(options)).close()
    assert words in refusal.value.strerror and code in (None, refusal.value.errno), refusal.value
    status, findings = diagnosis(source, route.options(options))
    found = findings["security"]
    assert (status, found["status"]) == (1, "failed") and words in found["detail"] + found["remedy"], found
    assert found["remedy"] and remedy in found["remedy"], found


@pytest.mark.only(version="3 4.2")
def test_doctor_finds_nothing_wrong_with_a_good_ticket(route):
    source, options = stage("none")
    status, findings = diagnosis(source, route.options(options))
    assert status == 0 and findings["security"]["status"] == "ok" and "krb5" in findings["security"]["detail"]


@pytest.mark.only(version="4.2")
@pytest.mark.place("ganesha")
def test_a_broken_cache_does_not_make_a_user_the_machine(as_alice):
    ALICE.cache.write_bytes(b"not a cache")
    with fails_with(errno.EACCES, "cannot read the Kerberos tickets in"):
        as_alice("sec=krb5")


@pytest.mark.only(version="3")
@pytest.mark.place("ganesha")
def test_a_cache_that_goes_with_its_ticket_does_not_make_a_user_the_machine(as_alice, server):
    def is_refused():
        try:
            client.put(f"file{next(serial)}", b"")
        except OSError as error:
            return error.errno == errno.EACCES

    serial = itertools.count()
    ALICE.kinit(seconds=4)
    client = as_alice("sec=krb5")
    ALICE.cache.unlink()
    programs.eventually(is_refused, 20)
    assert "root" not in server.sh("find . -type f -printf '%u\\n'").split()

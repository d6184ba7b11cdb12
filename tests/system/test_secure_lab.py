"""The kernel's client shows that the lab's secure exports demand what the other tests take them to."""
import pytest

from support import mounts, secure
from support.checks import MIB, assert_same, noise

pytestmark = pytest.mark.place("guest")


def round_trip(route, server, options):
    with secure.kernels_mount(route, server.export, options) as mnt:
        server.write("in", noise(MIB + 1))
        (mnt / "out").write_bytes((mnt / "in").read_bytes())
        assert options in mounts.table_entry(mnt)[2]
    assert_same(server.read("out"), noise(MIB + 1))


def assert_refused(route, server, options):
    with pytest.raises(AssertionError, match="denied|not permitted"):
        round_trip(route, server, options)


@pytest.mark.export("/exports/krb5p")
@pytest.mark.only(fabric="rxe", version="3 4.2")
def test_kerberos_is_demanded(route, server):
    round_trip(route, server, "sec=krb5p")
    assert_refused(route, server, "sec=sys")


@pytest.mark.export("/exports/tls")
@pytest.mark.only(fabric="tcp", version="3 4.2")
def test_tls_is_demanded(route, server):
    round_trip(route, server, "xprtsec=tls")
    assert_refused(route, server, "xprtsec=none")


@pytest.mark.export("/exports/mtls")
@pytest.mark.only(fabric="tcp", version="3 4.2")
def test_a_clients_certificate_is_demanded(route, server):
    round_trip(route, server, "xprtsec=mtls")
    assert_refused(route, server, "xprtsec=tls")


@pytest.mark.long
@pytest.mark.export("/exports/tls")
@pytest.mark.only(fabric="tcp", version="4.2")
@pytest.mark.parametrize("name", ["untrusted-server", "misnamed-server", "expired-server"])
def test_a_bad_certificate_is_served(route, server, name):
    with secure.serving(name):
        assert_refused(route, server, "xprtsec=tls")

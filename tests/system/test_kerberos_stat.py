"""nfsrdma-stat's why, while the KDC is silent."""
import os

import pytest

from support import events, programs, secure
from support.events import verdict_now, watching_why
from support.secure import ALICE

pytestmark = [pytest.mark.export("/exports/gss"), pytest.mark.only(version="3 4.2")]


def test_a_wait_for_the_kdc_is_not_blamed_on_the_network(mount, route):
    mnt = mount("sec=krb5")
    ALICE.kinit()
    with ALICE.session() as alice, watching_why(mnt) as afterwards, events.recording(mnt, "rpc_*") as seen:
        with secure.silent_kdc():
            making = alice.start(os.mkdir, mnt / "folder")
            programs.eventually(secure.kdc_has_a_request_waiting)
            meanwhile = verdict_now(mnt, lambda each: each["waiting"], seconds=1)
        making.get(120)
    for verdict in (meanwhile, afterwards):
        assert verdict["bottleneck"] == "ticket" and "KDC" in verdict["advice"], verdict
    assert afterwards["nanoseconds"]["ticket"] > 1e9 > afterwards["nanoseconds"]["connection"]
    assert seen.named("rpc_ticket") or route.version != "3"  # NFSv4 waits before it makes the call

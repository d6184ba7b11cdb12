"""Named to run last, after everything that could upset the guest's kernel."""
import re

import pytest


@pytest.mark.place("guest", "host")
def test_the_guests_log_is_clean(machine):
    since_boot = machine.sh("dmesg --level=emerg,alert,crit,err,warn --notime").splitlines()
    # The server's own notices of being restarted, which tests do, and of a slow emulator. Pinning memory gives
    # EINTR only to a process that is being killed, which tests do too.
    expected = re.compile("last server has exited|NFSD: Using|hrtimer: interrupt took|clocksource|"
                          "rxe_reg_user_mr: returned err = -4$")
    assert [line for line in since_boot if not expected.search(line)] == []

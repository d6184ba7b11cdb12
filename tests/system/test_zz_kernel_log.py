"""Named to run last, after everything that could upset the guest's kernel."""
import re

import pytest

# The server's own notices of being restarted, which tests do, and of a slow emulator. Pinning memory gives
# EINTR only to a process that is being killed, which tests do too.
EXPECTED = re.compile("last server has exited|NFSD: Using|hrtimer: interrupt took|clocksource|"
                      "rxe_reg_user_mr: returned err = -4$")
# The kernel frees a killed process's objects newest first. So it tries regions that windows still cover, and the
# server meets freed windows on a live connection. From a client that ends by itself, both would be faults.
AFTER_A_KILL = re.compile(r"rxe_dereg_mr: +(returned err = -22|\d+ callbacks suppressed)$|"
                          "make_send_cqe: non-flush error status = 10$")
KILLS_A_BUSY_DAEMON = re.compile("test_takeover.py::.*crash")


@pytest.mark.place("guest", "host")
def test_the_guests_log_is_clean(machine):
    test, complaints = "before any test", []
    for line in machine.sh("dmesg --level=emerg,alert,crit,err,warn --notime").splitlines():
        if line.startswith("test: "):
            test = line
        elif not EXPECTED.search(line) and not (KILLS_A_BUSY_DAEMON.search(test) and AFTER_A_KILL.search(line)):
            complaints.append(f"{test}: {line}")
    assert not complaints, "\n".join(complaints)

"""What the kernel's server holds for its NFSv4 clients. For tests that run in the guest."""
import contextlib
import pathlib
import re

import pytest

CLIENTS = pathlib.Path("/proc/fs/nfsd/clients")
LEASE = 10


def live_states(client):
    """NFS 4.0 keeps an owner's last closed open, for a repeat of the CLOSE."""
    return [line for line in (client / "states").read_text().splitlines() if "type: open, access: --" not in line]


def our_clients():
    """Without the empty record that an NFS 4.0 client leaves for a lease, having no way to end it."""
    found = []
    for folder in CLIENTS.iterdir():
        with contextlib.suppress(OSError):
            info = (folder / "info").read_text()
            if 'name: "nfsrdma ' in info and ("minor version: 0" not in info or live_states(folder)):
                found.append(folder)
    return found


def states(kind):
    """The access of each open, lock or deleg that our one client holds."""
    clients = our_clients()
    assert len(clients) <= 1
    lines = [line for client in clients for line in live_states(client) if f"type: {kind}," in line]
    return sorted(match[1] if (match := re.search(r"access: ([rw-]+)", line)) else "" for line in lines)


def callback_state():
    [client] = our_clients()
    return re.search(r"callback state: (\w+)", (client / "info").read_text())[1]


@pytest.fixture(autouse=True)
def former_clients_fixture(pytestconfig):
    """The server keeps the state of one that was killed until someone else wants it."""
    for client in our_clients() if pytestconfig.getoption("--place") == "guest" else []:
        with contextlib.suppress(OSError):
            (client / "ctl").write_text("expire\n")


def expire_our_client():
    [client] = our_clients()
    (client / "ctl").write_text("expire\n")


def transfers():
    """How many READs and WRITEs it has run: by NFSv3, as a data server of pNFS, and by NFSv4."""
    rows = {line.split()[0]: line.split()[2:] for line in pathlib.Path("/proc/net/rpc/nfsd").read_text().splitlines()}
    return [int(rows[name][number]) for name, numbers in (("proc3", (6, 7)), ("proc4ops", (25, 38)))
            for number in numbers]


@contextlib.contextmanager
def carrying_data_as(role):
    """In the block it both reads and writes, and only as a "data server" or only as a "metadata server"."""
    before = transfers()
    yield
    grown = [after > former for after, former in zip(transfers(), before)]
    assert grown == [role == "data server"] * 2 + [role == "metadata server"] * 2


@contextlib.contextmanager
def layouts_with(parameter, value):
    """One of those that tests/lab/prepare has given the server."""
    setting = pathlib.Path("/sys/module/nfsd/parameters", parameter)
    usual = setting.read_text()
    setting.write_text(str(value))
    try:
        yield
    finally:
        setting.write_text(usual)

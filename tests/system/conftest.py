"""Runs each test on every fabric and NFS version that its place offers."""
import contextlib
import itertools
import os
import pathlib
import signal

import pytest

from support import events, library, mounts, programs, secure, servers

serial = itertools.count()
audit_report = pytest.StashKey[str]()
LONG_ON_IO_URING = ("test_appends", "test_caching", "test_ending", "test_locks", "test_mount", "test_permissions",
                    "test_replacement", "test_system_calls", "test_write_errors", "test_zz_kernel_log")
# The other modules run on NFS 4.0 only with --nfs40.
ALWAYS_ON_4_0 = {"rxe": ("test_nfs4", "test_nfs4_state", "test_nfs40", "test_referrals"),
                 "tcp": ("test_library", "test_locks", "test_mount", "test_nfs4", "test_nfs40", "test_takeover",
                         "test_threads")}
IN_GUESTS_OF_THEIR_OWN = ("test_io_uring", "test_pnfs_witness", "test_ganesha_rdma")
ON_GANESHA_RDMA = ("test_cli_selftest", "test_faults", "test_ganesha_rdma", "test_sweep")
IN_THE_SECURE_LAB = ("test_kerberos", "test_tls", "test_secure_lab")
# These are slow, and each has a short run on another version, fabric or size.
LONG_REPEATS = ("test_it_passes_fsspecs_suite[iwarp-v3-", "test_an_idle_lock_is_held_for_three_leases[rxe-v4.0]",
                "test_a_client_stopped_for_two_leases_resumes[rxe-v4.0]",
                "test_every_length_near_the_inline_threshold[siw-v3-4096]",
                "test_every_length_near_the_inline_threshold[rxe-v3-4096]")
ON_EACH_ADAPTER = ("test_faults", "test_sweep", "test_zz_kernel_log")


def pytest_addoption(parser):
    parser.addoption("--place", required=True, choices=servers.FABRICS)
    parser.addoption("--long", action="store_true", help="run the long tests instead of the others")
    parser.addoption("--route", default="",
                     help="run only the tests whose route has this in its name; those with none count as rxe-v4.2")
    parser.addoption("--io-uring", action="store_true", help="run the tests of that option, in the newest guest")
    parser.addoption("--nfs40", action="store_true", help="run on NFS 4.0 all that can")
    parser.addoption("--takeover", action="store_true", help="change a busy mount's daemon hundreds of times")
    parser.addoption("--secure", action="store_true", help="run the tests of Kerberos and TLS, in a place with both")
    parser.addoption("--ganesha-rdma", metavar="FOLDER", help="make that nfs-ganesha the guest's server")
    parser.addoption("--build", required=True, help="Meson's build folder")


def pytest_configure(config):
    programs.locate(config.getoption("--build"))
    servers.common_options = "io_uring," * config.getoption("--io-uring")
    os.umask(0o022)
    servers.ganesha_in_guest = config.getoption("--ganesha-rdma")
    if config.getoption("--secure"):
        assert secure.REALM.exists(), "this is not the secure lab: use tests/system/run"
        servers.use_secure_lab()
    # A shell's background job and nohup ignore these, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    # A sanitizer's runtime is for the library in this process. Our programs bring their own.
    if not os.environ.get("NFSRDMA_ADAPTER"):
        os.environ.pop("LD_PRELOAD", None)


def pytest_ignore_collect(collection_path):
    """Reading the other modules would take the guest ten seconds."""
    name = collection_path.name
    if servers.is_secure and name.startswith("test_") and not name.startswith((*IN_THE_SECURE_LAB, "test_zz")):
        return True


def is_long(route, routes, test):
    """The lab is slow, so the runs there that add the least are long ones."""
    module = test.module.__name__
    if servers.is_secure:
        mark = test.get_closest_marker("short")
        is_short = str(route) in mark.args if mark else route == max(routes, key=lambda each: each.version)
        return test.config.getoption("--place") == "guest" and not is_short
    if route.fabric == "tcp" or route.version == "4.0":
        return False
    if route.version == "4.1" and servers.Route(route.fabric, "4.2") in routes:
        return route.fabric != "rxe" or "nfs4" not in module
    # Nothing in it depends on the server, and nfs-ganesha runs it.
    if module == "test_contained_callers":
        return True
    # Their subjects lie above the protocol, and 4.2 runs them.
    if route == servers.Route("rxe", "3") and servers.Route("rxe", "4.2") in routes and module in (
            "test_appends", "test_benchmark", "test_caching", "test_cli_sync", "test_cli_trees", "test_permissions",
            "test_replacement", "test_system_calls", "test_users", "test_write_errors"):
        return True
    if module == "test_sweep" and route == servers.Route("siw", "4.2"):
        return True
    # Their subjects lie above the provider, and rxe runs them.
    if module not in ("test_library", "test_locks", "test_mount") or test.get_closest_marker("only"):
        return False
    return route.fabric == "siw" or route == servers.Route("iwarp", "3")


def pytest_generate_tests(metafunc):
    if "route" not in metafunc.fixturenames:
        return
    routes = servers.routes(metafunc.config.getoption("--place"))
    for mark in metafunc.definition.iter_markers("only"):
        for field, wanted in mark.kwargs.items():
            # What holds on the versions before and after 4.0 holds there too.
            more = ["4.0"] if wanted == "3 4.2" and metafunc.config.getoption("--nfs40") else []
            routes = [route for route in routes if getattr(route, field) in wanted.split() + more]
    if metafunc.config.getoption("--nfs40"):
        routes = [route for route in routes if route.version == "4.0"]
    elif not metafunc.config.getoption("--ganesha-rdma") and not servers.is_secure:
        routes = [route for route in routes
                  if route.version != "4.0" or metafunc.module.__name__ in ALWAYS_ON_4_0.get(route.fabric, ())]
    if metafunc.definition.get_closest_marker("not_on_4_0"):
        routes = [route for route in routes if route.version != "4.0"]
    if metafunc.definition.get_closest_marker("locks"):
        routes = [route for route in routes if route.has_locks]
    cases = [pytest.param(route, marks=[pytest.mark.long] if is_long(route, routes, metafunc.definition) else [])
             for route in routes]
    # A test that belongs to another place is left out below. It is never skipped.
    metafunc.parametrize("route", cases or [None], ids=str)


def belongs_on_io_uring(item, route, wants_long):
    if wants_long:
        if item.get_closest_marker("long") or (item.module.__name__ == "test_appends" and "O_DIRECT" in item.name):
            return False  # direct appends are refused
        return item.module.__name__ in LONG_ON_IO_URING and route == servers.Route("rxe", "4.2")
    is_wanted = item.module.__name__ in ("test_io_uring", "test_pnfs_witness")
    return is_wanted and route.fabric == "rxe" and route.version in ("3", "4.2")


def belongs_on_ganesha_rdma(item, route):
    """It sends no private data and has no counters. On siw it refuses the kernel's client too."""
    if any(part in item.name for part in ("-4096", "moves_the_data_by_rdma", "different_kinds_of_device")):
        return False
    return item.module.__name__ in ON_GANESHA_RDMA and route.fabric == "rxe"


def pytest_collection_modifyitems(config, items):
    def belongs(item):
        mark = item.get_closest_marker("place")
        if mark and config.getoption("--place") not in mark.args:
            return False
        route = item.callspec.params["route"] if "route" in item.fixturenames else servers.Route("rxe", "4.2")
        if route is None:
            return False
        if servers.is_secure and item.module.__name__ == "test_zz_kernel_log":
            return True
        if config.getoption("--route") not in str(route):
            return False
        if item.module.__name__.startswith(IN_THE_SECURE_LAB) != servers.is_secure:
            return False
        if config.getoption("--nfs40") and route.version != "4.0":
            return False
        if config.getoption("--ganesha-rdma"):
            return belongs_on_ganesha_rdma(item, route)
        if os.environ.get("NFSRDMA_ADAPTER"):
            return item.module.__name__ in ON_EACH_ADAPTER and route == servers.Route("rxe", "4.2")
        if config.getoption("--io-uring"):
            return belongs_on_io_uring(item, route, config.getoption("--long"))
        is_long_one = bool(item.get_closest_marker("long")) or item.name.startswith(LONG_REPEATS)
        return is_long_one == config.getoption("--long") and item.module.__name__ not in IN_GUESTS_OF_THEIR_OWN

    items[:] = filter(belongs, items)


def pytest_terminal_summary(terminalreporter, config):
    if audit_report in config.stash:
        terminalreporter.write_line("audit: " + config.stash[audit_report])


@pytest.fixture(scope="session", autouse=True)
def audit(pytestconfig):
    """Watches every client of the run. Lost records are only reported, since they depend on the machine's load."""
    with events.auditing() as findings:
        yield
    pytestconfig.stash[audit_report] = (findings.text + findings.errors).strip()
    assert findings.offences == 0, findings.text
    # The few clients of a chosen test may all end before the audit finds them.
    if pytestconfig.getoption("--place") != "ganesha" and not pytestconfig.getoption("-k") and not servers.is_secure:
        assert findings.calls > 0, "the audit saw no RDMA call"


@pytest.fixture(scope="session")
def machine(request):
    found = servers.machine(request.config.getoption("--place"))
    if servers.ganesha_in_guest:
        servers.restart(found)
    return found


@pytest.fixture(autouse=True)
def heading_in_the_guests_log(request):
    """It tells test_zz_kernel_log whose doing the next lines are."""
    if request.config.getoption("--place") == "guest":
        pathlib.Path("/dev/kmsg").write_text(f"<4>test: {request.node.nodeid[:200]}\n")


@pytest.fixture(autouse=True)
def no_tickets():
    if servers.is_secure:
        secure.forget_tickets()


@pytest.fixture
def server(request, machine):
    """An empty folder in the main export, or in the one that the test's mark names, seen from the server's side."""
    mark = request.node.get_closest_marker("export")
    folder = servers.Folder(machine, f"t{os.getpid()}-{next(serial)}", *(mark.args if mark else ()))
    yield folder
    folder.remove()


@pytest.fixture
def connect(route, server):
    with contextlib.ExitStack() as stack:
        def to_export(options="", path=None):
            return stack.enter_context(library.Client(route.source(path or server.export), route.options(options)))
        yield to_export


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def mountpoint():
    with mounts.folder() as path:
        yield str(path)


@pytest.fixture
def mount(route, server):
    with contextlib.ExitStack() as stack:
        def of_export(options="", path=None):
            return stack.enter_context(mounts.ours(route.source(path or server.export), route.options(options)))
        yield of_export


@pytest.fixture
def mnt(mount):
    return mount()


@pytest.fixture
def kernel_mnt(route, server):
    with mounts.kernels(route.source(server.export), f"vers={route.version}") as path:
        yield path

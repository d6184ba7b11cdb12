"""What a killed program had asked for is withdrawn, or else is done before anything that follows it."""
import concurrent.futures
import fcntl
import os
import signal
import time

import pytest

from support import locks, mounts, programs
from support.checks import descriptor
from support.rdma_relay import relay_fixture  # noqa: F401
from support.relay import THROUGH_LINK, link_fixture  # noqa: F401

pytestmark = THROUGH_LINK
OPEN_FILES = "os.chdir(mnt); os.stat('other'); fd = os.open('file', os.O_RDWR | os.O_DIRECT)"
CHANGES = {
    "unlink": "os.unlink('file')",
    "truncate": "os.ftruncate(fd, 0)",
    "O_TRUNC": "os.open('file', os.O_WRONLY | os.O_TRUNC)",
    "rename": "os.rename('other', 'file')",
    "chmod": "os.chmod('file', 0)",
    "mkdir": "os.mkdir('dir')",
    "write": "os.pwrite(fd, b'XXX', 0)",
}
# Long enough for what should not happen to show.
A_WHILE = 0.5


def kill_while_waiting(program):
    programs.eventually(lambda: programs.is_waiting_for_mount(program))
    program.kill()
    assert program.wait(30) == -signal.SIGKILL


def test_a_change_that_was_not_sent_never_runs(link, mount, server):
    server.sh("printf old > file; printf other > other")
    # A delegation that cannot be recalled would hold up each change on the server for a lease.
    mnt = mount(f"port={link.port},actimeo=600,nobackchannel")
    describe = "stat -c '%n %a' *; cat file"
    for name, change in CHANGES.items():
        # The kernel must know the names, or it would never get beyond looking them up.
        assert not (mnt / "dir").exists()
        with programs.paused_script(OPEN_FILES, change, mnt=str(mnt)) as program:
            link.go_down()
            program.resume()
            kill_while_waiting(program)
        server.write("file", name.encode())
        expected = server.sh(describe)
        link.come_back()
        assert (mnt / "file").read_text() == name and os.listdir(mnt)
        assert server.sh(describe) == expected, name


@pytest.mark.place("ganesha")
@pytest.mark.parametrize("change, procedure", [
    ("os.unlink('other')", "REMOVE"), ("os.truncate('other', 0)", "SETATTR"), ("os.rename('other', 'gone')", "RENAME")])
def test_a_change_that_was_sent_comes_before_the_next(relay, server, change, procedure):
    server.sh("printf old > file; printf other > other")
    mnt = relay.mount("actimeo=600")
    with programs.paused_script(OPEN_FILES, change, mnt=str(mnt)) as program:
        relay.hold(procedure=procedure, count=1)
        program.resume()
        relay.wait_for(lambda statistics: statistics.held)
        kill_while_waiting(program)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        writing = pool.submit((mnt / "other").write_text, "later")
        has_overtaken = concurrent.futures.wait([writing], A_WHILE).done
        relay.release()
        writing.result()
    assert not has_overtaken and server.read("other") == b"later"


@pytest.mark.place("ganesha")
def test_a_change_whose_connection_ends_is_not_sent_again(relay, server):
    server.sh("printf old > file; printf other > other")
    mnt = relay.mount("actimeo=600")
    with programs.paused_script(OPEN_FILES, CHANGES["write"], mnt=str(mnt)) as program:
        relay.drop_reply(procedure="WRITE", count=1)
        program.resume()
        relay.wait_for(lambda statistics: statistics.executed["WRITE"])
        kill_while_waiting(program)
    relay.disconnect()
    assert (mnt / "file").read_text() == "XXX" and sum(relay.statistics().calls("WRITE")) == 1


@pytest.mark.place("ganesha")
def test_a_signal_that_dumps_core_ends_a_writer_too(relay, server):
    server.sh("touch file other")
    prepare = f"import resource, signal; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); {OPEN_FILES}; " \
              "signal.signal(signal.SIGQUIT, signal.SIG_DFL)"
    with programs.paused_script(prepare, CHANGES["write"], mnt=str(relay.mount())) as program:
        relay.hold(procedure="WRITE", count=1)
        program.resume()
        relay.wait_for(lambda statistics: statistics.held)
        program.send_signal(signal.SIGQUIT)
        try:
            assert program.wait(30) == -signal.SIGQUIT
        finally:
            relay.release()


@pytest.mark.place("ganesha")
@pytest.mark.parametrize("change, procedure", [("unlink", "RENAME"), ("rename", "LINK")])
def test_a_hidden_name_whose_making_was_never_answered_still_goes(relay, server, change, procedure):
    server.sh("touch file other")
    mnt = relay.mount("actimeo=600")
    with descriptor(mnt / "file", os.O_RDONLY):
        with programs.paused_script(OPEN_FILES, CHANGES[change], mnt=str(mnt)) as program:
            relay.drop_reply(procedure=procedure, count=1)
            program.resume()
            programs.eventually(lambda: ".nfs" in server.sh("ls -A"))
            kill_while_waiting(program)
        relay.disconnect()
    programs.eventually(lambda: ".nfs" not in server.sh("ls -A"))


@pytest.mark.place("ganesha")
def test_a_killed_clients_connection_is_reset_and_not_left_to_send(route, server):
    with mounts.in_foreground(route.source(server.export), route.options("maxcrashes=1")) as (mnt, _):
        sockets = programs.run("ss", "-Htnp", "dport = 2049").splitlines()
        [source] = [line.split()[3] for line in sockets if f"pid={mounts.daemon_of(mnt)}," in line]
        mounts.kill_for_good(mnt)
        assert programs.run("ss", "-Htan", f"src {source}") == ""


def check_lock_outlasts_write(mnt, rivals_mnt, hold, is_held, release, lock):
    with programs.paused_script(f"{OPEN_FILES}; fcntl.{lock}(fd, fcntl.LOCK_EX)", CHANGES["write"],
                                mnt=str(mnt)) as writer, descriptor(rivals_mnt / "file", os.O_RDWR) as fd:
        hold()
        writer.resume()
        programs.eventually(is_held)
        kill_while_waiting(writer)
        time.sleep(A_WHILE)
        was_free = locks.ofd(fd, fcntl.F_WRLCK)
        release()
        assert not was_free
        programs.eventually(lambda: locks.ofd(fd, fcntl.F_WRLCK))
        assert os.pread(fd, 3, 0) == b"XXX"


@pytest.mark.place("ganesha")
@pytest.mark.locks
@pytest.mark.parametrize("lock", ["lockf", "flock"])
def test_a_lock_outlasts_a_write_that_the_server_holds_up(relay, mount, server, lock):
    server.sh("printf old > file; touch other")
    check_lock_outlasts_write(relay.mount("nobackchannel"), mount("nobackchannel"),
                              lambda: relay.hold(procedure="WRITE", count=1), lambda: relay.statistics().held,
                              relay.release, lock)


# Its unlock goes by another connection.
@pytest.mark.place("host")
@pytest.mark.only(version="3")
@pytest.mark.parametrize("lock", ["lockf", "flock"])
def test_a_version_3_lock_outlasts_a_write_that_is_on_its_way(link, mount, server, lock):
    server.sh("printf old > file; touch other")
    check_lock_outlasts_write(mount(f"port={link.port}"), mount(), link.stall, link.holding.is_set, link.come_back,
                              lock)

"""The servers under test, the ways to them, and their own view of their files."""
import dataclasses
import os
import pathlib
import shlex
import shutil
import tempfile

from . import programs

FABRICS = {"guest": ["rxe", "siw"], "host": ["iwarp"], "ganesha": ["tcp"]}
VERSIONS = ["3", "4.0", "4.1", "4.2"]
ADDRESSES = {"rxe": "192.0.2.1", "siw": "10.0.2.15", "iwarp": "127.0.0.1", "tcp": "127.0.0.1"}
RESTART = "rpc.nfsd 0; exportfs -f; rpc.nfsd --rdma=20049 --grace-time 10 --lease-time 10 8"
# The first write is refused if the grace period is over already.
END_GRACE = """echo Y > /proc/fs/nfsd/v4_end_grace || true; echo Y > /proc/fs/lockd/nlm_end_grace
    timeout 30 sh -c 'until grep -q Y /proc/fs/nfsd/v4_end_grace; do sleep 0.1; done'"""
LAB = programs.TOP / "tests/lab/lab"
SERVER_NAME = "server.lab.test"
common_options = ""
is_secure = False
ganesha_in_guest = None  # its folder, if it stands in for the kernel's server


@dataclasses.dataclass(frozen=True)
class Route:
    fabric: str
    version: str

    def __str__(self):
        return f"{self.fabric}-v{self.version}"

    @property
    def has_locks(self):
        """The lab's ganesha runs no NLM."""
        return (self.fabric, self.version) != ("tcp", "3")

    def source(self, path):
        return f"{ADDRESSES[self.fabric]}:{path}"

    def options(self, more=""):
        if self.fabric == "iwarp":
            way = f"provider=iwarp,port={lab_port('RDMA')},mountport={lab_port('MOUNT')}"
            way += f",nlmport={lab_port('NLM')}"
        else:
            way = "proto=tcp" if self.fabric == "tcp" else "provider=verbs"
        return f"vers={self.version},{way},{common_options}{more}"


def lab_port(service):
    return int(os.environ[f"NFSRDMA_LAB_{service}_PORT"])


def use_secure_lab():
    """Kerberos and TLS know the server by its name."""
    global is_secure
    is_secure = True
    FABRICS["guest"] = ["rxe", "tcp"]
    ADDRESSES.update(rxe=SERVER_NAME, tcp=SERVER_NAME)


def routes(place):
    return [Route(fabric, version) for fabric in FABRICS[place] for version in VERSIONS]


class ThisMachine:
    def __init__(self, exported):
        self.exported = exported

    def sh(self, command):
        return programs.run("sh", "-ec", command)

    def read(self, path):
        return pathlib.Path(path).read_bytes()

    def write(self, path, data):
        pathlib.Path(path).write_bytes(data)

    def make_folder(self, path):
        os.mkdir(path)
        os.chmod(path, 0o777)

    def remove_folder(self, path):
        shutil.rmtree(path)


class Guest:
    exported = "/export"

    def sh(self, command):
        return programs.run(LAB, "exec", f"set -e; {command}")

    def read(self, path):
        with tempfile.NamedTemporaryFile(dir=os.environ["NFSRDMA_LAB"]) as copy:
            self.sh(f"dd bs=1M status=none if={shlex.quote(path)} of={copy.name}")
            return copy.read()

    def write(self, path, data):
        with tempfile.NamedTemporaryFile(dir=os.environ["NFSRDMA_LAB"]) as copy:
            copy.write(data)
            copy.flush()
            self.sh(f"dd bs=1M status=none if={copy.name} of={shlex.quote(path)}")

    def make_folder(self, path):
        self.sh(f"mkdir -m 777 {path}")

    def remove_folder(self, path):
        self.sh(f"rm -rf {path}")


def machine(place):
    if place == "host":
        return Guest()
    if place == "ganesha":
        return ThisMachine(os.environ["NFSRDMA_GANESHA_EXPORT"])
    # The guest's tests rewrite /etc, remove devices and restart the NFS server.
    assert os.path.exists("/run/lab/guest-main"), "this is not the lab's guest: use tests/system/run"
    return ThisMachine("/export")


class Folder:
    def __init__(self, machine, name, export="/export"):
        self.machine = machine
        self.export = f"{export}/{name}"
        self.path = machine.exported.removesuffix("/export") + self.export
        machine.make_folder(self.path)

    def sh(self, command):
        return self.machine.sh(f"cd {self.path}; {command}")

    def read(self, name):
        return self.machine.read(f"{self.path}/{name}")

    def write(self, name, data):
        self.machine.write(f"{self.path}/{name}", data)

    def remove(self):
        self.machine.remove_folder(self.path)


def rdma_counters(machine):
    """How many RDMA Reads and Writes the kernel's server has issued."""
    names = [f"/proc/sys/sunrpc/svc_rdma/rdma_stat_{kind}" for kind in ("read", "write")]
    return [int(word) for word in machine.sh("cat " + " ".join(names)).split()]


def restart(machine, ganeshas_versions="ALL"):
    """Restarts the guest's server, which then has a new write verifier. The kernel's has a grace period too."""
    if ganesha_in_guest:
        programs.run(LAB.with_name("serve-ganesha"), ganesha_in_guest, ganeshas_versions)
    else:
        machine.sh(RESTART)


def changing_devices(command):
    """nfs-ganesha neither lets go of a device nor sees a new one, so it is restarted around the command."""
    if not ganesha_in_guest:
        return command
    return shlex.join([str(LAB.with_name("serve-ganesha")), ganesha_in_guest, "ALL", command])


def end_grace(machine):
    if not ganesha_in_guest:
        machine.sh(END_GRACE)

"""A real Ray cluster in namespaces of its own, with no route out.

The head runs the service. Each other node has its own network, processes and host name, and sees its own
folder where the head's is, so nothing can pass between them but through the network.
"""

import importlib.util
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from support.components import missing, program
from support.shed import TRAINSHED, Shed
from support.waiting import wait_until
from trainshed.client.service.connection import Connection

HEAD = "10.77.0.1"
SERVE_FLAGS = ("--ray", f"{HEAD}:6379", "--host", f"{HEAD}:8443")
CONFIG = "retry_backoff_s = 0.05\ncheckpoint_interval_s = 0.05\nfake_gpus = 2\n"
_RAY_START = (str(Path(sys.executable).with_name("ray")), "start", "--block", "--disable-usage-stats")
_SMALL_STORE = f"--object-store-memory={80 << 20}"
_OWN_PROCESSES = ("--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
# A dead node is missed after about 6 s rather than 15.
_HEALTH_CHECKS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
_SHARED = pytest.StashKey()
_LIST_GROUPS = f"""
import json, ray
ray.init("{HEAD}:6379", log_to_driver=False)
rows = [row for row in ray.util.placement_group_table().values() if row["state"] != "REMOVED"]
print(json.dumps({{row["name"].split("-", 2)[2]: [row["state"], *row["bundles"].values()] for row in rows}}))
"""
_JOIN = """
ip link set lo up
ip link add fabric type veth peer name "node$1" netns 1
ip address add "$2/24" dev fabric
ip link set fabric up
nsenter --net=/proc/1/ns/net ip link set "node$1" master switch up
hostname "node$1"
mount --bind "$3/node$1" "$3"
shift 3
exec "$@"
"""


class Node:
    def __init__(self, address, folder, process):
        self.address, self.home, self._process = address, folder / "node", process
        self.is_alive = True

    def kill(self):
        """As a power cut would."""
        self.is_alive = False
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()


class Cluster:
    def __init__(self, folder):
        self.folder, self.nodes, self._started = folder, [], []
        self.env = {
            "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
            "HOME": str(folder),
            "TRAINSHED_NODE_HOME": str(folder / "node"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": str(folder),
            **{name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")},
        }
        self._control, theirs = socket.socketpair()
        self._lock = threading.Lock()
        init = [sys.executable, Path(__file__).with_name("cluster_init.py")]
        with theirs:
            self._root = subprocess.Popen(
                ["unshare", "-Urn", *_OWN_PROCESSES, *init], stdin=theirs, stderr=subprocess.DEVNULL
            )
        self.socket().close()
        self._init = psutil.Process(self._root.pid).children()[0]

    def start_network(self):
        network = (
            f"ip link add switch type bridge; ip address add {HEAD}/24 dev switch; ip link set switch up"
        )
        assert self.run("sh", "-ec", f"ip link set lo up; {network}").returncode == 0
        assert "default" not in self.run("ip", "route").stdout

    def start_head(self):
        flags = ["--head", "--include-dashboard=false", f"--system-config={json.dumps(_HEALTH_CHECKS)}"]
        self.head = self.start(
            "head", *_RAY_START, *flags, _SMALL_STORE, f"--node-ip-address={HEAD}", "--num-cpus=0"
        )

    def add_node(self, *flags):
        number = len(self.nodes) + 2
        address = f"10.77.0.{number}"
        ray = [*_RAY_START, f"--address={HEAD}:6379", f"--node-ip-address={address}", _SMALL_STORE]
        process = self.start(f"node{number}", *self.on_new_machine(number, *ray, "--num-cpus=2", *flags))
        self.nodes.append(Node(address, self.folder / f"node{number}", process))
        return self.nodes[-1]

    def on_new_machine(self, number, *command):
        """What to run on the head, so that the command runs at 10.77.0.NUMBER, with nodeNUMBER for its folder."""
        (self.folder / f"node{number}").mkdir(exist_ok=True)
        join = ["sh", "-ec", _JOIN, "sh", number, f"10.77.0.{number}", self.folder]
        return ["unshare", "--net", "--uts", "--mount", *join, "unshare", *_OWN_PROCESSES, *command]

    def node_at(self, address):
        return next(node for node in self.nodes if node.address == address)

    def socket(self):
        with self._lock:
            self._control.send(b".")
            return socket.socket(fileno=socket.recv_fds(self._control, 1, 1)[1][0])

    def run(self, *command, env=None, timeout=240, **options):
        """On the head."""
        variables = self.env | (env or {})
        return subprocess.run(
            self._inside(command), env=variables, capture_output=True, text=True, timeout=timeout, **options
        )

    def start(self, name, *command, env=None):
        with (self.folder / f"{name}.log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._started.append(
                subprocess.Popen(self._inside(command), env=self.env | (env or {}), **streams)
            )
        return self._started[-1]

    def close(self):
        self._init.kill()
        self._control.close()
        for process in (*self._started, self._root):
            process.wait()

    def _inside(self, command):
        namespaces = ["--user", "--net", "--mount", "--pid", "--preserve-credentials", f"--wd={self.folder}"]
        return ["nsenter", f"--target={self._init.pid}", *namespaces, *map(str, command)]


class ClusterShed(Shed):
    """A service on the head. Tests reach its loopback through a relay, and never start it outside."""

    def __init__(self, cluster, name, config=CONFIG, flags=SERVE_FLAGS):
        self.cluster, self._flags = cluster, flags
        self._relay = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()
        super().__init__(cluster.folder / name, config)
        self.env = {"TRAINSHED_HOME": str(self.home)}

    def start(self):
        home = {"TRAINSHED_HOME": str(self.home)}
        log = self.cluster.folder / f"{self.home.name}.log"
        log.write_text("")
        serve = self.cluster.start(self.home.name, TRAINSHED, "serve", *self._flags, env=home)
        wait_until(lambda: "Serving" in log.read_text() or serve.poll() is not None)
        assert serve.poll() is None, log.read_text()
        key = json.loads((self.home / "credentials.json").read_text())
        self.endpoint = f"http://127.0.0.1:{self._relay.getsockname()[1]}"
        self.connection = Connection(self.endpoint, key["access_key_id"], key["secret"], key["region"])

    def close(self):
        super().close()
        self._relay.shutdown(socket.SHUT_RDWR)
        self._relay.close()

    def cli(self, *arguments, env=None, **options):
        return self.cluster.run(TRAINSHED, *arguments, env=self.env | (env or {}), **options)

    def release(self, name):
        for node in self.cluster.nodes:
            (node.home / "cache" / "jobs").mkdir(parents=True, exist_ok=True)
            (node.home / "cache" / "jobs" / name).touch()

    def kill_service(self):
        pid = self.status()["pid"]
        self.cluster.run("sh", "-c", f"kill -{signal.SIGKILL} {pid}", check=True)
        wait_until(lambda: self.status()["pid"] != pid)

    def groups(self):
        """Ray's own view: the state and the bundles of each placement group that is not removed."""
        listed = self.cluster.run(sys.executable, "-c", _LIST_GROUPS, check=True)
        return json.loads(listed.stdout.splitlines()[-1])

    def wait_for_nodes(self):
        alive = 1 + sum(node.is_alive for node in self.cluster.nodes)
        wait_until(lambda: self.status()["ray"]["nodes"] == alive, 240)

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._forward, args=(self._relay.accept()[0],), daemon=True).start()

    def _forward(self, outside):
        with outside, self.cluster.socket() as inside, suppress(OSError):
            inside.connect(("127.0.0.1", json.loads((self.home / "service.json").read_text())["port"]))
            answers = threading.Thread(target=_copy, args=(inside, outside), daemon=True)
            answers.start()
            _copy(outside, inside)
            answers.join()


@contextmanager
def private_network():
    """Yield a cluster that has its head's address, and no Ray yet."""
    for name in ("unshare", "nsenter", "openssl"):
        program(name)
    if not shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
        missing("ip")
    # Short, since Ray's sockets are in it.
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(Path(folder))
        try:
            cluster.start_network()
            yield cluster
        finally:
            cluster.close()


@contextmanager
def ray_cluster(*nodes):
    """Yield a service on a cluster with these nodes, each given as its flags for `ray start`."""
    if not importlib.util.find_spec("ray"):
        missing("Ray")
    with private_network() as cluster:
        cluster.start_head()
        shed = ClusterShed(cluster, "home")
        shed.wait_for_nodes()
        for flags in nodes:
            cluster.add_node(*flags)
        shed.wait_for_nodes()
        yield shed
        shed.close()


def shared_cluster(request):
    """One for the session, since it takes long to start. Only its first node has GPUs, two fake ones."""
    stash = request.session.stash
    if _SHARED not in stash:
        stack = ExitStack()
        stash[_SHARED] = stack.enter_context(ray_cluster(["--num-gpus=2"], []))
        request.session.addfinalizer(stack.close)
    return stash[_SHARED]


def _copy(source, target):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)

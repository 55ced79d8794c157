"""What a Ray node does for a host: it completes the plan, reserves ports, and keeps and tidies its own folders.

The service cannot know a node's interpreter, variables or GPUs, so `complete_plan` adds them. actor.py calls
all of this. An actor is the process that Ray starts on a node to run one host of a job.
"""

import fcntl
import os
import socket
import ssl
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path

import platformdirs
import psutil
from msgspec.structs import replace

from trainshed.agent.environments.cleanup import remove_unused
from trainshed.agent.prepare.job_variables import CA_BUNDLE
from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import ML_ROOT, PORTS_PER_JOB, Gpu, HostPlan
from trainshed.model.plans.variables import MACHINES_OWN, passed_variables, shared_variables
from trainshed.protocol.http.client import SignedHttp
from trainshed.system.files import remove_tree
from trainshed.system.gpus import take_inventory
from trainshed.system.home import Home

KEPT = "kept"  # Marks an attempt's folder that holds the only copy of its results.
_REACH_PATIENCE_S = 10
_DAY_S = 86400
_LONGER_THAN_ANY_POOL_S = 29 * _DAY_S  # A warm pool's folder that is older than this cannot be in use.


def node_home() -> Home:
    """Make the node's home and return it. It is apart from any service's home, which a head node has too."""
    named = os.environ.get("TRAINSHED_NODE_HOME")
    root = (
        Path(named).expanduser() if named else platformdirs.user_data_path("trainshed-node", appauthor=False)
    )
    home = Home(root.resolve())
    # Nodes may share the home over NFS, where a lock on a folder binds only one node. So each has its own jobs folder.
    home.jobs = home.root / f"jobs-{socket.gethostname()}"
    try:
        home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (home.jobs, home.pools, home.cache):
            folder.mkdir(exist_ok=True)
    except OSError as error:
        raise AttemptFailed(
            f"The node {socket.gethostname()} cannot keep files in {home.root}: {error.strerror}.",
            "Start Ray there with TRAINSHED_NODE_HOME set to a folder that it can write to.",
        ) from None
    return home


def claim_folder(folder: Path) -> None:
    """Make an empty folder, and hold it against `tidy` until this process ends."""
    with ExitStack() as stack:
        # The parent's lock keeps `tidy` from finding the new folder before it is locked.
        stack.callback(os.close, _lock(folder.parent, fcntl.LOCK_EX))
        remove_tree(folder)
        folder.mkdir()
        _lock(folder, fcntl.LOCK_EX)  # This descriptor is never closed.


def tidy(home: Home, retention_days: float) -> None:
    """Remove the folders that killed actors left, and what no job has used for `retention_days`.

    A running actor holds a lock on its folder, so one that can be locked is left over. A leftover that is
    marked as KEPT stays for `retention_days`, and any other goes at once.
    """
    age_s = max(retention_days, 1) * _DAY_S
    with ExitStack() as leftovers_locks:  # They keep another `tidy` from removing the same folders.
        leftovers = []
        # Under the parent's lock the leftovers are only renamed, so that no new job waits for their removal.
        with ExitStack() as parent_lock:
            parent_lock.callback(os.close, _lock(home.jobs, fcntl.LOCK_EX))
            for folder in home.jobs.iterdir():
                with suppress(OSError):
                    if (folder / KEPT).exists() and time.time() - folder.stat().st_mtime <= age_s:
                        continue
                    # With LOCK_NB this does not wait. It raises if an actor holds the folder, which then stays.
                    leftovers_locks.callback(os.close, _lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
                    leftovers.append(folder.rename(home.jobs / f"removed-{os.urandom(6).hex()}"))
        for folder in leftovers:
            remove_tree(folder)
    for pool in home.pools.iterdir():
        with suppress(OSError):
            if time.time() - pool.stat().st_mtime > max(age_s, _LONGER_THAN_ANY_POOL_S):
                remove_tree(pool)
    remove_unused(home.cache, older_than_s=age_s, dry_run=False)


def find_interface(node: str) -> tuple[str, str]:
    """Return the address that Ray knows the node by, and the interface that has it."""
    addresses = [str(socket_address[0]) for *_, socket_address in socket.getaddrinfo(node, None)]
    for interface, own in psutil.net_if_addrs().items():
        for each in own:
            if each.address in addresses:
                return each.address, interface
    raise AttemptFailed(
        f"Ray knows a node as {node}, and none of its interfaces has that address.",
        "Start it with a --node-ip-address of its own.",
    )


def reserve_ports(first: int) -> socket.socket | None:
    """Return a socket that reserves the block of ports from `first`, or None if the block is in use.

    It holds the port after the block, so that no other job is given the same.
    """
    family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET

    def listen(port: int) -> socket.socket:
        return socket.create_server(("", port), family=family, dualstack_ipv6=family == socket.AF_INET6)

    try:
        for port in range(first, first + PORTS_PER_JOB):
            listen(port).close()
        return listen(first + PORTS_PER_JOB)
    except OSError:
        return None


def complete_plan(plan: HostPlan, node: str, gpu_ids: Sequence[str]) -> HostPlan:
    """Return the plan with the node's interpreter, variables and GPUs. Raises AttemptFailed.

    `node` is the node's address in Ray, and `gpu_ids` are the GPUs that Ray has given the host.
    """
    _reach_service(plan, node)
    request = plan.environment
    # A remote function of the SageMaker SDK needs its caller's version of that SDK. The node's interpreter may lack
    # it, so such a job is offered no interpreter, and gets an environment that is built for it.
    interpreter = None if request.remote_sdk else sys.executable
    # An earlier attempt's choice of environment is kept only if it is a container, since this may be another node.
    chosen = request.chosen if request.chosen and request.chosen.container else None
    # Of the submitter's variables, leave out those that name the files or the hardware of another machine.
    callers = {name: value for name, value in plan.passed_variables.items() if name not in MACHINES_OWN}
    # If the service has its own certificate authority, the job gets a file of authorities that includes it.
    authorities = (
        {f"{ML_ROOT}/{CA_BUNDLE}": _usual_authorities() + plan.service.ca} if plan.service.ca else {}
    )
    return replace(
        plan,
        environment=replace(request, caller_interpreter=interpreter, chosen=chosen, on_node=True),
        passed_variables=_nodes_variables(plan) | callers,
        files=plan.files | authorities,
        gpus=_given_gpus(plan, node, gpu_ids),
        warm=False,
    )


def _nodes_variables(plan: HostPlan) -> dict[str, str]:
    """Return the node's own variables, whose secrets are only for the owner's jobs."""
    if plan.key_id == OWNER_KEY_ID:
        return passed_variables(os.environ, plan.config.pass_environment)
    return shared_variables(os.environ, with_passwords=plan.config.share_passwords)


def _reach_service(plan: HostPlan, node: str) -> None:
    access = plan.service
    service = SignedHttp(
        access.endpoint,
        access.access_key_id,
        access.secret,
        plan.region,
        patience_s=min(plan.config.store_timeout_s, _REACH_PATIENCE_S),
        timeout_s=_REACH_PATIENCE_S,
        ca=access.ca,
    )
    try:
        service.request("trainshed", "GET", "/_trainshed/health")
    except TrainshedError as error:
        raise AttemptFailed(
            f"The Ray node {node} cannot reach the service. {error.message}",
            "Give `trainshed serve` a --host and an --advertise that nodes can reach, and a certificate for it.",
            EndingKind.STORE_OUTAGE,
        ) from None


def _given_gpus(plan: HostPlan, node: str, ids: Sequence[str]) -> tuple[Gpu, ...]:
    if not ids:
        return ()
    installed, problem, _ = take_inventory(plan.config)
    given = tuple(gpu for gpu in installed if str(gpu.index) in ids or gpu.uuid.startswith(tuple(ids)))
    if len(given) < len(ids):
        raise AttemptFailed(
            f"Ray gave the host GPU {', '.join(ids)} of the node {node}, which is not there. {problem}".strip(),
            "Fix the node's driver, or its --num-gpus.",
        )
    return given


def _usual_authorities() -> str:
    """Return the usual certificate authorities. A job's bundle replaces boto3's own, so it must have them."""
    system = ssl.get_default_verify_paths().cafile
    bundle = Path(system) if system else files("botocore") / "cacert.pem"
    return bundle.read_bytes().decode("ascii", errors="ignore") + "\n"


def _lock(folder: Path, operation: int) -> int:
    """Lock the folder with `flock`, and return the descriptor whose closing unlocks it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, operation)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor

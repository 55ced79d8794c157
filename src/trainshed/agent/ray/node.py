"""What a Ray node does for a host before its agent starts: it finds its address, reserves ports and completes the plan.

The service cannot know a node's interpreter, variables or GPUs, so `complete_plan` adds them. actor.py, which runs
one host of a job on a node, calls all of this.
"""

import os
import socket
import ssl
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import psutil
from msgspec.structs import replace

from trainshed.agent.prepare.job_variables import CA_BUNDLE
from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import ML_ROOT, PORTS_PER_JOB, Gpu, HostPlan
from trainshed.model.plans.variables import MACHINES_OWN, passed_variables, shared_variables
from trainshed.protocol.http.client import SignedHttp
from trainshed.system.gpus import take_inventory

_REACH_PATIENCE_S = 10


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

    The block's own ports must stay free for the job to listen on. So the socket holds the port after the block, and
    another job that tries to reserve the same block fails on that port.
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
    _require_service_in_reach(plan, node)
    request = plan.environment
    # A remote function of the SageMaker SDK needs its caller's version of that SDK. The node's interpreter may lack
    # it, so such a job is offered no interpreter, and gets an environment that is built for it.
    interpreter = None if request.remote_sdk else sys.executable
    # An earlier attempt may have run on another node. A container that it chose works here too, but an interpreter
    # may not exist here, so it is chosen anew.
    chosen = request.chosen if request.chosen and request.chosen.container else None
    # Of the submitter's variables, leave out those that name the files or the hardware of another machine.
    from_submitter = {
        name: value for name, value in plan.passed_variables.items() if name not in MACHINES_OWN
    }
    # If the service has its own certificate authority, the job gets a file of authorities that includes it.
    authorities = (
        {f"{ML_ROOT}/{CA_BUNDLE}": _usual_authorities() + plan.service.ca} if plan.service.ca else {}
    )
    return replace(
        plan,
        environment=replace(request, caller_interpreter=interpreter, chosen=chosen, on_node=True),
        passed_variables=_nodes_variables(plan) | from_submitter,
        files=plan.files | authorities,
        gpus=_given_gpus(plan, node, gpu_ids),
        warm=False,
    )


def _require_service_in_reach(plan: HostPlan, node: str) -> None:
    """Raise AttemptFailed unless the service answers a request from this node."""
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


def _usual_authorities() -> str:
    """Return the usual certificate authorities. A job's bundle replaces boto3's own, so it must have them."""
    system = ssl.get_default_verify_paths().cafile
    bundle = Path(system) if system else files("botocore") / "cacert.pem"
    return bundle.read_bytes().decode("ascii", errors="ignore") + "\n"


def _nodes_variables(plan: HostPlan) -> dict[str, str]:
    """Return the node's own variables, whose secrets are only for the owner's jobs."""
    if plan.key_id == OWNER_KEY_ID:
        return passed_variables(os.environ, plan.config.pass_environment)
    return shared_variables(os.environ, with_passwords=plan.config.share_passwords)


def _given_gpus(plan: HostPlan, node: str, ids: Sequence[str]) -> tuple[Gpu, ...]:
    """Return the node's GPUs that have these ids. An id is a GPU's index, or the start of its UUID."""
    if not ids:
        return ()
    inventory = take_inventory(plan.config)
    problem = inventory.problem
    given = tuple(gpu for gpu in inventory.gpus if str(gpu.index) in ids or gpu.uuid.startswith(tuple(ids)))
    if len(given) < len(ids):
        raise AttemptFailed(
            f"Ray gave the host GPU {', '.join(ids)} of the node {node}, which is not there. {problem}".strip(),
            "Fix the node's driver, or its --num-gpus.",
        )
    return given

"""Builds the launchers for TensorFlow's distribution strategies.

Each sets TF_CONFIG as AWS's images do. That variable tells TensorFlow the hosts' addresses, and this one's
role. With parameter servers, the first host is the master and the others are workers. With the mirrored
strategy, all are workers.
"""

import json

from trainshed.agent.prepare.guest_copy import GuestCopy
from trainshed.agent.prepare.launchers.base import Launcher, Port, guest_command, name_of
from trainshed.guest.launchers.host_group import HostGroup
from trainshed.model.plans.plan import HostPlan


def mirrored(plan: HostPlan, group: HostGroup, argv: tuple[str, ...]) -> Launcher:
    """Return the launcher for MultiWorkerMirroredStrategy."""
    tasks = {"worker": _addresses(plan, group, Port.TF_MIRRORED)}
    variables = _tf_variables(tasks, "worker", list(group.addresses).index(plan.host))
    return Launcher(argv=argv, shown=argv, variables=variables)


def parameter_server(
    plan: HostPlan, guest_copy: GuestCopy, group: HostGroup, argv: tuple[str, ...]
) -> Launcher:
    """Return the launcher that runs a parameter server beside the command."""
    if not group.workers:
        notice = "As on AWS, parameter_server has no effect with one host: TF_CONFIG is not set."
        return Launcher(argv=argv, shown=argv, notices=(notice,))
    master, *workers = _addresses(plan, group, Port.TF_WORKER)
    tasks = {"master": [master], "worker": workers, "ps": _addresses(plan, group, Port.TF_PARAMETER_SERVER)}
    role = ("master", 0) if group.is_master else ("worker", group.workers.index(plan.host))
    # `guest/launchers/lead.py` runs the parameter server, and keeps the workers up until the master's command ends.
    return Launcher(
        argv=guest_command(guest_copy, "lead", "--together", "--beside=parameter_server", "--", *argv),
        shown=argv,
        variables=group.variables() | _tf_variables(tasks, *role),
    )


def _addresses(plan: HostPlan, group: HostGroup, port: Port) -> list[str]:
    return [f"{name_of(plan, group, host)}:{port.of(plan)}" for host in group.addresses]


def _tf_variables(tasks: dict[str, list[str]], kind: str, index: int) -> dict[str, str]:
    """Return the variables for the task `tasks[kind][index]`. `tasks` has the "host:port" addresses by kind."""
    config = {"cluster": tasks, "task": {"type": kind, "index": index}, "environment": "cloud"}
    # Otherwise gRPC would send the traffic between hosts through the job's HTTP proxy.
    exempt = ",".join(address.rpartition(":")[0] for addresses in tasks.values() for address in addresses)
    return {"TF_CONFIG": json.dumps(config), "no_grpc_proxy": exempt}

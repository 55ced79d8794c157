"""TF_CONFIG, as AWS's TensorFlow images write it."""

import json

from trainshed.agent.launchers.base import Launcher, Port, guest_command, name_of
from trainshed.agent.prepare.guest_copy import Kit
from trainshed.guest.launchers.cluster import Cluster
from trainshed.model.plans.plan import HostPlan


def mirrored(plan: HostPlan, cluster: Cluster, argv: tuple[str, ...]) -> Launcher:
    tasks = {"worker": _addresses(plan, cluster, Port.TF_MIRRORED)}
    variables = _config(tasks, "worker", list(cluster.addresses).index(plan.host))
    return Launcher(argv=argv, shown=argv, variables=variables)


def parameter_server(plan: HostPlan, kit: Kit, cluster: Cluster, argv: tuple[str, ...]) -> Launcher:
    if not cluster.workers:
        notice = "As on AWS, parameter_server has no effect with one host: TF_CONFIG is not set."
        return Launcher(argv=argv, shown=argv, notices=(notice,))
    master, *workers = _addresses(plan, cluster, Port.TF_WORKER)
    tasks = {"master": [master], "worker": workers, "ps": _addresses(plan, cluster, Port.TF_PARAMETER_SERVER)}
    role = ("master", 0) if cluster.is_master else ("worker", cluster.workers.index(plan.host))
    return Launcher(
        argv=guest_command(kit, "lead", "--together", "--beside=parameter_server", "--", *argv),
        shown=argv,
        variables=cluster.variables() | _config(tasks, *role),
    )


def _addresses(plan: HostPlan, cluster: Cluster, port: Port) -> list[str]:
    return [f"{name_of(plan, cluster, host)}:{port.of(plan)}" for host in cluster.addresses]


def _config(tasks: dict[str, list[str]], kind: str, index: int) -> dict[str, str]:
    config = {"cluster": tasks, "task": {"type": kind, "index": index}, "environment": "cloud"}
    # gRPC would send the hosts' traffic through the proxy that is there for the outside.
    exempt = ",".join(address.rpartition(":")[0] for addresses in tasks.values() for address in addresses)
    return {"TF_CONFIG": json.dumps(config), "no_grpc_proxy": exempt}

"""torchrun, once on each host."""

from trainshed.agent.launchers.base import Launcher, guest_command, name_of
from trainshed.agent.prepare.guest_copy import Kit
from trainshed.guest.launchers.cluster import Cluster
from trainshed.model.plans.plan import HostPlan


def torchrun(plan: HostPlan, kit: Kit, cluster: Cluster, argv: tuple[str, ...], per_host: int) -> Launcher:
    options = (
        *("--nnodes", str(len(cluster.addresses)), "--nproc_per_node", str(per_host)),
        *("--master_addr", name_of(plan, cluster, cluster.master), "--master_port", str(cluster.master_port)),
        *("--node_rank", str(list(cluster.addresses).index(plan.host))),
        *("--no_python",) * (argv[0] != "python"),
    )
    script = argv[1:] if argv[0] == "python" else argv
    # After "--", torchrun cannot take one of the script's options for short for its own.
    command = ("python", "-m", "torch.distributed.run", *options, "--", *script)
    return Launcher(
        argv=guest_command(kit, "lead", "--", *command),
        shown=("torchrun", *options, *script),
        variables={**cluster.variables(), **torch_variables(plan, cluster), "NCCL_PROTO": "simple"},
    )


def torch_variables(plan: HostPlan, cluster: Cluster) -> dict[str, str]:
    return {
        "MASTER_ADDR": name_of(plan, cluster, cluster.master),
        "MASTER_PORT": str(cluster.master_port),
        "NCCL_SOCKET_IFNAME": plan.network.interface,
        "GLOO_SOCKET_IFNAME": plan.variables.get("GLOO_SOCKET_IFNAME", plan.network.interface),
    }

"""Builds the launcher for PyTorch's torchrun, which runs once on each host and starts that host's ranks.

A rank is one process of the user's program. `guest/launchers/lead.py` is the host's command, and it runs torchrun.
"""

from trainshed.agent.prepare.guest_copy import GuestCopy
from trainshed.agent.prepare.launchers.base import Launcher, guest_command, name_of
from trainshed.guest.launchers.host_group import HostGroup
from trainshed.model.plans.plan import HostPlan


def torchrun(
    plan: HostPlan, guest_copy: GuestCopy, group: HostGroup, argv: tuple[str, ...], per_host: int
) -> Launcher:
    """Return the launcher that starts `per_host` ranks of the command on this host."""
    options = [
        "--nnodes",
        str(len(group.addresses)),
        "--nproc_per_node",
        str(per_host),
        "--master_addr",
        name_of(plan, group, group.master),
        "--master_port",
        str(group.master_port),
        "--node_rank",
        str(list(group.addresses).index(plan.host)),
    ]
    if argv[0] == "python":
        script = argv[1:]  # torchrun starts Python itself.
    else:
        script = argv
        options.append("--no_python")
    # Without "--", torchrun could read one of the script's options as an abbreviation of one of its own.
    command = ("python", "-m", "torch.distributed.run", *options, "--", *script)
    return Launcher(
        argv=guest_command(guest_copy, "lead", "--", *command),
        shown=("torchrun", *options, *script),
        variables={**group.variables(), **torch_variables(plan, group), "NCCL_PROTO": "simple"},
    )


def torch_variables(plan: HostPlan, group: HostGroup) -> dict[str, str]:
    """Return the variables by which torch.distributed finds the master and the network interface."""
    return {
        "MASTER_ADDR": name_of(plan, group, group.master),
        "MASTER_PORT": str(group.master_port),
        "NCCL_SOCKET_IFNAME": plan.network.interface,
        "GLOO_SOCKET_IFNAME": plan.variables.get("GLOO_SOCKET_IFNAME", plan.network.interface),
    }

"""Open MPI's mpirun on the master, which reaches the other hosts through our stand-in for ssh."""

import shlex
from collections.abc import Iterable, Sequence

from trainshed.agent.launchers.base import Launcher, guest_command
from trainshed.agent.launchers.torchrun import torch_variables
from trainshed.agent.prepare.guest_copy import Kit
from trainshed.guest.launchers.cluster import Cluster
from trainshed.model.plans.plan import HostPlan

_RANK_VARIABLE = "TRAINSHED_RANK_COMMAND"
_TO_OWN_CODE = '[ "$SM_MODEL_DIR" = /opt/ml/model ] || cd "$SM_MODEL_DIR/../code"'  # For a plain process.


def mpirun(
    plan: HostPlan,
    kit: Kit,
    cluster: Cluster,
    argv: tuple[str, ...],
    per_host: int,
    *,
    total: int | None = None,
    options: Sequence[str] = (),
    forwarded: Iterable[str] = (),
    for_torch: bool = False,
) -> Launcher:
    """`forwarded` names the variables that all ranks get from the master."""
    # A plain process on a node has the node's name, so mpirun would not know itself by the host's.
    names = [cluster.master if plan.network.bridged and cluster.workers else "localhost", *cluster.workers]
    count = total or per_host * len(names)
    shown = (
        "mpirun",
        "--host",
        ",".join(f"{name}:{per_host}" for name in names),
        "-np",
        str(count),
        *options,
    )
    rank = guest_command(kit, "rank", *["--torch"] * for_torch, *argv)
    own = {}
    if len(names) > 1 and not plan.network.bridged:
        # The master's paths mean nothing on another node, so each host knows its own.
        own = {_RANK_VARIABLE: shlex.join(rank), "OMPI_MCA_plm_rsh_agent": kit.ssh.name}
        rank = ("/bin/sh", "-c", f'{_TO_OWN_CODE}; eval "exec ${_RANK_VARIABLE}"')
    command = (*shown, *(word for name in forwarded for word in ("-x", name)), *rank)
    # As variables, these give way to the user's options instead of clashing with them.
    settings = {
        "pml": "ob1",
        "btl": "^openib",
        "btl_tcp_if_include": plan.network.interface,
        "oob_tcp_if_include": plan.network.interface,
        "btl_vader_single_copy_mechanism": "none",
        "hwloc_base_binding_policy": "none",
        "rmaps_base_mapping_policy": "slot",
        "plm_rsh_no_tree_spawn": "1",
    }
    return Launcher(
        argv=guest_command(kit, "lead", "--together", "--", *command * cluster.is_master),
        shown=(*shown, *argv) * cluster.is_master,
        variables={
            **{f"OMPI_MCA_{name}": plan.variables.get(f"OMPI_MCA_{name}", v) for name, v in settings.items()},
            **mpi_variables(kit, cluster),
            **torch_variables(plan, cluster),
            **own,
        },
        search_first=(str(kit.ssh.parent),),
    )


def mpi_variables(kit: Kit, cluster: Cluster) -> dict[str, str]:
    """For any mpirun in a job, the SDKs' too."""
    return {
        **cluster.variables(),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_plm_rsh_agent": str(kit.ssh),
        # A host is itself only by its name: two may have the same address.
        "OMPI_MCA_if_base_do_not_resolve": "1",
        # Or the daemon would leave the tree of processes in which SIGTERM looks for the ranks.
        "OMPI_MCA_orte_leave_session_attached": "1",
    }

"""Builds the launcher for Open MPI. mpirun runs on the first host, and reaches the others through our own `ssh`.

The first host is the master, and the others are workers. A rank is one process of the user's program. The hosts are
either "bridged", that is sandboxes with a virtual network on one machine, or on the nodes of a Ray cluster, where their
paths may differ.

These programs of `guest/launchers/` take part:

1. lead.py is each host's command. On a worker, it runs a server for commands until the master's command has ended.
2. On the master, it runs mpirun, which starts a daemon on each worker through ssh.py, our stand-in for `ssh`.
3. mpirun and its daemons run rank.py for each rank, and that starts the user's program.

Open MPI calls its settings MCA parameters, and reads each from a variable OMPI_MCA_NAME.
"""

import shlex
from collections.abc import Iterable, Sequence

from trainshed.agent.prepare.guest_copy import GuestCopy
from trainshed.agent.prepare.launchers.base import Launcher, guest_command
from trainshed.agent.prepare.launchers.torchrun import torch_variables
from trainshed.guest.launchers.host_group import HostGroup
from trainshed.model.plans.plan import HostPlan

_RANK_VARIABLE = "TRAINSHED_RANK_COMMAND"
# Shell code that enters this host's code folder if the host has no sandbox, and so no real /opt/ml.
_TO_OWN_CODE = '[ "$SM_MODEL_DIR" = /opt/ml/model ] || cd "$SM_MODEL_DIR/../code"'


def mpirun(
    plan: HostPlan,
    guest_copy: GuestCopy,
    group: HostGroup,
    argv: tuple[str, ...],
    per_host: int,
    *,
    total: int | None = None,
    options: Sequence[str] = (),
    forwarded: Iterable[str] = (),
    for_torch: bool = False,
) -> Launcher:
    """Return the launcher that runs `argv` as `per_host` ranks on each host, or as `total` ranks in all.

    `options` are further ones for mpirun, and `forwarded` names the variables that all ranks get from the
    master. With `for_torch`, each rank also gets the variables that torch.distributed reads.
    """
    # On a Ray node, the master's hostname may be the node's and not algo-1, so mpirun is told "localhost".
    names = [group.master if plan.network.bridged and group.workers else "localhost", *group.workers]
    count = total or per_host * len(names)
    shown = (
        "mpirun",
        "--host",
        ",".join(f"{name}:{per_host}" for name in names),
        "-np",
        str(count),
        *options,
    )
    rank_options = ["--torch"] if for_torch else []
    rank_command = guest_command(guest_copy, "rank", *rank_options, *argv)
    node_variables = {}
    if len(names) > 1 and not plan.network.bridged:
        # The master's paths mean nothing on another node. So each host keeps its own command for a rank in a variable,
        # and mpirun starts a shell there that runs it.
        node_variables = {
            _RANK_VARIABLE: shlex.join(rank_command),
            "OMPI_MCA_plm_rsh_agent": guest_copy.ssh.name,
        }
        rank_command = ("/bin/sh", "-c", f'{_TO_OWN_CODE}; eval "exec ${_RANK_VARIABLE}"')
    command = (*shown, *(word for name in forwarded for word in ("-x", name)), *rank_command)
    # As variables, these give way to the user's options instead of clashing with them.
    mca_defaults = {
        "pml": "ob1",  # Messages go over TCP or shared memory.
        "btl": "^openib",  # No InfiniBand.
        "btl_tcp_if_include": plan.network.interface,
        "oob_tcp_if_include": plan.network.interface,
        "btl_vader_single_copy_mechanism": "none",  # No rank reads another's memory directly.
        "hwloc_base_binding_policy": "none",  # Ranks are not tied to cores.
        "rmaps_base_mapping_policy": "slot",  # One host is filled before the next.
        "plm_rsh_no_tree_spawn": "1",  # The master itself starts every other host's daemon.
    }
    masters_command = command if group.is_master else ()  # Workers only wait for the master's `ssh`.
    return Launcher(
        argv=guest_command(guest_copy, "lead", "--together", "--", *masters_command),
        shown=(*shown, *argv) if group.is_master else (),
        variables={
            **{
                f"OMPI_MCA_{name}": plan.variables.get(f"OMPI_MCA_{name}", default)
                for name, default in mca_defaults.items()
            },
            **mpi_variables(guest_copy, group),
            **torch_variables(plan, group),
            **node_variables,
        },
        search_first=(str(guest_copy.ssh.parent),),
    )


def mpi_variables(guest_copy: GuestCopy, group: HostGroup) -> dict[str, str]:
    """Return the variables that any mpirun in a job needs, the SDKs' too."""
    return {
        **group.variables(),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_plm_rsh_agent": str(guest_copy.ssh),
        # mpirun must tell its own host from the others by name alone, since two hosts may have the same address.
        "OMPI_MCA_if_base_do_not_resolve": "1",
        # Open MPI's daemon on each worker must not detach. A stop finds the ranks by walking the tree of processes.
        "OMPI_MCA_orte_leave_session_attached": "1",
    }

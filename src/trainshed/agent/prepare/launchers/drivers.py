"""Gives the SDKs' own launch scripts what they expect of an image: ports, ssh, sshd and smspark-submit.

ModelTrainer and `@remote` upload such scripts, which they call drivers, in a channel of the job. The job's
command runs the driver, and that starts the user's code, perhaps through torchrun, mpirun or Spark.

`guest_copy` has the paths of our own programs for use inside the job. One of them is "lead", in
guest/launchers/lead.py, which runs the driver and whatever must run beside it.
"""

import json
import re
from contextlib import suppress
from pathlib import Path

from trainshed.agent.isolation.api import Bind
from trainshed.agent.prepare.guest_copy import GuestCopy
from trainshed.agent.prepare.launchers.base import Launcher, Port, guest_command, host_group_of
from trainshed.agent.prepare.launchers.mpi import mpi_variables
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import HostPlan
from trainshed.model.plans.toolkit import REMOTE_BOOTSTRAP_CHANNEL
from trainshed.system.workspace import Workspace

# Signs that a script uses a fixed port: it sets MASTER_PORT, reads the SDK's constant, or calls torchrun itself.
_FIXED_PORT = re.compile(
    # `MASTER_PORT=1234` or `environ["MASTER_PORT"]=port`, but no comparison with ==.
    r"""MASTER_PORT(?:["']\]\s*)?=(?!=)"""
    r"|SM_MASTER_PORT"
    r"|^[^#\n]*\btorchrun +-",  # `torchrun --nnodes 1`, outside a comment.
    re.MULTILINE,
)
_SDK_PORT = re.compile(rb"^SM_MASTER_PORT = 7777\b", re.MULTILINE)
_SDK_PORT_FILES = (
    "sm_drivers/scripts/environment.py",
    f"{REMOTE_BOOTSTRAP_CHANNEL}/bootstrap_runtime_environment.py",
)
_READ_BYTES = 1 << 20


def serve_driver(
    plan: HostPlan, workspace: Workspace, guest_copy: GuestCopy, argv: tuple[str, ...]
) -> Launcher:
    """Return the launcher that the SDK's driver among the job's inputs needs.

    What the driver will start is told by searching its text. Without a driver, `argv` runs as it is.
    """
    data = workspace.ml / "input" / "data"
    script = _read(data / REMOTE_BOOTSTRAP_CHANNEL / "job_driver.sh") or _read(
        data / "sm_drivers/sm_train.sh"
    )
    if plan.network.first_port:  # On a Ray node, which jobs share, each job has a block of ports of its own.
        _move_sdk_port(data, Port.MASTER.of(plan))
    if "smspark-submit" in script:
        variables = host_group_of(plan, plan.hosts).variables()
        return Launcher(
            argv=argv, shown=argv, variables=variables, search_first=(str(guest_copy.spark_submit.parent),)
        )
    if "mpirun --host" in script or "mpi_driver.py" in script:
        return _mpi(plan, workspace, guest_copy, argv)
    if "torchrun --nnodes" in script or "torchrun_driver.py" in script:
        return Launcher(
            argv=guest_command(guest_copy, "lead", "--", *argv),
            shown=argv,
            variables=host_group_of(plan, plan.hosts).variables(),
            fixes_ports=True,
        )
    entry_script = ""
    with suppress(ValueError, KeyError):
        entry_script = json.loads(_read(data / "sm_drivers" / "sourcecode.json"))["entry_script"] or ""
    fixes = bool(_FIXED_PORT.search(script)) or fixes_master_port(plan, data / "code" / entry_script)
    return Launcher(argv=argv, shown=argv, fixes_ports=fixes)


def runs_mpi_driver(workspace: Workspace) -> bool:
    """Return whether the job is that of a ModelTrainer with `distributed=MPI()`."""
    return "mpi_driver.py" in _read(workspace.ml / "input" / "data" / "sm_drivers" / "sm_train.sh")


def fixes_master_port(plan: HostPlan, script: Path) -> bool:
    """Return whether the job would not take the free MASTER_PORT that it is given."""
    return "MASTER_PORT" in plan.variables or bool(_FIXED_PORT.search(_read(script)))


def _move_sdk_port(data: Path, port: int) -> None:
    """Change the port in the job's copies of the SDK's scripts. Two jobs on one node would both use 7777."""
    for path in filter(Path.is_file, (data / name for name in _SDK_PORT_FILES)):
        path.write_bytes(_SDK_PORT.sub(b"SM_MASTER_PORT = %d" % port, path.read_bytes()))


def _mpi(plan: HostPlan, workspace: Workspace, guest_copy: GuestCopy, argv: tuple[str, ...]) -> Launcher:
    """Return the launcher for a driver that runs mpirun, with our stand-ins for ssh and sshd."""
    if len(plan.hosts) > 1 and not plan.network.bridged:
        raise AttemptFailed(
            "The SDK's MPI scripts need port 22 of each host, and on a cluster that is the machine's own.",
            "Use Torchrun, an estimator's `mpi` distribution, or trainshed.remote with use_mpirun.",
        )
    group = host_group_of(plan, plan.hosts)
    environment_file = workspace.scratch / "etc-environment"  # SDK v3 appends all variables, keys too.
    environment_file.touch()
    options = ["--driver"] if group.workers else []
    return Launcher(
        argv=guest_command(guest_copy, "lead", *options, "--", *argv),
        shown=argv,
        variables=mpi_variables(guest_copy, group),
        mounts=(
            Bind(guest_copy.sshd, Path("/usr/sbin/sshd")),
            Bind(environment_file, Path("/etc/environment"), writable=True),
        ),
        search_first=(str(guest_copy.ssh.parent),),
        fixes_ports=True,
    )


def _read(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            with path.open(errors="replace") as file:
                return file.read(_READ_BYTES)
    return ""

"""Gives the SDKs' own launch scripts what they expect of an image: ports, ssh, sshd and smspark-submit.

ModelTrainer and `@remote` upload such scripts, which they call drivers, in a channel of the job. The job's
command runs the driver, and that starts the user's code, perhaps through torchrun, mpirun or Spark.

`serve_driver` searches the driver's text to see which of those it starts. It returns a `Launcher`, which is the job's
command with the variables, mounts and programs that this driver needs. `agent/prepare/program.py` calls it.

The programs come from the `GuestCopy`, a copy of trainshed's own programs that the job can see. One of them is "lead",
guest/launchers/lead.py, which runs a distributed job's command on a host, and whatever must run beside it.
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

# Signs that a script uses a fixed port, on which two jobs would clash: it sets MASTER_PORT, reads the SDK's constant,
# or calls torchrun itself.
_FIXED_PORT = re.compile(
    # `MASTER_PORT=1234` or `environ["MASTER_PORT"]=port`, but no comparison with ==.
    r"""MASTER_PORT(?:["']\]\s*)?=(?!=)"""
    r"|SM_MASTER_PORT"
    r"|^[^#\n]*\btorchrun +-",  # `torchrun --nnodes 1`, outside a comment.
    re.MULTILINE,
)
# The line with which the SDKs' scripts set the port where a job's processes meet, and the scripts that have it.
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

    `argv` is the job's command. Each launcher keeps it as `shown`, so that the user sees it without our wrappers.
    """
    data = workspace.ml / "input" / "data"  # Each channel is a folder here.
    remote_driver = data / REMOTE_BOOTSTRAP_CHANNEL / "job_driver.sh"
    model_trainer_driver = data / "sm_drivers" / "sm_train.sh"
    driver_text = _read(remote_driver) or _read(model_trainer_driver)
    # On a Ray node, which jobs share, each job has a block of ports of its own, from `first_port` on.
    if plan.network.first_port:
        _move_sdk_port(data, Port.MASTER.of(plan))
    if "smspark-submit" in driver_text:
        return _spark(plan, guest_copy, argv)
    # The driver of `@remote` runs mpirun or torchrun itself. That of ModelTrainer runs a Python script which does.
    if "mpirun --host" in driver_text or "mpi_driver.py" in driver_text:
        return _mpi(plan, workspace, guest_copy, argv)
    if "torchrun --nnodes" in driver_text or "torchrun_driver.py" in driver_text:
        return _torchrun(plan, guest_copy, argv)
    return _plain(plan, data, driver_text, argv)


def runs_mpi_driver(workspace: Workspace) -> bool:
    """Return whether the job is that of a ModelTrainer with `distributed=MPI()`."""
    return "mpi_driver.py" in _read(workspace.ml / "input" / "data" / "sm_drivers" / "sm_train.sh")


def uses_fixed_master_port(plan: HostPlan, script: Path) -> bool:
    """Return whether the job's variables or its script choose MASTER_PORT, where PyTorch's processes meet.

    Otherwise the job takes the free port that we give it.
    """
    return "MASTER_PORT" in plan.variables or bool(_FIXED_PORT.search(_read(script)))


def _move_sdk_port(data: Path, port: int) -> None:
    """Change the port in the job's copies of the SDK's scripts. Two jobs on one node would both use 7777."""
    for path in filter(Path.is_file, (data / name for name in _SDK_PORT_FILES)):
        path.write_bytes(_SDK_PORT.sub(b"SM_MASTER_PORT = %d" % port, path.read_bytes()))


def _spark(plan: HostPlan, guest_copy: GuestCopy, argv: tuple[str, ...]) -> Launcher:
    """Return the launcher for a driver that runs smspark-submit, with our stand-in for that first on PATH."""
    variables = host_group_of(plan, plan.hosts).variables()  # They tell our programs how to reach the hosts.
    return Launcher(
        argv=argv, shown=argv, variables=variables, search_first=(str(guest_copy.spark_submit.parent),)
    )


def _mpi(plan: HostPlan, workspace: Workspace, guest_copy: GuestCopy, argv: tuple[str, ...]) -> Launcher:
    """Return the launcher for a driver that runs mpirun, with our stand-ins for ssh and sshd."""
    # A host has a port 22 of its own only on a bridged network, where each is in a private network on one machine.
    if len(plan.hosts) > 1 and not plan.network.bridged:
        raise AttemptFailed(
            "The SDK's MPI scripts need port 22 of each host, and on a cluster that is the machine's own.",
            "Use Torchrun, an estimator's `mpi` distribution, or trainshed.remote with use_mpirun.",
        )
    group = host_group_of(plan, plan.hosts)
    # SDK v3's driver appends all the job's variables, secret keys too, to /etc/environment.
    # So the job gets a private file at that path.
    environment_file = workspace.scratch / "etc-environment"
    environment_file.touch()
    # With --driver, lead gives each host a server that runs the commands which mpirun sends through our ssh.
    options = ["--driver"] if group.workers else []  # The workers are the hosts after the first.
    return Launcher(
        argv=guest_command(guest_copy, "lead", *options, "--", *argv),
        shown=argv,
        variables=mpi_variables(guest_copy, group),
        mounts=(
            # The drivers start sshd by this path, and not from PATH.
            Bind(guest_copy.sshd, Path("/usr/sbin/sshd")),
            Bind(environment_file, Path("/etc/environment"), writable=True),
        ),
        search_first=(str(guest_copy.ssh.parent),),
        uses_fixed_ports=True,
    )


def _torchrun(plan: HostPlan, guest_copy: GuestCopy, argv: tuple[str, ...]) -> Launcher:
    """Return the launcher for a driver that runs torchrun, whose port the driver chooses."""
    return Launcher(
        argv=guest_command(guest_copy, "lead", "--", *argv),
        shown=argv,
        variables=host_group_of(plan, plan.hosts).variables(),
        uses_fixed_ports=True,
    )


def _plain(plan: HostPlan, data: Path, driver_text: str, argv: tuple[str, ...]) -> Launcher:
    """Return the launcher for any other driver, or for none. It runs the command as it is.

    The driver or the user's script may still use a fixed port, and the launcher's `uses_fixed_ports` says so.
    """
    # If the job names no script, this is a folder, which reads as "".
    users_script = data / "code" / _entry_script(data)
    uses_fixed_port = bool(_FIXED_PORT.search(driver_text)) or uses_fixed_master_port(plan, users_script)
    return Launcher(argv=argv, shown=argv, uses_fixed_ports=uses_fixed_port)


def _entry_script(data: Path) -> str:
    """Return the path of a ModelTrainer's script in the channel `code`, or "" if the job names none."""
    with suppress(ValueError, KeyError):
        return json.loads(_read(data / "sm_drivers" / "sourcecode.json"))["entry_script"] or ""
    return ""


def _read(path: Path) -> str:
    """Return the start of a file's text, or "" if it cannot be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open(errors="replace") as file:
                return file.read(_READ_BYTES)
    return ""

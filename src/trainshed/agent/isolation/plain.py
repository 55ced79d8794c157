"""What changes for a job that runs as a plain process, where no sandbox can be made."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.agent.isolation.api import Bind, Mount
from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import ML_ROOT, Entrypoint, HostPlan
from trainshed.system.workspace import Workspace


def check_plain_process(plan: HostPlan, workspace: Workspace, problem: str) -> str:
    """Raise AttemptFailed if the job cannot do without a sandbox. Otherwise return a notice for its user.

    `problem` says why there is no sandbox.
    """
    if plan.config.isolation == "sandbox":
        raise AttemptFailed("The config demands a sandbox.", problem)
    may_run_plain = plan.key_id == OWNER_KEY_ID or plan.config.isolation == "process"
    if not may_run_plain:
        raise AttemptFailed("A job of any key but the owner's needs a sandbox.", problem)
    if plan.network_isolation:
        raise AttemptFailed("Network isolation needs a sandbox.", problem)
    if plan.network.bridged:  # Each host is to have a private network.
        raise AttemptFailed("Several hosts on one machine need a sandbox.", problem)
    if _needs_real_ml_root(plan):
        raise AttemptFailed(
            "This command needs a real /opt/ml, and so a sandbox or a container image.", problem
        )
    paths, host_names = ("SM_* paths", "names in SM_HOSTS") if plan.toolkit else ("paths", "hosts' names")
    return (
        f"The job runs as a plain process. Its {paths} lead to {workspace.ml}, not /opt/ml, and nothing is"
        f" masked: it can read and change all your files, ~/.aws included. The {host_names} do not"
        f" resolve. {problem}"
    )


def _needs_real_ml_root(plan: HostPlan) -> bool:
    """Return whether the command names /opt/ml, and that will not be replaced by the job's real folder."""
    if not isinstance(plan.program, Entrypoint) or plan.program.relocatable:
        return False
    return ML_ROOT in " ".join(plan.program.argv)


def adapt_to_plain_process(mounts: Sequence[Mount], cache: Path, workspace: Workspace, problem: str) -> None:
    """Make links that stand in for the mounts, and for the job's ~/.cache.

    Raises AttemptFailed for a mount that no link can stand in for. `problem` says why there is no sandbox.
    """
    (workspace.scratch / "home").mkdir()
    (workspace.scratch / "home" / ".cache").symlink_to(cache)
    for mount in mounts:
        # A link could not keep a read-only folder from being written.
        if not (isinstance(mount, Bind) and mount.writable and mount.target.is_relative_to(ML_ROOT)):
            raise AttemptFailed(f"The path {mount.target} needs a sandbox.", problem)
        link = workspace.host_path(mount.target)
        link.parent.mkdir(parents=True, exist_ok=True)
        if link.is_dir():
            link.rmdir()
        link.symlink_to(mount.source)

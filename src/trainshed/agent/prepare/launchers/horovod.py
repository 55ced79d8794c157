"""Finds out whether a job uses Horovod, which is compiled only for the jobs that do."""

from pathlib import Path

from trainshed.agent.prepare.launchers.drivers import runs_mpi_driver
from trainshed.model.plans.imports import imported_modules
from trainshed.model.plans.plan import HostPlan
from trainshed.system.files import walk
from trainshed.system.workspace import Workspace

_READ_BYTES = 1 << 20


def uses_horovod(plan: HostPlan, workspace: Workspace, code: Path) -> bool:
    """Return whether MPI launches the job, and its code imports Horovod."""
    hyperparameters = plan.toolkit.hyperparameters if plan.toolkit else {}
    # An estimator asks for MPI with this hyperparameter, and SDK v3's ModelTrainer with a driver script.
    has_distribution = hyperparameters.get("sagemaker_mpi_enabled", "").lower() == "true"
    if not (has_distribution or runs_mpi_driver(workspace)):
        return False
    for name, entry in walk(code):
        if name.endswith(".py") and entry.is_file(follow_symlinks=False):
            with open(entry.path, "rb") as file:
                if "horovod" in imported_modules(file.read(_READ_BYTES)):
                    return True
    return False

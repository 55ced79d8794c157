"""Finds the packages that an MPI job will import, so that Horovod is compiled only for a job that uses it."""

from pathlib import Path

from trainshed.agent.prepare.launchers.drivers import runs_mpi_driver
from trainshed.model.plans.imports import imported_modules
from trainshed.model.plans.plan import HostPlan
from trainshed.system.files import walk
from trainshed.system.workspace import Workspace

_READ_BYTES = 1 << 20


def mpi_job_imports(plan: HostPlan, workspace: Workspace, code: Path) -> set[str]:
    """Return the modules that the job's code imports, or none if MPI does not launch it."""
    hyperparameters = plan.toolkit.hyperparameters if plan.toolkit else {}
    # An estimator asks for MPI with this hyperparameter, and SDK v3's ModelTrainer with a driver script.
    has_distribution = hyperparameters.get("sagemaker_mpi_enabled", "").lower() == "true"
    if not (has_distribution or runs_mpi_driver(workspace)):
        return set()
    imported: set[str] = set()
    for name, entry in walk(code):
        if name.endswith(".py") and entry.is_file(follow_symlinks=False):
            with open(entry.path, "rb") as file:
                imported.update(imported_modules(file.read(_READ_BYTES)))
    return imported

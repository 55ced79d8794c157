"""Finds the requirements that an SDK's own scripts would install inside the job, so that a layer can hold them.

ModelTrainer, `@remote` and a pipeline's `@step` run pip in every job. Where a layer gives the same result, the
job gets the layer, and `guest.startup` ends that one pip command as it starts. It recognises the command by the
file's path as the SDK spells it, which we return in `RequirementsFile.sdk_argument`.

A layer is a cached folder of installed packages, which is added to a job's environment. Files are read here to
one byte past MAX_FILE_BYTES, so that the parser can tell when one is too large.
"""

import json
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from trainshed.agent.environments.requirements.parser import MAX_FILE_BYTES, RequirementsFile
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import Entrypoint, HostPlan, PlannedRequirements
from trainshed.model.plans.toolkit import STEP_FILES_CHANNEL
from trainshed.system.workspace import Workspace

_CODE_IN_JOB = "/opt/ml/input/data/code"
_REMOTE_WORKSPACE = "sagemaker_remote_function_workspace"
_PRE_EXECUTION_SCRIPT = "pre_exec.sh"
# SDK v2 adds a line such as `sagemaker>=2.245.0,<3.0.0` to the dependencies of every remote function.
_SDK_LINE = re.compile(rb"^sagemaker>=2[\d.]*,<3[\d.]*\r?$", re.MULTILINE)
# Reading raises one of these if the job's files are not laid out as the SDK does it. The job then gets no layer.
_UNREADABLE = (OSError, EOFError, ValueError, LookupError, TypeError, tarfile.TarError, zipfile.BadZipFile)


class _NotCached(Exception):
    """Why a layer might not give what the SDK's own pip command would."""


def find_sdk_requirements(
    plan: HostPlan,
    workspace: Workspace,
    installed: Mapping[str, str],
    say: Callable[[str], None],
    *,
    base: str,
) -> RequirementsFile | None:
    """Return the file to install ahead, if any.

    `installed` has the versions in the job's environment, and `base` is /opt/ml as the job sees it. `say` tells
    the user when the requirements cannot be cached.
    """
    if not isinstance(plan.program, Entrypoint):
        return None
    try:
        if plan.program.requirements:
            return _of_plan(plan.program.requirements, workspace, base)
        if plan.toolkit is None:  # It is not a training job.
            return None
        if plan.environment.remote_sdk:  # Only a remote function's job has this version.
            return _of_remote_function(plan, workspace, installed)
        return _of_model_trainer(workspace)
    except _NotCached as reason:
        say(f"The SDK installs the requirements anew in each job, because {reason}.")
    except (*_UNREADABLE, AttemptFailed):
        pass
    return None


def _of_plan(planned: PlannedRequirements, workspace: Workspace, base: str) -> RequirementsFile:
    """Return the file that the plan itself names, in an input's folder or in an archive."""
    name = os.path.normpath(planned.name)
    if name.startswith(("..", "/")):
        raise _NotCached(f"{planned.name} is not in the job's code")
    if planned.archive:
        content = _read_from_tar(workspace.host_path(planned.archive), name)
        return replace(_unpacked(content, name, workspace), sdk_argument=planned.name)
    folder = workspace.host_path(planned.folder)
    in_job = os.path.join(base, folder.relative_to(workspace.ml))
    file = RequirementsFile(path=folder / name, folder=in_job, name=name, sdk_argument=planned.name)
    _check_includes(file)
    return file


def _of_model_trainer(workspace: Workspace) -> RequirementsFile | None:
    """Return the file that ModelTrainer's sourcecode.json names, if any."""
    data = workspace.ml / "input" / "data"
    source = json.loads((data / "sm_drivers" / "sourcecode.json").read_bytes())
    argument = source["requirements"]
    if not argument or not source["source_dir"]:
        return None
    name = os.path.relpath(os.path.join(_CODE_IN_JOB, argument), _CODE_IN_JOB)
    if name.startswith(".."):
        raise _NotCached(f"{argument} is not in source_dir")
    if source["source_dir"].endswith(".tar.gz"):
        content = _read_from_tar(data / "code" / os.path.basename(source["source_dir"]), name)
        return replace(_unpacked(content, name, workspace), sdk_argument=argument)
    file = RequirementsFile(path=data / "code" / name, folder=_CODE_IN_JOB, name=name, sdk_argument=argument)
    _check_includes(file)
    return file


def _check_includes(file: RequirementsFile) -> None:
    """Raise AttemptFailed if the file includes one from outside the job's code, as with `-r`.

    Such a path may lead into another input, and then holds only inside the job.
    """
    file.read(variables={}, only_own_files=True)


def _of_remote_function(
    plan: HostPlan, workspace: Workspace, installed: Mapping[str, str]
) -> RequirementsFile | None:
    """Return the dependencies of a `@remote` or `@step` function, if a layer can hold them."""
    argv = plan.program.argv if isinstance(plan.program, Entrypoint) else ()
    name = json.loads(argv[argv.index("--dependency_settings") + 1])["dependency_file"]
    if not name or not name.endswith(".txt"):
        return None
    content, has_commands = _read_dependencies(workspace.ml / "input" / "data", name)
    if installed.get("sagemaker") == plan.environment.remote_sdk:
        content = _SDK_LINE.sub(b"", content)  # An upgrade would give the job another SDK than its caller's.
    if has_commands:
        if content.strip():
            raise _NotCached("the pre-execution commands come first, and may change what pip does")
        return None  # The file is empty now, but the commands may fill it.
    if plan.environment.conda_environment or "SAGEMAKER_JOB_CONDA_ENV" in plan.variables:
        return None  # The SDK then runs pip through `conda run`.
    return replace(
        _unpacked(content, name, workspace),
        upgrade=True,
        # The SDK raises its RuntimeEnvironmentError when the job's FailureReason has these words.
        failure_opening="RuntimeEnvironmentError: ",
        sdk_argument=f"/{_REMOTE_WORKSPACE}/{name}",
    )


def _read_dependencies(channels: Path, name: str) -> tuple[bytes, bool]:
    """Return the content of a function's dependency file, and whether it has pre-execution commands."""
    # The SDK packs the dependency file and the pre-execution script in workspace.zip. The steps of a pipeline
    # share that archive, so each step gets these two files in a channel of its own.
    step_files = channels / STEP_FILES_CHANNEL
    if step_files.is_dir():
        if os.path.basename(name) != name:
            raise _NotCached(f"{name} is not among the step's files")
        with open(step_files / name, "rb") as file:
            return file.read(MAX_FILE_BYTES + 1), (step_files / _PRE_EXECUTION_SCRIPT).exists()
    with zipfile.ZipFile(channels / "sm_rf_user_ws" / "workspace.zip") as archive:
        has_commands = f"{_REMOTE_WORKSPACE}/{_PRE_EXECUTION_SCRIPT}" in archive.namelist()
        with archive.open(f"{_REMOTE_WORKSPACE}/{name}") as member:
            return member.read(MAX_FILE_BYTES + 1), has_commands


def _read_from_tar(path: Path, name: str) -> bytes:
    with tarfile.open(path, "r|gz") as archive:
        for member in archive:
            if os.path.normpath(member.name) == name and member.isfile():
                content = archive.extractfile(member)
                assert content is not None
                return content.read(MAX_FILE_BYTES + 1)
    raise FileNotFoundError(name)


def _unpacked(content: bytes, name: str, workspace: Workspace) -> RequirementsFile:
    """Write out a file from an archive that the job has yet to unpack. It must need no other file."""
    folder = workspace.job_folder / "requirements"
    folder.mkdir()
    file = RequirementsFile(path=folder / Path(name).name, folder=str(folder), name=Path(name).name)
    file.path.write_bytes(content)
    if file.read(variables={}).names_relative_paths:
        raise _NotCached(f"{name} names other files in the job's archive")
    return file

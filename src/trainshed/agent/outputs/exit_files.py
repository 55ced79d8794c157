"""Reads the small files in which a job says how it ended.

The plan names them: the failure file is /opt/ml/output/failure, and a processing job's message file is
/opt/ml/output/message.
"""

import os

from trainshed.agent.outputs.packing import open_content
from trainshed.model.jobs.failure_reason import MAX_FAILURE_REASON_LENGTH
from trainshed.model.plans.plan import HostPlan
from trainshed.system.files import is_real_folder
from trainshed.system.workspace import Workspace

_MAX_MESSAGE_BYTES = 1024
_MAX_CHARACTER_BYTES = 4  # In UTF-8.


def read_failure_text(plan: HostPlan, workspace: Workspace) -> str | None:
    """Return the start of the plan's failure file, if the job wrote one."""
    content = _read_start(workspace, plan.failure_file, _MAX_CHARACTER_BYTES * MAX_FAILURE_REASON_LENGTH)
    return content.decode(errors="replace")[:MAX_FAILURE_REASON_LENGTH] or None


def read_exit_message(plan: HostPlan, workspace: Workspace) -> str | None:
    """Return the start of the plan's message file, if the job wrote one."""
    # The cut may fall inside a character, whose rest is dropped.
    return _read_start(workspace, plan.message_file, _MAX_MESSAGE_BYTES).decode(errors="ignore") or None


def _read_start(workspace: Workspace, job_path: str | None, size: int) -> bytes:
    """Return the first bytes of the file that the job knows as `job_path`, or b"" if there is no such file.

    No link is followed, since the job could point one at a file that its sandbox hides from it.
    """
    if job_path is None:
        return b""
    # `workspace.ml` is the job's /opt/ml. Links above it are not the job's, so only those are resolved.
    path = workspace.ml.resolve() / workspace.host_path(job_path).relative_to(workspace.ml)
    if not is_real_folder(path.parent) or os.path.islink(path) or not os.path.isfile(path):
        return b""
    with open_content(str(path)) as file:
        return file.read(size)

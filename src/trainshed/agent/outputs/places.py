"""Maps the folders that a job saw to where they are on this host, so that `listing.py` can follow the job's links.

A link that the job made names a path as the job saw it, such as /tmp/best.pt, and the agent is outside the sandbox.
"""

import os
from pathlib import Path

from trainshed.agent.prepare.job_variables import POOL_CACHE
from trainshed.model.plans.plan import ML_ROOT, HostPlan
from trainshed.system.workspace import Workspace

# Where each folder is on this host, by its path in the job. The innermost folder around a path counts.
# The value is None for a folder whose files are not the job's own, such as /usr or an input. For example:
#     {"/opt/ml": workspace.ml, "/opt/ml/input/data/train": None, "/usr": None}
Places = dict[str, Path | None]


def places_of_job(plan: HostPlan, workspace: Workspace) -> Places:
    """Return the places of the sandbox's folders, of /opt/ml and of the checkpoint folder."""
    places = _sandbox_places(workspace.sandbox_root.resolve()) | _ml_places(plan, workspace)
    checkpoints = plan.checkpoints
    # A checkpoint folder in /opt/ml is covered already. One outside it is kept at `workspace.checkpoints`.
    if checkpoints and workspace.checkpoint_folder(checkpoints) == workspace.checkpoints:
        places[os.path.normpath(checkpoints.local_path)] = workspace.checkpoints.resolve()
    return places


def _ml_places(plan: HostPlan, workspace: Workspace) -> Places:
    """Return the places of /opt/ml, and of the folders in it whose files are not the job's own."""
    ml = workspace.ml.resolve()
    # The inputs, and the cache that a warm pool passes from job to job. Each is relative to /opt/ml.
    not_own = [POOL_CACHE, *(os.path.relpath(each.path, ML_ROOT) for each in plan.inputs)]
    places: Places = {}
    # A job in a sandbox sees the folder as /opt/ml. One without sees its path on this host, with or without links.
    for path_in_job in (ML_ROOT, str(workspace.ml), str(ml)):
        places[path_in_job] = ml
        places |= {os.path.normpath(f"{path_in_job}/{name}"): None for name in not_own}
    return places


def _sandbox_places(root: Path) -> Places:
    """Return the places of the sandbox whose / is the folder `root`, or none if the job had no sandbox."""
    if not root.exists():
        return {}
    # The job had a /tmp and a /root of its own. The machine's other top-level folders were only shown to it.
    places: Places = {f"/{name}": None for name in os.listdir("/") if name not in ("tmp", "root")}
    places["/"] = root
    places["/root/.cache"] = None  # Caches that outlast the job are mounted here.
    places["/var/tmp"] = root.with_name(f"{root.name}-var-tmp")  # `isolation/layouts.py` makes this folder.
    return places

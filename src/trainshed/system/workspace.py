"""The paths in the folder of one host in one attempt, which the agent and the service share.

A newer service adopts the agents of an older one. So `plan.json`, `spool`, `doorbell`, `orders` and `outbox`
must keep their names.
"""

import copy
import os
from collections.abc import Mapping
from pathlib import Path

from trainshed.model.jobs.spec import Checkpoints
from trainshed.model.plans.plan import ML_ROOT
from trainshed.system.files import walk


class Workspace:
    """The paths in one host's folder."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.home = root.parents[2]  # The root is HOME/jobs/ATTEMPT/HOST.
        self.plan = root / "plan.json"
        self.spool = root / "spool"  # The agent appends its events and the job's output, for the service.
        self.doorbell = root / "doorbell"  # A FIFO, to which a byte is written whenever the spool has grown.
        self.orders = root / "orders"  # A FIFO of `AgentOrder` bytes.
        self.outbox = root / "outbox"  # Files that are to become objects.
        self.checkpoints = root / "checkpoints"  # Used only if the job's checkpoint path is outside /opt/ml.
        self._place_job_in(root)

    def of_container(self, number: int) -> "Workspace":
        """Return the workspace of one of a model's containers, which has its own /opt/ml and scratch."""
        workspace = copy.copy(self)
        workspace._place_job_in(self.root / f"container-{number}")
        return workspace

    def _place_job_in(self, folder: Path) -> None:
        """Set the paths of the job's own files, which lie in `folder`."""
        self.ml = folder / "ml"  # The job's /opt/ml.
        self.scratch = folder / "scratch"  # All that can be deleted once the job's processes have ended.
        self.sandbox_root = self.scratch / "root"  # Holds the sandbox's own files, such as its /tmp.
        # The job sees this folder under the same path, and finds that path in TRAINSHED_JOB_FOLDER.
        self.job_folder = self.scratch / "job"
        self.layers = self.scratch / "channels"  # Copies of inputs, and what the job writes over them.

    def host_path(self, job_path: Path | str) -> Path:
        """Return where on this machine a path under the job's /opt/ml is. Raises ValueError for any other."""
        return self.ml / Path(os.path.normpath(job_path)).relative_to(ML_ROOT)

    def checkpoint_folder(self, checkpoints: Checkpoints | None) -> Path | None:
        """Return where on this machine the job's checkpoints are, if it has any."""
        if checkpoints is None:
            return None
        if Path(checkpoints.local_path).is_relative_to(ML_ROOT):
            return self.host_path(checkpoints.local_path)
        return self.checkpoints

    def saved_folders(self, paths: Mapping[str, str], checkpoints: Checkpoints | None) -> dict[str, Path]:
        """Return those of the checkpoint folder and of the job's `paths` that are not empty.

        `paths` has folders under /opt/ml, each by a word for it, such as "model". The result has
        the same keys, and paths of this machine.
        """
        folders = {"checkpoints": self.checkpoint_folder(checkpoints)}
        folders |= {word: self.host_path(path) for word, path in paths.items()}
        return {word: folder for word, folder in folders.items() if folder and _has_content(folder)}


def _has_content(folder: Path) -> bool:
    """Return whether a folder has any entry. A link that a job has put in the folder's place is not followed."""
    return not folder.is_symlink() and next(walk(folder), None) is not None

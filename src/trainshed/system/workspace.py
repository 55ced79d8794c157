"""The folder of one host in one attempt. A newer service adopts it, so the names up to `outbox` are a format."""

from pathlib import Path

from trainshed.model.jobs.spec import Checkpoints


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.home = root.parents[2]
        self.plan = root / "plan.json"
        self.spool = root / "spool"
        self.doorbell = root / "doorbell"  # A FIFO, rung after each write to the spool.
        self.orders = root / "orders"  # A FIFO of `Order` bytes.
        self.outbox = root / "outbox"  # Files that are to become objects.
        self.ml = root / "ml"  # The job's /opt/ml.
        self.checkpoints = root / "checkpoints"  # When their path is outside /opt/ml.
        self.scratch = root / "scratch"  # All that can go once the job's processes have.
        self.sandbox_root = self.scratch / "root"
        # The job sees this folder under the same path, and finds it in a variable.
        self.job_folder = self.scratch / "job"
        self.layers = self.scratch / "channels"

    def checkpoint_folder(self, checkpoints: Checkpoints | None) -> Path | None:
        if checkpoints is None:
            return None
        path = Path(checkpoints.local_path)
        return self.ml / path.relative_to("/opt/ml") if path.is_relative_to("/opt/ml") else self.checkpoints

"""Fills a host's /opt/ml: configuration, channels, code and checkpoints."""

import json
from contextlib import suppress
from pathlib import Path

from trainshed.agent.checkpoints.restore import restore
from trainshed.agent.control.reporter import Reporter
from trainshed.agent.inputs.channels import Channels, first_files
from trainshed.agent.inputs.code import fetch_code
from trainshed.agent.isolation.api import Bind, Mount
from trainshed.agent.outputs.continuous import Mirror
from trainshed.agent.prepare.job_variables import POOL_CACHE
from trainshed.agent.prepare.preflight import blocked, check_job
from trainshed.agent.transfer.local import Transfer
from trainshed.model.data.locations import LocalLocation, S3Location, parse_location
from trainshed.model.errors import NotFound
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import Phase, PhaseEntered, Staged
from trainshed.model.jobs.spec import Checkpoints, JobOutput
from trainshed.model.plans.plan import HostPlan, ToolkitScript
from trainshed.system.home import Home
from trainshed.system.workspace import Workspace

_FOLDERS = ("code", "model", "input/config", "input/data", "output/data", "output/intermediate")


class Staging:
    """What is not inside the workspace's `ml` folder is in `mounts`."""

    def __init__(
        self, plan: HostPlan, home: Home, workspace: Workspace, transfer: Transfer, reporter: Reporter
    ) -> None:
        self._plan, self._workspace, self._transfer, self._reporter = plan, workspace, transfer, reporter
        self._cache = home.cache
        self.mounts: list[Mount] = []
        self.mirrors: list[Mirror] = []
        self.checkpoint_folder: Path | None = None
        self.shared_bytes = 0
        self._empty_channels: list[str] = []
        self._channels: Channels | None = None
        self.code = workspace.ml / ("code" if isinstance(plan.program, ToolkitScript) else "input/data/code")
        for folder in _FOLDERS:
            (workspace.ml / folder).mkdir(parents=True)
        workspace.scratch.mkdir()
        for name, content in plan.config_files.items():
            (workspace.ml / "input" / "config" / name).write_text(content)
        if plan.pool:
            cache = home.pools / plan.pool / plan.host
            cache.mkdir(parents=True, exist_ok=True)
            self.mounts.append(Bind(cache, Path("/opt/ml", POOL_CACHE), writable=True))

    def fetch(self, *, overlays: bool, as_toolkit: bool) -> None:
        """`as_toolkit` adds what the toolkit in AWS's images does, unless the job's image has its own."""
        plan, workspace = self._plan, self._workspace
        self._reporter.emit(PhaseEntered(Phase.DOWNLOADING, "Downloading input data"))
        channels = self._channels = Channels(
            plan, workspace, self._transfer, self._reporter, sandboxed=overlays
        )
        staged = {channel.name: channels.stage(channel) for channel in plan.channels}
        self.mounts += [mount for each in staged.values() for mount in each.mounts]
        self.shared_bytes = sum(each.shared_bytes for each in staged.values())
        self._empty_channels = [
            name for name, each in staged.items() if each.mounts and each.names and not each.shared_bytes
        ]
        code_version = ""
        if as_toolkit and isinstance(plan.program, ToolkitScript):
            if plan.program.source:
                code_version = fetch_code(plan.program.source, workspace, self._transfer)
            self._mirror_intermediate_output()
        folders = {name: each.folder for name, each in staged.items() if each.folder}
        self._reporter.emit(
            Staged(
                {name: each.names for name, each in staged.items()},
                first_files(self.code),
                {name: state.first_files for name, state in folders.items()},
                {name: state.digest for name, state in folders.items()},
                {name: each.version for name, each in staged.items()},
                code_version,
            )
        )
        if plan.checkpoints:
            self._restore(plan.checkpoints)
        for output in plan.outputs:
            self._mirror_tensorboard_output(output)
        if plan.attempt > 1 and plan.host == plan.hosts[0]:
            self._withdraw_earlier_outputs()

    def changed_inputs(self) -> str:
        """Say which input files were altered while the job ran, or return an empty text."""
        return self._channels.describe_changes() if self._channels else ""

    def check(self, interpreter: str | None) -> None:
        """Once for each job. Without an interpreter, imports are not judged."""
        plan = self._plan
        if plan.attempt == 1 and plan.host == plan.hosts[0]:
            findings = check_job(
                plan, self.code, interpreter, self._cache, empty_channels=self._empty_channels
            )
            for finding in findings:
                self._reporter.notice(str(finding))
            if findings and plan.check:
                raise blocked(findings)

    def _withdraw_earlier_outputs(self) -> None:
        """Or a failed attempt's files would pass for part of this one's. A local folder may hold others too."""
        artifacts = self._plan.artifacts
        if isinstance(artifacts, S3Location):
            names = ("model.tar.gz", "output.tar.gz", "model/", "data/")
            with suppress(NotFound):
                stale = [stored for name in names for stored in self._transfer.list(artifacts.child(name))]
                self._transfer.publish([(stored.location, None) for stored in stale])

    def _mirror_intermediate_output(self) -> None:
        hyperparameters = json.loads(self._plan.config_files["hyperparameters.json"])
        root = hyperparameters.get("sagemaker_s3_output", "").strip('"')
        if root.startswith("s3://"):
            location = parse_location(root).child(f"{self._plan.job_name}/output/intermediate")
            folder = self._workspace.ml / "output" / "intermediate"
            self.mirrors.append(Mirror(folder, location, self._transfer, self._reporter))

    def _restore(self, checkpoints: Checkpoints) -> None:
        folder = self._workspace.checkpoint_folder(checkpoints)
        assert folder is not None
        if folder == self._workspace.checkpoints:
            self.mounts.append(Bind(folder, Path(checkpoints.local_path), writable=True))
        folder.mkdir(parents=True, exist_ok=True)
        self.checkpoint_folder = folder.resolve()  # Before the job can put a link in its place.
        restore(self._plan, checkpoints.location, self.checkpoint_folder, self._transfer, self._reporter)

    def _mirror_tensorboard_output(self, output: JobOutput) -> None:
        if self._plan.service.is_remote and isinstance(output.location, LocalLocation):
            raise AttemptFailed(
                f"The TensorBoard path is {output.location}, on the service's machine, and the job runs on a node.",
                "Give an s3:// URI.",
            )
        path, checkpoints = Path(output.local_path), self._plan.checkpoints
        if path.is_relative_to("/opt/ml"):
            folder = self._workspace.ml / path.relative_to("/opt/ml")
        elif checkpoints and path.is_relative_to(checkpoints.local_path):
            folder = self._workspace.checkpoints / path.relative_to(checkpoints.local_path)
        else:
            # First, since the checkpoint folder may be mounted inside it.
            folder = self._workspace.ml / "output" / "tensorboard"
            self.mounts.insert(0, Bind(folder, path, writable=True))
        folder.mkdir(parents=True, exist_ok=True)
        self.mirrors.append(Mirror(folder, output.location, self._transfer, self._reporter))

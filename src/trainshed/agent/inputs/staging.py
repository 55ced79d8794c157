"""Fills a host's /opt/ml as its plan says: files, folders, inputs, code and checkpoints."""

from pathlib import Path

from trainshed.agent.checkpoints.restore import restore
from trainshed.agent.control.reporter import Reporter
from trainshed.agent.inputs.channels import Channels, first_files
from trainshed.agent.inputs.code import fetch_code
from trainshed.agent.isolation.api import Bind, Mount
from trainshed.agent.outputs.file_by_file import FileUploader
from trainshed.agent.outputs.merged import withdraw_earlier_outputs
from trainshed.agent.prepare.job_variables import POOL_CACHE
from trainshed.agent.prepare.preflight import check_job
from trainshed.agent.transfer.base import Transfer
from trainshed.model.data.locations import LocalLocation
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import Phase, PhaseEntered, Staged
from trainshed.model.jobs.spec import Checkpoints
from trainshed.model.plans.plan import ML_ROOT, FileOutput, HostPlan, ToolkitScript
from trainshed.system.home import Home
from trainshed.system.workspace import Workspace


class Staging:
    """Puts a job's files in the workspace's `ml` folder, and collects `mounts` for those that stay elsewhere.

    `fetch` and then `run_preflight` are called before the command starts. `fetch` fills in `mounts`, `uploaders`,
    `checkpoint_folder` and `shared_bytes`, which `agent/host.py` reads afterwards.
    """

    def __init__(
        self, plan: HostPlan, home: Home, workspace: Workspace, transfer: Transfer, reporter: Reporter
    ) -> None:
        """Make the plan's folders and configuration files. The inputs come later, with `fetch`."""
        self._plan = plan
        self._workspace = workspace
        self._transfer = transfer
        self._reporter = reporter
        self._cache = home.cache
        self._empty_channels: list[str] = []
        self._channels: Channels | None = None
        self.mounts: list[Mount] = []
        self.uploaders: list[FileUploader] = []
        self.checkpoint_folder: Path | None = None
        self.shared_bytes = 0  # The size of the inputs that are mounted, and so not in the job's own folder.
        # Where the job's code is on this machine. The folder need not exist.
        self.code = (
            workspace.host_path(plan.code_folder) if plan.code_folder else workspace.scratch / "no-code"
        )
        self._make_files()
        if plan.pool:  # A warm pool has a cache folder that outlasts its jobs.
            cache = home.pools / plan.pool / plan.host
            cache.mkdir(parents=True, exist_ok=True)
            self.mounts.append(Bind(cache, Path(ML_ROOT, POOL_CACHE), writable=True))

    def fetch(self, *, overlays: bool, as_toolkit: bool) -> None:
        """Fetch the inputs and the checkpoints, and get the outputs' folders ready.

        `as_toolkit` adds what the toolkit in AWS's images does, for a job whose image does not do it.

        `overlays` says whether the isolation can mount inputs, which spares copying them.
        """
        plan = self._plan
        self._reporter.emit(PhaseEntered(Phase.DOWNLOADING, plan.phase_messages.downloading))
        self._channels = Channels(plan, self._workspace, self._transfer, self._reporter, overlays=overlays)
        staged = self._channels.stage_all()
        for name, each in staged.items():
            self.mounts += each.mounts
            self.shared_bytes += each.shared_bytes
            if each.is_empty:
                self._empty_channels.append(name)
        file_outputs = [output for output in plan.outputs if isinstance(output, FileOutput)]
        code_version = ""
        if as_toolkit and isinstance(plan.program, ToolkitScript):
            if plan.program.source:
                code_version = fetch_code(plan.program.source, self._workspace, self._transfer)
            if plan.program.intermediate_output:
                file_outputs.append(plan.program.intermediate_output)
        folders = {name: each.folder for name, each in staged.items() if each.folder}
        self._reporter.emit(
            Staged(
                channels={name: each.names for name, each in staged.items()},
                source_files=first_files(self.code),
                folders={name: state.first_files for name, state in folders.items()},
                folder_digests={name: state.digest for name, state in folders.items()},
                channel_versions={name: each.version for name, each in staged.items()},
                code_version=code_version,
            )
        )
        if plan.checkpoints:
            self._restore(plan.checkpoints)
        for output in file_outputs:
            self._add_uploader(output)
        if plan.attempt > 1 and plan.host == plan.hosts[0]:
            # One host deletes what an earlier attempt uploaded, which would pass for this attempt's output.
            withdraw_earlier_outputs(plan, self._transfer)

    def describe_changed_inputs(self) -> str:
        """Return a message that names the input files that were altered under the job, or an empty text."""
        return self._channels.describe_changes() if self._channels else ""

    def run_preflight(self, interpreter: str | None) -> None:
        """Run the preflight checks, once for each job. Without an interpreter, imports are not judged."""
        plan = self._plan
        if plan.attempt == 1 and plan.host == plan.hosts[0]:
            findings = check_job(
                plan, self.code, interpreter, self._cache, empty_channels=self._empty_channels
            )
            for finding in findings:
                self._reporter.notice(str(finding))
            if findings and plan.check:
                more = f" The log has {len(findings) - 1} more." if len(findings) > 1 else ""
                raise AttemptFailed(f"{findings[0]}{more}", "The job did not start, as --check asks.")

    def _make_files(self) -> None:
        plan = self._plan
        self._workspace.ml.mkdir()
        self._workspace.scratch.mkdir()
        folders = [Path(folder) for folder in plan.folders]
        folders += [Path(output.path) for output in plan.outputs if Path(output.path).is_relative_to(ML_ROOT)]
        folders += [Path(file).parent for file in (*plan.files, plan.failure_file, plan.message_file) if file]
        for folder in folders:
            self._workspace.host_path(folder).mkdir(parents=True, exist_ok=True)
        for path, content in plan.files.items():
            self._workspace.host_path(path).write_text(content, encoding="utf-8")

    def _restore(self, checkpoints: Checkpoints) -> None:
        """Fill the checkpoint folder. One that lies outside /opt/ml is mounted at its path."""
        folder = self._workspace.checkpoint_folder(checkpoints)
        assert folder is not None
        is_outside_ml = folder == self._workspace.checkpoints
        if is_outside_ml:
            self.mounts.append(Bind(folder, Path(checkpoints.local_path), writable=True))
        folder.mkdir(parents=True, exist_ok=True)
        self.checkpoint_folder = folder.resolve()  # Before the job can put a link in its place.
        restore(self._plan, checkpoints.location, self.checkpoint_folder, self._transfer, self._reporter)

    def _add_uploader(self, output: FileOutput) -> None:
        """Make the folder of an output that is uploaded file by file, and its uploader."""
        if self._plan.service.is_remote and isinstance(output.location, LocalLocation):
            raise AttemptFailed(
                f"The {output.name} path is {output.location}, on the service's machine, and the job runs on a node.",
                "Give an s3:// URI.",
            )
        path = Path(output.path)
        checkpoints = self._plan.checkpoints
        if path.is_relative_to(ML_ROOT):
            folder = self._workspace.host_path(path)
        elif checkpoints and path.is_relative_to(checkpoints.local_path):
            folder = self._workspace.checkpoints / path.relative_to(checkpoints.local_path)
        else:
            folder = self._workspace.ml / "mounted-outputs" / str(len(self.uploaders))
            # This mount goes before the others, since the checkpoint folder may be mounted inside it.
            self.mounts.insert(0, Bind(folder, path, writable=True))
        folder.mkdir(parents=True, exist_ok=True)
        self.uploaders.append(FileUploader(output, folder, self._transfer, self._reporter))

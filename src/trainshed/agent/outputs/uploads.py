"""Runs all of one host's uploads in the right order, for `agent/host.py`.

A job has two kinds of output. A merged output, such as the model, is put together from the files of all hosts. A
file-by-file output is uploaded by each host for itself, and is called continuous if that goes on while the job runs.

While the command runs, checkpoints and continuous outputs are uploaded in the background. At its end:

1. The last checkpoints are stored.
2. The file-by-file outputs are uploaded. If the attempt was cut short, only the continuous ones are.
3. Unless the attempt was cut short, the merged outputs, such as the model, are uploaded.

An attempt is cut short by an interruption, by a full disk, or by an error in the agent itself.

A step that fails does not stop the later ones. A "problem" is a sentence on such a failure, or "" for none.
"""

import socket
from collections.abc import Sequence

from msgspec.structs import replace

from trainshed.agent.checkpoints.sync import CheckpointSync
from trainshed.agent.control.orders import Orders
from trainshed.agent.control.reporter import Reporter
from trainshed.agent.outputs.file_by_file import FileUploader
from trainshed.agent.outputs.merged import MergedUploader
from trainshed.agent.transfer.base import Transfer
from trainshed.model.errors import TrainshedError, is_disk_full
from trainshed.model.jobs.ending import PROGRAM_FAILURES, Ending, EndingKind
from trainshed.model.jobs.events import AgentOrder, Phase, PhaseEntered, PublishFailed
from trainshed.model.plans.plan import HostPlan
from trainshed.system.workspace import Workspace


class Uploads:
    """The uploads of one host. Call `start` as the command starts, and one of the `finish` methods after it."""

    def __init__(
        self,
        plan: HostPlan,
        workspace: Workspace,
        transfer: Transfer,
        reporter: Reporter,
        orders: Orders,
        uploaders: Sequence[FileUploader],
    ) -> None:
        self._plan = plan
        self._workspace = workspace
        self._transfer = transfer
        self._reporter = reporter
        self._orders = orders
        # One for each file-by-file output. `agent/inputs/staging.py` fills this list later, so it must not be copied.
        self._uploaders = uploaders
        # The host sets this before `start`, if the job keeps checkpoints.
        self.checkpoints: CheckpointSync | None = None

    def start(self) -> None:
        """Start to upload checkpoints and continuous outputs in the background."""
        if self._plan.shell:  # `trainshed shell` uploads nothing.
            return
        interval_s = self._plan.config.checkpoint_interval_s
        for uploader in self._uploaders:
            uploader.start(interval_s)
        if self.checkpoints:
            self.checkpoints.start(interval_s)

    def finish(self, ending: Ending, exit_code: int, order: AgentOrder | None) -> Ending:
        """Upload what the job saved, and return the ending. A failed upload may turn that into UPLOAD_FAILED.

        `order` is the order that ended the command, if one did. VANISH imitates the loss of a host.
        """
        is_cut_short = order in (AgentOrder.INTERRUPT, AgentOrder.VANISH)
        if is_cut_short and self._plan.strict:
            # A strict job gets no more help than AWS gives, and there an interruption has no last upload.
            self._abandon()
            return ending
        problem = self.finish_cut_short(exit_code) if is_cut_short else self._finish_all(ending, exit_code)
        if not problem:
            return ending
        if ending.kind in PROGRAM_FAILURES:
            # The job's own failure came first, so it stays the ending.
            kept = kept_on_node(self._plan, self._workspace)
            self._reporter.emit(PublishFailed(f"What the job saved could not be uploaded: {problem}{kept}"))
            return ending
        return replace(ending, kind=EndingKind.UPLOAD_FAILED, message=problem)

    def finish_cut_short(self, exit_code: int) -> str:
        """Upload only the checkpoints and the continuous outputs, and return the first problem."""
        problem = self._finish_checkpoints(exit_code)
        for uploader in self._uploaders:
            uploader.stop()
            if uploader.output.continuous and not self._plan.shell:
                try:
                    uploader.finish()
                except (OSError, TrainshedError) as error:
                    problem = problem or _problem_of(error)
        return problem

    def _abandon(self) -> None:
        """Stop the background uploads, and upload nothing more."""
        if self.checkpoints:
            self.checkpoints.close()
        for uploader in self._uploaders:
            uploader.stop()

    def _finish_all(self, ending: Ending, exit_code: int) -> str:
        """Take all three steps. Return the merged outputs' problem, or else the first of the others."""
        self._reporter.emit(PhaseEntered(Phase.UPLOADING, self._plan.phase_messages.uploading))
        problem = self._finish_checkpoints(exit_code)
        for uploader in self._uploaders:
            uploader.stop()
            # An output may have another location for a failed job's files. An earlier problem fails the job too.
            job_failed = bool(problem) or ending.kind is not EndingKind.SUCCEEDED
            try:
                uploader.finish(failed=job_failed)
            except (OSError, TrainshedError) as error:
                problem = problem or _problem_of(error)
        return self._upload_merged(ending) or problem

    def _finish_checkpoints(self, exit_code: int) -> str:
        """Store the last checkpoints, and return any problem."""
        if not self.checkpoints:
            return ""
        try:
            self.checkpoints.finish(exit_code)
        except (OSError, TrainshedError) as error:
            return _problem_of(error)
        finally:
            self.checkpoints.close()
        return ""

    def _upload_merged(self, ending: Ending) -> str:
        """Upload the outputs that are merged from all hosts, and return any problem."""
        plan = self._plan
        merged = MergedUploader(plan, self._workspace, self._transfer, self._reporter)
        if not merged.outputs:
            return ""
        if len(plan.hosts) > 1 and plan.host == plan.hosts[0]:
            # The first host does the merging. The service orders that once the others have stored their parts.
            self._orders.wait_for(AgentOrder.MERGE)
        try:
            merged.upload(ending)
        except (OSError, TrainshedError) as error:
            return _problem_of(error)
        return ""


def kept_on_node(plan: HostPlan, workspace: Workspace) -> str:
    """Return a sentence on where a Ray node keeps the job's files, or "" on the service's own machine."""
    if not plan.service.is_remote:
        return ""
    return f" The job's files are kept in {workspace.ml} on {socket.gethostname()}."


def _problem_of(error: Exception) -> str:
    """Return the error as a sentence that ends in a full stop."""
    if is_disk_full(error):
        return "Insufficient disk space."
    return f"{error}".removesuffix(".") + "."

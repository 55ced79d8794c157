"""One host's part of one attempt, from its plan to its ending."""

import os
import signal
import socket
import time
import traceback
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from trainshed.agent.checkpoints.outbox import Outbox
from trainshed.agent.checkpoints.sync import CheckpointSync
from trainshed.agent.control.orders import Halted, Orders
from trainshed.agent.control.output_pipe import OutputPipe
from trainshed.agent.control.reporter import Reporter
from trainshed.agent.inputs.staging import Staging
from trainshed.agent.isolation.api import Enclosure, Overlay
from trainshed.agent.isolation.box import Box, BoxFailed
from trainshed.agent.isolation.container import Container
from trainshed.agent.monitor.usage import Meter, count_oom_kills
from trainshed.agent.monitor.watch import Exit, Watch
from trainshed.agent.outputs.exit_files import read_exit_message, read_failure_text
from trainshed.agent.outputs.file_by_file import name_limit_bytes
from trainshed.agent.outputs.merged import MergedUploader
from trainshed.agent.prepare.launch import Launch, Site
from trainshed.agent.prepare.preparation import prepare
from trainshed.agent.prepare.program import Program, Step, shown_command
from trainshed.agent.transfer.local import LocalTransfer, Transfer
from trainshed.agent.transfer.remote import RemoteTransfer
from trainshed.model.errors import TrainshedError, is_disk_full
from trainshed.model.jobs.ending import KEEPS_FILES, Ending, EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import (
    AgentOrder,
    AgentStarted,
    CommandFailed,
    HostEnded,
    Phase,
    PhaseEntered,
    PublishFailed,
)
from trainshed.model.plans.plan import PLAN_VERSION, HostPlan
from trainshed.system.files import free_bytes, remove_tree
from trainshed.system.home import RESERVE_BYTES, Home
from trainshed.system.workspace import Workspace

_decode_plan = msgspec.json.Decoder(HostPlan).decode
_SHORT_JOB_S = 0.05
_FULL_BELOW_BYTES = 1 << 20
_CUT_OFF = Exit(128 + signal.SIGKILL, signal.SIGKILL)
_HALTED = {
    AgentOrder.STOP: EndingKind.STOPPED,
    AgentOrder.INTERRUPT: EndingKind.INTERRUPTED,
    AgentOrder.VANISH: EndingKind.HOST_LOST,
}


def run_host(home: Home, workspace: Workspace, doorbell: int) -> bool:
    """Return whether it went so plainly that this process is fit for another host."""
    was_plain = False
    try:
        reporter = Reporter(workspace, doorbell)
    except FileExistsError:
        return False  # A service that crashed had already started this host.
    signal.signal(signal.SIGIO, lambda *_: None)  # Sent when a job opens a file that we hold a lease on.
    reporter.emit(AgentStarted(os.getpid()))
    try:
        plan = _decode_plan(workspace.plan.read_bytes())
        assert plan.version == PLAN_VERSION, "The service was upgraded while this host started"
        transfer = (
            RemoteTransfer(plan, workspace.outbox, reporter, home.cache / "objects")
            if plan.service.is_remote
            else LocalTransfer(plan, workspace.outbox, reporter)
        )
        host = _Host(Site(plan, home, workspace, reporter, doorbell), transfer)
        ending = host.run()
        # NVIDIA's library, which measures GPUs, holds descriptors for as long as the process lives.
        was_plain = ending.kind is EndingKind.SUCCEEDED and host.is_lone_sandbox and not plan.gpus
        if ending.kind in KEEPS_FILES:
            ending = replace(ending, message=ending.message + _kept_on_node(plan, workspace))
    except Exception as error:
        ending = _ending_for(error, home)
    if ending.kind is EndingKind.HOST_LOST:
        return False  # A lost host says nothing.
    if ending.kind in KEEPS_FILES:
        remove_tree(workspace.scratch)  # The job's /tmp may be what filled the disk.
    reporter.emit(
        HostEnded(replace(ending, message=ending.message.encode(errors="backslashreplace").decode()))
    )
    if not reporter.flush():
        remove_tree(workspace.scratch)
        home.reserve.unlink(missing_ok=True)
        while not reporter.flush() and workspace.spool.exists():
            time.sleep(0.5)
    reporter.ring_last()
    return was_plain


class _Host:
    def __init__(self, site: Site, transfer: Transfer) -> None:
        self._site, self._transfer = site, transfer
        self._plan, self._home, self._workspace, self._reporter, _ = site
        self._orders = Orders(site.workspace, site.plan.time_limit and site.plan.time_limit[0])
        self._staging = Staging(site.plan, site.home, site.workspace, transfer, site.reporter)
        self._checkpoints: CheckpointSync | None = None
        self.is_lone_sandbox = False

    def run(self) -> Ending:
        """Run the host to its end, and return how that was."""
        try:
            ending = self._run()
        except Exception as error:
            ending = _ending_for(error, self._home)
        with suppress(OSError):
            ending = replace(ending, exit_message=read_exit_message(self._plan, self._workspace))
        return ending

    def _run(self) -> Ending:
        try:
            with self._orders.interrupting():
                launch = prepare(self._site, self._staging)
                self._reporter.emit(PhaseEntered(Phase.RUNNING, self._plan.phase_messages.running))
                if len(self._plan.hosts) > 1:
                    self._orders.wait_for(AgentOrder.START)
        except Halted:
            return self._halted(self._orders.halt() or AgentOrder.STOP)
        self.is_lone_sandbox = isinstance(launch.box, Box) and launch.box.shares_network
        oom_kills = count_oom_kills()
        try:
            ended, failed_step = self._run_commands(launch)
        except Exception:
            self._sync_folders(_CUT_OFF)
            raise
        ending = self._ending(launch.program, ended, failed_step)
        if ending.kind is EndingKind.SUCCEEDED and (changes := self._staging.changed_inputs()):
            ending = replace(ending, kind=EndingKind.SETUP_FAILED, message=changes)
        if ended.code == 128 + signal.SIGKILL and not ended.order:
            ending = replace(ending, oom_killed=count_oom_kills() > oom_kills)
        # The service gives its reserve up when the disk is full, and that room is no sign of health.
        if free_bytes(self._workspace.root) < _FULL_BELOW_BYTES + RESERVE_BYTES * (
            not self._home.reserve.exists()
        ):
            # Whatever the job wrote last may be cut short, even if it did not notice.
            self._sync_folders(_CUT_OFF)
            return replace(_disk_full(self._home), exit_code=ended.code)
        return ending if self._plan.shell else self._upload(ending, ended)

    def _run_commands(self, launch: Launch) -> tuple[Exit, Step | None]:
        plan, workspace = self._plan, self._workspace
        box, pipe = launch.box, OutputPipe(self._reporter)
        checkpoints = self._checkpoints = self._follow_checkpoints(box)
        watch = Watch(self._site, box, pipe, self._orders, checkpoints)
        ended = _CUT_OFF
        folders = [
            workspace.ml,
            workspace.checkpoints,
            *(mount.upper for mount in self._staging.mounts if isinstance(mount, Overlay)),
        ]
        meter = Meter(box, folders, self._staging.shared_bytes, plan.gpus)
        try:
            for step in (*launch.program.steps, None):
                if step:
                    box.start(replace(launch.command, argv=step.argv), pipe.writer)
                else:
                    self._start_command(launch, pipe)
                    # A job that is over by then is spared the threads.
                    if not watch.ends_within(_SHORT_JOB_S):
                        meter.start(self._reporter)
                        if not plan.shell:
                            for uploader in self._staging.uploaders:
                                uploader.start(plan.config.checkpoint_interval_s)
                        if checkpoints:
                            checkpoints.start(plan.config.checkpoint_interval_s)
                ended = watch.until_exit()
                if ended.code or ended.order:
                    break
            if ended.code and not ended.order and len(plan.hosts) > 1:
                self._reporter.emit(CommandFailed())
            return ended, step
        finally:
            self._reporter.ring_gap_s = 0  # Nothing watches the clock from here on.
            if checkpoints:
                checkpoints.note_end(ended_well=not ended.code and not ended.order)
            with suppress(OSError):  # The first process has gone, which is being reported already.
                self._reporter.emit(meter.finish(box.clear()))
            box.close()
            pipe.drain()
            if launch.fork_server:
                launch.fork_server.teach(workspace.sandbox_root)

    def _follow_checkpoints(self, box: Enclosure) -> CheckpointSync | None:
        plan, folder = self._plan, self._staging.checkpoint_folder
        if plan.checkpoints is None or folder is None or plan.shell:
            return None
        return CheckpointSync(
            folder,
            name_limit_bytes(plan.checkpoints.location),
            Outbox(plan, self._transfer, self._reporter),
            self._workspace.outbox,
            self._reporter,
            box.processes,
            partial(box.take_over, plan.checkpoints.local_path) if isinstance(box, Container) else None,
        )

    def _start_command(self, launch: Launch, pipe: OutputPipe) -> None:
        may_be_warm = bool(launch.fork_server) and (launch.program.is_toolkit or launch.program.is_built_in)
        if launch.program.announcement:
            self._reporter.say(launch.program.announcement)
        why_cold = launch.box.start(launch.command, pipe.writer, may_be_warm=may_be_warm)
        if may_be_warm and why_cold:
            self._reporter.say(f"The job starts cold. {why_cold}")

    def _halted(self, order: AgentOrder) -> Ending:
        limit = self._plan.time_limit
        return (
            limit[1]
            if limit and order is AgentOrder.STOP and self._orders.is_overdue
            else Ending(kind=_HALTED[order])
        )

    def _ending(self, program: Program, ended: Exit, failed_step: Step | None) -> Ending:
        ending = Ending(kind=EndingKind.SUCCEEDED, exit_code=ended.code, signal=ended.signal)
        if ended.order:
            return replace(self._halted(ended.order), exit_code=ended.code, signal=ended.signal)
        if not ended.code:
            return ending
        if failed_step:
            command = shown_command(failed_step.argv)[:200]
            message = f"{failed_step.error_name}:\n`{command}` exited with code {ended.code}."
            return replace(ending, kind=EndingKind.INSTALL_FAILED, message=message)
        return replace(
            ending,
            kind=EndingKind.SCRIPT_FAILED,
            message=program.failure_hint,
            failure_text=read_failure_text(self._plan, self._workspace),
            command=shown_command(program.argv)[:1024] if program.is_toolkit else None,
        )

    def _upload(self, ending: Ending, ended: Exit) -> Ending:
        plan = self._plan
        starts_again = ended.order in (AgentOrder.INTERRUPT, AgentOrder.VANISH)
        if not starts_again:
            self._reporter.emit(PhaseEntered(Phase.UPLOADING, plan.phase_messages.uploading))
        problem = self._sync_folders(
            ended, None if starts_again else ending, skip=plan.strict and starts_again
        )
        merged = MergedUploader(plan, self._workspace, self._transfer, self._reporter)
        if merged.outputs and not starts_again:
            if len(plan.hosts) > 1 and plan.host == plan.hosts[0]:
                self._orders.wait_for(AgentOrder.MERGE)
            try:
                merged.upload(ending)
            except (OSError, TrainshedError) as error:
                problem = _upload_problem(error)
        if problem and ending.kind in (EndingKind.SCRIPT_FAILED, EndingKind.INSTALL_FAILED):
            kept = _kept_on_node(plan, self._workspace)
            self._reporter.emit(PublishFailed(f"What the job saved could not be uploaded: {problem}{kept}"))
        elif problem:
            return replace(ending, kind=EndingKind.UPLOAD_FAILED, message=problem)
        return ending

    def _sync_folders(self, ended: Exit, ending: Ending | None = None, *, skip: bool = False) -> str:
        """Upload the checkpoints and the file-by-file outputs, and return what went wrong, if anything.

        Without an ending the attempt was cut short, and of the outputs only the continuous ones go.
        """
        problem = ""
        if self._checkpoints:
            try:
                if not skip:
                    self._checkpoints.finish(ended.code)
            except (OSError, TrainshedError) as error:
                problem = _upload_problem(error)
            finally:
                self._checkpoints.close()
        for uploader in self._staging.uploaders:
            uploader.stop()
            if skip or self._plan.shell:
                continue
            try:
                if ending:
                    uploader.finish(failed=ending.kind is not EndingKind.SUCCEEDED)
                elif uploader.output.continuous:
                    uploader.finish()
            except (OSError, TrainshedError) as error:
                problem = _upload_problem(error)
        return problem


def _kept_on_node(plan: HostPlan, workspace: Workspace) -> str:
    """On the service's own machine, it looks for itself."""
    return f" The job's files are kept in {workspace.ml} on {socket.gethostname()}." * plan.service.is_remote


def _upload_problem(error: Exception) -> str:
    return "Insufficient disk space." if is_disk_full(error) else f"{error}".removesuffix(".") + "."


def _ending_for(error: Exception, home: Home) -> Ending:
    if is_disk_full(error):
        return _disk_full(home)
    if isinstance(error, TrainshedError):
        kind = error.kind if isinstance(error, AttemptFailed) else EndingKind.SETUP_FAILED
        return Ending(kind=kind, message=str(error))
    traceback.print_exc()
    what = error.strerror if isinstance(error, BoxFailed) else repr(error)
    return Ending(
        kind=EndingKind.AGENT_ERROR, message=f"The host's agent failed: {what}. See {home.service_log}."
    )


def _disk_full(home: Home) -> Ending:
    message = f"Insufficient disk space: the disk of {home.root} is full. Free some, and run the job again."
    return Ending(kind=EndingKind.DISK_FULL, message=message)

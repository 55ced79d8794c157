"""Runs one host of one attempt of a job, from its plan to its ending.

1. Prepare the host: its environment, its inputs and its sandbox or container.
2. Wait until the job's other hosts are prepared too.
3. Run the setup steps and then the command, and store checkpoints meanwhile.
4. Upload what the job saved.
5. Report the ending, which says how the attempt ended on this host.

A host that serves a model goes to `agent.inference.host` for steps 1, 3 and 4. The agent reports to the
service through the spool, and takes orders to start or end from it. `agent.control` describes both.

There are three orders to end, which the code calls halts. After STOP the job's outputs are uploaded. After
INTERRUPT, as of a spot instance, the attempt is cut short. After VANISH the host acts as a lost one would.

A plan with `shell` set is for `trainshed shell`. Its command only keeps the host alive for the user's shell, and
nothing is uploaded.
"""

import os
import signal
import socket
import time
import traceback
from contextlib import suppress
from functools import partial
from typing import NoReturn

import msgspec
import psutil
from msgspec.structs import replace

from trainshed.agent.checkpoints.outbox import Outbox
from trainshed.agent.checkpoints.sync import CheckpointSync
from trainshed.agent.control.orders import Orders
from trainshed.agent.control.output_pipe import OutputPipe
from trainshed.agent.control.reporter import Reporter
from trainshed.agent.inputs.staging import Staging
from trainshed.agent.isolation.api import Isolation, Overlay
from trainshed.agent.isolation.container import Container
from trainshed.agent.isolation.init_process import InitFailed, InitProcess
from trainshed.agent.monitor import signalling
from trainshed.agent.monitor.command import KILLED, CommandExit, CommandMonitor
from trainshed.agent.monitor.usage import UsageMeter, count_oom_kills
from trainshed.agent.outputs.exit_files import read_exit_message, read_failure_text
from trainshed.agent.outputs.merged import MergedUploader
from trainshed.agent.prepare.launch import HostContext, Launch
from trainshed.agent.prepare.preparation import prepare
from trainshed.agent.prepare.program import Program, SetupStep, shown_command
from trainshed.agent.transfer.base import Transfer, name_limit_bytes
from trainshed.agent.transfer.local import LocalTransfer
from trainshed.agent.transfer.remote import RemoteTransfer
from trainshed.model.errors import TrainshedError, is_disk_full
from trainshed.model.jobs.ending import KEEPS_FILES, PROGRAM_FAILURES, Ending, EndingKind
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
_MAX_STEP_SHOWN = 200
_MAX_COMMAND_SHOWN = 1024
_FULL_BELOW_BYTES = 1 << 20  # A disk with less free space counts as full.
# Used in place of the command's real exit when its files may be half written. The checkpoints are then handled
# as if the command had been killed.
_CUT_OFF = KILLED
# The ending that each order to end leads to.
_HALTED = {
    AgentOrder.STOP: EndingKind.STOPPED,
    AgentOrder.INTERRUPT: EndingKind.INTERRUPTED,
    AgentOrder.VANISH: EndingKind.HOST_LOST,
}


def run_host(home: Home, workspace: Workspace, doorbell: int) -> bool:
    """Carry out the workspace's plan and report its ending. Return whether this process may run another host.

    `doorbell` is the descriptor of the FIFO that tells the service of news in the spool.
    """
    is_reusable = False
    try:
        reporter = Reporter(workspace, doorbell)
    except FileExistsError:
        return False  # A service that crashed had already started this host.
    # While we copy a checkpoint file, we hold a claim on it, called a lease (see checkpoints/writers.py). If the
    # job opens that file, the kernel sends us SIGIO, which would kill us if it had no handler.
    signal.signal(signal.SIGIO, lambda *_: None)
    reporter.emit(AgentStarted(os.getpid()))
    try:
        plan = _decode_plan(workspace.plan.read_bytes())
        assert plan.version == PLAN_VERSION, "The service was upgraded while this host started"
        host = _Host(HostContext(plan, home, workspace, reporter, doorbell))
        ending = host.run()
        is_reusable = ending.kind is EndingKind.SUCCEEDED and host.leaves_nothing_behind
        if ending.kind in KEEPS_FILES:
            ending = replace(ending, message=ending.message + _kept_on_node(plan, workspace))
    except Exception as error:
        ending = _ending_for(error, home)
    _report_ending(ending, home, workspace, reporter)
    return is_reusable


def _report_ending(ending: Ending, home: Home, workspace: Workspace, reporter: Reporter) -> None:
    """Write the ending to the spool. On a full disk, make room or wait for some."""
    if ending.kind is EndingKind.HOST_LOST:
        return  # A lost host reports nothing.
    if ending.kind in KEEPS_FILES:
        remove_tree(workspace.scratch)  # The job's /tmp may be what filled the disk.
    # A file's name in the message may not be valid UTF-8, so such characters are written as escapes.
    message = ending.message.encode(errors="backslashreplace").decode()
    reporter.emit_last(HostEnded(replace(ending, message=message)))
    if not reporter.flush():
        remove_tree(workspace.scratch)
        home.reserve.unlink(missing_ok=True)  # A file that only keeps some room for this case.
        while not reporter.flush() and workspace.spool.exists():
            time.sleep(0.5)


class _Host:
    """The steps of `run_host`, and what they share."""

    def __init__(self, context: HostContext) -> None:
        plan, home, workspace, reporter, _ = context
        self._context = context
        self._plan = plan
        self._home = home
        self._workspace = workspace
        self._reporter = reporter
        self._transfer: Transfer
        if plan.service.is_remote:
            self._transfer = RemoteTransfer(plan, workspace.outbox, reporter, home.cache / "objects")
        else:
            self._transfer = LocalTransfer(plan, workspace.outbox, reporter)
        seconds_left = plan.time_limit[0] if plan.time_limit else None
        self._orders = Orders(workspace, seconds_left)
        self._staging = Staging(plan, home, workspace, self._transfer, reporter)
        self._checkpoints: CheckpointSync | None = None  # Set by `_run_commands`, if the job keeps any.
        # Whether all helper processes and descriptors end with the host, so that this agent can run another.
        self.leaves_nothing_behind = False

    def run(self) -> Ending:
        """Run the host to its end, and return how that was."""
        try:
            ending = self._run_servers() if self._plan.server else self._run()
        except Exception as error:
            ending = _ending_for(error, self._home)
        with suppress(OSError):
            ending = replace(ending, exit_message=read_exit_message(self._plan, self._workspace))
        return ending

    def _run(self) -> Ending:
        """Take steps 1 to 4 for a host that runs a command, and return its ending."""
        with self._orders.on_halt(self._abandon_preparation):
            launch = prepare(self._context, self._staging)
        if order := self._wait_for_other_hosts():
            return self._halted(order)
        if isinstance(launch.isolation, InitProcess) and launch.isolation.is_sandbox_on_shared_network:
            # Only a plain sandbox, with no network of its own, is known to leave nothing behind. Even then, NVIDIA's
            # library, which measures GPUs, holds descriptors for as long as the agent lives.
            self.leaves_nothing_behind = not self._plan.gpus
        oom_kills_before = count_oom_kills()  # Kills by the kernel for lack of memory.
        try:
            ended, failed_step = self._run_commands(launch)
        except Exception:
            self._sync_folders(_CUT_OFF)
            raise
        ending = self._ending(launch.program, ended, failed_step)
        # If the user edited the input files meanwhile, the job may have read two versions of its data.
        if ending.kind is EndingKind.SUCCEEDED and (changes := self._staging.describe_changed_inputs()):
            ending = replace(ending, kind=EndingKind.SETUP_FAILED, message=changes)
        if ended.code == KILLED.code and not ended.order:
            ending = replace(ending, oom_killed=count_oom_kills() > oom_kills_before)
        if self._is_disk_full():
            # Whatever the job wrote last may be cut short, even if it did not notice.
            self._sync_folders(_CUT_OFF)
            return replace(_disk_full(self._home), exit_code=ended.code)
        return ending if self._plan.shell else self._upload(ending, ended)

    def _run_servers(self) -> Ending:
        """Take steps 1 to 4 for a host that serves a model, and return its ending."""
        from trainshed.agent.inference.host import ServerHost

        with self._orders.on_halt(self._abandon_preparation):
            host = ServerHost(self._context, self._transfer, self._orders)
        outcome = self._wait_for_other_hosts() or host.run()
        return self._halted(outcome) if isinstance(outcome, AgentOrder) else outcome

    def _wait_for_other_hosts(self) -> AgentOrder | None:
        """Report that the host is prepared, and wait until all are. Return an order to end, if one has come."""
        self._reporter.emit(PhaseEntered(Phase.RUNNING, self._plan.phase_messages.running))
        if len(self._plan.hosts) > 1:
            self._orders.wait_for(AgentOrder.START, or_halt=True)
        return self._orders.halt_order()

    def _abandon_preparation(self, order: AgentOrder) -> NoReturn:
        """End the agent and all that it has started, while its main thread may be downloading or installing.

        Nothing needs undoing, since a cache entry counts only once it is finished.
        """
        try:
            _report_ending(self._halted(order), self._home, self._workspace, self._reporter)
            signalling.send(psutil.Process().children(recursive=True), signal.SIGKILL)
        finally:
            os._exit(0)

    def _is_disk_full(self) -> bool:
        needed_bytes = _FULL_BELOW_BYTES
        if not self._home.reserve.exists():
            # The service gives its reserve up when the disk is full, and that room is no sign of health.
            needed_bytes += RESERVE_BYTES
        return free_bytes(self._workspace.root) < needed_bytes

    def _run_commands(self, launch: Launch) -> tuple[CommandExit, SetupStep | None]:
        """Run the setup steps and then the command. Return the last exit, and its step if it was a step's."""
        plan = self._plan
        workspace = self._workspace
        isolation = launch.isolation
        pipe = OutputPipe(self._reporter)
        checkpoints = self._checkpoints = self._follow_checkpoints(isolation)
        monitor = CommandMonitor(self._context, isolation, pipe, self._orders, checkpoints)
        ended = _CUT_OFF
        # The folders whose size is the job's use of the disk. `upper` holds what it writes over a mounted input.
        folders = [
            workspace.ml,
            workspace.checkpoints,
            *(mount.upper for mount in self._staging.mounts if isinstance(mount, Overlay)),
        ]
        meter = UsageMeter(
            isolation.processes, plan.gpus, folders=folders, shared_bytes=self._staging.shared_bytes
        )
        try:
            failed_step = None
            for step in launch.program.steps:
                isolation.start(replace(launch.command, argv=step.argv), pipe.writer)
                ended = monitor.until_exit()
                if not ended.went_well:
                    failed_step = step
                    break
            if failed_step is None:
                self._start_command(launch, pipe)
                meter.start(self._reporter)
                self._start_syncing()
                ended = monitor.until_exit()
            if ended.code and not ended.order and len(plan.hosts) > 1:
                self._reporter.emit(CommandFailed())  # So the other hosts need not wait for our upload.
            return ended, failed_step
        finally:
            # The monitor lets output gather between rings of the doorbell. It has ended, so ring at once from now on.
            self._reporter.ring_gap_s = 0
            if checkpoints:
                checkpoints.note_end(ended_well=ended.went_well)
            # `clear` kills what the command left running. It fails if the sandbox's first process has gone, and
            # that is being reported already.
            with suppress(OSError):
                self._reporter.emit(meter.finish(isolation.clear()))
            isolation.close()
            pipe.drain()
            if launch.fork_server:
                # The fork server then imports what this job did, ready for the next one.
                launch.fork_server.teach(workspace.sandbox_root)

    def _start_syncing(self) -> None:
        """Start to upload checkpoints and continuous outputs in the background."""
        if self._plan.shell:
            return
        interval_s = self._plan.config.checkpoint_interval_s
        for uploader in self._staging.uploaders:
            uploader.start(interval_s)
        if self._checkpoints:
            self._checkpoints.start(interval_s)

    def _follow_checkpoints(self, isolation: Isolation) -> CheckpointSync | None:
        """Return what will store the job's checkpoints, not yet started, or None if it keeps none."""
        plan = self._plan
        folder = self._staging.checkpoint_folder
        if plan.checkpoints is None or folder is None or plan.shell:
            return None
        take_over = None
        if isinstance(isolation, Container):
            # A container's files may be another user's, and only a file's owner can ask whether it is being written.
            take_over = partial(isolation.take_over, plan.checkpoints.local_path)
        return CheckpointSync(
            folder,
            name_limit_bytes=name_limit_bytes(plan.checkpoints.location),
            outbox=Outbox(plan, self._transfer, self._reporter),
            outbox_folder=self._workspace.outbox,
            reporter=self._reporter,
            processes=isolation.processes,
            take_over=take_over,
        )

    def _start_command(self, launch: Launch, pipe: OutputPipe) -> None:
        if launch.program.announcement:
            self._reporter.say(launch.program.announcement)
        if why_cold := launch.start(pipe.writer):
            self._reporter.say(f"The job starts cold. {why_cold}")

    def _halted(self, order: AgentOrder) -> Ending:
        """Return the ending for an order to end."""
        limit = self._plan.time_limit
        if limit and order is AgentOrder.STOP and self._orders.is_overdue:
            _, ending_at_limit = limit
            return ending_at_limit
        return Ending(kind=_HALTED[order])

    def _ending(self, program: Program, ended: CommandExit, failed_step: SetupStep | None) -> Ending:
        """Return the ending for the last command's exit. `failed_step` is the setup step that it was, if any."""
        ending = Ending(kind=EndingKind.SUCCEEDED, exit_code=ended.code, signal=ended.signal)
        if ended.order:
            return replace(self._halted(ended.order), exit_code=ended.code, signal=ended.signal)
        if not ended.code:
            return ending
        if failed_step:
            command = shown_command(failed_step.argv)[:_MAX_STEP_SHOWN]
            message = f"{failed_step.error_name}:\n`{command}` exited with code {ended.code}."
            return replace(ending, kind=EndingKind.INSTALL_FAILED, message=message)
        return replace(
            ending,
            kind=EndingKind.SCRIPT_FAILED,
            message=program.failure_hint,
            failure_text=read_failure_text(self._plan, self._workspace),
            command=shown_command(program.argv)[:_MAX_COMMAND_SHOWN] if program.is_toolkit else None,
        )

    def _upload(self, ending: Ending, ended: CommandExit) -> Ending:
        """Upload what the job saved. Return the ending, which is another one if that fails.

        Checkpoints and file-by-file outputs go first. Then come the outputs that are merged from all hosts into
        one archive, such as the model. The first host makes that archive once the service's order MERGE says that
        the others have stored their parts.
        """
        plan = self._plan
        starts_again = ended.order in (AgentOrder.INTERRUPT, AgentOrder.VANISH)
        if starts_again:
            # A strict job is treated as on AWS, where an interruption comes with no last upload.
            problem = self._sync_folders(ended, skip=plan.strict)
        else:
            self._reporter.emit(PhaseEntered(Phase.UPLOADING, plan.phase_messages.uploading))
            problem = self._sync_folders(ended, ending)
        merged = MergedUploader(plan, self._workspace, self._transfer, self._reporter)
        if merged.outputs and not starts_again:
            if len(plan.hosts) > 1 and plan.host == plan.hosts[0]:
                self._orders.wait_for(AgentOrder.MERGE)
            try:
                merged.upload(ending)
            except (OSError, TrainshedError) as error:
                problem = _upload_problem(error)
        if problem and ending.kind in PROGRAM_FAILURES:
            # The job's own failure came first, so it stays the ending.
            kept = _kept_on_node(plan, self._workspace)
            self._reporter.emit(PublishFailed(f"What the job saved could not be uploaded: {problem}{kept}"))
        elif problem:
            return replace(ending, kind=EndingKind.UPLOAD_FAILED, message=problem)
        return ending

    def _sync_folders(self, ended: CommandExit, ending: Ending | None = None, *, skip: bool = False) -> str:
        """Upload the checkpoints and the file-by-file outputs, and return what went wrong, or "".

        Without an `ending` the attempt was cut short, so the only outputs that are uploaded are the
        continuous ones. With `skip`, the background uploads are stopped, and nothing more is uploaded.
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
                    uploader.finish(failed=bool(problem) or ending.kind is not EndingKind.SUCCEEDED)
                elif uploader.output.continuous:
                    uploader.finish()
            except (OSError, TrainshedError) as error:
                problem = problem or _upload_problem(error)  # The first error is the one to report.
        return problem


def _kept_on_node(plan: HostPlan, workspace: Workspace) -> str:
    """Return a sentence on where a Ray node keeps the job's files, or "" on the service's own machine."""
    if not plan.service.is_remote:
        return ""
    return f" The job's files are kept in {workspace.ml} on {socket.gethostname()}."


def _upload_problem(error: Exception) -> str:
    return "Insufficient disk space." if is_disk_full(error) else f"{error}".removesuffix(".") + "."


def _ending_for(error: Exception, home: Home) -> Ending:
    """Return the ending for an exception. One that was not foreseen is logged as the agent's own fault."""
    if is_disk_full(error):
        return _disk_full(home)
    if isinstance(error, TrainshedError):
        kind = error.kind if isinstance(error, AttemptFailed) else EndingKind.SETUP_FAILED
        return Ending(kind=kind, message=str(error))
    traceback.print_exc()
    what = error.strerror if isinstance(error, InitFailed) else repr(error)
    return Ending(
        kind=EndingKind.AGENT_ERROR, message=f"The host's agent failed: {what}. See {home.service_log}."
    )


def _disk_full(home: Home) -> Ending:
    message = f"Insufficient disk space: the disk of {home.root} is full. Free some, and run the job again."
    return Ending(kind=EndingKind.DISK_FULL, message=message)

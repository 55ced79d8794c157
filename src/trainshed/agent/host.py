"""Runs one host of one attempt of a job, from its plan to its ending.

1. Prepare the host: its environment, its inputs and its sandbox or container.
2. Wait until the job's other hosts are prepared too.
3. Run the setup steps and then the command, and store checkpoints meanwhile.
4. Upload what the job saved (`outputs/uploads.py`).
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
from trainshed.agent.monitor.command import KILLED, CommandMonitor
from trainshed.agent.monitor.usage import UsageMeter, count_oom_kills
from trainshed.agent.outputs.exit_files import read_exit_message, read_failure_text
from trainshed.agent.outputs.uploads import Uploads, kept_on_node
from trainshed.agent.prepare.launch import HostContext, Launch
from trainshed.agent.prepare.preparation import prepare
from trainshed.agent.prepare.program import Program, SetupStep, shown_command
from trainshed.agent.transfer.base import Transfer, name_limit_bytes
from trainshed.agent.transfer.local import LocalTransfer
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
)
from trainshed.model.plans.plan import PLAN_VERSION, HostPlan
from trainshed.system.files import free_bytes, remove_tree
from trainshed.system.home import RESERVE_BYTES, Home
from trainshed.system.workspace import Workspace

_decode_plan = msgspec.json.Decoder(HostPlan).decode
# An ending quotes at most so many characters of a setup step's command line, and of the job's.
_MAX_STEP_SHOWN = 200
_MAX_COMMAND_SHOWN = 1024
_FULL_BELOW_BYTES = 1 << 20  # A disk with less free space counts as full.
# Stands in for the command's exit when its files may be half written, as after an exception or on a full disk.
# The checkpoints are then handled as if the command had been killed.
_CUT_OFF = KILLED
# The ending that each order to end leads to.
_ENDING_OF_HALT = {
    AgentOrder.STOP: EndingKind.STOPPED,
    AgentOrder.INTERRUPT: EndingKind.INTERRUPTED,
    AgentOrder.VANISH: EndingKind.HOST_LOST,
}


def run_host(home: Home, workspace: Workspace, doorbell: int) -> bool:
    """Carry out the workspace's plan and report its ending. Return whether this process may run another host.

    `doorbell` is the descriptor of the FIFO that tells the service of news in the spool.
    """
    try:
        reporter = Reporter(workspace, doorbell)  # This creates the spool, and so claims the host.
    except FileExistsError:
        return False  # A service that crashed had already started this host.
    _survive_lease_signals()
    reporter.emit(AgentStarted(os.getpid()))
    is_reusable = False
    try:
        plan = _decode_plan(workspace.plan.read_bytes())
        assert plan.version == PLAN_VERSION, "The service was upgraded while this host started"
        host = _Host(HostContext(plan, home, workspace, reporter, doorbell))
        ending = host.run()
        is_reusable = ending.kind is EndingKind.SUCCEEDED and host.leaves_nothing_behind
        if ending.kind in KEEPS_FILES:
            # The host's folder may hold the only copy of the model. If it is on a Ray node, say where.
            ending = replace(ending, message=ending.message + kept_on_node(plan, workspace))
    except Exception as error:
        ending = _ending_for(error, home)
    _report_ending(ending, home, workspace, reporter)
    return is_reusable


def _survive_lease_signals() -> None:
    """Give SIGIO a handler, without which it would kill the agent.

    While we copy a checkpoint file, we hold a claim on it, called a lease (see checkpoints/writers.py). The kernel
    sends us SIGIO if the job opens that file.
    """
    signal.signal(signal.SIGIO, lambda *_: None)


class _Host:
    """The steps of `run_host`, and what they share."""

    def __init__(self, context: HostContext) -> None:
        plan, home, workspace, reporter, _doorbell = context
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
        seconds_left = None
        self._ending_at_limit: Ending | None = None  # How the job ends if its time runs out.
        if plan.time_limit:
            seconds_left, self._ending_at_limit = plan.time_limit
        self._orders = Orders(workspace, seconds_left)
        self._staging = Staging(plan, home, workspace, self._transfer, reporter)
        self._uploads = Uploads(
            plan, workspace, self._transfer, reporter, self._orders, self._staging.uploaders
        )
        self._last_exit = _CUT_OFF  # Replaced as each setup step ends, and then as the command does.
        self._failed_step: SetupStep | None = None  # The setup step that failed or was halted, if one was.
        # Whether all helper processes and descriptors end with the host, so that this agent can run another.
        self.leaves_nothing_behind = False

    def run(self) -> Ending:
        """Run the host to its end, and return how that was."""
        try:
            ending = self._run_server_host() if self._plan.server else self._run_command_host()
        except Exception as error:
            ending = _ending_for(error, self._home)
        with suppress(OSError):
            ending = replace(ending, exit_message=read_exit_message(self._plan, self._workspace))
        return ending

    def _run_command_host(self) -> Ending:
        """Take steps 1 to 4 for a host that runs a command, and return its ending."""
        with self._orders.on_halt(self._abandon_preparation):
            launch = prepare(self._context, self._staging)
        if order := self._wait_for_other_hosts():
            return self._halted(order)
        self.leaves_nothing_behind = self._will_leave_nothing_behind(launch.isolation)
        oom_kills_before = count_oom_kills()  # Kills by the kernel for lack of memory.
        try:
            self._run_commands(launch)
        except Exception:
            self._uploads.finish_cut_short(_CUT_OFF.code)
            raise
        ending = self._with_findings(self._ending_of_exit(launch.program), oom_kills_before)
        return self._upload_outputs(ending)

    def _run_server_host(self) -> Ending:
        """Take steps 1 to 4 for a host that serves a model, and return its ending."""
        from trainshed.agent.inference.host import ServerHost

        with self._orders.on_halt(self._abandon_preparation):
            host = ServerHost(self._context, self._transfer, self._orders)
        if order := self._wait_for_other_hosts():
            return self._halted(order)
        ending_or_order = host.run()
        return self._halted(ending_or_order) if isinstance(ending_or_order, AgentOrder) else ending_or_order

    def _wait_for_other_hosts(self) -> AgentOrder | None:
        """Report that the host is prepared, and wait until all are. Return an order to end, if one has come."""
        self._reporter.emit(PhaseEntered(Phase.RUNNING, self._plan.phase_messages.running))
        if len(self._plan.hosts) > 1:
            self._orders.wait_for(AgentOrder.START, or_halt=True)
        return self._orders.halt_order()

    def _abandon_preparation(self, order: AgentOrder) -> NoReturn:
        """Report the halt, and end the agent and all that it has started.

        This runs in a second thread, while the main one may be downloading or installing. Nothing needs undoing,
        since the cache never hands out a download or an environment that is unfinished.
        """
        try:
            _report_ending(self._halted(order), self._home, self._workspace, self._reporter)
            signalling.send(psutil.Process().children(recursive=True), signal.SIGKILL)
        finally:
            os._exit(0)

    def _will_leave_nothing_behind(self, isolation: Isolation) -> bool:
        """Return whether all helper processes and descriptors are known to end with the host.

        That is known only of a sandbox with no network of its own. It also needs a job without GPUs, since
        NVIDIA's library, which measures them, holds descriptors for as long as the agent lives.
        """
        return (
            isinstance(isolation, InitProcess)
            and isolation.is_sandbox_on_shared_network
            and not self._plan.gpus
        )

    def _run_commands(self, launch: Launch) -> None:
        """Run the setup steps and then the job's command. Stop at the first that fails or is halted."""
        isolation = launch.isolation
        pipe = OutputPipe(self._reporter)
        checkpoints = self._checkpoint_sync(isolation)
        self._uploads.checkpoints = checkpoints  # `Uploads` starts and finishes it.
        monitor = CommandMonitor(self._context, isolation, pipe, self._orders, checkpoints)
        meter = self._usage_meter(isolation)
        try:
            self._failed_step = self._run_setup_steps(launch, pipe, monitor)
            if self._failed_step is None:
                self._last_exit = _CUT_OFF  # Or an exception below would leave a setup step's success here.
                self._start_command(launch, pipe)
                meter.start(self._reporter)
                self._uploads.start()
                self._last_exit = monitor.until_exit()
            failed_by_itself = self._last_exit.code != 0 and self._last_exit.order is None
            if failed_by_itself and len(self._plan.hosts) > 1:
                self._reporter.emit(CommandFailed())  # So the other hosts need not wait for our upload.
        finally:
            self._clean_up(launch, pipe, meter)

    def _checkpoint_sync(self, isolation: Isolation) -> CheckpointSync | None:
        """Return what will store the job's checkpoints, not yet started, or None if it keeps none."""
        plan = self._plan
        folder = self._staging.checkpoint_folder
        if plan.checkpoints is None or folder is None or plan.shell:
            return None
        take_over = None
        if isinstance(isolation, Container):
            # Only a file's owner can ask whether it is being written, and a container's files may be another user's.
            # `take_over` makes them ours.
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

    def _usage_meter(self, isolation: Isolation) -> UsageMeter:
        """Return what will measure the job's use of the machine, not yet started."""
        staging = self._staging
        # The folders whose size is the job's use of the disk. `upper` holds what it writes over a mounted input.
        folders = [
            self._workspace.ml,
            self._workspace.checkpoints,
            *(mount.upper for mount in staging.mounts if isinstance(mount, Overlay)),
        ]
        return UsageMeter(
            isolation.processes, self._plan.gpus, folders=folders, shared_bytes=staging.shared_bytes
        )

    def _run_setup_steps(self, launch: Launch, pipe: OutputPipe, monitor: CommandMonitor) -> SetupStep | None:
        """Run the setup steps in turn. Return the first that fails or is halted, or None if all go well."""
        for step in launch.program.steps:
            launch.isolation.start(replace(launch.command, argv=step.argv), pipe.writer)
            self._last_exit = monitor.until_exit()
            if not self._last_exit.went_well:
                return step
        return None

    def _start_command(self, launch: Launch, pipe: OutputPipe) -> None:
        """Start the job's command. If it was to start warm, with its imports loaded, and could not, say why."""
        if launch.program.announcement:
            self._reporter.say(launch.program.announcement)
        if why_cold := launch.start(pipe.writer):
            self._reporter.say(f"The job starts cold. {why_cold}")

    def _clean_up(self, launch: Launch, pipe: OutputPipe, meter: UsageMeter) -> None:
        """End the job's remaining processes, and report its usage and the last of its output."""
        # While the command ran, the service was told of new output only at intervals. Tell it at once from now on.
        self._reporter.ring_gap_s = 0
        if self._uploads.checkpoints:  # It must see which files are open before their writers are killed.
            self._uploads.checkpoints.note_end(ended_well=self._last_exit.went_well)
        with suppress(OSError):  # The sandbox's first process may have gone, which is being reported already.
            totals = launch.isolation.clear()  # This kills what the command left running.
            self._reporter.emit(meter.finish(totals))
        launch.isolation.close()
        pipe.drain()
        if launch.fork_server:
            # Have the fork server load the modules that this job imported, so that the next job starts with them.
            launch.fork_server.teach(self._workspace.sandbox_root)

    def _ending_of_exit(self, program: Program) -> Ending:
        """Return the ending that the last command's exit stands for."""
        last_exit = self._last_exit
        if last_exit.order:
            return replace(self._halted(last_exit.order), exit_code=last_exit.code, signal=last_exit.signal)
        ending = Ending(kind=EndingKind.SUCCEEDED, exit_code=last_exit.code, signal=last_exit.signal)
        if not last_exit.code:
            return ending
        if failed_step := self._failed_step:
            command = shown_command(failed_step.argv)[:_MAX_STEP_SHOWN]
            message = f"{failed_step.error_name}:\n`{command}` exited with code {last_exit.code}."
            return replace(ending, kind=EndingKind.INSTALL_FAILED, message=message)
        # The command line is quoted only in script mode, where we stand in for SageMaker's training toolkit.
        return replace(
            ending,
            kind=EndingKind.SCRIPT_FAILED,
            message=program.failure_hint,
            failure_text=read_failure_text(self._plan, self._workspace),
            command=shown_command(program.argv)[:_MAX_COMMAND_SHOWN] if program.is_toolkit else None,
        )

    def _halted(self, order: AgentOrder) -> Ending:
        """Return the ending for an order to end. A STOP that the job's time limit caused has its own."""
        if self._ending_at_limit is not None and order is AgentOrder.STOP and self._orders.is_overdue:
            return self._ending_at_limit
        return Ending(kind=_ENDING_OF_HALT[order])

    def _with_findings(self, ending: Ending, oom_kills_before: int) -> Ending:
        """Return the ending with what an exit code cannot show: edited inputs, and a kill for lack of memory."""
        # If the user edited the input files meanwhile, the job may have read two versions of its data.
        if ending.kind is EndingKind.SUCCEEDED and (changes := self._staging.describe_changed_inputs()):
            ending = replace(ending, kind=EndingKind.SETUP_FAILED, message=changes)
        if self._last_exit.code == KILLED.code and not self._last_exit.order:
            ending = replace(ending, oom_killed=count_oom_kills() > oom_kills_before)
        return ending

    def _upload_outputs(self, ending: Ending) -> Ending:
        """Take step 4, and return the final ending. A full disk or a failed upload may replace the given one."""
        last_exit = self._last_exit
        if self._is_disk_full():
            # Whatever the job wrote last may be cut short, even if it did not notice.
            self._uploads.finish_cut_short(_CUT_OFF.code)
            return replace(_disk_full(self._home), exit_code=last_exit.code)
        if self._plan.shell:
            return ending
        return self._uploads.finish(ending, last_exit.code, last_exit.order)

    def _is_disk_full(self) -> bool:
        """Return whether the disk has next to no free space.

        The home's `reserve` is a file that only takes up room, and is deleted when the disk fills. The room that this
        frees does not count.
        """
        needed_bytes = _FULL_BELOW_BYTES
        if not self._home.reserve.exists():
            needed_bytes += RESERVE_BYTES
        return free_bytes(self._workspace.root) < needed_bytes


def _report_ending(ending: Ending, home: Home, workspace: Workspace, reporter: Reporter) -> None:
    """Write the ending to the spool. On a full disk, make room or wait for some."""
    if ending.kind is EndingKind.HOST_LOST:
        return  # A lost host reports nothing.
    if ending.kind in KEEPS_FILES:
        remove_tree(workspace.scratch)  # The job's /tmp may be what filled the disk.
    # A file's name in the message may not be valid UTF-8, so such characters are written as escapes.
    message = ending.message.encode(errors="backslashreplace").decode()
    reporter.emit_last(HostEnded(replace(ending, message=message)))
    is_written = reporter.flush()
    if not is_written:
        _make_room_and_flush(home, workspace, reporter)


def _make_room_and_flush(home: Home, workspace: Workspace, reporter: Reporter) -> None:
    """Free what room we can, and retry until the spool has taken all. Give up only if the spool is deleted."""
    remove_tree(workspace.scratch)
    home.reserve.unlink(missing_ok=True)  # This file exists only to keep some room for a full disk.
    while not reporter.flush() and workspace.spool.exists():
        time.sleep(0.5)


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

"""Watches one command to its end: carries its output, and obeys the service's orders.

`agent/host.py` starts each command in the isolation (the job's sandbox, container or plain process), and then calls
`CommandMonitor.until_exit`. Three orders halt a command. STOP and INTERRUPT send it SIGTERM, and SIGKILL after a grace
period. VANISH kills it at once, to imitate a lost host. Before a signal, a checkpoint that is being saved may get a
moment to finish.

A strict job (`plan.strict`) is treated as on AWS, even where we could be gentler.
"""

import select
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import psutil

from trainshed.agent.checkpoints.sync import CheckpointSync
from trainshed.agent.control.orders import Orders
from trainshed.agent.control.output_pipe import OutputPipe
from trainshed.agent.control.reporter import Reporter
from trainshed.agent.isolation.api import Isolation
from trainshed.agent.monitor import freezing, signalling
from trainshed.agent.prepare.launch import HostContext
from trainshed.guest.startup import DUMP_SIGNAL
from trainshed.model.jobs.events import AgentOrder
from trainshed.model.jobs.shell import STACKS_END
from trainshed.model.plans.plan import ToolkitScript


class CommandExit(NamedTuple):
    """How a command ended, and the order that ended it, if one did."""

    code: int
    signal: int | None
    order: AgentOrder | None = None

    @property
    def went_well(self) -> bool:
        """Whether the command ended by itself, and with success."""
        return self.code == 0 and self.order is None


KILLED = CommandExit(code=128 + signal.SIGKILL, signal=signal.SIGKILL)  # As a shell reports it.

# The agent rings the doorbell, a FIFO, to tell the service of new output, and each ring costs a database commit.
# So we leave a gap between rings, which grows with the job's age. Without it, a job that prints 200 lines a second
# costs nearly twice the processor time in all.
_RING_GAP_PER_AGE = 0.1
_MAX_RING_GAP_S = 1.5
_PROCESS_POLL_S = 0.02  # For the job's other processes, whose ends do not wake us.


def dump_stacks(processes: Sequence[psutil.Process], reporter: Reporter, drain: Callable[[], None]) -> None:
    """Have each Python process print its stacks. `drain` passes their output on to the log.

    This serves `trainshed stacks`, here and for the model servers of `agent/inference/host.py`.
    """
    pythons = signalling.stack_dumpers(processes)
    for process in pythons:
        reporter.say(f"Stacks of {signalling.describe(process)}:")
        signalling.send([process], DUMP_SIGNAL)
        time.sleep(0.1)  # One at a time, or their lines would mix.
        drain()
    reporter.say(STACKS_END if pythons else f"No Python process here can dump its stacks. {STACKS_END}")


class CommandMonitor:
    """Follows the commands of one host, one after another."""

    def __init__(
        self,
        context: HostContext,
        isolation: Isolation,
        pipe: OutputPipe,
        orders: Orders,
        checkpoints: CheckpointSync | None,
    ) -> None:
        self._plan = context.plan
        self._reporter = context.reporter
        self._isolation = isolation
        self._pipe = pipe
        self._orders = orders
        self._checkpoints = checkpoints
        self._exit: CommandExit | None = None  # `_wait` sets it when the running command ends.
        self._started_at = time.monotonic()

    def until_exit(self) -> CommandExit:
        """Wait for the running command to end. The caller then clears the isolation, which kills the rest."""
        while self._exit is None:
            if order := self._orders.halt_order():
                return self._halt(order)
            if self._orders.take(AgentOrder.DUMP_STACKS):
                dump_stacks(self._isolation.processes(), self._reporter, self._pipe.drain)
            self._notice_silence()
            self._wait(1)
        ended = self._exit
        self._exit = None
        return ended

    def _halt(self, order: AgentOrder) -> CommandExit:
        """End the command as the order asks: with SIGTERM and a grace period, or at once.

        An interruption comes with no warning only in strict mode, which does just as AWS does.
        """
        at_once = order is AgentOrder.VANISH or (order is AgentOrder.INTERRUPT and self._plan.strict)
        awaited = [] if at_once else self._terminate()
        deadline = time.monotonic() + self._plan.config.stop_grace_s
        # The command may be a shell that ends before the script that it started, so more is awaited than its exit.
        while self._exit is None or any(map(signalling.is_alive, awaited)):
            order = self._orders.halt_order() or order  # A later order may be harsher.
            if at_once or order is AgentOrder.VANISH:
                return self._kill(order)
            if time.monotonic() >= deadline:
                self._reporter.say("The grace period is over, so the job is killed.")
                return self._kill(order)
            self._wait(min(deadline - time.monotonic(), _PROCESS_POLL_S if self._exit else 1))
        return self._exit._replace(order=self._orders.halt_order())

    def _terminate(self) -> list[psutil.Process]:
        """Send SIGTERM, and return the processes to wait for besides the command.

        The signal goes to the user's scripts, even if they run below a shell or a launcher. In a strict job, or if
        none of them can be signalled, it goes to the command alone.
        """
        command = self._isolation.command_process()
        plan = self._plan
        if plan.strict and isinstance(plan.program, ToolkitScript):
            self._reporter.say(
                "As on AWS, SIGTERM does not reach a toolkit script. It is killed after the grace."
            )
            return []
        self._let_save_end()
        if self._exit:  # The command has ended meanwhile.
            return []
        self._reporter.say(f"Sending SIGTERM. The job has {plan.config.stop_grace_s:g} s to end.")
        with self._frozen():
            if command and not plan.strict:
                targets = signalling.stop_targets(command)
                was_any_signalled = signalling.terminate(targets)
                if was_any_signalled:
                    return targets
        self._isolation.signal_command(signal.SIGTERM)
        return []

    def _kill(self, order: AgentOrder) -> CommandExit:
        """Send SIGKILL to all of the job's processes, and return the exit of a command that `order` has killed."""
        if not self._plan.strict:
            self._let_save_end()
        with self._frozen():
            signalling.send(self._isolation.processes(), signal.SIGKILL)
        return KILLED._replace(order=order)

    def _let_save_end(self) -> None:
        """Give a checkpoint that is being saved a moment to end, and pass the job's output on meanwhile."""

        def wait(seconds: float) -> bool:
            """Pass this much time, and return whether to go on waiting for the save."""
            until = time.monotonic() + seconds
            had_ended = bool(self._exit)
            while (left_s := until - time.monotonic()) > 0:
                self._wait(left_s)
            # If the command had ended before, the save is by one of the job's other processes, which may go on.
            ended_just_now = not had_ended and bool(self._exit)
            return not ended_just_now

        if self._checkpoints:
            self._checkpoints.prepare_for_signal(wait)

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        """Pause the job's processes and record the state of its checkpoints, while the caller sends a signal.

        The record tells later which files were whole. The pause keeps it true until the signal arrives.
        """
        if self._checkpoints:
            self._checkpoints.pause()
        with freezing.frozen(self._isolation.processes):
            if self._checkpoints:
                self._checkpoints.note_signal()
            yield

    def _notice_silence(self) -> None:
        limit_s = self._plan.config.silence_notice_s
        if limit_s and time.monotonic() - self._pipe.heard_at > limit_s:
            self._reporter.notice(
                f"{self._plan.host} has printed nothing for {limit_s:g} s."
                f" `trainshed stacks {self._plan.job_name}` shows what it is doing."
            )

    def _wait(self, timeout_s: float) -> None:
        """Wait for output, an order or the command's end, and pass the output on.

        It returns early when the doorbell is due or the pipe's rest is over, so callers call it in a loop.
        """
        now = time.monotonic()
        self._reporter.ring_gap_s = min(_RING_GAP_PER_AGE * (now - self._started_at), _MAX_RING_GAP_S)
        timeout_s = min(timeout_s, self._reporter.ring_due_at - now)
        # The pipe is left alone for a moment after a read, so that small writes are passed on together.
        rest_s = self._pipe.rests_until - now
        sources = [self._orders.fileno()]
        if rest_s > 0:
            timeout_s = min(timeout_s, rest_s)
        else:
            sources.append(self._pipe.fileno())
        if not self._exit:  # The isolation's descriptor becomes readable when the command ends.
            sources.append(self._isolation.fileno())
        ready = select.select(sources, [], [], max(timeout_s, 0))[0]
        if self._isolation.fileno() in ready:
            self._exit = CommandExit(*self._isolation.result())
        if rest_s <= 0:
            self._pipe.pump()
        self._reporter.flush()
        self._reporter.raise_any_failure()

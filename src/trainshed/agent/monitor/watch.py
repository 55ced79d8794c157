"""Watches one command to its end: carries its output, and obeys the service's orders."""

import select
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil

from trainshed.agent.checkpoints.sync import CheckpointSync
from trainshed.agent.control.orders import Orders
from trainshed.agent.control.output_pipe import OutputPipe
from trainshed.agent.isolation.api import Enclosure
from trainshed.agent.monitor import signalling
from trainshed.agent.prepare.launch import Site
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import AgentOrder
from trainshed.model.jobs.shell import STACKS_END
from trainshed.model.plans.plan import ToolkitScript


class Exit(NamedTuple):
    code: int
    signal: int | None
    order: AgentOrder | None = None  # What we did to it.


_MAX_RING_GAP_S = 1.5
_KILLED = (128 + signal.SIGKILL, signal.SIGKILL)


class Watch:
    def __init__(
        self, site: Site, box: Enclosure, pipe: OutputPipe, orders: Orders, checkpoints: CheckpointSync | None
    ) -> None:
        self._plan, self._reporter = site.plan, site.reporter
        self._box, self._pipe, self._orders, self._checkpoints = box, pipe, orders, checkpoints
        self._exit: Exit | None = None
        self._started_at = time.monotonic()

    def until_exit(self) -> Exit:
        """The caller clears the box, which kills what we have given up on."""
        while self._exit is None:
            if order := self._orders.halt():
                return self._halt(order)
            if self._orders.take(AgentOrder.DUMP_STACKS):
                self._dump_stacks()
            self._notice_silence()
            self._wait(1)
        ended, self._exit = self._exit, None
        return ended

    def ends_within(self, seconds: float) -> bool:
        return bool(select.select([self._box], [], [], seconds)[0])

    def _halt(self, order: AgentOrder) -> Exit:
        at_once = order is AgentOrder.VANISH or (order is AgentOrder.INTERRUPT and self._plan.strict)
        targets = [] if at_once else self._terminate()
        deadline = time.monotonic() + (0 if at_once else self._plan.config.stop_grace_s)
        while self._exit is None or any(map(signalling.is_alive, targets)):
            order = self._orders.halt() or order
            if order is AgentOrder.VANISH or time.monotonic() >= deadline:
                if order is not AgentOrder.VANISH and not at_once:
                    self._reporter.say("The grace period is over, so the job is killed.")
                self._kill()
                return Exit(*_KILLED, order)
            self._wait(min(deadline - time.monotonic(), 0.02 if self._exit else 1))
        return self._exit._replace(order=self._orders.halt())

    def _terminate(self) -> list[psutil.Process]:
        command, plan = self._box.command_process(), self._plan
        if plan.strict and isinstance(plan.program, ToolkitScript):
            self._reporter.say(
                "As on AWS, SIGTERM does not reach a toolkit script. It is killed after the grace."
            )
            return []
        self._let_save_end()
        if self._exit:
            return []
        self._reporter.say(f"Sending SIGTERM. The job has {plan.config.stop_grace_s:g} s to end.")
        with self._signalling():
            if (
                command
                and not plan.strict
                and signalling.terminate(targets := signalling.stop_targets(command))
            ):
                return targets
        self._box.signal_command(signal.SIGTERM)
        return []

    def _kill(self) -> None:
        if not self._plan.strict:
            self._let_save_end()
        with self._signalling():
            signalling.send(self._box.processes(), signal.SIGKILL)

    def _let_save_end(self) -> None:
        def wait(seconds: float) -> bool:
            until = time.monotonic() + seconds
            had_ended = bool(self._exit)
            while (left_s := until - time.monotonic()) > 0:
                self._wait(left_s)
            return had_ended or not self._exit

        if self._checkpoints:
            self._checkpoints.prepare_for_signal(wait)

    @contextmanager
    def _signalling(self) -> Iterator[None]:
        """Frozen, the job cannot open a file between our look at its checkpoints and our signal."""
        if self._checkpoints:
            self._checkpoints.pause()
        with signalling.frozen(self._box.processes):
            if self._checkpoints:
                self._checkpoints.note_signal()
            yield

    def _dump_stacks(self) -> None:
        pythons = signalling.stack_dumpers(self._box.processes())
        for process in pythons:
            self._reporter.say(f"Stacks of {signalling.describe(process)}:")
            signalling.send([process], signalling.DUMP_SIGNAL)
            time.sleep(0.1)  # One at a time, or their lines would mix.
            self._pipe.drain()
        self._reporter.say("No Python process here can dump its stacks. " * (not pythons) + STACKS_END)

    def _notice_silence(self) -> None:
        limit_s = self._plan.config.silence_notice_s
        if limit_s and time.monotonic() - self._pipe.heard_at > limit_s:
            self._reporter.notice(
                f"{self._plan.host} has printed nothing for {limit_s:g} s."
                f" `trainshed stacks {self._plan.job_name}` shows what it is doing."
            )

    def _wait(self, timeout_s: float) -> None:
        now = time.monotonic()
        # Each ring costs the service a commit, and the older a job, the less a moment's delay matters.
        self._reporter.ring_gap_s = min((now - self._started_at) / 10, _MAX_RING_GAP_S)
        timeout_s = min(timeout_s, self._reporter.ring_due_at - now)
        rest_s = self._pipe.rests_until - now
        sources = [
            self._orders.fileno(),
            *[self._pipe.fileno()] * (rest_s <= 0),
            *[self._box.fileno()] * (not self._exit),
        ]
        ready = select.select(sources, [], [], max(min(timeout_s, rest_s) if rest_s > 0 else timeout_s, 0))[0]
        if self._box.fileno() in ready:
            self._exit = Exit(*self._box.result())
        if rest_s <= 0:
            self._pipe.pump()
        if self._reporter.failure:
            raise self._reporter.failure
        if not self._reporter.flush() and self._reporter.is_overwhelmed:
            raise AttemptFailed("Insufficient disk space for the job's log.", kind=EndingKind.DISK_FULL)

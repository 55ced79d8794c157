"""Tells what a job went on to do after a clue, and so whether it survived it.

A clue is a sign of trouble in the log, such as an exception. A speaker is the host, rank or
process that printed a line.
"""

import bisect
import re
from collections import defaultdict

from trainshed.diagnosis.evidence.clues import Clue, LogScan
from trainshed.diagnosis.evidence.runs import last_run_start
from trainshed.diagnosis.text.lines import PIP_DOWNLOAD

_PROGRESS = re.compile(
    r"(?i)(?<![a-z])(?:epoch|step|iter|iteration|batch|episode|update)s?\b[\s:=#\[('\"]{0,9}\d"
    r"|loss['\"]?\s?[:= ]\s*\d|\d ?it/s|\d ?s/it|^\[\d+\] *\w+-\w+:"
)
_NEXT_PHASE = re.compile(
    r"Successfully installed |Invoking (?:user )?script|\*\*\* Running training|Can connect to host"
    rf"|{PIP_DOWNLOAD}"
)
# What trainers, launchers and schedulers print when the work is done.
_FINISHED = re.compile(
    r"Process \d+ exits successfully|'train_runtime': |`Trainer.fit` stopped: |\[after training is done\]"
    r"|worker group successfully finished|State ?: COMPLETED|^Successfully completed\."
    r"|W&B process to finish.{0,12}\(success|^Early stopping"
    r"|(?i:\b(?:training|fine-?tuning|run|job|experiment)(?: \w+)? (?:complete|completed|finished|done|succeeded)"
    r"(?: successfully| in |[.!]|$)|\b(?:finished|done|completed) training\b|^\W*(?:all )?done\W*$"
    r"|\bexit(?:ed with)?[ _](?:code|status)\W{1,3}0\b)"
)
# The SDK often prints these after the output that they precede, so they show only that a machine was found.
_PLACED = re.compile(r"Downloading - |Training - |Preparing the instances|Instances prepared")
_SEVERAL_RANKS = re.compile(r"distributed/elastic|distributed\.elastic|launch\.py|mpirun|MPI_ABORT")
# What is printed on the way out, whether the job failed or not.
_SHUTDOWN = re.compile(
    r"wandb: |frame #\d|\[ ?\d+\] |\W*$|.{0,200}(?:Warning|WARN|NCCL INFO)|\[?[WE]\d{3,4} "
)
_FIGURE = re.compile(r"[:= ]\d+\.\d+(?![\w.])")
_MAIN_COMMAND = re.compile(r"\b(?:python[\d.]*|torchrun|accelerate|deepspeed|mpirun|\w+\.py): ")
_FATAL_SIGNALS = ("killed", "segmentation-fault", "illegal-instruction", "bus-error")
_STEPS_THAT_SHOW_WORK = 3
# A job goes on for some seconds after it is told to stop.
_STEPS_THAT_SHOW_A_RESTART = 30
# This much ordinary output after an error that is not plainly fatal shows that the program went on.
_LINES_THAT_OUTLIVE_A_COMPLAINT = 25
_LINES_THAT_OUTLIVE_A_TRACEBACK = 80
_LINES_BEFORE_THE_END = 8


class Aftermath:
    """An index of what a log shows after each clue. Every position is the index of a line."""

    def __init__(self, scan: LogScan, *, failed: bool) -> None:
        """Index the scanned log. `failed` says that the job is known to have failed."""
        self._endings = scan.endings
        self._length = len(scan.lines)
        self._steps: dict[str, list[int]] = defaultdict(list)
        self._phases: dict[str, list[int]] = defaultdict(list)
        self._all_steps: list[int] = []
        self._output: list[int] = []  # Lines that are no traceback, clue or word of shutting down.
        self._others: list[int] = []  # Lines that are neither clues nor signs of progress.
        self._figures: list[int] = []  # The lines of output that give a result.
        self._placed_at = 0  # The last line which shows that the job had found a machine.
        self.finished_at = -1  # The last line which says that the work is done.
        self._index_work(scan)
        wrappers = [clue.at for clue in scan.clues if clue.role == "wrapper" and clue.frames]
        # Where the log says that the job failed. Its end does too, for a job that is known to have failed.
        self.failure_reports = sorted([*scan.endings, *wrappers])
        if failed:
            self.failure_reports.append(self._length)
        end = scan.endings[0] if scan.endings else self._length
        running = [clue for clue in scan.clues if clue.at <= end and not clue.calm]
        # Where each kind of cause was last seen while the job ran.
        self.last_of_kind = {clue.kind: clue.at for clue in running if clue.role == "cause"}
        signals = (clue.at for clue in running if clue.hit and clue.hit.rule.name in _FATAL_SIGNALS)
        self.killed_at = next(signals, None)  # The first fatal signal, if there is one.
        self._last_raised = {
            clue.speaker: clue for clue in running if clue.uncaught and clue.role in ("cause", "general")
        }
        self._several_ranks = any(_SEVERAL_RANKS.search(line.text) for line in scan.lines)
        self.peer_failed = any(
            clue.role == "bystander" or clue.kind == "distributed_timeout"
            for clue in scan.clues
            if not clue.calm
        )
        # What comes after the SDK's word of a stop is the launcher's, unless another job then fails.
        rest = range(max(scan.endings, default=0), self._length)
        stops = (at for at in rest if "ended with status 'Stopped'" in scan.lines[at].text)
        self.stopped_at = max(stops, default=self._length)
        # Where a scheduler or a signal ended the job's last run from outside.
        self.ended_from_outside_at = _last_stop(scan.clues, self._all_steps)
        # Whether that stop explains itself. A bare signal may be a launcher's answer to a failure.
        self.stop_is_explained = any(
            clue.role == "stop" and clue.hit and not clue.hit.rule.missing for clue in scan.clues
        )
        self.last_run_at = last_run_start(scan, self._others)

    def _index_work(self, scan: LogScan) -> None:
        """Note the lines on which each speaker shows a training step, a new phase or its end."""
        taken = scan.code | {clue.at for clue in scan.clues} | set(scan.endings)
        for index, line in enumerate(scan.lines):
            if index in taken:
                continue
            if _PLACED.search(line.text, 0, 60):
                self._placed_at = index
            elif _NEXT_PHASE.search(line.text):
                self._phases[line.speaker].append(index)
            elif _FINISHED.search(line.text, 0, 200):
                self.finished_at = index
            # wandb lists the last figures when a run ends, even after a crash.
            elif _PROGRESS.search(line.text, 0, 200) and not line.text.startswith("wandb: "):
                self._steps[line.speaker].append(index)
                self._all_steps.append(index)
            else:
                self._others.append(index)
            if not _SHUTDOWN.match(line.text):
                self._output.append(index)
                if _FIGURE.search(line.text, 0, 200):
                    self._figures.append(index)

    def outlived(self, clue: Clue) -> bool:
        """Return whether the script printed this traceback, and then failed further down the same file."""
        later = self._last_raised.get(clue.speaker)
        if not later or not clue.frames or later.at <= clue.at or self._several_ranks or self.peer_failed:
            return False
        one = clue.frames[0]
        other = later.frames[0]
        return (
            (one.file, one.function) == (other.file, other.function)
            and one.line < other.line
            and not later.earlier
        )

    def work_went_on(self, clue: Clue) -> bool:
        """Return whether the job went on working after the clue, and before its next report of failure."""
        if clue.copy:
            return False
        if clue.role == "stop":
            return self.ended_from_outside_at is None or clue.at < self.ended_from_outside_at
        if clue.kind == "capacity" and clue.at < self._placed_at:
            return True
        position = bisect.bisect_left(self._endings, clue.at)
        end = self._endings[position] if position < len(self._endings) else self._length
        if _count(self._phases[clue.speaker], clue.at, end):
            return True
        # Often only one rank prints steps, and it cannot take many once another rank is gone.
        if _count(self._all_steps, clue.at, end) >= _STEPS_THAT_SHOW_A_RESTART and not clue.uncaught:
            return True
        if _count(self._steps[clue.speaker], clue.at, end) >= _STEPS_THAT_SHOW_WORK:
            return True
        if clue.is_fatal or clue.fits_users_rule:
            return False
        if clue.at < self.finished_at < end and self._worked_between(clue.at, self.finished_at):
            return True
        if _is_about_set_up(clue) and _count(self._figures, clue.at, end):
            return True
        needed = _LINES_THAT_OUTLIVE_A_TRACEBACK if clue.frames else _LINES_THAT_OUTLIVE_A_COMPLAINT
        return _count(self._output, clue.at, end) >= needed

    def _worked_between(self, one: int, other: int) -> bool:
        """Return whether there is work between two lines. A batch script says "done" after a failure too."""
        return (
            bool(_count(self._all_steps, one, other))
            or _count(self._output, one, other) > _LINES_BEFORE_THE_END
        )

    def may_have_survived(self, clue: Clue) -> bool:
        """Return whether the program said that it goes on, or it or a later run did more work."""
        if clue.handled or self.work_went_on(clue) or self.outlived(clue):
            return True
        if clue.role == "stop" or clue.copy:
            return False
        return self.steps_after(clue.at) >= _STEPS_THAT_SHOW_A_RESTART

    def later_run_worked(self, clue: Clue) -> bool:
        """Return whether the log goes on to training that this clue did not end, and that nothing else ends."""
        last_report = max(self.failure_reports, default=-1)
        if clue.at < self.last_run_at and last_report < self.last_run_at:
            return self.steps_after(self.last_run_at) >= _STEPS_THAT_SHOW_WORK
        is_last_report = clue.role == "stop" or last_report < clue.at
        steps = self.steps_after(max(clue.at, last_report))
        return is_last_report and self.finished_at > clue.at and steps >= _STEPS_THAT_SHOW_A_RESTART

    def is_step(self, index: int) -> bool:
        """Return whether a line reports a training step."""
        return _count(self._all_steps, index - 1, index + 1) == 1

    def steps_after(self, index: int) -> int:
        """Return how many training steps any speaker printed after a line."""
        return _count(self._all_steps, index, self._length)

    def last_output(self) -> int | None:
        """Return the index of the last line of ordinary output, if there is any."""
        return self._output[-1] if self._output else None

    def is_silent_between(self, one: int, other: int) -> bool:
        """Return whether no ordinary output lies between two lines."""
        return _count(self._output, one, other) == 0

    def ended_a_process(self, clue: Clue) -> bool:
        """Return whether the log shows that a process ended with this clue."""
        if clue.is_fatal or clue.copy or self.is_near_a_failure_report(clue):
            return True
        is_last = _count(self._output, clue.at, self._length) <= _LINES_BEFORE_THE_END
        return is_last and bool(clue.frames) and not clue.in_thread

    def is_near_a_failure_report(self, clue: Clue) -> bool:
        """Return whether a report of the job's failure follows within a few lines of ordinary output."""
        following = bisect.bisect_left(self.failure_reports, clue.at)
        if following == len(self.failure_reports):
            return False
        return _count(self._output, clue.at, self.failure_reports[following]) < _LINES_BEFORE_THE_END


def _is_about_set_up(clue: Clue) -> bool:
    """Return whether a shell or a module system complained, about something other than the job's own command."""
    if clue.exception or clue.kind not in ("entry_point", "local_env"):
        return False
    return not _MAIN_COMMAND.search(clue.evidence[0].text)


def _last_stop(clues: list[Clue], steps: list[int]) -> int | None:
    """Return the first line of the last group of stops from outside. Work between two stops parts them."""
    first = None
    for clue in clues:
        is_new_run = first is None or _count(steps, first, clue.at) >= _STEPS_THAT_SHOW_A_RESTART
        if clue.role == "stop" and is_new_run:
            first = clue.at
        elif first is not None and is_new_run and clue.uncaught and clue.role in ("cause", "general"):
            first = None  # The job was started again, and then failed by itself.
    return first


def _count(indexes: list[int], after: int, before: int) -> int:
    """Return how many of the sorted indexes lie strictly between two others."""
    return max(bisect.bisect_left(indexes, before) - bisect.bisect_right(indexes, after), 0)

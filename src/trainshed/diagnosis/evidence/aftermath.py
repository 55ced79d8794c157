"""Indexes what a log shows after each clue: work, failures, stops and new runs.

A clue is a sign of trouble in the log, such as an exception, and its aftermath is the rest of the log. `judging.py`
makes one `Aftermath` for a log. `survival.py` and the ranking then ask it about each clue, such as how many training
steps follow. `clues.py` defines a `Clue`, and `text/work.py` the lines that count as steps, figures and scores.

These words recur:

- Ordinary output is any line but a traceback, a clue, a failure report or chatter, such as a warning.
- An ending is a line which says that the job failed, but not why. A failure report is an ending, or a traceback
  that only passes another error on.
- A stop is a clue which says that a person, a scheduler or a signal ended the job from outside.
- A run is one start of the program. Several runs may have appended to one log.
- A rank is one process of a distributed job. A speaker is the host, rank or process that printed a line.
- A clue is `uncaught` if its traceback starts at the top of the program. It `is_fatal` if it surely ended its
  process: it is uncaught, or it is a crash or a stop.
"""

import bisect
import re

from trainshed.diagnosis.evidence.clues import Clue, LogScan
from trainshed.diagnosis.evidence.runs import restarts
from trainshed.diagnosis.text.work import Work, find_work

# Signs of a distributed job.
_SEVERAL_RANKS = re.compile(
    r"distributed[/.]elastic|launch\.py|mpirun|MPI_ABORT"
    r"|nitializing (?:distributed|ddp)"  # Lightning, whose "I" may be in either case.
    r"|srun: .*: tasks? (?:0[-,]|[1-9])"  # Slurm names a task other than 0: `srun: error: node1: tasks 0-3`
)
# The names of the rules for signals that kill a process.
_FATAL_SIGNALS = ("killed", "segmentation-fault", "illegal-instruction", "bus-error")
# This many steps show that the job trained on or started again. It is high because a job still takes some steps
# after it is told to stop, or after it has lost a rank.
MANY_STEPS = 30
# After an error that is fatal, this much ordinary output may come from a later command of the same job.
_LINES_THAT_RAISE_A_DOUBT = 40
# Up to this much may be printed while a failed program shuts down.
LINES_BEFORE_THE_END = 8


class Aftermath:
    """An index of what a log shows after each clue. It never changes, and every position is the index of a line."""

    # Work.
    work: Work
    output: list[int]  # The lines of ordinary output.
    finished_at: int  # The last line which says that the work is done, or -1.

    # Failures.
    failure_reports: list[int]  # The log's end counts as one, if the job is known to have failed.
    last_of_kind: dict[str, int]  # Where each kind of cause was last seen while the job ran.
    last_uncaught_of: dict[str, Clue]  # By speaker, its last uncaught error that is no effect of another.
    killed_at: int | None  # The first fatal signal.
    has_several_ranks: bool  # Whether it is a distributed job.
    peer_failed: bool  # Whether some rank complains that it lost another, or waited for it in vain.

    # Stops and runs.
    stopped_at: int  # Where the SDK says that the job was stopped, or else the log's end.
    restarts: list[int]  # Where the second and each later run start.
    last_run_at: int  # Where the last run starts.
    ended_from_outside_at: int | None  # Where a scheduler or a signal ended the last run.
    # Whether some stop gives its reason, such as a time limit. A bare signal does not: a launcher such as
    # torchrun may have sent it because a rank failed.
    stop_is_explained: bool

    def __init__(self, scan: LogScan, *, failed: bool) -> None:
        """Index the scanned log. `failed` says that the job is known to have failed."""
        self._endings = scan.endings
        self._length = len(scan.lines)
        self._last_cut_traceback = scan.unfinished[-1].start if scan.unfinished else -1
        # `scan.code` has the lines of tracebacks that are frames or source code.
        trouble = scan.code | {clue.at for clue in scan.clues} | set(scan.endings)
        self.work = find_work(scan.lines, left_out=trouble)
        self.output = self.work.output
        self.finished_at = self.work.finished_at
        self._index_failures(scan, failed=failed)
        self._index_stops_and_runs(scan)

    def next_ending(self, clue: Clue) -> int:
        """Return the first ending at or after the clue, or else the log's end."""
        position = bisect.bisect_left(self._endings, clue.at)
        return self._endings[position] if position < len(self._endings) else self._length

    def is_step(self, index: int) -> bool:
        """Return whether a line reports a training step."""
        return count_between(self.work.steps, after=index - 1, before=index + 1) > 0

    def steps_after(self, index: int) -> int:
        """Return how many training steps any speaker printed after a line."""
        return count_between(self.work.steps, index, self._length)

    def last_output(self) -> int | None:
        """Return the index of the last line of ordinary output, if there is any."""
        return self.output[-1] if self.output else None

    def is_silent_between(self, one: int, other: int) -> bool:
        """Return whether no ordinary output lies between two lines."""
        return count_between(self.output, one, other) == 0

    def output_goes_on(self, clue: Clue) -> bool:
        """Return whether much ordinary output follows the clue, and no report of failure ever does."""
        if self._is_reported(clue):
            return False
        stop = self.ended_from_outside_at
        if stop is not None and stop > clue.at:
            # The stop cut the output short, so it need only be more than a failed program would print.
            return count_between(self.output, clue.at, stop) > LINES_BEFORE_THE_END
        return count_between(self.output, clue.at, self._length) >= _LINES_THAT_RAISE_A_DOUBT

    def scores_follow(self, clue: Clue) -> bool:
        """Return whether a model's score follows the clue, and no report of failure ever does."""
        return not self._is_reported(clue) and count_between(self.work.scores, clue.at, self._length) > 0

    def cut_traceback_follows(self, clue: Clue) -> bool:
        """Return whether a traceback that stops before its exception begins after the clue."""
        return clue.at < self._last_cut_traceback

    def ended_a_process(self, clue: Clue) -> bool:
        """Return whether the log shows that a process ended with this clue."""
        if clue.is_fatal or clue.is_copy or self.is_near_a_failure_report(clue):
            return True
        # Otherwise it must be a traceback of the main thread, with little output and no figures after it.
        is_last = count_between(self.output, clue.at, self._length) <= LINES_BEFORE_THE_END
        has_figures_after = count_between(self.work.figures, clue.at, self._length) > 0
        return is_last and bool(clue.frames) and not clue.in_thread and not has_figures_after

    def is_near_a_failure_report(self, clue: Clue) -> bool:
        """Return whether a report of the job's failure follows within a few lines of ordinary output."""
        position = bisect.bisect_left(self.failure_reports, clue.at)
        if position == len(self.failure_reports):
            return False
        next_report = self.failure_reports[position]
        return count_between(self.output, clue.at, next_report) < LINES_BEFORE_THE_END

    def _index_failures(self, scan: LogScan, *, failed: bool) -> None:
        # The role "wrapper" is that of an error which only passes another one on.
        wrappers = [clue.at for clue in scan.clues if clue.role == "wrapper" and clue.frames]
        self.failure_reports = sorted([*scan.endings, *wrappers])
        if failed:
            self.failure_reports.append(self._length)

        job_end = scan.endings[0] if scan.endings else self._length
        while_running = [clue for clue in scan.clues if clue.at <= job_end and not clue.is_warning]
        self.last_of_kind = {clue.kind: clue.at for clue in while_running if clue.role == "cause"}
        signals = (clue.at for clue in while_running if clue.rule_name in _FATAL_SIGNALS)
        self.killed_at = next(signals, None)
        self.last_uncaught_of = {
            clue.speaker: clue for clue in while_running if clue.uncaught and clue.is_own_error
        }
        self.has_several_ranks = any(_SEVERAL_RANKS.search(line.text) for line in scan.lines)
        # An echo says only that a process lost contact with another.
        self.peer_failed = any(clue.is_echo and not clue.is_warning for clue in scan.clues)

    def _index_stops_and_runs(self, scan: LogScan) -> None:
        # The SDK's "Stopped" counts only after the last ending. An earlier one is about a job before the failed one.
        after_endings = range(max(scan.endings, default=0), self._length)
        stops = (at for at in after_endings if "ended with status 'Stopped'" in scan.lines[at].text)
        self.stopped_at = max(stops, default=self._length)

        # A new run repeats the log's opening lines. Those are among `work.others`, the lines that show no work.
        self.restarts = restarts(scan, self.work.others, has_several_ranks=self.has_several_ranks)
        self.last_run_at = self.restarts[-1] if self.restarts else 0
        self.ended_from_outside_at = _final_stop(scan.clues, steps=self.work.steps, run_starts=self.restarts)
        # A rule that only guesses at the reason says in `missing` what the log does not show.
        self.stop_is_explained = any(
            clue.role == "stop" and clue.hit and not clue.hit.rule.missing for clue in scan.clues
        )

    def _is_reported(self, clue: Clue) -> bool:
        """Return whether a report of the job's failure comes at the clue or anywhere after it."""
        return any(at >= clue.at for at in self.failure_reports)


def _final_stop(clues: list[Clue], *, steps: list[int], run_starts: list[int]) -> int | None:
    """Return where the last stopped run was told to stop, or None if none was, or a later run failed by itself.

    One run may print several stops, and its first counts. A stop ends only its own run: one of the `run_starts`
    after it, or many `steps`, show that another run has begun.
    """
    stop_at = None
    for clue in clues:
        if stop_at is None:
            if clue.role == "stop":
                stop_at = clue.at
            continue
        has_restarted = count_between(run_starts, stop_at, clue.at) > 0
        has_worked = count_between(steps, stop_at, clue.at) >= MANY_STEPS
        if not has_restarted and not has_worked:
            continue  # The clue belongs to the run that was stopped.
        if clue.role == "stop":
            stop_at = clue.at  # A later run was stopped too.
            continue
        # If only steps show that there is a later run, it takes an uncaught exception to end that run.
        ends_the_run = clue.is_fatal if has_restarted else clue.uncaught
        if ends_the_run and clue.is_own_error:
            stop_at = None  # A later run failed by itself.
    return stop_at


def count_between(indexes: list[int], after: int, before: int) -> int:
    """Return how many of the sorted indexes lie strictly between two others."""
    return max(bisect.bisect_left(indexes, before) - bisect.bisect_right(indexes, after), 0)

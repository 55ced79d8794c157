"""Tells what a job went on to do after a clue, and so whether the job survived that clue.

A clue is a sign of trouble in the log, such as an exception, and its aftermath is the rest of the log. The
job survived a clue if it went on working, as it does here when more steps follow:

    ConnectionError: cannot reach the metrics server
    step 101: loss 0.52

`judging.py` makes one `Aftermath` for a log, and the ranking asks it about each clue. `clues.py` explains a clue's
role and kind, and `text/work.py` finds the signs of work. From the strongest to the weakest, those are:

- A new phase, such as the script's start after the installs, and a training step.
- Word that the work is done, a figure (a line with a decimal number) and a score (a figure such as an accuracy).
- Ordinary output, which is any line but a traceback, a clue, a failure report or chatter (such as a warning).

These words recur too:

- An ending is a line which says that the job failed, but not why. A failure report is an ending, or a traceback
  that only passes another error on.
- A stop is a clue which says that a person, a scheduler or a signal ended the job from outside.
- A run is one start of the program. Several runs may have appended to one log.
- A rank is one process of a distributed job. A speaker is the host, rank or process that printed a line.
"""

import bisect
import re

from trainshed.diagnosis.evidence.clues import Clue, LogScan
from trainshed.diagnosis.evidence.runs import restarts
from trainshed.diagnosis.text.work import find_work

# Signs of a distributed job.
_SEVERAL_RANKS = re.compile(
    r"distributed[/.]elastic|launch\.py|mpirun|MPI_ABORT"
    r"|nitializing (?:distributed|ddp)"  # Lightning, whose "I" may be in either case.
    r"|srun: .*: tasks? (?:0[-,]|[1-9])"  # Slurm names a task other than 0: `srun: error: node1: tasks 0-3`
)
# A shell's complaint about the command that runs the training, as in "python: command not found".
_MAIN_COMMAND = re.compile(r"\b(?:python[\d.]*|torchrun|accelerate|deepspeed|mpirun|\w+\.py): ")
# The names of the rules for signals that kill a process.
_FATAL_SIGNALS = ("killed", "segmentation-fault", "illegal-instruction", "bus-error")
_STEPS_THAT_SHOW_WORK = 3
# This many steps show that the job trained on or started again. It is high because a job still takes some steps
# after it is told to stop, or after it has lost a rank.
_MANY_STEPS = 30
# This much ordinary output after an error that is not plainly fatal shows that the program went on.
_LINES_THAT_OUTLIVE_A_COMPLAINT = 25
_LINES_THAT_OUTLIVE_A_TRACEBACK = 80
# After an error that is plainly fatal, this much may come from a later command of the same job.
_LINES_THAT_RAISE_A_DOUBT = 40
# Up to this much may be printed while a failed program shuts down.
_LINES_BEFORE_THE_END = 8


class Aftermath:
    """An index of what a log shows after each clue. It never changes, and every position is the index of a line.

    Three methods ask whether the job survived a clue, and each accepts weaker evidence than the one before:
    `work_went_on`, `seems_survived` and `may_have_survived`.
    """

    # Work.
    output: list[int]  # The lines of ordinary output.
    finished_at: int  # The last line which says that the work is done, or -1.

    # Failures.
    failure_reports: list[int]  # The log's end counts as one, if the job is known to have failed.
    last_of_kind: dict[str, int]  # Where each kind of cause was last seen while the job ran.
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
        trouble = scan.code | {clue.at for clue in scan.clues} | set(scan.endings)
        self._work = find_work(scan.lines, left_out=trouble)
        self.output = self._work.output
        self.finished_at = self._work.finished_at
        self._index_failures(scan, failed=failed)
        self._index_stops_and_runs(scan)

    def work_went_on(self, clue: Clue) -> bool:
        """Return whether the job went on working after the clue, and before the next ending."""
        if clue.is_copy:  # It only repeats an earlier line, as a FailureReason does.
            return False
        if clue.role == "stop":
            # The job went on after every stop that came before the one which ended it.
            return self.ended_from_outside_at is None or clue.at < self.ended_from_outside_at
        if clue.kind == "capacity" and clue.at < self._work.placed_at:
            return True  # The job waited for a machine, and then got one.

        end = self._next_ending(clue)
        if self._has_strong_signs_of_work(clue, end):
            return True
        if clue.is_fatal or clue.fits_users_rule:
            return False  # Weak signs are not enough against such a clue.
        return self._has_weak_signs_of_work(clue, end)

    def seems_survived(self, clue: Clue) -> bool:
        """Return whether the program said that it goes on after the clue, or did go on working."""
        return clue.handled or self.work_went_on(clue)

    def may_have_survived(self, clue: Clue) -> bool:
        """Return whether the clue seems survived, or a later failure or many later steps hint at that."""
        if self.seems_survived(clue) or self._failed_further_down(clue):
            return True
        if clue.role == "stop" or clue.is_copy:
            return False
        return self.steps_after(clue.at) >= _MANY_STEPS

    def later_run_worked(self, clue: Clue) -> bool:
        """Return whether a later run trained after the clue, and no failure is reported for that run.

        Where the start of that run was found, a few steps show it. Otherwise it takes many steps, and word that the
        work is done.
        """
        last_report = max(self.failure_reports, default=-1)
        last_run_starts_after_both = max(clue.at, last_report) < self.last_run_at
        if last_run_starts_after_both:
            return self.steps_after(self.last_run_at) >= _STEPS_THAT_SHOW_WORK
        # A report that follows a stop may be that of the stopped run itself.
        no_later_failure = clue.role == "stop" or last_report < clue.at
        steps = self.steps_after(max(clue.at, last_report))
        return no_later_failure and self.finished_at > clue.at and steps >= _MANY_STEPS

    def is_step(self, index: int) -> bool:
        """Return whether a line reports a training step."""
        return _count_between(self._work.steps, after=index - 1, before=index + 1) > 0

    def steps_after(self, index: int) -> int:
        """Return how many training steps any speaker printed after a line."""
        return _count_between(self._work.steps, index, self._length)

    def last_output(self) -> int | None:
        """Return the index of the last line of ordinary output, if there is any."""
        return self.output[-1] if self.output else None

    def is_silent_between(self, one: int, other: int) -> bool:
        """Return whether no ordinary output lies between two lines."""
        return _count_between(self.output, one, other) == 0

    def output_goes_on(self, clue: Clue) -> bool:
        """Return whether much ordinary output follows the clue, and no report of failure ever does."""
        if self._is_reported(clue):
            return False
        stop = self.ended_from_outside_at
        if stop is not None and stop > clue.at:
            # The stop cut the output short, so it need only be more than a failed program would print.
            return _count_between(self.output, clue.at, stop) > _LINES_BEFORE_THE_END
        return _count_between(self.output, clue.at, self._length) >= _LINES_THAT_RAISE_A_DOUBT

    def scores_follow(self, clue: Clue) -> bool:
        """Return whether a model's score follows the clue, and no report of failure ever does."""
        return not self._is_reported(clue) and _count_between(self._work.scores, clue.at, self._length) > 0

    def cut_traceback_follows(self, clue: Clue) -> bool:
        """Return whether a traceback that stops before its exception begins after the clue."""
        return clue.at < self._last_cut_traceback

    def ended_a_process(self, clue: Clue) -> bool:
        """Return whether the log shows that a process ended with this clue."""
        if clue.is_fatal or clue.is_copy or self.is_near_a_failure_report(clue):
            return True
        # Otherwise it must be a traceback of the main thread, with little output and no figures after it.
        is_last = _count_between(self.output, clue.at, self._length) <= _LINES_BEFORE_THE_END
        has_figures_after = _count_between(self._work.figures, clue.at, self._length) > 0
        return is_last and bool(clue.frames) and not clue.in_thread and not has_figures_after

    def is_near_a_failure_report(self, clue: Clue) -> bool:
        """Return whether a report of the job's failure follows within a few lines of ordinary output."""
        position = bisect.bisect_left(self.failure_reports, clue.at)
        if position == len(self.failure_reports):
            return False
        next_report = self.failure_reports[position]
        return _count_between(self.output, clue.at, next_report) < _LINES_BEFORE_THE_END

    def _index_failures(self, scan: LogScan, *, failed: bool) -> None:
        wrappers = [clue.at for clue in scan.clues if clue.role == "wrapper" and clue.frames]
        self.failure_reports = sorted([*scan.endings, *wrappers])
        if failed:
            self.failure_reports.append(self._length)

        job_end = scan.endings[0] if scan.endings else self._length
        while_running = [clue for clue in scan.clues if clue.at <= job_end and not clue.is_warning]
        self.last_of_kind = {clue.kind: clue.at for clue in while_running if clue.role == "cause"}
        signals = (clue.at for clue in while_running if clue.rule_name in _FATAL_SIGNALS)
        self.killed_at = next(signals, None)
        # For each speaker, its last uncaught error that is no effect or report of another.
        self._last_uncaught_of = {
            clue.speaker: clue for clue in while_running if clue.uncaught and clue.is_own_error
        }
        self.has_several_ranks = any(_SEVERAL_RANKS.search(line.text) for line in scan.lines)
        self.peer_failed = any(clue.is_echo and not clue.is_warning for clue in scan.clues)

    def _index_stops_and_runs(self, scan: LogScan) -> None:
        # The SDK's "Stopped" counts only after the last ending. An earlier one is about a job before the failed one.
        after_endings = range(max(scan.endings, default=0), self._length)
        stops = (at for at in after_endings if "ended with status 'Stopped'" in scan.lines[at].text)
        self.stopped_at = max(stops, default=self._length)

        self.restarts = restarts(scan, self._work.others, has_several_ranks=self.has_several_ranks)
        self.last_run_at = self.restarts[-1] if self.restarts else 0
        self.ended_from_outside_at = _final_stop(scan.clues, steps=self._work.steps, run_starts=self.restarts)
        # A rule that only guesses at the reason says in `missing` what the log does not show.
        self.stop_is_explained = any(
            clue.role == "stop" and clue.hit and not clue.hit.rule.missing for clue in scan.clues
        )

    def _next_ending(self, clue: Clue) -> int:
        """Return the first of the scan's endings at or after the clue, or else the log's end."""
        position = bisect.bisect_left(self._endings, clue.at)
        return self._endings[position] if position < len(self._endings) else self._length

    def _has_strong_signs_of_work(self, clue: Clue, end: int) -> bool:
        """Return whether a new phase or training steps lie between the clue and `end`."""
        if _count_between(self._work.phases_of[clue.speaker], clue.at, end):
            return True
        # Often only one rank prints steps, and it cannot take many once another rank is gone.
        if _count_between(self._work.steps, clue.at, end) >= _MANY_STEPS and not clue.uncaught:
            return True
        return _count_between(self._work.steps_of[clue.speaker], clue.at, end) >= _STEPS_THAT_SHOW_WORK

    def _has_weak_signs_of_work(self, clue: Clue, end: int) -> bool:
        """Return whether word that the work is done, figures or much output lie between the clue and `end`."""
        if clue.at < self.finished_at < end and self._worked_between(clue.at, self.finished_at):
            return True
        if is_about_set_up(clue) and _count_between(self._work.figures, clue.at, end):
            return True
        if not self.failure_reports and self._did_its_work_despite(clue):
            return True
        needed = _LINES_THAT_OUTLIVE_A_TRACEBACK if clue.frames else _LINES_THAT_OUTLIVE_A_COMPLAINT
        return _count_between(self.output, clue.at, end) >= needed

    def _did_its_work_despite(self, clue: Clue) -> bool:
        """Return whether a job that reports no failure has done its work in spite of a clue that is not fatal."""
        if _count_between(self._work.scores, clue.at, self._length):
            return True
        # The batch script's last commands may complain after the training.
        return is_about_set_up(clue) and len(self._work.steps) >= _STEPS_THAT_SHOW_WORK

    def _worked_between(self, one: int, other: int) -> bool:
        """Return whether there is work between two lines. A batch script says "done" after a failure too."""
        if _count_between(self._work.steps, one, other):
            return True
        return _count_between(self.output, one, other) > _LINES_BEFORE_THE_END

    def _failed_further_down(self, clue: Clue) -> bool:
        """Return whether a later uncaught error shows that the script ran on past this traceback.

        It does if this one starts at, say, line 10 of train.py, and the later one at line 25 of the same function.
        """
        later = self._last_uncaught_of.get(clue.speaker)
        if not later or later.at <= clue.at:
            return False
        if self.has_several_ranks or self.peer_failed:  # The later error may be another rank's.
            return False
        if not clue.frames or not later.frames:  # An uncaught exception of C++ has none.
            return False
        if later.earlier:  # It was raised while another exception was being handled.
            return False
        top = clue.frames[0]
        later_top = later.frames[0]
        is_same_function = (top.file, top.function) == (later_top.file, later_top.function)
        return is_same_function and top.line < later_top.line

    def _is_reported(self, clue: Clue) -> bool:
        """Return whether a report of the job's failure comes at the clue or anywhere after it."""
        return any(at >= clue.at for at in self.failure_reports)


def is_about_set_up(clue: Clue) -> bool:
    """Return whether a shell or a module system complained, about something other than the job's own command."""
    if clue.exception or clue.kind not in ("entry_point", "local_env"):
        return False
    return not _MAIN_COMMAND.search(clue.evidence[0].text)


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
        has_restarted = _count_between(run_starts, stop_at, clue.at) > 0
        has_worked = _count_between(steps, stop_at, clue.at) >= _MANY_STEPS
        if not has_restarted and not has_worked:
            continue  # The clue belongs to the run that was stopped.
        # The clue belongs to a later run. If only steps show that run, it takes an uncaught exception to end it.
        ends_the_run = clue.is_fatal if has_restarted else clue.uncaught
        if clue.role == "stop":
            stop_at = clue.at
        elif ends_the_run and clue.is_own_error:
            stop_at = None
    return stop_at


def _count_between(indexes: list[int], after: int, before: int) -> int:
    """Return how many of the sorted indexes lie strictly between two others."""
    return max(bisect.bisect_left(indexes, before) - bisect.bisect_right(indexes, after), 0)

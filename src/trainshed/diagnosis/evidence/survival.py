"""Judges whether a job survived a clue. If it did, that clue is not why the job failed.

A clue is a sign of trouble in the log, such as an exception. The job survived this one, since more steps follow:

    ConnectionError: cannot reach the metrics server
    step 101: loss 0.52

Three functions ask that question, and each accepts weaker evidence than the one before: `work_went_on`,
`seems_survived` and `may_have_survived`. They count the signs of work that `Aftermath` has found after the clue. A new
phase or training steps are strong signs. Word that the work is done, figures and other output are weak ones.

They also use these facts about a `Clue`:

- `at` is the index of its line, and `speaker` is the host or process that printed it.
- `frames` is its traceback, if it has one. It is `uncaught` if that traceback starts at the top of the program.
- It `is_fatal` if it surely ended its process: it is uncaught, or it is a crash or a stop.
- Its role is "stop" if a person, a scheduler or a signal ended the job from outside.
"""

import re

from trainshed.diagnosis.evidence.aftermath import (
    LINES_BEFORE_THE_END,
    MANY_STEPS,
    Aftermath,
    count_between,
)
from trainshed.diagnosis.evidence.clues import Clue

# A shell's complaint about the command that runs the training, as in "python: command not found".
_MAIN_COMMAND = re.compile(r"\b(?:python[\d.]*|torchrun|accelerate|deepspeed|mpirun|\w+\.py): ")
_STEPS_THAT_SHOW_WORK = 3
# This much ordinary output after an error that is not fatal shows that the program went on.
_LINES_THAT_OUTLIVE_A_COMPLAINT = 25
_LINES_THAT_OUTLIVE_A_TRACEBACK = 80


def work_went_on(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether the job went on working after the clue, and before the next line that says that it failed."""
    if clue.is_copy:  # It only repeats an earlier line, as a FailureReason does.
        return False
    if clue.role == "stop":
        # The job went on after every stop that came before the one which ended it.
        return aftermath.ended_from_outside_at is None or clue.at < aftermath.ended_from_outside_at
    if clue.kind == "capacity" and clue.at < aftermath.work.placed_at:
        return True  # The job waited for a machine, and then got one.

    if _has_strong_signs_of_work(clue, aftermath):
        return True
    if clue.is_fatal or clue.fits_users_rule:
        return False  # Weak signs are not enough against these.
    return _has_weak_signs_of_work(clue, aftermath)


def seems_survived(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether the program said that it goes on after the clue, or did go on working."""
    return clue.handled or work_went_on(clue, aftermath)


def may_have_survived(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether the clue seems survived, or a later failure or many later steps hint at that."""
    if seems_survived(clue, aftermath) or _failed_further_down(clue, aftermath):
        return True
    if clue.role == "stop" or clue.is_copy:
        return False
    return aftermath.steps_after(clue.at) >= MANY_STEPS


def later_run_worked(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether the program was started again after the clue, and then trained without a failure.

    A run is one start of the program. Several runs may have appended to one log.
    """
    last_report = max(aftermath.failure_reports, default=-1)
    last_trouble = max(clue.at, last_report)
    if last_trouble < aftermath.last_run_at:
        # The start of a later run was found, so a few steps are enough.
        return aftermath.steps_after(aftermath.last_run_at) >= _STEPS_THAT_SHOW_WORK

    # Without such a start, it takes many steps, and word that the work is done.
    if last_report >= clue.at and clue.role != "stop":
        return (
            False  # A failure follows the clue. After a stop, that may be only the stopped run's own report.
        )
    return aftermath.finished_at > clue.at and aftermath.steps_after(last_trouble) >= MANY_STEPS


def is_about_set_up(clue: Clue) -> bool:
    """Return whether a shell or a module system complained, about something other than the job's own command."""
    if clue.exception or clue.kind not in ("entry_point", "local_env"):
        return False
    return not _MAIN_COMMAND.search(clue.evidence[0].text)


def _has_strong_signs_of_work(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether a new phase or training steps follow the clue, before the job is said to have failed."""
    work = aftermath.work
    end = aftermath.next_ending(clue)
    if count_between(work.phases_of[clue.speaker], clue.at, end):
        return True
    # In a distributed job, often only one process prints steps. It cannot take many once another is gone.
    if count_between(work.steps, clue.at, end) >= MANY_STEPS and not clue.uncaught:
        return True
    return count_between(work.steps_of[clue.speaker], clue.at, end) >= _STEPS_THAT_SHOW_WORK


def _has_weak_signs_of_work(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether weaker signs follow the clue, before the job is said to have failed."""
    end = aftermath.next_ending(clue)
    if clue.at < aftermath.finished_at < end and _worked_until_done(clue, aftermath):
        return True
    if is_about_set_up(clue) and count_between(aftermath.work.figures, clue.at, end):
        return True
    if not aftermath.failure_reports and _did_its_work_despite(clue, aftermath):
        return True
    needed = _LINES_THAT_OUTLIVE_A_TRACEBACK if clue.frames else _LINES_THAT_OUTLIVE_A_COMPLAINT
    return count_between(aftermath.output, clue.at, end) >= needed


def _worked_until_done(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether work lies between the clue and the word "done". A batch script says that after a failure too."""
    if count_between(aftermath.work.steps, clue.at, aftermath.finished_at):
        return True
    return count_between(aftermath.output, clue.at, aftermath.finished_at) > LINES_BEFORE_THE_END


def _did_its_work_despite(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether a job that reports no failure has done its work in spite of a clue that is not fatal."""
    if aftermath.scores_follow(clue):
        return True
    # The batch script's last commands may complain after the training.
    return is_about_set_up(clue) and len(aftermath.work.steps) >= _STEPS_THAT_SHOW_WORK


def _failed_further_down(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether a later uncaught error shows that the script ran on past this traceback.

    It does if this one starts at, say, line 10 of train.py, and the later one at line 25 of the same function.
    """
    later = aftermath.last_uncaught_of.get(clue.speaker)
    if not later or later.at <= clue.at:
        return False
    if aftermath.has_several_ranks or aftermath.peer_failed:  # The later error may be another process's.
        return False
    if not clue.frames or not later.frames:  # An uncaught exception of C++ has none.
        return False
    if later.earlier:  # It was raised while another exception was being handled.
        return False
    top = clue.frames[0]
    later_top = later.frames[0]
    is_same_function = (top.file, top.function) == (later_top.file, later_top.function)
    return is_same_function and top.line < later_top.line

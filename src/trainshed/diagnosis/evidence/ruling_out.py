"""Rules out the candidates that cannot have ended the job, before `ranking.py` ranks the rest.

A clue is a sign of trouble in the log. A candidate is a `Blame`: a clue, with the chain of exceptions that it is part
of. Its `last` is the chain's last exception, which may have ended the process. `Aftermath` tells what the log shows
after a clue, and every position, such as `clue.at`, is the index of a line. These roles of a clue matter here:

- A "cause" is an error that a specific rule knows, and any other error is "general".
- A "bystander" says only that the trouble was elsewhere, as "Connection closed by peer" does.
- A "stop" is an end from outside, such as a time limit or a signal. It is "explained" if the log gives its reason. One
  that is not may come from a tool such as torchrun, which stops all ranks (a job's processes) when one has failed.
"""

from trainshed.diagnosis.evidence.aftermath import Aftermath
from trainshed.diagnosis.evidence.chains import Blame, cleans_up, raised_in_job, raised_in_launcher
from trainshed.diagnosis.evidence.clues import Clue, LogScan
from trainshed.diagnosis.evidence.survival import (
    may_have_survived,
    seems_survived,
)
from trainshed.diagnosis.evidence.tiers import is_after_the_end, precedes_a_kill
from trainshed.diagnosis.evidence.tracebacks.frames import users_frame


def is_ruled_out(blame: Blame, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether the job plainly survived the clue, or the clue is no part of the job's failure."""
    clue = blame.clue
    return (
        clue.is_warning
        or _is_ruled_out_by_a_stop(blame, scan, aftermath)
        or _was_survived(blame, aftermath)
        or _is_submitters_error(clue, scan, aftermath)
        or _is_noise(clue, scan, aftermath)
    )


def _is_ruled_out_by_a_stop(blame: Blame, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether the job was ended from outside, and the clue is an effect of that or did not end it."""
    clue = blame.clue
    stop_at = aftermath.ended_from_outside_at
    if stop_at is None:
        return False
    if clue.fits_users_rule:
        return False  # A rule that the user has written counts whatever a stop suggests.
    if clue.role == "stop":
        return _stop_answers_a_failure(clue, scan, aftermath)
    if clue.at > stop_at:
        return _is_effect_of_the_stop(blame, aftermath)
    return not _may_have_failed_before_the_stop(blame, stop_at, aftermath)


def _stop_answers_a_failure(stop: Clue, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether a stop gives no reason, and comes straight after a report that the job has failed."""
    # `scan.endings` are the lines which report that the job has failed.
    follows_a_failure = any(at < stop.at and aftermath.is_silent_between(at, stop.at) for at in scan.endings)
    return follows_a_failure and not aftermath.stop_is_explained


def _is_effect_of_the_stop(blame: Blame, aftermath: Aftermath) -> bool:
    """Return whether a clue that comes after the stop is only its effect."""
    clue = blame.clue
    if blame.last.uncaught and clue.is_own_error:  # Its role is "cause" or "general".
        # A stop that gives no reason may be the answer to this very error.
        return aftermath.stop_is_explained
    # A scheduler like Slurm reports its own findings, such as a lack of memory, after it has stopped the job.
    is_schedulers_finding = clue.role == "cause" and clue.is_fatal and not clue.frames
    return not is_schedulers_finding


def _may_have_failed_before_the_stop(blame: Blame, stop_at: int, aftermath: Aftermath) -> bool:
    """Return whether a clue that comes before the stop may be a real failure, after which the job only hung."""
    clue = blame.clue
    if may_have_survived(blame.last, aftermath):
        return False
    may_be_stops_effect = clue.role == "bystander" and aftermath.stop_is_explained
    if may_be_stops_effect and aftermath.is_silent_between(clue.at, stop_at):
        return False  # The stop reached another rank first, and this one only complains of losing it.
    # An echo says that a rank lost another, or waited for it in vain.
    return clue.is_echo or bool(clue.frames) or aftermath.ended_a_process(clue)


def _was_survived(blame: Blame, aftermath: Aftermath) -> bool:
    """Return whether the job went on after the clue, and nothing shows that the clue was fatal all the same."""
    # When one rank has failed, the other ranks' output may go on after its fatal traceback.
    may_be_fatal = blame.last.uncaught or (blame.clue.frames and aftermath.peer_failed)
    return seems_survived(blame.last, aftermath) and not may_be_fatal


def _is_submitters_error(clue: Clue, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether the clue comes from the program that submitted the job, once the job was over."""
    sdk_had_said_stopped = clue.at > aftermath.stopped_at  # The SDK's line "... ended with status 'Stopped'".
    if clue.role == "general" and sdk_had_said_stopped and not raised_in_job(clue):
        return True
    # That program, which is also called the launcher, may fail to clean up after a job that has failed.
    in_submitter = raised_in_launcher(clue) or clue.kind == "local_env"
    return is_after_the_end(clue, scan) and in_submitter and cleans_up(clue)


def _is_noise(clue: Clue, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether the clue is an error in a library's thread, or a line that merely says "error"."""
    if aftermath.is_near_a_failure_report(clue):
        return False
    in_librarys_thread = clue.in_thread and not users_frame(clue.frames)
    if in_librarys_thread and clue.role in ("general", "bystander"):
        return True  # A background thread does not end the program.
    only_says_error = clue.role == "general" and not clue.exception
    return only_says_error and not _is_last_words(clue, scan, aftermath)


def _is_last_words(clue: Clue, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether a line is the last output of a job that never says it is done, or comes before a fatal signal."""
    says_work_is_done = aftermath.finished_at >= 0  # It is -1 if no line says so.
    ends_the_log = not says_work_is_done and aftermath.is_silent_between(clue.at, len(scan.lines))
    return ends_the_log or precedes_a_kill(clue, aftermath)

"""Decides whether the log proves that the blamed clue ended the job.

A clue is an exception, or a line that fits a rule, which is a pattern for a known failure. The blamed clue is the one
that `ranking.py` chose as the cause, and `judging.py` then calls this file. The clue's chain is the exceptions that
Python printed together with it, and the aftermath is what the log shows after it.

A cause is sure only when all of these hold. The first that does not gives the sentence for the user.

1. Its line is surely an error, and its rule names a cause and does not guess one from an effect.
2. The job did no more work after it, and printed little else.
3. Something shows that it ended a process: nothing caught it, or a report of failure follows it.
4. No other, different error ended a process too, or may have where the text is cut off.
"""

from trainshed.diagnosis.evidence.aftermath import Aftermath
from trainshed.diagnosis.evidence.chains import Blame
from trainshed.diagnosis.evidence.clues import Clue
from trainshed.diagnosis.evidence.survival import (
    may_have_survived,
)
from trainshed.diagnosis.names import shortened

_MAX_RIVAL_LENGTH = 120


def doubt_about(blame: Blame, aftermath: Aftermath) -> str:
    """Return a template for what the log leaves open and where to look, or "" if the cause is sure.

    Names in braces, such as `{whole_log}`, are phrases that `answer/wording.py` fills in.
    """
    return (
        _doubt_from_guessing(blame.clue)
        or _doubt_from_later_work(blame, aftermath)
        or _doubt_about_ending(blame, aftermath)
        or _doubt_from_other_errors(blame, aftermath)
    )


def _doubt_from_guessing(clue: Clue) -> str:
    """Return a doubt if the clue's rule only guesses at the cause, or if its line may be no error at all."""
    if clue.hit and clue.hit.rule.missing:
        return clue.hit.rule.missing  # A rule that guesses has this sentence on what the log cannot show.
    if clue.is_guess:
        return f"Line {clue.line_number} ends the traceback, but it may be other output. {{whole_log}}"
    return ""


def _doubt_from_later_work(blame: Blame, aftermath: Aftermath) -> str:
    """Return a doubt if the job went on after `blame.last`: the chain's last exception, or else the clue itself."""
    line = blame.clue.line_number
    if may_have_survived(blame.last, aftermath):
        return f"Work goes on after line {line}, so the job may have survived it. {{check_ending}}"
    if aftermath.output_goes_on(blame.last):
        return f"Much output follows line {line}, so the job may have gone on without that process. {{check_ending}}"
    return ""


def _doubt_about_ending(blame: Blame, aftermath: Aftermath) -> str:
    """Return a doubt unless the log shows that a process ended with the clue, or with an error that it led to."""
    clue = blame.clue
    line = clue.line_number
    if not any(aftermath.ended_a_process(each) for each in (clue, *blame.chain, *blame.related)):
        return f"The log does not show that line {line} ended the job. {{check_ending}}"
    # A model's scores, such as its accuracy, suggest that the job finished. But a job that a person, a scheduler or a
    # signal stops may still print them on its way out.
    stopped_from_outside = clue.role == "stop"
    if not stopped_from_outside and aftermath.scores_follow(blame.last):
        return f"Results follow line {line}, so the job may have survived it. {{check_ending}}"
    return ""


def _doubt_from_other_errors(blame: Blame, aftermath: Aftermath) -> str:
    """Return a doubt if another error, whole or cut off, could be the cause."""
    clue = blame.clue
    last = blame.last
    # An error is surely final if it ends its process, or is quoted in a report such as SageMaker's FailureReason.
    is_surely_final = last.is_fatal or last.is_copy
    if not is_surely_final and aftermath.cut_traceback_follows(last):
        return f"A traceback after line {clue.line_number} is cut off before its exception. {{whole_log}}"
    if blame.rival:
        return _doubt_from_rival(clue, blame.rival, aftermath)
    return ""


def _doubt_from_rival(clue: Clue, rival: Clue, aftermath: Aftermath) -> str:
    """Return the sentence about a rival, which is a different failure that also ended a process."""
    line = rival.line_number
    # `at` is the index of a clue's line, and `restarts` has those at which the program was started again.
    restarted_in_between = any(rival.at < start <= clue.at for start in aftermath.restarts)
    if restarted_in_between:
        return f"The log seems to hold several runs. An earlier one failed at line {line}: {_brief(rival)}"
    return f"Line {line} has a different failure, which may be the one that matters: {_brief(rival)}"


def _brief(clue: Clue) -> str:
    # Braces would be read as a template's fields.
    return shortened(clue.text.replace("{", "(").replace("}", ")"), _MAX_RIVAL_LENGTH)

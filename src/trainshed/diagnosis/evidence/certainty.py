"""Decides whether the log proves that the blamed clue ended the job.

A clue is an exception, or a line that a rule fits. The blamed clue is the one that `ranking.py` chose as the
cause, and `reader.py` then calls this file. The clue's chain is the exceptions that Python printed together with
it, and the aftermath is what the log shows after it.

A cause is sure only when all of these hold. The first that does not gives the sentence for the user.

1. Its line is surely an error, and its rule names a cause and does not guess one from an effect.
2. The job did no more work after it, and printed little else.
3. Something shows that it ended a process: nothing caught it, or a report of failure follows it.
4. No other, different error ended a process too, or may have where the text is cut off.
"""

from trainshed.diagnosis.evidence.aftermath import Aftermath
from trainshed.diagnosis.evidence.chains import Blame
from trainshed.diagnosis.evidence.clues import Clue
from trainshed.diagnosis.names import shortened

_MAX_RIVAL_LENGTH = 120


def doubt_about(blame: Blame, aftermath: Aftermath) -> str:
    """Return a template for what the log leaves open and where to look, or "" if the cause is sure.

    Names in braces, such as `{whole_log}`, are phrases that `answer/wording.py` fills in.
    """
    clue = blame.clue
    last = blame.last  # The chain's last exception, or the clue itself if it is in no chain.
    line = clue.line_number

    # 1. Is the cause only a guess? A rule that guesses says in `missing` what the log cannot show.
    rule = clue.hit.rule if clue.hit else None
    if rule and rule.missing:
        return rule.missing
    if clue.is_guess:
        return f"Line {line} ends the traceback, but it may be other output. {{whole_log}}"

    # 2. Did the job go on?
    if aftermath.may_have_survived(last):
        return f"Work goes on after line {line}, so the job may have survived it. {{check_ending}}"
    if aftermath.output_goes_on(last):
        return f"Much output follows line {line}, so the job may have gone on without that process. {{check_ending}}"

    # 3. Did it end a process? The `related` clues include an error that this one led to.
    if not any(aftermath.ended_a_process(each) for each in (clue, *blame.chain, *blame.related)):
        return f"The log does not show that line {line} ended the job. {{check_ending}}"
    stopped_from_outside = clue.role == "stop"  # By a person, a scheduler or a signal.
    if not stopped_from_outside and aftermath.scores_follow(last):
        return f"Results follow line {line}, so the job may have survived it. {{check_ending}}"

    # 4. Could another error be the cause? A copy is a clue in a failure report that repeats part of the log.
    later_error_could_matter = not (last.is_fatal or last.is_copy)
    if later_error_could_matter and aftermath.cut_traceback_follows(last):
        return f"A traceback after line {line} is cut off before its exception. {{whole_log}}"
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

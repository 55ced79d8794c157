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
    last = blame.last
    line = clue.line_number
    if clue.hit and clue.hit.rule.missing:
        return clue.hit.rule.missing
    if clue.is_guess:
        return f"Line {line} ends the traceback, but it may be other output. {{whole_log}}"
    if aftermath.may_have_survived(last):
        return f"Work goes on after line {line}, so the job may have survived it. {{check_ending}}"
    if aftermath.output_goes_on(last):
        return f"Much output follows line {line}, so the job may have gone on without that process. {{check_ending}}"
    if not any(aftermath.ended_a_process(each) for each in (clue, *blame.chain, *blame.related)):
        return f"The log does not show that line {line} ended the job. {{check_ending}}"
    if clue.role != "stop" and aftermath.scores_follow(last):
        return f"Results follow line {line}, so the job may have survived it. {{check_ending}}"
    if not last.is_fatal and not last.is_copy and aftermath.cut_traceback_follows(last):
        return f"A traceback after line {line} is cut off before its exception. {{whole_log}}"
    if blame.rival:
        other = blame.rival.line_number
        if any(blame.rival.at < start <= clue.at for start in aftermath.restarts):
            return f"The log seems to hold several runs. An earlier one failed at line {other}: {_brief(blame.rival)}"
        return (
            f"Line {other} has a different failure, which may be the one that matters: {_brief(blame.rival)}"
        )
    return ""


def _brief(clue: Clue) -> str:
    # Braces would be read as a template's fields.
    return shortened(clue.text.replace("{", "(").replace("}", ")"), _MAX_RIVAL_LENGTH)

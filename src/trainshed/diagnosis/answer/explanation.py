"""Builds the diagnosis for the clue that the ranking blamed: its summary, evidence, frame and fix.

A clue is a sign of trouble in a log: an exception, or a line that a rule's pattern fits. The ranking
(`evidence/ranking.py`) blames one clue, which means that it chooses that clue as what ended the job. The
resulting `Blame` also has the clue's chain (the exceptions that Python printed together with it) and the
related clues that are worth quoting.

The summary and the fix come from the rule's templates. A field is a name in braces in a template, such as
`{module}`, and `wording.py` fills it in.

A rule, and so a clue, also has a kind and a role. The kind classifies the failure: "model_code" is a mistake in
the user's code, "local_env" is trouble with the machine or its tools, and "unknown" names no cause. The role
says what the clue means to the ranking (`rules/loading.py` lists them all): a "cause" explains a failure, a
"stop" shows that something outside ended the job, and a "wrapper" only passes another error on. A clue's
speaker is the host, rank or process that printed it.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from trainshed.diagnosis.answer.fields import Fields
from trainshed.diagnosis.answer.traceback_fields import library_of
from trainshed.diagnosis.answer.wording import Wording
from trainshed.diagnosis.evidence import outcome
from trainshed.diagnosis.evidence.chains import Blame, raised_in_launcher
from trainshed.diagnosis.evidence.clues import Clue, LogScan
from trainshed.diagnosis.evidence.tracebacks import users_frame
from trainshed.diagnosis.names import shortened
from trainshed.diagnosis.rules.loading import Rule
from trainshed.diagnosis.verdicts import cause_absent
from trainshed.model.diagnosis import Diagnosis, Evidence, Facts, Frame

_MAX_EXCEPTION_LENGTH = 200
# Used for an exception that no rule fits.
_NO_RULE = Rule(name="", match=(), fix=("{look_at_failure}",))
# The code that starts a user's script, which is not theirs to fix.
_STARTERS = {
    "trainshed": re.compile(r"/trainshed/(?:guest|image-packages)/"),
    "SageMaker's SDK or toolkit": re.compile(r"-packages/sagemaker\w*/|/sm_drivers/"),
}


def of_blame(blame: Blame, doubt: str, scan: LogScan, facts: Facts) -> Diagnosis:
    """Return the diagnosis for a blamed clue. `doubt` says what the log leaves open, if anything."""
    clue = blame.clue
    rule = clue.hit.rule if clue.hit else _NO_RULE
    evidence = _lines_to_quote(blame)
    frame = _frame_to_show(blame, scan)
    wording = wording_for(
        scan, facts, groups=_groups(blame, rule, frame), frame=frame, frames=_traceback_of(blame)
    )
    summary = wording.fill(rule.summary) or _raised(clue)
    fix = wording.fill(rule.fix)
    if rule.kind == "unknown":
        if rule.role != "stop":  # The cause may be in another log, and this phrase says where to look.
            fix = f"{fix} {wording.fill('{whole_log}')}".strip()
        return replace(
            cause_absent(summary, *evidence, fix=fix), retry_helps=rule.retry_helps, rule=rule.name
        )

    kind = rule.kind
    # If the user's code is not in the traceback, the fault may lie with the code that starts it.
    starter = None if frame else _starter_at_fault(clue)
    if starter and kind == "model_code" and not facts.is_server:
        kind = "local_env"
        summary = f"{starter} failed, with none of your code in the traceback: {_shortened(clue)}"
        fix = f"Check the job's settings against the message. If they are right, try another release of {starter}."
    elif starter == "trainshed" and rule is _NO_RULE and facts.is_server:
        summary = f"The model server raised {_shortened(clue)}"
        fix = "Check the model's files, its variables and its image against the message."
    elif kind == "local_env" and facts.platform == "sagemaker" and clue.role != "stop":
        # The trouble is with the machine or its tools, so the training may have succeeded all the same.
        finished = outcome.training_finished(scan)
        summary += " Training itself finished." if finished else " The log does not show training finishing."
    causes = [clue, *(each for each in blame.related if each.role == "cause")]
    exception = next((each.exception for each in causes if each.exception), None)
    return Diagnosis(
        verdict="cause",
        kind=kind,
        summary=summary,
        evidence=evidence,
        fix=fix,
        retry_helps=rule.retry_helps,
        frame=frame,
        exception=exception,
        rule=rule.name or None,
        sure=not doubt,
        missing=wording.fill(doubt),
    )


def wording_for(
    scan: LogScan,
    facts: Facts,
    groups: dict[str, str] | None = None,
    frame: Frame | None = None,
    frames: Sequence[Frame] = (),
) -> Wording:
    """Return what fills templates for this job. The last three arguments describe the blamed clue."""
    given = {"job_name": facts.job_name or ""} | (groups or {})
    return Wording(facts.platform or "plain", Fields(given, frame, frames, scan.lines).get)


def _lines_to_quote(blame: Blame) -> tuple[Evidence, ...]:
    """Return the lines of the blamed clue and of the related ones, in the log's order, and each text once."""
    by_text: dict[str, Evidence] = {}
    for clue in sorted((blame.clue, *blame.related), key=lambda each: each.at):
        by_text |= {evidence.text: evidence for evidence in clue.evidence}
    return tuple(by_text.values())


def _groups(blame: Blame, rule: Rule, frame: Frame | None) -> dict[str, str]:
    """Return the fields that the clue's own text gives: the named groups of the rule's `match` and `details`."""
    clue = blame.clue
    message = " ".join(each.message for each in (clue, *blame.related))
    groups = {"message": message, "speaker": clue.speaker.partition(" ")[0]}
    # A rule that goes by where the exception was raised may also take its details from the user's line of code.
    text = f"{message} {frame.source}" if frame and rule.last_frame else message
    for pattern in reversed(rule.details):  # So that the first one wins.
        if found := re.search(pattern, text):
            groups |= found.groupdict("")
    if clue.hit:
        groups |= {name: value for name, value in clue.hit.groups.items() if value}
    return groups


def _traceback_of(blame: Blame) -> Sequence[Frame]:
    """Return the blamed clue's frames, or else the first that its chain has."""
    return next((clue.frames for clue in (blame.clue, *blame.chain) if clue.frames), ())


def _starter_at_fault(clue: Clue) -> str | None:
    """Return the name of the code that starts scripts, if the exception was raised in it."""
    for name, pattern in _STARTERS.items():
        if clue.frames and pattern.search(clue.frames[-1].file):
            return name
    return None


def _raised(clue: Clue) -> str:
    """Return the summary of an exception in its own words. It names the library, if one raised it."""
    library = library_of(clue.frames[-1]) if clue.frames else None
    return f"{library or 'The script'} raised {_shortened(clue)}"


def _shortened(clue: Clue) -> str:
    return shortened(clue.text, _MAX_EXCEPTION_LENGTH)


def _frame_to_show(blame: Blame, scan: LogScan) -> Frame | None:
    """Return the frame of the user's code that is nearest to the blamed clue."""
    clue = blame.clue
    nearest_first = [clue, *blame.chain]
    if clue.frames:
        # An exception may hold another's traceback in its message. The user's frame is then in the outer one.
        wrappers = [each for each in scan.clues if each.role == "wrapper" and each.speaker == clue.speaker]
        nearest_first += [each for each in wrappers if each.frames and each.at < clue.at][-1:]
    elif clue.kind != "model_code":
        # The clue has no traceback, but a later clue of the same kind may have one.
        nearest_first += [each for each in scan.clues if each.kind == clue.kind and each.at > clue.at]
    for each in nearest_first:
        frame = users_frame(each.frames)
        # Another clue's frame is of no use if it is in the launcher, the program that submitted the job.
        if frame and (each is clue or not raised_in_launcher(each)):
            return frame
    if not clue.frames and clue.kind in ("native_crash", "hardware_mismatch", "shared_memory"):
        return crash_frame(scan)
    return None


def _crash_stack(scan: LogScan) -> Sequence[Frame]:
    """Return the stack that faulthandler dumped for the crashed thread, with the most recent call first."""
    dumps = []
    for dump in scan.dumps:
        header = scan.lines[dump.start - 1].text if dump.start else ""
        if "most recent call first" in header:
            dumps.append((header, dump.frames))
    # Every thread is dumped, and the one that crashed need not be the first.
    crashed = [frames for header, frames in dumps if "Current thread" in header]
    if crashed:
        return crashed[-1]
    return dumps[0][1] if dumps else ()


def crash_frame(scan: LogScan) -> Frame | None:
    """Return the user's last frame in the stack of a crash, if the log has one."""
    return users_frame(_crash_stack(scan)[::-1])


def with_crash_site(diagnosis: Diagnosis, scan: LogScan) -> Diagnosis:
    """Replace the advice on how to get a stack with the crash's place, if the log has the stack."""
    # This variable makes Python print its stack when it crashes.
    asks_for_a_stack = "PYTHONFAULTHANDLER" in diagnosis.fix
    stack = _crash_stack(scan) if asks_for_a_stack else ()
    if not stack:
        return diagnosis
    site = f"{stack[0].function or 'a call'} ({stack[0].file}, line {stack[0].line})"
    fix = (
        f"It crashed in {site}. Check what that call is given, or try another version of the library it uses."
    )
    return replace(diagnosis, fix=fix)

"""Builds the diagnosis for the clue that the ranking blamed: its summary, evidence, frame and fix.

A clue is a sign of trouble in a log: an exception, or a line that a rule's pattern fits. The ranking
(`evidence/ranking.py`) blames one clue, which means that it chooses that clue as what ended the job. The
resulting `Blame` also has the clue's chain (the exceptions that Python printed together with it) and the
related clues that are worth quoting.

The summary and the fix come from the rule's templates. A field is a name in braces in a template, such as
`{module}`, and `wording.py` fills it in. `judging.py` calls `of_blame`.

A rule, and so a clue, has a kind and a role:

- The kind classifies the failure. "model_code" is a mistake in the user's code, "local_env" is trouble with the
  machine or its tools, and "unknown" names no cause.
- The role says what the clue means to the ranking. A "cause" explains a failure, a "stop" shows that something
  outside ended the job, and a "wrapper" only passes another error on.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from trainshed.diagnosis.answer.crashes import crash_frame
from trainshed.diagnosis.answer.fields import Fields
from trainshed.diagnosis.answer.traceback_fields import library_of
from trainshed.diagnosis.answer.wording import Wording
from trainshed.diagnosis.evidence import outcome
from trainshed.diagnosis.evidence.chains import Blame, raised_in_launcher
from trainshed.diagnosis.evidence.clues import Clue, LogScan
from trainshed.diagnosis.evidence.tracebacks.frames import users_frame
from trainshed.diagnosis.names import shortened
from trainshed.diagnosis.rules.loading import Rule
from trainshed.diagnosis.verdicts import cause_absent
from trainshed.model.diagnosis import Diagnosis, Evidence, Facts, Frame

_MAX_EXCEPTION_LENGTH = 200
# Used for an exception that no rule fits.
_NO_RULE = Rule(name="", match=(), fix=("{look_at_failure}",))
# Failures of these kinds can kill Python without an exception, so that the log has at most a crash's stack.
_CRASH_KINDS = ("native_crash", "hardware_mismatch", "shared_memory")
# Starters: the code that starts a user's script, and is not theirs to fix. Each has a pattern for its files' paths.
_STARTERS = {
    "trainshed": re.compile(r"/trainshed/(?:guest|image-packages)/"),
    "SageMaker's SDK or toolkit": re.compile(r"-packages/sagemaker\w*/|/sm_drivers/"),
}


def of_blame(blame: Blame, doubt: str, scan: LogScan, facts: Facts) -> Diagnosis:
    """Return the diagnosis for a blamed clue.

    `doubt` is a template that says what the log leaves open. It is empty if the cause is sure.
    """
    clue = blame.clue
    rule = clue.hit.rule if clue.hit else _NO_RULE
    evidence = _lines_to_quote(blame)
    frame = _frame_to_show(blame, scan)
    clue_fields = _fields_from_clue(blame, rule, frame)
    wording = wording_for(
        scan, facts, clue_fields=clue_fields, shown_frame=frame, traceback=_traceback_of(blame)
    )
    summary = wording.fill(rule.summary) or _summary_of_exception(clue)
    fix = wording.fill(rule.fix)
    if rule.kind == "unknown":
        return _without_cause(rule, wording, summary=summary, evidence=evidence, fix=fix)

    diagnosis = Diagnosis(
        verdict="cause",
        kind=rule.kind,
        summary=summary,
        evidence=evidence,
        fix=fix,
        retry_helps=rule.retry_helps,
        frame=frame,
        exception=_exception_of(blame),
        rule=rule.name or None,
        sure=not doubt,
        missing=wording.fill(doubt),
    )
    reworded = _reworded_for_starter(diagnosis, clue, facts)
    if reworded:
        return reworded
    return _with_training_outcome(diagnosis, clue, scan, facts)


def wording_for(
    scan: LogScan,
    facts: Facts,
    *,
    clue_fields: dict[str, str] | None = None,
    shown_frame: Frame | None = None,
    traceback: Sequence[Frame] = (),
) -> Wording:
    """Return what fills templates for this job. The keywords describe the blamed clue, if there is one."""
    given = {"job_name": facts.job_name or ""} | (clue_fields or {})
    return Wording(facts.platform or "plain", Fields(given, shown_frame, traceback, scan.lines).get)


def _lines_to_quote(blame: Blame) -> tuple[Evidence, ...]:
    """Return the lines of the blamed clue and of the related ones, in the log's order, and each text once."""
    by_text: dict[str, Evidence] = {}
    for clue in sorted((blame.clue, *blame.related), key=lambda each: each.at):
        by_text |= {evidence.text: evidence for evidence in clue.evidence}
    return tuple(by_text.values())


def _frame_to_show(blame: Blame, scan: LogScan) -> Frame | None:
    """Return the frame of the user's code that is nearest to the blamed clue."""
    clue = blame.clue
    for each in (clue, *blame.chain, *_other_clues_to_search(clue, scan)):
        frame = users_frame(each.frames)
        # Another clue's frame is of no use if it is in the launcher, the program that submitted the job.
        if frame and (each is clue or not raised_in_launcher(each)):
            return frame
    if not clue.frames and clue.kind in _CRASH_KINDS:
        return crash_frame(scan)
    return None


def _other_clues_to_search(clue: Clue, scan: LogScan) -> list[Clue]:
    """Return the clues outside a clue's chain whose tracebacks may show the user's code for the same failure."""
    if clue.frames:
        # An exception may hold another's traceback in its message. The user's frame is then in the outer one, which
        # is the last wrapper that the same process (the `speaker`) printed before the clue.
        wrappers = [each for each in scan.clues if each.role == "wrapper" and each.speaker == clue.speaker]
        earlier = [each for each in wrappers if each.frames and each.at < clue.at]
        return [earlier[-1]] if earlier else []
    if clue.kind == "model_code":
        return []  # Two mistakes in the user's code need have nothing in common.
    # The clue has no traceback, but a later clue of the same kind may have one.
    return [each for each in scan.clues if each.kind == clue.kind and each.at > clue.at]


def _fields_from_clue(blame: Blame, rule: Rule, frame: Frame | None) -> dict[str, str]:
    """Return the fields that the clue's own text gives.

    Most are named groups. They come from the pattern that made the rule fit, and from the rule's `details`, which are
    further patterns that serve only to fill fields.
    """
    clue = blame.clue
    message = " ".join(each.message for each in (clue, *blame.related))
    outer_speaker = clue.speaker.partition(" ")[0]  # "algo-1 rank0" gives "algo-1".
    fields = {"message": message, "speaker": outer_speaker}
    # A rule with `last_frame` goes by where the exception was raised. Its details may be in the user's line of code.
    text = f"{message} {frame.source}" if frame and rule.last_frame else message
    for pattern in reversed(rule.details):  # So that the first one wins.
        if found := re.search(pattern, text):
            fields |= found.groupdict("")
    if clue.hit:
        fields |= {name: value for name, value in clue.hit.groups.items() if value}
    return fields


def _traceback_of(blame: Blame) -> Sequence[Frame]:
    """Return the blamed clue's frames, or else the first that its chain has."""
    return next((clue.frames for clue in (blame.clue, *blame.chain) if clue.frames), ())


def _summary_of_exception(clue: Clue) -> str:
    """Return the summary of an exception in its own words. It names the library, if one raised it."""
    library = library_of(clue.frames[-1]) if clue.frames else None
    return f"{library or 'The script'} raised {_brief_text(clue)}"


def _without_cause(
    rule: Rule, wording: Wording, *, summary: str, evidence: Sequence[Evidence], fix: str
) -> Diagnosis:
    """Return the diagnosis for a rule that recognises how the job ended, but names no cause."""
    if rule.role != "stop":  # The cause may be in another log, and this phrase says where to look.
        fix = f"{fix} {wording.fill('{whole_log}')}".strip()
    diagnosis = cause_absent(summary, *evidence, fix=fix)
    return replace(diagnosis, retry_helps=rule.retry_helps, rule=rule.name)


def _exception_of(blame: Blame) -> str | None:
    """Return the blamed clue's exception, or else that of the first related cause which has one."""
    causes = [blame.clue, *(each for each in blame.related if each.role == "cause")]
    return next((each.exception for each in causes if each.exception), None)


def _reworded_for_starter(diagnosis: Diagnosis, clue: Clue, facts: Facts) -> Diagnosis | None:
    """Return the diagnosis reworded for an exception in a starter, with none of the user's code, or else None."""
    starter = None if diagnosis.frame else _starter_at_fault(clue)
    if not starter:
        return None
    # If our model server raises what no rule knows, the likely fault is in the model that it was given.
    if facts.is_server and starter == "trainshed" and not clue.hit:
        return replace(
            diagnosis,
            summary=f"The model server raised {_brief_text(clue)}",
            fix="Check the model's files, its variables and its image against the message.",
        )
    if not facts.is_server and diagnosis.kind == "model_code":
        return replace(
            diagnosis,
            kind="local_env",
            summary=f"{starter} failed, with none of your code in the traceback: {_brief_text(clue)}",
            fix=f"Check the job's settings against the message. If they are right, try another release of {starter}.",
        )
    return None


def _starter_at_fault(clue: Clue) -> str | None:
    """Return the name of the starter in which the exception was raised, if there is one."""
    for name, pattern in _STARTERS.items():
        if clue.frames and pattern.search(clue.frames[-1].file):
            return name
    return None


def _with_training_outcome(diagnosis: Diagnosis, clue: Clue, scan: LogScan, facts: Facts) -> Diagnosis:
    """Add to the summary whether training finished, if what failed is SageMaker's machine or tools."""
    is_machine_trouble = diagnosis.kind == "local_env" and clue.role != "stop"
    if not is_machine_trouble or facts.platform != "sagemaker":
        return diagnosis
    if outcome.training_finished(scan):
        return replace(diagnosis, summary=f"{diagnosis.summary} Training itself finished.")
    return replace(diagnosis, summary=f"{diagnosis.summary} The log does not show training finishing.")


def _brief_text(clue: Clue) -> str:
    return shortened(clue.text, _MAX_EXCEPTION_LENGTH)

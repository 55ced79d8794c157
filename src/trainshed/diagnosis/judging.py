"""Chooses the verdict on a job from its scanned log and the facts about it. `reader.py` calls `judge`.

The facts are what is known besides the log, such as the exit code. A pasted log may come with none.

A clue is an exception, or a line that a rule fits. Its rule gives it a role, such as "cause" or "symptom" (see
`Role` in `rules/loading.py`). To blame a clue is to choose it as what ended the job. The aftermath is what the log
shows after each clue, which tells whether the job went on working.

A verdict's fix may hold fields such as `{whole_log}`, which `wording.fill` replaces with words that suit the job
and its platform. An unsure verdict says in `missing` what the log does not show.
"""

from msgspec.structs import replace

from trainshed.diagnosis.answer import crashes, explanation
from trainshed.diagnosis.evidence import last_lines, outcome
from trainshed.diagnosis.evidence.aftermath import Aftermath
from trainshed.diagnosis.evidence.certainty import doubt_about
from trainshed.diagnosis.evidence.chains import Blame
from trainshed.diagnosis.evidence.clues import LogScan
from trainshed.diagnosis.evidence.ranking import find_blame
from trainshed.diagnosis.evidence.survival import (
    later_run_worked,
)
from trainshed.diagnosis.rules.loading import Rule
from trainshed.diagnosis.rules.matching import Matcher
from trainshed.diagnosis.signals import SIGKILL, signal_name, signal_of
from trainshed.diagnosis.verdicts import cause_absent, no_failure
from trainshed.model.diagnosis import Diagnosis, Facts

# A job that used less than this share of the machine's memory is not taken to have run out of memory (OOM).
_MEMORY_SHARE_OF_AN_OOM = 0.5
# The doubt that goes with the verdict on an error which a reported success hid.
_HIDDEN_FAILURE = (
    "Success is reported straight after this error, so a script or an except block hid the exit code."
)


def judge(scan: LogScan, facts: Facts, matcher: Matcher) -> Diagnosis:
    """Return the verdict. A reported success counts first, then a signal, and then the log's clues."""
    if facts.failed is False:
        return no_failure("The job did not fail.")
    # From here on, `facts.failed` is True, or None if only the log can tell.
    aftermath = Aftermath(scan, failed=bool(facts.failed))
    if facts.failed is None and (from_success := _from_success(scan, aftermath, facts)):
        return from_success
    blame = find_blame(scan, aftermath)
    if from_signal := _from_signal(blame, scan, facts, matcher):
        return from_signal
    if blame is None:
        return _with_fields_filled(_without_blame(scan, aftermath, facts), scan, facts)
    if later_run_worked(blame.clue, aftermath):
        return _with_fields_filled(_after_earlier_failure(blame, scan, aftermath), scan, facts)
    return explanation.of_blame(blame, doubt_about(blame, aftermath), scan, facts)


def _from_success(scan: LogScan, aftermath: Aftermath, facts: Facts) -> Diagnosis | None:
    """Return the verdict for a log that reports a success, or None for any other."""
    succeeded = outcome.success(scan)
    if not succeeded:
        return None
    if hidden := outcome.hidden_failure(scan, aftermath):
        blame = Blame(clue=hidden, related=[], chain=[hidden])
        return explanation.of_blame(blame, _HIDDEN_FAILURE, scan, facts)
    # Even a job that succeeded may have been interrupted, and have begun again from nothing.
    return outcome.lost_progress(scan) or succeeded


def _from_signal(blame: Blame | None, scan: LogScan, facts: Facts, matcher: Matcher) -> Diagnosis | None:
    """Return the verdict for a job that a signal ended. It is None with no signal, or if the log says why."""
    number = SIGKILL if facts.oom_killed else signal_of(facts)
    if number is None:
        return None
    if blame and _explains_signal(blame, number, facts):
        return None
    name = signal_name(number)
    # A "symptom" rule for the signal gives its usual reason, such as a lack of memory for SIGKILL.
    hit = matcher.for_signal(name, number)
    had_memory_left = number == SIGKILL and _had_memory_left(facts)
    if hit and hit.rule.role == "symptom" and not had_memory_left:
        return _from_usual_reason(hit.rule, blame, scan, facts)
    return _from_unexplained_signal(name, had_memory_left=had_memory_left)


def _explains_signal(blame: Blame, number: int, facts: Facts) -> bool:
    """Return whether the blamed error accounts for the signal with this number."""
    # A program's own error can lead to a signal such as SIGABRT, but SIGKILL comes from outside.
    log_shows_error = blame.clue.role in ("cause", "symptom") or bool(blame.clue.frames)
    if log_shows_error and number != SIGKILL:
        return True
    # After an uncaught error, a launcher such as torchrun may pass on the exit code of a process that it killed.
    is_only_from_exit_code = not (facts.signal or facts.oom_killed)
    return is_only_from_exit_code and blame.last.uncaught


def _had_memory_left(facts: Facts) -> bool:
    """Return whether the job's measured memory was too low for a lack of memory to explain a SIGKILL."""
    if facts.oom_killed or not facts.peak_memory_bytes or not facts.memory_total_bytes:
        return False
    return facts.peak_memory_bytes < facts.memory_total_bytes * _MEMORY_SHARE_OF_AN_OOM


def _from_usual_reason(rule: Rule, blame: Blame | None, scan: LogScan, facts: Facts) -> Diagnosis:
    """Return the verdict that a signal's rule gives. The kernel's own report of a lack of memory makes it sure."""
    wording = explanation.wording_for(scan, facts)
    missing = "" if facts.oom_killed else wording.fill(rule.missing)
    # The blamed clue is quoted only if it points the same way as the signal, as "Killed" does for SIGKILL.
    evidence = tuple(blame.clue.evidence) if blame and blame.clue.kind == rule.kind else ()
    return Diagnosis(
        verdict="cause",
        kind=rule.kind,
        summary="The kernel killed the job because memory ran out." if facts.oom_killed else rule.summary,
        evidence=evidence,
        fix=wording.fill(rule.fix),
        retry_helps=rule.retry_helps,
        frame=crashes.crash_frame(scan),
        sure=not missing,
        missing=missing,
    )


def _from_unexplained_signal(name: str, *, had_memory_left: bool) -> Diagnosis:
    """Return the verdict for a signal, such as "SIGKILL", whose reason is not known."""
    fix = "Find what sent the signal: a person, a supervisor or the script itself."
    if had_memory_left:
        fix += " A container's memory limit, or a spike too brief to measure, would also do it."
    return cause_absent(f"The job was ended by {name}, and its log shows no error.", fix=fix)


def _without_blame(scan: LogScan, aftermath: Aftermath, facts: Facts) -> Diagnosis:
    """Return the verdict for a log in which no clue ended the job."""
    if facts.failed is None:
        interrupted = outcome.lost_progress(scan) or outcome.stop(scan)
        if interrupted:
            return interrupted
    # A wrapper is an error that only passes another one on.
    wrapped = any(clue.role == "wrapper" and not clue.is_warning for clue in scan.clues)
    # `endings` are lines that only say that the job failed, and `unfinished` are tracebacks that are cut short.
    if facts.failed or scan.endings or scan.unfinished or wrapped:
        return outcome.unexplained_failure(scan, facts)
    if not scan.lines:
        return cause_absent("The log is empty.", fix="{whole_log}")
    return last_lines.without_failure(scan, aftermath)


def _after_earlier_failure(blame: Blame, scan: LogScan, aftermath: Aftermath) -> Diagnosis:
    """Return the verdict for a log of several runs, in which the blamed one was followed by one that worked."""
    diagnosis = last_lines.without_failure(scan, aftermath)
    note = f"An earlier run in this log ended at line {blame.clue.line_number}."
    return replace(diagnosis, summary=f"{diagnosis.summary} {note}", sure=False)


def _with_fields_filled(diagnosis: Diagnosis, scan: LogScan, facts: Facts) -> Diagnosis:
    """Return the verdict with fields such as `{whole_log}` filled in."""
    wording = explanation.wording_for(scan, facts)
    return replace(diagnosis, fix=wording.fill(diagnosis.fix), missing=wording.fill(diagnosis.missing))

"""Says why a job failed. `diagnose` is the entry to this package, for the command line and the service.

1. `text` cuts the log down to excerpts, and recovers the lines that the programs printed.
2. `evidence` finds the clues (exceptions, and lines that one of the `rules` fits), and blames one of them.
3. `answer` words the diagnosis. If no clue is to blame, `outcome` and `last_lines` say how the log ends.

To blame a clue is to choose it as what ended the job. A clue's rule gives it a role, such as "cause" or
"symptom" (see `Role` in `rules/loading.py`). A chain is a series of exceptions, each raised while the one
before was being handled. The aftermath is what the log shows after each clue, which tells whether the job
went on working.

`facts.failed` is True or False if the job's result is known, and None if only the log can tell. A fix may hold
fields such as `{whole_log}`, which `wording.fill` replaces with words that suit the job and its platform. An
unsure diagnosis says in `missing` what the log does not show.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from trainshed.diagnosis.answer import crashes, explanation
from trainshed.diagnosis.answer.tailoring import tailor
from trainshed.diagnosis.evidence import last_lines, outcome
from trainshed.diagnosis.evidence.aftermath import Aftermath
from trainshed.diagnosis.evidence.certainty import doubt_about
from trainshed.diagnosis.evidence.chains import Blame
from trainshed.diagnosis.evidence.clues import LogScan, scan_log
from trainshed.diagnosis.evidence.platforms import platform_of
from trainshed.diagnosis.evidence.ranking import find_blame
from trainshed.diagnosis.rules.loading import Rule
from trainshed.diagnosis.rules.matching import Matcher
from trainshed.diagnosis.signals import SIGKILL, signal_name, signal_of
from trainshed.diagnosis.text.decoding import utf8_blocks
from trainshed.diagnosis.text.excerpts import take_excerpts
from trainshed.diagnosis.text.exports import read_saved_log
from trainshed.diagnosis.text.lines import OWN_PREFIX, read_lines
from trainshed.diagnosis.text.panels import with_printed_reasons_joined, with_reasons_unboxed
from trainshed.diagnosis.verdicts import cause_absent, no_failure
from trainshed.model.diagnosis import Diagnosis, Facts

# Below this share of the machine's memory, a SIGKILL is not put down to memory.
_MEMORY_SHARE_OF_AN_OOM = 0.5
_HIDDEN_FAILURE = (
    "Success is reported straight after this error, so a script or an except block hid the exit code."
)


def diagnose(
    log: str | bytes | Iterable[bytes], *, facts: Facts | None = None, rules: Sequence[Rule] = ()
) -> Diagnosis:
    """Return why a job failed, from one pass over its log in bounded memory.

    `rules` are the user's own, and are tried first.

    `log` is the whole text or its blocks, and `facts` is what the service knows of the job. Without facts, the
    log is a file that somebody saved, in any form, and one that cannot be read raises TrainshedError.
    """
    is_saved_file = facts is None
    facts = facts or Facts()
    matcher = Matcher(rules, is_server=facts.is_server)
    damage = ""  # A sentence on how the saved file is cut off or broken, if it is.
    # Of a large log only excerpts are kept. They include the places that the user's own rules match.
    if is_saved_file:
        excerpts, damage = read_saved_log(log, matcher.find_user_matches)
    else:
        excerpts = take_excerpts(
            utf8_blocks(log), first_line=facts.first_line, more_alarms=matcher.find_user_matches
        )
    # A log that was saved from trainshed may end with our own verdict, which shows that the job failed.
    closed_as_failed = any(
        f"{OWN_PREFIX}{heading}" in excerpts[-1].text for heading in ("Cause", "Likely cause")
    )
    shows_failure = facts.oom_killed or facts.signal or facts.exit_code or closed_as_failed
    if facts.failed is None and shows_failure:
        facts = replace(facts, failed=True)
    # A FailureReason may be printed in pieces, or wrapped inside a drawn box. It is made whole before the scan.
    excerpts = [each._replace(text=with_printed_reasons_joined(each.text)) for each in excerpts]
    scan = scan_log(with_reasons_unboxed(read_lines(excerpts)), matcher)
    facts = replace(facts, platform=platform_of(excerpts, facts))
    diagnosis = replace(_judge(scan, facts, matcher), platform=facts.platform)
    if diagnosis.verdict != "no_failure":
        # Add where the job crashed, and this job's own names and figures.
        diagnosis = tailor(crashes.with_crash_site(diagnosis, scan), scan.lines, facts)
    if matcher.skipped:
        note = f"(These rules of yours took too long and were skipped: {', '.join(matcher.skipped)}.)"
        diagnosis = replace(diagnosis, fix=f"{diagnosis.fix} {note}".strip())
    return _with_damage(diagnosis, damage) if damage else diagnosis


def _with_damage(diagnosis: Diagnosis, damage: str) -> Diagnosis:
    """Return the diagnosis made unsure, since the lost part of a broken file may hold the real ending."""
    if diagnosis.verdict == "cause":
        return replace(diagnosis, sure=False, missing=f"{damage} {diagnosis.missing}".strip())
    summary = f"{damage} What could be read names no cause."
    return cause_absent(summary, fix="Save the whole log again.")


def _judge(scan: LogScan, facts: Facts, matcher: Matcher) -> Diagnosis:
    """Return the verdict. A reported success counts first, then a signal, and then the log's clues."""
    if facts.failed is False:
        return no_failure("The job did not fail.")
    aftermath = Aftermath(scan, failed=bool(facts.failed))
    if not facts.failed and (succeeded := outcome.success(scan)):
        if hidden := outcome.hidden_failure(scan, aftermath):
            return explanation.of_blame(
                Blame(hidden, related=[], chain=[hidden]), _HIDDEN_FAILURE, scan, facts
            )
        # Even a job that succeeded may have been interrupted, and have begun again from nothing.
        return outcome.lost_progress(scan) or succeeded
    blame = find_blame(scan, aftermath)
    if from_signal := _from_signal(blame, scan, facts, matcher):
        return from_signal
    if blame is None:
        diagnosis = _without_blame(scan, aftermath, facts)
    elif aftermath.later_run_worked(blame.clue):
        diagnosis = last_lines.without_failure(scan, aftermath)
        note = f"An earlier run in this log ended at line {blame.clue.line_number}."
        diagnosis = replace(diagnosis, summary=f"{diagnosis.summary} {note}", sure=False)
    else:
        return explanation.of_blame(blame, doubt_about(blame, aftermath), scan, facts)
    wording = explanation.wording_for(scan, facts)
    return replace(diagnosis, fix=wording.fill(diagnosis.fix), missing=wording.fill(diagnosis.missing))


def _without_blame(scan: LogScan, aftermath: Aftermath, facts: Facts) -> Diagnosis:
    """Return the verdict for a log in which no clue ended the job."""
    if not facts.failed and (ended := outcome.lost_progress(scan) or outcome.stop(scan)):
        return ended
    # A wrapper is an error that only passes another one on.
    wrapped = any(clue.role == "wrapper" and not clue.is_warning for clue in scan.clues)
    # `endings` are lines that only say that the job failed, and `unfinished` are tracebacks that are cut short.
    if facts.failed or scan.endings or scan.unfinished or wrapped:
        return outcome.unexplained_failure(scan, facts)
    if not scan.lines:
        return cause_absent("The log is empty.", fix="{whole_log}")
    return last_lines.without_failure(scan, aftermath)


def _from_signal(blame: Blame | None, scan: LogScan, facts: Facts, matcher: Matcher) -> Diagnosis | None:
    """Return the verdict for a job that a signal ended. It is None with no signal, or if the log says why."""
    number = SIGKILL if facts.oom_killed else signal_of(facts)
    if number is None:
        return None
    if blame:
        # A program's own error can lead to a signal such as SIGABRT, but SIGKILL comes from outside.
        log_shows_error = blame.clue.role in ("cause", "symptom") or blame.clue.frames
        if log_shows_error and number != SIGKILL:
            return None
        is_only_from_exit_code = not (facts.signal or facts.oom_killed)
        if is_only_from_exit_code and blame.last.uncaught:
            return None  # A launcher such as torchrun passed on the exit code of a process that it killed.
    name = signal_name(number)
    # A "symptom" rule for the signal gives its usual reason, such as a lack of memory for SIGKILL.
    hit = matcher.for_signal(name, number)
    had_memory_left = number == SIGKILL and _had_memory_left(facts)
    if had_memory_left or not hit or hit.rule.role != "symptom":
        fix = "Find what sent the signal: a person, a supervisor or the script itself."
        if had_memory_left:
            fix += " A container's memory limit, or a spike too brief to measure, would also do it."
        return cause_absent(f"The job was ended by {name}, and its log shows no error.", fix=fix)
    wording = explanation.wording_for(scan, facts)
    rule = hit.rule
    missing = "" if facts.oom_killed else wording.fill(rule.missing)
    return Diagnosis(
        verdict="cause",
        kind=rule.kind,
        summary="The kernel killed the job because memory ran out." if facts.oom_killed else rule.summary,
        evidence=tuple(blame.clue.evidence) if blame and blame.clue.kind == rule.kind else (),
        fix=wording.fill(rule.fix),
        retry_helps=rule.retry_helps,
        frame=crashes.crash_frame(scan),
        sure=not missing,
        missing=missing,
    )


def _had_memory_left(facts: Facts) -> bool:
    """Return whether the job's measured memory was too low for a lack of memory to explain a SIGKILL."""
    if facts.oom_killed or not facts.peak_memory_bytes or not facts.memory_total_bytes:
        return False
    return facts.peak_memory_bytes < facts.memory_total_bytes * _MEMORY_SHARE_OF_AN_OOM

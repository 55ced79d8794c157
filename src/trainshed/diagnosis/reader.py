"""Says why a job failed: normalise the text, find the clues, rank them, and only then classify."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from trainshed.diagnosis.evidence import outcome
from trainshed.diagnosis.evidence.clues import Clue, LogScan, scan_log
from trainshed.diagnosis.evidence.ranking import Blame, find_blame, raised_in_launcher
from trainshed.diagnosis.evidence.tracebacks import users_frame
from trainshed.diagnosis.rules import advice
from trainshed.diagnosis.rules.loading import Rule
from trainshed.diagnosis.rules.matching import Hit, Matcher
from trainshed.diagnosis.text.decoding import utf8_blocks
from trainshed.diagnosis.text.excerpts import take_excerpts
from trainshed.diagnosis.text.exports import read_saved_log
from trainshed.diagnosis.text.lines import OWN_PREFIX, read_lines
from trainshed.model.diagnosis import Diagnosis, Facts, Frame

_MAX_FIELD_LENGTH = 200
# Below this share of the machine's memory, a SIGKILL is not put down to memory.
_MEMORY_SHARE_OF_AN_OOM = 0.5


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
    damage = ""
    if is_saved_file:
        excerpts, damage = read_saved_log(log, matcher.find_user_matches)
    else:
        excerpts = take_excerpts(
            utf8_blocks(log), first_line=facts.first_line, more_alarms=matcher.find_user_matches
        )
    # A log that was saved from trainshed may end with our own verdict, which shows that the job failed.
    closed_as_failed = facts.failed is None and f"{OWN_PREFIX}Cause" in excerpts[-1].text
    if facts.oom_killed or facts.signal or facts.exit_code or closed_as_failed:
        facts = replace(facts, failed=facts.failed is not False)
    scan = scan_log(read_lines(excerpts), matcher)
    diagnosis = _judge(scan, facts, matcher)
    diagnosis = replace(diagnosis, sure=diagnosis.verdict == "cause" and "probably" not in diagnosis.summary)
    if diagnosis.verdict != "no_failure":
        diagnosis = advice.tailor(_with_crash_site(diagnosis, scan), scan.lines, facts)
    if matcher.skipped:
        note = f"(These rules of yours took too long and were skipped: {', '.join(matcher.skipped)}.)"
        diagnosis = replace(diagnosis, fix=f"{diagnosis.fix} {note}")
    return _with_damage(diagnosis, damage) if damage else diagnosis


def _with_damage(diagnosis: Diagnosis, damage: str) -> Diagnosis:
    """Return the diagnosis of a broken export, whose lost part may hold the real ending."""
    if diagnosis.verdict == "cause":
        return replace(diagnosis, sure=False, missing=f"{damage} {diagnosis.missing}".strip())
    summary = f"{damage} What could be read names no cause."
    return Diagnosis("cause_absent", "unknown", summary, (), "Save the whole log again.")


def _judge(scan: LogScan, facts: Facts, matcher: Matcher) -> Diagnosis:
    if facts.failed is False:
        return Diagnosis("no_failure", "none", "The job did not fail.", (), "Nothing to fix.")
    if not facts.failed and (succeeded := outcome.success(scan)):
        return outcome.lost_progress(scan) or succeeded
    blame = find_blame(scan, failed=bool(facts.failed))
    if from_facts := _from_facts(blame, scan, facts, matcher):
        return from_facts
    if blame:
        return _from_blame(blame, scan, facts)
    if not facts.failed and (ended := outcome.lost_progress(scan) or outcome.stop(scan)):
        return ended
    wrapped = any(clue.role == "wrapper" and not clue.calm for clue in scan.clues)
    if facts.failed or scan.endings or scan.unfinished or wrapped:
        return outcome.absent(scan, facts)
    fetch = outcome.whole_log_advice(scan, facts)
    if not scan.lines:
        return Diagnosis("cause_absent", "unknown", "The log is empty.", (), fetch)
    return Diagnosis("no_failure", "none", "This text shows no failure, nor the job's end.", (), fetch)


def _from_facts(blame: Blame | None, scan: LogScan, facts: Facts, matcher: Matcher) -> Diagnosis | None:
    """Return the verdict for a job that a signal ended, unless its log says why the signal came."""
    number = advice.SIGKILL if facts.oom_killed else advice.signal_of(facts)
    if number is None:
        return None
    if blame and number != advice.SIGKILL and (blame.clue.role in ("cause", "symptom") or blame.clue.frames):
        return None
    if blame and not (facts.signal or facts.oom_killed) and blame.chain[-1].uncaught:
        return None  # A launcher passed on the code of a rank that it killed.
    name = advice.signal_name(number)
    # The signal is put as subprocess would word it, so that the rules for a log's text apply.
    hit = matcher.in_exception(f"died with <Signals.{name}: {number}>")
    had_memory_left = number == advice.SIGKILL and _had_memory_left(facts)
    if had_memory_left or not hit or hit.rule.role != "symptom":
        fix = "Find what sent the signal: a person, a supervisor or the script itself."
        if had_memory_left:
            fix += " A container's memory limit, or a spike too brief to measure, would also do it."
        return Diagnosis(
            "cause_absent", "unknown", f"The job was ended by {name}, and its log shows no error.", (), fix
        )
    if facts.oom_killed:
        summary = "The kernel killed the job because memory ran out."
    else:
        summary = _filled(hit.rule.summary, hit)
    evidence = tuple(blame.clue.evidence) if blame and blame.clue.kind == hit.rule.kind else ()
    return Diagnosis(
        "cause", hit.rule.kind, summary, evidence, hit.rule.fix, hit.rule.retry_helps, _crash_frame(scan)
    )


def _had_memory_left(facts: Facts) -> bool:
    if facts.oom_killed or not facts.peak_memory_bytes or not facts.memory_total_bytes:
        return False
    return facts.peak_memory_bytes < facts.memory_total_bytes * _MEMORY_SHARE_OF_AN_OOM


def _from_blame(blame: Blame, scan: LogScan, facts: Facts) -> Diagnosis:
    clue = blame.clue
    in_order = sorted((clue, *blame.related), key=lambda each: each.at)
    quotes = {evidence.text: evidence for each in in_order for evidence in each.evidence}
    evidence = tuple(quotes.values())
    frame = _frame_to_show(blame, scan)
    if clue.hit is None:
        fix = f"Start at {frame.file}, line {frame.line}." if frame else "Correct what the message describes."
        return Diagnosis("cause", clue.kind, _raised(clue), evidence, fix, False, frame, clue.exception)
    rule = clue.hit.rule
    summary = _filled(rule.summary, clue.hit)
    fix = _filled(rule.fix, clue.hit)
    if rule.kind == "unknown":
        fix = f"{fix} {outcome.whole_log_advice(scan, facts)}".strip()
        return Diagnosis("cause_absent", "unknown", summary, evidence, fix, rule.retry_helps, rule=rule.name)
    if rule.kind == "local_env":
        finished = outcome.training_finished(scan)
        summary += " Training itself finished." if finished else " The log does not show training finishing."
    causes = [clue, *(each for each in blame.related if each.role == "cause")]
    exception = next((each.exception for each in causes if each.exception), None)
    return Diagnosis(
        "cause", rule.kind, summary, evidence, fix, rule.retry_helps, frame, exception, rule.name
    )


def _frame_to_show(blame: Blame, scan: LogScan) -> Frame | None:
    """Return the frame of the user's code that is nearest to the blamed clue."""
    clue = blame.clue
    nearest_first = [clue, *blame.chain]
    if clue.frames:
        # An exception may hold another's traceback in its message. The user's frame is then in the outer one.
        wrappers = [each for each in scan.clues if each.role == "wrapper" and each.speaker == clue.speaker]
        nearest_first += [each for each in wrappers if each.frames and each.at < clue.at][-1:]
    elif clue.kind != "model_code":
        nearest_first += [each for each in scan.clues if each.kind == clue.kind and each.at > clue.at]
    for each in nearest_first:
        frame = users_frame(each.frames)
        if frame and (each is clue or not raised_in_launcher(each)):
            return frame
    if not clue.frames and clue.kind in ("native_crash", "hardware_mismatch", "shared_memory"):
        return _crash_frame(scan)
    return None


def _raised(clue: Clue) -> str:
    text = clue.exception or ""
    return f"The script raised {text if len(text) <= _MAX_FIELD_LENGTH else text[:_MAX_FIELD_LENGTH] + '...'}"


def _crash_stack(scan: LogScan) -> Sequence[Frame]:
    """Return the stack that faulthandler dumped for the crashed thread, with the most recent call first."""
    dumps = [
        (header, dump.frames)
        for dump in scan.dumps
        if dump.start and "most recent call first" in (header := scan.lines[dump.start - 1].text)
    ]
    # Every thread is dumped, and the one that crashed need not be the first.
    crashed = [frames for header, frames in dumps if "Current thread" in header]
    if crashed:
        return crashed[-1]
    return dumps[0][1] if dumps else ()


def _crash_frame(scan: LogScan) -> Frame | None:
    return users_frame(_crash_stack(scan)[::-1])


def _with_crash_site(diagnosis: Diagnosis, scan: LogScan) -> Diagnosis:
    """Replace the advice on how to get a stack with the crash's place, if the log has the stack."""
    if "PYTHONFAULTHANDLER" not in diagnosis.fix or not (stack := _crash_stack(scan)):
        return diagnosis
    site = f"{stack[0].function or 'a call'} ({stack[0].file}, line {stack[0].line})"
    fix = (
        f"It crashed in {site}. Check what that call is given, or try another version of the library it uses."
    )
    return replace(diagnosis, fix=fix)


def _filled(template: str, hit: Hit) -> str:
    """Return `template` with each {name} replaced by the text of that group of the rule's pattern."""
    return re.sub(
        r"\{(\w+)\}", lambda field: hit.groups.get(field[1], field[0])[:_MAX_FIELD_LENGTH], template
    )

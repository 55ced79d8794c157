"""Says why a job failed: normalise the text, find the events, rank them, and only then classify."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from trainshed.diagnosis.evidence import outcome
from trainshed.diagnosis.evidence.events import Event, Findings, find_events
from trainshed.diagnosis.evidence.ranking import Blame, find_blame, raised_in_launcher
from trainshed.diagnosis.evidence.tracebacks import users_frame
from trainshed.diagnosis.rules import advice
from trainshed.diagnosis.rules.loading import Rule
from trainshed.diagnosis.rules.matching import Hit, Matcher
from trainshed.diagnosis.text.decoding import utf8_blocks
from trainshed.diagnosis.text.excerpts import take_excerpts
from trainshed.diagnosis.text.lines import OWN_PREFIX, read_lines
from trainshed.model.diagnosis import Diagnosis, Facts, Frame

_LONGEST_FIELD = 200
# Below this share of the machine's memory, a SIGKILL is not put down to memory.
_MEMORY_SHARE_OF_AN_OOM = 0.5


def diagnose(
    log: str | bytes | Iterable[bytes], *, facts: Facts | None = None, rules: Sequence[Rule] = ()
) -> Diagnosis:
    """Read a log once, in bounded memory. `rules` are the user's own, and are tried first."""
    facts = facts or Facts()
    matcher = Matcher(rules)
    excerpts = take_excerpts(utf8_blocks(log), first_line=facts.first_line, more_alarms=matcher.users_words)
    closed_as_failed = facts.failed is None and f"{OWN_PREFIX}Cause" in excerpts[-1].text
    if facts.oom_killed or facts.signal or facts.exit_code or closed_as_failed:
        facts = replace(facts, failed=facts.failed is not False)
    findings = find_events(read_lines(excerpts), matcher)
    diagnosis = _judge(findings, facts, matcher)
    if diagnosis.verdict != "no_failure":
        diagnosis = advice.tailor(_with_crash_site(diagnosis, findings), findings.lines, facts)
    if matcher.skipped:
        note = f"(These rules of yours took too long and were skipped: {', '.join(matcher.skipped)}.)"
        diagnosis = replace(diagnosis, fix=f"{diagnosis.fix} {note}")
    return diagnosis


def _judge(findings: Findings, facts: Facts, matcher: Matcher) -> Diagnosis:
    if facts.failed is False:
        return Diagnosis("no_failure", "none", "The job did not fail.", (), "Nothing to fix.")
    if not facts.failed and (succeeded := outcome.success(findings)):
        return outcome.lost_progress(findings) or succeeded
    blame = find_blame(findings, failed=bool(facts.failed))
    if from_facts := _from_facts(blame, findings, facts, matcher):
        return from_facts
    if blame:
        return _from_blame(blame, findings, facts)
    if not facts.failed and (ended := outcome.lost_progress(findings) or outcome.stop(findings)):
        return ended
    wrapped = any(event.role == "wrapper" and not event.calm for event in findings.events)
    if facts.failed or findings.endings or findings.unfinished or wrapped:
        return outcome.absent(findings, facts)
    fetch = outcome.whole_log_advice(findings, facts)
    if not findings.lines:
        return Diagnosis("cause_absent", "unknown", "The log is empty.", (), fetch)
    return Diagnosis("no_failure", "none", "This text shows no failure, nor the job's end.", (), fetch)


def _from_facts(blame: Blame | None, findings: Findings, facts: Facts, matcher: Matcher) -> Diagnosis | None:
    """What the kernel did outranks what the log suggests, unless the log says why it did so."""
    number = 9 if facts.oom_killed else advice.signal_of(facts)
    if number is None:
        return None
    if blame and number != 9 and (blame.event.role in ("cause", "symptom") or blame.event.frames):
        return None
    if blame and not (facts.signal or facts.oom_killed) and blame.chain[-1].uncaught:
        return None  # A launcher passed on the code of a rank that it killed.
    name = advice.signal_name(number)
    hit = matcher.in_exception(f"died with <Signals.{name}: {number}>")
    peak, total = facts.peak_memory_bytes, facts.memory_total_bytes
    roomy = number == 9 and not facts.oom_killed and peak and total and peak < total * _MEMORY_SHARE_OF_AN_OOM
    if roomy or not hit or hit.rule.role != "symptom":
        fix = "Find what sent the signal: a person, a supervisor or the script itself."
        fix += (
            " A container's memory limit, or a spike too brief to measure, would also do it." if roomy else ""
        )
        return Diagnosis(
            "cause_absent", "unknown", f"The job was ended by {name}, and its log shows no error.", (), fix
        )
    summary = (
        "The kernel killed the job because memory ran out."
        if facts.oom_killed
        else _filled(hit.rule.summary, hit)
    )
    evidence = tuple(blame.event.evidence) if blame and blame.event.kind == hit.rule.kind else ()
    return Diagnosis(
        "cause", hit.rule.kind, summary, evidence, hit.rule.fix, hit.rule.retry_helps, _crash_frame(findings)
    )


def _from_blame(blame: Blame, findings: Findings, facts: Facts) -> Diagnosis:
    event = blame.event
    in_order = sorted((event, *blame.related), key=lambda each: each.at)
    quotes = {evidence.text: evidence for each in in_order for evidence in each.evidence}
    evidence = tuple(quotes.values())
    effects = [
        each for each in findings.events if each.kind == event.kind != "model_code" and each.at > event.at
    ]
    # An exception may hold another's traceback in its message, and the user's frame is then in the outer one.
    outer = [each for each in findings.events if each.role == "wrapper" and each.speaker == event.speaker]
    outer = [each for each in outer if each.frames and each.at < event.at][-1:]
    nearest_first = (event, *blame.chain, *(outer if event.frames else effects))
    in_the_job = (each for each in nearest_first if each is event or not raised_in_launcher(each))
    frame = next(filter(None, (users_frame(each.frames) for each in in_the_job)), None)
    if not event.frames and event.kind in ("native_crash", "hardware_mismatch", "shared_memory"):
        frame = frame or _crash_frame(findings)
    if event.hit is None:
        fix = f"Start at {frame.file}, line {frame.line}." if frame else "Correct what the message describes."
        return Diagnosis("cause", event.kind, _raised(event), evidence, fix, False, frame, event.exception)
    rule = event.hit.rule
    summary, fix = _filled(rule.summary, event.hit), _filled(rule.fix, event.hit)
    if rule.kind == "unknown":
        fix = f"{fix} {outcome.whole_log_advice(findings, facts)}".strip()
        return Diagnosis("cause_absent", "unknown", summary, evidence, fix, rule.retry_helps, rule=rule.name)
    if rule.kind == "local_env":
        finished = outcome.training_finished(findings)
        summary += " Training itself finished." if finished else " The log does not show training finishing."
    raised = (each.exception for each in (event, *blame.related) if each is event or each.role == "cause")
    exception = next(filter(None, raised), None)
    return Diagnosis(
        "cause", rule.kind, summary, evidence, fix, rule.retry_helps, frame, exception, rule.name
    )


def _raised(event: Event) -> str:
    text = event.exception or ""
    return f"The script raised {text if len(text) <= _LONGEST_FIELD else text[:_LONGEST_FIELD] + '...'}"


def _crash_stack(findings: Findings) -> Sequence[Frame]:
    """faulthandler prints frames with the most recent call first, and no exception."""
    dumps = [
        (header, dump.frames)
        for dump in findings.dumps
        if dump.start and "most recent call first" in (header := findings.lines[dump.start - 1].text)
    ]
    # Every thread is dumped, and the one that crashed need not be the first.
    crashed = [frames for header, frames in dumps if "Current thread" in header]
    return crashed[-1] if crashed else dumps[0][1] if dumps else ()


def _crash_frame(findings: Findings) -> Frame | None:
    return users_frame(_crash_stack(findings)[::-1])


def _with_crash_site(diagnosis: Diagnosis, findings: Findings) -> Diagnosis:
    """Whoever has the stack needs no advice on how to get it."""
    if "PYTHONFAULTHANDLER" not in diagnosis.fix or not (stack := _crash_stack(findings)):
        return diagnosis
    site = f"{stack[0].function or 'a call'} ({stack[0].file}, line {stack[0].line})"
    fix = (
        f"It crashed in {site}. Check what that call is given, or try another version of the library it uses."
    )
    return replace(diagnosis, fix=fix)


def _filled(template: str, hit: Hit) -> str:
    return re.sub(r"\{(\w+)\}", lambda field: hit.groups.get(field[1], field[0])[:_LONGEST_FIELD], template)

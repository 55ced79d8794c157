"""Reads how a job ended when no error tells: it succeeded, was stopped, hung, or lost its reason."""

import re
from collections.abc import Sequence
from datetime import datetime

from trainshed.diagnosis.evidence.events import REASON_LIMIT, Findings, quote
from trainshed.diagnosis.evidence.ranking import raised_in_job, raised_in_launcher
from trainshed.diagnosis.text.lines import Line
from trainshed.model.diagnosis import Diagnosis, Evidence, Facts
from trainshed.model.resources import Kind

_COMPLETED = re.compile(r"Completed - Training job completed|TrainingJobStatus\W{1,5}Completed")
_SCRIPT_SUCCEEDED = re.compile(
    r"Reporting training SUCCESS|algo-\S+ exited with code 0|===== Job Complete ====="
    r"|Training Container Execution Completed"
)
_TIME_LIMIT = re.compile(r"MaxRuntimeExceeded|MaxWaitTimeExceeded")
_STOPPED = re.compile(
    r"^Stopp(?:ing|ed) - |^KeyboardInterrupt:?$|Job ended with status 'Stopped'"
    r"|TrainingJobStatus\W{1,5}Stopped"
)
_STATUS = re.compile(
    r"\.*$|\.*(?:Starting|Downloading|Training|Uploading|Stopping|Stopped) - "
    r"|Traceback|[-─]{5}|ProfilerReport"
)
_INTERRUPTED = re.compile(r"^(?:Interrupted|Restarting) - |[Ss]pot interruption")
_COUNTER = re.compile(r"(?i)\b(epoch|step)\b[\s:=#\[]{0,3}(\d{1,9})\b")
_JOB_NAME = re.compile(
    r'(?:for Training job |training-job with name: |"job_name": ?"|TrainingJobName": ?")([A-Za-z0-9-]{1,63})'
)
_SILENCE_THAT_IS_A_HANG_S = 15 * 60
_HANG_FIX = (
    "Dump the stacks of every rank while it is stuck (py-spy dump, or faulthandler.dump_traceback_later). "
    "Look for a rank that skipped a collective call, a DataLoader worker, or a full output pipe."
)


def success(findings: Findings) -> Diagnosis | None:
    """The verdict for a log that shows its job succeeding."""
    lines = findings.lines
    at = _last(findings, _COMPLETED)
    if at is None or (findings.endings and findings.endings[-1] > at):
        at = _last(findings, _SCRIPT_SUCCEEDED)
        if at is None or findings.endings:
            return None
        for event in findings.events:
            other_host = event.speaker != lines[at].speaker and " exited with" not in lines[at].text
            in_a_job = event.at > at and raised_in_job(event)
            if (
                event.uncaught
                and not raised_in_launcher(event)
                and (in_a_job or (other_host and event.speaker))
            ):
                return None
    later = [event for event in findings.events if event.at > at and event.frames]
    if any(event.kind == "local_env" for event in later):
        return None
    summary, fix = "The job succeeded.", "Nothing to fix."
    if later:
        summary += " The traceback that follows is from the program that launched it."
        fix = f"The job needs no change. See line {lines[later[-1].at].number} for the launcher's own error."
    marker = _COMPLETED.search(lines[at].text) or _SCRIPT_SUCCEEDED.search(lines[at].text)
    return Diagnosis(
        "no_failure", "none", summary, (Evidence(lines[at].number, marker[0] if marker else ""),), fix
    )


def training_finished(findings: Findings) -> bool:
    return _last(findings, _SCRIPT_SUCCEEDED) is not None


def lost_progress(findings: Findings) -> Diagnosis | None:
    """The verdict for a job that was interrupted and began again from nothing."""
    at = _last(findings, _INTERRUPTED)
    if at is None:
        return None
    counts = [
        (index, match[1].lower(), int(match[2]))
        for index, line in enumerate(findings.lines)
        if (match := _COUNTER.search(line.text, 0, 200))
    ]
    before = next((count for count in reversed(counts) if count[0] < at), None)
    after = next((count for count in counts if before and count[0] > at and count[1] == before[1]), None)
    if not before or not after or after[2] > 1 or before[2] < 3:
        return None
    return Diagnosis(
        "cause",
        "checkpoint",
        f"The job was interrupted at {before[1]} {before[2]} and began again at {after[1]} {after[2]}.",
        tuple(quote(findings.lines[index]) for index in (before[0], at, after[0])),
        "Set checkpoint_s3_uri, save under /opt/ml/checkpoints, and load the newest file there at start-up.",
    )


def stop(findings: Findings) -> Diagnosis | None:
    """The verdict for a job that was stopped, by a person or by its time limit."""
    lines = findings.lines
    marks = [i for i, line in enumerate(lines) if _STOPPED.search(line.text) or _TIME_LIMIT.search(line.text)]
    marks = [index for index in marks if index not in findings.code]
    if not marks or (findings.endings and findings.endings[0] < marks[0]):
        return None
    limit = next((index for index in marks if _TIME_LIMIT.search(lines[index].text)), None)
    mark = quote(lines[marks[0] if limit is None else limit])
    how = "was stopped" if limit is None else "reached its time limit"
    output = (index for index in reversed(range(marks[0])) if index not in findings.code)
    last = next((index for index in output if not _STATUS.match(lines[index].text)), None)
    silent_s = None if last is None else _seconds_between(lines[: last + 1], lines[marks[0] :])
    timed = last is not None and bool(lines[last].time)
    if last is not None and silent_s is not None and silent_s >= _SILENCE_THAT_IS_A_HANG_S:
        span = f"{silent_s / 3600:.1f} hours" if silent_s >= 7200 else f"{silent_s / 60:.0f} minutes"
        summary = (
            f"The job printed nothing for {span}, and then {how}: it probably hung."
            if timed
            else f"The job {how} up to {span} after its last output: it may have hung."
        )
        fix = _HANG_FIX if timed or limit is None else f"If it was only slow, raise max_run. {_HANG_FIX}"
        return Diagnosis("cause", "hang", summary, (quote(lines[last]), mark), fix, True)
    if last is not None and limit is not None and silent_s is None:
        summary = "The job ran until its time limit after this last output: it hung, or it needs longer."
        fix = f"If it was only slow, raise max_run. {_HANG_FIX}"
        return Diagnosis("cause", "hang", summary, (quote(lines[last]), mark), fix, True)
    fix = "Nothing to fix." if limit is None else "Raise max_run, and save checkpoints so that it can resume."
    return Diagnosis("no_failure", "none", f"The job {how}; the log shows no failure.", (mark,), fix)


def absent(findings: Findings, facts: Facts) -> Diagnosis:
    """The verdict for a job that failed, in a text that does not say why."""
    lines = findings.lines
    wrappers = [event for event in findings.events if event.role in ("ending", "wrapper")]
    reason = next((i for i in reversed(range(len(lines))) if lines[i].text.startswith("Reason: ")), None)
    evidence: tuple[Evidence, ...] = ()
    if reason is not None:
        evidence = (quote(lines[reason]),)
    elif wrappers:
        evidence = (wrappers[0].evidence[0],)
    elif findings.unfinished:
        evidence = (quote(lines[findings.unfinished[-1].start]),)
    if facts.failed:
        code = f" with exit code {facts.exit_code}" if facts.exit_code else ""
        summary = f"The job ended{code}, and its log shows no error."
        if lines and not evidence:
            summary, evidence = f"{summary} This was its last output.", (quote(lines[-1]),)
        fix = (
            "Look for a sys.exit() call, or an except block that hides the error, and print the reason there."
        )
        return Diagnosis("cause_absent", "unknown", summary, evidence, fix)
    if reason is not None and _was_cut(lines[reason:]):
        summary = (
            f"The failure reason was cut off before the cause (SageMaker keeps {REASON_LIMIT} characters), "
            "so the cause is not in this text."
        )
    elif findings.unfinished:
        summary = "The traceback is cut off before its exception, so the cause is not in this text."
    else:
        summary = (
            "The job failed, but the cause is not in this text: it holds only the report of the failure."
        )
    return Diagnosis("cause_absent", "unknown", summary, evidence, whole_log_advice(findings, facts))


def whole_log_advice(findings: Findings, facts: Facts) -> str:
    """How to get the log of every host."""
    if facts.job_name:
        return f"Read the log of every host: trainshed logs {facts.job_name}"
    names = (_JOB_NAME.search(line.text) for line in reversed(findings.lines))
    name = next((match[1] for match in names if match), "JOB_NAME")
    return (
        "Fetch the whole log of every host and read that: aws logs filter-log-events "
        f"--log-group-name {Kind.TRAINING.log_group} --log-stream-name-prefix {name} | trainshed why -"
    )


def _was_cut(reason: Sequence[Line]) -> bool:
    # Stripping took away timestamps and indents, so a reason at the limit is now somewhat shorter.
    length = sum(len(line.text) + len(line.time) + 1 for line in reason[:60])
    open_quote = any(line.text.startswith('Command "') and line.text.count('"') == 1 for line in reason[:60])
    return open_quote or length >= REASON_LIMIT * 0.85


def _last(findings: Findings, pattern: re.Pattern[str]) -> int | None:
    for index in reversed(range(len(findings.lines))):
        if pattern.search(findings.lines[index].text) and index not in findings.code:
            return index
    return None


def _seconds_between(before: Sequence[Line], after: Sequence[Line]) -> float | None:
    start = next((line.time for line in reversed(before) if line.time), "")
    end = next((line.time for line in after if line.time), "")
    try:
        return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
    except ValueError:
        return None

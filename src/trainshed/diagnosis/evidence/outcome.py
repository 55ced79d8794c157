"""Reads how a job ended from the status lines of SageMaker and of launchers, when no error explains it.

The job succeeded, was stopped, hung, began again from nothing, or failed for a reason that the text lacks.
`judging.py` calls these functions, and then fills in the phrases in their fixes, such as `{whole_log}`.

They read a `LogScan`. Its `clues` are the exceptions and the other lines that a rule fits, its `endings`
are the lines which say that the job failed, and its `code` is the lines of tracebacks' frames and source.
"The toolkit" is sagemaker-training, which starts the script in AWS's images.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from trainshed.diagnosis.evidence.aftermath import Aftermath
from trainshed.diagnosis.evidence.chains import raised_in_job, raised_in_launcher
from trainshed.diagnosis.evidence.clues import REASON_LIMIT, Clue, LogScan, quote
from trainshed.diagnosis.text.lines import Line
from trainshed.diagnosis.verdicts import cause_absent, no_failure
from trainshed.model.diagnosis import Diagnosis, Evidence, Facts

# SageMaker says that the whole job succeeded.
_COMPLETED = re.compile(
    r"Completed - (?:Training job completed"
    r"|Resource re(?:tained|leased|used))"  # With a warm pool: `Completed - Resource retained for reuse`
    r"|TrainingJobStatus\W{1,5}Completed"  # In a printed description: `'TrainingJobStatus': 'Completed'`
)
# The toolkit or the SDK's local mode says that the script succeeded, perhaps on only one host.
_SCRIPT_SUCCEEDED = re.compile(
    r"Reporting training SUCCESS|algo-\S+ exited with code 0|===== Job Complete ====="
    r"|Training Container Execution Completed"
)
_TIME_LIMIT = re.compile(r"MaxRuntimeExceeded|MaxWaitTimeExceeded")
_STOPPED = re.compile(
    r"^Stopp(?:ing|ed) - |Job ended with status 'Stopped'"
    r"|TrainingJobStatus\W{1,5}Stopped"
)
# Lines that come from the SDK, and not from the job.
_STATUS = re.compile(
    r"\.*$"  # The dots that it prints while it waits.
    r"|\.*(?:Starting|Downloading|Training|Uploading|Stopping|Stopped) - "  # `..Stopping - Stopping the job`
    r"|Traceback|[-─]{5}"  # The heading of its traceback, and the line that a notebook draws above that.
    r"|ProfilerReport"  # The status of SageMaker Debugger's rule.
)
_INTERRUPTED = re.compile(r"^(?:Interrupted|Restarting) - |[Ss]pot interruption")
# A unit and its number: `Epoch 3` or `step=120`
_COUNTER = re.compile(r"(?i)\b(epoch|step)\b[\s:=#\[]{0,3}(\d{1,9})\b")
_SILENCE_THAT_IS_A_HANG_S = 15 * 60
_MIN_STEPS_WORTH_RESUMING = 3
_MAX_REASON_LINES = 60
_COUNTER_REACH = 200  # How many characters of each line are searched for a counter.
_HANG_DOUBT = "Silence alone does not show whether the job was stuck or only busy."
_HANG_FIX = (
    "Dump the stacks of every rank while it is stuck (py-spy dump, or faulthandler.dump_traceback_later). "
    "Look for a rank that skipped a collective call, a DataLoader worker, or a full output pipe."
)


def success(scan: LogScan) -> Diagnosis | None:
    """Return the verdict for a log that shows its job succeeding, or None if it does not show that."""
    lines = scan.lines
    at = _last(scan, _COMPLETED)
    if at is None or (scan.endings and scan.endings[-1] > at):
        # SageMaker's last word is not a success. The script's own success counts only if nothing speaks against it.
        at = _last(scan, _SCRIPT_SUCCEEDED)
        if at is None or scan.endings:
            return None
        if any(_contradicts_success(clue, lines[at], at) for clue in scan.clues):
            return None
    later = [clue for clue in scan.clues if clue.at > at and clue.frames]
    # A later traceback is the launcher's. If the launcher's own setup is at fault, that is worth a diagnosis.
    if any(clue.kind == "local_env" for clue in later):
        return None
    summary = "The job succeeded."
    if later:
        number = lines[later[-1].at].number
        summary += f" The error on line {number} is from the program that launched it."
    marker = _COMPLETED.search(lines[at].text) or _SCRIPT_SUCCEEDED.search(lines[at].text)
    evidence = Evidence(lines[at].number, marker[0] if marker else "")
    return no_failure(summary, evidence)


def hidden_failure(scan: LogScan, aftermath: Aftermath) -> Clue | None:
    """Return the uncaught exception with which the script ended, just before the toolkit reported success."""
    at = _last(scan, _SCRIPT_SUCCEEDED)
    if at is None:
        return None
    for clue in scan.clues:
        is_uncaught = clue.uncaught and not clue.handled and clue.is_own_error
        # If pasting has joined the exception and the success on one line, output may hide between them.
        is_above = scan.lines[clue.at].number < scan.lines[at].number
        if is_uncaught and is_above and aftermath.is_silent_between(clue.at, at):
            return clue
    return None


def _contradicts_success(clue: Clue, success_line: Line, success_at: int) -> bool:
    """Return whether a script crashed after one host reported success, or on another host."""
    if not clue.uncaught or raised_in_launcher(clue):
        return False
    if clue.at > success_at and raised_in_job(clue):
        return True
    is_from_another_speaker = clue.speaker not in ("", success_line.speaker)
    # Docker Compose prints `algo-1-k3x9a exited with code 0` with no speaker's label, so there is none to compare.
    return is_from_another_speaker and " exited with" not in success_line.text


def training_finished(scan: LogScan) -> bool:
    """Return whether SageMaker's toolkit reported that the script succeeded."""
    return _last(scan, _SCRIPT_SUCCEEDED) is not None


class _Count(NamedTuple):
    """The number of an epoch or a step, as a line gives it."""

    at: int  # The index of the line.
    unit: str  # "epoch" or "step".
    number: int


def lost_progress(scan: LogScan) -> Diagnosis | None:
    """Return the verdict for a job that was interrupted and began again from nothing, or else None."""
    at = _last(scan, _INTERRUPTED)
    if at is None:
        return None
    counts = [
        _Count(index, match[1].lower(), int(match[2]))
        for index, line in enumerate(scan.lines)
        if (match := _COUNTER.search(line.text, 0, _COUNTER_REACH))
    ]
    before = next((count for count in reversed(counts) if count.at < at), None)
    if before is None or before.number < _MIN_STEPS_WORTH_RESUMING:
        return None
    after = next((count for count in counts if count.at > at and count.unit == before.unit), None)
    if after is None or after.number > 1:
        return None
    return Diagnosis(
        verdict="cause",
        kind="checkpoint",
        summary=f"The job was interrupted at {before.unit} {before.number} "
        f"and began again at {after.unit} {after.number}.",
        evidence=tuple(quote(scan.lines[index]) for index in (before.at, at, after.at)),
        fix="Set checkpoint_s3_uri, save under /opt/ml/checkpoints, and load the newest file there at start-up.",
        sure=True,
    )


def stop(scan: LogScan) -> Diagnosis | None:
    """Return the verdict for a SageMaker job that was stopped, by a person or by its time limit, or else None."""
    lines = scan.lines
    marks = [i for i, line in enumerate(lines) if _STOPPED.search(line.text) or _TIME_LIMIT.search(line.text)]
    marks = [index for index in marks if index not in scan.code]
    if not marks:
        return None
    if scan.endings and scan.endings[0] < marks[0]:  # The job had failed before the stop.
        return None
    # `limit` is the line that names the time limit, and `last` is the job's last output before the stop.
    limit = next((index for index in marks if _TIME_LIMIT.search(lines[index].text)), None)
    mark = quote(lines[marks[0] if limit is None else limit])
    output = (index for index in reversed(range(marks[0])) if index not in scan.code)
    last = next((index for index in output if not _STATUS.match(lines[index].text)), None)
    if last is not None:
        evidence = (quote(lines[last]), mark)
        has_time = bool(lines[last].time)
        silent_s = _seconds_between(lines[: last + 1], lines[marks[0] :])
        if hang := _hang(evidence, silent_s, has_time=has_time, is_time_limit=limit is not None):
            return hang
    if limit is not None:
        fix = "Raise max_run, and save checkpoints to checkpoint_s3_uri so that the next job can resume."
        return Diagnosis(
            "cause", "hang", "SageMaker ended the job at its time limit.", (mark,), fix, sure=True
        )
    summary = "The job was stopped from outside. The log shows no failure before that."
    fix = "If that was not meant, submit it again. If it reached its time limit, raise max_run first."
    missing = (
        "The log does not say who stopped it: a person, a tuner, a Debugger rule or max_run. {check_ending}"
    )
    return Diagnosis("cause", "cancelled", summary, (mark,), fix, retry_helps=True, missing=missing)


def _hang(
    evidence: tuple[Evidence, ...], silent_s: float | None, *, has_time: bool, is_time_limit: bool
) -> Diagnosis | None:
    """Return the verdict for a stopped job that may have hung, or None if it was busy until the stop.

    `silent_s` is the time from the last timestamp to the stop, if known. `has_time` says that this
    timestamp is on the job's last output, so that the silence is certain.
    """
    fix = f"If it was only slow, raise max_run. {_HANG_FIX}" if is_time_limit and not has_time else _HANG_FIX
    how = "reached its time limit" if is_time_limit else "was stopped"
    if silent_s is None:
        if not is_time_limit:
            return None
        summary = "The job ran until its time limit after this last output: it hung, or it needs longer."
    elif silent_s < _SILENCE_THAT_IS_A_HANG_S:
        return None
    else:
        span = f"{silent_s / 3600:.1f} hours" if silent_s >= 2 * 3600 else f"{silent_s / 60:.0f} minutes"
        if has_time:
            summary = f"The job printed nothing for {span}, and then {how}: it probably hung."
        else:
            summary = f"The job {how} up to {span} after its last output: it may have hung."
    return Diagnosis("cause", "hang", summary, evidence, fix, retry_helps=True, missing=_HANG_DOUBT)


def unexplained_failure(scan: LogScan, facts: Facts) -> Diagnosis:
    """Return the verdict for a job that failed, in a text that does not say why."""
    lines = scan.lines
    reports = [clue for clue in scan.clues if clue.is_mere_report]
    reason = next((i for i in reversed(range(len(lines))) if lines[i].text.startswith("Reason: ")), None)
    evidence: tuple[Evidence, ...] = ()
    if reason is not None:
        evidence = (quote(lines[reason]),)
    elif reports:
        evidence = (reports[0].evidence[0],)
    elif scan.unfinished:
        evidence = (quote(lines[scan.unfinished[-1].start]),)
    if facts.failed:  # The failure is known for a fact.
        code = f" with exit code {facts.exit_code}" if facts.exit_code else ""
        summary = f"The job ended{code}, and its log shows no error."
        if lines and not evidence:
            summary += " This was its last output."
            evidence = (quote(lines[-1]),)
        fix = (
            "Look for a sys.exit() call, or an except block that hides the error, and print the reason there."
        )
        return cause_absent(summary, *evidence, fix=fix)
    if reason is not None and _was_cut(lines[reason:]):
        summary = (
            f"The failure reason was cut off before the cause (SageMaker keeps {REASON_LIMIT} characters), "
            "so the cause is not in this text."
        )
    elif scan.unfinished:
        summary = "The traceback is cut off before its exception, so the cause is not in this text."
    else:
        summary = (
            "The job failed, but the cause is not in this text: it holds only the report of the failure."
        )
    return cause_absent(summary, *evidence, fix="{whole_log}")


def _was_cut(reason: Sequence[Line]) -> bool:
    """Return whether the failure reason that these lines open with seems to have been cut at its limit."""
    # Stripping took away timestamps and indents, so a reason at the limit is now somewhat shorter.
    length = sum(len(line.text) + len(line.time) + 1 for line in reason[:_MAX_REASON_LINES])
    open_quote = any(
        line.text.startswith('Command "') and line.text.count('"') == 1 for line in reason[:_MAX_REASON_LINES]
    )
    return open_quote or length >= REASON_LIMIT * 0.85


def _last(scan: LogScan, pattern: re.Pattern[str]) -> int | None:
    """Return the index of the last line that matches and is not source code."""
    for index in reversed(range(len(scan.lines))):
        if pattern.search(scan.lines[index].text) and index not in scan.code:
            return index
    return None


def _seconds_between(before: Sequence[Line], after: Sequence[Line]) -> float | None:
    """Return the time from the last timestamp in `before` to the first in `after`, if both have one."""
    start = next((line.time for line in reversed(before) if line.time), "")
    end = next((line.time for line in after if line.time), "")
    try:
        return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
    except ValueError:
        return None

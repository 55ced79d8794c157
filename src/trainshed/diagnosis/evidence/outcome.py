"""Reads how a job ended when no error tells: it succeeded, was stopped, hung, or lost its reason.

The reader calls these, and then fills in the phrases in their fixes, such as `{whole_log}`.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from trainshed.diagnosis.evidence.aftermath import Aftermath
from trainshed.diagnosis.evidence.chains import raised_in_job, raised_in_launcher
from trainshed.diagnosis.evidence.clues import REASON_LIMIT, Clue, LogScan, quote
from trainshed.diagnosis.text.lines import Line
from trainshed.model.diagnosis import Diagnosis, Evidence, Facts

_COMPLETED = re.compile(r"Completed - Training job completed|TrainingJobStatus\W{1,5}Completed")
_SCRIPT_SUCCEEDED = re.compile(
    r"Reporting training SUCCESS|algo-\S+ exited with code 0|===== Job Complete ====="
    r"|Training Container Execution Completed"
)
_TIME_LIMIT = re.compile(r"MaxRuntimeExceeded|MaxWaitTimeExceeded")
_STOPPED = re.compile(
    r"^Stopp(?:ing|ed) - |Job ended with status 'Stopped'"
    r"|TrainingJobStatus\W{1,5}Stopped"
)
_STATUS = re.compile(
    r"\.*$|\.*(?:Starting|Downloading|Training|Uploading|Stopping|Stopped) - "
    r"|Traceback|[-─]{5}|ProfilerReport"
)
_INTERRUPTED = re.compile(r"^(?:Interrupted|Restarting) - |[Ss]pot interruption")
_COUNTER = re.compile(r"(?i)\b(epoch|step)\b[\s:=#\[]{0,3}(\d{1,9})\b")
_COUNT_OF_TOTAL = re.compile(
    r"(?i)(?:(?:epoch|step|iter|iteration|batch|episode|update)s?\W{0,9}|[|\[] ?|^)"
    r"(\d{1,9}) ?(?:/|of) ?(\d{1,9})(?![\d/])"
)
_EPOCH_OF_TOTAL = re.compile(r"(?i)epoch\W{0,9}(\d{1,9}) ?(?:/|of) ?(\d{1,9})")
_LINES_OF_AN_EPOCH = 20
_SHARE_THAT_IS_DONE = 0.95
_VALIDATION = re.compile(r"(?i)\W*(?:val|eval|average|avg|mean)(?!.*(?:epoch|step|iter)\W{0,3}\d)")
_RESULT = re.compile(r"(?i)\b(?:final|best|total (?:\w+ )?time|training time|results?)\b|^\W*test")
_UNDER_WAY = re.compile(
    r"(?i)(?:^|[\]:-] )(?:loading|waiting|starting|running|initiali[sz]ing|downloading|preparing"
    r"|building|compiling|training)(?!.{0,80}(?:\d\.\d|done|complete|finish|took|time))"
)
_SILENCE_THAT_IS_A_HANG_S = 15 * 60
_MIN_STEPS_WORTH_RESUMING = 3
_MAX_REASON_LINES = 60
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
        at = _last(scan, _SCRIPT_SUCCEEDED)
        if at is None or scan.endings:
            return None
        if any(_contradicts_success(clue, lines[at], at) for clue in scan.clues):
            return None
    later = [clue for clue in scan.clues if clue.at > at and clue.frames]
    if any(clue.kind == "local_env" for clue in later):
        return None
    summary = "The job succeeded."
    if later:
        number = lines[later[-1].at].number
        summary += f" The error on line {number} is from the program that launched it."
    marker = _COMPLETED.search(lines[at].text) or _SCRIPT_SUCCEEDED.search(lines[at].text)
    evidence = Evidence(lines[at].number, marker[0] if marker else "")
    return Diagnosis("no_failure", "none", summary, (evidence,), sure=True)


def last_words_of_a_success(scan: LogScan, aftermath: Aftermath) -> Clue | None:
    """Return the uncaught exception with which the script ended, just before the toolkit reported success."""
    at = _last(scan, _SCRIPT_SUCCEEDED)
    if at is None:
        return None
    for clue in scan.clues:
        is_uncaught = clue.uncaught and not clue.handled and clue.role in ("cause", "general")
        # In a flattened log the two share a line, and output may hide between them.
        is_above = scan.lines[clue.at].number < scan.lines[at].number
        if is_uncaught and is_above and aftermath.is_silent_between(clue.at, at):
            return clue
    return None


def without_failure(scan: LogScan, aftermath: Aftermath) -> Diagnosis:
    """Return the verdict for a run that shows no failure: it finished, it breaks off, or it does not say."""
    last = aftermath.last_output()
    if last is not None and last > aftermath.finished_at and _breaks_off(scan, aftermath, last):
        summary = (
            "The log stops during the work, with no error and no end. The job may still run, or was killed."
        )
        return Diagnosis("cause_absent", "unknown", summary, (quote(scan.lines[last]),), "{find_ending}")
    if aftermath.finished_at < aftermath.last_run_at or aftermath.finished_at < 0:
        summary = "This text shows no failure, nor the job's end."
        return Diagnosis("no_failure", "none", summary, missing="{check_ending}")
    evidence = quote(scan.lines[aftermath.finished_at])
    return Diagnosis(
        "no_failure", "none", "The work finished, and the log shows no failure.", (evidence,), sure=True
    )


def _breaks_off(scan: LogScan, aftermath: Aftermath, last: int) -> bool:
    """Return whether the last line of output, at index `last`, shows work that is still under way."""
    text = scan.lines[last].text
    # wandb prints this only when the program has exited by itself.
    has_exited = any(
        line.text.startswith(("wandb: Find logs", "wandb: Synced")) for line in scan.lines[last:]
    )
    if has_exited or _RESULT.search(text):
        return False
    count = _COUNT_OF_TOTAL.search(text)
    if not count and not aftermath.is_step(last):
        return bool(_UNDER_WAY.search(text))
    # The last epoch's own steps may be printed only now and then, so its count comes first.
    recent = scan.lines[max(last - _LINES_OF_AN_EPOCH, 0) : last + 1]
    epochs = [found for line in recent if (found := _EPOCH_OF_TOTAL.search(line.text))]
    if epochs:
        count = epochs[-1]
    if count is None:
        return not _VALIDATION.match(text)
    done = int(count[1])
    total = int(count[2])
    # A count that starts at 0, or is printed only now and then, ends a little short.
    return done < min(total - 1, total * _SHARE_THAT_IS_DONE)


def _contradicts_success(clue: Clue, success_line: Line, success_at: int) -> bool:
    """Return whether a script crashed after one host reported success, or on another host."""
    if not clue.uncaught or raised_in_launcher(clue):
        return False
    if clue.at > success_at and raised_in_job(clue):
        return True
    return clue.speaker not in ("", success_line.speaker) and " exited with" not in success_line.text


def training_finished(scan: LogScan) -> bool:
    return _last(scan, _SCRIPT_SUCCEEDED) is not None


class _Count(NamedTuple):
    at: int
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
        if (match := _COUNTER.search(line.text, 0, 200))
    ]
    before = next((count for count in reversed(counts) if count.at < at), None)
    if before is None or before.number < _MIN_STEPS_WORTH_RESUMING:
        return None
    after = next((count for count in counts if count.at > at and count.unit == before.unit), None)
    if after is None or after.number > 1:
        return None
    return Diagnosis(
        "cause",
        "checkpoint",
        f"The job was interrupted at {before.unit} {before.number} and began again at {after.unit} {after.number}.",
        tuple(quote(scan.lines[index]) for index in (before.at, at, after.at)),
        "Set checkpoint_s3_uri, save under /opt/ml/checkpoints, and load the newest file there at start-up.",
        sure=True,
    )


def stop(scan: LogScan) -> Diagnosis | None:
    """Return the verdict for a job that was stopped, by a person or by its time limit, or else None."""
    lines = scan.lines
    marks = [i for i, line in enumerate(lines) if _STOPPED.search(line.text) or _TIME_LIMIT.search(line.text)]
    marks = [index for index in marks if index not in scan.code]
    if not marks or (scan.endings and scan.endings[0] < marks[0]):
        return None
    # `limit` is the line that names the time limit, and `last` is the job's last output before the stop.
    limit = next((index for index in marks if _TIME_LIMIT.search(lines[index].text)), None)
    mark = quote(lines[marks[0] if limit is None else limit])
    how = "was stopped" if limit is None else "reached its time limit"
    output = (index for index in reversed(range(marks[0])) if index not in scan.code)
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
        return Diagnosis("cause", "hang", summary, (quote(lines[last]), mark), fix, True, missing=_HANG_DOUBT)
    if last is not None and limit is not None and silent_s is None:
        summary = "The job ran until its time limit after this last output: it hung, or it needs longer."
        fix = f"If it was only slow, raise max_run. {_HANG_FIX}"
        return Diagnosis("cause", "hang", summary, (quote(lines[last]), mark), fix, True, missing=_HANG_DOUBT)
    fix = "" if limit is None else "Raise max_run, and save checkpoints so that it can resume."
    return Diagnosis("no_failure", "none", f"The job {how}; the log shows no failure.", (mark,), fix)


def absent(scan: LogScan, facts: Facts) -> Diagnosis:
    """Return the verdict for a job that failed, in a text that does not say why."""
    lines = scan.lines
    wrappers = [clue for clue in scan.clues if clue.role in ("ending", "wrapper")]
    reason = next((i for i in reversed(range(len(lines))) if lines[i].text.startswith("Reason: ")), None)
    evidence: tuple[Evidence, ...] = ()
    if reason is not None:
        evidence = (quote(lines[reason]),)
    elif wrappers:
        evidence = (wrappers[0].evidence[0],)
    elif scan.unfinished:
        evidence = (quote(lines[scan.unfinished[-1].start]),)
    if facts.failed:
        code = f" with exit code {facts.exit_code}" if facts.exit_code else ""
        summary = f"The job ended{code}, and its log shows no error."
        if lines and not evidence:
            summary += " This was its last output."
            evidence = (quote(lines[-1]),)
        fix = (
            "Look for a sys.exit() call, or an except block that hides the error, and print the reason there."
        )
        return Diagnosis("cause_absent", "unknown", summary, evidence, fix)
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
    return Diagnosis("cause_absent", "unknown", summary, evidence, "{whole_log}")


def _was_cut(reason: Sequence[Line]) -> bool:
    """Return whether the failure reason that these lines open with seems to have been cut at its
    limit.
    """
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
    """Return the time from the last timestamp in `before` to the first in `after`, or None if one
    has none.
    """
    start = next((line.time for line in reversed(before) if line.time), "")
    end = next((line.time for line in after if line.time), "")
    try:
        return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
    except ValueError:
        return None

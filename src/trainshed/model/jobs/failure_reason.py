"""Writes a job's FailureReason.

It starts with the words that AWS uses for such a failure, such as `AlgorithmError:`, since clients look for them. The
cause comes next and the details come last, because the end of a long reason is cut off.
"""

import re

from trainshed.model.jobs.ending import PLATFORM_FAULTS, Ending, EndingKind
from trainshed.model.jobs.job import Job
from trainshed.model.plans.toolkit import REMOTE_BOOTSTRAP_CHANNEL
from trainshed.model.resources import Kind

MAX_FAILURE_REASON_LENGTH = 1024  # In characters, as on AWS.
HEADLINE_LIMIT = 640  # How many of those characters the headline, a short diagnosis, may take.

_OPENINGS = {
    EndingKind.SETUP_FAILED: "ClientError: ",
    EndingKind.UPLOAD_FAILED: "ClientError: Artifact upload failed:",
    EndingKind.EXPORT_FAILED: "ClientError: Artifact upload failed:",
    EndingKind.DISK_FULL: "ClientError: ",
    EndingKind.MAX_PENDING_EXCEEDED: "CapacityError: ",
}
_SET_UP_FAULTS = (EndingKind.SETUP_FAILED, EndingKind.INSTALL_FAILED)
# SDK v3 starts a script through programs of its own, called drivers, in the channel sm_drivers. They put one of these
# two texts in /opt/ml/output/failure when the script has not written that file. Neither names a cause.
_DRIVERS_OWN_TEXT = re.compile(r'\A\s*(Training Execution failed\.|Traceback .*\n  File ".*/sm_drivers/)')


def failure_reason(job: Job, ending: Ending, headline: str) -> str:
    """Return the FailureReason of a job with this ending. `headline` is the diagnosis in short, or empty."""
    if ending.kind in PLATFORM_FAULTS:
        return _cut(_history(job, ending))
    if ending.kind in _SET_UP_FAULTS and job.spec.has_channel(REMOTE_BOOTSTRAP_CHANNEL):
        # The channel marks a job of the SDK's `@remote`, which raises RuntimeEnvironmentError when it reads that word.
        return _cut(f"AlgorithmError: RuntimeEnvironmentError: {ending.message}\n{headline}".strip())
    if ending.kind in _OPENINGS:
        return _cut(_OPENINGS[ending.kind] + ending.message)
    if ending.kind is EndingKind.INSTALL_FAILED:
        return _cut(f"AlgorithmError: {ending.message}\n{headline}".strip())
    cause = " ".join(part for part in (ending.message, headline) if part)
    if ending.failure_text:
        return _with_failure_file(job, ending, cause)
    if ending.exit_code is None:  # A server that is still running has failed a request or its health check.
        return _cut(f"AlgorithmError: {cause}")
    if ending.command is None:  # The job is not in script mode.
        suffix = f", exit code: {ending.exit_code}"
        return _cut(f"AlgorithmError: {cause}", suffix)
    # In script mode, the words are those of AWS's training toolkit. It exits with 1, whatever the script's code was.
    suffix = '", exit code: 1'  # It closes the quote around the command, even if the command is cut short.
    lines = [
        "AlgorithmError: ExecuteUserScriptError:",
        f"ExitCode {ending.exit_code}",
        f'ErrorMessage "{cause}"',
        f'Command "{ending.command}',
    ]
    return _cut("\n".join(lines), suffix)


def _with_failure_file(job: Job, ending: Ending, cause: str) -> str:
    """Return the reason of a job that wrote /opt/ml/output/failure."""
    text = ending.failure_text or ""
    if cause and job.spec.has_channel("sm_drivers") and _DRIVERS_OWN_TEXT.search(text):
        # The file says nothing useful, so the cause takes its place, and is not repeated at the end.
        text = cause
        cause = ""
    reason = f"AlgorithmError: {text}, exit code: {ending.exit_code}"
    if cause:
        reason += f"\n{cause}"
    return reason[:MAX_FAILURE_REASON_LENGTH]


def _history(job: Job, ending: Ending) -> str:
    """Return the reason for a fault of the platform, with the endings of all attempts."""
    retries = job.spec.max_retries
    if retries:
        advice = f"All {retries} retries are used."
    elif job.spec.kind is Kind.TRAINING:
        advice = "Set RetryStrategy to retry such faults."
    else:
        advice = "`trainshed rerun` repeats the job."
    earlier = [
        f"attempt {attempt.number}: {attempt.ending.kind.value.replace('_', ' ')}"
        for attempt in job.attempts
        if attempt.ending
    ]
    return f"InternalServerError: {ending.message} {advice} History: {'; '.join(earlier)}."


def _cut(text: str, suffix: str = "") -> str:
    """Return the text and then the suffix, with the text shortened so that both fit in a FailureReason."""
    room = MAX_FAILURE_REASON_LENGTH - len(suffix)
    if len(text) > room:
        text = text[: room - 3] + "..."
    return text + suffix

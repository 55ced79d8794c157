"""Turns the diagnosis that a job's log gave into one with that job's own names, versions and next command.

The service calls `sharpen` when an attempt has failed. That tries the functions in `advisers/` in
order, and takes the first advice that it gets. If the advice has no complete fix for the job's client (the
tool that submitted it), the diagnosis keeps the general fix that the log gave.

`in_our_own_words` makes the diagnosis of a job that trainshed itself refused or ended.
"""

import shlex

from msgspec.structs import replace

from trainshed.diagnosis.jobs.advisers import (
    arguments,
    batches,
    channels,
    files,
    machine,
    modules,
    packages,
    variables,
)
from trainshed.diagnosis.jobs.facts import JobFacts
from trainshed.diagnosis.jobs.steps import Advice, Step, fix_in_words
from trainshed.diagnosis.preflight.entry_point import why_unstartable
from trainshed.model.diagnosis import Diagnosis
from trainshed.model.jobs.ending import PLATFORM_FAULTS, Ending, EndingKind
from trainshed.model.plans.secret_mask import SecretMask

_ADVISERS = (
    modules.missing_module,
    modules.relative_import,
    modules.missing_program,
    packages.failed_install,
    packages.other_version,
    arguments.refused_arguments,
    variables.missing_variable,
    channels.missing_channel,
    channels.channel_opened_as_file,
    channels.no_items_found,
    files.missing_output_folder,
    files.missing_file,
    batches.refused_records,
    machine.out_of_memory,
    machine.out_of_disk,
    machine.no_gpu,
    machine.no_network,
)
# The kind of diagnosis for each way in which trainshed itself ends a job. The rest are "request_rejected".
_KINDS_OF_ENDING = {
    EndingKind.INSTALL_FAILED: "install_failed",
    EndingKind.UPLOAD_FAILED: "storage",
    EndingKind.EXPORT_FAILED: "storage",
    EndingKind.STORE_OUTAGE: "storage",
    EndingKind.DISK_FULL: "disk_full",
    EndingKind.MAX_PENDING_EXCEEDED: "capacity",
    EndingKind.HOST_LOST: "service_fault",
    EndingKind.AGENT_ERROR: "service_fault",
}


def sharpen(diagnosis: Diagnosis, facts: JobFacts) -> Diagnosis:
    """Return the diagnosis with what the job's facts add to it."""
    if advice := _unstartable_script(facts):
        # Whatever the log shows then, such as a notebook's saved output, is beside the point.
        blank = Diagnosis(verdict="cause", kind="entry_point", summary="", sure=True, platform="trainshed")
        return _with_advice(blank, advice, facts)
    if diagnosis.verdict != "cause":
        # With no exit code, pip never ran: we refused the requirements ourselves.
        is_refusal = facts.ending.kind is EndingKind.INSTALL_FAILED and facts.ending.exit_code is None
        return in_our_own_words(facts.ending) if is_refusal else diagnosis
    for adviser in _ADVISERS:
        if advice := adviser(diagnosis, facts):
            return _with_advice(diagnosis, advice, facts)
    return diagnosis


def in_our_own_words(ending: Ending) -> Diagnosis:
    """Return the diagnosis of a job that trainshed itself refused or ended. Its message has cause and fix."""
    return Diagnosis(
        verdict="cause",
        kind=_KINDS_OF_ENDING.get(ending.kind, "request_rejected"),
        summary=ending.message,
        retry_helps=ending.kind in PLATFORM_FAULTS or ending.kind is EndingKind.MAX_PENDING_EXCEEDED,
        sure=True,
        platform="trainshed",
    )


def _unstartable_script(facts: JobFacts) -> Advice | None:
    """Return the advice for an entry point that could not start, because of its name or its encoding."""
    script = facts.upload.script
    if script not in facts.upload.texts or facts.ending.kind is not EndingKind.SCRIPT_FAILED:
        return None
    path = facts.users_copy(script)
    content = facts.upload.texts[script]
    if problem := why_unstartable(script, content):
        return Advice([Step(problem.fix(path))], problem.summary)
    if not script.endswith(".py") and content.partition(b"\n")[0].endswith(b"\r"):
        summary = f"{script} has Windows line endings (CRLF), which a shell cannot read."
        return Advice([Step(rf"Run `sed -i 's/\r$//' {shlex.quote(path)}`.")], summary)
    return None


def _with_advice(diagnosis: Diagnosis, advice: Advice, facts: JobFacts) -> Diagnosis:
    """Return the diagnosis changed as the advice says, with secrets hidden."""
    mask = SecretMask(facts.job.spec)
    summary = advice.summary or diagnosis.summary
    if advice.note:
        summary = f"{summary.removesuffix('.')}. {advice.note}"
    diagnosis = replace(diagnosis, summary=mask.text(summary), kind=advice.kind or diagnosis.kind)
    if advice.doubt:
        diagnosis = replace(diagnosis, sure=False, missing=advice.doubt)
    # A step is None if the job's client has no way to take it. The general fix is better than an incomplete one.
    steps = [step for step in advice.steps if step]
    if not steps or len(steps) < len(advice.steps):
        return diagnosis
    fix = mask.text(fix_in_words(facts, steps))
    if facts.last_success:  # A value may have been taken from that job.
        fix = SecretMask(facts.last_success.spec).text(fix)
    return replace(diagnosis, fix=fix, retry_helps=False)

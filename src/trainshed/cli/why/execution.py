"""What `trainshed why` says of a pipeline's execution: the cause of the step that failed first."""

from trainshed.cli.common import output
from trainshed.cli.pipelines.naming import execution_meant
from trainshed.client.display.terminal import one_line
from trainshed.model.diagnosis import Diagnosis
from trainshed.protocol.execution_summary import failed_steps

_NOT_FAILED = {
    "succeeded": "The execution succeeded.",
    "stopped": "The execution was stopped.",
    "stopping": "The execution is being stopped.",
    "executing": "The execution is still running, and no step has failed.",
}


def job_to_explain(subject: str) -> str | Diagnosis:
    """Return the job that `why` is to explain, or a diagnosis if there is no such job.

    `subject` is what the user typed. If it names no pipeline's execution, it is returned as it is. Otherwise
    the job is that of the step which failed first, and that step is named on stderr.
    """
    execution = execution_meant(subject)
    if execution is None:
        return subject
    failed = failed_steps(execution)
    if not failed and execution["status"] in _NOT_FAILED:
        return Diagnosis(
            verdict="no_failure", kind="none", summary=_NOT_FAILED[execution["status"]], sure=True
        )
    if not failed:
        return Diagnosis(
            verdict="cause", kind="pipeline", summary=execution["failure_reason"] or "", sure=True
        )
    first, *others = failed
    text = f"The step {first['name']} of {execution['pipeline']} {execution['id']} failed."
    if others:
        text += f" Later, so did {', '.join(step['name'] for step in others)}."
    output.note(one_line(text))
    if first["job"]:
        return first["job"]
    summary = first["cause"] or f"The step {first['name']} gave no message."
    return Diagnosis(verdict="cause", kind="pipeline", summary=summary, sure=True)

"""The Python API's own exceptions."""

from trainshed.model.diagnosis import Diagnosis
from trainshed.model.errors import TrainshedError


class JobFailed(TrainshedError):
    """A job ended as Failed. `reason` is its FailureReason, and `diagnosis` is the cause found in its log."""

    def __init__(self, job_name: str, reason: str, diagnosis: Diagnosis | None = None) -> None:
        advice = []
        if diagnosis:
            # A summary from one of the diagnosis's rules adds facts, such as the files beside a missing one.
            # Without a rule, the summary of an exception would only repeat the reason.
            only_repeats_exception = diagnosis.exception and not diagnosis.rule
            if not only_repeats_exception and diagnosis.summary not in reason:
                advice.append(diagnosis.summary)
            if diagnosis.fix:
                advice.append(diagnosis.fix)
        hint = " ".join([*advice, f"`trainshed show {job_name}` has the details."])
        super().__init__(f"Job {job_name} failed: {reason.rstrip()}", hint)
        self.args = (job_name, reason, diagnosis)  # What pickle calls the constructor with.
        self.job_name = job_name
        self.reason = reason
        self.diagnosis = diagnosis

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}"


class TimeLimitReached(JobFailed):
    """A job was stopped at its time limit, so what it saved is unfinished. `reason` names the limit."""

    def __init__(self, job_name: str, reason: str, diagnosis: Diagnosis | None = None) -> None:
        super().__init__(job_name, reason, diagnosis)
        self.message = f"Job {job_name} was stopped before it finished. {reason}"
        self.hint = f"Raise max_run or max_wait. `trainshed get {job_name}` fetches what it had saved."


class RemoteFunctionError(TrainshedError):
    """A remote call went wrong in some other way than by the function raising an exception.

    `job_name` is empty when no job was submitted.
    """

    def __init__(self, message: str, hint: str = "", job_name: str = "") -> None:
        super().__init__(message, hint)
        self.job_name = job_name


class RuntimeEnvironmentError(RemoteFunctionError):
    """The function never started, because its environment could not be set up."""

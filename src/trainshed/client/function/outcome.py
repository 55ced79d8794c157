"""Turns the ending of a remote call's job into a value or an exception.

A remote call runs one of the user's Python functions as a training job. In that job, `guest/function.py` stores an
outcome among the output, in a signed envelope that holds a header and a pickle. The header says what happened:

- If it is empty, the function returned, and the pickle is its value.
- If it has a `problem`, which is a key of `_PROBLEMS`, the call or its result could not be passed on. Its `detail`
  goes into the message.
- Otherwise the function raised. The pickle is the exception, and the header's `raised` describes that in words.

Under torchrun or mpirun, the job has several processes, called ranks, and each that fails stores an outcome. The header
of any failure also has the `rank`, the time `failed_at` and the `traceback`.
"""

import gzip
import hmac
import io
import json
import re
import signal
import tarfile
import zlib
from contextlib import suppress
from typing import Any, NamedTuple

from trainshed.client.display.terminal import plain
from trainshed.client.errors import RemoteFunctionError, RuntimeEnvironmentError
from trainshed.client.function import pickling
from trainshed.client.function.envelopes import fetch_envelopes
from trainshed.client.jobs.job import Job, diagnosis_of
from trainshed.client.service.connection import Connection
from trainshed.guest.function import Tampered, describe_error, unseal

# Hyperparameters of the job, which `call.py` sets. Their values are JSON.
PYTHON_PARAMETER = "sagemaker_function_python"  # The version of the Python that pickled the call.
# The job name from which `job_key` derived the signing key. A rerun has a new name, but keeps this value.
KEY_PARAMETER = "sagemaker_function_key_of"
TORCHRUN_PARAMETER = "sagemaker_torch_distributed_enabled"
MPIRUN_PARAMETER = "sagemaker_mpi_enabled"

# What a rank raises when the trouble was another rank's.
_PEER_LOST = re.compile(
    r"(?:closed|reset) by (?:remote )?peer|Broken pipe|Dist(?:Network|Backend|Store)Error|MPI_ERR_"
)
_PLAIN_DATA = "Return plain data, or save the object under SM_MODEL_DIR."
_INSTALL = "Install it in this environment too."
# The message and the hint for each problem that `guest/function.py` can report.
_PROBLEMS = {
    "tampered": (
        "The stored call of {function} does not match its HMAC: it was changed or damaged, and did not run.",
        "Find out who else can write to the bucket.",
    ),
    "other_python": (
        "{function} was pickled by Python {python}, and its job has {detail}. The versions must match.",
        "Give an image_uri, job_conda_env or dependencies with Python {python}, or leave them out.",
    ),
    "unloadable_call": (
        "The job could not unpickle {function} or its arguments: {detail}.",
        "List a missing package in dependencies, or send files with include_local_workdir=True.",
    ),
    "unpicklable_result": ("The result of {function} cannot be pickled ({detail}).", _PLAIN_DATA),
    "unpicklable_exception": ("{function} raised an exception that cannot be pickled ({detail}).", ""),
    "exit": ("{function} called sys.exit({detail}).", "Return a value or raise an exception instead."),
}


class _Outcome(NamedTuple):
    """The content of one envelope."""

    header: dict[str, Any]
    pickled: io.BytesIO

    @property
    def is_failure(self) -> bool:
        return bool(self.header)


def job_key(connection: Connection, job_name: str) -> str:
    """Return the key that signs a job's call and outcome. Deriving it takes the caller's secret access key."""
    return hmac.new(connection.secret.encode(), f"function {job_name}".encode(), "sha256").hexdigest()


def result_of(job: Job) -> Any:
    """Return the value of a call whose job has ended, or raise what it raised."""
    call = _EndedCall(job)
    call.raise_if_stopped()
    outcome = call.fetch_outcome()
    call.raise_if_problem(outcome.header)
    value_or_exception = call.unpickle(outcome)
    if not outcome.is_failure:
        return value_or_exception
    if call.has_ranks and hasattr(value_or_exception, "add_note"):  # Python has notes from 3.11 on.
        value_or_exception.add_note(f"Raised on rank {outcome.header['rank']} of job {job.name}.")
    raise value_or_exception


class _EndedCall:
    """The steps of `result_of`, which share the job's description."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._description = job.describe()
        self._parameters = self._description["HyperParameters"]
        self._function = f"{json.loads(self._parameters['sagemaker_function'])}()"  # As in "train()".
        attempts = self._description["Trainshed"]["attempts"]
        # How the last attempt ended. It is empty if there was no attempt.
        self._ending: dict[str, Any] = attempts[-1]["ending"] if attempts and attempts[-1]["ending"] else {}
        self.has_ranks = TORCHRUN_PARAMETER in self._parameters or MPIRUN_PARAMETER in self._parameters

    def raise_if_stopped(self) -> None:
        """Raise TimeoutError if a time limit stopped the job, and RemoteFunctionError if anything else did."""
        if self._description["TrainingJobStatus"] != "Stopped":
            return
        name = self._job.name
        if limit := _time_limit(self._description):
            raise TimeoutError(f"{self._function} did not end within {limit}, so job {name} was stopped.")
        raise self._error(f"Job {name} was stopped before {self._function} returned.")

    def fetch_outcome(self) -> _Outcome:
        """Return the one outcome that counts. If there is none, raise an error that says how the job ended."""
        # If the last attempt's script did not run to an end, a stored outcome could only be an earlier attempt's.
        script_ran = self._ending.get("kind") in ("succeeded", "script_failed", "script_failed_retryably")
        if not script_ran:
            raise self._job_failure()
        if self.has_ranks and self._description["TrainingJobStatus"] == "Failed":
            return self._outcome_of_rank_to_blame()
        outcomes = self._stored_outcomes(all_ranks=False)
        if not outcomes:
            raise self._exit_without_outcome()
        return outcomes[0]

    def raise_if_problem(self, header: dict[str, Any]) -> None:
        """Raise if the header says that the call or its result could not be passed on."""
        problem = header.get("problem")
        if not problem:
            return
        python = json.loads(self._parameters[PYTHON_PARAMETER])
        words = {"function": self._function, "python": python, **header}
        message, hint = (text.format(**words) for text in _PROBLEMS[problem])
        # For these problems, the traceback leads to the user's own code or packages.
        shows_trace = problem in ("unloadable_call", "unpicklable_exception")
        raise self._error(message, hint, traceback=header["traceback"] if shows_trace else "")

    def unpickle(self, outcome: _Outcome) -> Any:
        """Return the function's value, or the exception that it raised."""
        try:
            return pickling.load(outcome.pickled)
        except Exception as failure:
            if outcome.is_failure:
                subject = f"The exception that {self._function} raised"
            else:
                subject = f"The result of {self._function}"
            message = f"{subject} cannot be unpickled here ({describe_error(failure)})."
            hint = _INSTALL if isinstance(failure, ImportError) else ""
            raise self._error(message, hint, traceback=outcome.header.get("traceback", "")) from failure

    def _outcome_of_rank_to_blame(self) -> _Outcome:
        """Return the failure that most likely caused those of the other ranks. Raise if no rank stored a failure."""
        failures = [outcome for outcome in self._stored_outcomes(all_ranks=True) if outcome.is_failure]
        if not failures:
            raise self._job_failure()
        return min(failures, key=_order_of_blame)

    def _stored_outcomes(self, *, all_ranks: bool) -> list[_Outcome]:
        """Download the envelopes and check their signatures. Nothing is unpickled yet."""
        connection = self._job._connection
        try:
            envelopes = fetch_envelopes(connection, self._description, all_ranks=all_ranks)
            key = job_key(connection, json.loads(self._parameters[KEY_PARAMETER]))
            return [_Outcome(*unseal(key, purpose="outcome", envelope=each)) for each in envelopes]
        except (Tampered, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError):
            raise self._error(
                f"The stored outcome of {self._function} does not match its HMAC, and was not unpickled.",
                "It was changed or damaged, or the job was submitted with another key.",
            ) from None

    def _job_failure(self) -> RemoteFunctionError:
        """Return the error that gives the job's own reason for failing."""
        reason = self._description.get("FailureReason", "").strip()
        return self._error(f"The job of {self._function} failed: {reason}", _diagnosed_fix(self._description))

    def _exit_without_outcome(self) -> RemoteFunctionError:
        """Return the error for a call whose process ran, and ended without storing an outcome."""
        function = self._function
        ending = self._ending
        if ending["failure_text"]:
            return self._error(f"The job of {function} failed: {ending['failure_text'].strip()}")
        if ending["kind"] == "succeeded":
            return self._error(
                f"The job of {function} completed, but has no stored result.",
                "Its process left through os._exit(0), or its output has been deleted.",
            )
        message = f"{function} crashed: its process {_how_it_died(ending)}, and left no exception."
        return self._error(message, _diagnosed_fix(self._description))

    def _error(self, message: str, hint: str = "", *, traceback: str = "") -> RemoteFunctionError:
        """Return an error whose hint also names the job's log, and shows any traceback from the job."""
        never_started = self._ending.get("kind") in ("setup_failed", "install_failed")
        error_class = RuntimeEnvironmentError if never_started else RemoteFunctionError
        hint = f"{hint} `trainshed logs {self._job.name}` has its log.".lstrip()
        trace = f"\n\nIn the job:\n{plain(traceback).rstrip()}" if traceback else ""
        return error_class(plain(message), hint + trace, self._job.name)


def _time_limit(description: dict[str, Any]) -> str | None:
    """Return the name and the value of the time limit that stopped the job, if one did."""
    limits = description["StoppingCondition"]
    if description["SecondaryStatus"] == "MaxRuntimeExceeded":
        return f"max_runtime_in_seconds ({limits['MaxRuntimeInSeconds']})"
    if description["SecondaryStatus"] == "MaxWaitTimeExceeded":
        return f"max_wait_time_in_seconds ({limits['MaxWaitTimeInSeconds']})"
    return None


def _order_of_blame(failure: _Outcome) -> tuple[bool, float]:
    """Return the sort key of a rank's failure: the earliest is first, but one that only lost a peer comes last."""
    only_lost_a_peer = bool(_PEER_LOST.search(failure.header.get("raised", "")))
    return only_lost_a_peer, failure.header["failed_at"]


def _diagnosed_fix(description: dict[str, Any]) -> str:
    """Return the fix from the job's diagnosis, or "" if that names no cause."""
    diagnosis = diagnosis_of(description["Trainshed"])
    return diagnosis.fix if diagnosis and diagnosis.verdict == "cause" else ""


def _how_it_died(ending: dict[str, Any]) -> str:
    """Return words such as "exited with code 3" or "was killed by SIGKILL", for a sentence about the process."""
    how = f"exited with code {ending['exit_code']}"
    if ending["signal"]:
        how = f"was killed by signal {ending['signal']}"
        with suppress(ValueError):  # The signal has no name.
            how = f"was killed by {signal.Signals(ending['signal']).name}"
    memory = ", for lack of memory" if ending["oom_killed"] else ""
    return how + memory

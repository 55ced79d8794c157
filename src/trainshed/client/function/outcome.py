"""Turns the ending of a remote call's job into a value or an exception.

A remote call runs one of the user's Python functions as a training job. In that job, `guest/function.py` stores an
outcome among the output, in a signed envelope that holds a header and a pickle. The header says what happened:

- If it is empty, the function returned, and the pickle is its value.
- If it has a `problem`, which is a key of `_PROBLEMS`, the call or its result could not be passed on.
- Otherwise the function raised, and the pickle is its exception.

Under torchrun or mpirun, the job has several processes, called ranks, and each that fails stores an outcome.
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
from typing import IO, Any, cast

from trainshed.client.display.terminal import plain
from trainshed.client.errors import RemoteFunctionError, RuntimeEnvironmentError
from trainshed.client.function import pickling
from trainshed.client.jobs.job import Job, diagnosis_of
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.submit.places import s3_location
from trainshed.guest.function import OUTCOME_FILE, Tampered, describe_error, unseal
from trainshed.model.data.locations import S3Location
from trainshed.protocol.http.client import NETWORK_ERRORS
from trainshed.system.archives import read_members

Outcome = tuple[dict[str, Any], io.BytesIO]  # The header, and the pickle.
# Hyperparameters of the job, which `call.py` sets.
PYTHON_PARAMETER = "sagemaker_function_python"
# The job name to give `job_key`. A rerun has a new name, but its call is still signed with the first job's key.
KEY_PARAMETER = "sagemaker_function_key_of"
TORCHRUN_PARAMETER = "sagemaker_torch_distributed_enabled"
MPIRUN_PARAMETER = "sagemaker_mpi_enabled"

_OUTCOME_NAME = re.compile(rf"{re.escape(OUTCOME_FILE)}(?:-\d+)?")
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


def job_key(connection: Connection, job_name: str) -> str:
    """Return the key that signs a job's call and outcome. Only a holder of the caller's key can derive it."""
    return hmac.new(connection.secret.encode(), f"function {job_name}".encode(), "sha256").hexdigest()


def result_of(job: Job) -> Any:
    """Return the value of a call whose job has ended, or raise what it raised."""
    description = job.describe()
    values = description["HyperParameters"]
    function = f"{json.loads(values['sagemaker_function'])}()"
    attempts = description["Trainshed"]["attempts"]
    ending = attempts[-1]["ending"] if attempts and attempts[-1]["ending"] else {}

    never_started = ending.get("kind") in ("setup_failed", "install_failed")
    error_class = RuntimeEnvironmentError if never_started else RemoteFunctionError

    def error(message: str, hint: str = "", traceback: str = "") -> RemoteFunctionError:
        hint = f"{hint} `trainshed logs {job.name}` has its log.".lstrip()
        trace = f"\n\nIn the job:\n{plain(traceback).rstrip()}" if traceback else ""
        return error_class(plain(message), hint + trace, job.name)

    if description["TrainingJobStatus"] == "Stopped":
        if limit := _time_limit(description):
            raise TimeoutError(f"{function} did not end within {limit}, so job {job.name} was stopped.")
        raise error(f"Job {job.name} was stopped before {function} returned.")
    # If the last attempt's script did not run to an end, a stored outcome could only be an earlier attempt's.
    script_ran = ending.get("kind") in ("succeeded", "script_failed", "script_failed_retryably")
    has_ranks = TORCHRUN_PARAMETER in values or MPIRUN_PARAMETER in values
    a_rank_failed = has_ranks and description["TrainingJobStatus"] == "Failed"
    try:
        envelopes = (
            _fetch_envelopes(job._connection, description, all_ranks=a_rank_failed) if script_ran else []
        )
        key = job_key(job._connection, json.loads(values[KEY_PARAMETER]))
        outcomes = [unseal(key, purpose="outcome", envelope=each) for each in envelopes]
    except (Tampered, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError):
        raise error(
            f"The stored outcome of {function} does not match its HMAC, and was not unpickled.",
            "It was changed or damaged, or the job was submitted with another key.",
        ) from None
    if a_rank_failed:
        outcomes = _first_cause(outcomes)
    if not outcomes:
        if script_ran and not a_rank_failed:
            raise error(*_explain_exit(function, description, ending))
        reason = description.get("FailureReason", "").strip()
        raise error(f"The job of {function} failed: {reason}", _diagnosed_fix(description))
    header, stream = outcomes[0]

    if problem := header.get("problem"):
        words = {"function": function, "python": json.loads(values[PYTHON_PARAMETER]), **header}
        message, hint = (text.format(**words) for text in _PROBLEMS[problem])
        shows_trace = problem in ("unloadable_call", "unpicklable_exception")
        raise error(message, hint, header["traceback"] if shows_trace else "")
    try:
        outcome = pickling.load(stream)
    except Exception as failure:
        subject = f"The exception that {function} raised" if header else f"The result of {function}"
        message = f"{subject} cannot be unpickled here ({describe_error(failure)})."
        hint = _INSTALL if isinstance(failure, ImportError) else ""
        raise error(message, hint, header.get("traceback", "")) from failure
    has_returned = not header
    if has_returned:
        return outcome
    if has_ranks and hasattr(outcome, "add_note"):
        outcome.add_note(f"Raised on rank {header['rank']} of job {job.name}.")
    raise outcome


def _first_cause(outcomes: list[Outcome]) -> list[Outcome]:
    """Return a list of the one failure to report, or an empty list if no rank stored a failure.

    That is the earliest one, but a rank that only lost its connection to another rank comes last.
    """

    def order(outcome: Outcome) -> tuple[bool, float]:
        header, _ = outcome
        only_lost_a_peer = bool(_PEER_LOST.search(header.get("raised", "")))
        return only_lost_a_peer, header["failed_at"]

    failures = [(header, pickled) for header, pickled in outcomes if header]
    return sorted(failures, key=order)[:1]


def _time_limit(description: dict[str, Any]) -> str | None:
    """Return the name and the value of the time limit that stopped the job, if one did."""
    limits = description["StoppingCondition"]
    if description["SecondaryStatus"] == "MaxRuntimeExceeded":
        return f"max_runtime_in_seconds ({limits['MaxRuntimeInSeconds']})"
    if description["SecondaryStatus"] == "MaxWaitTimeExceeded":
        return f"max_wait_time_in_seconds ({limits['MaxWaitTimeInSeconds']})"
    return None


def _diagnosed_fix(description: dict[str, Any]) -> str:
    """Return the fix from the job's diagnosis, or "" if that names no cause."""
    diagnosis = diagnosis_of(description["Trainshed"])
    return diagnosis.fix if diagnosis and diagnosis.verdict == "cause" else ""


def _explain_exit(function: str, description: dict[str, Any], ending: dict[str, Any]) -> tuple[str, str]:
    """Return the message and the hint for a call whose process ran, and ended without storing an outcome."""
    if ending["failure_text"]:
        return f"The job of {function} failed: {ending['failure_text'].strip()}", ""
    if ending["kind"] == "succeeded":
        return (
            f"The job of {function} completed, but has no stored result.",
            "Its process left through os._exit(0), or its output has been deleted.",
        )
    how = f"exited with code {ending['exit_code']}"
    if ending["signal"]:
        how = f"was killed by signal {ending['signal']}"
        with suppress(ValueError):
            how = f"was killed by {signal.Signals(ending['signal']).name}"
    memory = ", for lack of memory" if ending["oom_killed"] else ""
    message = f"{function} crashed: its process {how}{memory}, and left no exception."
    return message, _diagnosed_fix(description)


def _fetch_envelopes(
    connection: Connection, description: dict[str, Any], *, all_ranks: bool, may_retry: bool = True
) -> list[bytes]:
    """Return the stored outcome, or with `all_ranks` that of every rank. The list is empty if there is none."""
    output = description["OutputDataConfig"]
    folder = s3_location(output["S3OutputPath"]).child(f"{description['TrainingJobName']}/output")
    envelopes = []
    try:
        if output["CompressionType"] == "NONE":  # Each file is an object, and there is no archive.
            first = folder.child(f"data/{OUTCOME_FILE}")  # Rank 0's. Rank N's name has "-N" after this.
            if not all_ranks:
                return [connection.get_object(first)]
            for key, _ in connection.list_objects(first):
                if _OUTCOME_NAME.fullmatch(key.rpartition("/")[2]):
                    envelopes.append(connection.get_object(S3Location(folder.bucket, key)))
            return envelopes
        with connection.open_object(folder.child("output.tar.gz")) as answer:
            for member, content in read_members(cast(IO[bytes], gzip.GzipFile(fileobj=answer))):
                name = member.name.removeprefix("./")
                if content and (_OUTCOME_NAME.fullmatch(name) if all_ranks else name == OUTCOME_FILE):
                    envelopes.append(content.read())
                    if not all_ranks:
                        break
    except (EOFError, *NETWORK_ERRORS):
        if not may_retry:
            raise
        # The connection broke, as it does when the service restarts.
        return _fetch_envelopes(connection, description, all_ranks=all_ranks, may_retry=False)
    except ServiceError as refusal:
        if refusal.code not in ("NoSuchKey", "NoSuchBucket", "NotFound"):
            raise
    return envelopes

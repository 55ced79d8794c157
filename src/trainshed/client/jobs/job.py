"""A handle on one job of any kind, and the ways to get one."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO, cast

import msgspec

from trainshed.client.display.terminal import one_line
from trainshed.client.errors import JobFailed, TimeLimitReached
from trainshed.client.jobs.log_reader import LogPrinter, long_poll_s, read_logs, without_sdk_set_up
from trainshed.client.jobs.metrics import list_series, read_pieces
from trainshed.client.jobs.paths import job_path
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.model.diagnosis import Diagnosis
from trainshed.model.errors import TrainshedError
from trainshed.protocol.job_summary import TIME_LIMIT_PHASES, JobDetails, aws_spelling

_WAITING_POLL_S = 1.0


class Job:
    """A job. It lives in the service, so it outlasts this object and this process."""

    def __init__(
        self, name: str, connection: Connection, address: str, hosts: Sequence[str] = ("algo-1",)
    ) -> None:
        """Private: jobs come from `Estimator.fit` and `Job.attach`."""
        self.name = name
        self._connection = connection
        # The text that names the job in our API's URLs. It may start as KIND/NAME, and becomes KIND/ID once an
        # answer has the id, since a name can be used again for another job.
        self._address = address
        self._hosts = tuple(hosts)

    def __repr__(self) -> str:
        return f"Job({self.name!r})"

    def _repr_html_(self) -> str:
        from trainshed.client.jobs.job_display import job_html

        details = self._details()
        return job_html(details, saved_model(self, details), self.metrics(), self._connection.endpoint)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the address, so that unpickling attaches to the job again."""
        return Job.attach, (self._address,)

    @classmethod
    def attach(cls, name: str) -> "Job":
        """Return the job with this name, `KIND/NAME` or ARN, or for `last` your newest job."""
        return find_job(Connection.open(), name)[0]

    @property
    def status(self) -> str:
        """InProgress, Stopping, Completed, Failed or Stopped."""
        return aws_spelling(self._details()["status"])

    @property
    def model_data(self) -> str:
        """The URI that the model goes to."""
        job = self._details()
        if job["model"] is None:
            raise TrainshedError(
                f"{self.name} is a {job['kind']} job, which saves no model.",
                "`download` fetches its outputs.",
            )
        return job["model"]

    def describe(self) -> dict[str, Any]:
        """Return the response of the kind's Describe operation, with our own facts under `Trainshed`."""
        return self._call("GET")

    def wait(self, timeout_s: float | None = None, *, logs: bool = False, check: bool = True) -> "Job":
        """Block until the job ends, printing its log if `logs`.

        Raises `JobFailed` if it failed or reached its own time limit, unless `check` is false. Raises
        `TimeoutError` when `timeout_s` is over, which leaves the job running.
        """
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        if logs:
            with reporting_waits(self):
                print_logs(self, sys.stdout, follow=True, deadline=deadline)
        progress = self._wait_once(deadline)
        while not progress["finished"]:
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"Job {self.name} is still running after {timeout_s:g} s.")
            progress = self._wait_once(deadline)
        if progress["completed"]:  # It has succeeded, so there is nothing to check.
            self._address = progress["completed"][0]
        elif check:
            raise_if_failed(self._details())
        return self

    def logs(self, *, host: str = "algo-1", tail: int | None = None) -> str:
        """Return what one host has printed so far, as it was printed: all of it, or the last `tail` lines."""
        if tail == 0:
            return ""
        first_line = 0 if tail is None else -tail  # A negative one counts from the end.
        return "".join(text for _, text in self._read_logs([host], first_line, follow=False))

    def follow(self, *, host: str = "algo-1") -> Iterator[str]:
        """Yield one host's lines from the first, without their line feeds, until the job ends."""
        for _, text in self._read_logs([host], 0, follow=True):
            yield from text.removesuffix("\n").split("\n")

    def metrics(self) -> dict[str, list[tuple[float, float]]]:
        """Return each metric's points so far, as (seconds since the epoch, value). A value may be NaN."""
        path = self._path("curves")
        points: dict[str, list[tuple[float, float]]] = {}
        for series in list_series(self._connection, path):
            if series["source"] != "resource":  # Measurements such as memory use are left out.
                pieces = read_pieces(self._connection, path, series)
                of_all_hosts = (
                    point for piece in pieces for point in zip(piece["at"], piece["value"], strict=True)
                )
                points[series["name"]] = sorted(of_all_hosts, key=lambda point: point[0])
        return points

    def stop(self) -> None:
        """Ask the job to stop, without waiting. Does nothing to a job that has ended."""
        try:
            self._call("POST", "stop")
        except ServiceError:
            if self.status == "InProgress":
                raise

    def download(self, folder: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> Path:
        """Unpack the results into `folder`/model and `folder`/output, and return the folder.

        The default folder is the job's name. `overwrite` replaces those two if they exist.
        """
        from trainshed.client.jobs.artifacts import download_artifacts

        target = Path(self.name if folder is None else folder)
        download_artifacts(self._connection, self._details(), target, overwrite=overwrite)
        return target

    # The rest is hidden from users, and is shared by trainshed's own commands.

    def _details(self) -> JobDetails:
        details = cast(JobDetails, self._call("GET", "details"))
        self._address = details["address"]
        return details

    def _call(
        self,
        method: str,
        route: str = "",
        query: Mapping[str, Any] | None = None,
        *,
        body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        """Call one of this job's routes in our own API, such as "stop". Without `route`, it is the job itself."""
        return self._connection.call_api(method, self._path(route), query, body, headers)

    def _path(self, route: str) -> str:
        return job_path(self._address, route)

    def _wait_once(self, deadline: float | None) -> dict[str, Any]:
        """Wait for a while, and return the names of the `finished` jobs and the addresses of the `completed`."""
        query = {"job": self._address, "timeout_s": f"{long_poll_s(deadline):.3f}"}
        return self._connection.call_api("GET", "/_trainshed/wait", query=query)

    def _read_logs(
        self, hosts: Sequence[str], line: int, *, follow: bool, deadline: float | None = None
    ) -> Iterator[tuple[str, str]]:
        path = self._path("log")
        return read_logs(self._connection, path, hosts, line, follow=follow, deadline=deadline)


def create_training_job(connection: Connection, request: dict[str, Any], options: dict[str, Any]) -> Job:
    """Send a CreateTrainingJob request, and return the new job."""
    connection.sagemaker("CreateTrainingJob", request, options)
    resources = request["ResourceConfig"]
    # Without groups, the count is in the config itself.
    groups = resources.get("InstanceGroups", [resources])
    count = sum(group["InstanceCount"] for group in groups)
    name = request["TrainingJobName"]
    return Job(name, connection, f"training/{name}", [f"algo-{n + 1}" for n in range(count)])


def find_job(connection: Connection, text: str) -> tuple[Job, JobDetails]:
    """Return the job, and its details, for a name, `KIND/NAME`, an ARN, an id or `last`."""
    details = cast(JobDetails, connection.call_api("GET", job_path(text, "details")))
    return Job(details["name"], connection, details["address"], details["hosts"]), details


def print_logs(
    job: Job,
    stream: TextIO,
    *,
    follow: bool,
    hosts: Sequence[str] = (),
    line: int = 0,
    deadline: float | None = None,
    after_print: Callable[[str], None] | None = None,
    hide_sdk_set_up: bool = False,
) -> None:
    """Print the log of some hosts, or of all, from `line`. `after_print` is given each piece of text."""
    hosts = hosts or job._hosts
    pages = job._read_logs(hosts, line, follow=follow, deadline=deadline)
    if hide_sdk_set_up:
        pages = without_sdk_set_up(pages, job.name)
    with LogPrinter(stream, label_hosts=len(hosts) > 1) as printer:
        for host, text in pages:
            printer.write(host, text)
            if after_print:
                after_print(text)


@contextmanager
def reporting_waits(job: Job) -> Iterator[None]:
    """While the block runs, say on stderr what a queued job is waiting for. The first check is after a second."""
    done = threading.Event()
    printing = threading.Lock()  # Keeps the thread from printing after the block has ended.

    def report() -> None:
        last_reason = None
        while not done.wait(_WAITING_POLL_S):
            with suppress(TrainshedError):  # The caller meets the same error, and reports it.
                reason = job._details()["waiting_for"]
                with printing, suppress(OSError):
                    if reason and reason != last_reason and not done.is_set():
                        print(f"{job.name}: {one_line(reason)}", file=sys.stderr, flush=True)
                last_reason = reason

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        with printing:
            done.set()


def saved_model(job: Job, details: JobDetails) -> str | None:
    """Return the URI of a completed job's model, or None if it saved none. `details` has a URI either way."""
    if details["status"] != "completed" or details["model"] is None:
        return None
    try:
        files = job._call("GET", "results")["files"]
    except ServiceError:  # A linked bucket is out of reach, so the model may well be there.
        return details["model"]
    return details["model"] if any(file["folder"] == "model" for file in files) else None


def diagnosis_of(facts: Mapping[str, Any]) -> Diagnosis | None:
    """Return the diagnosis in a job's details, or in the `Trainshed` member of its description."""
    return msgspec.convert(facts["diagnosis"], Diagnosis) if facts["diagnosis"] else None


def raise_if_failed(job: JobDetails) -> None:
    """Raise JobFailed for a job that failed, or TimeLimitReached for one that ran out of time."""
    if job["status"] == "failed":
        raise JobFailed(job["name"], job["failure_reason"] or "", diagnosis_of(job))
    if job["phase"] in TIME_LIMIT_PHASES:
        raise TimeLimitReached(job["name"], job["timeline"][-1]["message"], diagnosis_of(job))

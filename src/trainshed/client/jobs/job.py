"""A handle on one training job."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import msgspec

from trainshed.client.display.terminal import one_line
from trainshed.client.errors import JobFailed, TimeLimitReached
from trainshed.client.jobs.log_reader import LONG_POLL_S, LogPrinter, read_logs
from trainshed.client.jobs.metrics import list_series, read_pieces
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.model.diagnosis import Diagnosis
from trainshed.model.errors import TrainshedError

FINAL_STATUSES = frozenset({"Completed", "Failed", "Stopped"})
NEWS_EVERY_S = 1.0


class Job:
    """A training job. It lives in the service, so it outlasts this object and this process."""

    def __init__(self, name: str, connection: Connection, hosts: Sequence[str] = ("algo-1",)) -> None:
        """Private: jobs come from `Estimator.fit` and `Job.attach`."""
        self.name = name
        self._connection = connection
        self._hosts = tuple(hosts)

    def __repr__(self) -> str:
        return f"Job({self.name!r})"

    def _repr_html_(self) -> str:
        from trainshed.client.jobs.job_display import job_html

        return job_html(self.describe(), self.metrics(), self._connection.endpoint)

    def __reduce__(self) -> tuple[Any, ...]:
        return Job.attach, (self.name,)

    @classmethod
    def attach(cls, name: str) -> "Job":
        """Find a job by its name, or the newest one by `last`, however it was submitted."""
        return find_job(Connection.open(), name)[0]

    @property
    def status(self) -> str:
        """InProgress, Stopping, Completed, Failed or Stopped."""
        return str(self.describe()["TrainingJobStatus"])

    @property
    def model_data(self) -> str:
        """The URI that the model goes to."""
        return str(self.describe()["ModelArtifacts"]["S3ModelArtifacts"])

    def describe(self) -> dict[str, Any]:
        """The DescribeTrainingJob response, with our own facts under `Trainshed`."""
        return self._connection.own("GET", job_path(self.name))

    def wait(self, timeout_s: float | None = None, *, logs: bool = False, check: bool = True) -> "Job":
        """Block until the job ends, printing its log if `logs`.

        Raises `JobFailed` if it failed or reached its own time limit, unless `check` is false. Raises
        `TimeoutError` when `timeout_s` is over, which leaves the job running.
        """
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        if logs:
            with telling_news(self):
                print_logs(self, sys.stdout, follow=True, deadline=deadline)
        while not self._wait_once(deadline):
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"Job {self.name} is still running after {timeout_s:g} s.")
        if check:
            raise_if_failed(self.describe())
        return self

    def logs(self, *, host: str = "algo-1", tail: int | None = None) -> str:
        """What one host has printed so far, as it was printed: all of it, or the last `tail` lines."""
        if tail == 0:
            return ""
        return "".join(text for _, text in self._read_logs([host], -(tail or 0), follow=False))

    def follow(self, *, host: str = "algo-1") -> Iterator[str]:
        """Yield one host's lines from the first, without their line feeds, until the job ends."""
        for _, text in self._read_logs([host], 0, follow=True):
            yield from text.removesuffix("\n").split("\n")

    def metrics(self) -> dict[str, list[tuple[float, float]]]:
        """Each metric's points so far, as (seconds since the epoch, value)."""
        path = job_path(self.name, "curves")
        points: dict[str, list[tuple[float, float]]] = {}
        for series in list_series(self._connection, path):
            if series["source"] != "resource":
                pieces = read_pieces(self._connection, path, series)
                of_all_hosts = (
                    point for piece in pieces for point in zip(piece["at"], piece["value"], strict=True)
                )
                points[series["name"]] = sorted(of_all_hosts, key=lambda point: point[0])
        return points

    def stop(self) -> None:
        """Ask the job to stop, without waiting. Does nothing to a job that has ended."""
        try:
            self._connection.sagemaker("StopTrainingJob", {"TrainingJobName": self.name})
        except ServiceError:
            if self.status == "InProgress":
                raise

    def download(self, folder: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> Path:
        """Unpack the results into `folder`/model and `folder`/output, and return the folder.

        The default folder is the job's name. `overwrite` replaces those two if they exist.
        """
        from trainshed.client.jobs.artifacts import download_artifacts

        target = Path(self.name if folder is None else folder)
        download_artifacts(self._connection, self.describe(), target, overwrite=overwrite)
        return target

    def _wait_once(self, deadline: float | None) -> bool:
        left_s = LONG_POLL_S if deadline is None else min(LONG_POLL_S, max(0.0, deadline - time.monotonic()))
        query = {"job": self.name, "timeout_s": f"{left_s:.3f}"}
        return bool(self._connection.own("GET", "/_trainshed/wait", query=query)["finished"])

    def _read_logs(
        self, hosts: Sequence[str], line: int, *, follow: bool, deadline: float | None = None
    ) -> Iterator[tuple[str, str]]:
        path = job_path(self.name, "log")
        return read_logs(self._connection, path, hosts, line, follow=follow, deadline=deadline)


def submit(connection: Connection, request: dict[str, Any], options: dict[str, Any]) -> Job:
    connection.sagemaker("CreateTrainingJob", request, options)
    resources = request["ResourceConfig"]
    count = sum(group["InstanceCount"] for group in resources.get("InstanceGroups", [resources]))
    return Job(request["TrainingJobName"], connection, [f"algo-{n + 1}" for n in range(count)])


def find_job(connection: Connection, name: str) -> tuple[Job, dict[str, Any]]:
    """The job and its description. `name` may be `last`, or the job's ARN."""
    name = name.rpartition("training-job/")[2]
    if not re.fullmatch(r"[a-zA-Z0-9-]+", name):
        raise TrainshedError(f"{name!r} is not a job's name.", "`trainshed ls` lists the jobs.")
    description = connection.own("GET", job_path(name))
    hosts = description["Trainshed"]["hosts"]
    return Job(description["TrainingJobName"], connection, hosts), description


def print_logs(
    job: Job,
    stream: TextIO,
    *,
    follow: bool,
    hosts: Sequence[str] = (),
    line: int = 0,
    deadline: float | None = None,
    after_print: Callable[[str], None] | None = None,
) -> None:
    hosts = hosts or job._hosts
    with LogPrinter(stream, label_hosts=len(hosts) > 1) as printer:
        for host, text in job._read_logs(hosts, line, follow=follow, deadline=deadline):
            printer.write(host, text)
            if after_print:
                after_print(text)


@contextmanager
def telling_news(job: Job) -> Iterator[None]:
    """Meanwhile, say on stderr what a silent job is waiting for. A quick job is never asked."""
    done, printing = threading.Event(), threading.Lock()

    def tell() -> None:
        told = None
        while not done.wait(NEWS_EVERY_S):
            with suppress(TrainshedError):  # The caller meets the same error, and reports it.
                news = job.describe()["Trainshed"].get("waiting_for")
                with printing, suppress(OSError):
                    if news and news != told and not done.is_set():
                        print(f"{job.name}: {one_line(news)}", file=sys.stderr, flush=True)
                told = news

    threading.Thread(target=tell, daemon=True).start()
    try:
        yield
    finally:
        with printing:
            done.set()


def job_path(name: str, *rest: str) -> str:
    return "/".join(("/_trainshed/jobs", name, *rest))


def diagnosis_of(description: dict[str, Any]) -> Diagnosis | None:
    found = description["Trainshed"].get("diagnosis")
    return msgspec.convert(found, Diagnosis) if found else None


def raise_if_failed(description: dict[str, Any]) -> None:
    if description["TrainingJobStatus"] == "Failed":
        reason = description.get("FailureReason", "")
        raise JobFailed(description["TrainingJobName"], reason, diagnosis_of(description))
    if description["SecondaryStatus"] in ("MaxRuntimeExceeded", "MaxWaitTimeExceeded"):
        reason = description["SecondaryStatusTransitions"][-1]["StatusMessage"]
        raise TimeLimitReached(description["TrainingJobName"], reason, diagnosis_of(description))

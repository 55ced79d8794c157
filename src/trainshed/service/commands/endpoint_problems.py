"""Says what is wrong with an endpoint: a failed deployment, replicas that crash, or failing requests.

`wire/api/diagnosis.py` serves the result. A replica is a job that runs one of the endpoint's model servers, so it
has a job's id and log. The live deployment is the one that answers the endpoint's requests now.
"""

import asyncio
import time
from dataclasses import dataclass

from trainshed.diagnosis.requests import (
    LogLines,
    diagnose_request,
    last_traceback,
    request_report,
    without_server_frames,
)
from trainshed.model.diagnosis import Diagnosis
from trainshed.model.inference.endpoints.records import Deployment, Endpoint, Replica
from trainshed.model.inference.endpoints.traffic import FailedInvocation
from trainshed.model.jobs.ending import Ending, EndingKind
from trainshed.protocol.endpoint_summary import EndpointProblem
from trainshed.protocol.sagemaker.common.job_details import plain
from trainshed.service.commands.endpoint_summaries import replica_reference
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.attempts.cause import sharpened, users_rules
from trainshed.store.logs.index import Logs
from trainshed.store.store import Store
from trainshed.system.home import Home

_HOST = "algo-1"  # A replica has one host, under whose name its log is stored.
_EXCERPT_BYTES = 256 << 10  # How much of a log is read, from one place in it.
_RECENT_S = 3600  # Older crashes are not reported.
# A server's output reaches the store a moment after its answer has reached the client.
_USUAL_LOG_DELAY_S = 0.4
_LONGEST_LOG_DELAY_S = 3
_LOOK_AGAIN_S = 0.1
_AROUND_A_REQUEST_S = 2  # The log is searched this far before and after a failed request.


@dataclass
class EndpointProblems:
    """Finds an endpoint's problems, and diagnoses each from its replica's log."""

    home: Home
    store: Store
    jobs: Jobs
    endpoints: Endpoints
    on_cluster: bool  # Whether replicas run on a Ray cluster.

    async def find(self, endpoint: Endpoint) -> list[EndpointProblem]:
        """Return the endpoint's problems, newest first. Those of a deployment that has been replaced are left out."""
        replicas = self.endpoints.replicas(endpoint.name)
        found = []
        if endpoint.failure_reason:
            found.append(self._failed_deployment(endpoint))
        if endpoint.live:
            found += await self._live_problems(endpoint, endpoint.live, replicas)
        return sorted(found, key=lambda problem: problem["at"], reverse=True)

    def _failed_deployment(self, endpoint: Endpoint) -> EndpointProblem:
        """Return the problem of an endpoint whose creation or latest update failed."""
        title = "The endpoint could not be created."
        if endpoint.live:
            title = "The latest update failed, so the endpoint serves what it served before."
        reason = endpoint.failure_reason or ""
        problem = self._failed_replica(title, endpoint.modified_at, endpoint.failed_job_id, reason)
        problem["is_of_deployment"] = True
        return problem

    def _failed_replica(self, title: str, at: float, job_id: str | None, reason: str) -> EndpointProblem:
        """Return the problem of a replica that has ended.

        It uses the diagnosis that was stored when the replica ended. If that found no cause, or the replica's job
        does not exist, `reason` is the summary.
        """
        diagnosis = Diagnosis(verdict="cause_absent", kind="unknown", summary=reason)
        if job_id is None or not self.store.jobs.exists(job_id):
            return _problem(title, at, diagnosis, traceback=None, job_id=None)
        stored = self.jobs.by_id(job_id).diagnosis
        traceback = None
        if stored and stored.verdict == "cause":
            diagnosis = stored
            # Show a traceback only if an exception ended the replica. Otherwise the log's last traceback belongs
            # to some earlier request.
            if stored.exception:
                first_line, text = self.store.logs.tail(job_id, _HOST, _EXCERPT_BYTES)
                # The store counts lines from 0, and `LogLines` counts from 1.
                traceback = last_traceback(LogLines(first_line + 1, _lines(text)))
        return _problem(title, at, diagnosis, traceback, job_id)

    async def _live_problems(
        self, endpoint: Endpoint, live: Deployment, replicas: list[Replica]
    ) -> list[EndpointProblem]:
        """Return the live deployment's latest crash and its latest failed request, if it has any."""
        # A replica has the generation number of the deployment that it belongs to.
        live_replicas = [each for each in replicas if each.generation == live.generation]
        # If a live replica made an update fail, as when capacity is added, `_failed_deployment` reports it.
        crash = self._latest_crash([each for each in live_replicas if each.job_id != endpoint.failed_job_id])
        failure = self._failure_to_explain(endpoint, live, live_replicas)
        problems = [crash] if crash else []
        if not failure:
            return problems
        model_has_answered = bool(failure.model_status)  # That is the HTTP status of the model's answer.
        if crash and not model_has_answered:
            return problems  # The crash explains the request, so that is no second problem.
        return [*problems, await self._failed_request(failure)]

    def _latest_crash(self, replicas: list[Replica]) -> EndpointProblem | None:
        """Return the problem of the replica that failed last, or None if none has failed recently."""
        since = time.time() - _RECENT_S
        failed = [each for each in replicas if each.failure and (each.ended_at or 0) > since]
        if not failed:
            return None
        last = max(failed, key=lambda each: each.ended_at or 0)
        title = "A replica has failed."
        if len(failed) > 1:
            title = f"{len(failed)} replicas have failed lately. This is the last."
        return self._failed_replica(title, last.ended_at or 0, last.job_id, last.failure or "")

    def _failure_to_explain(
        self, endpoint: Endpoint, live: Deployment, replicas: list[Replica]
    ) -> FailedInvocation | None:
        """Return the newest request that the live deployment has failed, or that was refused since it began."""
        job_ids = {replica.job_id for replica in replicas}
        for failure in self.endpoints.traffic.failures(endpoint.name):
            if failure.job_id in job_ids:
                return failure
            was_refused = failure.job_id is None  # It never reached a replica.
            if was_refused and failure.at > live.started_at:
                return failure
        return None

    async def _failed_request(self, failure: FailedInvocation) -> EndpointProblem:
        """Return the problem of a failed request, diagnosed from what its replica printed about it."""
        facts = f"{failure.content_type or 'no content type'}, {failure.size_bytes:,} bytes"
        title = f"A request ({facts}) got a {failure.code}."
        if failure.job_id is None:  # The request never reached a replica.
            refusal = Diagnosis(
                verdict="cause",
                kind="refused",
                summary=failure.message,
                retry_helps=failure.code != "ValidationError",
                sure=True,
            )
            return _problem(title, failure.at, refusal, traceback=None, job_id=None)
        report = await _report_of(self.store.logs, failure.job_id, failure)
        diagnosis = await self._cause_in_report(failure.job_id, report) if report else None
        if diagnosis is None:
            fix = "Its server printed no exception. Print the reason in the handler, where it gives that answer."
            diagnosis = Diagnosis(verdict="cause_absent", kind="unknown", summary=failure.message, fix=fix)
        return _problem(title, failure.at, diagnosis, report, failure.job_id)

    async def _cause_in_report(self, job_id: str, report: LogLines) -> Diagnosis | None:
        """Return the diagnosis of what a replica printed about a failed request, or None if that shows no cause."""
        # The start of the log has the warnings from loading the model, which explain a clash of versions.
        start_of_log = _lines(self.store.logs.read(job_id, _HOST, first_line=0, max_bytes=_EXCERPT_BYTES))
        found = await asyncio.to_thread(
            lambda: diagnose_request(report, start_of_log, users_rules(self.home))
        )
        if found.verdict != "cause":
            return None
        replica = self.jobs.by_id(job_id)
        log = "\n".join(report.lines).encode()
        # `sharpened` adds what the replica's code and settings tell. It is made for jobs that have ended, so the
        # request is presented as a failure of the script.
        as_if_ended = Ending(kind=EndingKind.SCRIPT_FAILED)
        return await sharpened(
            found, self.home, self.store, replica, as_if_ended, log, on_cluster=self.on_cluster
        )


async def _report_of(logs: Logs, job_id: str, failure: FailedInvocation) -> LogLines | None:
    """Return what the replica printed about a request, or None if it printed nothing.

    The log of a request that has only just failed may not be stored yet, so it is polled for a short while.
    """
    # For an older request, the delay is negative and the sleep returns at once.
    await asyncio.sleep(failure.at + _USUAL_LOG_DELAY_S - time.time())
    while True:
        report = request_report(
            _log_around(logs, job_id, failure.at),
            content_type=failure.content_type,
            size_bytes=failure.size_bytes,
            status=failure.model_status or 0,
        )
        if report or time.time() > failure.at + _LONGEST_LOG_DELAY_S:
            return report
        await asyncio.sleep(_LOOK_AGAIN_S)


def _log_around(logs: Logs, job_id: str, at: float) -> LogLines:
    """Return what a replica printed around a moment. If that is a lot, only the nearest part is kept."""
    streams = logs.streams_of(job_id)
    if not streams:
        return LogLines(first_line=1, lines=[])
    stream = streams[0]  # The log of the replica's one host.

    def offset_at(time_s: float) -> int:
        """Return how many bytes into the log a moment is. The log's times are in milliseconds."""
        return logs.offset_at(stream, int(1000 * time_s))

    before = offset_at(at - _AROUND_A_REQUEST_S)
    middle = offset_at(at)
    after = offset_at(at + _AROUND_A_REQUEST_S)
    low = max(before, middle - _EXCERPT_BYTES)
    high = min(after, middle + _EXCERPT_BYTES)
    # The store keeps a log in chunks of whole lines. Starting at a chunk gives the number of the first line.
    first_chunk = next(logs.chunks_between(stream, low, high, backward=False), None)
    if first_chunk is None:
        return LogLines(first_line=1, lines=[])
    text = logs.read(job_id, _HOST, first_line=first_chunk.first_line, max_bytes=high - first_chunk.start)
    return LogLines(first_line=first_chunk.first_line + 1, lines=_lines(text))


def _lines(text: bytes) -> list[str]:
    """Return the lines that end in a newline."""
    return text.decode(errors="replace").split("\n")[:-1]


def _problem(
    title: str, at: float, diagnosis: Diagnosis, traceback: LogLines | None, job_id: str | None
) -> EndpointProblem:
    return {
        "title": title,
        "is_of_deployment": False,
        "at": at,
        "diagnosis": plain(diagnosis),
        "traceback": without_server_frames(traceback.lines) if traceback else [],
        "replica": replica_reference(job_id) if job_id else None,
    }

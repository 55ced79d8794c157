"""The routes that describe a job, follow its log, and wait for it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import web
from msgspec import Struct

from trainshed.model.jobs.job import Status
from trainshed.service.commands.summaries import JobSummaries
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.process.waiters import Waiters
from trainshed.store.logs.index import Logs
from trainshed.wire.api.long_poll import MAX_WAIT_S, wait_for_news
from trainshed.wire.api.parameters import (
    Answer,
    Integer,
    Seconds,
    named_host,
    named_job,
    read_query,
)
from trainshed.wire.http.call import Call

_LOG_PAGE_BYTES = 1 << 20


class _LogQuery(Struct):
    line: Integer = 0  # From 0, or from the end if negative.
    wait_s: Seconds = 0


class _WaitQuery(Struct):
    cursor: Integer | None = None  # That of the client's last answer.
    logs: bool = False  # Whether a new line of a log counts as a change.
    timeout_s: Seconds = MAX_WAIT_S


@dataclass
class JobReadRoutes:
    """Describes a job, and waits for its log or its end."""

    waiters: Waiters
    ledger: Ledger
    jobs: Jobs
    logs: Logs
    job_summaries: JobSummaries

    async def details(self, call: Call) -> Answer:
        """Return what the commands and the console show of a job, in one shape for all kinds."""
        return self.job_summaries.details(named_job(self.jobs, call), call.key)

    async def describe(self, call: Call) -> Answer:
        """Return a job as its kind's Describe operation does, with our own facts under `Trainshed`."""
        return self.job_summaries.describe(named_job(self.jobs, call))

    async def log(self, call: Call) -> Answer:
        """Return a page of one host's log as it was written. It waits up to `wait_s` for a line, or for the job's end.

        One header gives the line to ask for next, and another says when no more lines will come.
        """
        job = named_job(self.jobs, call)
        asked = read_query(call, _LogQuery)
        host = named_host(call, job)
        line = asked.line
        if line < 0:
            line = max(self.logs.line_count(job.id, host) + line, 0)

        def has_news() -> bool:
            return job.id not in self.ledger.unfinished or self.logs.line_count(job.id, host) > line

        await wait_for_news(has_news, partial(self.waiters.next_change, [job.id]), asked.wait_s)
        lines = self.logs.read(job.id, host, line, _LOG_PAGE_BYTES)
        next_line = self.logs.line_after(job.id, host, line, lines)
        headers = {"X-Trainshed-Next-Line": str(next_line)}
        if job.id not in self.ledger.unfinished and next_line >= self.logs.line_count(job.id, host):
            headers["X-Trainshed-Finished"] = "1"
        return web.Response(body=lines, headers=headers)

    async def wait(self, call: Call) -> Answer:
        """Return once one of the jobs has ended, or, if a `cursor` is given, has changed since that answer.

        The answer has a new `cursor`. `finished` has the names of the jobs that have ended in any way. `completed` has
        the KIND/ID of those that have succeeded, which saves a client from asking for their status.
        """
        asked = read_query(call, _WaitQuery)
        job_ids = [self.jobs.find(name, call.key).id for name in call.request.query.getall("job", [])]

        def progress() -> dict[str, Any]:
            jobs = [self.ledger.get(job_id) for job_id in job_ids]
            lines = sum(map(self.logs.line_count, job_ids)) if asked.logs else 0
            finished = [job.name for job in jobs if job.status.is_final]
            completed = [f"{job.spec.kind.value}/{job.id}" for job in jobs if job.status is Status.COMPLETED]
            # Revisions and line counts only grow, so any change gives another sum.
            cursor = sum(job.revision for job in jobs) + lines
            return {"cursor": cursor, "finished": finished, "completed": completed}

        def has_news() -> bool:
            if any(job_id not in self.ledger.unfinished for job_id in job_ids):
                return True
            return asked.cursor is not None and asked.cursor != progress()["cursor"]

        await wait_for_news(has_news, partial(self.waiters.next_change, job_ids), asked.timeout_s)
        return progress()

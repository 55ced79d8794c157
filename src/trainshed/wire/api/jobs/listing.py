"""The route that lists jobs, for `trainshed ls` and the console."""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from trainshed.model.jobs.job import Job, Status
from trainshed.model.resources import JOB_KINDS
from trainshed.service.commands.summaries import JobSummaries
from trainshed.service.jobs.actions import Jobs
from trainshed.service.metrics.curves import for_json, latest_metrics
from trainshed.service.operations.table import OperationTable
from trainshed.store.records.listing import Query, count_by_status, list_page
from trainshed.store.store import Store
from trainshed.wire.api.parameters import (
    Answer,
    Count,
    job_kind,
    position_text,
    read_position,
    read_query,
)
from trainshed.wire.http.call import Call

_MAX_PAGE_JOBS = 100
_MAX_WORDS = 20
_OUTLINE_POINTS = 32  # In the rough curve of a metric that the list shows beside a job.
_HOUR_S = 3600
# The list shows one metric for each job. These patterns choose it, in order, and the last matches any name.
_MAIN_METRICS = [
    re.compile(pattern, re.IGNORECASE) for pattern in ("(val|test).*loss", "loss", "acc|auc|f1|score", "")
]


class _ListQuery(Struct):
    kind: str | None = None
    status: Status | None = None
    contains: str | None = None  # A part of the name, in its own case.
    q: str = ""  # Words that are all in the name, in any case.
    hours: Count = 0  # Only jobs that were created in so many past hours. 0 sets no limit.
    trials: bool = True  # Whether to list the jobs that controllers made.
    order: Literal["newest", "oldest"] = "newest"
    after: str | None = None  # The `next` of the page before.
    limit: Annotated[int, Meta(ge=1, le=_MAX_PAGE_JOBS)] = 25
    # "aws" gives the items of each kind's List operation. "overview" adds a metric, and the count of each status.
    view: Literal["summary", "aws", "overview"] = "summary"


@dataclass
class JobListRoutes:
    """Lists jobs, with as much about each as the query asks for."""

    store: Store
    jobs: Jobs
    operations: OperationTable
    job_summaries: JobSummaries

    async def list_jobs(self, call: Call) -> Answer:
        """Return a page of jobs, of all kinds or of one."""
        asked = read_query(call, _ListQuery)
        # The overview counts the jobs of each status, so it needs the query without the status too.
        of_any_status = Query(
            kind=job_kind(asked.kind) if asked.kind else None,
            name_contains=asked.contains,
            name_words=tuple(asked.q.split()[:_MAX_WORDS]),
            created_after=time.time() - _HOUR_S * asked.hours if asked.hours else None,
            without_children=not asked.trials,
            descending=asked.order == "newest",
        )
        query = replace(of_any_status, status=asked.status.value if asked.status else None)
        page = list_page(self.store.database, query, read_position(asked.after), asked.limit)
        answer: dict[str, Any] = {"now": time.time(), "next": position_text(page.resume_after)}
        if asked.view == "aws":
            answer["jobs"] = [self.operations.job_apis[ref.kind].summarize(ref.name) for ref in page.refs]
        elif asked.view == "summary":
            answer["jobs"] = [self.job_summaries.summarize(self.jobs.get(ref)) for ref in page.refs]
        else:
            jobs = [self.jobs.get(ref) for ref in page.refs]
            answer["jobs"] = [
                {**self.job_summaries.summarize(job), "metric": self._main_metric(job)} for job in jobs
            ]
            answer["counts"] = count_by_status(self.store.database, of_any_status)
            answer["kinds"] = [kind.value for kind in JOB_KINDS]
        return answer

    def _main_metric(self, job: Job) -> dict[str, Any] | None:
        """Return the name, the latest value and a rough curve of the metric that stands for the job."""
        latest = latest_metrics(self.store.metrics, job.id)
        name = _main_metric_name(latest)
        if name is None:
            return None
        point = latest[name]
        host = self.store.metrics.latest_host(job.id, point.name)
        outline = self.store.metrics.outline(job.id, host, point, _OUTLINE_POINTS)
        return {
            "name": name,
            "host": host if len(job.spec.hosts) > 1 else None,
            "value": for_json(point.value),
            "outline": [for_json(value) for value in outline],
        }


def _main_metric_name(names: Collection[str]) -> str | None:
    for pattern in _MAIN_METRICS:
        for name in names:
            if pattern.search(name):
                return name
    return None

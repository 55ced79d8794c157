"""Lists jobs. `trainshed ls` imports it, so it imports nothing heavy."""

from collections.abc import Mapping
from typing import Any

from trainshed.client.service.connection import Connection

_PAGE_JOBS = 100


def list_jobs(connection: Connection, filters: Mapping[str, str], limit: int | None) -> list[Any]:
    """Return the newest jobs, up to `limit`. `filters` are parameters of `GET /_trainshed/jobs`.

    Each item is a JobSummary, unless the filters ask for another `view`.
    """
    query: dict[str, Any] = {**filters, "limit": min(limit or _PAGE_JOBS, _PAGE_JOBS)}
    jobs: list[Any] = []
    while limit is None or len(jobs) < limit:
        page = connection.call_api("GET", "/_trainshed/jobs", query)
        jobs += page["jobs"]
        if page["next"] is None:
            break
        query["after"] = page["next"]
    return jobs[:limit]

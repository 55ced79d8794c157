"""Finds the endpoint that `trainshed why` is to explain. `serving/problems.py` prints its problems."""

from contextlib import suppress
from typing import Any

from trainshed.cli.why.job import fetch_explanation
from trainshed.client.jobs.job import find_job
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.serving.endpoint import endpoint_path
from trainshed.model.diagnosis import Comparison


def endpoint_meant(text: str) -> dict[str, Any] | None:
    """Return the problems of the endpoint with this name, or None if a job is meant.

    `deploy` names an endpoint after its job, so one name may stand for both. Then the job is meant only if it failed.
    """
    is_certain = text.startswith("endpoint/") or ":endpoint/" in text
    if not is_certain and (text == "last" or "/" in text or "_" in text):
        return None  # Only a job or an execution is named in these ways.
    connection = Connection.open()
    if is_certain:
        return connection.call_api("GET", endpoint_path(text, "problems"))
    with suppress(ServiceError):
        _, job_details = find_job(connection, text)
        if job_details["status"] == "failed":
            return None
    return connection.get_if_found(endpoint_path(text, "problems"))


def comparison_of_endpoint(endpoint: dict[str, Any]) -> Comparison | None:
    """Return what has changed since the endpoint last came up, if its newest problem is a replica that failed."""
    replica = endpoint["problems"][0]["replica"] if endpoint["problems"] else None
    if replica is None:
        return None
    job, _ = find_job(Connection.open(), replica)
    return fetch_explanation(job).comparison

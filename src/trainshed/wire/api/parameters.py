"""Reads what a call to one of our own routes gives: its job, its host, its query and its body."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web

from trainshed.model.errors import NotFound, TrainshedError
from trainshed.model.jobs.job import Job
from trainshed.model.resources import JOB_KINDS, Kind
from trainshed.service.jobs.actions import Jobs
from trainshed.store.records.listing import Position
from trainshed.wire.http.call import Call

Answer = Mapping[str, Any] | web.StreamResponse  # What a handler returns. A mapping is sent as JSON.
Shape = TypeVar("Shape")

# Types for the fields of queries and bodies. Up to this bound, a float holds every whole number exactly.
_LARGEST = 2**53
Integer = Annotated[int, msgspec.Meta(gt=-_LARGEST, lt=_LARGEST)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=_LARGEST)]
Seconds = Annotated[float, msgspec.Meta(gt=-_LARGEST, lt=_LARGEST)]


def named_job(jobs: Jobs, call: Call) -> Job:
    """Return the job that the path names. Raises NotFound."""
    return jobs.find(call.name, call.key)


def job_kind(word: str) -> Kind:
    """Return the kind of job that a query names. Raises TrainshedError."""
    kinds = {kind.value: kind for kind in JOB_KINDS}
    if word not in kinds:
        raise TrainshedError(f"{word!r} is not a kind of job.", f"Choose one of: {', '.join(kinds)}.")
    return kinds[word]


def named_host(call: Call, job: Job) -> str:
    """Return the host that the query names, or else the job's first. Raises NotFound."""
    host = call.request.query.get("host") or job.spec.hosts[0]
    if host not in job.spec.hosts:
        raise NotFound(f"The job has no host {host!r}.", f"Its hosts: {', '.join(job.spec.hosts)}.")
    return host


def read_query(call: Call, shape: type[Shape]) -> Shape:
    """Return the query's parameters as a struct. An empty one counts as not given."""
    given = {name: value for name, value in call.request.query.items() if value}
    try:
        return msgspec.convert(given, shape, strict=False)  # This turns texts into numbers and booleans.
    except msgspec.ValidationError as error:
        raise TrainshedError(f"The request's parameters are not valid: {error}.") from None


def read_body(call: Call, shape: type[Shape]) -> Shape:
    """Return the JSON body as a struct. No body counts as an empty object."""
    try:
        return msgspec.json.decode(call.body or b"{}", type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TrainshedError(f"The request's body is not valid: {error}.") from None


def read_position(text: str | None) -> Position | None:
    """Return where a page of a listing starts, from the `next` of the page before."""
    try:
        return msgspec.json.decode(text, type=Position) if text else None
    except (msgspec.DecodeError, RecursionError):
        raise TrainshedError("The link's page is not valid.", "Go back to the start of the list.") from None


def position_text(position: Position | None) -> str | None:
    """Return the `next` of a page, which `read_position` reads."""
    return msgspec.json.encode(position).decode() if position else None

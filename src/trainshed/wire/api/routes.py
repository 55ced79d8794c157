"""The table of our own routes, under /_trainshed/. Signed requests and the console's pages both come here.

A key of `ROUTES` is a method and a path. NAME stands for any one part, which the handler gets as `call.name`.
"""

import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

import msgspec
from aiohttp import web

from trainshed.model.errors import NotFound
from trainshed.service.access import Access
from trainshed.wire.api import (
    buckets,
    endpoint_wait,
    endpoints,
    experiments,
    keys,
    pipelines,
    prometheus,
    registry,
    service,
    tunings,
)
from trainshed.wire.api.jobs import actions, artifacts, curves, diagnosis, log_rows, reading, results
from trainshed.wire.api.parameters import Answer
from trainshed.wire.http import sessions
from trainshed.wire.http.call import Call, Route

Handler = Callable[[Call], Awaitable[Answer]]


class ApiRoute(NamedTuple):
    """A row of the table of routes."""

    access: Access
    handler: Handler
    # Whether a signed-in browser may call it too, as far as its key may. Others may see or use that browser, so
    # such a route must show no environment variable or secret, run no new code, and not be of `Access.OWNER`.
    browser: bool = False


ROUTES = {
    "GET jobs": ApiRoute(Access.READ, reading.list_jobs, browser=True),
    "GET jobs/NAME": ApiRoute(Access.ANY_KEY, reading.describe),
    "GET jobs/NAME/details": ApiRoute(Access.ANY_KEY, reading.details, browser=True),
    "GET wait": ApiRoute(Access.ANY_KEY, reading.wait),
    # Logs and metrics.
    "GET jobs/NAME/log": ApiRoute(Access.ANY_KEY, reading.log),
    "GET jobs/NAME/log-rows": ApiRoute(Access.READ, log_rows.read, browser=True),
    "GET jobs/NAME/log-search": ApiRoute(Access.READ, log_rows.search, browser=True),
    "GET jobs/NAME/log-file": ApiRoute(Access.READ, log_rows.download, browser=True),
    "GET jobs/NAME/metrics": ApiRoute(Access.READ, curves.points),
    "GET jobs/NAME/curves": ApiRoute(Access.READ, curves.curves, browser=True),
    "GET jobs/NAME/why": ApiRoute(Access.READ, diagnosis.explain_job, browser=True),
    "POST diagnose": ApiRoute(Access.READ, diagnosis.diagnose_body, browser=True),
    # What jobs leave behind.
    "GET jobs/NAME/results": ApiRoute(Access.READ, results.list_results),
    "GET jobs/NAME/checkpoints": ApiRoute(Access.ANY_KEY, results.list_checkpoints),
    "GET jobs/NAME/artifacts": ApiRoute(Access.READ, artifacts.list_files, browser=True),
    "GET jobs/NAME/artifact": ApiRoute(Access.READ, artifacts.download, browser=True),
    # Acting on jobs.
    "POST plan": ApiRoute(Access.READ, actions.plan),
    "POST jobs/NAME/rerun": ApiRoute(Access.WRITE, actions.rerun_with_changes),
    "POST jobs/NAME/repeat": ApiRoute(Access.WRITE, actions.rerun_unchanged, browser=True),
    "POST jobs/NAME/stop": ApiRoute(Access.WRITE, actions.stop, browser=True),
    "DELETE jobs/NAME": ApiRoute(Access.WRITE, actions.delete),
    "POST jobs/NAME/inject": ApiRoute(Access.WRITE, actions.inject),
    "POST jobs/NAME/stacks": ApiRoute(Access.WRITE, actions.dump_stacks),
    "POST jobs/NAME/shell": ApiRoute(Access.OWNER, actions.shell),
    "GET jobs/NAME/breakpoints": ApiRoute(Access.OWNER, actions.breakpoints),
    # Tuning jobs.
    "GET tuning": ApiRoute(Access.READ, tunings.describe),
    "GET tunings": ApiRoute(Access.READ, tunings.list_tunings, browser=True),
    "GET tunings/NAME/details": ApiRoute(Access.READ, tunings.details, browser=True),
    "POST tunings/NAME/stop": ApiRoute(Access.WRITE, tunings.stop, browser=True),
    # Endpoints.
    "GET endpoint": ApiRoute(Access.ANY_KEY, endpoint_wait.describe),
    "GET endpoints": ApiRoute(Access.READ, endpoints.list_endpoints, browser=True),
    "GET endpoints/NAME/details": ApiRoute(Access.READ, endpoints.details, browser=True),
    "GET endpoints/NAME/problems": ApiRoute(Access.READ, endpoints.problems, browser=True),
    "POST endpoints/NAME/send-text": ApiRoute(Access.WRITE, endpoints.send_text, browser=True),
    "GET endpoints/NAME/origin": ApiRoute(Access.READ, registry.endpoint_origin, browser=True),
    # The model registry.
    "GET models": ApiRoute(Access.READ, registry.list_models, browser=True),
    "GET models/NAME": ApiRoute(Access.READ, registry.describe, browser=True),
    "POST models/NAME/approval": ApiRoute(Access.WRITE, registry.decide, browser=True),
    # Pipelines.
    "GET pipelines": ApiRoute(Access.READ, pipelines.list_pipelines, browser=True),
    "GET pipelines/NAME/details": ApiRoute(Access.READ, pipelines.pipeline_details, browser=True),
    "GET executions/NAME/details": ApiRoute(Access.ANY_KEY, pipelines.execution_details, browser=True),
    "POST executions/NAME/stop": ApiRoute(Access.WRITE, pipelines.stop, browser=True),
    "POST executions/NAME/rerun": ApiRoute(Access.WRITE, pipelines.rerun),
    # Experiments.
    "GET experiments": ApiRoute(Access.READ, experiments.list_experiments, browser=True),
    "GET experiments/NAME/runs": ApiRoute(Access.READ, experiments.list_runs, browser=True),
    "GET runs/NAME/details": ApiRoute(Access.READ, experiments.run_details, browser=True),
    "GET runs/NAME/file": ApiRoute(Access.READ, experiments.download, browser=True),
    # Buckets.
    "GET objects": ApiRoute(Access.ANY_KEY, buckets.list_objects),
    "GET buckets": ApiRoute(Access.READ, buckets.list_buckets),
    "PUT link": ApiRoute(Access.OWNER, buckets.link_bucket),
    "DELETE link": ApiRoute(Access.OWNER, buckets.unlink_bucket),
    # Keys.
    "GET keys": ApiRoute(Access.OWNER, keys.list_keys),
    "POST keys": ApiRoute(Access.OWNER, keys.create),
    "DELETE keys": ApiRoute(Access.OWNER, keys.revoke),
    "POST console-link": ApiRoute(Access.READ, sessions.give_ticket),
    "GET scrape-token": ApiRoute(Access.OWNER, prometheus.give_token),
    # The service.
    "GET status": ApiRoute(Access.READ, service.status),
    "GET machine": ApiRoute(Access.READ, service.machine, browser=True),
    "GET region": ApiRoute(Access.READ, service.region),
    "GET metrics": ApiRoute(Access.READ, prometheus.answer_signed),
    "POST gc": ApiRoute(Access.OWNER, service.collect),
    "POST shutdown": ApiRoute(Access.OWNER, service.shutdown),
}


def route(call: Call) -> Route:
    """Return the route of a signed request. Raises NotFound."""
    found = find_route(call.request.method, path_parts(call.request, "/_trainshed/"), for_browser=False)
    if found is None:
        raise NotFound(f"There is no route {call.request.path}.", "Is the service older than this client?")
    return found


def path_parts(request: web.Request, prefix: str) -> list[str]:
    """Return the parts of the path that follow a prefix. A part may hold a slash that was sent encoded."""
    return [unquote(part) for part in request.rel_url.raw_path.split("/")[prefix.count("/") :]]


def find_route(method: str, parts: Sequence[str], *, for_browser: bool) -> Route | None:
    """Return the route for a path, or None if there is none for this sort of caller."""
    # `pattern` is the path as `ROUTES` spells it. `operation` is the route's name in the setting job_key_allows.
    match parts:
        case [collection]:
            name, pattern, operation = "", collection, collection
        case [collection, name]:
            pattern, operation = f"{collection}/NAME", collection
        case [collection, name, verb]:
            pattern, operation = f"{collection}/NAME/{verb}", verb
        case _:
            return None
    row = ROUTES.get(f"{method} {pattern}")
    if row is None or (for_browser and not row.browser):
        return None
    if method == "DELETE" and name:
        operation = "delete"  # So that the setting job_key_allows can tell deleting a job from reading it.
    return Route(operation, row.access, partial(_respond, row.handler, name))


async def _respond(handler: Handler, name: str, call: Call) -> web.StreamResponse:
    answer = await handler(msgspec.structs.replace(call, name=name))
    if isinstance(answer, web.StreamResponse):
        return answer
    body = json.dumps(answer, default=msgspec.to_builtins).encode()
    return web.Response(body=body, content_type="application/json")

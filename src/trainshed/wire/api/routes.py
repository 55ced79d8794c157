"""The table of our own routes, under /_trainshed/. Signed requests and the console's pages both come here.

A key of the table is a method and a path. NAME stands for any one part, which the handler gets as `call.name`.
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
from trainshed.wire.api.handlers import Handlers
from trainshed.wire.api.parameters import Answer
from trainshed.wire.http.call import Call, Route

Handler = Callable[[Call], Awaitable[Answer]]


class ApiRoute(NamedTuple):
    """A row of the table of routes."""

    access: Access  # Which keys may call it.
    handler: Handler
    # Whether the console may call it too. `access` then applies to the key with which the browser signed in.
    # Other people may see or use that browser, so such a route must show no environment variable or secret,
    # run no new code, and not be of `Access.OWNER`.
    browser: bool = False


def route_table(handlers: Handlers) -> dict[str, ApiRoute]:
    """Return every route, by its method and its path."""
    return {
        "GET jobs": ApiRoute(Access.READ, handlers.job_list.list_jobs, browser=True),
        "GET jobs/NAME": ApiRoute(Access.ANY_KEY, handlers.job_reading.describe),
        "GET jobs/NAME/details": ApiRoute(Access.ANY_KEY, handlers.job_reading.details, browser=True),
        "GET wait": ApiRoute(Access.ANY_KEY, handlers.job_reading.wait),
        # Logs and metrics.
        "GET jobs/NAME/log": ApiRoute(Access.ANY_KEY, handlers.job_reading.log),
        "GET jobs/NAME/log-rows": ApiRoute(Access.READ, handlers.log_rows.read, browser=True),
        "GET jobs/NAME/log-search": ApiRoute(Access.READ, handlers.log_rows.search, browser=True),
        "GET jobs/NAME/log-file": ApiRoute(Access.READ, handlers.log_rows.download, browser=True),
        "GET jobs/NAME/metrics": ApiRoute(Access.READ, handlers.curves.points),
        "GET jobs/NAME/curves": ApiRoute(Access.READ, handlers.curves.curves, browser=True),
        "GET jobs/NAME/why": ApiRoute(Access.READ, handlers.diagnosis.explain_job, browser=True),
        "POST diagnose": ApiRoute(Access.READ, handlers.diagnosis.diagnose_body, browser=True),
        # What jobs leave behind.
        "GET jobs/NAME/results": ApiRoute(Access.READ, handlers.results.list_results),
        "GET jobs/NAME/checkpoints": ApiRoute(Access.ANY_KEY, handlers.results.list_checkpoints),
        "GET jobs/NAME/artifacts": ApiRoute(Access.READ, handlers.artifacts.list_files, browser=True),
        "GET jobs/NAME/artifact": ApiRoute(Access.READ, handlers.artifacts.download, browser=True),
        # Acting on jobs.
        "POST plan": ApiRoute(Access.READ, handlers.job_actions.plan),
        "POST jobs/NAME/rerun": ApiRoute(Access.WRITE, handlers.job_actions.rerun_with_changes),
        "POST jobs/NAME/repeat": ApiRoute(Access.WRITE, handlers.job_actions.rerun_unchanged, browser=True),
        "POST jobs/NAME/stop": ApiRoute(Access.WRITE, handlers.job_actions.stop, browser=True),
        "DELETE jobs/NAME": ApiRoute(Access.WRITE, handlers.job_actions.delete),
        "POST jobs/NAME/inject": ApiRoute(Access.WRITE, handlers.job_actions.inject),
        "POST jobs/NAME/stacks": ApiRoute(Access.WRITE, handlers.job_actions.dump_stacks),
        "POST jobs/NAME/shell": ApiRoute(Access.OWNER, handlers.job_actions.shell),
        "GET jobs/NAME/breakpoints": ApiRoute(Access.OWNER, handlers.job_actions.breakpoints),
        # Tuning jobs.
        "GET tuning": ApiRoute(Access.READ, handlers.tunings.describe),
        "GET tunings": ApiRoute(Access.READ, handlers.tunings.list_tunings, browser=True),
        "GET tunings/NAME/details": ApiRoute(Access.READ, handlers.tunings.details, browser=True),
        "POST tunings/NAME/stop": ApiRoute(Access.WRITE, handlers.tunings.stop, browser=True),
        # Endpoints.
        "GET endpoint": ApiRoute(Access.ANY_KEY, handlers.endpoint_wait.describe),
        "GET endpoints": ApiRoute(Access.READ, handlers.endpoints.list_endpoints, browser=True),
        "GET endpoints/NAME/details": ApiRoute(Access.READ, handlers.endpoints.details, browser=True),
        "GET endpoints/NAME/problems": ApiRoute(
            Access.READ, handlers.diagnosis.explain_endpoint, browser=True
        ),
        "POST endpoints/NAME/send-text": ApiRoute(Access.WRITE, handlers.endpoints.send_text, browser=True),
        "GET endpoints/NAME/origin": ApiRoute(Access.READ, handlers.registry.endpoint_origin, browser=True),
        # The model registry.
        "GET models": ApiRoute(Access.READ, handlers.registry.list_models, browser=True),
        "GET models/NAME": ApiRoute(Access.READ, handlers.registry.describe, browser=True),
        "POST models/NAME/approval": ApiRoute(Access.WRITE, handlers.registry.decide, browser=True),
        # Pipelines.
        "GET pipelines": ApiRoute(Access.READ, handlers.pipelines.list_pipelines, browser=True),
        "GET pipelines/NAME/details": ApiRoute(
            Access.READ, handlers.pipelines.pipeline_details, browser=True
        ),
        "GET executions/NAME/details": ApiRoute(
            Access.ANY_KEY, handlers.pipelines.execution_details, browser=True
        ),
        "POST executions/NAME/stop": ApiRoute(Access.WRITE, handlers.pipelines.stop, browser=True),
        "POST executions/NAME/rerun": ApiRoute(Access.WRITE, handlers.pipelines.rerun),
        # Experiments.
        "GET experiments": ApiRoute(Access.READ, handlers.experiments.list_experiments, browser=True),
        "GET experiments/NAME/runs": ApiRoute(Access.READ, handlers.experiments.list_runs, browser=True),
        "GET runs/NAME/details": ApiRoute(Access.READ, handlers.experiments.run_details, browser=True),
        "GET runs/NAME/file": ApiRoute(Access.READ, handlers.experiments.download, browser=True),
        # Buckets.
        "GET objects": ApiRoute(Access.ANY_KEY, handlers.buckets.list_objects),
        "GET buckets": ApiRoute(Access.READ, handlers.buckets.list_buckets),
        "PUT link": ApiRoute(Access.OWNER, handlers.buckets.link_bucket),
        "DELETE link": ApiRoute(Access.OWNER, handlers.buckets.unlink_bucket),
        # Keys.
        "GET keys": ApiRoute(Access.OWNER, handlers.keys.list_keys),
        "POST keys": ApiRoute(Access.OWNER, handlers.keys.create),
        "DELETE keys": ApiRoute(Access.OWNER, handlers.keys.revoke),
        "POST console-link": ApiRoute(Access.READ, handlers.sessions.give_ticket),
        "GET scrape-token": ApiRoute(Access.OWNER, handlers.prometheus.give_token),
        # The service.
        "GET status": ApiRoute(Access.READ, handlers.status.status),
        "GET machine": ApiRoute(Access.READ, handlers.status.machine_use, browser=True),
        "GET region": ApiRoute(Access.READ, handlers.status.region),
        "GET metrics": ApiRoute(Access.READ, handlers.prometheus.answer_signed),
        "POST gc": ApiRoute(Access.OWNER, handlers.status.collect),
        "POST shutdown": ApiRoute(Access.OWNER, handlers.shutdown.shutdown),
    }


class OwnApi:
    """Finds the route that a request takes."""

    def __init__(self, handlers: Handlers) -> None:
        self.routes = route_table(handlers)

    def route(self, call: Call) -> Route:
        """Return the route of a signed request. Raises NotFound."""
        found = self.find_route(
            call.request.method, path_parts(call.request, "/_trainshed/"), for_browser=False
        )
        if found is None:
            raise NotFound(
                f"There is no route {call.request.path}.", "Is the service older than this client?"
            )
        return found

    def find_route(self, method: str, parts: Sequence[str], *, for_browser: bool) -> Route | None:
        """Return the route for a path, or None if there is none for this sort of caller.

        For the parts of `jobs/my-job/log`, the table's pattern is `jobs/NAME/log` and the operation is `log`.
        The setting `job_key_allows` uses that operation's name to open the route to the keys of running jobs.
        """
        match parts:
            case [collection]:
                name = ""
                pattern = collection
                operation = collection
            case [collection, name]:
                pattern = f"{collection}/NAME"
                operation = collection
            case [collection, name, verb]:
                pattern = f"{collection}/NAME/{verb}"
                operation = verb
            case _:
                return None
        row = self.routes.get(f"{method} {pattern}")
        if row is None or (for_browser and not row.browser):
            return None
        if method == "DELETE" and name:
            # Otherwise, allowing the operation `jobs` would allow deleting a job as well as reading it.
            operation = "delete"
        return Route(operation, row.access, partial(_respond, row.handler, name))


def path_parts(request: web.Request, prefix: str) -> list[str]:
    """Return the parts of the path that follow a prefix. A part may hold a slash that was sent encoded.

    With the prefix `/_trainshed/`, the path `/_trainshed/jobs/training%2Flast` gives `["jobs", "training/last"]`.
    """
    return [unquote(part) for part in request.rel_url.raw_path.split("/")[prefix.count("/") :]]


async def _respond(handler: Handler, name: str, call: Call) -> web.StreamResponse:
    answer = await handler(msgspec.structs.replace(call, name=name))
    if isinstance(answer, web.StreamResponse):
        return answer
    body = json.dumps(answer, default=msgspec.to_builtins).encode()
    return web.Response(body=body, content_type="application/json")

"""The health check of a model's servers, which `host.py` runs: GET /ping must answer 200.

`wait_until_ready` pings from the start until each server has passed once. For a replica, `watch_health` then pings for
as long as it runs. A few failed pings make the replica unhealthy, so that the service sends it no requests. One passed
ping makes it healthy again, and failing for too long ends the attempt.
"""

import threading
import time
from collections.abc import Sequence

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.inference.client import NO_ANSWER, describe_silence, request
from trainshed.agent.inference.server import ContainerServer
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import ServerReady, ServerUnhealthy

_STARTUP_PING_TIMEOUT_S = 2
# During start-up, the pause between pings is this share of the time that has passed, within the two bounds below.
# So a quick start is seen at once, and a slow one is not flooded with pings.
_PAUSE_SHARE = 0.01
_MIN_PAUSE_S = 0.005
_MAX_PAUSE_S = 1

# After start-up, "the limit" is how long the servers may fail their pings before the attempt ends.
_PINGS_PER_LIMIT = 10
_MAX_INTERVAL_S = 5
_FAILURES_TO_BE_UNHEALTHY = 3
# A ping to a healthy server waits for this share of the limit, since it may be queued behind a slow request.
_HEALTHY_TIMEOUT_SHARE = 2 / 3


def wait_until_ready(servers: Sequence[ContainerServer], timeout_s: float, stopped: threading.Event) -> None:
    """Return once every server has passed a ping, or `stopped` is set. Raises AttemptFailed at the timeout."""
    started_at = time.monotonic()
    for server in servers:
        while problem := _ping(server, _STARTUP_PING_TIMEOUT_S):
            age_s = time.monotonic() - started_at
            if age_s > timeout_s:
                raise AttemptFailed(
                    f"The {server.hostname} container did not pass the ping health check in {timeout_s:g} s:"
                    f" at the end it {problem}.",
                    kind=EndingKind.SCRIPT_FAILED,
                )
            pause_s = min(max(_PAUSE_SHARE * age_s, _MIN_PAUSE_S), _MAX_PAUSE_S)
            if stopped.wait(pause_s):
                return


def watch_health(
    servers: Sequence[ContainerServer],
    ready: ServerReady,
    limit_s: float,
    reporter: Reporter,
    stopped: threading.Event,
) -> None:
    """Report each change of the servers' health until `stopped` is set.

    `ready` is the event that announced the servers, and it is sent again when they recover. Raises AttemptFailed once
    they have passed no ping for `limit_s`.
    """
    passed_at = time.monotonic()
    failures = 0
    is_healthy = True
    while not stopped.wait(min(limit_s / _PINGS_PER_LIMIT, _MAX_INTERVAL_S)):
        timeout_s = limit_s * _HEALTHY_TIMEOUT_SHARE if is_healthy else limit_s / _PINGS_PER_LIMIT
        problem = _first_problem(servers, timeout_s)
        if stopped.is_set():
            return
        if not problem:
            if not is_healthy:
                reporter.say("The server passes its health check again.")
                reporter.emit(ready)
            passed_at = time.monotonic()
            failures = 0
            is_healthy = True
            continue
        failures += 1
        failing_s = time.monotonic() - passed_at
        # Time also passes while the machine is suspended, so time alone does not end a healthy replica.
        if failing_s > limit_s and not is_healthy:
            raise AttemptFailed(
                f"{problem} It has not passed the ping health check for {limit_s:g} s.",
                kind=EndingKind.SCRIPT_FAILED,
            )
        # A few quick failures make the replica unhealthy, and so does failing for as long as one ping may take.
        if is_healthy and (failures >= _FAILURES_TO_BE_UNHEALTHY or failing_s > timeout_s):
            is_healthy = False
            reporter.say(f"{problem} It gets no requests until it passes a ping.")
            reporter.emit(ServerUnhealthy())


def _first_problem(servers: Sequence[ContainerServer], timeout_s: float) -> str:
    """Ping the servers, and return a sentence about the first that fails, or an empty text."""
    for server in servers:
        if problem := _ping(server, timeout_s):
            return f"The {server.hostname} container {problem}."
    return ""


def _ping(server: ContainerServer, timeout_s: float) -> str:
    """Return what the server did in place of passing a ping, or an empty text."""
    try:
        with request(server.connect, "GET", "/ping", timeout_s=timeout_s) as response:
            return "" if response.status == 200 else f"answered /ping with {response.status}"
    except NO_ANSWER as error:
        return describe_silence(error, timeout_s)

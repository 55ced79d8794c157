"""The shim's own calls to the service: waiting for jobs, and starting it when it is down."""

from __future__ import annotations

import http.client
import json
import os
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from . import settings
from .kinds import KindRow

NO_CURSOR = -1  # No job has this cursor, so a wait that starts from it is answered at once.
ANSWER_TIMEOUT_S = 60  # How much longer than its wait a long poll may take.
START_TIMEOUT_S = 120
RESTART_TIMEOUT_S = 60
NO_ANSWER = (OSError, ValueError, http.client.HTTPException)  # All that `long_poll` raises.
_starting = threading.Lock()


class JobChange(NamedTuple):
    """The answer to a wait for jobs."""

    cursor: int  # A number that changes when one of the jobs does.
    finished: bool  # Whether any of them has ended.


def wait_for_change(jobs: Sequence[str], cursor: int, timeout_s: float, *, logs: bool) -> JobChange | None:
    """Wait until one of the jobs changes or has ended, or the time is up. Return None if the service cannot say.

    `jobs` are references such as "training/NAME", and `cursor` comes from the last answer. With
    `logs`, new output counts as a change too.
    """
    query = [*(("job", job) for job in jobs), ("cursor", str(cursor)), ("timeout_s", f"{timeout_s:.3f}")]
    if logs:
        query.append(("logs", "1"))
    try:
        answer = long_poll("/_trainshed/wait", query, timeout_s)
        return JobChange(answer["cursor"], bool(answer["finished"]))
    except (urllib.error.HTTPError, ValueError):
        return None
    except (OSError, http.client.HTTPException):
        # The service is down. If it starts, the answer is "no change", so that the caller asks again.
        return JobChange(cursor, finished=False) if start_if_down() else None


def describe(kind: KindRow, name: str, wait_s: float) -> Any:
    """Describe a resource that is not a job, after waiting up to `wait_s` for its end.

    Return None if there is no such resource, or no answer.
    """
    assert kind.wait_route
    try:
        return long_poll(kind.wait_route, {"name": name, "wait_s": wait_s}, wait_s)
    except NO_ANSWER:
        return None


def long_poll(route: str, query: Any, wait_s: float) -> Any:
    """Return the JSON from one of our own routes, which the `query` allows to wait up to `wait_s` for news."""
    return json.loads(_get(f"{route}?{urlencode(query, quote_via=quote)}", wait_s + ANSWER_TIMEOUT_S))


def start_if_down() -> bool:
    """Start the service if it is down. Return False if we may not start it, or it would not start."""
    command = settings.current().start_command
    if command is None:
        return False
    with _starting:
        try:
            started = subprocess.run(
                command,
                env=settings.original_variables(os.environ),
                cwd=os.sep,  # `python -m` would import from the user's current folder.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                timeout=START_TIMEOUT_S,
            )
        except (OSError, subprocess.TimeoutExpired):
            return False
    return started.returncode == 0


def get_across_restarts(path: str) -> bytes:
    """Return the body from one of our own routes, and try again while the service restarts."""
    deadline = time.monotonic() + RESTART_TIMEOUT_S
    while True:
        try:
            return _get(path, RESTART_TIMEOUT_S)
        except urllib.error.HTTPError:
            raise
        except (OSError, http.client.HTTPException):
            if time.monotonic() > deadline:
                raise
            if not start_if_down():
                time.sleep(1)


def _get(path: str, timeout_s: float) -> bytes:
    """Return the body of a signed GET of one of our own routes."""
    # The shim may count on botocore here, since only a program that uses botocore has a job to wait for.
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    shim = settings.current()
    request = AWSRequest("GET", shim.endpoint + path)
    SigV4Auth(Credentials(shim.access_key_id, shim.secret), "trainshed", shim.region).add_auth(request)
    # Built by hand: the stock opener would use the user's proxy, and load all certificates for plain HTTP.
    opener = urllib.request.OpenerDirector()
    secure = shim.endpoint.startswith("https:")
    if secure:
        trusted = ssl.create_default_context(cafile=os.environ.get("AWS_CA_BUNDLE") or None)
        opener.add_handler(urllib.request.HTTPSHandler(context=trusted))
    else:
        opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPErrorProcessor())
    opener.add_handler(urllib.request.HTTPDefaultErrorHandler())
    signed = urllib.request.Request(request.url, headers=dict(request.headers))
    with opener.open(signed, timeout=timeout_s) as response:
        return bytes(response.read())

"""Posts one request of a transform job to the model's /invocations, with retries.

`feeder.py`, which sends the job's input files to the model, calls it.
"""

import json
import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from gzip import BadGzipFile
from http import HTTPStatus
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from trainshed.agent.inference.client import NO_ANSWER, describe_silence, request
from trainshed.agent.inference.server import ContainerServer
from trainshed.model.errors import TrainshedError, is_disk_full
from trainshed.model.inference.transform.settings import MB, BatchSettings

# Opens a request's body. It is called for each try, since a try uses up a body that is a file.
OpenBody = Callable[[], AbstractContextManager[bytes | IO[bytes]]]
_MAX_ANSWER_BYTES_IN_MEMORY = 8 * MB
_MAX_SHOWN_BYTES = 120
_PARAMETERS_TIMEOUT_S = 10
_FIRST_PAUSE_S = 0.1


class InvocationFailed(TrainshedError):
    """A container gave no good answer. `status` is None if it gave none at all."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_worth_retrying(self) -> bool:
        """Whether the same request might succeed another time."""
        return self.status is None or self.status >= 500 or self.status == HTTPStatus.TOO_MANY_REQUESTS


class Invoker:
    """Sends a request through all of a model's containers, in order."""

    def __init__(
        self,
        servers: Sequence[ContainerServer],
        settings: BatchSettings,
        scratch: Path,
        stopped: threading.Event,
    ) -> None:
        self._servers = servers
        self._settings = settings
        self._scratch = scratch
        self._stopped = stopped

    def execution_parameters(self) -> object:
        """Return the JSON with which the first container suggests batch sizes, or None if it has no such route."""
        connect = self._servers[0].connect
        try:
            with request(
                connect, "GET", "/execution-parameters", timeout_s=_PARAMETERS_TIMEOUT_S
            ) as response:
                return json.loads(response.read(MB)) if response.status == HTTPStatus.OK else None
        except (*NO_ANSWER, ValueError):
            return None

    def invoke(self, open_body: OpenBody) -> IO[bytes]:
        """Return the answer, after as many retries as the job allows. Raises InvocationFailed."""
        retries = 0
        while True:
            try:
                with open_body() as body:
                    return self.invoke_once(body)
            except InvocationFailed as error:
                is_last_try = retries == self._settings.max_retries or not error.is_worth_retrying
                pause_s = _FIRST_PAUSE_S * 2**retries
                if is_last_try or self._stopped.wait(pause_s):
                    raise
            retries += 1

    def invoke_once(self, body: bytes | IO[bytes]) -> IO[bytes]:
        """Return the last container's answer, for the caller to close. Raises InvocationFailed."""
        content_type = self._settings.content_type
        for server in self._servers[:-1]:
            # Each answer is the next container's request. Only the last container gets the job's Accept.
            answer, content_type = self._post(server, body, content_type, accept=None)
            with answer:
                body = answer.read()
        answer, _ = self._post(self._servers[-1], body, content_type, self._settings.accept)
        return answer

    def _post(
        self, server: ContainerServer, body: bytes | IO[bytes], content_type: str | None, accept: str | None
    ) -> tuple[IO[bytes], str | None]:
        """Return one container's answer, and its content type."""
        timeout_s = self._settings.timeout_s
        headers = {
            name: value for name, value in (("Content-Type", content_type), ("Accept", accept)) if value
        }
        subject = "The model" if len(self._servers) == 1 else f"The {server.hostname} container"
        sending = request(  # Nothing is sent until the `with` below.
            server.connect, "POST", "/invocations", timeout_s=timeout_s, body=body, headers=headers
        )
        try:
            with sending as response, ExitStack() as close_on_error:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:  # Any status from 300 on is a failure.
                    words = _excerpt(response.read(_MAX_SHOWN_BYTES))
                    raise InvocationFailed(f"{subject} answered {response.status}{words}.", response.status)
                answer = close_on_error.enter_context(
                    SpooledTemporaryFile(_MAX_ANSWER_BYTES_IN_MEMORY, dir=str(self._scratch))
                )
                shutil.copyfileobj(response, answer, MB)
                # `length` counts the bytes that were announced and never came. http.client does not raise for
                # those when a response is read in pieces.
                if response.length:
                    raise ConnectionResetError
                answer.seek(0)
                close_on_error.pop_all()
                return answer, response.getheader("Content-Type")
        except NO_ANSWER as error:
            # These are OSErrors too, but come from our disk or from a streamed input, and not from the model.
            if is_disk_full(error) or isinstance(error, BadGzipFile):
                raise
            raise InvocationFailed(f"{subject} {describe_silence(error, timeout_s)}.") from None


def _excerpt(body: bytes) -> str:
    """Return the first line of an error's body, worded to follow its status. An HTML page gives an empty text."""
    line = body.decode(errors="replace").strip().partition("\n")[0].strip()
    if not line or line.startswith("<"):
        return ""
    return f' with "{line}"'

"""The `context` that TorchServe and Multi Model Server pass to a hook, which is a user's function such as `input_fn`.

Users' hooks call the context's methods, so their names and arguments are those of the real servers. `idx` is
a request's place in a batch, and a batch here always has one request. Only `begin` and `send_part` are ours.
"""

from __future__ import annotations

import json
import os
import uuid
from typing import Any

from _trainshed_server.messages import Request, as_bytes, log


class Context:
    """Tells a hook about the model and the current request, and takes the response's status and headers.

    One object serves all of a worker's requests, since `model_fn` may keep it.
    """

    def __init__(self, model_dir: str, gpu_id: int | None = None) -> None:
        self.model_name = "model"
        self.manifest = {"model": {"modelName": self.model_name}}
        self.model_yaml_config: dict[str, Any] = {}
        self.system_properties: dict[str, Any] = {"model_dir": model_dir, "gpu_id": gpu_id, "batch_size": 1}
        self.metrics = _Metrics()
        self.request_processor: list[_RequestProcessor] = []
        self.request_ids: dict[int, str] = {}

    def begin(self, request: Request, accept: str) -> _RequestProcessor:
        """Make this the current request, and return the object in which hooks set its status and headers."""
        self.request_processor = [_RequestProcessor(request, accept)]
        self.request_ids = {0: str(uuid.UUID(bytes=os.urandom(16), version=4))}
        return self.request_processor[0]

    def send_part(self, part: object) -> None:
        """Send one part of a streamed answer to the current request."""
        current = self.request_processor[0]
        current.request.send_part(encode_result(part), current.content_type)

    def get_request_id(self, idx: int = 0) -> str:
        return self.request_ids[idx]

    def get_request_header(self, idx: int, key: str) -> str | None:
        return self.request_processor[idx].get_request_property(key)

    def get_all_request_header(self, idx: int) -> dict[str, str]:
        return self.request_processor[idx].get_request_properties()

    def set_response_content_type(self, idx: int, value: str) -> None:
        self.request_processor[idx].content_type = value

    def set_response_header(self, idx: int, key: str, value: str) -> None:
        self.request_processor[idx].add_response_property(key, value)

    def set_response_status(self, code: int = 200, phrase: str = "", idx: int = 0) -> None:
        self.request_processor[idx].status = int(code)

    def set_all_response_status(self, code: int = 200, phrase: str = "") -> None:
        self.set_response_status(code)


class _RequestProcessor:
    """A request, and what the hooks have set of its response."""

    def __init__(self, request: Request, content_type: str) -> None:
        self.request = request
        self.content_type = content_type
        self.status = 200
        self.headers: dict[str, str] = {}

    def get_request_properties(self) -> dict[str, str]:
        return self.request.headers

    def get_request_property(self, key: str) -> str | None:
        return self.request.header(key) or None

    def add_response_property(self, key: str, value: str) -> None:
        self.headers[key] = value


class _Metrics:
    """Writes a handler's metrics to the log, as the real servers do."""

    def add_metric(self, name: str, value: object, *details: object, **named_details: object) -> None:
        log(f"Metric {name}: {value}")

    add_counter = add_error = add_percent = add_size = add_time = add_metric


def encode_result(result: object) -> bytes:
    """Return a hook's result as those servers send it: what is not text or bytes becomes indented JSON."""
    if isinstance(result, (str, bytes, bytearray)):
        return as_bytes(result)
    try:
        return json.dumps(result, indent=2).encode()
    except TypeError as error:
        raise TypeError(
            f"The script's output_fn or transform_fn must return a str, bytes or what JSON can hold. {error}."
        ) from None

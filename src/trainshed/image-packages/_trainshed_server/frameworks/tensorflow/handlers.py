"""Serves a model as the TensorFlow image does, with the handlers of inference.py or without.

Without a script, a request is converted to TensorFlow Serving's JSON and answered by `saved_models.py`. With one, the
script's handlers post that JSON to `context.rest_uri`, which `rest_port.py` serves in the same worker.
"""

from __future__ import annotations

import csv
import io
import json
import os
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from _trainshed_server.frameworks import Framework, Model
from _trainshed_server.frameworks.script import import_script
from _trainshed_server.frameworks.tensorflow.rest_port import RestPort
from _trainshed_server.frameworks.tensorflow.saved_models import RequestRefused, SavedModels
from _trainshed_server.messages import CSV, JSON, Request, Response, as_bytes, json_response
from _trainshed_server.settings import Settings, gpu_count

_ATTRIBUTES = "X-Amzn-SageMaker-Custom-Attributes"
_JSON_LINES = "application/jsonlines"
_JSON_TYPES = (JSON, _JSON_LINES, "application/jsons")
_REST_KEYS = {"instances", "inputs", "examples"}
_SPACE = re.compile(r"\s*")


class HandlerContext(NamedTuple):
    """What a handler is told of a request. There is no gRPC, so `grpc_port` and `channel` are None."""

    model_name: str | None
    model_version: str | None
    method: str | None
    rest_uri: str
    grpc_port: None
    channel: None
    custom_attributes: str | None
    request_content_type: str
    accept_header: str
    content_length: int


class _TensorFlow(Framework):
    def load(self, settings: Settings, model_dir: str, worker_number: int) -> Model:
        settings.program = "inference.py"  # The image knows no other name.
        script = import_script(settings, model_dir, is_required=False)
        return _ScriptModel(script, model_dir) if script else _PlainModel(model_dir)

    def default_workers(self) -> int:
        # By default, TensorFlow takes nearly all of a GPU's memory, which leaves none for a second worker.
        return 1 if gpu_count() else super().default_workers()


class _TensorFlowModel(Model):
    def __init__(self, model_dir: str) -> None:
        self.models = SavedModels(model_dir)

    def rest_path(self, attributes: dict[str, str]) -> str:
        """Return the path in TensorFlow Serving's API that a request's custom attributes choose."""
        path = f"/v1/models/{attributes.get('tfs-model-name', self.models.default_name)}"
        if "tfs-model-version" in attributes:
            path += f"/versions/{attributes['tfs-model-version']}"
        return f"{path}:{attributes.get('tfs-method', 'predict')}"

    def error_response(self, error: Exception) -> Response:
        if isinstance(error, RequestRefused):
            return error.response
        return json_response({"error": str(error)}, 500)


class _PlainModel(_TensorFlowModel):
    """A model that has no inference.py."""

    def invoke(self, request: Request) -> Response:
        response = self.models.answer(self.rest_path(_attributes(request)), _rest_body(request))
        accepted = request.header("Accept").replace(" ", "").split(",")
        if isinstance(response.body, bytes) and (JSON in accepted or _JSON_LINES in accepted):
            # A client that asks for JSON or JSON Lines gets one line, labelled with the first type that it accepts.
            return Response(response.body.replace(b"\n", b""), accepted[0])
        return response


class _ScriptModel(_TensorFlowModel):
    """A model whose requests go through the handlers of its inference.py."""

    def __init__(self, script: ModuleType, model_dir: str) -> None:
        has_pair = hasattr(script, "input_handler") and hasattr(script, "output_handler")
        if not (hasattr(script, "handler") or has_pair):
            raise NotImplementedError(
                "inference.py must define handler, or both input_handler and output_handler."
            )
        super().__init__(model_dir)
        self._script = script
        self._port = RestPort(self.models)
        for name in ("no_proxy", "NO_PROXY"):  # A handler's post must not go to the machine's proxy.
            os.environ[name] = ",".join(
                ["127.0.0.1", os.environ.get(name) or os.environ.get(name.upper(), "")]
            )

    def invoke(self, request: Request) -> Response:
        attributes = _attributes(request)
        context = HandlerContext(
            model_name=attributes.get("tfs-model-name"),
            model_version=attributes.get("tfs-model-version"),
            method=attributes.get("tfs-method"),
            rest_uri=self._port.base_uri + self.rest_path(attributes),
            grpc_port=None,
            channel=None,
            custom_attributes=request.header(_ATTRIBUTES) or None,
            request_content_type=request.header("Content-Type") or JSON,
            accept_header=request.header("Accept") or JSON,
            content_length=len(request.body),
        )
        body, content_type = self._handle(io.BytesIO(request.body), context)
        return Response(map(as_bytes, body) if isinstance(body, Iterator) else as_bytes(body), content_type)

    def _handle(self, stream: io.BytesIO, context: HandlerContext) -> Any:
        if hasattr(self._script, "handler"):
            return self._script.handler(stream, context)
        import requests  # The output handler gets one of its responses.

        content = self._script.input_handler(stream, context)
        answer = requests.post(
            context.rest_uri, data=content.encode() if isinstance(content, str) else content
        )
        return self._script.output_handler(answer, context)


def _attributes(request: Request) -> dict[str, str]:
    """Return the settings in the request's custom attributes, such as tfs-model-name=NAME."""
    return dict(re.findall(r"(tfs-[a-z-]+)=([^,]+)", request.header(_ATTRIBUTES)))


def _rest_body(request: Request) -> bytes:
    """Return a request's body in the form of TensorFlow Serving's API."""
    content_type = request.header("Content-Type")
    if content_type != CSV and content_type not in _JSON_TYPES:
        raise RequestRefused(415, f"Unsupported Media Type: {content_type or 'Unknown'}")
    try:
        text = request.body.decode().strip()
        if content_type == CSV:
            return json.dumps({"instances": _csv_instances(text)}).encode()
        documents = _json_documents(text)
    except ValueError as error:
        raise RequestRefused(400, f"The body is not {content_type}: {error}") from error
    only = documents[0] if len(documents) == 1 else None
    if isinstance(only, dict) and only.keys() & _REST_KEYS:
        return request.body  # It has that form already.
    # One list of lists is a batch of instances. Otherwise each document is one instance.
    is_batch = isinstance(only, list) and bool(only) and isinstance(only[0], list)
    return json.dumps({"instances": only if is_batch else documents}).encode()


def _json_documents(text: str) -> list[Any]:
    """Return the documents that follow one another in a text."""
    documents = []
    decoder = json.JSONDecoder()
    position = 0
    while position < len(text):
        document, end = decoder.raw_decode(text, position)
        documents.append(document)
        space = _SPACE.match(text, end)
        position = space.end() if space else end
    return documents


def _csv_instances(text: str) -> list[Any]:
    """Return an instance for each line: a list of its fields, or its only field.

    If the text opens with a number or a quote, the fields are read as JSON values. Otherwise they all stay strings.
    """
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    rows: list[Any] = list(csv.reader(lines))
    if re.match(r'["\d.+-]', text):
        rows = [json.loads(f"[{line}]") for line in lines]
    return [row[0] if len(row) == 1 else row for row in rows]


FRAMEWORK = _TensorFlow()  # `frameworks/__init__.py` looks for this name.

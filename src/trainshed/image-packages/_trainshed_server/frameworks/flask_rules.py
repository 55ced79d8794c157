"""How the scikit-learn and XGBoost images, which serve with Flask, call hooks and read their results.

A hook is a function of the user's inference script that the server calls by name, such as `model_fn` or `output_fn`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from sagemaker_containers import _encoders, _worker

from _trainshed_server.frameworks import Model
from _trainshed_server.frameworks.script import TEXT_TYPES, Hooks, import_script
from _trainshed_server.messages import JSON, Request, Response, as_bytes
from _trainshed_server.settings import Settings


class FlaskModel(Model):
    """A model that the user's script loads and serves. `defaults` stands in for the hooks that the script lacks."""

    def __init__(
        self, settings: Settings, model_dir: str, defaults: Mapping[str, Callable[..., Any]]
    ) -> None:
        self._script = import_script(settings, model_dir, is_required=True)
        self._hooks = Hooks(self._script, {"output_fn": _default_output_fn, **defaults})
        self._model = self._hooks.load(model_dir)
        self._default_accept = settings.default_accept or JSON

    def invoke(self, request: Request) -> Response:
        content_type = request.header("ContentType") or request.header("Content-Type") or JSON
        content = request.body.decode(errors="replace") if content_type in TEXT_TYPES else request.body
        result = self._hooks.transform(
            self._model, content, content_type, request.accept(self._default_accept)
        )
        if isinstance(result, tuple):
            result = _worker.Response(result[0], mimetype=result[1])
        return _to_response(result)

    def execution_parameters(self) -> Response:
        hook = getattr(self._script, "execution_parameters_fn", None)
        return _to_response(hook()) if hook else super().execution_parameters()


def _default_output_fn(prediction: Any, accept: str) -> _worker.Response:
    return _worker.Response(_encoders.encode(prediction, accept), mimetype=accept)


def _to_response(result: Any) -> Response:
    """Return the response that Flask makes of a view's result."""
    if isinstance(result, (dict, list)):
        return Response(f"{json.dumps(result, separators=(',', ':'), sort_keys=True)}\n".encode(), JSON)
    if isinstance(result, (str, bytes, bytearray)) or hasattr(result, "__next__"):
        result = _worker.Response(result, mimetype="text/html")
    if not hasattr(result, "status_code"):
        raise TypeError(
            f"The script's output_fn or transform_fn returned a {type(result).__name__}. It must return a str,"
            " bytes, a pair of those and the content type, or a worker.Response."
        )
    # `result` is now a `_worker.Response` or one of Flask's own. Its `response` has the parts of the body.
    parts = map(as_bytes, result.response)
    is_streamed = not isinstance(result.response, (list, tuple))
    body = parts if is_streamed else b"".join(parts)
    return Response(body, result.content_type, result.status_code, dict(result.headers))

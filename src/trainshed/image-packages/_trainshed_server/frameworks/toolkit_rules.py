"""Calls hooks as AWS's inference toolkit does.

The PyTorch and Hugging Face images use that toolkit, and so do the multi-model endpoints of scikit-learn and XGBoost.

A hook is a function that the user's script defines for the server to call, such as `model_fn` or `predict_fn`.
Some hooks take a `Context` as a further argument, which tells them of the request and lets them set the
answer's status and headers.
"""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sagemaker_inference.errors import BaseInferenceToolkitError

from _trainshed_server.frameworks import Model
from _trainshed_server.frameworks.context import Context, encode_result
from _trainshed_server.frameworks.script import TEXT_TYPES, Hooks, import_script
from _trainshed_server.messages import JSON, Request, Response, text_response
from _trainshed_server.settings import Settings


class ToolkitModel(Model):
    """A model that hooks load and serve. `defaults` has the image's hooks, for those that the script lacks."""

    def __init__(
        self,
        settings: Settings,
        context: Context,
        defaults: Mapping[str, Callable[..., Any]],
        *,
        needs_script: bool = False,
    ) -> None:
        model_dir = context.system_properties["model_dir"]
        os.chdir(model_dir)  # As the real servers do. Scripts open their files by relative paths.
        self._context = context
        self._default_accept = settings.default_accept or JSON
        self._hooks = Hooks(import_script(settings, model_dir, is_required=needs_script), defaults, context)
        self._hooks.call_if_defined("pre_model_fn", model_dir)
        self._model = self._hooks.load(model_dir)
        self._hooks.call_if_defined("model_warmup_fn", model_dir, self._model)

    def invoke(self, request: Request) -> Response:
        content_type = request.header("Content-Type") or None
        accept = request.accept(self._default_accept)
        content = request.body.decode() if content_type in TEXT_TYPES else bytearray(request.body)
        processor = self._context.begin(request, accept)  # Hooks may set a status and headers in it.
        result = self._hooks.transform(self._model, content, content_type, accept)
        result, answer_type = self.body_and_type(result, accept)
        body = map(encode_result, result) if isinstance(result, Iterator) else encode_result(result)
        return Response(body, answer_type, processor.status, processor.headers)

    def body_and_type(self, result: Any, accept: str) -> tuple[Any, str]:
        """Return the body and the content type in a hook's result. A bare body gets the type `accept`.

        The Hugging Face model overrides this.
        """
        if isinstance(result, tuple):
            return result[0], result[1]
        return result, accept

    def error_response(self, error: Exception) -> Response:
        if isinstance(error, BaseInferenceToolkitError):
            return text_response(f"{error.message}\n{traceback.format_exc()}", int(error.status_code))
        return text_response(f"{error}\n{traceback.format_exc()}", 500)

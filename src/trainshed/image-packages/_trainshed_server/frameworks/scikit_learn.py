"""Serves a model as the scikit-learn image does, and has that image's default hooks.

A hook is a function of the user's inference script, such as `input_fn`. A default stands in for one that the script
lacks. The image serves one model with Flask, and a multi-model endpoint with AWS's inference toolkit, and the two
have different defaults.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy
from sagemaker_containers import _encoders
from sagemaker_inference import decoder, encoder

from _trainshed_server.frameworks import Framework, Model
from _trainshed_server.frameworks.context import Context
from _trainshed_server.frameworks.flask_rules import FlaskModel
from _trainshed_server.frameworks.script import TEXT_TYPES
from _trainshed_server.frameworks.toolkit_rules import ToolkitModel
from _trainshed_server.settings import Settings

# The server's worker processes are forked after this import, and so share it. A user's own Python may lack sklearn.
with suppress(ImportError):
    import sklearn  # noqa: F401


class _ScikitLearn(Framework):
    def load(self, settings: Settings, model_dir: str, worker_number: int) -> Model:
        if settings.is_multi_model:
            defaults: dict[str, Any] = {
                "input_fn": _multi_model_input_fn,
                "predict_fn": _predict_fn,
                "output_fn": encoder.encode,
            }
            return ToolkitModel(settings, Context(model_dir), defaults, needs_script=True)
        return FlaskModel(settings, model_dir, {"input_fn": _input_fn, "predict_fn": _predict_fn})


def _input_fn(content: Any, content_type: str) -> Any:
    array = _encoders.decode(content, content_type)
    return array.astype(numpy.float32) if content_type in TEXT_TYPES else array


def _multi_model_input_fn(content: Any, content_type: str) -> Any:
    """Decode a body. Unlike `_input_fn`, this takes a flat array as one row."""
    array = decoder.decode(content, content_type)
    if array.ndim == 1:
        array = array[None, :]
    return array.astype(numpy.float32) if content_type in TEXT_TYPES else array


def _predict_fn(data: Any, model: Any) -> Any:
    return model.predict(data)


FRAMEWORK = _ScikitLearn()  # The server looks for this name in each framework's module.

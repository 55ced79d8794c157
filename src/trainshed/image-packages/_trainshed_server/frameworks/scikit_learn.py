"""The scikit-learn image."""

from __future__ import annotations

from typing import Any

import numpy
import sklearn  # noqa: F401 (imported once, for all workers)
from sagemaker_containers import _encoders

from _trainshed_server.frameworks import Framework, Model
from _trainshed_server.frameworks.flask_rules import FlaskModel
from _trainshed_server.frameworks.script import TEXT_TYPES
from _trainshed_server.settings import Settings


class _ScikitLearn(Framework):
    def load(self, settings: Settings, model_dir: str, worker_number: int) -> Model:
        return FlaskModel(settings, model_dir, {"input_fn": _input_fn, "predict_fn": _predict_fn})


def _input_fn(content: Any, content_type: str) -> Any:
    array = _encoders.decode(content, content_type)
    return array.astype(numpy.float32) if content_type in TEXT_TYPES else array


def _predict_fn(data: Any, model: Any) -> Any:
    return model.predict(data)


FRAMEWORK = _ScikitLearn()

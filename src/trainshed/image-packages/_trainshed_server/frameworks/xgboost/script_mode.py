"""Serves a model as AWS's XGBoost image does when the user gives it a script.

The script's hooks, such as `input_fn`, replace the defaults here. The image calls hooks by the rules of AWS's
inference toolkit on a multi-model endpoint, and by those of its Flask server on any other.
"""

from __future__ import annotations

from typing import Any

from sagemaker_containers import _encoders
from sagemaker_xgboost_container import encoder

from _trainshed_server.frameworks import Framework, Model
from _trainshed_server.frameworks.context import Context
from _trainshed_server.frameworks.flask_rules import FlaskModel
from _trainshed_server.frameworks.toolkit_rules import ToolkitModel
from _trainshed_server.settings import Settings


class _ScriptMode(Framework):
    def load(self, settings: Settings, model_dir: str, worker_number: int) -> Model:
        defaults: dict[str, Any] = {"input_fn": encoder.decode, "predict_fn": _predict_fn}
        if settings.is_multi_model:
            defaults["output_fn"] = _encoders.encode  # FlaskModel has a default of its own.
            return ToolkitModel(settings, Context(model_dir), defaults, needs_script=True)
        return FlaskModel(settings, model_dir, defaults)


def _predict_fn(data: Any, model: Any) -> Any:
    return model.predict(data, validate_features=False)


FRAMEWORK = _ScriptMode()  # `frameworks/__init__.py` looks for this name.

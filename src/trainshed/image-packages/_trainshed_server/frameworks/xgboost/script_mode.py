"""Serves a model as the XGBoost image does when it has a script, and has that image's default hooks."""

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
            defaults["output_fn"] = _encoders.encode
            return ToolkitModel(settings, Context(model_dir), defaults, needs_script=True)
        return FlaskModel(settings, model_dir, defaults)


def _predict_fn(data: Any, model: Any) -> Any:
    return model.predict(data, validate_features=False)


FRAMEWORK = _ScriptMode()

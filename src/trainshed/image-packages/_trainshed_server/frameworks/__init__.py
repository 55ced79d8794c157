"""The rules of each image: its hooks, defaults, content types and errors.

A hook is a function that the user's script defines for the server to call, such as `model_fn`. Each image has a module
here with a `FRAMEWORK`, whose `load` returns a `Model`. The images call hooks in one of two ways, which are in
`flask_rules.py` and `toolkit_rules.py`. TensorFlow and built-in XGBoost have their own.
"""

from __future__ import annotations

import importlib

from _trainshed_server.messages import Request, Response, describe, text_response
from _trainshed_server.settings import Settings, cpu_count

# Each worker has a copy of the model, and this machine may have far more CPUs than the instance would.
_MOST_DEFAULT_WORKERS = 8


class Model:
    """A model that is loaded in a worker, one of the server's processes that answer requests."""

    def invoke(self, request: Request) -> Response:
        """Return the answer to a request for predictions."""
        raise NotImplementedError

    def error_response(self, error: Exception) -> Response:
        """Return the answer to a request that raised this error, which is being handled."""
        return text_response(describe(error), 500)

    def execution_parameters(self) -> Response:
        """Return the settings that the model suggests to a transform job."""
        return text_response("This model suggests no execution parameters.", 404)


class Framework:
    """An image's way to load a model. Its module imports the libraries that all workers share."""

    def load(self, settings: Settings, model_dir: str, worker_number: int) -> Model:
        """Load the model. This runs in a new worker."""
        raise NotImplementedError

    def default_workers(self) -> int:
        """Return the most workers that a model gets unless the user names a number."""
        return min(cpu_count(), _MOST_DEFAULT_WORKERS)


def import_framework(settings: Settings) -> Framework:
    """Import the framework that the settings name, with its libraries."""
    modules = {
        "scikit-learn": "scikit_learn",
        # `program` is the user's inference script, if there is one.
        "xgboost": "xgboost.script_mode" if settings.program else "xgboost.built_in",
        "pytorch": "pytorch",
        "huggingface": "hugging_face",
        "tensorflow": "tensorflow.handlers",
    }
    if settings.framework not in modules:
        raise ValueError(f"There is no model server for {settings.framework}, only for {', '.join(modules)}.")
    framework: Framework = importlib.import_module(f"{__name__}.{modules[settings.framework]}").FRAMEWORK
    return framework

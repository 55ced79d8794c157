"""Imports the user's script, and puts its hooks together with an image's defaults.

A hook is a function with a fixed name that the model server calls. `model_fn` loads the model. A request goes
through `input_fn`, `predict_fn` and `output_fn`, or through `transform_fn` alone.
"""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from _trainshed_server.frameworks.shared_libraries import redirect_copy_to_lib
from _trainshed_server.messages import CSV, JSON, log
from _trainshed_server.settings import Settings

TEXT_TYPES = (JSON, CSV)  # A body of one of these types reaches a hook as str, and any other as bytes.
# The number of arguments that each hook takes, without the context.
_ARGUMENT_COUNTS = {
    "pre_model_fn": 1,
    "model_fn": 1,
    "model_warmup_fn": 2,
    "input_fn": 2,
    "predict_fn": 2,
    "output_fn": 2,
    "transform_fn": 4,
}
_STEPS = ("input_fn", "predict_fn", "output_fn")


def import_script(settings: Settings, model_dir: str, *, is_required: bool) -> ModuleType | None:
    """Import the script that SAGEMAKER_PROGRAM names, or else inference.py.

    `model_dir` is the folder of the model that is being loaded, and its code is looked for first. It differs
    from `settings.model_dir`, which is /opt/ml/model, only on a multi-model endpoint.
    If there is no script, this returns None, or raises FileNotFoundError with `is_required`.
    """
    candidates = (
        os.path.join(model_dir, "code"),
        os.path.join(settings.model_dir, "code"),
        settings.submit_dir,
        os.path.join(settings.base_dir, "code"),
    )
    folders = [folder for folder in dict.fromkeys(candidates) if os.path.isdir(folder)]
    program = settings.program or "inference.py"
    # The folder that has the script comes first, so that its neighbours are the ones that it imports.
    folders.sort(key=lambda folder: not os.path.exists(os.path.join(folder, program)))
    paths = [*folders, *(os.path.join(folder, "lib") for folder in folders)]
    sys.path[:0] = [path for path in paths if os.path.isdir(path)]
    os.environ["PYTHONPATH"] = os.pathsep.join(
        [*folders, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    )

    name = program[: -len(".py")] if program.endswith(".py") else program
    name = name.replace("/", ".")
    if importlib.util.find_spec(name.partition(".")[0]):
        # The script that the SDK's ModelBuilder writes would copy libraries into this machine's /lib.
        redirect_copy_to_lib(model_dir)
        return importlib.import_module(name)
    if is_required:
        raise FileNotFoundError(
            f"The model's code has no {program}. Name the script that defines model_fn as the model's"
            " entry_point, or in SAGEMAKER_PROGRAM."
        )
    log(f"The model's code has no {program}, so the image's default handlers are used.")
    return None


class Hooks:
    """The script's hooks, and the image's default for each that it lacks.

    `context` is an object that describes the server, which some images offer to hooks. A hook of the script asks
    for it with one extra parameter, as in `model_fn(model_dir, context)`.
    """

    def __init__(
        self, script: ModuleType | None, defaults: Mapping[str, Callable[..., Any]], context: object = None
    ) -> None:
        own = {name: getattr(script, name) for name in _ARGUMENT_COUNTS if getattr(script, name, None)}
        steps = [name for name in _STEPS if name in own]
        if "transform_fn" in own and steps:
            raise ValueError(
                f"The script defines both transform_fn and {steps[0]}. transform_fn does the work of input_fn,"
                " predict_fn and output_fn, so keep either it or them."
            )
        if context is not None:
            own = {name: _with_context(hook, _ARGUMENT_COUNTS[name], context) for name, hook in own.items()}
        self._hooks = {**defaults, **own}

    def load(self, model_dir: str) -> Any:
        """Return the model that `model_fn` loads."""
        if "model_fn" not in self._hooks:
            raise NotImplementedError(
                "The script has no model_fn, and this image has no default. Define model_fn(model_dir) at the"
                " top level of the script, to load the model and return it."
            )
        return self._hooks["model_fn"](model_dir)

    def call_if_defined(self, name: str, *arguments: object) -> None:
        if name in self._hooks:
            self._hooks[name](*arguments)

    def transform(self, model: Any, content: object, content_type: str | None, accept: str) -> Any:
        """Return what the hooks make of a request's body."""
        if "transform_fn" in self._hooks:
            return self._hooks["transform_fn"](model, content, content_type, accept)
        data = self._hooks["input_fn"](content, content_type)
        prediction = self._hooks["predict_fn"](data, model)
        return self._hooks["output_fn"](prediction, accept)


def _with_context(hook: Callable[..., Any], usual_count: int, context: object) -> Callable[..., Any]:
    if len(inspect.signature(hook).parameters) == usual_count + 1:
        return lambda *arguments: hook(*arguments, context)
    return hook

"""Turns off the SageMaker SDK's usage reports, which go to AWS whatever endpoint is set.

It patches the SDK's modules as they are imported, and does not touch the user's config file. The decorator that sends
the reports is removed altogether. That decorator returns from a `finally`, which swallows Ctrl-C: an interrupted
`fit()` or `train()` would return as if its job had ended.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from ..patching import require, wrap


def patch_sdk(module: ModuleType) -> None:
    wrap(module, "_requests_helper", _send_nothing)
    # This function would call STS before it sends the report.
    wrap(module, "_send_telemetry_request", _send_nothing)
    require(module, "_telemetry_emitter")
    _undecorate_loaded_modules(module)
    vars(module)["_telemetry_emitter"] = _no_decorator


def patch_serving(module: ModuleType) -> None:
    """Patch `sagemaker.serve`, which has a sender of its own."""
    wrap(module, "_requests_helper", _send_nothing)


def _send_nothing(*_: Any, **__: Any) -> None:
    return None


def _no_decorator(*_: Any, **__: Any) -> Callable[[Any], Any]:
    return lambda function: function


def _undecorate_loaded_modules(telemetry: ModuleType) -> None:
    """Take the decorator off the SDK's functions, for a notebook that imported it before `connect()`."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] != "sagemaker":
            continue
        # isinstance() may read `__class__`, which makes the SDK's lazy proxies load what they stand for.
        classes = [value for value in vars(module).values() if issubclass(type(value), type)]
        for owner in (module, *classes):
            for attribute, value in list(vars(owner).items()):
                if _is_decorated(value, telemetry):
                    setattr(owner, attribute, value.__wrapped__)


def _is_decorated(value: Any, telemetry: ModuleType) -> bool:
    """Return whether the value is the decorator's wrapper: a function of `telemetry` that wraps another."""
    return (
        type(value) is FunctionType and value.__globals__ is vars(telemetry) and "__wrapped__" in vars(value)
    )

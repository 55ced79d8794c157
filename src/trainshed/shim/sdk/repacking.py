"""Remembers which model each repacked archive was made from, so that the service can find the job behind it.

To add a handler to a model, the SDKs download its archive and upload a new one, which no job has written.
`clients/options.py` sends what is remembered here with the request that names the new archive.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import state
from ..patching import named_arguments, require, wrap


def patch_repack_model(module: ModuleType) -> None:
    require(module, "repack_model", "model_uri", "repacked_model_uri")
    wrap(module, "repack_model", _repack_model)


def _repack_model(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    arguments = named_arguments(original, *args, **kwargs)
    state.repacked[str(arguments["repacked_model_uri"])] = str(arguments["model_uri"])

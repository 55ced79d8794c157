"""Turns a dictionary into a script's arguments or variables, as AWS's training toolkit does.

`{"epochs": 3}` gives the arguments `--epochs 3`, or the variable `SM_EPOCHS=3`. As an argument, a nested dictionary
is written `a=1,b=2`. Users' scripts may import this module, so its public names are the toolkit's.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any


def to_cmd_args(mapping: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in sorted(mapping.items()):
        if isinstance(value, Mapping):
            value = ",".join(f"{key}={value[key]}" for key in sorted(value))
        words.append(f"--{name}" if len(name) > 1 else f"-{name}")
        words.append("" if value is None else str(value))
    return words


def to_env_vars(mapping: Mapping[str, Any]) -> dict[str, str]:
    return {f"SM_{name.upper()}": _as_variable(value) for name, value in mapping.items()}


def _as_variable(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return json.dumps(value, sort_keys=True, separators=(",", ":"))

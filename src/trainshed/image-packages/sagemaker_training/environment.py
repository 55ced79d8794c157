"""Tells a training script of its job's hosts, folders and hyperparameters.

It stands in for the module of this name in AWS's training toolkit, and has the same public names. The values come from
a file that the agent writes for each host, which `job_description` reads.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from _trainshed_stand_ins import job_description, missing

from sagemaker_training import mapping

_FOLDERS = (
    "model_dir",
    "input_dir",
    "input_config_dir",
    "output_dir",
    "output_data_dir",
    "output_intermediate_dir",
)


class Environment(Mapping):  # type: ignore[type-arg]
    """The job's settings. Each entry of SM_TRAINING_ENV is both an attribute and an item."""

    def __init__(self) -> None:
        described = job_description()
        self._facts: dict[str, Any] = described["facts"]
        self._variables: dict[str, str] = described["variables"]
        vars(self).update(self._facts)

    def __getitem__(self, name: str) -> Any:
        return self._facts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)

    def __str__(self) -> str:
        return str(self._facts)

    def to_cmd_args(self) -> list[str]:
        return mapping.to_cmd_args(self["hyperparameters"])

    def to_env_vars(self) -> dict[str, str]:
        return dict(self._variables)


def read_hyperparameters() -> dict[str, Any]:
    """Return all hyperparameters, including SageMaker's own `sagemaker_*`, decoded where they are JSON."""
    values = _read_config("hyperparameters.json")
    for name, text in values.items():
        try:
            values[name] = json.loads(text)
        except ValueError:
            continue
    return values


def read_resource_config() -> dict[str, Any]:
    return _read_config("resourceconfig.json")


def read_input_data_config() -> dict[str, Any]:
    return _read_config("inputdataconfig.json")


def channel_path(channel: str) -> str:
    return os.path.join(Environment()["input_dir"], "data", channel)


def num_cpus() -> int:
    return int(Environment()["num_cpus"])


def num_gpus() -> int:
    return int(Environment()["num_gpus"])


def write_env_vars(env_vars: Mapping[str, str] | None = None) -> None:
    os.environ.update(env_vars or {})


def __getattr__(name: str) -> str:
    """Return a folder such as `environment.model_dir`.

    The folders cannot be constants, since a warm start imports this module once and then forks many jobs.
    """
    if name in _FOLDERS:
        return str(Environment()[name])
    if name in ("base_dir", "code_dir"):
        base = os.path.dirname(Environment()["model_dir"])
        return str(base if name == "base_dir" else os.path.join(base, "code"))
    raise AttributeError(missing(f"{__name__}.{name}"))


def _read_config(name: str) -> dict[str, Any]:
    with open(os.path.join(Environment()["input_config_dir"], name), encoding="utf-8") as file:
        return dict(json.load(file))

"""Gives a tuner's trials what the SDK leaves out of them, or says that they will lack it.

In a plain `ModelTrainer.train()`, the container's command is the driver: SDK v3's own script, which installs
the requirements and starts the launcher or the user's command. A tuning job cannot name a container's command.
So trials run through the training toolkit, which is the default program of AWS's images, and lose all that.

Each loss is told to the user as "The SDK drops X", where the caller gives X: `notices.report_restored` if we put it
back, and `notices.report_dropped` if we cannot. In the functions that `wrap` installs, `original` is the SDK's own
method.
"""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import notices
from ..patching import require, wrap
from . import trainers

COMMAND_SCRIPT = "trial_command.sh"
_NO_PLACE = "A tuning job has no such setting."
_CLUTTER = ("__pycache__", ".DS_Store", ".ipynb_checkpoints")  # Too unimportant to name in a notice.


def patch_estimator_tuner(module: ModuleType) -> None:
    """Patch SDK v2's tuner, which is given estimators."""
    wrap(module.HyperparameterTuner, "fit", _fit)


def patch_trainer_tuner(module: ModuleType) -> None:
    """Patch SDK v3's tuner, which is given a ModelTrainer."""
    tuner = module.HyperparameterTuner
    for name in ("_train_with_model_trainer", "_build_training_job_definition", "_build_tuning_job_config"):
        require(tuner, name)
    wrap(tuner, "_train_with_model_trainer", _start_tuning)
    wrap(tuner, "_build_training_job_definition", _trial_definition)
    wrap(tuner, "_build_tuning_job_config", _tuning_config)


def _fit(original: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Report the estimators' settings that the trials will lack, restore the metric definitions, and start tuning."""
    with notices.collecting():
        for estimator in [tuner.estimator] if tuner.estimator else tuner.estimator_dict.values():
            trainers.check_estimator(estimator)
            entry_point = getattr(estimator, "container_entry_point", None)
            if entry_point or getattr(estimator, "container_arguments", None):
                notices.report_dropped(
                    "container_entry_point and container_arguments from a tuner's trials", "Use entry_point."
                )
            if getattr(estimator, "tensorboard_output_config", None):
                notices.report_dropped("tensorboard_output_config from a tuner's trials", _NO_PLACE)
        if tuner.estimator and tuner.estimator.metric_definitions and not tuner.metric_definitions:
            notices.report_restored("the estimator's metric_definitions from a tuner's trials")
            tuner.metric_definitions = tuner.estimator.metric_definitions
        return original(tuner, *args, **kwargs)


def _start_tuning(original: Callable[..., None], tuner: Any, *args: Any, **kwargs: Any) -> None:
    """Start the tuning job with code and hyperparameters that make the toolkit act as the driver would."""
    trainer = tuner.model_trainer
    source_code = trainer.source_code
    hyperparameters = trainer.hyperparameters
    with notices.collecting(), tempfile.TemporaryDirectory() as folder:
        try:
            trainers.check_source_code(trainer)
            if source_code is not None:
                trainer.hyperparameters = {**(hyperparameters or {}), **_launcher_settings(trainer)}
                trainer.source_code = _source_for_toolkit(source_code, os.path.join(folder, "code"))
            original(tuner, *args, **kwargs)
        finally:
            trainer.source_code = source_code
            trainer.hyperparameters = hyperparameters


def _launcher_settings(trainer: Any) -> dict[str, str]:
    """Return the hyperparameters that make the toolkit start the script as `distributed` asks."""
    distributed = trainer.distributed
    if distributed is None or trainer.source_code.command:
        return {}
    kind = type(distributed).__name__
    if kind == "Torchrun":
        settings = {"sagemaker_torch_distributed_enabled": "true"}
    elif kind == "MPI":
        options = " ".join(distributed.mpi_additional_options or ())
        settings = {"sagemaker_mpi_enabled": "true", "sagemaker_mpi_custom_mpi_options": options}
    else:
        notices.report_dropped(
            f"distributed={kind} from a tuner's trials", "Use Torchrun or MPI, or a command."
        )
        return {}
    if distributed.process_count_per_node:
        settings["sagemaker_mpi_num_of_processes_per_host"] = str(distributed.process_count_per_node)
    notices.report_restored(f"distributed={kind} from a tuner's trials")
    if getattr(distributed, "smp", None):
        notices.report_dropped("Torchrun's smp from a tuner's trials", "Set it up in the script.")
    return {name: value for name, value in settings.items() if value}


def _source_for_toolkit(source: Any, folder: str) -> Any:
    """Return a SourceCode for a copy of the code in `folder`, which the toolkit runs as the driver would."""
    source_dir = source.source_dir or ""
    can_be_copied = isinstance(source_dir, str) and not source_dir.startswith("s3://")
    if not can_be_copied:
        if source.command or source.requirements not in (None, "requirements.txt"):
            notices.report_dropped(
                "SourceCode's command and requirements from a tuner's trials", "Give a local source_dir."
            )
        return source
    _copy_code(source, folder)
    if source.command:
        _write_command_script(source, folder)
        notices.report_restored("SourceCode's command from a tuner's trials")
        return source.model_copy(update={"source_dir": folder, "entry_script": COMMAND_SCRIPT})
    _place_requirements(source, folder)
    return source.model_copy(update={"source_dir": folder})


def _copy_code(source: Any, folder: str) -> None:
    """Make `folder`, and fill it from `source_dir`, which is a folder, a tar archive or unset."""
    if not source.source_dir:
        os.mkdir(folder)
        return
    if os.path.isfile(source.source_dir):
        with tarfile.open(source.source_dir) as archive:
            # The filter refuses members that would land outside the folder. Older Pythons lack it.
            archive.extraction_filter = getattr(tarfile, "tar_filter", None)
            archive.extractall(folder)
        notices.report_restored("all the code from a tuner's trials when source_dir is a local archive")
        return

    matching = shutil.ignore_patterns(*(source.ignore_patterns or ()))
    left_out: set[str] = set()

    def ignore(parent: str, names: list[str]) -> set[str]:
        ignored = matching(parent, names)
        left_out.update(ignored)
        return ignored

    shutil.copytree(source.source_dir, folder, ignore=ignore)
    examples = sorted(left_out.difference(_CLUTTER))[:3]
    if examples:
        notices.report_restored(f"ignore_patterns in a tuner, and so would upload {', '.join(examples)}")


def _write_command_script(source: Any, folder: str) -> None:
    lines = ["#!/bin/bash", "set -e"]
    if source.requirements:
        lines.append(f"python -m pip install -r {shlex.quote(source.requirements)}")
    lines.append(" ".join([source.command.strip(), *(shlex.quote(str(word)) for word in source.args or ())]))
    with open(os.path.join(folder, COMMAND_SCRIPT), "w", encoding="utf-8") as script:
        script.write("\n".join(lines) + "\n")


def _place_requirements(source: Any, folder: str) -> None:
    """Write a requirements.txt at the top of `folder` that includes the trainer's requirements file.

    The toolkit installs only that one, and only for a Python script.
    """
    if not source.requirements:
        return
    setting = f"requirements={source.requirements!r} from a tuner's trials"
    top = os.path.join(folder, "requirements.txt")
    if not str(source.entry_script).endswith(".py"):
        notices.report_dropped(setting, "Run pip in the shell script.")
    elif not os.path.exists(top):
        with open(top, "w", encoding="utf-8") as file:
            file.write(f"-r {shlex.quote(source.requirements)}\n")
        notices.report_restored(setting)
    elif os.path.normpath(source.requirements) != "requirements.txt":
        notices.report_dropped(setting, "They install the requirements.txt at the top of source_dir instead.")


def _trial_definition(original: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Return the trials' definition, with the trainer's settings that the SDK left out of it."""
    definition = original(tuner, *args, **kwargs)
    trainer = tuner.model_trainer
    algorithm = definition.algorithm_specification
    # What the trainer has, and the part of the definition that has a field of the same name.
    places = [
        (trainer.networking, definition, "enable_network_isolation"),
        (trainer.networking, definition, "enable_inter_container_traffic_encryption"),
        (trainer.compute, definition.resource_config, "volume_kms_key_id"),
        (trainer.stopping_condition, definition.stopping_condition, "max_pending_time_in_seconds"),
    ]
    for asked, sent, name in places:
        if getattr(asked, name, None) and not getattr(sent, name):
            setattr(sent, name, getattr(asked, name))
            notices.report_restored(f"{name} from a tuner's trials")
    if trainer._metric_definitions and not algorithm.metric_definitions:
        algorithm.metric_definitions = trainer._metric_definitions
        notices.report_restored("the trainer's metric definitions from a tuner's trials")
    if getattr(tuner, "instance_configs", None) and not definition.hyper_parameter_tuning_resource_config:
        definition = _with_instance_configs(definition, tuner.instance_configs)
        notices.report_restored("override_resource_config")
    if trainer._tensorboard_output_config:
        notices.report_dropped("the TensorBoard output from a tuner's trials", _NO_PLACE)
    return definition


def _with_instance_configs(definition: Any, instance_configs: Any) -> Any:
    config = sys.modules["sagemaker.core.shapes"].HyperParameterTuningResourceConfig(
        instance_configs=instance_configs,
        volume_kms_key_id=definition.resource_config.volume_kms_key_id or None,
    )
    return definition.model_copy(
        update={"resource_config": None, "hyper_parameter_tuning_resource_config": config}
    )


def _tuning_config(original: Callable[..., Any], tuner: Any) -> Any:
    """Return the tuning job's config, with the seed 0 that the SDK drops put back."""
    config = original(tuner)
    if tuner.random_seed == 0 and config.random_seed != 0:
        config.random_seed = 0
        notices.report_restored("random_seed=0")
    return config

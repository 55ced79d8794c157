"""Finds what ModelTrainer and SDK v2's estimators silently leave out of a training job.

Each patch wraps one of the SDK's methods, which the replacement gets as `original`. It reports
what will be lost as a notice, or puts it back where that is safe. A job that is created inside
`notices.collecting()` gets the notices that were reported there.
"""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import notices
from ..patching import require, wrap

# Two of SDK v1's arguments, which v2 still accepts in **kwargs, and the new names that it copies them to.
_RENAMED = {"image_name": "image_uri", "distributions": "distribution"}
# The other arguments of SDK v1 that v2 still reads from **kwargs.
_STILL_READ = (
    "script_mode",
    "train_instance_count",
    "train_instance_type",
    "train_max_run",
    "train_max_wait",
    "train_use_spot_instances",
    "train_volume_size",
    "train_volume_kms_key",
)
_ADDED_BY_THE_SDK = ("is_nova_job",)  # PyTorch passes it to its base classes.
_UNKNOWN_ARGUMENTS = "_trainshed_unknown_arguments"  # An estimator's attribute, which keeps them until `fit`.


def patch_estimators(module: ModuleType) -> None:
    """Make SDK v2's estimators note unknown arguments, and report what is dropped when `fit` is called."""
    require(module.EstimatorBase, "__init__", "kwargs")
    wrap(module.EstimatorBase, "__init__", _note_unknown_arguments)
    wrap(module.EstimatorBase, "fit", _fit)


def patch_model_trainer(module: ModuleType) -> None:
    """Make `ModelTrainer.train` report what is dropped, and keep the job's input mode for its channels."""
    require(module.ModelTrainer, "_get_input_data_config", "input_data_channels")
    wrap(module.ModelTrainer, "train", _train)
    wrap(module.ModelTrainer, "_get_input_data_config", _channels)


def check_estimator(estimator: Any) -> None:
    """Report the arguments of an estimator that the SDK drops."""
    for name in getattr(estimator, _UNKNOWN_ARGUMENTS, ()):
        close = difflib.get_close_matches(name, _arguments_of(estimator), n=1)
        notices.report_dropped(
            f"the argument {name}, which {type(estimator).__name__} does not have",
            f"Did you mean {close[0]}?" if close else "Leave it out.",
        )
    source_dir = getattr(estimator, "source_dir", None)
    dependencies = getattr(estimator, "dependencies", None)
    if (source_dir or dependencies) and not getattr(estimator, "entry_point", None):
        notices.report_dropped("source_dir and dependencies when there is no entry_point", "Name the script.")
    elif dependencies and str(source_dir).lower().startswith("s3://"):
        notices.report_dropped("dependencies when source_dir is in S3", "Put them in that archive.")


def check_source_code(trainer: Any) -> None:
    """Report the parts of a ModelTrainer's SourceCode that the SDK drops."""
    source = trainer.source_code
    if source is None:
        return
    if source.command and trainer.distributed:
        notices.report_dropped("distributed when SourceCode has a command", "Give only an entry_script.")
    if getattr(source, "args", None) and not source.command:
        notices.report_dropped("SourceCode's args when it has no command", "Pass them as hyperparameters.")


def _note_unknown_arguments(original: Callable[..., None], estimator: Any, *args: Any, **kwargs: Any) -> None:
    """Remember the keywords that the estimator does not know.

    Its base class accepts any keyword, so a misspelt one is lost without an error.
    """
    known = {*_arguments_of(estimator), *_STILL_READ, *_RENAMED, *_ADDED_BY_THE_SDK}
    known.update(new for old, new in _RENAMED.items() if old in kwargs)
    unknown = [name for name, value in kwargs.items() if name not in known and value is not None]
    original(estimator, *args, **kwargs)
    if unknown:
        setattr(estimator, _UNKNOWN_ARGUMENTS, unknown)


def _arguments_of(estimator: Any) -> list[str]:
    """Return the names of the arguments that the estimator's class takes, and those that its base classes take."""
    classes = type(estimator).__mro__[:-1]  # The last is `object`.
    return [name for cls in classes for name in _parameters(cls)]


def _parameters(function: Callable[..., Any]) -> list[str]:
    return [name for name in inspect.signature(function).parameters if name not in ("self", "args", "kwargs")]


def _fit(original: Callable[..., Any], estimator: Any, *args: Any, **kwargs: Any) -> Any:
    with notices.collecting():
        check_estimator(estimator)
        return original(estimator, *args, **kwargs)


def _train(original: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> Any:
    with notices.collecting():
        check_source_code(trainer)
        _check_command(trainer)
        if _is_local(trainer):
            _check_local_container(trainer)
        return original(trainer, *args, **kwargs)


def _check_command(trainer: Any) -> None:
    command = trainer.source_code.command if trainer.source_code else None
    if not isinstance(command, str):
        return
    if trainer.hyperparameters and "SM_HP" not in command:
        notices.report(
            "With SourceCode(command=...), the SDK puts hyperparameters only in SM_HPS and SM_HP_*, so these"
            f" do not reach the command line: {', '.join(map(str, trainer.hyperparameters))}."
        )
    if "\n" in command.strip():
        notices.report_dropped(
            "the line breaks in SourceCode's command", "Write it on one line, or use a .sh file."
        )


def _check_local_container(trainer: Any) -> None:
    settings = {
        "checkpoint_config": trainer.checkpoint_config,
        "output_data_config": trainer.output_data_config,
        "networking": trainer.networking,
        "metric definitions": getattr(trainer, "_metric_definitions", None),
        "the retry strategy": getattr(trainer, "_retry_strategy", None),
        "the TensorBoard output": getattr(trainer, "_tensorboard_output_config", None),
    }
    given = [name for name, value in settings.items() if value]
    if given:
        notices.report(
            f"In Mode.LOCAL_CONTAINER the SDK drops {', '.join(given)}. Leave training_mode out and name an"
            " ml. instance type: under trainshed that job runs here too, with all of its settings."
        )


def _channels(
    original: Callable[..., Any], trainer: Any, input_data_channels: Any, *args: Any, **kwargs: Any
) -> Any:
    """Give each InputData the job's input mode. The SDK gives it File, which outranks the job's own mode."""
    channels = original(trainer, input_data_channels, *args, **kwargs)
    mode = trainer.training_input_mode
    if mode not in ("Pipe", "FastFile") or _is_local(trainer):
        return channels
    # The SDK passes a Channel on as it is, and makes a new Channel of an InputData.
    for given, channel in zip(input_data_channels or (), channels):
        if channel is not given and channel.input_mode == "File":
            channel.input_mode = mode
            notices.report_restored(f"training_input_mode={mode!r} for the channel {channel.channel_name}")
    return channels


def _is_local(trainer: Any) -> bool:
    return bool(trainer.training_mode.name == "LOCAL_CONTAINER")

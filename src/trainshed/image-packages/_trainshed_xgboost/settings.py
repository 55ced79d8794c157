"""Divides the hyperparameters into those for XGBoost and those that the image acts on itself.

This package stands in for the training program of AWS's built-in XGBoost image. Two versions matter: `tag` is
the version in the image's name, and LIBRARY is that of the XGBoost which is installed.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from _trainshed_xgboost.hyperparameters import DEFAULT_OBJECTIVE, BadSetting, parse_hyperparameters
from _trainshed_xgboost.metrics import BINARY_METRICS, CLASS_METRICS, is_added
from _trainshed_xgboost.versions import LIBRARY, Version

_DEFAULT_MAX_BIN = 256


@dataclass
class Settings:
    """What a job's hyperparameters ask for."""

    tag: Version  # The version in the image's name.
    parameters: dict[str, Any]  # For XGBoost.
    objective: str
    rounds: int
    library_metrics: list[str]  # Those that XGBoost computes.
    added_metrics: list[str]  # Those that our `metrics.py` computes.
    patience: int | None  # The rounds without improvement after which training stops.
    watched_metric: str | None  # The one that must improve. None means the last one in the log's line.
    csv_weights: bool  # Whether a CSV file has each row's weight after its label.
    saves_each_round: bool
    folds: int | None  # The number of folds, or None without cross-validation.
    repeats: int  # How often the whole cross-validation is done.
    notices: list[str]

    @property
    def classes(self) -> int:
        return int(self.parameters.get("num_class", 2))

    @property
    def counts_classes(self) -> bool:
        """Whether a metric needs each label to be a class."""
        return not CLASS_METRICS.isdisjoint(self.added_metrics)

    @property
    def quantile_bins(self) -> int | None:
        """The number of bins for XGBoost's QuantileDMatrix, or None if this training cannot use one.

        Such a matrix saves memory, since it stores only the histogram bin of each value.
        """
        parameters = self.parameters
        is_plain = parameters.get("booster", "gbtree") == "gbtree" and "updater" not in parameters
        on_cpu = "device" not in parameters and parameters.get("tree_method") != "gpu_hist"
        if LIBRARY >= (1, 7) and is_plain and on_cpu and _uses_histograms(parameters):
            return int(parameters.get("max_bin", _DEFAULT_MAX_BIN))
        return None


def read_settings(given: Mapping[str, str], tag: Version, *, gpus: int, has_validation: bool) -> Settings:
    """Return the settings that the hyperparameters ask for, or raise BadSetting."""
    # Each value that the image acts on is popped. Those that remain are the parameters for XGBoost.
    values = parse_hyperparameters(given, tag)
    notices = []
    metrics = values.pop("eval_metric", [])
    tuned = values.pop("_tuning_objective_metric", None)
    watched = tuned or (metrics[-1] if metrics else None)
    if tuned:
        metrics = sorted({*metrics, tuned})
    binary = BINARY_METRICS.intersection(metrics)
    if binary and values.get("num_class", 2) > 2:
        raise BadSetting(
            f"The metric {min(binary)} is for two classes", "Use the one whose name ends in _macro"
        )

    folds = values.pop("_kfold", None)
    patience = values.pop("early_stopping_rounds", None)
    can_stop_early = watched and (has_validation or folds)
    if tag < (1, 3):
        watched = None  # These images always watch the last metric in the log's line.
    elif patience and not can_stop_early:
        notices.append("As on AWS, early_stopping_rounds needs a validation channel and an eval_metric.")
        patience = None
    if values.pop("_nfold", None):
        notices.append(
            "_nfold has no effect. For cross-validation, use _kfold with the image 1.2-2 or later."
        )
    if values.pop("use_dask_gpu_training", None) == "true":
        notices.append("use_dask_gpu_training has no effect: each host trains on one GPU at most.")
    notices += _choose_device(values, gpus)

    return Settings(
        tag=tag,
        objective=values.get("objective", "multi:softmax" if "num_class" in values else DEFAULT_OBJECTIVE),
        rounds=values.pop("num_round"),
        library_metrics=[name for name in metrics if not is_added(name, tag)],
        added_metrics=[name for name in metrics if is_added(name, tag)],
        patience=patience,
        watched_metric=watched,
        csv_weights=values.pop("csv_weights", 0) == 1,
        saves_each_round=values.pop("save_model_on_termination", None) == "true",
        folds=folds,
        repeats=values.pop("_num_cv_round", 1),
        notices=notices,
        parameters=values,
    )


def _uses_histograms(parameters: Mapping[str, Any]) -> bool:
    method = parameters.get("tree_method", "auto")
    return method in ("hist", "gpu_hist") or (method == "auto" and LIBRARY >= (2, 0))


def _choose_device(parameters: dict[str, Any], gpus: int) -> list[str]:
    """Set the parameters that put the training on the GPU or the CPU, and return what to tell the user."""
    if not gpus:
        if parameters.get("predictor") == "gpu_predictor":
            del parameters["predictor"]
        if parameters.get("tree_method") != "gpu_hist":
            return []
        parameters["tree_method"] = "hist"
        return ["The job has no GPU, so it trains with hist on the CPU in place of gpu_hist."]
    if parameters.get("booster") == "gblinear" or "updater" in parameters or not _uses_histograms(parameters):
        return [
            "The job has a GPU, but trains on the CPU. To use the GPU, grow trees with tree_method gpu_hist."
        ]
    if LIBRARY >= (2, 0):
        parameters.update(tree_method="hist", device="cuda")
    else:
        parameters.update(tree_method="gpu_hist")
    return [f"Training runs on one of the job's {gpus} GPUs." if gpus > 1 else "Training runs on the GPU."]

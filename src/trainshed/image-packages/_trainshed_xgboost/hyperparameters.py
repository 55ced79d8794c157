"""Parses and checks built-in XGBoost's hyperparameters, as the image with a given tag does.

`_KINDS` says what values each one takes, and `_ADDED_IN` and `_REMOVED_IN` which images know it.
"""

from __future__ import annotations

import ast
import difflib
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sagemaker_algorithm_toolkit.exceptions import UserError

from _trainshed_xgboost.metrics import KNOWN_METRICS
from _trainshed_xgboost.versions import Version

DEFAULT_OBJECTIVE = "reg:squarederror"
_ALIASES = {"learning_rate": "eta", "min_split_loss": "gamma", "reg_lambda": "lambda", "reg_alpha": "alpha"}
_OBJECTIVES = """
    binary:hinge binary:logistic binary:logitraw count:poisson multi:softmax multi:softprob rank:map rank:ndcg
    rank:pairwise reg:absoluteerror reg:gamma reg:linear reg:logistic reg:pseudohubererror reg:squarederror
    reg:squaredlogerror reg:tweedie survival:aft survival:cox
"""
_LINEAR_UPDATERS = ["shotgun", "coord_descent"]
_REFRESHING_UPDATERS = ["refresh", "prune"]
_GROWING_UPDATERS = ["distcol", "grow_colmaker", "grow_histmaker", "grow_local_histmaker", "grow_skmaker"]


class BadSetting(UserError):
    """A hyperparameter or a channel is wrong. A rule of `trainshed why` knows the form of the message."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"Bad setting: {problem}. Fix: {fix}.")


class _Kind(NamedTuple):
    """The values that a hyperparameter takes."""

    wanted: str  # For the message.
    parse: Callable[[str], Any]  # Raises ValueError.


def _integer(low: int, high: float = math.inf) -> _Kind:
    def parse(text: str) -> int:
        if not low <= int(text) <= high:
            raise ValueError(text)
        return int(text)

    limits = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
    return _Kind(f"a whole number {limits}", parse)


def _number(interval: str) -> _Kind:
    """Return the kind of the numbers in an interval such as "(0, 1]"."""
    low, high = (float(limit) for limit in interval[1:-1].split(","))

    def parse(text: str) -> float:
        value = float(text)
        is_left_out = (value == low and interval[0] == "(") or (value == high and interval[-1] == ")")
        if is_left_out or not low <= value <= high:
            raise ValueError(text)
        return value

    return _Kind(f"a number in {interval}", parse)


def _one_of(words: str) -> _Kind:
    def parse(text: str) -> str:
        if text not in words.split():
            raise ValueError(text)
        return text

    return _Kind(f"one of {', '.join(words.split())}", parse)


def _metric(name: str) -> str:
    """Return the name if it is a known metric, or one with a threshold such as `error@0.7`. Raises ValueError."""
    base, has_threshold, threshold = name.partition("@")
    allowed = ("error", "ndcg", "map") if has_threshold else KNOWN_METRICS
    if base not in allowed:
        raise ValueError(name)
    if has_threshold:
        float(threshold)  # Raises unless it is a number.
    return name


def _metrics(text: str) -> list[str]:
    return [_metric(name) for name in text.split(",")]


def _objective_metric(text: str) -> str:
    """Return "rmse" for "validation:rmse". Raises ValueError."""
    channel, _, name = text.partition(":")
    if channel not in ("train", "validation"):
        raise ValueError(text)
    return _metric(name)


def _monotone_constraints(text: str) -> str:
    """Check a sign for each feature, and return them in the form "(1,0,-1)"."""
    signs = list(ast.literal_eval(text))
    if not set(signs) <= {-1, 0, 1}:
        raise ValueError(text)
    return f"({','.join(str(int(sign)) for sign in signs)})"


def _interaction_constraints(text: str) -> str:
    """Check groups of columns, and return them as JSON, such as "[[1, 2], [3, 4]]"."""
    groups = [list(group) for group in ast.literal_eval(text)]
    if not all(isinstance(column, int) and column >= 1 for group in groups for column in group):
        raise ValueError(text)
    return json.dumps(groups)


_SWITCH = _one_of("true false")
_SHARE = _number("(0, 1]")
_PROBABILITY = _number("[0, 1]")
_NOT_NEGATIVE = _number("[0, inf)")
_KINDS = {
    "_kfold": _integer(2),
    "_nfold": _integer(2),
    "_num_cv_round": _integer(1),
    "_tuning_objective_metric": _Kind("a metric such as validation:rmse", _objective_metric),
    "aft_loss_distribution": _one_of("normal logistic extreme"),
    "aft_loss_distribution_scale": _NOT_NEGATIVE,
    "alpha": _NOT_NEGATIVE,
    "base_score": _NOT_NEGATIVE,
    "booster": _one_of("gbtree gblinear dart"),
    "colsample_bylevel": _SHARE,
    "colsample_bynode": _SHARE,
    "colsample_bytree": _SHARE,
    "csv_weights": _integer(0, 1),
    "deterministic_histogram": _SWITCH,
    "dsplit": _one_of("row col"),
    "early_stopping_rounds": _integer(1),
    "eta": _PROBABILITY,
    "eval_metric": _Kind(
        "metrics such as rmse, auc, logloss, f1 or error@0.7, with commas between", _metrics
    ),
    "gamma": _NOT_NEGATIVE,
    "grow_policy": _one_of("depthwise lossguide"),
    "interaction_constraints": _Kind(
        "lists of columns above 0, as in [[1,2],[3,4]]", _interaction_constraints
    ),
    "lambda": _NOT_NEGATIVE,
    "lambda_bias": _PROBABILITY,
    "max_bin": _integer(0),
    "max_delta_step": _NOT_NEGATIVE,
    "max_depth": _integer(0),
    "max_leaves": _integer(0),
    "min_child_weight": _NOT_NEGATIVE,
    "monotone_constraints": _Kind("-1, 0 or 1 for each feature, as in (1,0,-1)", _monotone_constraints),
    "normalize_type": _one_of("tree forest"),
    "nthread": _integer(1),
    "num_class": _integer(2),
    "num_parallel_tree": _integer(1),
    "num_round": _integer(1),
    "objective": _one_of(_OBJECTIVES),
    "one_drop": _integer(0, 1),
    "predictor": _one_of("auto cpu_predictor gpu_predictor"),
    "prob_buffer_row": _integer(2),
    "process_type": _one_of("default update"),
    "rate_drop": _PROBABILITY,
    "refresh_leaf": _integer(0, 1),
    "sample_type": _one_of("uniform weighted"),
    "sampling_method": _one_of("uniform gradient_based"),
    "save_model_on_termination": _SWITCH,
    "scale_pos_weight": _number("(0, inf)"),
    "seed": _integer(-(2**31) + 1, 2**31 - 2),
    "silent": _integer(0, 1),
    "single_precision_histogram": _SWITCH,
    "sketch_eps": _number("(0, 1)"),
    "skip_drop": _PROBABILITY,
    "subsample": _SHARE,
    "tree_method": _one_of("auto exact approx hist gpu_hist"),
    "tweedie_variance_power": _number("(1, 2)"),
    "updater": _Kind("names of updaters, with commas between", str),
    "use_dask_gpu_training": _SWITCH,
    "verbosity": _integer(0, 3),
}
# The first image that takes a hyperparameter, and the first that no longer does. (1, 2, 2) is the tag 1.2-2.
_ADDED_IN = {
    **dict.fromkeys([*_ALIASES, "num_parallel_tree"], (0, 90, 2)),
    **dict.fromkeys(["interaction_constraints", "monotone_constraints", "save_model_on_termination"], (1, 0)),
    **dict.fromkeys(["aft_loss_distribution", "aft_loss_distribution_scale", "_nfold"], (1, 2)),
    **dict.fromkeys(["deterministic_histogram", "single_precision_histogram"], (1, 2)),
    **dict.fromkeys(["_kfold", "_num_cv_round"], (1, 2, 2)),
    **dict.fromkeys(["prob_buffer_row", "sampling_method"], (1, 3)),
    "use_dask_gpu_training": (1, 5),
}
_REMOVED_IN = {"silent": (1, 2), "_nfold": (1, 2, 2), "single_precision_histogram": (1, 7)}


def parse_hyperparameters(given: Mapping[str, str], tag: Version) -> dict[str, Any]:
    """Return the values, under their main names. Raises BadSetting where that image would refuse them."""
    values = {}
    for name, text in given.items():
        if name.startswith("sagemaker_"):  # The SDK's own notes.
            continue
        _check_name(name, tag)
        main_name = _ALIASES.get(name, name)
        kind = _KINDS[main_name]
        try:
            values[main_name] = kind.parse(text)
        except (ValueError, TypeError, SyntaxError):
            raise BadSetting(
                f"Hyperparameter {name} cannot be {text[:60]!r}", f"Give {kind.wanted}"
            ) from None
    if "num_round" not in values:
        raise BadSetting("Missing required hyperparameter: num_round", "Set it to the number of rounds")
    _check_together(values)
    if "updater" in values:
        _check_updaters(values)
    return values


def _check_name(name: str, tag: Version) -> None:
    """Raise BadSetting unless the image with this tag takes a hyperparameter of this name."""
    if name not in _KINDS and name not in _ALIASES:
        alike = difflib.get_close_matches(name, [*_KINDS, *_ALIASES], n=1)
        fix = f"Leave it out, or write {alike[0]} if you meant that" if alike else "Leave it out"
    elif name in _ADDED_IN and tag < _ADDED_IN[name]:
        fix = "Leave it out, or name a newer image: this one does not take it yet"
    elif name in _REMOVED_IN and tag >= _REMOVED_IN[name]:
        fix = "Leave it out: only older images take it"
    else:
        return
    raise BadSetting(f"Extraneous hyperparameter found: {name}", fix)


def _check_together(values: Mapping[str, Any]) -> None:
    """Raise BadSetting for hyperparameters that are each valid, but do not suit one another."""
    objective = values.get("objective", DEFAULT_OBJECTIVE)
    if objective.startswith("multi:") and "num_class" not in values:
        raise BadSetting(f"The objective {objective} needs num_class", "Set it to the number of classes")
    if "num_class" in values and "objective" in values and not objective.startswith("multi:"):
        fix = "Leave num_class out, or use multi:softmax or multi:softprob"
        raise BadSetting(f"The objective {objective} takes no num_class", fix)
    metrics = values.get("eval_metric", [])
    if "auc" in metrics and not objective.startswith(("binary:", "rank:")):
        fix = "Choose another eval_metric, or a binary: or rank: objective"
        raise BadSetting(f"The metric auc does not suit the objective {objective}", fix)
    if "aft-nloglik" in metrics and objective != "survival:aft":
        raise BadSetting("The metric aft-nloglik is for survival:aft alone", "Choose another eval_metric")
    for name, methods in (
        ("monotone_constraints", ["exact", "hist"]),
        ("interaction_constraints", ["exact", "hist", "approx"]),
    ):
        if name in values and values.get("tree_method") not in methods:
            fix = f"Set tree_method to {' or '.join(methods)}"
            raise BadSetting(f"Hyperparameter {name} works only with some tree methods", fix)


def _check_updaters(values: Mapping[str, Any]) -> None:
    """Raise BadSetting for an updater that does not suit the booster or process_type, or for two that clash."""
    updaters = values["updater"].split(",")
    if values.get("booster") == "gblinear":
        allowed = _LINEAR_UPDATERS
        exclusive = _LINEAR_UPDATERS
    elif values.get("process_type") == "update":
        allowed = _REFRESHING_UPDATERS
        exclusive = []
    else:
        allowed = [*_GROWING_UPDATERS, *_REFRESHING_UPDATERS, "sync"]
        exclusive = _GROWING_UPDATERS
    problem = f"Hyperparameter updater cannot be {values['updater'][:60]!r}"
    if not set(updaters) <= set(allowed):
        raise BadSetting(problem, f"Choose from {', '.join(allowed)}")
    if len([name for name in updaters if name in exclusive]) > 1:
        raise BadSetting(problem, f"Give only one of {', '.join(exclusive)}")

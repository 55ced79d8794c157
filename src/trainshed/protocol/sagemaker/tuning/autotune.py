"""Autotune: chooses the ranges of a tuning job whose request gives only an example value for each hyperparameter.

`create.py` calls this first, and goes on with a request that has ordinary ranges. AWS does not publish how it
chooses them, so the rules here are trainshed's own. They go by a hyperparameter's name, since a value alone does not
tell a depth, which may vary, from a number of classes, which may not.

The request lists such hyperparameters as AutoParameters, and the example value of each is its ValueHint, which this
file calls the hint.
"""

import copy
import math

from trainshed.model.plans.hyperparameters import unquote_hyperparameter
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.tuning.trial_request import definitions_of
from trainshed.protocol.validation.shapes import Document

_DEFAULT_TRIALS = 20
_LARGEST_HINT = 1e12

# Whole numbers, from half the hint to twice the hint.
_COUNTS = [
    "batch_size",
    "epochs",
    "hidden_dim",
    "hidden_size",
    "max_depth",
    "max_leaves",
    "min_samples_leaf",
    "mini_batch_size",
    "n_estimators",
    "num_boost_round",
    "num_epochs",
    "num_leaves",
    "num_round",
    "train_batch_size",
]
# Real numbers, from half the hint to twice the hint.
_PENALTIES = ["alpha", "gamma", "lambda", "max_delta_step", "min_child_weight", "reg_alpha", "reg_lambda"]
# From a tenth of the hint to ten times the hint, and at most 1.
_RATES = ["eta", "learning_rate", "lr", "weight_decay"]
# From half the hint to halfway between the hint and 1.
_SHARES = ["colsample_bylevel", "colsample_bynode", "colsample_bytree", "dropout", "momentum", "subsample"]


def resolve_autotune(sent: Document) -> tuple[Document, list[str]]:
    """Return the request with ranges in place of its AutoParameters, and notices that say what was chosen.

    A hyperparameter for which there is no rule becomes a static one, with its hint as the value.
    """
    request = copy.deepcopy(sent)
    config = request["HyperParameterTuningJobConfig"]
    notices: list[str] = []
    for definition in definitions_of(request):
        # The ranges are either the definition's own, or in the config. They are changed in place.
        ranges = definition.get("HyperParameterRanges", config.get("ParameterRanges", {}))
        for parameter in ranges.pop("AutoParameters", []):
            if "Autotune" not in request:
                raise InvalidRequest("AutoParameters need Autotune.", "Set its Mode to Enabled.")
            notices.append(_place_parameter(parameter, ranges, definition))
    if "Autotune" in request and config["Strategy"] != "Grid":
        config["ResourceLimits"].setdefault("MaxNumberOfTrainingJobs", _DEFAULT_TRIALS)
    return request, notices


def _place_parameter(parameter: Document, ranges: Document, definition: Document) -> str:
    """Add an AutoParameter to `ranges`, or else to the definition's static hyperparameters. Return the notice."""
    name = parameter["Name"]
    hint = parameter["ValueHint"]
    usual_name = name.lower().replace("-", "_")
    bounds = _bounds(usual_name, hint)
    if bounds is None:
        definition.setdefault("StaticHyperParameters", {}).setdefault(name, hint)
        return f"Autotune leaves {name} at {hint}. To tune it, give it a range."
    low, high = (f"{bound:.13g}" for bound in bounds)  # 13 digits hide the rounding errors of floats.
    scaling = "Logarithmic" if usual_name in _RATES else "Linear"
    field = "IntegerParameterRanges" if usual_name in _COUNTS else "ContinuousParameterRanges"
    chosen = {"Name": name, "MinValue": low, "MaxValue": high, "ScalingType": scaling}
    ranges.setdefault(field, []).append(chosen)
    return f"Autotune tries {name} from {low} to {high}. AWS may choose another range."


def _bounds(name: str, hint: str) -> tuple[float, float] | None:
    """Return the lowest and highest value to try, or None if no rule fits the name and its hint."""
    try:
        value = float(unquote_hyperparameter(hint))
    except ValueError:
        return None
    if not 0 < value <= _LARGEST_HINT:
        return None
    if name in _COUNTS and value.is_integer():
        return math.ceil(value / 2), value * 2
    if name in _PENALTIES:
        return value / 2, value * 2
    if name in _RATES and value <= 1:
        return value / 10, min(value * 10, 1)
    if name in _SHARES and value <= 1:
        return value / 2, (value + 1) / 2
    return None

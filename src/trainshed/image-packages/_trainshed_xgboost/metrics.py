"""The metrics that AWS's XGBoost image adds to the library's. They are defined as in scikit-learn, and ignore weights.

Each is computed in two steps. `error_sums` or `class_counts` sums over one host's rows. The hosts add their sums
together, and `error_metric` or `class_metric` turns the totals into the value for all rows.
"""

from __future__ import annotations

import numpy
from _trainshed_readers.batch import Array

from _trainshed_xgboost.versions import Version

_OF_CLASSES = """
    accuracy balanced_accuracy f1 f1_binary f1_macro precision precision_macro precision_micro recall
    recall_macro recall_micro
"""
_MINIMIZED = """
    aft-nloglik cox-nloglik error gamma-deviance gamma-nloglik logloss mae mape merror mlogloss mphe mse
    poisson-nloglik rmse rmsle tweedie-nloglik
"""
CLASS_METRICS = frozenset(_OF_CLASSES.split())
BINARY_METRICS = frozenset({"f1_binary", "precision", "recall"})
MAXIMIZED = CLASS_METRICS | {"auc", "aucpr", "interval-regression-accuracy", "map", "ndcg", "r2"}
KNOWN_METRICS = MAXIMIZED.union(_MINIMIZED.split())


def is_added(metric: str, tag: Version) -> bool:
    """Return whether the image with this tag computes the metric itself, and does not leave it to XGBoost."""
    if metric in ("rmse", "mae"):
        return tag >= (1, 3)
    return metric in CLASS_METRICS or metric in ("mse", "r2")


def printed_name(metric: str) -> str:
    """Return a metric as XGBoost prints it. That is `error@0.7` for `error@0.70`, and `error` for `error@0.5`."""
    if not metric.startswith("error@"):
        return metric
    threshold = float(metric.partition("@")[2])
    return "error" if threshold == 0.5 else f"error@{threshold:g}"


def error_sums(labels: Array, predictions: Array) -> Array:
    """Return the sums that `error_metric` needs."""
    labels = labels.astype(numpy.float64)
    if predictions.ndim > 1:
        predictions = predictions.argmax(axis=1)
    errors = predictions - labels
    return numpy.array(
        [len(labels), numpy.abs(errors).sum(), (errors**2).sum(), labels.sum(), (labels**2).sum()]
    )


def error_metric(metric: str, sums: Array) -> float:
    """Return mae, mse, rmse or r2."""
    count, absolute_errors, squared_errors, label_sum, squared_label_sum = map(float, sums)
    if metric == "mae":
        return absolute_errors / count
    if metric == "mse":
        return squared_errors / count
    if metric == "rmse":
        return float(numpy.sqrt(squared_errors / count))
    # What is left is r2. `variation` is the sum of the labels' squared distances from their mean.
    variation = squared_label_sum - label_sum**2 / count
    if variation <= 0:
        return 0.0 if squared_errors else 1.0
    return 1 - squared_errors / variation


def predicted_classes(predictions: Array, objective: str) -> Array:
    if predictions.ndim > 1:
        return predictions.argmax(axis=1)
    if objective == "binary:logitraw":
        return (predictions > 0).astype(int)
    return numpy.rint(predictions).astype(int)


def class_counts(labels: Array, predicted: Array, classes: int) -> Array:
    """Return three counts for each class: its rows, the rows predicted to be in it, and those that are both."""
    actual = labels.astype(int)
    predicted = predicted.clip(0, classes - 1)
    groups = (actual, predicted, actual[actual == predicted])
    return numpy.array([numpy.bincount(group, minlength=classes) for group in groups])


def class_metric(metric: str, counts: Array) -> float:
    """Return the value of one of CLASS_METRICS, from the result of `class_counts`."""
    actual, predicted, right = counts
    if metric in ("accuracy", "precision_micro", "recall_micro"):
        return float(right.sum() / actual.sum())
    if metric == "balanced_accuracy":
        return float((right[actual > 0] / actual[actual > 0]).mean())
    if metric.startswith("precision"):
        by_class = right / numpy.maximum(predicted, 1)
    elif metric.startswith("recall"):
        by_class = right / numpy.maximum(actual, 1)
    else:  # One of the f1 metrics.
        by_class = 2 * right / numpy.maximum(actual + predicted, 1)
    if metric in BINARY_METRICS:
        return float(by_class[1])  # The positive class.
    # The macro average, over the classes that occur among the labels or the predictions.
    return float(by_class[actual + predicted > 0].mean())

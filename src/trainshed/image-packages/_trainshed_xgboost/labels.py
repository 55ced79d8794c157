"""Checks that the labels of built-in XGBoost's data lie in the range that its objective and metrics take."""

from __future__ import annotations

import numpy
from _trainshed_readers.batch import Array, BadData, Batch

from _trainshed_xgboost.settings import Settings

_LABEL_FIRST = "Put the label in the first column, with no index before it"


def check_labels(settings: Settings, batch: Batch) -> None:
    """Raise BadData for the first label that does not suit the settings."""
    labels: Array = batch.labels
    objective = settings.objective
    objective_needs_classes = objective.startswith("multi:") or objective == "binary:hinge"
    metrics_need_classes = settings.counts_classes  # As accuracy does, whatever the objective.
    if objective_needs_classes or metrics_need_classes:
        last = settings.classes - 1
        is_wrong = (labels < 0) | (labels > last) | (labels != numpy.floor(labels))
        wanted = f"whole numbers from 0 to {last}"
        fix = "number the classes from 0"
        if objective.startswith("multi:"):
            fix += ", with num_class set to their count"
    elif objective in ("binary:logistic", "binary:logitraw", "reg:logistic"):
        is_wrong = (labels < 0) | (labels > 1)
        wanted = "labels from 0 to 1"
        fix = "write the two classes as 0 and 1"
    elif objective in ("count:poisson", "reg:tweedie"):
        is_wrong = labels < 0
        wanted = "labels of 0 or more"
        fix = "drop such rows or choose another objective"
    elif objective == "reg:gamma":
        is_wrong = labels <= 0
        wanted = "labels above 0"
        fix = "drop such rows or choose reg:tweedie"
    elif objective == "reg:squaredlogerror":
        is_wrong = labels <= -1
        wanted = "labels above -1"
        fix = "drop such rows or choose another objective"
    else:
        return
    rows = numpy.flatnonzero(is_wrong)
    if rows.size:
        subject = f"{objective} with these metrics" if metrics_need_classes else objective
        problem = f"the label is {labels[rows[0]]:g}, and {subject} takes {wanted}"
        raise BadData(batch.place_of(rows[0]), problem, f"{_LABEL_FIRST}, and {fix}")

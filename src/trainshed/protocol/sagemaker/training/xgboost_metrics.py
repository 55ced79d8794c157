"""The metrics that AWS defines for its XGBoost image, so that a tuner can name one without a regex."""

import re

from trainshed.model.images.names import parse_image
from trainshed.protocol.validation.shapes import Document

_NAME = re.compile(r"(train|validation):([\w@.-]{1,64})", re.ASCII)
_NUMBER = r"([-+]?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?)"


def with_xgboost_metric(algorithm: Document, metric: str) -> Document:
    """Return the AlgorithmSpecification with `metric` defined, if it is one of XGBoost's and has no regex."""
    defined = algorithm.get("MetricDefinitions", [])
    parts = _NAME.fullmatch(metric)
    is_xgboost = parse_image(algorithm.get("TrainingImage", "")).framework == "xgboost"
    if not (parts and is_xgboost) or any(each["Name"] == metric for each in defined):
        return algorithm
    # XGBoost prints "[3]<tab>train-rmse:1.5<tab>validation-rmse:2.5", and CloudWatch spells a tab #011.
    regex = f"#011{parts[1]}-{re.escape(parts[2])}:{_NUMBER}"
    return {**algorithm, "MetricDefinitions": [*defined, {"Name": metric, "Regex": regex}]}

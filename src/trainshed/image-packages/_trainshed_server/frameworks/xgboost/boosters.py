"""The built-in algorithm's model: one booster, which is XGBoost's word for a trained model, or several.

Cross-validation saves a booster for each fold. As an ensemble, they predict their mean, or vote on a class.
"""

from __future__ import annotations

import json
import os
from typing import Any

import numpy
from _trainshed_xgboost.model_file import MODEL_NAME, is_pickle, load_model
from _trainshed_xgboost.versions import LIBRARY

_OBJECTIVES_THAT_VOTE = ("multi:softmax", "binary:hinge")


class Boosters:
    """The boosters in the files at the top of a model's folder. Unless it `is_ensemble`, only one is loaded."""

    def __init__(self, model_dir: str, *, is_ensemble: bool) -> None:
        names = sorted(entry.name for entry in os.scandir(model_dir) if entry.is_file())
        names = [name for name in names if not name.startswith(".")]
        if not names:
            raise FileNotFoundError(
                f"The model has no file at its top. Pack {MODEL_NAME} without a folder around it."
            )
        if not is_ensemble:
            names = [MODEL_NAME] if MODEL_NAME in names else names[:1]
        self._boosters = [_load(model_dir, name) for name in names]
        first = self._boosters[0]
        self.objective = ""
        self.class_count = 0
        if hasattr(first, "save_config"):  # XGBoost 0.90 lacks it.
            learner = json.loads(first.save_config())["learner"]
            self.objective = learner["objective"]["name"]
            self.class_count = int(learner["learner_model_param"].get("num_class", 0))
        # The width is the number of features. AWS's image checks a request's width only if the model is pickled.
        self._width = None
        if is_pickle(os.path.join(model_dir, names[0])):
            self._width = first.num_features() if hasattr(first, "num_features") else len(first.feature_names)

    def predict(self, matrix: Any, *, is_libsvm: bool) -> Any:
        self._check_width(matrix.num_col(), is_libsvm)
        predictions = [_predict(booster, matrix) for booster in self._boosters]
        if len(predictions) == 1:
            return predictions[0]
        if self.objective in _OBJECTIVES_THAT_VOTE:
            # After transposing, each row has every booster's vote for one record.
            winners = [numpy.bincount(votes).argmax() for votes in numpy.array(predictions, int).T]
            return numpy.array(winners, numpy.float32)
        return numpy.mean(predictions, axis=0)

    def _check_width(self, width: int, is_libsvm: bool) -> None:
        if self._width is None:
            return
        # As in AWS's image, libsvm may have one column too many, or any number too few.
        # Other formats may have one column too few.
        fits = width <= self._width + 1 if is_libsvm else self._width in (width, width + 1)
        if not fits:
            raise ValueError(
                f"The request has {width} features, and the model has {self._width}. Send no label."
            )


def _load(model_dir: str, name: str) -> Any:
    try:
        booster = load_model(os.path.join(model_dir, name))
        booster.set_param("nthread", 1)
    except Exception as error:
        raise ValueError(
            f"The file {name} is not a Booster that XGBoost {'.'.join(map(str, LIBRARY))} can load. Each file at"
            " the model's top must be one, saved by this version of XGBoost or with save_model."
        ) from error
    return booster


def _predict(booster: Any, matrix: Any) -> Any:
    """Return one booster's predictions.

    As in AWS's image, only the trees up to `best_ntree_limit` are used, if early stopping has set that. A
    limit of 0 means all trees.
    """
    limit = int(getattr(booster, "best_ntree_limit", 0) or 0)
    if LIBRARY < (2,):
        return booster.predict(matrix, validate_features=False, ntree_limit=limit)
    return booster.predict(matrix, validate_features=False, iteration_range=(0, limit))

"""Cross-validation, which the hyperparameter `_kfold` asks for.

The rows are divided into that many folds. For each fold, a model trains on the other folds and predicts this one.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
from _trainshed_readers.batch import Array
from sagemaker_xgboost_container.distributed import RabitHelper

from _trainshed_xgboost.boosting import boost, print_scores
from _trainshed_xgboost.hyperparameters import BadSetting
from _trainshed_xgboost.metrics import predicted_classes
from _trainshed_xgboost.settings import Settings


def cross_validate(
    settings: Settings,
    matrix: Any,
    cluster: RabitHelper,
    model_path: str,
    checkpoint_folder: str | None,
    output_folder: str,
) -> None:
    """Train a model for each fold of the data in `matrix`, and do all of that `settings.repeats` times.

    The models are saved as `model_path` with -0, -1 and so on. `predictions.csv` in the output folder gets a line for
    each row: its label, its mean prediction and, for a classifier, its most often predicted class. `cluster` is the
    hosts that train together, of which only the master writes that file.
    """
    assert settings.folds
    labels = matrix.get_label()
    if len(labels) < settings.folds:
        raise BadSetting(f"_kfold is {settings.folds}, and there are {len(labels)} rows", "Use fewer folds")
    has_classes = settings.objective.startswith(("binary:", "multi:"))
    # Seeded, so that a job that resumes has the same folds.
    random = numpy.random.RandomState(settings.parameters.get("seed", 0) % 2**32)
    # Each row's predicted value and class, in each repeat.
    values = numpy.zeros((len(labels), settings.repeats))
    classes = numpy.zeros((len(labels), settings.repeats), int)
    all_scores: list[dict[str, float]] = []
    for repeat in range(settings.repeats):
        order = random.permutation(len(labels))
        if has_classes:  # Sorted by class, so that each fold gets its share of every class.
            order = order[numpy.argsort(labels[order], kind="stable")]
        for fold in range(settings.folds):
            held_out = numpy.sort(order[fold :: settings.folds])
            matrices = {
                "train": matrix.slice(numpy.setdiff1d(order, held_out).tolist()),
                "validation": matrix.slice(held_out.tolist()),
            }
            number = len(all_scores)
            print(f"Train cross validation fold {fold + 1}")
            checkpoints = os.path.join(checkpoint_folder, f"model-{number}") if checkpoint_folder else None
            booster, scores = boost(settings, matrices, cluster, f"{model_path}-{number}", checkpoints)
            all_scores.append(scores)
            predictions = booster.predict(matrices["validation"])
            values[held_out, repeat] = predictions.max(axis=1) if predictions.ndim > 1 else predictions
            classes[held_out, repeat] = predicted_classes(predictions, settings.objective)
    if not cluster.is_master:
        return
    print("The mean over all folds:")
    print_scores(settings.rounds, _means(all_scores))
    columns = [labels, values.mean(axis=1)]
    if has_classes:
        columns.append(_most_common(classes))
    numpy.savetxt(
        os.path.join(output_folder, "predictions.csv"), numpy.column_stack(columns), fmt="%f", delimiter=","
    )


def _means(all_scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: float(numpy.mean([scores[name] for scores in all_scores])) for name in all_scores[0]}


def _most_common(classes: Array) -> Array:
    """Return each row's most common class."""
    votes = [(classes == each).sum(axis=1) for each in range(classes.max() + 1)]
    return numpy.argmax(votes, axis=0)

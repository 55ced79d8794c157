"""Trains one model, round by round.

The loop is ours, and not `xgboost.train`, because that function's callbacks differ from version to version.

Two versions matter here. `settings.tag` is that of the AWS image that the job names, whose behaviour we copy.
`LIBRARY` is that of the xgboost package that is installed.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import xgboost
from sagemaker_xgboost_container.checkpointing import SaveCheckpointCallBack, load_checkpoint
from sagemaker_xgboost_container.distributed import RabitHelper

from _trainshed_xgboost import metrics
from _trainshed_xgboost.model_file import save_model
from _trainshed_xgboost.settings import Settings
from _trainshed_xgboost.versions import LIBRARY

_ADDED_METRIC_DIGITS = 6  # All that XGBoost keeps of them, and so all that early stopping sees on AWS.


def boost(
    settings: Settings,
    matrices: Mapping[str, Any],
    cluster: RabitHelper,
    model_path: str,
    checkpoint_folder: str | None,
) -> tuple[Any, dict[str, float]]:
    """Train on `matrices["train"]`, and save the model. Return it, with the scores of the last round.

    `matrices` has a DMatrix for each channel. Every host of the `cluster` runs this, and only its master saves.
    """
    checkpoint, rounds_done = load_checkpoint(checkpoint_folder)
    booster = xgboost.Booster(settings.parameters, list(matrices.values()), model_file=checkpoint)
    for metric in settings.library_metrics:
        booster.set_param("eval_metric", metric)
    stopping = _EarlyStopping(settings, booster)
    checkpoints = None
    if checkpoint_folder and cluster.is_master:
        checkpoints = SaveCheckpointCallBack(checkpoint_folder)

    scores = {}
    if checkpoint:
        print(f"Resuming after round {rounds_done - 1}, from {os.path.basename(checkpoint)}.")
        scores = _evaluate(settings, booster, matrices, cluster, rounds_done - 1)
    while rounds_done < settings.rounds and not stopping.is_due(rounds_done):
        booster.update(matrices["train"], rounds_done)
        scores = _evaluate(settings, booster, matrices, cluster, rounds_done)
        stopping.record(rounds_done, scores)
        rounds_done += 1
        if checkpoints:
            checkpoints.after_iteration(booster)
        if settings.saves_each_round and cluster.is_master:
            save_model(booster, model_path, settings.tag)

    if stopping.best_round is not None:
        print(f"The best round is {stopping.best_round}.")
    booster = _finished(settings, booster, stopping, rounds_done)
    if cluster.is_master:
        save_model(booster, model_path, settings.tag)
    return booster, scores


def print_scores(round_number: int, scores: Mapping[str, float]) -> None:
    """Print the line in which the job's metric definitions find their values."""
    number_format = "g" if LIBRARY < (1, 0) else ".5f"
    print(
        f"[{round_number}]", *(f"{name}:{value:{number_format}}" for name, value in scores.items()), sep="\t"
    )


def _evaluate(
    settings: Settings, booster: Any, matrices: Mapping[str, Any], cluster: RabitHelper, round_number: int
) -> dict[str, float]:
    """Print and return the scores, under names such as `train-rmse`."""
    line = booster.eval_set([(matrix, name) for name, matrix in matrices.items()], round_number)
    # The line is like `[7] train-rmse:0.31 validation-rmse:0.42`, with tabs between the words.
    pairs = (word.rpartition(":") for word in line.split()[1:])
    scores = {name: float(value) for name, _, value in pairs}
    for name, matrix in matrices.items():
        for metric, value in _added_scores(settings, booster, matrix, cluster).items():
            # Early stopping may watch the last score, so ours must come last even if XGBoost has one of its name.
            scores.pop(f"{name}-{metric}", None)
            scores[f"{name}-{metric}"] = round(value, _ADDED_METRIC_DIGITS)
    if settings.tag >= (1, 3):  # These images print one channel's scores after the other's.
        by_channel = {}
        for name in matrices:
            by_channel.update({key: score for key, score in scores.items() if key.startswith(f"{name}-")})
        scores = by_channel
    if cluster.is_master:
        print_scores(round_number, scores)
    return scores


def _added_scores(settings: Settings, booster: Any, matrix: Any, cluster: RabitHelper) -> dict[str, float]:
    """Return the scores that the image adds to XGBoost's own, over the rows of all hosts."""
    if not settings.added_metrics:
        return {}
    labels = matrix.get_label()
    predictions = booster.predict(matrix)
    # `synchronize` returns the value of every host.
    sums = sum(cluster.synchronize(metrics.error_sums(labels, predictions)))
    counts = None
    if settings.counts_classes:
        predicted = metrics.predicted_classes(predictions, settings.objective)
        counts = sum(cluster.synchronize(metrics.class_counts(labels, predicted, settings.classes)))
    scores = {}
    for name in settings.added_metrics:
        if name in metrics.CLASS_METRICS:
            scores[name] = metrics.class_metric(name, counts)
        else:
            scores[name] = metrics.error_metric(name, sums)
    return scores


class _EarlyStopping:
    """Decides when training stops early. `settings.patience` is the hyperparameter `early_stopping_rounds`.

    The best round is kept in the booster, so that a checkpoint has it too.
    """

    def __init__(self, settings: Settings, booster: Any) -> None:
        self._settings = settings
        self._booster = booster

    @property
    def best_round(self) -> int | None:
        if not self._settings.patience or self._booster.attr("best_score") is None:
            return None
        return int(self._booster.attr("best_iteration"))

    def is_due(self, rounds_done: int) -> bool:
        """Return whether `patience` rounds have followed the best one."""
        best_round = self.best_round
        patience = self._settings.patience
        return best_round is not None and patience is not None and rounds_done > best_round + patience

    def record(self, round_number: int, scores: Mapping[str, float]) -> None:
        """Note this round as the best, unless an earlier one has as good a score in the same metric."""
        if not self._settings.patience:
            return
        watched = self._settings.watched_metric
        name = f"validation-{metrics.printed_name(watched)}" if watched else list(scores)[-1]
        score = scores[name]
        # A checkpoint's best score may be in another metric. One that names no metric is taken to be in ours.
        if self.best_round is not None and self._booster.attr("best_metric") in (name, None):
            best = float(self._booster.attr("best_score"))
            metric = name.partition("-")[2].partition("@")[0]  # "validation-ndcg@5" gives "ndcg".
            is_maximized = metric in metrics.MAXIMIZED
            is_better = score > best if is_maximized else score < best
            if not is_better:
                return
        self._booster.set_attr(best_iteration=str(round_number), best_score=repr(score), best_metric=name)


def _finished(settings: Settings, booster: Any, stopping: _EarlyStopping, rounds_done: int) -> Any:
    """Return the model as the job's image would leave it. Images from 1.3 on drop the rounds after the best."""
    best_round = stopping.best_round
    best_score = booster.attr("best_score")
    can_be_cut = LIBRARY >= (1, 3) and settings.parameters.get("booster") != "gblinear"
    if best_round is not None and settings.tag >= (1, 3) and can_be_cut:
        booster = booster[: best_round + 1]
        booster.set_attr(best_iteration=str(best_round), best_score=best_score)
    if best_round is None:
        booster.set_attr(best_iteration=None, best_score=None)  # A checkpoint may have brought them.
    if LIBRARY < (2, 0):
        # Programs that predict with these versions read from the model how many of its trees to use.
        last_round = rounds_done - 1 if best_round is None else best_round
        trees = (last_round + 1) * settings.parameters.get("num_parallel_tree", 1)
        booster.best_iteration = last_round
        booster.best_ntree_limit = trees
        if best_round is not None:
            booster.best_score = float(best_score)
        if LIBRARY >= (1, 4):
            booster.set_attr(best_iteration=str(last_round), best_ntree_limit=str(trees))
    return booster

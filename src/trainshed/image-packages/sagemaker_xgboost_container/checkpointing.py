"""Saves a booster after each round as `xgboost-checkpoint.ROUND`, and resumes from the newest.

It stands in for the module of this name in AWS's XGBoost image, which users' training scripts import, so its
public names and arguments are AWS's. A booster is XGBoost's model, and rounds count from 0.
"""

from __future__ import annotations

import os
import re
from typing import Any

import xgboost
from _trainshed_stand_ins import missing

CHECKPOINT_FILENAME = "xgboost-checkpoint"
TEMP_FILE_SUFFIX = ".sagemaker-ignore"
_DEFAULT_ROUNDS = 10  # That of `xgboost.train`.
# Before XGBoost 1.3, a callback has no base class, and is called like a function.
_Callback = getattr(xgboost.callback, "TrainingCallback", object)


def train(train_args: dict[str, Any], checkpoint_dir: str) -> Any:
    """Call `xgboost.train` for the rounds that the checkpoints do not have yet."""
    newest, rounds_done = load_checkpoint(checkpoint_dir)
    resumed = {
        "xgb_model": newest,
        "num_boost_round": train_args.get("num_boost_round", _DEFAULT_ROUNDS) - rounds_done,
        "callbacks": [*train_args.get("callbacks", ()), save_checkpoint(checkpoint_dir)],
    }
    return xgboost.train(**{**train_args, **resumed})


def load_checkpoint(checkpoint_dir: str | None, max_try: int = 5) -> tuple[str | None, int]:
    """Return the newest checkpoint's path and the number of rounds in it, or None and 0. `max_try` is unused."""
    if not checkpoint_dir or not os.path.isdir(checkpoint_dir):
        return None, 0
    matches = (re.fullmatch(rf"{CHECKPOINT_FILENAME}\.(\d+)", name) for name in os.listdir(checkpoint_dir))
    last = max((int(match[1]) for match in matches if match), default=None)
    if last is None:
        return None, 0
    return _path(checkpoint_dir, last), last + 1


class SaveCheckpointCallBack(_Callback):  # type: ignore[misc, valid-type]
    """Saves a checkpoint after each round, and keeps the last `max_to_keep` of this run.

    The numbers go on from the newest checkpoint in the folder. The unused arguments are those of the real class.
    """

    def __init__(
        self,
        checkpoint_dir: str,
        start_iteration: int = 0,
        max_to_keep: int = 5,
        num_round: int | None = None,
        rank: int = 0,
        iteration: int = 0,
        end_iteration: int | None = None,
    ) -> None:
        super().__init__()
        os.makedirs(checkpoint_dir, exist_ok=True)
        self._folder = checkpoint_dir
        self._max_to_keep = max_to_keep
        self._rank = rank  # This host's number in distributed training. Only host 0 saves.
        _, rounds_done = load_checkpoint(checkpoint_dir)
        self._next_round = rounds_done or (start_iteration + iteration)
        self._saved: list[str] = []

    def after_iteration(self, model: Any, epoch: int = 0, evals_log: Any = None) -> bool:
        if self._rank == 0:
            path = _path(self._folder, self._next_round)
            model.save_model(path + TEMP_FILE_SUFFIX)
            os.replace(path + TEMP_FILE_SUFFIX, path)
            self._next_round += 1
            self._saved.append(path)
            if len(self._saved) > self._max_to_keep:
                os.remove(self._saved.pop(0))
        return False  # Training goes on.

    def __call__(self, env: Any) -> None:
        """Do as `after_iteration` does, for XGBoost before 1.3."""
        if env.rank == 0:
            self.after_iteration(env.model)


save_checkpoint = SaveCheckpoint = SaveCheckpointCallBack  # Scripts use any of these names.


def __getattr__(name: str) -> Any:
    """Raise an error that explains itself when a script uses a name that this stand-in lacks."""
    raise AttributeError(missing(f"{__name__}.{name}"))


def _path(folder: str, round_number: int) -> str:
    return os.path.join(folder, f"{CHECKPOINT_FILENAME}.{round_number}")

"""Saves and loads `xgboost-model`, the file in which built-in XGBoost keeps a trained model."""

from __future__ import annotations

import os
import pickle
from contextlib import suppress
from typing import Any

import xgboost

from _trainshed_xgboost.versions import Version

MODEL_NAME = "xgboost-model"
_PICKLE_PROTOCOL = 4
_PICKLE_OPENING = b"\x80"


def save_model(booster: Any, path: str, tag: Version) -> None:
    """Write the model atomically, in the format of the AWS image whose version is `tag`.

    Images before 1.3 write a pickle, and later ones XGBoost's own format.
    """
    unfinished = f"{path}-unfinished"
    try:
        if tag < (1, 3):
            with open(unfinished, "wb") as file:
                pickle.dump(booster, file, _PICKLE_PROTOCOL)
        else:
            booster.save_model(unfinished)
        os.replace(unfinished, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(unfinished)


def is_pickle(path: str) -> bool:
    with open(path, "rb") as file:
        start = file.read(64)
    # The first byte is no proof, since XGBoost's binary format opens with a float, which may start with any byte.
    # A pickle also names the module of the model's class.
    return start.startswith(_PICKLE_OPENING) and b"xgboost." in start


def load_model(path: str) -> Any:
    """Return the Booster in a file of either format. A pickle runs code, so load only the job's own model."""
    if not is_pickle(path):
        return xgboost.Booster(model_file=path)
    with open(path, "rb") as file:
        return pickle.load(file)

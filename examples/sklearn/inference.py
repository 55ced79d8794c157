"""Loads the forest that train.py has saved. The image's defaults read each request and write its answer."""

import os

import joblib


def model_fn(model_dir):
    return joblib.load(os.path.join(model_dir, "model.joblib"))

"""Serves the forest. Run as a program, with a model's folder and a request, it answers once and ends."""

import json
import os
import sys

import joblib


def model_fn(model_dir):
    return joblib.load(os.path.join(model_dir, "model.joblib"))


def transform_fn(model, body, content_type, accept):
    answer = {"trees": model.n_estimators, "labels": model.predict(json.loads(body)).tolist()}
    return json.dumps(answer), "application/json"


if __name__ == "__main__":
    print(transform_fn(model_fn(sys.argv[1]), sys.argv[2], None, None)[0])

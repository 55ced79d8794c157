"""Calls the readers and the checks for the tests, in an environment that has XGBoost. It talks in pickles."""

import contextlib
import io
import os
import pickle
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy
import pandas
import xgboost
from _trainshed_readers import csv_reader, text
from _trainshed_readers.batch import BadData
from _trainshed_readers.table import TableReader
from _trainshed_xgboost import metrics
from _trainshed_xgboost.boosting import boost
from _trainshed_xgboost.hyperparameters import BadSetting
from _trainshed_xgboost.matrices import to_dmatrix
from _trainshed_xgboost.model_file import load_model, save_model
from _trainshed_xgboost.settings import read_settings
from _trainshed_xgboost.versions import parse_version


def contents(matrix):
    """Return what XGBoost has: each row is a dict of the values that are not missing."""
    rows = [dict(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in matrix.get_data()]
    labels, weights = matrix.get_label().tolist(), matrix.get_weight().tolist()
    return {"labels": labels, "weights": weights, "rows": rows, "width": matrix.num_col()}


def read(data_format, *files, csv_weights=False, block_bytes=text.BLOCK_BYTES, with_arrow=True):
    """Return the contents of the files, which are named a, b and so on, or else the error's message."""
    names = "abc"[: len(files)]
    for number, name in enumerate(names):
        Path(name).write_bytes(files[number])
    parse = csv_reader._parse_with_arrow if with_arrow else mock.Mock(return_value=None)
    with (
        mock.patch.object(text, "BLOCK_BYTES", block_bytes),
        mock.patch.object(csv_reader, "_parse_with_arrow", parse),
    ):
        try:
            table = TableReader(csv_weights=csv_weights).read([(name, name) for name in names], data_format)
        except BadData as error:
            return str(error)
    return table and contents(to_dmatrix(table))


def read_with_xgboost(options, content):
    Path("file").write_bytes(content)
    return contents(xgboost.DMatrix(f"file?{options}"))


def labels_in_pipe(data_format, content):
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    return TableReader().read([(reading, "pipe")], data_format).labels.tolist()


def saved_and_loaded(tag):
    save_model(xgboost.train({}, xgboost.DMatrix(numpy.eye(2), label=[0, 1]), 2), "model", tag)
    is_pickle = b"xgboost.core" in Path("model").read_bytes()
    return {"is_pickle": is_pickle, "rounds": load_model("model").num_boosted_rounds()}


def parquet(columns, **options):
    """Return a Parquet file with these columns."""
    file = io.BytesIO()
    pandas.DataFrame(columns).to_parquet(file, **options)
    return file.getvalue()


def added_metrics(labels, predictions, classes):
    """Return the value of each metric that the image adds."""
    labels, predictions = numpy.array(labels), numpy.array(predictions)
    counts, sums = metrics.class_counts(labels, predictions, classes), metrics.error_sums(labels, predictions)
    scores = {name: metrics.class_metric(name, counts) for name in metrics.CLASS_METRICS}
    return scores | {name: metrics.error_metric(name, sums) for name in ("mae", "mse", "rmse", "r2")}


def settings(given, tag="3.2-0", gpus=0):
    """Return the parameters for XGBoost, or the error's message."""
    try:
        return read_settings(given, parse_version(tag), gpus=gpus, has_validation=True).parameters
    except BadSetting as error:
        return str(error)


def rounds_until_stopped(metric):
    """Return the rounds that are kept when this metric is watched, on data that the first round learns."""
    given = {"num_round": "9", "objective": "binary:logistic", "early_stopping_rounds": "2", "eta": "1"}
    chosen = read_settings({**given, "eval_metric": metric}, (3, 0), gpus=0, has_validation=True)
    labels = numpy.arange(100) % 2
    matrix = xgboost.DMatrix(labels[:, None], label=labels)
    with contextlib.redirect_stdout(io.StringIO()):  # The tests read our output.
        cluster = mock.Mock(is_master=True)
        booster, _ = boost(chosen, {"train": matrix, "validation": matrix}, cluster, "model", None)
    return booster.num_boosted_rounds()


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    while sys.stdin.buffer.peek(1):
        name, arguments, keywords = pickle.load(sys.stdin.buffer)
        try:
            answer = globals()[name](*arguments, **keywords)
        except Exception as error:
            answer = RuntimeError(repr(error))
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()

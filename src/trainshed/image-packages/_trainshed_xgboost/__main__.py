"""Runs built-in XGBoost on one of a job's hosts, as `python -m _trainshed_xgboost TAG`.

1. It checks the channels and the hyperparameters, as the image with that tag would.
2. It reads this host's data.
3. The hosts agree on which of them have data, and on the number of features.
4. They train one model together, or one for each fold, and the first host saves it.

`facts` is the job's SM_TRAINING_ENV: its hosts, channels and folders.
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import signal
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from _trainshed_readers.batch import BadData, SparseRows
from _trainshed_readers.table import CSV, Table, TableReader
from _trainshed_stand_ins import job_description
from sagemaker_algorithm_toolkit.exceptions import UserError
from sagemaker_xgboost_container.checkpointing import load_checkpoint
from sagemaker_xgboost_container.distributed import Rabit, exchange

from _trainshed_xgboost.boosting import boost
from _trainshed_xgboost.channels import ChannelFiles, find_channels
from _trainshed_xgboost.cross_validation import cross_validate
from _trainshed_xgboost.hyperparameters import BadSetting
from _trainshed_xgboost.labels import check_labels
from _trainshed_xgboost.matrices import to_dmatrix
from _trainshed_xgboost.model_file import MODEL_NAME
from _trainshed_xgboost.settings import Settings, read_settings
from _trainshed_xgboost.versions import LIBRARY, parse_version


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("tag", help="the image's, such as 1.7-1")
    parser.add_argument("--gpus", type=int, default=0)
    parser.add_argument("--checkpoints", help="their folder")
    arguments = parser.parse_args()
    # Models and checkpoints have AWS's names, with no extension from which XGBoost could tell their format.
    warnings.filterwarnings("ignore", message=".*(UBJSON|Unknown file format)")
    try:
        _train(job_description()["facts"], arguments)
    except UserError as error:
        sys.exit(f"UserError: {error}")


def _train(facts: Mapping[str, Any], arguments: argparse.Namespace) -> None:
    print(f"Running built-in XGBoost, with the library's version {'.'.join(map(str, LIBRARY))}.")
    tag = parse_version(arguments.tag)
    channels = find_channels(facts, tag)
    with open(os.path.join(facts["input_config_dir"], "hyperparameters.json"), encoding="utf-8") as file:
        given = json.load(file)
    settings = read_settings(given, tag, gpus=arguments.gpus, has_validation="validation" in channels)
    for notice in settings.notices:
        print(notice)
    if settings.saves_each_round:  # The model so far is on the disk, so a stop is no failure.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    tables = _read_tables(channels, settings)
    hosts, width = _agree_on_hosts(facts, tables)
    if facts["current_host"] not in hosts:
        print(f"{facts['current_host']} lacks data in a channel, and takes no part in the training.")
        return
    # XGBoost sorts each feature's values into ranges, called bins. A matrix that holds only each value's bin saves
    # memory, but three cases need the values: several hosts must share their bins, the folds of cross-validation
    # are slices of the matrix, and a checkpoint's trees may split inside a bin.
    checkpoint, _ = load_checkpoint(arguments.checkpoints)
    needs_values = bool(len(hosts) > 1 or settings.folds or checkpoint)
    matrices = _matrices(tables, width, None if needs_values else settings.quantile_bins)

    model_path = os.path.join(facts["model_dir"], MODEL_NAME)
    # Rabit is XGBoost's way of sharing results between hosts. Entering it waits for all of them.
    with Rabit(hosts, facts["current_host"]) as cluster:
        if settings.folds:
            output = facts["output_data_dir"]
            cross_validate(settings, matrices["train"], cluster, model_path, arguments.checkpoints, output)
        else:
            boost(settings, matrices, cluster, model_path, arguments.checkpoints)


def _read_tables(channels: Mapping[str, ChannelFiles], settings: Settings) -> dict[str, Table | None]:
    """Return each channel's rows on this host. For cross-validation, all of them are under `train`."""
    train = channels["train"]
    if settings.csv_weights and train.data_format != CSV:
        print(f"csv_weights has no effect on {train.data_format}.")
    if settings.folds and "validation" in channels:
        if channels["validation"].data_format != train.data_format:
            raise BadSetting("_kfold joins two channels of different formats", "Give both in one format")
        channels = {"train": ChannelFiles(train.data_format, train.files + channels["validation"].files)}
    reader = TableReader(
        csv_weights=settings.csv_weights, check_labels=functools.partial(check_labels, settings)
    )
    return {name: reader.read(channel.files, channel.data_format) for name, channel in channels.items()}


def _agree_on_hosts(facts: Mapping[str, Any], tables: Mapping[str, Table | None]) -> tuple[list[str], int]:
    """Return the hosts that have rows in every channel, and the number of features. Raises BadData."""
    present = [table for table in tables.values() if table]
    # This host's report. A sparse table may lack the last features, so only dense ones count in "columns".
    own = {
        "empty": [name for name, table in tables.items() if table is None],
        "width": max((table.width for table in present), default=0),
        "columns": [each.features.shape[1] for each in present if not isinstance(each.features, SparseRows)],
    }
    reports = exchange(facts["hosts"], facts["current_host"], own)
    hosts = [host for host in facts["hosts"] if not reports[host]["empty"]]
    if not hosts:
        empty = [name for report in reports.values() for name in report["empty"]]
        name = max(empty, key=empty.count)
        fix = "Check that the channel's S3 prefix holds the data, and that its files are not empty"
        raise BadData(f"the channel {name}", "it has no rows", fix)
    width = max(reports[host]["width"] for host in hosts)
    if not width:
        raise BadData("the channel train", "its rows have no features", "Put the features after each label")
    # For each width that a dense table has, one host that has such a table.
    columns = {count: host for host in hosts for count in reports[host]["columns"]}
    # All dense tables must have one width, and no sparse table may be wider than they are.
    if columns and (len(columns) > 1 or min(columns) < width):
        problem = f"its rows have {min(columns)} features, and other rows have {max(width, *columns)}"
        raise BadData(f"the files of {columns[min(columns)]}", problem, "Give all files the same columns")
    return hosts, width


def _matrices(tables: dict[str, Table | None], width: int, quantile_bins: int | None) -> dict[str, Any]:
    """Return a matrix for each table. It empties `tables`, to free their memory before the training."""
    matrices = {}
    for name in list(tables):
        table = tables.pop(name)
        assert table
        # Query ids group the rows for ranking, and `to_dmatrix` sets those groups only on a matrix of values.
        is_binned = name == "train" and table.query_ids is None
        matrices[name] = to_dmatrix(table, width, quantile_bins=quantile_bins if is_binned else None)
        print(f"{name.capitalize()} matrix has {len(table.labels)} rows and {width} columns")
    return matrices


if __name__ == "__main__":
    main()

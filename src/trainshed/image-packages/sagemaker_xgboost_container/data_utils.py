"""Stands in for the `data_utils` of AWS's XGBoost image, with which scripts load a channel's files.

The result is a DMatrix, XGBoost's table of data, whose label is the files' first column. `is_pipe` is for Pipe mode,
in which the data of the channel at PATH comes through the pipe PATH_0. With `csv_weights=1`, a CSV file's second
column is each row's weight.
"""

from __future__ import annotations

import logging
import os
from typing import Any

from _trainshed_readers.table import CSV, LIBSVM, PARQUET, RECORDIO_PROTOBUF, TableReader
from _trainshed_stand_ins import missing
from _trainshed_xgboost.matrices import to_dmatrix
from sagemaker_algorithm_toolkit.exceptions import UserError

from sagemaker_xgboost_container.constants import xgb_content_types

MAX_FOLDER_DEPTH = 3
_FORMATS = {
    **{name: name for name in (CSV, LIBSVM, PARQUET, RECORDIO_PROTOBUF)},
    "text/csv": CSV,
    xgb_content_types.LIBSVM: LIBSVM,
    xgb_content_types.X_LIBSVM: LIBSVM,
    xgb_content_types.X_PARQUET: PARQUET,
    xgb_content_types.X_RECORDIO_PROTOBUF: RECORDIO_PROTOBUF,
}


def get_content_type(content_type_cfg_val: str | None) -> str:
    """Return the format that a channel's ContentType names. None means LIBSVM."""
    if content_type_cfg_val is None:
        return LIBSVM
    media_type, *parameters = content_type_cfg_val.lower().replace(" ", "").split(";")
    if media_type not in _FORMATS:
        raise UserError(f"{content_type_cfg_val} is not an accepted ContentType: {', '.join(_FORMATS)}.")
    if any(each.startswith("label_size=") and each != "label_size=1" for each in parameters):
        raise UserError(f"{content_type_cfg_val} is not an accepted ContentType: label_size must be 1.")
    return _FORMATS[media_type]


def get_dmatrix(
    data_path: str | list[str], content_type: str, csv_weights: int = 0, is_pipe: bool = False
) -> Any:
    """Load a file, a folder or a list of them. Return None if the one path does not exist."""
    paths = [os.fspath(path) for path in (data_path if isinstance(data_path, list) else [data_path])]
    if is_pipe:
        paths = [f"{path}_0" for path in paths]
    if not isinstance(data_path, list) and not os.path.exists(paths[0]):
        return None
    # The reader takes each file as its path and its name for messages.
    files = [(file, file) for path in paths for file in _files(path, depth=1)]
    table = TableReader(csv_weights=csv_weights == 1).read(files, get_content_type(content_type))
    if table is None:
        raise UserError(f"There are no rows to load in {data_path}.")
    return to_dmatrix(table)


def get_csv_dmatrix(path: str, csv_weights: int, is_pipe: bool = False) -> Any:
    return get_dmatrix(path, CSV, csv_weights, is_pipe)


def get_libsvm_dmatrix(files_path: str, is_pipe: bool = False) -> Any:
    return get_dmatrix(files_path, LIBSVM, is_pipe=is_pipe)


def get_parquet_dmatrix(path: str, is_pipe: bool = False) -> Any:
    return get_dmatrix(path, PARQUET, is_pipe=is_pipe)


def get_recordio_protobuf_dmatrix(path: str, is_pipe: bool = False) -> Any:
    return get_dmatrix(path, RECORDIO_PROTOBUF, is_pipe=is_pipe)


def get_size(data_path: str, is_pipe: bool = False) -> int:
    """Return the bytes in a file or folder, or 1 for a pipe that exists."""
    if is_pipe and os.path.exists(f"{data_path}_0"):
        return 1
    if os.path.isfile(data_path):
        return os.path.getsize(data_path)
    size_bytes = 0
    for folder, _, names in os.walk(data_path):
        for name in names:
            if name.startswith("."):
                raise UserError(f"The data has a hidden file, {os.path.join(folder, name)}. Remove it.")
            size_bytes += os.path.getsize(os.path.join(folder, name))
    return size_bytes


def __getattr__(name: str) -> Any:
    """Explain that this stand-in lacks a name. Python calls it for any name that the module does not define."""
    raise AttributeError(missing(f"{__name__}.{name}"))


def _files(path: str, depth: int) -> list[str]:
    """Return the file at `path`, or the files below that folder. `depth` is 1 for a path that the script gave."""
    if not os.path.isdir(path):
        return [path]
    if depth > MAX_FOLDER_DEPTH:
        logging.warning("As on AWS, %s is left out: it lies over %d folders deep.", path, MAX_FOLDER_DEPTH)
        return []
    names = sorted(os.listdir(path))
    return [file for name in names for file in _files(os.path.join(path, name), depth + 1)]

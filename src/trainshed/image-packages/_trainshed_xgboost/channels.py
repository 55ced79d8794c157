"""Finds the files of the channels `train` and `validation`, and their format."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from _trainshed_readers.table import LIBSVM
from sagemaker_algorithm_toolkit.exceptions import UserError
from sagemaker_xgboost_container.data_utils import get_content_type

from _trainshed_xgboost.hyperparameters import BadSetting
from _trainshed_xgboost.versions import Version

# Hidden files and folders, and the notes that Spark leaves beside its output, such as `out/_SUCCESS`,
# `_common_metadata` and `_committed_123`.
_NOT_DATA = re.compile(r"(^|/)(\.|_SUCCESS$|_(common_)?metadata$|_(started|committed)_)")


class ChannelFiles(NamedTuple):
    """The files that hold a channel's data."""

    data_format: str
    files: list[tuple[str, str]]  # Each one's path, and its name for messages.


def find_channels(facts: Mapping[str, Any], tag: Version) -> dict[str, ChannelFiles]:
    """Return `train`, and then `validation` if the job has it. Raises BadSetting.

    `facts` is the content of SM_TRAINING_ENV, and `tag` is the version of the XGBoost image.
    """
    configs = facts["input_data_config"]
    for name in configs:
        if name not in ("train", "validation", "code"):  # A channel named `code` holds source code, not data.
            raise BadSetting(f"Extraneous channel found: {name}", "Name the channels train and validation")
    if "train" not in configs:
        raise BadSetting("Missing required channel: train", 'Give the data as fit({"train": ...})')
    channels = {}
    for name in ("train", "validation"):
        if name not in configs:
            continue
        data_format = _format(configs[name].get("ContentType") or configs["train"].get("ContentType"))
        folder = facts["channel_input_dirs"][name]
        if configs[name]["TrainingInputMode"] != "Pipe":
            channels[name] = ChannelFiles(data_format, _files(folder, name))
        elif data_format == LIBSVM or tag >= (3, 0):
            raise BadSetting(f"This image does not read {data_format} in Pipe mode", "Use File or FastFile")
        else:
            first_pipe = f"{folder}_0"  # There is a FIFO for each pass over the data, and we make one pass.
            channels[name] = ChannelFiles(data_format, [(first_pipe, f"the pipe {name}")])
    return channels


def _format(content_type: str | None) -> str:
    try:
        return get_content_type(content_type)
    except UserError:
        fix = "Give text/csv, text/libsvm, application/x-parquet or application/x-recordio-protobuf"
        raise BadSetting(f"{content_type} is not an accepted ContentType", fix) from None


def _files(folder: str, channel: str) -> list[tuple[str, str]]:
    """Return the path of each data file below the folder, with a name for messages such as "train/a.csv"."""
    paths = [
        os.path.join(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names
    ]
    files = []
    for path in sorted(paths):
        name = f"{channel}/{os.path.relpath(path, folder)}"
        if _NOT_DATA.search(name):
            print(f"{name} is left out, since its name says that it is not data.")
        else:
            files.append((path, name))
    return files

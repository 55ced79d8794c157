"""Checks a remote call's `spark_config`, uploads its files, and adds it to the job's request.

A remote call runs a Python function as a job. With a `spark_config`, the job runs it under spark-submit.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.client.service.connection import Connection
from trainshed.client.submit.request import s3_channel
from trainshed.guest.function import SPARK_PARAMETER
from trainshed.guest.launchers import spark_settings
from trainshed.model.data.locations import S3Location

_FILE_OPTIONS = {"submit_jars": "--jars", "submit_py_files": "--py-files", "submit_files": "--files"}
_S3 = ("s3://", "s3a://")


class Spark(NamedTuple):
    """A checked `spark_config`."""

    files: dict[str, list[str]]  # By option of spark-submit, as in {"--jars": ["/home/me/a.jar"]}.
    configuration: bytes | None  # As JSON.
    event_logs_uri: str | None


def read_spark_config(config: Any) -> Spark:
    """Check and return the SDK's SparkConfig, or a dict of its arguments."""
    names = (*_FILE_OPTIONS, "configuration", "spark_event_logs_uri")
    if not isinstance(config, Mapping):
        if not all(hasattr(config, name) for name in names):
            raise TypeError("spark_config must be the SDK's SparkConfig, or a dict of its arguments.")
        config = {name: getattr(config, name) for name in names}
    if unknown := [name for name in config if name not in names]:
        raise ValueError(f"spark_config has no {unknown[0]!r}. It takes {', '.join(names)}.")
    files = {option: _files(name, config[name]) for name, option in _FILE_OPTIONS.items() if config.get(name)}
    logs_uri = config.get("spark_event_logs_uri")
    if logs_uri and not str(logs_uri).startswith("s3://"):
        raise ValueError(f"spark_event_logs_uri must start with s3://, and is {logs_uri!r}.")
    entries = config.get("configuration") or []
    entries = list(entries) if isinstance(entries, list | tuple) else [entries]
    if not all(map(_is_classification, entries)):
        raise ValueError(
            'Each entry of spark_config\'s configuration is like {"Classification": "spark-defaults", '
            '"Properties": {"spark.executor.memory": "2g"}}.'
        )
    return Spark(files, json.dumps(entries).encode() if entries else None, logs_uri)


def spark_request(
    spark: Spark, connection: Connection, folder: S3Location
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Upload the local files and the configuration to `folder`. Return the job's hyperparameters and channels."""

    def upload(name: str, content: bytes | Path) -> str:
        stored = folder.child(name)
        connection.put_object(stored, content)
        return str(stored)

    options = ["--spark-event-logs-s3-uri", spark.event_logs_uri] if spark.event_logs_uri else []
    for option, paths in spark.files.items():
        uris = []
        for path in paths:
            name = f"{option.removeprefix('--')}/{Path(path).name}"
            uris.append(path if path.startswith(_S3) else upload(name, Path(path)))
        options += [option, ",".join(uris)]
    channels = []
    if spark.configuration:
        uri = upload(spark_settings.FILE, spark.configuration)
        channels.append(s3_channel(spark_settings.CHANNEL, uri))
    return {SPARK_PARAMETER: options}, channels


def _files(name: str, given: Any) -> list[str]:
    """Return the checked files of the argument `name`, as S3 URIs and absolute paths."""
    if not isinstance(given, list | tuple) or not all(isinstance(each, str | os.PathLike) for each in given):
        raise TypeError(f"spark_config's {name} must be a list of paths and S3 URIs.")
    paths = [os.fspath(each).removeprefix("file://") for each in given]
    for path in paths:
        if not (path.startswith(_S3) or os.path.isfile(path)):
            raise ValueError(f"{path}, in spark_config's {name}, is not a file.")
    names = [os.path.basename(path) for path in paths]
    if len(set(names)) < len(names) or "," in "".join(names):
        raise ValueError(f"Spark needs the files in {name} to have different names, without commas.")
    return [path if path.startswith(_S3) else os.path.abspath(path) for path in paths]


def _is_classification(entry: Any) -> bool:
    """Return whether an entry has the form of EMR's configurations, which the SDK uses for Spark."""
    return (
        isinstance(entry, dict)
        and isinstance(entry.get("Classification"), str)
        and isinstance(entry.get("Properties", {}), dict)
        and all(map(_is_classification, entry.get("Configurations", ())))
    )

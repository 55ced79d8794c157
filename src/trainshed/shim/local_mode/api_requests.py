"""Adapts local mode's requests to what the API takes: valid names, absolute paths, and variables that are text.

The SDKs' local mode checks less than the API does. `jobs.py`, `endpoints.py` and `pipelines.py` use these functions
when they send its work to the service.
"""

from __future__ import annotations

import functools
import json
import os
import re
import uuid
from typing import Any

from ..clients import options

ROLE = "arn:aws:iam::123456789012:role/SageMakerRole"  # Local mode takes any text as a role, so this replaces it.
# The hyperparameter, or in capitals the variable, that names the code.
CODE_FOLDER = "sagemaker_submit_directory"
_MAX_NAME_LENGTH = 63
_MARKED_OPERATIONS = (
    "CreateTrainingJob",
    "CreateProcessingJob",
    "CreateTransformJob",
    "StartPipelineExecution",
)


@functools.lru_cache(maxsize=8)
def sagemaker_client(boto_session: Any) -> Any:
    """Return a client of the service, whose jobs are marked so that the service treats them as local mode would."""
    client = boto_session.client("sagemaker")
    for operation in _MARKED_OPERATIONS:
        client.meta.events.register(f"before-parameter-build.sagemaker.{operation}", options.mark_local_mode)
    return client


def valid_name(name: str, max_length: int = _MAX_NAME_LENGTH) -> str:
    """Return the name with only the characters that the API allows, and no longer than `max_length`."""
    return re.sub("[^a-zA-Z0-9-]", "-", name)[:max_length].strip("-") or "local"


def unique_name(name: str) -> str:
    """Return a valid name that starts like this one, and has a random end."""
    suffix = f"-{uuid.uuid4().hex[:8]}"
    return valid_name(name, _MAX_NAME_LENGTH - len(suffix)) + suffix


def as_text(variables: dict[str, Any] | None) -> dict[str, str]:
    return {name: str(value) for name, value in (variables or {}).items()}


def absolute_uri(uri: str) -> str:
    """Return a file:// URI with an absolute path.

    Local mode reads file://data as the relative path `data`.
    """
    return "file://" + os.path.abspath(uri[len("file://") :]) if uri.startswith("file://") else uri


def with_absolute_uris(value: Any) -> Any:
    """Return a part of a request with each file:// URI made absolute.

    That includes a URI in quotes, since the SDKs encode hyperparameters as JSON.
    """
    if isinstance(value, dict):
        return {name: with_absolute_uris(member) for name, member in value.items()}
    if isinstance(value, list):
        return [with_absolute_uris(member) for member in value]
    if isinstance(value, str) and value.startswith('"file://'):
        return json.dumps(absolute_uri(json.loads(value)))
    if isinstance(value, str):
        return absolute_uri(value)
    return value


def model_container(local: dict[str, Any]) -> dict[str, Any]:
    """Return local mode's container as the API takes it: with absolute paths, text variables and no empty field."""
    variables = as_text(local.get("Environment"))
    if CODE_FOLDER.upper() in variables:
        variables[CODE_FOLDER.upper()] = absolute_uri(variables[CODE_FOLDER.upper()])
    container = {name: value for name, value in local.items() if value}
    container["Environment"] = variables
    if "ModelDataUrl" in container:
        container["ModelDataUrl"] = absolute_uri(container["ModelDataUrl"])
    return container


def api_channel(channel: dict[str, Any]) -> dict[str, Any]:
    """Return the channel as the service takes it, with a local path as the absolute URI of a folder."""
    source = channel["DataSource"]
    uri = source.get("FileDataSource", {}).get("FileUri") or source.get("S3DataSource", {}).get("S3Uri", "")
    if not isinstance(uri, str) or not uri.startswith("file://"):  # In a pipeline, it may be an expression.
        return channel
    path = absolute_uri(uri)[len("file://") :]
    # Given one file, local mode mounts the folder that it is in.
    folder = os.path.dirname(path) if os.path.isfile(path) else path
    return {
        **channel,
        "DataSource": {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": f"file://{folder}"}},
    }

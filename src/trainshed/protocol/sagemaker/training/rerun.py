"""Makes the CreateTrainingJob request with which `trainshed rerun` repeats a job.

The SDK's framework estimators encode each hyperparameter as JSON, and other jobs have theirs as plain text. A changed
value keeps the form that the first job used. A "setting" here is a hyperparameter that holds text, such as the address
of the job's code.
"""

import copy
import json
from typing import Any

from trainshed.model.errors import TrainshedError
from trainshed.model.plans.hyperparameters import json_or_text
from trainshed.protocol.sagemaker.common.rerun import Changes, apply_tags_and_fields, renamed, rerun_name

CODE_CHANNEL = "code"
SOURCE = "sagemaker_submit_directory"  # The hyperparameter that says where the job's code is.


def repeated_request(original: dict[str, Any], changes: Changes) -> dict[str, Any]:
    """Return the original request with the changes and a new name.

    Places in S3 that are named after the first job get the new name, so that its results stay.
    """
    request = copy.deepcopy(original)
    old = request["TrainingJobName"]
    new = changes.name or rerun_name(old)
    request["TrainingJobName"] = new
    if "sagemaker_job_name" in request.get("HyperParameters", {}):
        set_setting(request, "sagemaker_job_name", new)
    model_dir = setting(request, "model_dir")
    if model_dir and model_dir != renamed(model_dir, old, new):
        set_setting(request, "model_dir", renamed(model_dir, old, new))
    if changes.checkpoints:
        request.setdefault("CheckpointConfig", {})["S3Uri"] = changes.checkpoints
    elif checkpoints := request.get("CheckpointConfig"):
        checkpoints["S3Uri"] = renamed(checkpoints["S3Uri"], old, new)
    for name, uri in changes.channels.items():
        _set_channel(request, name, uri)
    if changes.source:
        _replace_code(request, changes.source)
    for name, text in changes.hyperparameters.items():
        _change_hyperparameter(request, name, text)
    apply_tags_and_fields(request, changes)
    return request


def require_own_code(request: dict[str, Any]) -> None:
    """Raise TrainshedError unless the job has code that a rerun can replace."""
    if not _names_source(request) and not channel_uris(request).get(CODE_CHANNEL):
        raise TrainshedError(
            f"The job {request['TrainingJobName']} has no source folder to replace.",
            "Its code is in its image, or is a pickled function. Fix it there, and submit it again.",
        )


def takes_archive(request: dict[str, Any]) -> bool:
    """Return whether the job's code is one tar.gz, as in script mode, and not a channel of files."""
    return _names_source(request) or channel_uris(request).get(CODE_CHANNEL, "").endswith(".tar.gz")


def _names_source(request: dict[str, Any]) -> bool:
    """Return whether a hyperparameter or a variable says where the code is, as in script mode."""
    return bool(setting(request, SOURCE)) or "SAGEMAKER_SUBMIT_DIRECTORY" in request.get("Environment", {})


def channel_uris(request: dict[str, Any]) -> dict[str, str]:
    """Return the URI of each channel in S3, by the channel's name."""
    return {
        channel["ChannelName"]: channel["DataSource"]["S3DataSource"]["S3Uri"]
        for channel in request.get("InputDataConfig", ())
        if "S3DataSource" in channel["DataSource"]
    }


def setting(request: dict[str, Any], name: str) -> str | None:
    """Return a hyperparameter that holds text, whether or not it is JSON-encoded, or None."""
    written = request.get("HyperParameters", {}).get(name, "null")  # A missing one decodes to None.
    value = json_or_text(written)
    return value if isinstance(value, str) else None


def set_setting(request: dict[str, Any], name: str, text: str) -> None:
    """Replace the text of a hyperparameter, JSON-encoded if it was so before."""
    values = request["HyperParameters"]
    values[name] = json.dumps(text) if values[name].startswith('"') else text


def _set_channel(request: dict[str, Any], name: str, uri: str) -> None:
    channels = request.setdefault("InputDataConfig", [])
    if all(channel["ChannelName"] != name for channel in channels):
        channels.append({"ChannelName": name, "DataSource": {}})
    channel = next(channel for channel in channels if channel["ChannelName"] == name)
    source = channel["DataSource"].get("S3DataSource", {})
    channel["DataSource"] = {"S3DataSource": {**source, "S3DataType": "S3Prefix", "S3Uri": uri}}


def _replace_code(request: dict[str, Any], uri: str) -> None:
    """Point the request at new code, in the place where it names its code: a setting, a variable or a channel."""
    require_own_code(request)
    named = setting(request, SOURCE)
    folder = f"/opt/ml/input/data/{CODE_CHANNEL}/"
    if named and named.startswith(folder):  # A job with no network gets its archive through a channel.
        _set_channel(request, CODE_CHANNEL, uri)
        set_setting(request, SOURCE, folder + uri.rpartition("/")[2])
    elif named:
        set_setting(request, SOURCE, uri)
    elif "SAGEMAKER_SUBMIT_DIRECTORY" in request.get("Environment", {}):
        request["Environment"]["SAGEMAKER_SUBMIT_DIRECTORY"] = uri
    else:
        _set_channel(request, CODE_CHANNEL, uri)


def _change_hyperparameter(request: dict[str, Any], name: str, text: str | None) -> None:
    """Set a hyperparameter, or remove it if `text` is None."""
    values = request.setdefault("HyperParameters", {})
    if text is not None:
        # Framework estimators encode every value as JSON. Other jobs read theirs as they are.
        is_encoded = values.get("sagemaker_program", "").startswith('"')
        values[name] = json.dumps(json_or_text(text)) if is_encoded else text
    elif name in values:
        del values[name]
    else:
        own = ", ".join(sorted(each for each in values if not each.startswith("sagemaker_")))
        raise TrainshedError(
            f"The job has no hyperparameter {name!r} to remove.", f"It has: {own or 'none'}."
        )

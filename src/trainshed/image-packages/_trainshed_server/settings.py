"""The model server's settings, which come from environment variables."""

from __future__ import annotations

import glob
import logging
import os

# In each list, the first variable that is set counts. A list starts with the general name. The other names are those
# of particular images' servers, such as TorchServe (TS) and Multi Model Server (MMS).
_WORKERS = (
    "SAGEMAKER_MODEL_SERVER_WORKERS",
    "TS_DEFAULT_WORKERS_PER_MODEL",
    "MMS_DEFAULT_WORKERS_PER_MODEL",
    "SAGEMAKER_NUM_MODEL_WORKERS",
    "SAGEMAKER_GUNICORN_WORKERS",
)
_TIMEOUT = (
    "SAGEMAKER_MODEL_SERVER_TIMEOUT_SECONDS",
    "SAGEMAKER_TS_RESPONSE_TIMEOUT",
    "TS_DEFAULT_RESPONSE_TIMEOUT",
    "MMS_DEFAULT_RESPONSE_TIMEOUT",
    "SAGEMAKER_GUNICORN_TIMEOUT_SECONDS",
    "SAGEMAKER_MODEL_SERVER_TIMEOUT",
)
_DEFAULT_TIMEOUT_S = 60
_DEFAULT_PORT = 8080


class Settings:
    """The settings, read once at the start. An empty variable counts as unset, since the SDKs send empty ones."""

    def __init__(self) -> None:
        # The TRAINSHED_ variables are set by trainshed. The others are those that AWS's images read.
        self.framework = os.environ["TRAINSHED_SERVER_FRAMEWORK"]
        self.image_tag = os.environ.get("TRAINSHED_SERVER_IMAGE_TAG", "")
        self.socket_path = os.environ.get("TRAINSHED_SERVER_SOCKET", "")
        self.port = _number("SAGEMAKER_BIND_TO_PORT") or _DEFAULT_PORT
        self.base_dir = os.environ.get("SAGEMAKER_BASE_DIR") or "/opt/ml"
        self.model_dir = os.path.join(self.base_dir, "model")
        self.program = os.environ.get("SAGEMAKER_PROGRAM", "")
        self.submit_dir = os.environ.get("SAGEMAKER_SUBMIT_DIRECTORY", "")
        self.default_accept = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT", "")
        self.is_batch = os.environ.get("SAGEMAKER_BATCH", "").lower() == "true"
        self.is_multi_model = os.environ.get("SAGEMAKER_MULTI_MODEL", "").lower() == "true"
        self.log_level = _number("SAGEMAKER_CONTAINER_LOG_LEVEL") or logging.INFO
        self.workers = _number(*_WORKERS)  # Without a number, workers are started as they are needed.
        self.timeout_s = _number(*_TIMEOUT) or _DEFAULT_TIMEOUT_S


def cpu_count() -> int:
    """Return the number of CPUs that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def gpu_count() -> int:
    """Return the number of GPUs that this process may use.

    It does not ask CUDA, since a process that has started CUDA cannot fork workers that use it.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return len(glob.glob("/dev/nvidia[0-9]*"))
    return len([name for name in visible.split(",") if name.strip() not in ("", "-1")])


def _number(*names: str) -> int | None:
    """Return the value of the first of these variables that is set."""
    for name in names:
        text = os.environ.get(name, "").strip()
        if text.isdigit():
            return int(text)
        if text:
            raise ValueError(f"{name} must be a whole number, and is {text!r}.")
    return None

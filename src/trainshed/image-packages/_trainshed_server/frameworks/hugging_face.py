"""Serves a model as the Hugging Face images do: through a `transformers` pipeline, or else the script's own hooks.

A hook is a function of the user's inference script, such as `model_fn`. This file has the defaults for those that
the script lacks. If HF_MODEL_ID is set, the model is downloaded from the Hugging Face Hub.
"""

from __future__ import annotations

import glob
import inspect
import json
import os
from typing import Any

import huggingface_hub
from sagemaker_huggingface_inference_toolkit import decoder_encoder, transformers_utils

from _trainshed_server.frameworks import Model
from _trainshed_server.frameworks.context import Context
from _trainshed_server.frameworks.toolkit_rules import ToolkitModel
from _trainshed_server.frameworks.torch_devices import TorchFramework
from _trainshed_server.messages import CSV, JSON, Response, log
from _trainshed_server.settings import Settings

_THE_CPU = -1  # As a pipeline numbers it.
_TASKS_WITHOUT_CSV = ("zero-shot-classification", "table-question-answering")
# A repository may have its weights in many formats. Only the first of these that it has is downloaded.
_USABLE_WEIGHTS = ("*.safetensors", "*.bin", "*.h5")
_OTHER_WEIGHTS = ("*.msgpack", "*.ot", "*onnx*", "*openvino*", "*coreml*", "*.tflite", "*.ckpt", "*.gguf")


class _HuggingFace(TorchFramework):
    def load(self, settings: Settings, model_dir: str, worker_number: int) -> Model:
        if os.environ.get("HF_MODEL_ID") and not settings.is_multi_model:
            model_dir = _download(os.environ["HF_MODEL_ID"])
        gpu_id = self.take_devices(settings, worker_number)
        defaults: dict[str, Any] = {
            "model_fn": lambda folder: _pipeline(folder, _THE_CPU if gpu_id is None else gpu_id),
            "input_fn": _input_fn,
            "predict_fn": _predict_fn,
            "output_fn": decoder_encoder.encode,
        }
        return _HuggingFaceModel(settings, Context(model_dir, gpu_id), defaults)


class _HuggingFaceModel(ToolkitModel):
    def body_and_type(self, result: Any, accept: str) -> tuple[Any, str]:
        """Return the body and its content type. Other images read a tuple as those two, but this one as a body."""
        return result, accept

    def error_response(self, error: Exception) -> Response:
        document = {"code": 400, "type": "InternalServerException", "message": str(error)}
        return Response(f"{json.dumps(document, indent=2)}\n".encode(), JSON, 400)


def _download(model_id: str) -> str:
    """Return the model's folder in the Hub's cache, after downloading what that lacks."""
    log(f"Getting {model_id} from the Hugging Face Hub.")
    options = {"revision": os.environ.get("HF_MODEL_REVISION") or None}
    parameters = inspect.signature(huggingface_hub.snapshot_download).parameters
    if os.environ.get("HF_API_TOKEN"):
        options["token" if "token" in parameters else "use_auth_token"] = os.environ["HF_API_TOKEN"]
    if "ignore_patterns" not in parameters:  # As in the images with transformers 4.17 or older.
        return str(huggingface_hub.snapshot_download(model_id, **options))
    # Download with all formats of weights but one left out, until that brings some weights.
    for wanted in _USABLE_WEIGHTS:
        ignored = [pattern for pattern in (*_USABLE_WEIGHTS, *_OTHER_WEIGHTS) if pattern != wanted]
        folder = huggingface_hub.snapshot_download(model_id, ignore_patterns=ignored, **options)
        if glob.glob(os.path.join(glob.escape(folder), "**", wanted), recursive=True):
            break
    return str(folder)


def _pipeline(model_dir: str, device: int) -> Any:
    """Return the pipeline for the task that HF_TASK names, or else for the one that the model's files suggest."""
    config = os.path.join(model_dir, "config.json")
    if os.environ.get("HF_TASK"):
        task = os.environ["HF_TASK"]
    elif os.path.exists(config):
        task = transformers_utils.infer_task_from_model_architecture(config)
    elif os.path.exists(os.path.join(model_dir, "model_index.json")):
        task = "text-to-image"
    else:
        raise ValueError(
            "The model has no config.json at its top. Pack the files that save_pretrained wrote without a folder"
            " around them, or set HF_MODEL_ID, or define a model_fn."
        )
    return transformers_utils.get_pipeline(task=task, device=device, model_dir=model_dir)


def _input_fn(content: Any, content_type: str) -> Any:
    task = os.environ.get("HF_TASK")
    if content_type == CSV and task in _TASKS_WITHOUT_CSV:
        raise ValueError(f"The task {task} takes no CSV. Send JSON.")
    return decoder_encoder.decode(content, content_type)


def _predict_fn(data: Any, model: Any) -> Any:
    if not hasattr(data, "keys"):
        raise TypeError(
            f'The request must be an object such as {{"inputs": ...}}, and is a {type(data).__name__}.'
        )
    parameters = data.pop("parameters", None) or {}
    return model(data.get("inputs", data), **parameters)


FRAMEWORK = _HuggingFace()  # `frameworks/__init__.py` looks this up by name.

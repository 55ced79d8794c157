"""What AWS's PyTorch inference image does where a user's script has no model_fn, input_fn, predict_fn or output_fn."""

from __future__ import annotations

import os
from typing import Any

import torch
from sagemaker_inference import content_types, decoder
from sagemaker_inference.default_inference_handler import DefaultInferenceHandler


class ModelLoadError(Exception):
    """The model's file is not TorchScript."""


class DefaultPytorchInferenceHandler(DefaultInferenceHandler):
    def default_model_fn(self, model_dir: str) -> Any:
        """Load the TorchScript file model.pt, or else the only .pt or .pth file."""
        names = [entry.name for entry in os.scandir(model_dir) if entry.is_file()]
        candidates = sorted(name for name in names if name.endswith((".pt", ".pth")))
        if "model.pt" in candidates:
            name = "model.pt"
        elif len(candidates) == 1:
            name = candidates[0]
        else:
            raise ValueError(
                "Without a model_fn, the model needs a model.pt, or just one .pt or .pth file."
                f" It has {', '.join(candidates) or 'none'}."
            )
        try:
            return torch.jit.load(os.path.join(model_dir, name), map_location=_device())
        except RuntimeError as error:
            raise ModelLoadError(
                f"{name} cannot be loaded as TorchScript. Save it with torch.jit.save, or define a model_fn."
            ) from error

    def default_input_fn(self, input_data: Any, content_type: str, context: object = None) -> Any:
        """Return a tensor on the device. Text gives float32, and NumPy's format keeps its type."""
        array = decoder.decode(input_data, content_type)
        if content_type in content_types.UTF8_TYPES:
            return torch.FloatTensor(array).to(_device())
        return torch.from_numpy(array).to(_device())

    def default_predict_fn(self, data: Any, model: Any) -> Any:
        device = _device()
        with torch.no_grad():
            on_device = model.to(device)
            on_device.eval()
            return on_device(data.to(device))

    def default_output_fn(self, prediction: Any, accept: str, context: object = None) -> Any:
        """Return the body without its content type. A tensor is written as a list, so its floats have 64 bits."""
        if isinstance(prediction, torch.Tensor):
            prediction = prediction.tolist()
        body, content_type = super().default_output_fn(prediction, accept)
        return body.encode() if content_type == content_types.CSV else body


def _device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"

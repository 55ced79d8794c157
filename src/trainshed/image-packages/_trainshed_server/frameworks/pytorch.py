"""Serves a model as the PyTorch image does: by the inference toolkit's rules, with PyTorch's default hooks."""

from __future__ import annotations

from sagemaker_pytorch_serving_container.default_pytorch_inference_handler import (
    DefaultPytorchInferenceHandler,
)

from _trainshed_server.frameworks import Model
from _trainshed_server.frameworks.context import Context
from _trainshed_server.frameworks.toolkit_rules import ToolkitModel
from _trainshed_server.frameworks.torch_devices import TorchFramework
from _trainshed_server.settings import Settings


class _PyTorch(TorchFramework):
    def load(self, settings: Settings, model_dir: str, worker_number: int) -> Model:
        handler = DefaultPytorchInferenceHandler()
        defaults = {
            name: getattr(handler, f"default_{name}")
            for name in ("model_fn", "input_fn", "predict_fn", "output_fn")
        }
        gpu_id = self.take_devices(settings, worker_number)
        return ToolkitModel(settings, Context(model_dir, gpu_id), defaults)


FRAMEWORK = _PyTorch()

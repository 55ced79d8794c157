"""Shares the CPUs and GPUs among a model server's worker processes, for the frameworks that use PyTorch."""

from __future__ import annotations

import os
import sys

from _trainshed_server.frameworks import Framework
from _trainshed_server.settings import Settings, cpu_count, gpu_count


class TorchFramework(Framework):
    def default_workers(self) -> int:
        return gpu_count() or super().default_workers()

    def take_devices(self, settings: Settings, worker_number: int) -> int | None:
        """Limit this worker's threads to its share of the CPUs, and return its GPU's number if it has one."""
        torch = sys.modules.get("torch")
        if torch is None:  # A Hugging Face image may have TensorFlow instead, which chooses its own devices.
            return None
        if "OMP_NUM_THREADS" not in os.environ:
            share = cpu_count() // (settings.workers or self.default_workers())
            torch.set_num_threads(max(1, min(share, torch.get_num_threads())))
        if not torch.cuda.is_available():
            return None
        return int(worker_number % torch.cuda.device_count())

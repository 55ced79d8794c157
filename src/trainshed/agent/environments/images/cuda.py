"""Checks and sets up CUDA, NVIDIA's GPU library, in an environment that we have built to stand in for an image.

CUDA comes there in pip's wheels. `torch_mismatch` says whether its version suits the GPUs and their driver, and
`show_cuda_to_tensorflow` lets TensorFlow find it. `versions` has each installed package's version, by name.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from trainshed.model.images.names import release
from trainshed.model.plans.plan import Gpu

# Each pair is a GPU's generation (its major "compute capability") and the first CUDA whose torch runs on it.
# The newest generation comes first, since the first that a GPU reaches is the one that counts.
_FIRST_CUDA = ((10, (12, 8)), (9, (11, 8)), (8, (11, 0)))
_BUNDLED_CUDA = (10, 2)  # Before torch 1.13, its wheels on PyPI had CUDA inside them, at most this version.


class Device(NamedTuple):
    """A GPU as the driver describes it."""

    name: str
    capability: tuple[int, int]
    driver_cuda: int  # The newest major version of CUDA that the driver runs.


def describe_devices(gpus: Sequence[Gpu]) -> list[Device]:
    """Ask the driver about these GPUs, which must be real. One that it cannot describe is left out."""
    if not gpus:
        return []
    import pynvml

    devices = []
    try:
        pynvml.nvmlInit()
        try:
            driver_cuda = pynvml.nvmlSystemGetCudaDriverVersion() // 1000  # CUDA 12.4 is given as 12040.
            for gpu in gpus:
                handle = pynvml.nvmlDeviceGetHandleByIndex(gpu.index)
                major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
                devices.append(Device(gpu.name, (major, minor), driver_cuda))
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        pass
    return devices


def torch_mismatch(versions: Mapping[str, str], devices: Sequence[Device]) -> str | None:
    """Return, as a clause, why the torch among these packages cannot use one of the devices, or None."""
    cuda = _torchs_cuda(versions)
    if cuda is None:
        return None
    has = f"torch {versions['torch']} is built for CUDA {_dotted(cuda)}"
    for device in devices:
        needed = next((first for major, first in _FIRST_CUDA if device.capability[0] >= major), (0, 0))
        if cuda < needed:
            return f"{has}, and the {device.name} is too new for that: it needs CUDA {_dotted(needed)}"
        if cuda[0] > device.driver_cuda:
            return f"{has}, and the NVIDIA driver is too old for that: it stops at CUDA {device.driver_cuda}"
    return None


def show_cuda_to_tensorflow(environment: Path) -> None:
    """Link NVIDIA's wheels to where TensorFlow looks. Only its later versions find them by themselves."""
    for site in environment.glob("lib/python*/site-packages"):
        if not ((site / "tensorflow").is_dir() and (site / "nvidia" / "cuda_nvcc").is_dir()):
            continue
        for library in site.glob("nvidia/*/lib/*.so*"):
            link = site / "tensorflow" / library.name
            if not link.exists():
                link.symlink_to(".." / library.relative_to(site))
        # XLA, which Keras's optimizers use, needs the compiler's files. Python runs a .pth file's import lines
        # as it starts, so the variable is set in every process of this environment.
        flags = f"--xla_gpu_cuda_data_dir={site}/nvidia/cuda_nvcc"
        (site / "trainshed-cuda.pth").write_text(
            f"import os; os.environ.setdefault('XLA_FLAGS', {flags!a})\n"
        )


def _torchs_cuda(versions: Mapping[str, str]) -> tuple[int, ...] | None:
    """Return the version of CUDA that the torch among these packages is built for, or None if none is known."""
    torch = versions.get("torch")
    if torch is None or "+cpu" in torch:
        return None
    if named := re.search(r"\+cu(\d+)(\d)$", torch):  # 2.1.0+cu118 is built for CUDA 11.8.
        return int(named[1]), int(named[2])
    runtimes = [release(versions[name])[:2] for name in versions if name.startswith("nvidia-cuda-runtime")]
    if runtimes:
        return max(runtimes)
    return _BUNDLED_CUDA if release(torch) < (1, 13) else None


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))

"""Checks that CUDA starts before a GPU job does. A framework that cannot start it silently trains on the CPU."""

import os
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from trainshed.agent.environments.entries import digest
from trainshed.agent.isolation.api import Bind, Command
from trainshed.agent.isolation.init_process import InitProcess, make_layout
from trainshed.agent.isolation.masks import Masks
from trainshed.agent.prepare.gpu_view import gpu_variables, is_mig, others_devices
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import Gpu
from trainshed.system.files import remove_tree, write_atomically

# A Python program that starts CUDA. Its argument is the number of GPUs to expect.
_START_CUDA = """
import ctypes, sys
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
error = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
if error:
    sys.exit(f"cuInit gave error {error}")
if count.value < int(sys.argv[1]):
    sys.exit(f"it finds {count.value} of {sys.argv[1]} GPUs")
"""
_CURE = (
    "Reload the nvidia_uvm module, or restart the machine. In a container, allow the `compute` capability."
)
_PATIENCE_S = 60
_TRUSTED_S = 60  # How long a success is remembered. A check can take a second, far more than a warm start.


def check_cuda(gpus: Sequence[Gpu], cache: Path) -> None:
    """Raise AttemptFailed unless CUDA starts on these GPUs. A success is remembered in `cache` for a minute.

    The first start of CUDA after a reboot also loads the kernel module nvidia_uvm. NVIDIA's helper for that
    needs to become the machine's root, which it cannot in a sandbox, so it has to happen here.
    """
    if not gpus or gpus[0].fake:
        return
    stamp = cache / "probes" / f"cuda-{digest([gpu.uuid for gpu in gpus])}"
    if not (_is_recent(stamp) and _driver_is_loaded()):
        start_cuda(gpus)
        write_atomically(stamp, b"")


def start_cuda(gpus: Sequence[Gpu]) -> None:
    """Start CUDA on these GPUs in a new process. Raises AttemptFailed."""
    try:
        started = subprocess.run(
            _command(gpus),
            env={**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE_S,
        )
    except subprocess.TimeoutExpired:
        raise AttemptFailed(f"CUDA does not start within {_PATIENCE_S} s.", _CURE) from None
    if started.returncode:
        problem = started.stderr.strip().rpartition("\n")[2] or f"it exited with code {started.returncode}"
        raise AttemptFailed(f"The driver lists a GPU, but CUDA does not start: {problem}.", _CURE)


def start_cuda_in_sandbox(gpus: Sequence[Gpu], folder: Path, *, own_processes: bool) -> None:
    """Start CUDA as a job with these GPUs would, in a folder that is then removed. Raises AttemptFailed.

    `trainshed doctor` calls this. `own_processes` gives the sandbox a pid namespace.
    """
    prefixes = {Path(sys.prefix), Path(sys.base_prefix)}
    # Hide what is hidden from the owner's jobs, but show the folders of this Python, which runs the check.
    mounts = Masks([], for_owner=True).apply([Bind(prefix, prefix) for prefix in prefixes])
    variables = {**os.environ, **gpu_variables(gpus, None, sandboxed=True)}
    layout = make_layout(
        folder / "root", mounts, own_processes=own_processes, hidden_devices=others_devices(gpus)
    )
    with ExitStack() as stack:
        stack.callback(remove_tree, folder)
        init_process = InitProcess(layout)
        stack.callback(init_process.close, wait=True)
        output = stack.enter_context(open(folder / "output", "w+", errors="replace"))
        init_process.start(Command(_command(gpus), variables, "/"), output.fileno())
        has_ended = select.select([init_process], [], [], _PATIENCE_S)[0]
        if not has_ended or init_process.result().code:
            output.seek(0)
            problem = output.read().strip().rpartition("\n")[2] or "it gave no answer"
            raise AttemptFailed(
                f"CUDA starts on this machine, but not in a sandbox: {problem}.",
                'Set isolation = "process" in config.toml to do without one.',
            )


def _command(gpus: Sequence[Gpu]) -> tuple[str, ...]:
    """Return the command that runs `_START_CUDA`. With -IS, Python ignores its variables and site-packages."""
    # A MIG device is a slice of a GPU, and CUDA gives a process only one of them.
    expected = 1 if any(is_mig(gpu) for gpu in gpus) else len(gpus)
    return (os.path.realpath(sys.executable), "-IS", "-c", _START_CUDA, str(expected))


def _is_recent(stamp: Path) -> bool:
    with suppress(FileNotFoundError):
        return 0 <= time.time() - stamp.stat().st_mtime < _TRUSTED_S
    return False


def _driver_is_loaded() -> bool:
    return os.path.exists("/dev/nvidia-uvm") or os.path.exists("/dev/dxg")  # The second is WSL's.

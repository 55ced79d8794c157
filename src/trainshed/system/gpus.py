"""Finds this machine's NVIDIA GPUs, by asking the driver through its library NVML.

A card in MIG mode (Multi-Instance GPU) is divided into several devices, each of which counts as a GPU here.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trainshed.model.plans.plan import Gpu
from trainshed.model.settings.config import Config

# What a PCI device reports if it is one of NVIDIA's graphics cards.
_NVIDIA_VENDOR_ID = "0x10de"
_DISPLAY_CLASS = "0x03"


class Inventory(NamedTuple):
    """This machine's usable GPUs, and what is wrong with the others."""

    gpus: tuple[Gpu, ...]  # Those that jobs may use.
    problem: str = ""  # Why there are none, or fewer than the machine has.
    is_broken: bool = False  # The machine has a GPU, and none works.


def take_inventory(config: Config) -> Inventory:
    """Ask the driver for its GPUs, and keep those that the service's CUDA_VISIBLE_DEVICES allows."""
    # `fake_gpus` is None to use the real GPUs, 0 to have no GPUs, and any other number to simulate that many.
    if config.fake_gpus == 0:
        return Inventory((), "The config sets `fake_gpus` to 0.")
    if config.fake_gpus:
        fakes = tuple(
            Gpu(index=n, uuid=f"GPU-fake-{n}", name="Fake GPU", memory_bytes=16 << 30, fake=True)
            for n in range(config.fake_gpus)
        )
        return Inventory(fakes)
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    restricted = f"The service was started with CUDA_VISIBLE_DEVICES={allowed!r}."
    if allowed in ("", "-1"):
        return Inventory((), restricted)
    installed = _ask_driver()
    if allowed is None or not installed.gpus:
        return installed
    if visible := _visible(installed.gpus, allowed):
        return Inventory(visible, installed.problem)
    # CUDA_VISIBLE_DEVICES names no working GPU. It may name the very one that `installed.problem` is about.
    return Inventory((), f"{restricted} {installed.problem}".strip(), is_broken=bool(installed.problem))


def _ask_driver() -> Inventory:
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            return _list_devices()
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if not _has_nvidia_card():
            return Inventory((), "This machine has no NVIDIA GPU device.")
        problem = f"This machine has an NVIDIA GPU, but its driver is missing or broken ({error})."
        return Inventory((), problem, is_broken=True)


def _list_devices() -> Inventory:
    """Return the GPUs that work, numbered as CUDA numbers them."""
    import pynvml

    count = pynvml.nvmlDeviceGetCount()
    gpus: list[Gpu] = []
    further_slices: list[Gpu] = []  # The MIG devices after each card's first.
    problems = []
    for number in range(count):
        try:
            first, *further = _describe_card(pynvml.nvmlDeviceGetHandleByIndex(number))
        except (pynvml.NVMLError, LookupError) as error:
            problems.append(f"GPU {number} cannot be used ({error}).")
        else:
            gpus.append(first)
            further_slices += further
    if not gpus:
        problem = " ".join(problems) or "The NVIDIA driver is loaded, but finds no GPU device."
        return Inventory((), problem, is_broken=bool(problems) or _has_nvidia_card())
    # To CUDA, a card's number means its first MIG device, so the further ones come last.
    gpus += further_slices
    # We give a failed card no number, but CUDA may. Our numbers could then name the wrong GPUs, and a UUID cannot.
    by_uuid = bool(problems) or any(gpu.by_uuid for gpu in gpus)
    numbered = tuple(replace(gpu, index=index, by_uuid=by_uuid) for index, gpu in enumerate(gpus))
    return Inventory(numbered, " ".join(problems))


def _describe_card(handle: object) -> list[Gpu]:
    """Return the card as one GPU or, in MIG mode, as its MIG devices. They are numbered later."""
    import pynvml

    device = ""
    is_divided = False
    with suppress(pynvml.NVMLError):  # WSL has no such files.
        device = f"/dev/nvidia{pynvml.nvmlDeviceGetMinorNumber(handle)}"
    with suppress(pynvml.NVMLError):  # Most cards have no MIG.
        is_divided = pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    if not is_divided:
        return [_describe(handle, device)]
    slices = []
    for number in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with suppress(pynvml.NVMLError):  # This one has not been made, or is not ours.
            part = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, number)
            slices.append(replace(_describe(part, device), by_uuid=True))
    if not slices:
        raise LookupError("it is in MIG mode, and has no MIG device")
    return slices


def _describe(handle: object, device: str) -> Gpu:
    """Return the GPU of an NVML handle, with the index 0 for now. `device` is its file in /dev, if it has one."""
    import pynvml

    memory_bytes = 0
    with suppress(pynvml.NVMLError):  # GPUs that share the machine's memory report none.
        memory_bytes = int(pynvml.nvmlDeviceGetMemoryInfo(handle).total)
    uuid = pynvml.nvmlDeviceGetUUID(handle)
    name = pynvml.nvmlDeviceGetName(handle)
    return Gpu(index=0, uuid=uuid, name=name, memory_bytes=memory_bytes, device=device)


def _visible(gpus: Sequence[Gpu], allowed: str) -> tuple[Gpu, ...]:
    """Read CUDA_VISIBLE_DEVICES as CUDA does: up to the first entry that does not name exactly one GPU."""
    named: list[Gpu] = []
    for name in allowed.replace(" ", "").split(","):
        matches = [gpu for gpu in gpus if name == str(gpu.index) or (name and gpu.uuid.startswith(name))]
        if len(matches) != 1:
            break
        named += matches
    return tuple(gpu for gpu in gpus if gpu in named)


def _has_nvidia_card() -> bool:
    """Return whether a card is there that is meant for us, and not for a virtual machine or another container."""
    for card in Path("/sys/bus/pci/devices").glob("*"):
        is_nvidia = (card / "vendor").read_text().strip() == _NVIDIA_VENDOR_ID
        if not is_nvidia or not (card / "class").read_text().startswith(_DISPLAY_CLASS):
            continue
        driver = (card / "driver").resolve().name
        is_for_virtual_machine = driver == "vfio-pci"
        # A container that is denied the GPU has no /dev/nvidiactl.
        is_withheld = driver == "nvidia" and not os.path.exists("/dev/nvidiactl")
        if is_for_virtual_machine or is_withheld:
            continue
        return True
    return False

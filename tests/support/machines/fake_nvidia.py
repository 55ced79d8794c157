"""Stand-ins for NVIDIA's driver: NVML's Python module, and a libcuda that counts the device files it can open."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from unittest import mock

from support.components import program

# CARDS holds a dict for each card. A call fails where the card lacks its key, or has "lost".
PYNVML = """
from types import SimpleNamespace

NVML_DEVICE_MIG_ENABLE = 1

class NVMLError(Exception):
    pass

def _ask(card, key):
    if key not in card:
        raise NVMLError("Not Supported")
    return card[key]

def nvmlInit():
    if CARDS is None:
        raise NVMLError("Driver/library version mismatch")

def nvmlShutdown():
    pass

def nvmlDeviceGetCount():
    return len(CARDS)

def nvmlDeviceGetHandleByIndex(number):
    if CARDS[number].get("lost"):
        raise NVMLError("GPU is lost")
    return CARDS[number]

def nvmlDeviceGetHandleByUUID(uuid):
    return next(card for card in CARDS if card.get("uuid") == uuid)

def nvmlDeviceGetMigDeviceHandleByIndex(card, number):
    return _ask(dict(enumerate(card["slices"])), number)

nvmlDeviceGetName = lambda card: "Stand-in"
nvmlDeviceGetUUID = lambda card: card["uuid"]
nvmlDeviceGetMinorNumber = lambda card: _ask(card, "minor")
nvmlDeviceGetMigMode = lambda card: [int(_ask(card, "slices") is not None), 1]
nvmlDeviceGetMaxMigDeviceCount = lambda card: 7
nvmlDeviceGetMemoryInfo = lambda card: SimpleNamespace(total=1 << 30, used=card.get("used", 0))
nvmlDeviceGetUtilizationRates = lambda card: SimpleNamespace(gpu=_ask(card, "percent"))
"""
# As the real one does, it makes /dev/nvidia-uvm at its first use, and cannot do so in a sandbox.
LIBCUDA = """
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

int cuInit(int flags) {
    if (access("/mnt/cuda-is-broken", F_OK) == 0) return 999;
    if (access("/dev/nvidia-uvm", F_OK) == 0) return 0;
    return getenv("TRAINSHED_JOB") || creat("/dev/nvidia-uvm", 0666) < 0 ? 999 : 0;
}

int cuDeviceGetCount(int *count) {
    glob_t found;
    *count = glob("/dev/nvidia[0-9]", 0, NULL, &found) ? 0 : found.gl_pathc;
    return 0;
}
"""
# Shell commands for a `Machine`, after which /dev has two GPUs.
TWO_DEVICES = """
mkdir -p /mnt/dev
mount --rbind /dev /mnt/dev
mount -t tmpfs none /dev
mkdir /dev/shm /dev/pts
for name in null zero urandom; do touch /dev/$name; mount --bind /mnt/dev/$name /dev/$name; done
ln -s /proc/self/fd /dev/fd
touch /dev/nvidia0 /dev/nvidia1 /dev/nvidiactl
"""


def install(folder: Path, cards):
    """Write both libraries in a `Machine`'s folder, and return the variables that make it use them."""
    (folder / "driver").mkdir()
    (folder / "driver" / "pynvml.py").write_text(f"CARDS = {cards!r}\n{PYNVML}")
    compile_it = [
        program("gcc"),
        "-shared",
        "-fPIC",
        "-x",
        "c",
        "-o",
        folder / "driver" / "libcuda.so.1",
        "-",
    ]
    subprocess.run(compile_it, input=LIBCUDA, text=True, check=True)
    return {"PYTHONPATH": "/mnt/driver", "LD_LIBRARY_PATH": "/mnt/driver"}


@contextmanager
def in_this_process(cards):
    module = ModuleType("pynvml")
    exec(PYNVML, vars(module))
    module.CARDS = cards
    with mock.patch.dict(sys.modules, pynvml=module):
        yield

"""Finds out what this process has loaded or opened: its modules, threads, descriptors and shared libraries.

A fork server imports packages once, and then forks a process for each job. `preload.py` uses this module around those
imports, and `job_report.py` uses it as a job exits.
"""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress

# An open GPU is one of these files: NVIDIA's, WSL's or AMD's.
_GPU_FILES = ("/dev/nvidia", "/dev/dxg", "/dev/kfd")
# An open file of these kinds shows that a compiled library runs an event loop, in a thread that Python cannot see.
# A fork has only the thread that forked, and may wait for the other forever. That happens at exit with the S3
# client that pyarrow 14 starts as `pyarrow.fs` is imported.
_EVENT_LOOP_FILES = ("anon_inode:[eventpoll]", "anon_inode:[eventfd]")


def loaded_top_names() -> set[str]:
    """Return the top-level name of each loaded module, such as `torch` for `torch.nn`."""
    return {name.partition(".")[0] for name in sys.modules}


def file_of(name: str) -> str:
    """Return the file of a loaded module, or "" if it has none or `name` is only an alias, as `os.path` is."""
    try:
        # An ordinary lookup of the attribute would make a lazy module load.
        spec = object.__getattribute__(sys.modules[name], "__spec__")
        return str(spec.origin) if spec.has_location and spec.name == name else ""
    except (AttributeError, KeyError):
        return ""


def unshareable_things() -> set[object]:
    """Return what a fork cannot share: the threads, and the sockets, event loops and GPUs that are open.

    The set is only for comparing with an earlier one, to see whether an import has added to it.
    """
    things: set[object] = set(sys._current_frames())  # That dictionary's keys are the ids of the threads.
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            opened = os.readlink(f"/proc/self/fd/{descriptor}")
            if opened.startswith(("socket:", *_EVENT_LOOP_FILES, *_GPU_FILES)):
                things.add((descriptor, opened))
    return things


def register_library_paths() -> None:
    """Tell the dynamic loader the real path of each shared library that is loaded.

    The package threadpoolctl asks the loader for a loaded library by its real path. The loader recognises a library
    by a path that it has seen, or else by the file's device and inode. Those differ in a job, where the file is on
    another mount, so the path must be known before the fork. RTLD_NOLOAD adds the path and loads nothing.
    """
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        # Each line describes a piece of memory. Its sixth and last field is the path of the file that is mapped there:
        #     7f3a1c000000-7f3a1c028000 r--p 00000000 08:01 1835 /usr/lib/libc.so.6
        paths = {line.split(maxsplit=5)[-1].rstrip("\n") for line in maps if ".so" in line}
    for path in paths:
        with suppress(OSError):
            ctypes.CDLL(path, mode=os.RTLD_NOLOAD | os.RTLD_LAZY)

"""Loads the native libraries in the `shared_libs` folder of a model that SDK v3's ModelBuilder packed."""

from __future__ import annotations

import ctypes
import os
import shutil
from typing import Any

from _trainshed_server.messages import log


def redirect_copy_to_lib(model_dir: str) -> None:
    """Patch `shutil.copytree`, so that it loads the model's `shared_libs` when asked to copy them into /lib.

    The script that ModelBuilder writes makes that copy, even of an empty folder. Here /lib is the machine's:
    a sandbox refuses the copy, and without one it would change the machine. Loading is as good as the copy, since
    the dynamic loader finds a loaded library by its name.
    """
    folder = os.path.realpath(os.path.join(model_dir, "shared_libs"))
    if not os.path.isdir(folder):
        return
    real_copytree = shutil.copytree

    def copytree(src: Any, dst: Any, *arguments: Any, **options: Any) -> Any:
        if os.fspath(dst) != "/lib" or os.path.realpath(src) != folder:
            return real_copytree(src, dst, *arguments, **options)
        _load_all([os.path.join(folder, name) for name in sorted(os.listdir(folder))])
        return dst

    shutil.copytree = copytree


def _load_all(paths: list[str]) -> None:
    """Load the libraries in as many rounds as it takes, since one may need another."""
    errors = {}
    for path in paths:
        try:
            ctypes.CDLL(path)
        except OSError as error:
            errors[path] = error
    some_have_loaded = len(errors) < len(paths)
    if some_have_loaded:
        _load_all(list(errors))
        return
    for path, reason in errors.items():
        log(f"The shared library {os.path.basename(path)} could not be loaded: {reason}")

"""Reads which packages are installed in site folders, from their metadata and without importing anything.

A site folder is one such as site-packages, and a distribution is Python's word for an installed package.
"""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from trainshed.agent.environments.images.recipe import package_name
from trainshed.model.record import Record

_BYTECODE_SAMPLE = 200  # The most modules that `has_bytecode` checks.
_COMPILED_SHARE = 0.9  # The share of those that must be compiled.


class Distribution(Record, frozen=True):
    """One installed package."""

    version: str
    metadata: Path  # The .dist-info or .egg-info.


def find_distributions(folders: Iterable[str]) -> dict[str, Distribution]:
    """Map normalised names to distributions. An earlier folder hides a later one."""
    found: dict[str, Distribution] = {}
    for folder in folders:
        if not os.access(f"{folder}/.", os.R_OK):  # The dot makes this fail for a zip file too.
            continue
        for file_name in sorted(os.listdir(folder)):
            stem, suffix = os.path.splitext(file_name)
            metadata = Path(folder, file_name)
            # Linux's overlay file system leaves a device file in the place of a distribution that was removed.
            if suffix in (".dist-info", ".egg-info") and not metadata.is_char_device():
                # The stem is like `six-1.16.0`. That of an egg-info may also be `six-1.16.0-py3.10`, or just `six`.
                name, _, version = stem.partition("-")
                version = version or _stated_version(metadata)
                found.setdefault(package_name(name), Distribution(version.partition("-")[0], metadata))
    return found


def _stated_version(metadata: Path) -> str:
    stated = re.search(r"^Version: (.+)", _read(metadata / "PKG-INFO"), re.M)
    return stated[1] if stated else ""


def cpu_only_framework(installed: dict[str, Distribution]) -> str | None:
    """Return a deep-learning framework's name and version, if some are installed and none of them can use a GPU."""
    uses_gpu: dict[str, bool] = {}
    if torch := installed.get("torch"):
        build = _read(torch.metadata.parent / "torch" / "version.py")
        # That file has a line such as `cuda = '12.1'`, and `cuda = None` in a CPU build. hip is AMD's CUDA.
        accelerated = re.search(r"""^(cuda|hip)\b[^=\n]*= *['"]""", build, re.M)
        uses_gpu["torch"] = bool(accelerated) if build else "cpu" not in torch.version
    if "tensorflow" in installed:
        uses_gpu["tensorflow"] = _has_cudnn(installed)
    elif "tensorflow-cpu" in installed:
        uses_gpu["tensorflow-cpu"] = False
    if "mxnet" in installed:
        uses_gpu["mxnet"] = False  # Its CUDA builds have other names.
    if jaxlib := installed.get("jaxlib"):
        has_plugin = any(name.startswith(("jax-cuda", "jax-rocm")) for name in installed)
        uses_gpu["jaxlib"] = has_plugin or "cuda" in jaxlib.version
    if not uses_gpu or any(uses_gpu.values()):
        return None
    name = next(iter(uses_gpu))
    return f"{name} {installed[name].version}"


def _has_cudnn(installed: dict[str, Distribution]) -> bool:
    """Return whether a wheel, conda or the machine has cuDNN, which TensorFlow needs for a GPU."""
    if any(name.startswith("nvidia-cudnn") for name in installed):
        return True
    # With conda, the metadata is in lib/python3.X/site-packages, and cuDNN in that lib.
    condas_libraries = installed["tensorflow"].metadata.parent.parent.parent
    folders = [str(condas_libraries), *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    if any(any(Path(folder).glob("libcudnn.so*")) for folder in folders if folder):
        return True
    import ctypes.util  # Imported late, since few jobs need it.

    return ctypes.util.find_library("cudnn") is not None


def has_bytecode(installed: Iterable[Distribution], minor_version: str) -> bool:
    """Return whether nearly all modules are compiled. pip does that, and uv only when asked."""
    modules = [
        (distribution.metadata.parent, name)
        for distribution in installed
        # RECORD lists the installed files, in lines such as `six.py,sha256=abc,34549`.
        for name in re.findall(r"^(\w[^,\n]*)\.py,", _read(distribution.metadata / "RECORD"), re.M)
    ]
    # The files are looked for, since uv leaves bytecode out of RECORD.
    stride = len(modules) // _BYTECODE_SAMPLE + 1
    sample = [site / name for site, name in modules[::stride]]
    tag = f"cpython-{minor_version.replace('.', '')}"
    compiled = sum(os.path.exists(f"{path.parent}/__pycache__/{path.name}.{tag}.pyc") for path in sample)
    return compiled >= _COMPILED_SHARE * len(sample)


def editable_folders(installed: Iterable[Distribution]) -> list[str]:
    """Return the source folders of the packages that were installed with `pip install -e`."""
    folders = []
    for distribution in installed:
        try:
            origin = json.loads(_read(distribution.metadata / "direct_url.json"))
            if origin["dir_info"]["editable"]:
                folders.append(unquote(urlsplit(origin["url"]).path))
        except (ValueError, LookupError, TypeError):
            continue
    return folders


def console_scripts(installed: Iterable[Distribution]) -> dict[str, str]:
    """Map command names to `module:function`."""
    scripts: dict[str, str] = {}
    for distribution in installed:
        text = _read(distribution.metadata / "entry_points.txt")
        section = text.partition("[console_scripts]")[2].partition("\n[")[0]
        # Each line is like `tqdm = tqdm.cli:main`.
        for name, module, function in re.findall(
            r"^\s*(\w[\w.+-]*) *= *([\w.]+) *: *([\w.]+)", section, re.M
        ):
            scripts.setdefault(name, f"{module}:{function}")
    return scripts


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""

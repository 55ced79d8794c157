"""Finds the modules that a function needs and no environment has: the user's own files.

A remote call uploads these files, so that its job can import them. A module is local unless it is in the standard
library or installed. An editable install (`pip install -e`) counts as installed, although its files lie in the
user's folder. It works through a .pth file, which adds that folder to `sys.path`, or through an import hook.
"""

import contextlib
import os
import site
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path

from trainshed.model.plans.imports import imported_modules

_MODULE_ENDINGS = (".py", ".so")


def local_module_files(modules: Iterable[str]) -> dict[str, Path]:
    """Return the files of the local modules among these and their imports, by their names in the job.

    A package is taken whole. For "utils.text", the names may be utils/__init__.py, utils/text.py and utils/io.py.
    """
    files: dict[str, Path] = {}
    waiting = list(modules)
    seen = {"", "__main__", "trainshed"}  # These are never uploaded.
    while waiting:
        name = waiting.pop().partition(".")[0]
        if name in seen:
            continue
        seen.add(name)
        for place in _local_places(name):
            for name_in_job, path in _files(name, place):
                if name_in_job in files:
                    continue
                files[name_in_job] = path
                if path.suffix == ".py":
                    waiting += _imported_by(path)
    return files


def _local_places(name: str) -> list[Path]:
    """Return the file or the folders of a top-level module, unless it is installed."""
    # A package has folders, and any other module has at most one file. Ask the module itself if it is imported
    # already, and otherwise the import system.
    loaded = sys.modules.get(name)
    spec = None
    places: Iterable[object]
    if hasattr(loaded, "__dict__"):
        attributes = vars(loaded)  # Not through getattr, which a module may answer with code of its own.
        places = attributes.get("__path__") or [attributes.get("__file__")]
    elif spec := _find(name):
        places = spec.submodule_search_locations or [spec.origin if spec.has_location else None]
    else:
        return []
    paths = [Path(os.path.abspath(place)) for place in places if isinstance(place, str)]
    paths = [path for path in paths if not _is_installed(path) and path.exists()]
    if not paths:
        return []
    # What is left is the user's own, unless only an import hook leads to it.
    search_path = {os.path.abspath(folder) for folder in sys.path}
    if any(str(path.parent) in search_path for path in paths):
        return paths
    if spec or _find(name):
        return []  # It is not on sys.path and yet can be imported, so it is an editable install with a hook.
    return paths  # It was loaded from its file by hand.


def _find(name: str) -> ModuleSpec | None:
    """Return where `import` would find a top-level module, without importing it."""
    for finder in sys.meta_path:
        with contextlib.suppress(Exception):  # Any library may have put a finder there.
            if spec := finder.find_spec(name, None):
                return spec
    return None


def _is_installed(path: Path) -> bool:
    """Return whether a path is in the standard library, an installed package or an editable install."""
    standard_folders, editable_roots = _environment()
    in_packages = "site-packages" in path.parts or "dist-packages" in path.parts
    return in_packages or str(path).startswith(standard_folders) or str(path.parent) in editable_roots


@cache
def _environment() -> tuple[tuple[str, ...], set[str]]:
    """Return the standard library's folders, and those that .pth files put on the path."""
    roots = set()
    for folder in (*site.getsitepackages(), site.getusersitepackages()):
        for file in Path(folder).glob("*.pth"):
            with contextlib.suppress(OSError, ValueError):
                for line in file.read_text().splitlines():
                    roots.add(os.path.normpath(os.path.join(folder, line)))
    library = os.path.dirname(os.__file__)
    # The standard library's compiled modules may lie under another prefix than its .py files.
    compiled_library = os.path.join(sys.base_exec_prefix, "lib", os.path.basename(library))
    return (library + os.sep, compiled_library + os.sep), roots


def _files(name: str, place: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name in the job and the path of each file of a module or a package."""
    if not place.is_dir():
        yield name + "".join(place.suffixes), place
        return
    for parent, folders, names in os.walk(place):
        # Skip the folders that cannot be imported, and virtual environments, which have a pyvenv.cfg.
        folders[:] = [f for f in folders if f.isidentifier() and not Path(parent, f, "pyvenv.cfg").exists()]
        for path in (Path(parent, each) for each in names if each.endswith(_MODULE_ENDINGS)):
            if path.is_file():
                yield f"{name}/{path.relative_to(place).as_posix()}", path


def _imported_by(path: Path) -> Iterator[str]:
    with contextlib.suppress(OSError):  # The upload reports a file that cannot be read.
        yield from imported_modules(path.read_bytes())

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
from typing import NamedTuple

from trainshed.model.plans.imports import imported_modules

_MODULE_ENDINGS = (".py", ".so")


class _InstalledFolders(NamedTuple):
    """Where installed modules lie, apart from site-packages."""

    standard: tuple[str, ...]  # The standard library's folders, each with a closing slash.
    editable: set[str]  # The folders that .pth files put on `sys.path`.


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
        for name_in_job, path in _local_files(name):
            if name_in_job in files:
                continue
            files[name_in_job] = path
            if path.suffix == ".py":
                waiting += _imported_by(path)
    return files


def _local_files(name: str) -> Iterator[tuple[str, Path]]:
    """Yield the name in the job and the path of each file of a top-level module, unless it is installed."""
    for place in _local_places(name):
        if place.is_dir():
            for path in _package_files(place):
                yield f"{name}/{path.relative_to(place).as_posix()}", path
        else:
            yield name + "".join(place.suffixes), place


def _local_places(name: str) -> list[Path]:
    """Return the file or the folders of a top-level module, unless it is installed."""
    module = sys.modules.get(name)
    is_loaded = hasattr(module, "__dict__")
    places = _places_of_loaded(module) if is_loaded else _places_by_search(name)
    paths = [Path(os.path.abspath(place)) for place in places if isinstance(place, str)]
    paths = [path for path in paths if not _is_installed(path) and path.exists()]
    if not paths:
        return []
    search_path = {os.path.abspath(folder) for folder in sys.path}
    if any(str(path.parent) in search_path for path in paths):
        return paths
    if is_loaded and not _find(name):
        return paths  # `import` cannot find it, so the user loaded it from its file by hand.
    return []  # It is not on sys.path and yet can be imported, so it is an editable install with a hook.


def _places_of_loaded(module: object) -> Iterable[object]:
    """Return what a loaded package names as its folders, or any other module as its file, which may be None."""
    attributes = vars(module)  # Not through getattr, which a module may answer with code of its own.
    places: Iterable[object] = attributes.get("__path__") or [attributes.get("__file__")]
    return places


def _places_by_search(name: str) -> Iterable[object]:
    """Return the folders or the file from which `import` would load a module."""
    spec = _find(name)
    if spec is None:
        return []
    return spec.submodule_search_locations or [spec.origin if spec.has_location else None]


def _find(name: str) -> ModuleSpec | None:
    """Return where `import` would find a top-level module, without importing it."""
    for finder in sys.meta_path:
        with contextlib.suppress(Exception):  # Any library may have put a finder there.
            if spec := finder.find_spec(name, None):
                return spec
    return None


def _is_installed(path: Path) -> bool:
    """Return whether a path is in the standard library, an installed package or an editable install."""
    folders = _installed_folders()
    in_packages = "site-packages" in path.parts or "dist-packages" in path.parts
    return in_packages or str(path).startswith(folders.standard) or str(path.parent) in folders.editable


@cache
def _installed_folders() -> _InstalledFolders:
    library = os.path.dirname(os.__file__)
    # The standard library's compiled modules may lie under another prefix than its .py files.
    compiled_library = os.path.join(sys.base_exec_prefix, "lib", os.path.basename(library))
    standard = (library + os.sep, compiled_library + os.sep)
    return _InstalledFolders(standard=standard, editable=_folders_in_pth_files())


def _folders_in_pth_files() -> set[str]:
    """Return each line of each .pth file as a path. A line that is code gives a path that matches nothing."""
    roots = set()
    for folder in (*site.getsitepackages(), site.getusersitepackages()):
        for file in Path(folder).glob("*.pth"):
            with contextlib.suppress(OSError, ValueError):
                for line in file.read_text().splitlines():
                    roots.add(os.path.normpath(os.path.join(folder, line)))
    return roots


def _package_files(package: Path) -> Iterator[Path]:
    """Yield the modules in a package's folder and in those below it."""
    for parent, folders, names in os.walk(package):
        # The walk enters only the folders that stay in this list.
        folders[:] = [name for name in folders if _may_be_package(parent, name)]
        modules = [Path(parent, name) for name in names if name.endswith(_MODULE_ENDINGS)]
        yield from filter(Path.is_file, modules)


def _may_be_package(parent: str, name: str) -> bool:
    """Return whether a folder can be imported, and is no virtual environment, which has a pyvenv.cfg."""
    return name.isidentifier() and not Path(parent, name, "pyvenv.cfg").exists()


def _imported_by(path: Path) -> Iterator[str]:
    """Yield the names of the modules that a Python file imports."""
    with contextlib.suppress(OSError):  # The upload reports a file that cannot be read.
        yield from imported_modules(path.read_bytes())

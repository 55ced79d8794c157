"""Finds the modules that a function needs and no environment has: the user's own files."""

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
    """Return the files of the local modules among these and their imports, by their names in the job."""
    files: dict[str, Path] = {}
    waiting = list(modules)
    seen = {"", "__main__", "trainshed"}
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
    spec = None
    places: Iterable[object]
    module = vars(sys.modules[name]) if hasattr(sys.modules.get(name), "__dict__") else None
    if module is not None:
        places = module.get("__path__") or [module.get("__file__")]
    elif spec := _find(name):
        places = spec.submodule_search_locations or [spec.origin if spec.has_location else None]
    else:
        return []
    paths = [Path(os.path.abspath(place)) for place in places if isinstance(place, str)]
    paths = [path for path in paths if not _is_installed(path) and path.exists()]
    if paths and not {os.path.abspath(folder) for folder in sys.path} & {str(p.parent) for p in paths}:
        # Either an editable install's hook finds it, or it was loaded from a file by hand.
        return [] if spec or _find(name) else paths
    return paths


def _find(name: str) -> ModuleSpec | None:
    for finder in sys.meta_path:
        with contextlib.suppress(Exception):  # Any library may have put a finder there.
            if spec := finder.find_spec(name, None):
                return spec
    return None


def _is_installed(path: Path) -> bool:
    folders, editable_roots = _environment()
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or str(path).startswith(folders) or str(path.parent) in editable_roots


@cache
def _environment() -> tuple[tuple[str, ...], set[str]]:
    """Return the standard library's folders, and those that .pth files put on the path."""
    roots = set()
    for folder in (*site.getsitepackages(), site.getusersitepackages()):
        for file in Path(folder).glob("*.pth"):
            with contextlib.suppress(OSError, ValueError):
                roots |= {os.path.normpath(os.path.join(folder, ln)) for ln in file.read_text().splitlines()}
    library = os.path.dirname(os.__file__)
    return (library + os.sep, os.path.join(sys.base_exec_prefix, "lib", os.path.basename(library), "")), roots


def _files(name: str, place: Path) -> Iterator[tuple[str, Path]]:
    if not place.is_dir():
        yield name + "".join(place.suffixes), place
        return
    for parent, folders, names in os.walk(place):
        folders[:] = [f for f in folders if f.isidentifier() and not Path(parent, f, "pyvenv.cfg").exists()]
        for path in (Path(parent, each) for each in names if each.endswith(_MODULE_ENDINGS)):
            if path.is_file():
                yield f"{name}/{path.relative_to(place).as_posix()}", path


def _imported_by(path: Path) -> Iterator[str]:
    with contextlib.suppress(OSError):  # The upload reports a file that cannot be read.
        yield from imported_modules(path.read_bytes())

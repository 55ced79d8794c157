"""Finds, or downloads, the Python that an environment is built on.

A `Recipe` says which Python and packages the environment should have. uv, the package installer, does the downloads.
A version here is a tuple, such as (3, 10) or (3, 10, 14).
"""

import contextlib
import glob
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from trainshed.agent.environments.images.recipe import OLDEST_PYTHON, CannotBuild, Recipe
from trainshed.agent.environments.reachability import is_reachable
from trainshed.agent.environments.uv import Uv
from trainshed.model.images.names import release

_PYTHON_DOWNLOADS = "https://github.com"
_MAX_TRIED = 4  # The most Pythons that one build tries.


class CandidatePython(NamedTuple):
    """An interpreter that an environment might be built on."""

    path: str
    is_wanted: bool  # Whether it has the version that the recipe asks for, and is not a substitute.


def pythons_for(recipe: Recipe, uv: Uv, say: Callable[[str], None]) -> list[CandidatePython]:
    """Return the interpreters to try, the nearest to the recipe's first.

    For a recipe with `exact_python` or with frameworks, no substitute is offered if the wanted Python can be had.
    """
    wanted = release(recipe.python or sys.version)
    if not wanted:
        raise CannotBuild(f"{recipe.python!r} is not a Python version")
    if not recipe.exact_python:  # Any patch release will do, but no version that is too old for our own code.
        wanted = max(wanted[:2], release(OLDEST_PYTHON))
    installed = dict(_in_known_folders(uv))
    if not _matching(installed, wanted):
        installed = dict(_found_by_uv(uv)) | installed  # uv starts each Python on PATH, which is slow.
    if not _matching(installed, wanted) and _download(wanted, uv, say):
        installed |= dict(_in_known_folders(uv))
    matching = _matching(installed, wanted)
    if matching and (recipe.exact_python or recipe.frameworks):
        return [CandidatePython(matching, is_wanted=True)]
    if recipe.exact_python:
        raise CannotBuild(f"Python {recipe.python} cannot be had here")
    # The versions are sorted, so the newest patch release of each minor version is the one that stays.
    by_minor = {
        version[1]: path for version, path in sorted(installed.items()) if version >= release(OLDEST_PYTHON)
    }
    # Of two that are equally near, the newer comes first. Our own Python is always among those tried.
    nearest = sorted(by_minor, key=lambda minor: (abs(minor - wanted[1]), -minor))
    tried = dict.fromkeys([*nearest[: _MAX_TRIED - 1], sys.version_info.minor])
    return [CandidatePython(by_minor[minor], is_wanted=minor == wanted[1]) for minor in tried]


def _matching(installed: dict[tuple[int, ...], str], wanted: tuple[int, ...]) -> str | None:
    """Return the path of the newest Python whose version starts with `wanted`, or None."""
    versions = [version for version in installed if version[: len(wanted)] == wanted]
    return installed[max(versions)] if versions else None


def _found_by_uv(uv: Uv) -> Iterator[tuple[tuple[int, ...], str]]:
    with contextlib.suppress(CannotBuild):
        listing = uv.run("python", "list", "--only-installed", "--offline")
        # Such as `cpython-3.12.3-linux-x86_64-gnu  /usr/bin/python3 -> python3.12`. The arrow marks a link.
        for version, path in re.findall(r"^cpython-(3[\d.]+)-\S+ +(/.+?)(?: -> .*)?$", listing, re.M):
            if "/shims/" not in path:  # pyenv's launchers, whose Python depends on the current folder.
                yield release(version), path


def _in_known_folders(uv: Uv) -> Iterator[tuple[tuple[int, ...], str]]:
    pyenv = glob.escape(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    downloaded = glob.escape(str(uv.cache / "pythons"))
    for pattern in (f"{pyenv}/versions/3.*", f"{downloaded}/cpython-3.*"):
        for path in glob.glob(f"{pattern}/bin/python3"):
            # pyenv names the folder `3.12.3`, and uv names it `cpython-3.12.3-linux-x86_64-gnu`.
            if named := re.match(r"(?:cpython-)?(3\.\d+\.\d+)(-|$)", Path(path).parent.parent.name):
                yield release(named[1]), path
    yield sys.version_info[:3], os.path.realpath(sys.executable)


def _download(version: tuple[int, ...], uv: Uv, say: Callable[[str], None]) -> bool:
    """Have uv download this Python if that is allowed and possible, and return whether it did."""
    mirror = uv.variables.get("UV_PYTHON_INSTALL_MIRROR")
    refused = uv.variables.get("UV_PYTHON_DOWNLOADS") in ("never", "false", "0")
    # Without a mirror or a package index at a URL, the machine is taken to be offline.
    if refused or not (mirror or any(url.startswith("http") for url in uv.settings.indexes)):
        return False
    source = mirror or _PYTHON_DOWNLOADS
    if source.startswith("http") and not is_reachable(source, uv.settings, uv.cache):
        return False
    name = ".".join(map(str, version))
    say(f"Downloading Python {name}.")
    try:
        uv.run("python", "install", "--no-bin", "--install-dir", str(uv.cache / "pythons"), name)
    except CannotBuild as error:
        say(f"Python {name} could not be downloaded: {error}.")
        return False
    return True

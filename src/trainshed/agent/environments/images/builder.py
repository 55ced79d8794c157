"""Builds the virtual environment that a `Recipe` describes, with the package installer uv.

A recipe names the Python and the packages that stand in for a job's image. The environment is kept in the cache
under the recipe's `key`, which is a digest of it. So it is built once, and later jobs find it there.
"""

import re
import time
from collections.abc import Callable
from pathlib import Path

from trainshed.agent.environments.entries import finished, hold, obtain
from trainshed.agent.environments.images.cuda import show_cuda_to_tensorflow
from trainshed.agent.environments.images.mpi import compile_mpi4py, lacks_mpi4py
from trainshed.agent.environments.images.recipe import CannotBuild, Recipe
from trainshed.agent.environments.images.resolver import Resolution, resolve
from trainshed.agent.environments.uv import Uv
from trainshed.system.files import remove_tree

_LARGE_DOWNLOAD_MIB = 20


def is_built(recipe: Recipe, cache: Path) -> bool:
    return finished(cache / "environments" / recipe.key) is not None


def build_environment(
    recipe: Recipe,
    *,
    purpose: str,
    cache: Path,
    variables: dict[str, str],
    say: Callable[[str], None],
    approve: Callable[[dict[str, str]], None] | None = None,
) -> str:
    """Return the interpreter of the recipe's environment.

    `approve` gets the packages' versions before any is downloaded, and raises CannotBuild to refuse them.

    `purpose` names the environment in the progress that goes to `say`. `variables` are the
    user's, which may name a package index.
    """

    def build(folder: Path) -> None:
        hold(cache / "downloads")  # Keeps the downloads from being removed while this process runs.
        say(f"Building an environment for {purpose}. This happens once.")
        started = time.monotonic()
        uv = Uv(cache, variables)
        try:
            resolution = resolve(recipe, uv, say)
            if approve:
                approve(resolution.versions)
            # A recipe with a date asks for the packages as they were on that day.
            if recipe.date and not resolution.is_dated:
                say(
                    f"The packages of {recipe.date} cannot all be had here, or the index does not date them."
                    " The main ones are kept as near to the image's as can be, and the others are newer."
                )
            _install(resolution, folder, uv, say)
            if lacks_mpi4py(recipe, resolution.versions):
                compile_mpi4py(folder, uv, say)
        except CannotBuild as error:
            if uv.settings.offline:
                raise CannotBuild(f"the package index is out of reach, and {error}") from None
            raise
        say(f"Built it in {time.monotonic() - started:.0f} s.")

    folder = obtain(
        cache / "environments" / recipe.key,
        build,
        on_wait=lambda: say(f"Waiting for the environment for {purpose}, which is being built already."),
    )
    return str(folder / "bin" / "python")


def _install(resolution: Resolution, folder: Path, uv: Uv, say: Callable[[str], None]) -> None:
    """Make a virtual environment in place of `folder`, and install the versions that `resolve` chose."""
    remove_tree(folder)
    uv.run("venv", "--no-project", "--python", resolution.python, str(folder))
    if not resolution.requirements:
        return
    say(f"Installing {len(resolution.requirements)} packages.")
    arguments = [*uv.install_arguments(folder), *resolution.options]
    if (folder / "lib" / "python3.7").is_dir():
        # Python 3.7 cannot cache bytecode in a separate folder, as later versions do.
        arguments.append("--compile-bytecode")
    uv.run(*arguments, "-r", "-", lines=resolution.requirements, on_progress=_Progress(say).report)
    show_cuda_to_tensorflow(folder)


class _Progress:
    """Passes on what uv says of large downloads."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._waiting_mib: dict[str, float] = {}  # The size of each large download that has not ended.

    def report(self, line: str) -> None:
        # uv prints `Downloading torch (846.0MiB)` at the start, and the name with no size at the end.
        if started := re.fullmatch(r"Downloading (\S+) \(([\d.]+)([MG])iB\)", line):
            name, size, unit = started.groups()
            size_mib = float(size) * 1024 if unit == "G" else float(size)
            if size_mib >= _LARGE_DOWNLOAD_MIB:
                self._waiting_mib[name] = size_mib
                self._say(f"Downloading {name} ({size_mib:.0f} MiB).")
        elif ended := re.fullmatch(r"Download(?:ed|ing) (\S+)", line):
            was_large = self._waiting_mib.pop(ended[1], None) is not None
            if was_large and self._waiting_mib:
                self._say(f"Got {ended[1]}; {sum(self._waiting_mib.values()):.0f} MiB to go.")
        elif line.startswith("Prepared "):
            self._say("All is downloaded. Copying it into the environment.")

"""Finds the Python on this machine that a job or a model runs in."""

import contextlib
import os
import shutil
import sys

from trainshed.model.errors import TrainshedError
from trainshed.system.home import service_is_elsewhere


def absolute_program(program: str | os.PathLike[str]) -> str:
    """Return a program's absolute path.

    Links are not followed. A virtual environment's `python` is a link to a Python that lacks its packages.
    """
    found = shutil.which(os.path.expanduser(program))
    if found is None:
        raise TrainshedError(
            f"There is no Python interpreter at {os.fspath(program)}.", "Name one, such as .venv/bin/python."
        )
    return os.path.abspath(found)


def chosen_interpreter(named: str | None) -> str | None:
    """Return the absolute path of the Python that `--python` names, or else of the user's active one.

    Return None if none is named and the service is on another machine, which then chooses for itself.
    """
    if named is None and service_is_elsewhere():
        return None
    if named and os.path.isdir(named):
        named = os.path.join(named, "bin", "python")
    found = absolute_program(named or _active_python())
    with contextlib.suppress(OSError), open(found, "rb") as file:
        is_script = file.read(2) == b"#!"
        if is_script:
            return _behind_wrapper(found)
    return found


def _active_python() -> str:
    """Return the Python of the activated environment, or else the one on PATH.

    trainshed's own comes last, since pipx or uv may have installed it apart from the user's packages.
    """
    environments = [os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX")]
    candidates = [f"{folder}/bin/python" for folder in environments if folder]
    for candidate in (*candidates, "python", "python3"):
        if shutil.which(candidate):
            return candidate
    return sys.executable


def _behind_wrapper(wrapper: str) -> str:
    """Return the Python that a wrapper script starts.

    The wrappers of pyenv and asdf choose by the current folder, so they would choose differently in the service.
    """
    import subprocess

    answer = subprocess.run(
        [wrapper, "-c", "import sys; print(sys.executable)"], capture_output=True, stdin=subprocess.DEVNULL
    )
    if answer.returncode or not answer.stdout.strip():
        raise TrainshedError(f"{wrapper} does not start Python.", "Name an interpreter with --python.")
    return os.fsdecode(answer.stdout.splitlines()[-1])

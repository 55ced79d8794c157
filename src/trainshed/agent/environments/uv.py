"""Runs uv, the package installer, with the user's index settings, and turns its failures into our errors."""

import errno
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from trainshed.agent.environments.images.recipe import CannotBuild
from trainshed.agent.environments.pip_settings import read_pip_settings, uv_options, uv_variables
from trainshed.agent.environments.reachability import without_unreachable_indexes

# The variables by which uv finds the interpreters on this machine.
_FINDING_PYTHONS = ("PATH", "HOME", "XDG_DATA_HOME", "UV_PYTHON_INSTALL_DIR")
_MAX_COMPLAINT = 500  # How many characters of uv's error message are quoted.


class NoSolution(CannotBuild):
    """The index has no set of packages that meets the requirements. Other requirements may do."""


def uv_program() -> str:
    import uv

    return uv.find_uv_bin()


class Uv:
    """Runs uv with the user's index settings, and with our own cache."""

    def __init__(self, cache: Path, variables: dict[str, str]) -> None:
        self.cache = cache
        self.settings = without_unreachable_indexes(read_pip_settings(variables), cache)
        self.index_options = uv_options(self.settings)
        self.variables = {
            **{name: os.environ[name] for name in _FINDING_PYTHONS if name in os.environ},
            **uv_variables(self.settings, cache),
        }
        # `uv_variables` turns progress off, but `on_progress` needs it. With no terminal, it is a line per download.
        self.variables.pop("UV_NO_PROGRESS", None)

    def install_arguments(self, environment: Path) -> list[str]:
        """Return the start of a command that installs into a virtual environment, and follows no dependencies."""
        python = str(environment / "bin" / "python")
        return ["pip", "install", "--python", python, "--no-deps", *self.index_options]

    def run(
        self,
        *arguments: str,
        lines: Sequence[str] = (),
        variables: dict[str, str] | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> str:
        """Return uv's output. `lines` are its input, and `on_progress` gets each line of its messages."""
        with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+") as output:
            given.write("\n".join(lines))
            given.seek(0)
            with subprocess.Popen(
                [uv_program(), *arguments],
                stdin=given,
                stdout=output,
                stderr=subprocess.PIPE,
                env=self.variables | (variables or {}),
                cwd="/",
                encoding="utf-8",
                errors="replace",
            ) as process:
                messages = _follow(process, on_progress)
            if process.returncode != 0:
                raise _failure(messages)
            output.seek(0)
            return output.read()


def _follow(process: "subprocess.Popen[str]", on_progress: Callable[[str], None] | None) -> str:
    """Return all that uv writes to standard error, and give each line to `on_progress` as it comes."""
    assert process.stderr
    messages = []
    try:
        for line in process.stderr:
            messages.append(line)
            if on_progress:
                on_progress(line.strip())
    except BaseException:
        process.kill()  # The user pressed Ctrl-C.
        raise
    return "".join(messages)


def _failure(messages: str) -> Exception:
    """Return the error for uv's messages: OSError for a full disk, and else NoSolution or CannotBuild."""
    for number in (errno.ENOSPC, errno.EDQUOT):
        if f"(os error {number})" in messages:
            return OSError(number, os.strerror(number))
    # uv opens a complaint with "error:" or a cross, and draws a tree of causes with box characters.
    complaint = re.split(r"^(?:error:|\s*\u00d7)", messages, maxsplit=1, flags=re.M)[-1]
    words = re.sub("[\u2500-\u25ff]", " ", complaint.partition("hint:")[0]).split()
    reason = f"uv says: {' '.join(words)[:_MAX_COMPLAINT].rstrip('.')}"
    if "No solution found" in messages:
        return NoSolution(reason)
    return CannotBuild(reason)

"""`trainshed run`: replaces this process with the user's command, under variables that point it at the service."""

import ast
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

from trainshed.cli.common.job_flags import option_flags, pass_through_flag
from trainshed.client.connect import client_variables
from trainshed.model.errors import TrainshedError

_CLIENT_PACKAGES = {"sagemaker", "boto3", "botocore", "trainshed"}
# A program that prints those of its arguments that cannot be imported. It does not look in the current folder.
_FIND_MISSING = """
import importlib.util, sys
sys.path = [entry for entry in sys.path if entry]
print(*(name for name in sys.argv[1:] if not importlib.util.find_spec(name)))
"""


@click.command(context_settings={"allow_interspersed_args": False})
@option_flags
@pass_through_flag
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], options: dict[str, Any], pass_through: tuple[str, ...]) -> None:
    """Run a SageMaker launcher, or any other AWS client, against this machine. Exits with its code.

    \b
      trainshed run launch.py --epochs 3
      trainshed run --interrupt-after 10 python -m project.launch
      trainshed run aws s3 sync ./data s3://datasets/

    The flags go before the command, and apply to every job that it starts. A .py file runs under the
    active environment's Python, or the first on PATH that has the SDK which the file imports.
    """
    arguments = list(command)
    if _is_python_script(arguments[0]):
        arguments.insert(0, _python_for(Path(arguments[0])))
    elif not shutil.which(arguments[0]):
        problem = "is not executable" if os.path.exists(arguments[0]) else "was not found"
        raise TrainshedError(
            f"The command {arguments[0]!r} {problem}.",
            "Name a program on PATH, an executable such as ./launch.sh, or a .py file.",
        )
    variables = client_variables(options, pass_through)
    # The command takes this process's place, so its signals, terminal and exit code are its own. It would
    # also inherit the signals that Python ignores.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(arguments[0], arguments, variables)
    except OSError as error:
        raise TrainshedError(
            f"{arguments[0]!r} could not be started: {error.strerror}.",
            "If it is a script, check its #! line and that it has Unix line endings.",
        ) from None


def _is_python_script(word: str) -> bool:
    """Return whether a command's first word needs a Python before it. A .py program found only on PATH does not."""
    return word.endswith(".py") and (Path(word).exists() or not shutil.which(word))


def _python_for(script: Path) -> str:
    """Return the first Python that has the SDK which the script imports. trainshed's own is tried last."""
    if not script.is_file():
        raise TrainshedError(f"There is no file {str(script)!r}.", "Name the launcher, or a command to run.")
    names = ["python", "python3"]
    if active := os.environ.get("VIRTUAL_ENV"):
        names.insert(0, f"{active}/bin/python")
    found = [path for name in names if (path := shutil.which(name))]
    candidates = list(dict.fromkeys([*found, sys.executable]))
    needed = sorted(_imported_packages(script) & _CLIENT_PACKAGES)
    lacking = []
    for python in candidates:
        missing = _missing_packages(python, needed)
        if missing is None:
            lacking.append(f"{python} (not a working Python 3)")
        elif missing:
            lacking.append(f"{python} (no {', '.join(missing)})")
        else:
            return python
    raise TrainshedError(
        f"{script} imports {' and '.join(needed)}, which no Python here has. Tried {'; '.join(lacking)}.",
        f"Activate the environment that has it, or name its Python: trainshed run PATH/bin/python {script}",
    )


def _imported_packages(script: Path) -> set[str]:
    try:
        tree = ast.parse(script.read_bytes())
    except (SyntaxError, ValueError, RecursionError):
        return set()  # Python will report it, or it is written for a newer one than ours.
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:  # Not a relative import.
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


def _missing_packages(python: str, packages: list[str]) -> list[str] | None:
    """Return those of the packages that a Python lacks, or None if it does not run."""
    try:
        probe = subprocess.run(
            [python, "-c", _FIND_MISSING, *packages],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    if probe.returncode:
        return None
    return [name for name in packages if name.encode() in probe.stdout.split()]

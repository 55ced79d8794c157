"""Builds the conda environment that a `trainshed.remote` function's .yml file describes: once, in the home's cache."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from trainshed.client.display.terminal import plain
from trainshed.client.errors import RuntimeEnvironmentError
from trainshed.guest.function import PYTHON

LINES_SHOWN = 25
# An item of a YAML list that is `python`, with or without a channel and a version.
_NAMES_PYTHON = re.compile(
    r"""(^\s*-|[\[,])\s*["']?"""  # The start of an item: a dash, or else a bracket or a comma.
    r"([\w/-]+::)?"  # A channel, as in `- conda-forge::python=3.11`.
    r"python(?![\w-])",  # The lookahead refuses a longer name, such as python-dateutil.
    re.MULTILINE,
)
# The text up to the first item of `dependencies`. The group is the items' indent, or None for a list in brackets.
_LIST_START = re.compile(
    r"^dependencies:"
    r"(?:\s*\["  # A list in brackets...
    # ...or line ends and comments, and then a look ahead at the indent of the first dash.
    r"|(?:[ \t]*(?:#.*)?\n)+(?=( *)-))",
    re.MULTILINE,
)


def build_conda_environment(file: Path, cache: Path) -> Path:
    """Return the environment's folder. A changed file gets a new one."""
    text = with_python(file.read_text("utf-8-sig"))
    entry = cache / "conda" / hashlib.sha256(text.encode()).hexdigest()[:16]
    prefix = entry / "environment"
    built = entry / "built"  # An empty file that marks a finished build.
    entry.mkdir(parents=True, exist_ok=True)
    with (entry / "build.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            _create(file, text, prefix)
        built.touch()
        (entry / "in-use").touch()  # From this file's time, `trainshed gc` tells when it was last used.
    return prefix


def with_python(text: str) -> str:
    """Add this process's Python to a file that names none: a pickled function runs in no other."""
    start = _LIST_START.search(text)
    if start is None or _NAMES_PYTHON.search(text):
        return text
    indent = start[1]
    item = f"python={PYTHON}, " if indent is None else f"{indent}- python={PYTHON}\n"
    return text[: start.end()] + item + text[start.end() :]


def _create(file: Path, text: str, prefix: Path) -> None:
    """Build an environment at `prefix` from `text`, which is `file`'s content with Python added."""
    program = (
        shutil.which("mamba")
        or shutil.which("conda")
        or shutil.which("micromamba")
        or os.environ.get("CONDA_EXE")
    )
    if not program:
        raise RuntimeEnvironmentError(
            f"{file.name} needs conda, mamba or micromamba, and none is on PATH.",
            "Install one of them, or list the packages in a requirements .txt file.",
        )
    print(f"Building the conda environment of {file.name}. Later calls reuse it.", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    # The changed copy goes beside the original if possible, since the file's `pip:` section may have relative paths.
    beside = file.parent if os.access(file.parent, os.W_OK) else None
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix=".", suffix=".yml", dir=beside) as copy:
        copy.write(text)
        copy.flush()
        done = subprocess.run(
            [program, "env", "create", "--prefix", prefix, "--file", copy.name],
            env={**os.environ, "CONDA_ALWAYS_YES": "true", "MAMBA_ALWAYS_YES": "true"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    if done.returncode:
        shutil.rmtree(prefix, ignore_errors=True)
        last_lines = plain(done.stdout.decode(errors="replace")).strip().splitlines()[-LINES_SHOWN:]
        opening = f"{Path(program).name} could not build the environment of {file}:"
        raise RuntimeEnvironmentError("\n".join([opening, *last_lines]))

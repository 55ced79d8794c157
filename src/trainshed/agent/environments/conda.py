"""Finds a conda environment by name, and gives the scripts of the SDK's `@remote` a conda of their own.

As in conda itself, a prefix is the folder of an environment.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.variables import without_logins

_PROGRAMS = ("mamba", "conda", "micromamba")
_TOKEN_IN_URL = re.compile(r"/t/[\w-]+")  # As in https://HOST/t/TOKEN/CHANNEL.


def find_conda_interpreter(name: str, caller_interpreter: str | None) -> str:
    """Return the interpreter of the environment with this name, or at this path.

    The conda installation of `caller_interpreter`, which submitted the job, is searched first.
    Raises AttemptFailed.
    """
    prefixes = [Path(name)] if os.path.isabs(name) else _likely_prefixes(name, caller_interpreter)
    known: list[Path] = []
    if not any(_is_environment(prefix) for prefix in prefixes):
        known = _listed_prefixes()
        prefixes = [prefix for prefix in known if environment_name(prefix) == name]
    prefix = next(filter(_is_environment, prefixes), None)
    if prefix is None:
        names = ", ".join(sorted({environment_name(prefix) for prefix in known}))
        raise AttemptFailed(
            f"There is no conda environment named {name!r} on this machine.",
            f"Create it, or name one of: {names}." if names else "Create it with conda, mamba or micromamba.",
        )
    if not (prefix / "bin" / "python").exists():
        raise AttemptFailed(f"The conda environment {name!r} has no Python.", "Install python into it.")
    return str(prefix / "bin" / "python")


def environment_name(prefix: Path) -> str:
    """Return conda's name for the environment in the folder `prefix`."""
    # conda's own installation has `condabin`. So has an environment in envs/ into which conda was installed.
    is_installation = (prefix / "condabin").is_dir() and prefix.parent.name != "envs"
    return "base" if is_installation else prefix.name


def private_conda(folder: Path, prefix: Path, *, with_passwords: bool) -> tuple[dict[str, str], list[str]]:
    """Put a `mamba` and a `conda` in `folder`/bin that write only below `folder`.

    The SDK's scripts call these programs to set a job up, and must not change the user's own installation.
    Return the programs' variables, and the folders that the sandbox must show them. `prefix` is the job's environment.

    They get a copy of the user's conda settings. Without `with_passwords`, the logins are left out of that.
    """
    on_path = _programs_on_path()
    program = on_path[0] if on_path else os.environ.get("CONDA_EXE")
    if not program:
        return {}, []
    program = os.path.realpath(program)
    (folder / "bin").mkdir(parents=True)
    (folder / "envs").mkdir()
    for name in ("mamba", "conda"):
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(program)} "$@"\n')
        (folder / "bin" / name).chmod(0o755)
    # The programs must find the job's environment by its name: `base` is their root, and any other is in envs/.
    root = folder
    if _is_environment(prefix):
        if environment_name(prefix) == "base":
            root = prefix
        else:
            (folder / "envs" / prefix.name).symlink_to(prefix)
    variables = {
        "CONDA_ENVS_PATH": str(folder / "envs"),
        "CONDA_PKGS_DIRS": str(folder / "pkgs"),
        "CONDA_ALWAYS_YES": "true",
        "CONDA_REGISTER_ENVS": "false",
        "MAMBA_ALWAYS_YES": "true",
        "MAMBA_ROOT_PREFIX": str(root),
    }
    for settings in (os.environ.get("CONDARC"), "~/.mambarc", "~/.condarc"):
        if settings and os.path.isfile(os.path.expanduser(settings)):
            text = os.fsdecode(Path(os.path.expanduser(settings)).read_bytes())
            if not with_passwords:  # The file is this machine's, and the job is somebody else's.
                text = _TOKEN_IN_URL.sub("", without_logins(text))
            (folder / ".condarc").write_bytes(os.fsencode(text))
            variables["CONDARC"] = str(folder / ".condarc")
            break
    # conda and mamba need their whole installation. micromamba is a single file, which may be in any folder.
    installation = Path(program).parent.parent
    return variables, [str(installation if _is_environment(installation) else Path(program).parent)]


def _programs_on_path() -> list[str]:
    found = [shutil.which(name) for name in _PROGRAMS]
    return [path for path in found if path]


def _is_environment(prefix: Path) -> bool:
    return os.path.isdir(prefix / "conda-meta")


def _likely_prefixes(name: str, caller_interpreter: str | None) -> list[Path]:
    """Return where such an environment usually is, without starting conda, which takes a second."""
    # A root is an installation of conda. It is the environment `base` itself, and has the others in envs/.
    roots = []
    callers_own = []
    if caller_interpreter:
        prefix = Path(caller_interpreter).parent.parent  # It is PREFIX/bin/python.
        roots.append(prefix.parent.parent if prefix.parent.name == "envs" else prefix)
        if environment_name(prefix) == name:
            callers_own.append(prefix)
    if mamba_root := os.environ.get("MAMBA_ROOT_PREFIX"):
        roots.append(Path(mamba_root))
    for program in (os.environ.get("CONDA_EXE"), *_programs_on_path()):
        if program:
            roots.append(Path(program).resolve().parent.parent)
    roots.append(Path.home() / ".conda")
    in_roots = roots if name == "base" else [root / "envs" / name for root in roots]
    return callers_own + in_roots


def _listed_prefixes() -> list[Path]:
    prefixes: list[Path] = []
    for program in _programs_on_path():
        with contextlib.suppress(OSError, ValueError, KeyError, subprocess.TimeoutExpired):
            argv = [program, "env", "list", "--json"]
            listing = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).stdout
            prefixes += map(Path, json.loads(listing)["envs"])
    return prefixes

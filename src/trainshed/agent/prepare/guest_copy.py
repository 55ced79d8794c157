"""Keeps a copy of our code that runs inside jobs, so that an upgrade of trainshed changes nothing under a job.

The copy is a folder in the home's cache, and holds:

- `trainshed`: the folders `guest`, `shim` and `image-packages`, and the script that runs a remote function;
- `lent`: the libraries that a remote function is pickled with, which jobs borrow from our own installation;
- `stand-ins`: shell scripts named `ssh`, `sshd` and `smspark-submit`, which run our programs of those names.
"""

import functools
import importlib.util
import shlex
import shutil
import subprocess
from pathlib import Path

from trainshed.agent.environments.entries import digest, obtain
from trainshed.agent.environments.interpreter import Interpreter
from trainshed.system.files import walk

_PACKAGE = Path(__file__).parents[2]
IMAGE_PACKAGES = _PACKAGE / "image-packages"  # Our stand-ins for packages that come with AWS's images.
_LENT = ("cloudpickle", "tblib")
# Programs of an image, each with the module of the guest's launchers that stands in for it.
_STAND_INS = {"ssh": "ssh", "sshd": "sshd", "smspark-submit": "spark"}
# The script of each such program.
# TRAINSHED_STAND_IN lets our `ssh` skip its own folder when it looks for the real one.
_STAND_IN_SCRIPT = """#!/bin/sh
export TRAINSHED_STAND_IN={folder}
exec python -E {runner} {module} "$@"
"""


class GuestCopy:
    """The paths in the cached copy, which is made if there is none."""

    def __init__(self, cache: Path) -> None:
        self.root = obtain(guest_copy_entry(cache), build=_fill)
        self.guest = self.root / "trainshed" / "guest"
        self.startup = self.root / "trainshed" / "shim" / "startup"
        self.lent = self.root / "lent"
        # Python puts a script's folder on the import path, so this script is alone in its folder.
        self.function_runner = self.root / "trainshed" / "runner" / "function.py"
        self.ssh = _stand_in_path(self.root, "ssh")
        self.sshd = _stand_in_path(self.root, "sshd")
        self.spark_submit = _stand_in_path(self.root, "smspark-submit")

    def compile_for(self, python: Interpreter) -> None:
        """Write the bytecode for this version of Python, once. Jobs cannot: to them the copy is read-only."""
        done = self.root / f"compiled-for-{python.minor_version}"
        if done.exists():
            return
        argv = [python.executable, "-I", "-S", "-m", "compileall", "-qq", str(self.root)]
        # A module that cannot be compiled says so when a job imports it.
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        done.touch()


@functools.cache
def guest_copy_entry(cache: Path) -> Path:
    """Return the cache entry for the copy. It is another one whenever a source file has changed."""
    files = [entry for source in _sources().values() for name, entry in walk(source) if name.endswith(".py")]
    stamps = [(entry.path, entry.stat().st_mtime_ns, entry.stat().st_size) for entry in files]
    return cache / "tools" / f"kit-{digest(stamps)}"


def _stand_in_path(root: Path, name: str) -> Path:
    return root / "stand-ins" / name / name  # Each has its own folder, so that PATH can name it alone.


def _sources() -> dict[str, Path]:
    """Return the installed folders to copy, by their paths in the copy."""
    sources = {f"trainshed/{name}": _PACKAGE / name for name in ("guest", "shim", "image-packages")}
    for name in _LENT:
        spec = importlib.util.find_spec(name)
        assert spec, f"{name} is a dependency"
        sources[f"lent/{name}"] = Path(str(spec.origin)).parent
    return sources


def _fill(folder: Path) -> None:
    for name, source in _sources().items():
        shutil.copytree(source, folder / name)  # With its bytecode, which suits jobs with our own Python.
    (folder / "trainshed" / "runner").mkdir()
    shutil.copy(_PACKAGE / "guest" / "function.py", folder / "trainshed" / "runner")
    runner = shlex.quote(str(folder / "trainshed" / "guest" / "run_launcher.py"))
    for name, module in _STAND_INS.items():
        program = _stand_in_path(folder, name)
        own_folder = shlex.quote(str(program.parent))
        program.parent.mkdir(parents=True)
        program.write_text(_STAND_IN_SCRIPT.format(folder=own_folder, runner=runner, module=module))
        program.chmod(0o755)

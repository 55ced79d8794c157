"""Finds the facts about a Python interpreter that may run a job: its version, folders and installed packages.

That takes a start of the interpreter, so the facts are cached on disk until its packages change.
"""

import contextlib
import glob
import json
import os
import subprocess
from pathlib import Path
from typing import Any

import msgspec

from trainshed.agent.environments import distributions
from trainshed.agent.environments.entries import digest
from trainshed.model.data.prefix import is_within
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.record import Record
from trainshed.system.files import write_atomically

_TIMEOUT_S = 120
_MARK = "trainshed-probe:"  # Starts the line with the answer, since a sitecustomize may print too.
# The interpreter runs this. It first takes the current folder off its import path, where `python -c` puts it.
_SCRIPT = f"""
import sys
sys.path[:] = [folder for folder in sys.path if folder]
import json, os, site, sysconfig
stdlib = sysconfig.get_path("stdlib")
print("\\n{_MARK}" + json.dumps(dict(
    executable=sys.executable,
    version="%d.%d.%d" % sys.version_info[:3],
    prefix=sys.prefix,
    base_prefix=getattr(sys, "base_prefix", sys.prefix),
    stdlib=stdlib,
    purelib=sysconfig.get_path("purelib"),
    venv_site=sysconfig.get_path("purelib", "posix_prefix", dict(base=".")),
    sites=site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else []),
    path=sys.path,
    wheel_folders=[sysconfig.get_config_var("WHEEL_PKG_DIR"), os.path.join(stdlib, "ensurepip", "_bundled")],
)))
"""


class Interpreter(Record, frozen=True, kw_only=True):
    """What is known of one Python and of the packages installed in it."""

    executable: str
    version: str
    prefix: str  # The environment's folder.
    base_prefix: str  # For a venv, that of the Python that it was made from. Otherwise the same.
    stdlib: str
    purelib: str  # Where pip installs.
    venv_site: str  # Where pip would install in a venv of this Python, relative to the venv's folder.
    site_folders: tuple[str, ...]  # In the order of the import path.
    needed_folders: tuple[str, ...]  # All the folders that it reads, editable installs included.
    versions: dict[str, str]  # Of the installed distributions.
    self_contained: bool  # Every site folder that holds something lies under the prefix.
    externally_managed: bool  # The system's package manager owns it, and pip refuses to install there.
    has_bytecode: bool  # Its packages' .pyc files exist already.
    cpu_only_framework: str | None  # Such as "torch 2.3.0", if that build cannot use a GPU.
    pip_wheel: str | None  # The path of the wheel of pip that came with this Python, for ensurepip.
    stamps: dict[str, int]  # The times of the files and folders whose change makes these facts stale.
    key: str  # Changes whenever the installed packages do.

    @property
    def minor_version(self) -> str:
        return self.version.rpartition(".")[0]


def inspect_interpreter(executable: str, cache: Path) -> Interpreter:
    """Return the facts about an interpreter, and start it only if the stored ones are stale."""
    # The fields' names are in the digest, so that a release with other fields does not read this file.
    stored = cache / "probes" / f"{digest(executable, Interpreter.__struct_fields__)}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode(stored.read_bytes(), type=Interpreter)
        if all(stamp(path) == then for path, then in known.stamps.items()):
            return known
    interpreter = _describe(executable, _ask(executable))
    write_atomically(stored, msgspec.json.encode(interpreter))
    return interpreter


def stamp(path: str) -> int:
    """Return a file's modification time in nanoseconds, or 0 if it has none."""
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def outermost(folders: list[str]) -> list[str]:
    """Return the folders that do not lie within another of them."""
    kept: list[str] = []
    for folder in sorted(set(folders), key=lambda folder: (len(folder), folder)):
        if not any(is_within(folder, outer) for outer in kept):
            kept.append(folder)
    return kept


def _ask(executable: str) -> dict[str, Any]:
    """Run `_SCRIPT` in the interpreter, and return what it prints. Raises AttemptFailed."""
    kept = ("PATH", "HOME", "LD_LIBRARY_PATH", "PYTHONUSERBASE")
    try:
        done = subprocess.run(
            [executable, "-B", "-c", _SCRIPT],
            env={name: os.environ[name] for name in kept if name in os.environ},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
        if _MARK in done.stdout:
            return dict(json.loads(done.stdout.partition(_MARK)[2].partition("\n")[0]))
        errors = done.stderr.strip().splitlines()
        problem = errors[-1][:300] if errors else "it did not answer as Python does"
    except OSError as error:
        problem = error.strerror or str(error)
    except subprocess.TimeoutExpired:
        problem = f"it did not answer in {_TIMEOUT_S} s"
    raise AttemptFailed(
        f"The interpreter {executable} cannot be used: {problem}.",
        "Fix that environment, or choose another.",
    )


def _describe(asked: str, answer: dict[str, Any]) -> Interpreter:
    """Return the facts from `_ask`'s answer and from the site folders. `asked` is the path that was run."""
    executable = answer["executable"]
    prefix = answer["prefix"]
    stdlib = answer["stdlib"]
    # The site-packages folders that are really on the import path, in its order.
    sites = [folder for folder in answer["path"] if folder in answer["sites"]]
    path_files = [file for folder in sites for file in glob.glob(f"{glob.escape(folder)}/*.pth")]
    # Taken before the folders are read, so that an install in between is noticed next time.
    stamps = {path: stamp(path) for path in (asked, f"{prefix}/pyvenv.cfg", *answer["sites"], *path_files)}
    installed = distributions.find_distributions(answer["path"])
    needed = [
        prefix,
        answer["base_prefix"],
        *_linked_installations(executable),
        *answer["path"],
        *distributions.editable_folders(installed.values()),
    ]
    versions = {name: distribution.version for name, distribution in installed.items()}
    wheel_folders = [folder for folder in answer["wheel_folders"] if folder]
    wheels = [
        wheel for folder in wheel_folders for wheel in sorted(glob.glob(f"{glob.escape(folder)}/pip-*.whl"))
    ]
    # For `key`. The site folders' times would not do: they also change when Python first writes a __pycache__.
    install_times = sorted(stamp(str(distribution.metadata)) for distribution in installed.values())
    return Interpreter(
        executable=executable,
        version=answer["version"],
        prefix=prefix,
        base_prefix=answer["base_prefix"],
        stdlib=stdlib,
        purelib=answer["purelib"],
        venv_site=os.path.normpath(answer["venv_site"]),
        site_folders=tuple(sites),
        needed_folders=tuple(outermost([os.path.normpath(path) for path in needed if os.path.isdir(path)])),
        versions=versions,
        self_contained=all(is_within(folder, prefix) or not os.listdir(folder) for folder in sites),
        externally_managed=prefix == answer["base_prefix"] and os.path.exists(f"{stdlib}/EXTERNALLY-MANAGED"),
        has_bytecode=distributions.has_bytecode(installed.values(), answer["version"].rpartition(".")[0]),
        cpu_only_framework=distributions.cpu_only_framework(installed),
        pip_wheel=wheels[0] if wheels else None,
        stamps=stamps,
        key=digest(prefix, answer["version"], answer["path"], sorted(versions.items()), install_times),
    )


def _linked_installations(executable: str) -> list[str]:
    """Follow the symbolic links from `executable` to the real program, and return the folder of each target."""
    folders = []
    while os.path.islink(executable):
        executable = os.path.join(os.path.dirname(executable), os.readlink(executable))
        folders.append(os.path.dirname(executable))
    return folders

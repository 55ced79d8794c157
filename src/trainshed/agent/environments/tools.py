"""Provides what a job expects and its environment may lack: pip, sudo, commands on PATH, a venv to install into.

runtime.py uses these. A job must never change the base, which is its environment's own interpreter and
packages. So what it installs goes into an overlay mount over the base, or else into a front venv: an empty
venv that also sees the base's packages. A layer is a cached folder of packages that lies over the base.

A site folder is one that packages are imported from, such as site-packages. A launcher is the small script
that starts a package's command, such as bin/pip.

The folders are made once and cached: `obtain(entry, build)` calls `build` on an empty folder unless the entry exists.
"""

import glob
import importlib.util
import os
import shutil
import sysconfig
import zipfile
from collections.abc import Sequence
from pathlib import Path

from trainshed.agent.environments.distributions import console_scripts, find_distributions
from trainshed.agent.environments.entries import digest, obtain
from trainshed.agent.environments.interpreter import Interpreter

_PATH_FILE = "trainshed.pth"
_LAUNCHER = """#!/usr/bin/env python
import sys
from {module} import {name}
if __name__ == "__main__":
    sys.exit({function}())
"""
# A job is root in its sandbox, where the real sudo cannot work. This skips sudo's options, and runs the rest.
# Each turn of the loop drops one option. For -u and -g, it drops their value too.
_SUDO = """#!/bin/sh
while case $1 in -u | -g) shift ;; -*) ;; *) false ;; esac; do shift; done
exec env "$@"
"""


def write_sudo(folder: Path) -> None:
    """Put a `sudo` in the folder that only runs its command."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sudo").write_text(_SUDO)
    (folder / "sudo").chmod(0o755)


def lend_pip(base: Interpreter, cache: Path, key_id: str) -> Path | None:
    """Return a site folder with a copy of pip for an interpreter that has none, such as that of a venv from uv.

    Returns None if the base has pip, or if none can be found. Jobs write bytecode into the folder, so each
    access key has its own. The copy is of the first of these that exists: the wheel that came with the base's
    Python, the pip that is installed beside trainshed, and the wheel that came with trainshed's Python.
    """
    if "pip" in base.versions:
        return None
    our_wheels = glob.glob(f"{glob.escape(sysconfig.get_path('stdlib'))}/ensurepip/_bundled/pip-*.whl")
    our_pip = None if base.pip_wheel else importlib.util.find_spec("pip")
    if our_pip and our_pip.origin:
        package = Path(our_pip.origin).parent
        entry = cache / "tools" / digest(package, key_id)
        return obtain(entry, lambda site: shutil.copytree(package, site / "pip"))
    wheel = base.pip_wheel or next(iter(our_wheels), None)
    if not wheel:
        return None

    def unpack(site: Path) -> None:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)

    return obtain(cache / "tools" / digest(wheel, key_id), unpack)


def overlay_tools(base: Interpreter, pip_site: Path | None, cache: Path) -> Path:
    """Return a folder whose `bin` has pip's commands, and whose `layer` makes a lent pip importable.

    It is for a job that has an overlay mount over the base. `pip_site` is what `lend_pip` returned.
    """

    def build(folder: Path) -> None:
        _write_launchers(folder / "bin", _pip_commands(base))
        site = folder / "layer" / site_in_prefix(base)
        site.mkdir(parents=True)
        if pip_site:
            _write_path_file(site, [str(pip_site)])

    return obtain(cache / "tools" / digest("overlay", base.version, site_in_prefix(base), pip_site), build)


def front_tools(base: Interpreter, pip_site: Path | None, cache: Path) -> Path:
    """Return a folder with a `venv` in front of the base, and a `bin` with the base's commands.

    It is for a job that cannot have an overlay mount. The commands run with the Python on the job's PATH, and so
    see what the job installs.
    """

    def build(folder: Path) -> None:
        commands = console_scripts(find_distributions(base.site_folders).values())
        _write_launchers(folder / "bin", commands | _pip_commands(base))
        write_front_venv(folder / "venv", base, [pip_site] if pip_site else [])

    return obtain(cache / "tools" / digest("front", base.key, pip_site), build)


def write_front_venv(folder: Path, base: Interpreter, first_sites: Sequence[Path]) -> None:
    """Make an empty venv that sees `first_sites` and then the base's packages, but cannot change them."""
    program = os.path.realpath(base.executable)
    (folder / base.venv_site).mkdir(parents=True)
    (folder / "bin").mkdir()
    (folder / "lib64").symlink_to("lib")
    for name in ("python", "python3", f"python{base.minor_version}"):
        (folder / "bin" / name).symlink_to(program)
    (folder / "pyvenv.cfg").write_text(
        f"home = {os.path.dirname(program)}\nversion = {base.version}\n"
        "include-system-site-packages = false\n",
        encoding="utf-8",
    )
    _write_path_file(folder / base.venv_site, [*map(str, first_sites), *base.site_folders])


def keep_launchers_on_path(folder: Path) -> None:
    """Make the launchers in a layer's `bin` folder run with the Python on the job's PATH.

    With the Python of the layer's own venv, a command such as pip could write to the layer, which jobs share.
    """
    for path in folder.iterdir():
        if path.is_symlink() and path.name.startswith("python"):
            path.unlink()  # Or PATH could find the layer's own Python before the job's.
        elif path.is_file() and not path.is_symlink():
            first_line, _, rest = path.read_bytes().partition(b"\n")
            names_venv = first_line.startswith(b"#!") and os.fsencode(folder) in first_line
            # Where a path is too long for a `#!` line, installers start Python through sh.
            has_long_path_form = first_line == b"#!/bin/sh" and rest.startswith(b"'''exec'")
            if names_venv or has_long_path_form:
                path.write_bytes(b"#!/usr/bin/env python\n" + rest)


def site_in_prefix(base: Interpreter) -> str:
    """Return the folder in which pip installs, relative to the environment's top."""
    return os.path.relpath(os.path.realpath(base.purelib), os.path.realpath(base.prefix))


def _pip_commands(base: Interpreter) -> dict[str, str]:
    return dict.fromkeys(("pip", "pip3", f"pip{base.minor_version}"), "pip._internal.cli.main:main")


def _write_launchers(folder: Path, commands: dict[str, str]) -> None:
    """Write a launcher for each command. `commands` has entries such as "pip": "pip._internal.cli.main:main"."""
    folder.mkdir()
    for command, target in commands.items():
        module, _, function = target.partition(":")
        imported_name = function.partition(".")[0]  # The function may be dotted, as in "App.run".
        text = _LAUNCHER.format(module=module, name=imported_name, function=function)
        (folder / command).write_text(text, encoding="utf-8")
        (folder / command).chmod(0o755)


def _write_path_file(site: Path, folders: Sequence[str]) -> None:
    """Write a .pth file, which Python reads as it starts, that adds the folders to the import path."""
    # addsitedir, unlike a plain line, also follows the .pth files there, on which editable installs rest.
    (site / _PATH_FILE).write_text("".join(f"import site; site.addsitedir({name!a})\n" for name in folders))

"""Provides what a job expects and its environment may lack: pip, sudo, commands on PATH, a venv to install into.

`runtime.py` uses these. The base is the interpreter and packages that a job's environment starts from. A job may run
`pip install`, but must never change the base. There are two ways to arrange that:

- `overlay_tools` is for a job whose sandbox puts an overlay mount on the base. Such a mount shows the base's files,
  and sends all writes to another folder.
- `front_tools` is for any other job. It makes a front venv: an empty venv that also sees the base's packages.

Either way, layers may be stacked on the base. A layer is a cached folder of further packages, which jobs share.

A site folder is one that packages are imported from, such as site-packages. A launcher is the small script that
starts a package's command, such as bin/pip.

The tools are made once, and kept under the folder `cache`. `digest` makes an entry's name from all that shapes its
content. `obtain(entry, build)` calls `build` on an empty folder unless the entry exists, and returns the folder.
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
# A job is root in its sandbox, where the real sudo cannot work. This one turns `sudo -E -u me make` into `env make`.
# The loop drops sudo's options, and ends at the first word that is none. -u and -g have a value, which goes too.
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

    Returns None if the base has pip, or if none can be found. Jobs write bytecode into the folder, so users
    must not share it. `key_id` names the access key that submitted the job, and each key has its own copy.
    """
    if "pip" in base.versions:
        return None
    if base.pip_wheel:  # The wheel that came with the base's Python.
        return _unpacked_wheel(base.pip_wheel, cache, key_id)

    our_pip = importlib.util.find_spec("pip")  # The pip that is installed beside trainshed.
    if our_pip and our_pip.origin:
        package = Path(our_pip.origin).parent
        entry = cache / "tools" / digest(package, key_id)
        return obtain(entry, lambda site: shutil.copytree(package, site / "pip"))

    # The wheel that came with trainshed's Python.
    our_wheels = glob.glob(f"{glob.escape(sysconfig.get_path('stdlib'))}/ensurepip/_bundled/pip-*.whl")
    return _unpacked_wheel(our_wheels[0], cache, key_id) if our_wheels else None


def overlay_tools(base: Interpreter, pip_site: Path | None, cache: Path) -> Path:
    """Return the folder of tools for a job that has an overlay mount on the base.

    - Its `bin` has pip's launchers.
    - Its `layer` is to be stacked on the base. If `lend_pip` returned a `pip_site`, the layer adds a .pth file to the
      base's site-packages, through which Python finds that pip.
    """

    def build(folder: Path) -> None:
        _write_launchers(folder / "bin", _pip_commands(base))
        site = folder / "layer" / site_in_prefix(base)
        site.mkdir(parents=True)
        if pip_site:
            _write_path_file(site, [str(pip_site)])

    return obtain(cache / "tools" / digest("overlay", base.version, site_in_prefix(base), pip_site), build)


def front_tools(base: Interpreter, pip_site: Path | None, cache: Path) -> Path:
    """Return the folder of tools for a job that cannot have an overlay mount.

    - Its `venv` is the front venv.
    - Its `bin` has launchers for pip and for the commands of the base's packages. Unlike the base's own launchers,
      they run the Python on the job's PATH, and so see what the job installs.
    """

    def build(folder: Path) -> None:
        commands = console_scripts(find_distributions(base.site_folders).values())
        _write_launchers(folder / "bin", commands | _pip_commands(base))
        write_front_venv(folder / "venv", base, first_sites=[pip_site] if pip_site else [])

    return obtain(cache / "tools" / digest("front", base.key, pip_site), build)


def write_front_venv(folder: Path, base: Interpreter, first_sites: Sequence[Path]) -> None:
    """Make an empty venv that sees `first_sites` and then the base's packages, but cannot change them."""
    program = os.path.realpath(base.executable)
    site = folder / base.venv_site  # Such as lib/python3.11/site-packages.
    site.mkdir(parents=True)
    (folder / "bin").mkdir()
    (folder / "lib64").symlink_to("lib")  # As in any venv. Some Pythons, such as Fedora's, use both names.
    for name in ("python", "python3", f"python{base.minor_version}"):
        (folder / "bin" / name).symlink_to(program)
    (folder / "pyvenv.cfg").write_text(
        f"home = {os.path.dirname(program)}\nversion = {base.version}\n"
        "include-system-site-packages = false\n",
        encoding="utf-8",
    )
    _write_path_file(site, [*map(str, first_sites), *base.site_folders])


def keep_launchers_on_path(folder: Path) -> None:
    """Make the launchers in a layer's `bin` folder run with the Python on the job's PATH.

    Without a sandbox, a layer is built as a venv, and its launchers name that venv's Python. With that Python, a
    command such as pip could write to the layer, which jobs share.
    """
    for path in folder.iterdir():
        if path.is_symlink():
            if path.name.startswith("python"):
                path.unlink()  # Or PATH could find the layer's own Python before the job's.
        elif path.is_file():
            _use_python_on_path(path)


def site_in_prefix(base: Interpreter) -> str:
    """Return the folder in which pip installs (`purelib`), relative to the base's own folder (`prefix`).

    For a base at /opt/venv, that may be "lib/python3.11/site-packages".
    """
    return os.path.relpath(os.path.realpath(base.purelib), os.path.realpath(base.prefix))


def _unpacked_wheel(wheel: str, cache: Path, key_id: str) -> Path:
    """Return a site folder with the wheel's files."""

    def unpack(site: Path) -> None:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)

    return obtain(cache / "tools" / digest(wheel, key_id), unpack)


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
    # addsitedir, unlike a plain line, also reads the folder's own .pth files, which editable installs need.
    (site / _PATH_FILE).write_text("".join(f"import site; site.addsitedir({name!a})\n" for name in folders))


def _use_python_on_path(script: Path) -> None:
    """Replace a script's `#!` line, if the script is a launcher for the Python in its own folder."""
    first_line, _, rest = script.read_bytes().partition(b"\n")
    names_own_folder = first_line.startswith(b"#!") and os.fsencode(script.parent) in first_line
    # Where a path is too long for a `#!` line, installers start Python through sh, with an `exec` on the next line.
    # That line can stay, since Python reads it as a string.
    starts_through_sh = first_line == b"#!/bin/sh" and rest.startswith(b"'''exec'")
    if names_own_folder or starts_through_sh:
        script.write_bytes(b"#!/usr/bin/env python\n" + rest)

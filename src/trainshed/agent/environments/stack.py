"""Stacks a layer of packages on a base environment without changing the base. `runtime.py` uses it.

A job sees a stack of three parts. At the bottom is the base: an interpreter and its packages. Over it lies a layer,
which is a cached folder with the job's requirements. On top is an empty folder that takes whatever the job installs
itself. How the parts are joined depends on the job:

- In a sandbox, an overlay mount shows all three as one folder, and sends all writes to the top. It is mounted at the
  base's own path, and so "covers" the base.
- Some bases cannot be covered (see `_can_cover`). The overlay then covers a "front venv" instead. That is an
  empty venv whose .pth file puts the base's packages on the import path.
- Without a sandbox there are no mounts. The top is itself a front venv, whose .pth file names the layer and the base.

A layer is built the same way: an installer runs on a stack with no layer, and its top folder is kept.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from trainshed.agent.environments import tools
from trainshed.agent.environments.interpreter import Interpreter, outermost
from trainshed.agent.environments.requirements.installer import LayerTarget
from trainshed.agent.isolation.api import Bind, Mount, Overlay
from trainshed.model.data.prefix import is_within
from trainshed.system.files import remove_tree

_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_OPTIONAL_PATH = ("/usr/local/cuda/bin", "/usr/local/nvidia/bin", "/usr/lib/wsl/lib", "/opt/homebrew/bin")
_ALWAYS_VISIBLE = ("/usr", "/etc", "/bin", "/lib", "/lib64")  # A sandbox shows these without a mount of ours.


class Stack:
    """The base environment, and the way to put a layer of packages on top of it.

    - `prefix` is the folder that a sandbox's overlay covers: the base's if `covers_base`, or else a front venv's.
    - `site` is where packages are installed, relative to `prefix`, such as lib/python3.11/site-packages.
    - `tools` is a cached folder whose `bin` has commands such as pip.
    - `pip_site` is a folder with a copy of pip, if the base has no pip of its own.
    """

    def __init__(
        self, base: Interpreter, cache: Path, key_id: str, *, sandboxed: bool, system_path: list[str]
    ) -> None:
        """Choose how to stack, and make the tools for that unless the cache has them.

        `key_id` is the job's access key, since each key has its own copy of pip. `system_path` ends the job's PATH.
        """
        self.base = base
        self.cache = cache
        self.sandboxed = sandboxed
        self.system_path = system_path
        self.covers_base = sandboxed and _can_cover(base, cache)
        self.pip_site = tools.lend_pip(base, cache, key_id)
        if self.covers_base:
            self.tools = tools.overlay_tools(base, self.pip_site, cache)
            self.prefix = Path(base.prefix)
            self.site = tools.site_in_prefix(base)
        else:
            self.tools = tools.front_tools(base, self.pip_site, cache)
            self.prefix = self.tools / "venv"
            self.site = base.venv_site

    def binds(self, paths: Iterable[str]) -> list[Mount]:
        """Return the mounts that show these paths and our tools in a sandbox, each at its own path."""
        shown = [path for path in paths if self._needs_bind(path)]
        mounts: list[Mount] = [Bind(Path(path), Path(path)) for path in outermost(shown)]
        mounts.append(Bind(self.tools, self.tools))
        if self.pip_site:
            mounts.append(writable(self.pip_site))  # Jobs write pip's .pyc files there.
        return mounts

    def target(self, layer: Path | None, top: Path, binds: list[Mount]) -> LayerTarget:
        """Stack the layer on the base, and return the Python, mounts and variables that use the stack.

        The folder `top` is emptied first. Whatever is then installed lands in its subfolder `files`. `binds` are
        further mounts for a sandbox.
        """
        remove_tree(top)
        top.mkdir(parents=True)
        top_files = top / "files"
        layers = [layer_files(layer)] if layer else []
        if self.sandboxed:
            mounts = (*binds, self._overlay(layers, upper=top_files))
            return LayerTarget(f"{self.prefix}/bin/python", mounts, self._variables([self.prefix]))

        sites = [folder / self.site for folder in layers]
        if self.pip_site:
            sites.append(self.pip_site)
        tools.write_front_venv(top_files, self.base, first_sites=sites)
        variables = self._variables([top_files, *layers])
        return LayerTarget(f"{top_files}/bin/python", mounts=(), variables=variables)

    def module_folders(self, layer: Path | None) -> list[str]:
        """Return the folders whose modules many jobs share, as the job sees them. Their bytecode is worth keeping."""
        folders = [self.base.stdlib, *self.base.site_folders]
        if self.pip_site:
            folders.append(str(self.pip_site))
        if self.sandboxed:
            folders.append(str(self.prefix / self.site))
        elif layer and layer.is_relative_to(self.cache):  # Any other layer serves only one job.
            folders.append(str(layer_files(layer) / self.site))
        return folders

    def _needs_bind(self, path: str) -> bool:
        """Return whether the path is a file or folder that a sandbox must be told to show, and may show."""
        if any(is_within(path, system) for system in _ALWAYS_VISIBLE):
            return False
        # A path inside one of these folders may be shown, but not a path that holds the whole folder.
        hidden_folders = (str(self.cache), os.path.expanduser("~"), "/tmp")
        if any(is_within(folder, path) for folder in hidden_folders):
            return False
        return os.path.isabs(path) and (os.path.isdir(path) or os.path.isfile(path))

    def _overlay(self, layers: list[Path], upper: Path) -> Overlay:
        """Return the mount that shows the layers over `prefix`, and sends all writes to `upper`."""
        covered = self.prefix.resolve()
        # A base that lacks pip gets our copy through one more layer. A front venv has it in its .pth file already.
        pip_layers = [self.tools / "layer"] if self.covers_base and self.pip_site else []
        return Overlay(target=covered, lowers=(*layers, *pip_layers, covered), upper=upper)

    def _variables(self, prefixes: list[Path]) -> dict[str, str]:
        """Return the job's PATH, and its VIRTUAL_ENV if it runs in a venv.

        `prefixes` are the folders of the stack whose `bin` goes on the PATH. The first has the job's Python.
        """
        programs = [f"{folder}/bin" for folder in (*prefixes, self.tools)]
        if self.base.prefix != "/usr":  # /usr/bin has its place in the system's path already.
            programs.append(f"{self.base.prefix}/bin")
        variables = {"PATH": ":".join(dict.fromkeys([*programs, *self.system_path]))}
        base_is_venv = self.base.prefix != self.base.base_prefix
        has_front_venv = not self.covers_base
        if base_is_venv or has_front_venv:
            variables["VIRTUAL_ENV"] = str(prefixes[0])
        return variables


def layer_files(layer: Path) -> Path:
    """Return the folder of a layer's installed files. They landed there when `layer/top` was a stack's top."""
    return layer / "top" / "files"


def system_path(variables: dict[str, str]) -> list[str]:
    """Return the end of a job's PATH: the absolute folders of the PATH in `variables`, then the usual ones."""
    passed = filter(os.path.isabs, variables.get("PATH", "").split(":"))
    return [*passed, *_SYSTEM_PATH, *filter(os.path.isdir, _OPTIONAL_PATH)]


def writable(folder: Path) -> Bind:
    """Return the mount that shows a folder at its own path, and lets the job write to it."""
    return Bind(folder, folder, writable=True)


def _can_cover(base: Interpreter, cache: Path) -> bool:
    """Return whether an overlay can cover the base environment."""
    if not _is_users_own(base):  # An overlay takes writes only in folders of the user's own id and group.
        return False
    if not base.self_contained:  # Some of its packages lie outside the folder that would be covered.
        return False
    belongs_to_system = base.externally_managed or base.prefix in ("/", "/usr", "/usr/local")
    if belongs_to_system:
        return False
    # An overlay cannot contain its own layers, which are in the cache.
    if is_within(str(cache), base.prefix):
        return False
    # The job will start its Python by these names.
    commands = (f"{base.prefix}/bin/python", f"{base.prefix}/bin/python3")
    return all(_may_be_interpreter(command, base.executable) for command in commands)


def _is_users_own(base: Interpreter) -> bool:
    """Return whether the folders that pip writes to, site-packages and bin, have this process's user and group."""
    try:
        statuses = map(os.stat, (base.purelib, f"{base.prefix}/bin"))
        return all((status.st_uid, status.st_gid) == (os.getuid(), os.getgid()) for status in statuses)
    except OSError:
        return False


def _may_be_interpreter(command: str, interpreter: str) -> bool:
    """Return whether a command is the interpreter, a link to it, or a file that may be a copy of it."""
    return os.path.exists(command) and (os.path.samefile(command, interpreter) or not os.path.islink(command))

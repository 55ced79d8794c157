"""Stacks a layer of packages on a base environment without changing the base. `runtime.py` uses it.

A job sees a stack of three. At the bottom is the base environment. Over it lies a layer with the job's
requirements. On top is an empty folder that takes whatever the job installs itself. The stack is made in one of
three ways:

- In a sandbox, an overlay mount, which shows several folders as one, covers the base's own folder with all three.
- Where the base cannot be covered (see `_can_cover`), the overlay covers a "front" venv instead. That is an
  empty venv whose .pth file puts the base's packages on the import path.
- Without a sandbox there are no mounts. The top folder is itself a front venv, for the layer and the base.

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
    - `site` is where packages are installed, relative to `prefix`.
    - `tools` is a folder that tools.py makes, whose `bin` has commands such as pip.
    - `pip_site` is a folder with a copy of pip, if the base has no pip of its own.
    """

    def __init__(
        self, base: Interpreter, cache: Path, key_id: str, *, sandboxed: bool, system_path: list[str]
    ) -> None:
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
        """Return the mounts that show these paths and our tools."""
        shown = [path for path in paths if self._needs_bind(path)]
        mounts: list[Mount] = [Bind(Path(path), Path(path)) for path in outermost(shown)]
        mounts.append(Bind(self.tools, self.tools))
        if self.pip_site:
            mounts.append(writable(self.pip_site))  # For its bytecode.
        return mounts

    def target(self, layer: Path | None, top: Path, binds: list[Mount]) -> LayerTarget:
        """Stack the layer on the base, and return the Python, mounts and variables that use the stack.

        Whatever is installed through them lands in `top/files`, which starts empty. `binds` are further mounts
        for a sandbox.
        """
        remove_tree(top)
        top.mkdir(parents=True)
        layers = [layer_files(layer)] if layer else []
        if self.sandboxed:
            mounts = (*binds, self._overlay(layers, top / "files"))
            prefixes = [self.prefix]
        else:
            sites = [folder / self.site for folder in layers] + ([self.pip_site] if self.pip_site else [])
            tools.write_front_venv(top / "files", self.base, sites)
            mounts = ()
            prefixes = [top / "files", *layers]
        return LayerTarget(f"{prefixes[0]}/bin/python", mounts, self._variables(prefixes))

    def module_folders(self, layer: Path | None) -> list[str]:
        """Return the folders whose modules are the same for many jobs, as the job sees them."""
        folders = [self.base.stdlib, *self.base.site_folders]
        if self.pip_site:
            folders.append(str(self.pip_site))
        if self.sandboxed:
            folders.append(str(self.prefix / self.site))
        elif layer and layer.is_relative_to(self.cache):
            folders.append(str(layer_files(layer) / self.site))
        return folders

    def _needs_bind(self, path: str) -> bool:
        """Return whether the path is a file or folder that a sandbox must be told to show, and may show."""
        if any(is_within(path, system) for system in _ALWAYS_VISIBLE):
            return False
        hidden_folders = (str(self.cache), os.path.expanduser("~"), "/tmp")
        if any(is_within(folder, path) for folder in hidden_folders):  # A mount would uncover all of one.
            return False
        return os.path.isabs(path) and (os.path.isdir(path) or os.path.isfile(path))

    def _overlay(self, layers: list[Path], upper: Path) -> Overlay:
        """Return the mount that shows the layers over `prefix`, and sends all writes to `upper`."""
        covered = self.prefix.resolve()
        # An environment that lacks pip gets ours, as one more layer of the overlay.
        pip_layers = [self.tools / "layer"] if self.covers_base and self.pip_site else []
        return Overlay(covered, (*layers, *pip_layers, covered), upper)

    def _variables(self, prefixes: list[Path]) -> dict[str, str]:
        """Return PATH, and VIRTUAL_ENV for a venv. Each prefix has a `bin`, and the job runs in the first."""
        programs = [f"{folder}/bin" for folder in (*prefixes, self.tools)]
        if self.base.prefix != "/usr":  # /usr/bin has its place in the system's path already.
            programs.append(f"{self.base.prefix}/bin")
        variables = {"PATH": ":".join(dict.fromkeys([*programs, *self.system_path]))}
        base_is_venv = self.base.prefix != self.base.base_prefix
        if base_is_venv or not self.covers_base:  # In the second case the job runs in a front venv.
            variables["VIRTUAL_ENV"] = str(prefixes[0])
        return variables


def layer_files(layer: Path) -> Path:
    """Return the folder of a layer's installed files. The layer was built with `layer/top` as the stack's top."""
    return layer / "top" / "files"


def system_path(variables: dict[str, str]) -> list[str]:
    """Return the end of a job's PATH: the absolute folders of the PATH in `variables`, then the usual ones."""
    passed = filter(os.path.isabs, variables.get("PATH", "").split(":"))
    return [*passed, *_SYSTEM_PATH, *filter(os.path.isdir, _OPTIONAL_PATH)]


def writable(folder: Path) -> Bind:
    """Return the mount that shows a folder at its own path, and lets the job write to it."""
    return Bind(folder, folder, writable=True)


def _can_cover(base: Interpreter, cache: Path) -> bool:
    """Return whether an overlay can cover the base environment.

    An overlay takes writes only in folders of the user's own id and group, and cannot contain its own layers,
    which are in the cache. The base must also hold all of its packages, must not belong to the system, and must
    have the interpreter as its `bin/python` and `bin/python3`.
    """
    try:
        folders = map(os.stat, (base.purelib, f"{base.prefix}/bin"))
        owned = all((each.st_uid, each.st_gid) == (os.getuid(), os.getgid()) for each in folders)
    except OSError:
        return False
    return (
        owned
        and base.self_contained
        and not base.externally_managed
        and base.prefix not in ("/", "/usr", "/usr/local")
        and not is_within(str(cache), base.prefix)
        and all(
            _may_be_interpreter(f"{base.prefix}/bin/{name}", base.executable)
            for name in ("python", "python3")
        )
    )


def _may_be_interpreter(command: str, interpreter: str) -> bool:
    """Return whether a command is the interpreter, a link to it, or a file that may be a copy of it."""
    return os.path.exists(command) and (os.path.samefile(command, interpreter) or not os.path.islink(command))

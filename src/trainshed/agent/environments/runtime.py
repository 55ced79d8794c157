"""Turns a chosen environment into what a job runs with: an interpreter, mounts and variables.

A job sees a stack of three. At the bottom is the base environment. Over it lies a layer with the job's
requirements, which is cached for later jobs. On top is an empty folder that takes whatever the job installs
itself. So the base never changes. The stack is made in one of three ways:

- In a sandbox, an overlay mount covers the base's own folder, and shows all three there.
- Where the base cannot be covered (see `_can_cover`), the overlay covers a "front" venv instead. That is an
  empty venv whose .pth file puts the base's packages on the import path.
- Without a sandbox there are no mounts. The top folder is itself a front venv, for the layer and the base.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from trainshed.agent.environments import tools
from trainshed.agent.environments.conda import private_conda
from trainshed.agent.environments.distributions import cpu_only_framework, find_distributions
from trainshed.agent.environments.entries import digest, hold, obtain
from trainshed.agent.environments.interpreter import Interpreter, outermost
from trainshed.agent.environments.pip_settings import PipSettings, pip_variables, read_pip_settings
from trainshed.agent.environments.reachability import without_unreachable_indexes
from trainshed.agent.environments.requirements.installer import Installation, LayerTarget, install
from trainshed.agent.environments.requirements.module_dates import date_by_content
from trainshed.agent.environments.requirements.parser import RequirementsFile
from trainshed.agent.isolation.api import Bind, Mount, Overlay, SetupRunner
from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.data.prefix import is_within
from trainshed.model.plans.variables import CERTIFICATE_VARIABLES
from trainshed.model.record import Record
from trainshed.system.files import remove_tree

_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_OPTIONAL_PATH = ("/usr/local/cuda/bin", "/usr/local/nvidia/bin", "/usr/lib/wsl/lib", "/opt/homebrew/bin")
_ALWAYS_VISIBLE = ("/usr", "/etc", "/bin", "/lib", "/lib64")  # A sandbox shows these without a mount of ours.
_CONTENT = "content.json"  # In a layer's folder: its `_LayerContent`.


class Runtime(Record, frozen=True, kw_only=True):
    """The interpreter, mounts and variables with which a job sees its packages."""

    python: str
    mounts: tuple[Mount, ...]
    variables: dict[str, str]  # They go on top of those that the job inherits.
    key: str  # Changes whenever the importable packages do.
    base: Interpreter
    added: dict[str, str]  # The version of each package that the requirements installed.
    cpu_only_framework: str | None

    @property
    def versions(self) -> dict[str, str]:
        """The version of each package that the job can import."""
        return self.base.versions | self.added


class _LayerContent(Record, frozen=True):
    versions: dict[str, str]
    cpu_only_framework: str | None  # With the base's packages counted in.


def prepare_runtime(
    base: Interpreter,
    *,
    requirements: RequirementsFile | None,
    cache: Path,
    key_id: str,
    guest_copy_root: Path,
    scratch: Path,
    sandboxed: bool,
    passed: dict[str, str],
    requested: dict[str, str],
    run: SetupRunner,
    run_offline: SetupRunner | None,
    say: Callable[[str], None],
    remote: bool,
    with_passwords: bool,
) -> Runtime:
    """Return the job's runtime. Its requirements are installed into a layer, unless the cache has one.

    The cache entries that it uses stay until this process ends. Whatever a job's code or passwords can shape
    is cached for the access key `key_id` alone. `guest_copy_root` is the folder of our own code for jobs, and
    `scratch` takes the files that last only as long as this job.

    `passed` are the variables that the job inherits, and `requested` its own. Either may name a package
    index. Without `with_passwords`, the logins in this machine's pip and conda settings are left out.

    `run` runs an installer, and `run_offline` is given for a job with network isolation. `remote` marks a job
    of the SDK's `@remote`, whose scripts run pip, conda and sudo themselves.
    """
    if any(is_within(base.prefix, str(cache / kind)) for kind in ("environments", "conda")):
        hold(Path(base.prefix).parent)  # The base is in our cache, and must not be removed under the job.
    workspace = scratch / "runtime"
    remove_tree(workspace)
    workspace.mkdir(parents=True)

    # Only the owner's job may have us read a file of this machine, or mount one in its sandbox.
    is_owners = key_id == OWNER_KEY_ID
    turns_pip_files_off = requested.get("PIP_CONFIG_FILE") == os.devnull
    if not (is_owners or turns_pip_files_off):
        requested = {name: value for name, value in requested.items() if name != "PIP_CONFIG_FILE"}
    variables = passed | requested
    settings = read_pip_settings(variables, base.prefix, with_passwords=with_passwords)
    wanted = requirements.read(variables, only_own_files=not is_owners) if requirements else None
    # The sandbox must show the paths that pip needs, such as a folder of wheels.
    if is_owners:
        pip_paths = [*_paths_in(settings), *(wanted.outside_paths if wanted else ())]
    else:
        # Any other job gets only the paths in the service's own settings, which its submitter did not choose.
        service_variables = {name: value for name, value in passed.items() if os.environ.get(name) == value}
        service_settings = read_pip_settings(service_variables, base.prefix, with_passwords=with_passwords)
        pip_paths = _paths_in(service_settings)

    # A remote function's scripts run pip themselves, which should give up at once if this machine is offline.
    job_settings = without_unreachable_indexes(settings, cache) if remote else settings
    job_variables = pip_variables(job_settings, workspace / "pip.conf")
    conda_variables: dict[str, str] = {}
    conda_folders: list[str] = []
    if remote:
        conda_variables, conda_folders = private_conda(
            workspace / "conda", Path(base.prefix), with_passwords=with_passwords
        )

    stack = _Stack(base, cache, key_id, sandboxed=sandboxed, system_path=_system_path(variables))
    binds = [*stack.binds([*base.needed_folders, *pip_paths, *conda_folders]), _writable(workspace)]
    layer = None
    content = _LayerContent(versions={}, cpu_only_framework=base.cpu_only_framework)
    if requirements and wanted and wanted.packages:
        installation = Installation(
            file=requirements,
            requirements=wanted,
            settings=settings,
            uv_sees_base=stack.covers_base,
            compile_bytecode=base.has_bytecode and wanted.reusable,
            cache=cache,
            key_id=key_id,
            workspace=workspace,
            run=run,
            run_offline=run_offline,
            say=say,
        )
        layer = _requirements_layer(installation, stack, binds, scratch)
        content = msgspec.json.decode((layer / _CONTENT).read_bytes(), type=_LayerContent)

    job_stack = stack.target(layer, top=scratch / "environment", binds=binds)
    mounts = list(job_stack.mounts)
    job_variables |= job_stack.variables | conda_variables
    if conda_variables:
        job_variables["PATH"] = f"{workspace}/conda/bin:{job_variables['PATH']}"
    if remote and sandboxed:
        tools.write_sudo(workspace / "bin")
        job_variables["PATH"] = f"{workspace}/bin:{job_variables['PATH']}"
    if not base.has_bytecode:  # Each job would otherwise compile all that it imports.
        shared = [*stack.module_folders(layer), str(guest_copy_root)]
        mounts += _lasting_bytecode(shared, workspace / "bytecode", cache, key_id)
        job_variables["PYTHONPYCACHEPREFIX"] = str(workspace / "bytecode")
    return Runtime(
        python=job_stack.python,
        mounts=tuple(mounts) if sandboxed else (),
        variables=job_variables,
        key=digest(base.key, key_id, layer),
        base=base,
        added=content.versions,
        cpu_only_framework=content.cpu_only_framework,
    )


class _Stack:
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
            mounts.append(_writable(self.pip_site))  # For its bytecode.
        return mounts

    def _needs_bind(self, path: str) -> bool:
        """Return whether the path is a file or folder that a sandbox must be told to show, and may show."""
        if any(is_within(path, system) for system in _ALWAYS_VISIBLE):
            return False
        hidden_folders = (str(self.cache), os.path.expanduser("~"), "/tmp")
        if any(is_within(folder, path) for folder in hidden_folders):  # A mount would uncover all of one.
            return False
        return os.path.isabs(path) and (os.path.isdir(path) or os.path.isfile(path))

    def target(self, layer: Path | None, top: Path, binds: list[Mount]) -> LayerTarget:
        """Stack the layer on the base, and return the Python, mounts and variables that use the stack.

        Whatever is installed through them lands in `top/files`, which starts empty. A layer is built in just that
        way, so its own packages are in `layer/top/files`. `binds` are further mounts for a sandbox.
        """
        remove_tree(top)
        top.mkdir(parents=True)
        layers = [layer / "top" / "files"] if layer else []
        if self.sandboxed:
            covered = self.prefix.resolve()
            # An environment that lacks pip gets ours, as one more layer of the overlay.
            pip_layers = [self.tools / "layer"] if self.covers_base and self.pip_site else []
            mounts = (*binds, Overlay(covered, (*layers, *pip_layers, covered), top / "files"))
            prefixes = [self.prefix]
        else:
            sites = [folder / self.site for folder in layers] + ([self.pip_site] if self.pip_site else [])
            tools.write_front_venv(top / "files", self.base, sites)
            mounts = ()
            prefixes = [top / "files", *layers]
        programs = [f"{folder}/bin" for folder in (*prefixes, self.tools)]
        if self.base.prefix != "/usr":  # /usr/bin has its place in the system's path already.
            programs.append(f"{self.base.prefix}/bin")
        variables = {"PATH": ":".join(dict.fromkeys([*programs, *self.system_path]))}
        base_is_venv = self.base.prefix != self.base.base_prefix
        if base_is_venv or not self.covers_base:  # In the second case the job runs in a front venv.
            variables["VIRTUAL_ENV"] = str(prefixes[0])
        return LayerTarget(f"{prefixes[0]}/bin/python", mounts, variables)

    def module_folders(self, layer: Path | None) -> list[str]:
        """Return the folders whose modules are the same for many jobs, as the job sees them."""
        folders = [self.base.stdlib, *self.base.site_folders]
        if self.pip_site:
            folders.append(str(self.pip_site))
        if self.sandboxed:
            folders.append(str(self.prefix / self.site))
        elif layer and layer.is_relative_to(self.cache):
            folders.append(str(layer / "top" / "files" / self.site))
        return folders


def _requirements_layer(installation: Installation, stack: _Stack, binds: list[Mount], scratch: Path) -> Path:
    """Return the folder of a layer with the requirements, and build it unless the cache has one."""
    base = stack.base
    wanted = installation.requirements
    say = installation.say

    def build(folder: Path) -> None:
        # An installer's output reads as if it changed the base, so the user is told that it does not.
        say(
            f"Installing {installation.file.name} into a layer over {base.prefix}."
            " Whatever is installed or uninstalled below, that environment stays as it is."
        )
        install(installation, lambda: stack.target(layer=None, top=folder / "top", binds=binds))
        files = folder / "top" / "files"
        if not base.has_bytecode:
            date_by_content(files)  # Or one layer's cached bytecode could pass for another's.
        if not stack.sandboxed:
            tools.keep_launchers_on_path(files / "bin")
        added = find_distributions([str(files / stack.site)])
        content = _LayerContent(
            {name: distribution.version for name, distribution in added.items()},
            cpu_only_framework(find_distributions(base.site_folders) | added),
        )
        (folder / _CONTENT).write_bytes(msgspec.json.encode(content))

    # `obtain` returns a folder that `build` has filled, now or for an earlier job.
    if not wanted.reusable:  # The same lines may mean other content next time, so the layer is not cached.
        return obtain(scratch / f"layer-{os.urandom(6).hex()}", build)
    built_on = (installation.key_id, base.key, stack.sandboxed, stack.tools)
    built_with = (installation.settings.key, installation.file.upgrade, bool(installation.run_offline))
    return obtain(
        stack.cache / "layers" / digest(built_on, built_with, tuple(wanted.lines)),
        build,
        on_wait=lambda: say("Waiting for another job, which is installing the same requirements."),
    )


def _paths_in(settings: PipSettings) -> list[str]:
    """Return the local paths that the settings name, and those of the certificates in their variables."""
    variables = settings.variables
    return [*settings.local_paths, *(variables[name] for name in CERTIFICATE_VARIABLES if name in variables)]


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


def _system_path(variables: dict[str, str]) -> list[str]:
    """Return the end of a job's PATH: the absolute folders of the PATH in `variables`, then the usual ones."""
    passed = filter(os.path.isabs, variables.get("PATH", "").split(":"))
    return [*passed, *_SYSTEM_PATH, *filter(os.path.isdir, _OPTIONAL_PATH)]


def _lasting_bytecode(folders: list[str], prefix: Path, cache: Path, key_id: str) -> list[Mount]:
    """Fill `prefix`, the job's PYTHONPYCACHEPREFIX, so that the bytecode of `folders` is kept for later jobs.

    Python writes each .pyc file below that prefix, under its source's full path. A link there leads each of
    the folders into the cache, and the returned mounts show those places. The bytecode of a job's own code
    must not be kept: every job has its code at the same path, and could be given another's.
    """
    mounts: list[Mount] = []
    for folder in outermost(folders):
        entry = cache / "bytecode" / digest(folder, key_id)
        hold(entry)
        link = f"{prefix}{folder}"
        os.makedirs(os.path.dirname(link), exist_ok=True)
        os.symlink(entry, link)
        mounts.append(_writable(entry))
    return mounts


def _writable(folder: Path) -> Bind:
    return Bind(folder, folder, writable=True)

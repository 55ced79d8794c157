"""Turns a chosen environment into what a job runs with: an interpreter, mounts and variables.

`agent/prepare/native.py` calls `prepare_runtime`, which takes these steps:

1. Read pip's settings and the job's requirements.
2. Write the job's own settings for pip, and for conda if the job is a remote function.
3. Install the requirements into a layer, which is a folder of packages that is cached for later jobs.
4. Stack that layer on the base environment, which never changes (see stack.py).
5. If the base comes without bytecode, have what the job compiles kept for later jobs.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from trainshed.agent.environments import tools
from trainshed.agent.environments.conda import private_conda
from trainshed.agent.environments.distributions import cpu_only_framework, find_distributions
from trainshed.agent.environments.entries import digest, hold, obtain
from trainshed.agent.environments.interpreter import Interpreter, outermost
from trainshed.agent.environments.pip_settings import PipSettings, pip_variables, read_pip_settings
from trainshed.agent.environments.reachability import without_unreachable_indexes
from trainshed.agent.environments.requirements.installer import Installation, install
from trainshed.agent.environments.requirements.module_dates import date_by_content
from trainshed.agent.environments.requirements.parser import Requirements, RequirementsFile
from trainshed.agent.environments.stack import Stack, layer_files, system_path, writable
from trainshed.agent.isolation.api import Mount, SetupRunner
from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.data.prefix import is_within
from trainshed.model.plans.variables import CERTIFICATE_VARIABLES
from trainshed.model.record import Record
from trainshed.system.files import remove_tree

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


class _PipInputs(NamedTuple):
    """What an installer works from."""

    variables: dict[str, str]  # Those that the job inherits, and those of its own that may count.
    settings: PipSettings
    wanted: Requirements | None  # What the job's requirements file asks for, if it has one.
    paths: list[str]  # What a sandbox must show for pip, such as a folder of wheels.


class _LayerContent(Record, frozen=True):
    """What a layer holds. It is stored with the layer, so that a later job need not look through the packages."""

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
    _hold_if_cached(base, cache)
    workspace = scratch / "runtime"
    remove_tree(workspace)
    workspace.mkdir(parents=True)
    pip = _read_pip_inputs(base, requirements, passed, requested, key_id, with_passwords=with_passwords)

    # A remote function's scripts run pip themselves, which should give up at once if this machine is offline.
    job_settings = without_unreachable_indexes(pip.settings, cache) if remote else pip.settings
    variables = pip_variables(job_settings, workspace / "pip.conf")
    conda_variables: dict[str, str] = {}
    conda_folders: list[str] = []
    if remote:
        conda_variables, conda_folders = private_conda(
            workspace / "conda", Path(base.prefix), with_passwords=with_passwords
        )

    stack = Stack(base, cache, key_id, sandboxed=sandboxed, system_path=system_path(pip.variables))
    binds = [*stack.binds([*base.needed_folders, *pip.paths, *conda_folders]), writable(workspace)]
    layer = None
    if requirements and pip.wanted and pip.wanted.packages:
        installation = Installation(
            file=requirements,
            requirements=pip.wanted,
            settings=pip.settings,
            uv_sees_base=stack.covers_base,
            compile_bytecode=base.has_bytecode and pip.wanted.reusable,
            cache=cache,
            key_id=key_id,
            workspace=workspace,
            run=run,
            run_offline=run_offline,
            say=say,
        )
        layer = _requirements_layer(installation, stack, binds, scratch)
    content = _content_of(layer, base)

    job_stack = stack.target(layer, top=scratch / "environment", binds=binds)
    mounts = list(job_stack.mounts)
    variables |= job_stack.variables | conda_variables
    if remote:
        commands = _remote_commands(workspace, has_conda=bool(conda_variables), sandboxed=sandboxed)
        variables["PATH"] = ":".join([*commands, variables["PATH"]])
    if not base.has_bytecode:  # Each job would otherwise compile all that it imports.
        shared = [*stack.module_folders(layer), str(guest_copy_root)]
        mounts += _lasting_bytecode(shared, workspace / "bytecode", cache, key_id)
        variables["PYTHONPYCACHEPREFIX"] = str(workspace / "bytecode")
    return Runtime(
        python=job_stack.python,
        mounts=tuple(mounts) if sandboxed else (),
        variables=variables,
        key=digest(base.key, key_id, layer),
        base=base,
        added=content.versions,
        cpu_only_framework=content.cpu_only_framework,
    )


def _hold_if_cached(base: Interpreter, cache: Path) -> None:
    """If the base is an entry of our cache, keep it from being removed while the job uses it."""
    if any(is_within(base.prefix, str(cache / kind)) for kind in ("environments", "conda")):
        hold(Path(base.prefix).parent)


def _read_pip_inputs(
    base: Interpreter,
    requirements: RequirementsFile | None,
    passed: dict[str, str],
    requested: dict[str, str],
    key_id: str,
    *,
    with_passwords: bool,
) -> _PipInputs:
    """Read pip's settings and the job's requirements.

    Only a job of the service's owner may have us read a file of this machine, or mount one in its sandbox.
    """
    is_owners = key_id == OWNER_KEY_ID
    variables = passed | (requested if is_owners else _without_pip_file(requested))
    settings = read_pip_settings(variables, base.prefix, with_passwords=with_passwords)
    wanted = requirements.read(variables, only_own_files=not is_owners) if requirements else None
    if is_owners:
        paths = [*_paths_in(settings), *(wanted.outside_paths if wanted else ())]
    else:
        # Any other job gets only the paths in the service's own settings, which its submitter did not choose.
        service_variables = {name: value for name, value in passed.items() if os.environ.get(name) == value}
        paths = _paths_in(read_pip_settings(service_variables, base.prefix, with_passwords=with_passwords))
    return _PipInputs(variables, settings, wanted, paths)


def _without_pip_file(variables: dict[str, str]) -> dict[str, str]:
    """Return the variables without PIP_CONFIG_FILE, unless that is /dev/null, which only turns pip's files off."""
    if variables.get("PIP_CONFIG_FILE") == os.devnull:
        return variables
    return {name: value for name, value in variables.items() if name != "PIP_CONFIG_FILE"}


def _paths_in(settings: PipSettings) -> list[str]:
    """Return the local paths that the settings name, and those of the certificates in their variables."""
    variables = settings.variables
    return [*settings.local_paths, *(variables[name] for name in CERTIFICATE_VARIABLES if name in variables)]


def _requirements_layer(installation: Installation, stack: Stack, binds: list[Mount], scratch: Path) -> Path:
    """Return the folder of a layer with the requirements, and build it unless the cache has one."""
    wanted = installation.requirements
    build = partial(_build_layer, installation, stack, binds)
    # `obtain` returns a folder that `build` has filled, now or for an earlier job.
    if not wanted.reusable:  # The same lines may mean other content next time, so the layer is not cached.
        return obtain(scratch / f"layer-{os.urandom(6).hex()}", build)
    built_on = (installation.key_id, stack.base.key, stack.sandboxed, stack.tools)
    built_with = (installation.settings.key, installation.file.upgrade, bool(installation.run_offline))
    return obtain(
        stack.cache / "layers" / digest(built_on, built_with, tuple(wanted.lines)),
        build,
        on_wait=lambda: installation.say(
            "Waiting for another job, which is installing the same requirements."
        ),
    )


def _build_layer(installation: Installation, stack: Stack, binds: list[Mount], folder: Path) -> None:
    """Install the requirements into `folder`, and record there what it then holds."""
    base = stack.base
    # An installer's output reads as if it changed the base, so the user is told that it does not.
    installation.say(
        f"Installing {installation.file.name} into a layer over {base.prefix}."
        " Whatever is installed or uninstalled below, that environment stays as it is."
    )
    install(installation, lambda: stack.target(layer=None, top=folder / "top", binds=binds))
    files = layer_files(folder)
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


def _content_of(layer: Path | None, base: Interpreter) -> _LayerContent:
    if layer is None:
        return _LayerContent(versions={}, cpu_only_framework=base.cpu_only_framework)
    return msgspec.json.decode((layer / _CONTENT).read_bytes(), type=_LayerContent)


def _remote_commands(workspace: Path, *, has_conda: bool, sandboxed: bool) -> list[str]:
    """Return the folders with the sudo and the conda that a remote function's scripts run. Write that sudo."""
    folders = []
    if sandboxed:
        tools.write_sudo(workspace / "bin")
        folders.append(f"{workspace}/bin")
    if has_conda:
        folders.append(f"{workspace}/conda/bin")
    return folders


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
        mounts.append(writable(entry))
    return mounts

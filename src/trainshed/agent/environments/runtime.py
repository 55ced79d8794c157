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
    # The name and version of a deep-learning framework, if some are installed and none of them can use a GPU.
    cpu_only_framework: str | None

    @property
    def versions(self) -> dict[str, str]:
        """The version of each package that the job can import."""
        return self.base.versions | self.added


class _PipInputs(NamedTuple):
    """What an installer works from."""

    variables: dict[str, str]  # Those that the job inherits, and its own on top of them.
    settings: PipSettings
    wanted: Requirements | None  # What the job's requirements file asks for, if it has one.
    paths: list[str]  # What a sandbox must show for pip, such as a folder of wheels.


class _JobSettings(NamedTuple):
    """What leads the job's own runs of pip and conda to the settings that were written for it."""

    pip_variables: dict[str, str]
    conda_variables: dict[str, str]  # Empty if the job gets no conda.
    conda_folders: list[str]  # What a sandbox must show for conda.


class _LayerContent(Record, frozen=True):
    """What a layer holds. It is stored with the layer, so that a later job need not look through the packages."""

    versions: dict[str, str]
    cpu_only_framework: str | None  # As in `Runtime`, so the base's packages count too.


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
    work_folder = _emptied(scratch / "runtime")  # For the files that we write for this job, such as pip.conf.
    pip = _read_pip_inputs(base, requirements, passed, requested, key_id, with_passwords=with_passwords)
    settings = _write_job_settings(
        work_folder, pip.settings, base, cache, remote=remote, with_passwords=with_passwords
    )

    stack = Stack(base, cache, key_id, sandboxed=sandboxed, system_path=system_path(pip.variables))
    # These mounts show folders of this machine in a sandbox, both to the installer and to the job.
    binds = [*stack.binds([*base.needed_folders, *pip.paths, *settings.conda_folders]), writable(work_folder)]
    layer = None
    if requirements and pip.wanted and pip.wanted.packages:
        installation = Installation(
            file=requirements,
            requirements=pip.wanted,
            settings=pip.settings,
            uv_sees_base=stack.covers_base,
            # Compiling ahead pays only for a layer that is cached, and only if step 5 does not keep the bytecode.
            compile_bytecode=base.has_bytecode and pip.wanted.reusable,
            cache=cache,
            key_id=key_id,
            workspace=work_folder,
            run=run,
            run_offline=run_offline,
            say=say,
        )
        layer = _requirements_layer(installation, stack, binds, scratch)
    content = _content_of(layer, base)

    # The stack's top folder takes whatever the job installs itself.
    job_stack = stack.target(layer, top=scratch / "environment", binds=binds)
    mounts = list(job_stack.mounts)
    variables = settings.pip_variables | job_stack.variables | settings.conda_variables
    if remote:
        variables["PATH"] = _provide_remote_commands(
            work_folder, variables["PATH"], settings, sandboxed=sandboxed
        )
    if not base.has_bytecode:  # Each job would otherwise compile all that it imports.
        shared_folders = [*stack.module_folders(layer), str(guest_copy_root)]
        mounts += _link_bytecode_to_cache(shared_folders, work_folder / "bytecode", cache, key_id)
        variables["PYTHONPYCACHEPREFIX"] = str(work_folder / "bytecode")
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
        hold(Path(base.prefix).parent)  # An entry has its content in a subfolder (see entries.py).


def _emptied(folder: Path) -> Path:
    remove_tree(folder)
    folder.mkdir(parents=True)
    return folder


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
        # Any other job gets only the paths in the service's own settings. `passed` may also hold variables from the
        # submitter's shell, so keep only those that this process has too.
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


def _write_job_settings(
    work_folder: Path, pip: PipSettings, base: Interpreter, cache: Path, *, remote: bool, with_passwords: bool
) -> _JobSettings:
    """Write the job's pip.conf into `work_folder`. A remote function also gets a conda that writes only there."""
    if remote:  # Its scripts run pip themselves, which should give up at once if this machine is offline.
        pip = without_unreachable_indexes(pip, cache)
    variables = pip_variables(pip, work_folder / "pip.conf")
    if not remote:
        return _JobSettings(variables, conda_variables={}, conda_folders=[])
    conda_variables, conda_folders = private_conda(
        work_folder / "conda", Path(base.prefix), with_passwords=with_passwords
    )
    return _JobSettings(variables, conda_variables, conda_folders)


def _requirements_layer(installation: Installation, stack: Stack, binds: list[Mount], scratch: Path) -> Path:
    """Return the folder of a layer with the requirements, and build it unless the cache has one."""
    wanted = installation.requirements
    build = partial(_build_layer, installation, stack, binds)
    # `obtain` returns a folder that `build` has filled, now or for an earlier job.
    if not wanted.reusable:  # The same lines may mean other content next time, so the layer is not cached.
        return obtain(scratch / f"layer-{os.urandom(6).hex()}", build)
    # Jobs share a layer only if they agree in all that shapes it. `stack.tools` is the folder of our pip commands.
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
        # Layers then share a bytecode cache, in which Python tells two versions of a module apart by their dates.
        date_by_content(files)
    if not stack.sandboxed:
        # The layer's commands name the Python that installed them, with which a job could change the shared layer.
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


def _provide_remote_commands(work_folder: Path, path: str, settings: _JobSettings, *, sandboxed: bool) -> str:
    """Give a remote function's scripts the sudo and the conda that they run. Return `path` with those in front."""
    folders = []
    if sandboxed:
        tools.write_sudo(work_folder / "bin")  # This sudo only runs its command.
        folders.append(f"{work_folder}/bin")
    if settings.conda_variables:
        folders.append(f"{work_folder}/conda/bin")
    return ":".join([*folders, path])


def _link_bytecode_to_cache(folders: list[str], prefix: Path, cache: Path, key_id: str) -> list[Mount]:
    """Have the bytecode of `folders` kept for later jobs, and return the mounts that a sandbox needs for that.

    `prefix` is the job's PYTHONPYCACHEPREFIX. Python writes the bytecode of /env/lib/a.py into PREFIX/env/lib, so
    for the folder /env/lib, we make PREFIX/env/lib a link into the cache.

    The bytecode of a job's own code must not be kept: every job has its code at the same path, and could be given
    another's.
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

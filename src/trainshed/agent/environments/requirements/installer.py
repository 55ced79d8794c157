"""Installs a job's requirements into a layer: with uv where it can, else with pip.

A layer is a folder of packages that lies over the job's base environment, which stays as it is.
"""

import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from trainshed.agent.environments.entries import digest, hold
from trainshed.agent.environments.pip_settings import (
    CODEARTIFACT,
    LOGIN_IN_URL,
    PipSettings,
    pip_variables,
    uv_options,
    uv_variables,
)
from trainshed.agent.environments.reachability import without_unreachable_indexes
from trainshed.agent.environments.requirements.parser import CONSTRAINT, Requirements, RequirementsFile
from trainshed.agent.environments.uv import uv_program
from trainshed.agent.isolation.api import Bind, Command, Mount, SetupRunner
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.record import Record
from trainshed.system.files import remove_tree

_DISK_FULL = "the disk is full"
# What pip's log says when it gives up, the most telling first. Each pattern comes with the reason to give the user,
# which `str.format` fills with the pattern's groups.
_FAILURES = (
    (r"No space left on device", _DISK_FULL),
    (r"Invalid requirement: ('.*?'|\".*?\")", "{} is not a valid requirement"),
    (r"Cannot install (.+) because these package versions have conflicting", "the versions of {} conflict"),
    (r"No matching distribution found for (.+)", "no version of {} was found"),
    # Such as `Failed building wheel for lxml`, but not `Failed to build installable wheels`, which names no
    # package.
    (r"(?:Failed building wheel for|Failed to build '?)(?!installable) ?([^\s']+)", "{} could not be built"),
    (r"Hashes are required in --require-hashes mode", "a requirement lacks its hash"),
    # pip names the package on the next line, after four spaces.
    (r"(THESE PACKAGES DO NOT MATCH THE HASHES).*\n.*? {4}(\S+)", "the hash of {1} does not match"),
)
_SUPPLY_A_WHEEL = "Make a wheel with `pip wheel`, put it in the source folder, and name it in the file."
_NAME_THE_REPOSITORY = (
    f"{CODEARTIFACT} names a repository on AWS, which a job here cannot log in to."
    " Give its address in PIP_INDEX_URL, or unset the variable to use PyPI."
)


class LayerTarget(Record, frozen=True):
    """An empty layer, ready to be installed into."""

    python: str
    mounts: tuple[Mount, ...]
    variables: dict[str, str]


class Installation(Record, frozen=True, kw_only=True):
    """All that is needed to install one job's requirements."""

    file: RequirementsFile
    requirements: Requirements
    settings: PipSettings
    # False if the job runs in an empty venv that finds the base through a .pth file (see runtime.py). uv does
    # not follow that file, and would fetch the base's packages again.
    uv_sees_base: bool
    compile_bytecode: bool
    cache: Path
    key_id: str  # The access key that submitted the job. Each has its own downloads.
    workspace: Path  # A folder of this job that the installer may write to.
    run: SetupRunner  # Runs uv or pip, isolated like the job but with the network, and returns the exit code.
    run_offline: SetupRunner | None  # The same without the network. Only a job with network isolation has it.
    say: Callable[[str], None]  # Tells the user how the install is going.


def install(job: Installation, new_target: Callable[[], LayerTarget]) -> None:
    """Fill a layer. `new_target` empties it, and is called again when pip takes over from uv."""
    installer = _Installer(job)
    if job.run_offline:
        installer.install_isolated(new_target(), job.run_offline)
        return
    arguments = ["-r", job.file.name]
    if installer.needs_uv:
        installer.install_only_with_uv(new_target(), arguments)
        return
    # uv is much quicker, so it is tried first wherever it would install just what pip would.
    needs_pip = bool(job.settings.only_for_pip) or job.requirements.builds_local_source
    if job.uv_sees_base and not needs_pip:
        if installer.try_uv(new_target(), arguments):
            return
        job.say("uv could not install the requirements. Trying pip, which is what SageMaker uses.")
    installer.pip(new_target(), arguments, job.run)


class _Installer:
    """The ways to install one job's requirements. `needs_uv` says that pip must not be used."""

    def __init__(self, job: Installation) -> None:
        self._job = job
        self._settings = job.settings
        if not job.requirements.names_index:
            self._settings = without_unreachable_indexes(job.settings, job.cache)
        # Where the first index that has a package must supply it, only uv will do. pip takes the newest version on
        # any index, which may be a stranger's package of the same name.
        self.needs_uv = self._settings.first_index_wins
        # Each access key has its own download cache, since a cache may hold private packages, and a package's build
        # script can write to it.
        self._downloads = job.cache / "layer-downloads" / digest(job.key_id)
        hold(self._downloads)  # So that no cleanup removes it while this process runs.

    def install_isolated(self, target: LayerTarget, run_offline: SetupRunner) -> None:
        """Install for a job with network isolation: first the wheels, and then, offline, what must be built.

        A build runs the package's own code, and installing a wheel runs none. So no code of the job or of its packages
        ever runs with the network.
        """
        job = self._job
        wanted = job.requirements
        for line in wanted.sources:  # The lines that name code to build, such as a folder or a repository.
            if "://" in line.replace("file://", ""):  # It has a URL that leads off this machine.
                raise AttemptFailed(
                    f"A job with network isolation cannot fetch and build {_without_passwords(line)}.",
                    _SUPPLY_A_WHEEL,
                    EndingKind.INSTALL_FAILED,
                )

        # Install all other lines as wheels. Those that came from a constraints file start with `CONSTRAINT`, and go
        # back into such a file.
        lines = [line for line in wanted.lines if line not in wanted.sources]
        constraints = [line.removeprefix(CONSTRAINT) for line in lines if line.startswith(CONSTRAINT)]
        wheels = [line for line in lines if not line.startswith((CONSTRAINT, "--no-binary"))]
        arguments = ["--only-binary=:all:", "-r", self._write("wheels.txt", wheels)]
        arguments += ["-c", self._write("constraints.txt", constraints)]
        if self.needs_uv:
            self.install_only_with_uv(target, arguments)
        else:
            self.pip(target, arguments, job.run)

        # Build the sources. No build tool can be fetched now, so they use those that are installed.
        if sources := [line for line in wanted.sources if not line.startswith(CONSTRAINT)]:
            offline = ["--no-index", "--no-build-isolation", "--retries=0"]
            self.pip(target, [*offline, "-r", self._write("sources.txt", sources)], run_offline)

    def install_only_with_uv(self, target: LayerTarget, arguments: list[str]) -> None:
        """Install with uv, or raise. This is for indexes with an order of trust, which pip would ignore."""
        why = "pip does not take over, as it could take a public package in place of your own of that name."
        if unfollowed_settings := ", ".join(self._settings.only_for_pip):
            problem = f"uv does not follow pip's setting {unfollowed_settings}"
            hint = "Remove that setting."
        elif self.try_uv(target, arguments):
            return
        else:
            problem = "uv failed"
            hint = "Its output is in the job's log."
        raise AttemptFailed(
            f"{self._job.file.name} could not be installed: {problem}. {why}",
            f"{hint} UV_INDEX_STRATEGY=unsafe-best-match trusts all indexes alike.",
            EndingKind.INSTALL_FAILED,
        )

    def try_uv(self, target: LayerTarget, arguments: list[str]) -> bool:
        """Install with uv, and return whether that succeeded."""
        job = self._job
        program = Path(uv_program())
        variables = uv_variables(self._settings, job.cache) | {"UV_CACHE_DIR": str(self._downloads / "uv")}
        if job.requirements.replaces_index:
            variables.pop("UV_DEFAULT_INDEX", None)  # As with pip, the file's own index wins.
        options = uv_options(self._settings)
        # To compile, uv starts the layer's Python, which runs the .pth files of the new packages. With network
        # isolation that must not happen, since uv has the network.
        if job.compile_bytecode and not job.run_offline:
            options.append("--compile-bytecode")
        # uv reuses what it built from a path, and every job's code has the same path.
        if job.requirements.builds_local_source:
            options.append("--no-cache")
        if job.file.upgrade:
            options += [f"--upgrade-package={name}" for name in job.requirements.names]
        argv = (str(program), "pip", "install", "--python", target.python, *options, *arguments)
        command = Command(argv, variables | target.variables, job.file.folder)
        return job.run(command, [*self._mounts(target), *_bind_program(program, target)]) == 0

    def pip(self, target: LayerTarget, arguments: list[str], run: SetupRunner) -> None:
        """Install with pip, or raise with the reason from its log."""
        job = self._job
        log = job.workspace / "pip.log"
        remove_tree(log)
        variables = self._settings.variables | pip_variables(
            self._settings, job.workspace / "pip-install.conf"
        )
        variables["PIP_CACHE_DIR"] = str(self._downloads / "pip")
        options = ["--log", str(log), "--progress-bar=off", "--no-warn-script-location"]
        if not job.compile_bytecode:
            options.append("--no-compile")
        if job.file.upgrade:
            options.append("--upgrade")
        argv = (target.python, "-m", "pip", "install", *options, *arguments)
        command = Command(argv, variables | target.variables, job.file.folder)
        exit_code = run(command, self._mounts(target))
        if exit_code:
            raise _failure(job, log, offline=self._settings.offline)

    def _mounts(self, target: LayerTarget) -> list[Mount]:
        return [*target.mounts, Bind(self._downloads, self._downloads, writable=True)]

    def _write(self, name: str, lines: list[str]) -> str:
        """Write the lines to a file in the workspace, and return its path."""
        path = self._job.workspace / name
        path.write_text("\n".join(lines), encoding="utf-8")
        return str(path)


def date_by_content(layer: Path) -> None:
    """Give each module in the layer a modification time that is computed from its content.

    Python trusts cached bytecode if the source has the same path, size and time, to the second. Two layers
    can hold different modules that agree in all three, and they share one bytecode cache.
    """
    for parent, _, names in os.walk(layer):
        for name in names:
            path = Path(parent, name)
            if name.endswith(".py") and path.is_file() and not path.is_symlink():
                # Any plausible time will do. This one lies between the years 2001 and 2017.
                seconds = 1_000_000_000 + zlib.crc32(path.read_bytes()) % 500_000_000
                os.utime(path, (seconds, seconds))


def _bind_program(program: Path, target: LayerTarget) -> list[Mount]:
    """Return the mount that makes a program visible in the sandbox, unless one of the target's does already."""
    if any(program.is_relative_to(mount.target) for mount in target.mounts):
        return []
    return [Bind(program.parent, program.parent)]


def _failure(job: Installation, log: Path, *, offline: bool) -> AttemptFailed:
    """Return the error for a failed pip run, with the reason that its log gives."""
    text = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
    # Remove the time stamp that starts each line of pip's log.
    messages = re.sub(r"^\d{4}-\S+ ", "", text, flags=re.M)
    reason = _without_passwords(_reason_in(messages, job.requirements))
    kind = EndingKind.INSTALL_FAILED
    if reason == _DISK_FULL:
        kind = EndingKind.DISK_FULL
        hint = "Free some space; `trainshed gc` removes unused environments."
    elif offline:
        hint = "The package index is out of reach: check the network."
    elif job.settings.variables.get(CODEARTIFACT):
        hint = _NAME_THE_REPOSITORY
    elif job.run_offline:
        hint = f"With network isolation, only wheels are fetched. {_SUPPLY_A_WHEEL}"
    else:
        hint = "The installer's output is in the job's log."
    return AttemptFailed(f"{job.file.name} could not be installed: {reason}.", hint, kind)


def _reason_in(messages: str, requirements: Requirements) -> str:
    """Return why pip failed, from the messages of its log."""
    for pattern, template in _FAILURES:
        if found := re.search(pattern, messages):
            return template.format(*found.groups())
    # The failure is not a known one. Name the last package that pip began to work on, and quote its first error.
    started = re.findall(r"^(?:Collecting|Processing|Obtaining) (\S+)", messages, re.M)
    errors = re.findall(r"^\s*(?:ERROR|error): (?!Exception:)(.+)", messages, re.M)
    subject = started[-1] if started else ", ".join(requirements.packages[:10])
    return f"pip failed on {subject}" + (f": {errors[0].rstrip('.')}" if errors else "")


def _without_passwords(text: str) -> str:
    # Hide the login in a URL such as `https://user:password@host`, and keep the text short.
    return LOGIN_IN_URL.sub("://****@", text)[:400]

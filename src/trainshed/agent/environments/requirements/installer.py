"""Installs a job's requirements into a layer: with uv where it can, else with pip.

A layer is a folder of packages that lies over the job's base environment, which stays as it is. runtime.py
makes the layers, and calls `install`, which takes the first of these ways that applies:

1. A job with network isolation gets wheels from the network, and then builds the rest offline.
2. If the package indexes have an order of trust, only uv installs, since pip would ignore that order.
3. If uv would install just what pip would, uv is tried first, since it is much quicker. pip takes over if it fails.
4. Otherwise pip installs, as on SageMaker.
"""

from collections.abc import Callable
from pathlib import Path

from trainshed.agent.environments.entries import digest, hold
from trainshed.agent.environments.pip_settings import PipSettings, pip_variables, uv_options, uv_variables
from trainshed.agent.environments.reachability import without_unreachable_indexes
from trainshed.agent.environments.requirements.parser import CONSTRAINT, Requirements, RequirementsFile
from trainshed.agent.environments.requirements.pip_failure import SUPPLY_A_WHEEL, fit_for_message, pip_failure
from trainshed.agent.environments.uv import uv_program
from trainshed.agent.isolation.api import Bind, Command, Mount, SetupRunner
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.record import Record
from trainshed.system.files import remove_tree


class LayerTarget(Record, frozen=True):
    """An empty layer, ready to be installed into."""

    python: str  # The interpreter whose installs go into the layer.
    mounts: tuple[Mount, ...]  # What the installer's sandbox must show.
    variables: dict[str, str]  # For the installer's environment.


class Installation(Record, frozen=True, kw_only=True):
    """All that is needed to install one job's requirements."""

    file: RequirementsFile
    requirements: Requirements
    settings: PipSettings
    # False if the job runs in an empty venv that finds the base through a .pth file (see stack.py). uv does
    # not follow that file, and would fetch the base's packages again.
    uv_sees_base: bool
    compile_bytecode: bool
    cache: Path  # The folder in which environments, layers and downloads are kept for later jobs.
    key_id: str  # The access key that submitted the job. Each has its own downloads.
    workspace: Path  # A folder of this job that the installer may write to.
    run: SetupRunner  # Runs uv or pip, isolated like the job but with the network, and returns the exit code.
    run_offline: SetupRunner | None  # The same without the network. Only a job with network isolation has it.
    say: Callable[[str], None]  # Tells the user how the install is going.


def install(installation: Installation, new_target: Callable[[], LayerTarget]) -> None:
    """Fill a layer. `new_target` empties it, and is called again when pip takes over from uv."""
    installer = _Installer(installation)
    if installation.run_offline:
        installer.install_isolated(new_target(), installation.run_offline)
        return
    arguments = ["-r", installation.file.name]
    if installer.needs_uv:
        installer.install_only_with_uv(new_target(), arguments)
        return
    needs_pip = bool(installation.settings.only_for_pip) or installation.requirements.builds_local_source
    if installation.uv_sees_base and not needs_pip:
        if installer.try_uv(new_target(), arguments):
            return
        installation.say("uv could not install the requirements. Trying pip, which is what SageMaker uses.")
    installer.pip(new_target(), arguments, installation.run)


class _Installer:
    """The ways to install one job's requirements. `needs_uv` says that pip must not be used."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._settings = installation.settings
        # If the file names an index of its own, that one may answer although those of the settings do not.
        if not installation.requirements.names_index:
            self._settings = without_unreachable_indexes(installation.settings, installation.cache)
        # Where the first index that has a package must supply it, only uv will do. pip takes the newest version on
        # any index, which may be a stranger's package of the same name.
        self.needs_uv = self._settings.first_index_wins
        # Each access key has its own download cache, since a cache may hold private packages, and a package's build
        # script can write to it.
        self._downloads = installation.cache / "layer-downloads" / digest(installation.key_id)
        hold(self._downloads)  # So that no cleanup removes it while this process runs.

    def install_isolated(self, target: LayerTarget, run_offline: SetupRunner) -> None:
        """Install for a job with network isolation: first the wheels, and then, offline, what must be built.

        A build runs the package's own code, and installing a wheel runs none. So no code of the job or of its packages
        ever runs with the network.
        """
        self._refuse_remote_sources()
        self._install_wheels(target)
        self._build_sources(target, run_offline)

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
            f"{self._installation.file.name} could not be installed: {problem}. {why}",
            f"{hint} UV_INDEX_STRATEGY=unsafe-best-match trusts all indexes alike.",
            EndingKind.INSTALL_FAILED,
        )

    def try_uv(self, target: LayerTarget, arguments: list[str]) -> bool:
        """Install with uv, and return whether that succeeded."""
        installation = self._installation
        program = Path(uv_program())
        variables = uv_variables(self._settings, installation.cache)
        variables["UV_CACHE_DIR"] = str(self._downloads / "uv")
        if installation.requirements.replaces_index:
            variables.pop("UV_DEFAULT_INDEX", None)  # As with pip, the file's own index wins.
        options = uv_options(self._settings)
        # To compile, uv starts the layer's Python, which runs the .pth files of the new packages. With network
        # isolation that must not happen, since uv has the network.
        if installation.compile_bytecode and not installation.run_offline:
            options.append("--compile-bytecode")
        # uv reuses what it built from a path, and every job's code has the same path.
        if installation.requirements.builds_local_source:
            options.append("--no-cache")
        # uv's plain --upgrade would also upgrade what these packages depend on.
        if installation.file.upgrade:
            options += [f"--upgrade-package={name}" for name in installation.requirements.names]
        argv = (str(program), "pip", "install", "--python", target.python, *options, *arguments)
        command = Command(argv, variables | target.variables, installation.file.folder)
        return installation.run(command, [*self._mounts(target), *_bind_program(program, target)]) == 0

    def pip(self, target: LayerTarget, arguments: list[str], run: SetupRunner) -> None:
        """Install with pip, or raise with the reason from its log."""
        installation = self._installation
        log = installation.workspace / "pip.log"
        remove_tree(log)
        variables = self._settings.variables | pip_variables(
            self._settings, installation.workspace / "pip-install.conf"
        )
        variables["PIP_CACHE_DIR"] = str(self._downloads / "pip")
        options = ["--log", str(log), "--progress-bar=off", "--no-warn-script-location"]
        if not installation.compile_bytecode:
            options.append("--no-compile")
        if installation.file.upgrade:
            options.append("--upgrade")
        argv = (target.python, "-m", "pip", "install", *options, *arguments)
        command = Command(argv, variables | target.variables, installation.file.folder)
        exit_code = run(command, self._mounts(target))
        if exit_code:
            raise pip_failure(
                log,
                installation.file.name,
                installation.requirements,
                installation.settings,
                index_unreachable=self._settings.offline,
                network_isolation=installation.run_offline is not None,
            )

    def _refuse_remote_sources(self) -> None:
        """Raise if a line names code to build that is not on this machine, such as a git repository."""
        for line in self._installation.requirements.sources:
            has_remote_url = "://" in line.replace("file://", "")
            if has_remote_url:
                raise AttemptFailed(
                    f"A job with network isolation cannot fetch and build {fit_for_message(line)}.",
                    SUPPLY_A_WHEEL,
                    EndingKind.INSTALL_FAILED,
                )

    def _install_wheels(self, target: LayerTarget) -> None:
        """Install, from wheels alone, every line that does not name code to build."""
        wanted = self._installation.requirements
        lines = [line for line in wanted.lines if line not in wanted.sources]
        # The lines that came from a constraints file start with `CONSTRAINT`, and go back into such a file.
        constraints = [line.removeprefix(CONSTRAINT) for line in lines if line.startswith(CONSTRAINT)]
        # A `--no-binary` line is left out, since it would ask for a build.
        wheels = [line for line in lines if not line.startswith((CONSTRAINT, "--no-binary"))]
        arguments = ["--only-binary=:all:", "-r", self._write("wheels.txt", wheels)]
        arguments += ["-c", self._write("constraints.txt", constraints)]
        if self.needs_uv:
            self.install_only_with_uv(target, arguments)
        else:
            self.pip(target, arguments, self._installation.run)

    def _build_sources(self, target: LayerTarget, run_offline: SetupRunner) -> None:
        """Build and install the local code that the file names, with the build tools that are installed already."""
        wanted = self._installation.requirements
        sources = [line for line in wanted.sources if not line.startswith(CONSTRAINT)]
        if sources:
            offline = ["--no-index", "--no-build-isolation", "--retries=0"]
            self.pip(target, [*offline, "-r", self._write("sources.txt", sources)], run_offline)

    def _mounts(self, target: LayerTarget) -> list[Mount]:
        """Return the target's mounts, and one for the download cache."""
        return [*target.mounts, Bind(self._downloads, self._downloads, writable=True)]

    def _write(self, name: str, lines: list[str]) -> str:
        """Write the lines to a file in the workspace, and return its path."""
        path = self._installation.workspace / name
        path.write_text("\n".join(lines), encoding="utf-8")
        return str(path)


def _bind_program(program: Path, target: LayerTarget) -> list[Mount]:
    """Return the mount that makes a program visible in the sandbox, unless one of the target's does already."""
    if any(program.is_relative_to(mount.target) for mount in target.mounts):
        return []
    return [Bind(program.parent, program.parent)]

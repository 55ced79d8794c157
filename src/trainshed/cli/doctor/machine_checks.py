"""The checks that `trainshed doctor` makes of the machine. Each is made even if an earlier one failed."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from trainshed.client.service.connection import Connection
from trainshed.diagnosis.rules.loading import parse_rules
from trainshed.model.data.sizes import format_size
from trainshed.model.errors import TrainshedError
from trainshed.model.settings.config import Config
from trainshed.system.home import Home, service_is_elsewhere

Status = Literal["ok", "limited", "fault"]
_FULL_BYTES = 200e6  # Less free space than this is a fault.
_TIGHT_BYTES = 10e9  # Less than this is a limit.
_TIMEOUT_S = 60
_STDERR_CHARACTERS = 300


class CheckResult(NamedTuple):
    """One line of the doctor's report."""

    name: str
    status: Status
    detail: str
    cure: str = ""  # The fix. `--json` prints it under this name.


def examine() -> Iterator[CheckResult]:
    """Make each check of the machine, and yield its result."""
    if sys.platform == "win32":
        yield CheckResult(
            "system", "fault", "Jobs do not run on Windows itself.", "Install trainshed under WSL 2."
        )
        return
    machine = _Machine(Home.locate())
    # Each check's name, its method, and its status if it fails: "limited" if only some jobs need the thing.
    checks: list[tuple[str, Callable[[], str], Status]] = [
        ("config", machine.read_config, "fault"),
        ("disk", machine.write_to_disk, "fault"),
        ("namespaces", machine.make_namespaces, "fault"),
        ("overlay", machine.mount_overlay, "fault"),
        ("gpu", machine.open_gpus, "limited"),
        ("containers", machine.ask_engine, "limited"),
        ("mpi", machine.start_ranks, "limited"),
        ("service", machine.reach_service, "fault"),
    ]
    for name, check, if_it_fails in checks:
        try:
            yield CheckResult(name, "ok", check())
        except _Limited as limit:
            yield CheckResult(name, "limited", limit.message, limit.hint)
        except TrainshedError as error:
            yield CheckResult(name, if_it_fails, error.message, error.hint)
        except OSError as error:
            yield CheckResult(name, if_it_fails, f"{error}.", "Fix that, and run `trainshed doctor` again.")


class _Limited(TrainshedError):
    """A problem with which jobs still run. It gives its check the status "limited"."""


class _Machine:
    """Each public method is one check. It returns what it saw, or raises the fault with its fix as the hint."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._config = Config()
        # What the checks so far have found, for the later ones.
        self._writable: Path | None = None  # The home, if files can be written there.
        self._has_namespaces = False
        self._own_processes = True  # Whether a sandbox can hide the machine's other processes.

    def read_config(self) -> str:
        from trainshed.service.process.home_files import load_config

        home = self._home
        if os.path.lexists(home.config):
            self._config = load_config(home)
        for mapping in self._config.images:
            named = os.path.expanduser(mapping.interpreter or "")
            program = f"{named}/bin/python" if os.path.isdir(named) else named
            if named and (problem := _failure_of(program, "-c", "import sys")):
                raise TrainshedError(
                    f"The interpreter for the images {mapping.pattern!r} does not start: {problem}",
                    f"Fix `interpreter` in {home.config}.",
                )
        if os.path.exists(home.rules):
            try:
                parse_rules(home.rules.read_text("utf-8-sig"))
            except (TrainshedError, UnicodeError) as error:
                raise _Limited(f"{home.rules} is not used: {error}", "Fix or remove it.") from None
        return (
            f"{home.config} is valid."
            if os.path.exists(home.config)
            else "There is none: the defaults apply."
        )

    def write_to_disk(self) -> str:
        root = self._home.root
        how_to_free = "Run `trainshed gc`, or set TRAINSHED_HOME to a folder on a larger disk."
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            free = shutil.disk_usage(root).free
            if free < _FULL_BYTES:
                raise TrainshedError(f"The disk of {root} has only {format_size(free)} free.", how_to_free)
            with tempfile.TemporaryDirectory(dir=root) as folder, open(f"{folder}/a", "wb") as file:
                file.write(b"check")
                file.flush()
                os.fsync(file.fileno())
                os.link(file.name, f"{folder}/b")
        except OSError as error:
            raise TrainshedError(
                f"Files cannot be written and linked in {root}: {error.strerror}.",
                "Set TRAINSHED_HOME to a folder of yours on a local disk.",
            ) from None
        self._writable = root
        if free < _TIGHT_BYTES:
            raise _Limited(
                f"{root} has {format_size(free)} free, and one environment can take that.", how_to_free
            )
        return f"{root} has {format_size(free)} free."

    def make_namespaces(self) -> str:
        if sys.platform != "linux":
            raise _Limited(
                "Only Linux has them: jobs run as plain processes.", "Use a Linux virtual machine."
            )
        try:
            self._own_processes = self._try_sandbox(overlay=False)
        except OSError as error:
            failure = str(error.strerror)
            raise self._no_sandbox(f"No sandbox can be made ({failure}).", _namespace_cure(failure)) from None
        self._has_namespaces = True
        if not self._own_processes:
            raise _Limited(
                "A sandbox was made, but its job can see and signal other processes, since part of /proc is"
                f" covered: {', '.join(_mounts_on_proc())}.",
                "Start the container with `--security-opt systempaths=unconfined`, or give a pod `procMount:"
                " Unmasked`. With GPUs, also run `umount -R /proc/driver/nvidia` in a privileged one.",
            )
        return "A sandbox with its own mounts, processes and network was made."

    def mount_overlay(self) -> str:
        if not self._has_namespaces:
            raise _Limited("Not tried: it needs namespaces.")
        from trainshed.agent.isolation.probe import OVERLAY_CURE

        try:
            self._try_sandbox(overlay=True)
        except OSError as error:
            raise self._no_sandbox(f"No overlay can be mounted ({error.strerror}).", OVERLAY_CURE) from None
        return "One was mounted."

    def open_gpus(self) -> str:
        from trainshed.agent.prepare.cuda_check import start_cuda, start_cuda_in_sandbox
        from trainshed.system.gpus import take_inventory

        gpus, problem, is_broken = take_inventory(self._config)
        if is_broken:
            raise _Limited(
                f"{problem} Jobs that ask for a GPU fail.",
                "Install or repair the NVIDIA driver until `nvidia-smi` lists the GPU, or set `fake_gpus = 0` in"
                " config.toml to use the CPU. Then run `trainshed shutdown`.",
            )
        if not gpus:
            fix = "In a container, start it with `--gpus all`. To rehearse, set `fake_gpus` in config.toml."
            # `problem` names the setting or the variable that hides the GPUs, if one does.
            if "fake_gpus" in problem:
                fix = "Remove that setting to use real ones."
            elif "CUDA_VISIBLE_DEVICES" in problem:
                fix = "Unset it, and run `trainshed shutdown`."
            raise _Limited(f"{problem} GPU instance types run on the CPU, and local_gpu fails.", fix)
        if not gpus[0].fake:
            start_cuda(gpus)
            if self._has_namespaces:
                # The last one, since its number changes most when the others are hidden.
                start_cuda_in_sandbox(gpus[-1:], self._new_folder(), own_processes=self._own_processes)
        listed = ", ".join(f"{gpu.name} ({format_size(gpu.memory_bytes)})" for gpu in gpus) + "."
        if problem:
            raise _Limited(
                f"{listed} {problem}", "`nvidia-smi` may say why. Fix it, and run `trainshed shutdown`."
            )
        return listed

    def ask_engine(self) -> str:
        from trainshed.agent.isolation.engine import find_engine
        from trainshed.system.gpus import take_inventory

        try:
            engine = find_engine(self._config.container_engine)
        except TrainshedError as error:
            fix = "Start it, such as with `sudo systemctl start docker`, or install podman."
            if "installed" in error.message:
                fix = "Install podman or Docker."
            elif "permission denied" in error.message.lower():
                fix = "Run `sudo usermod -aG docker $USER` and log in again, or use rootless podman."
            raise TrainshedError(f"{error.message} Jobs cannot run in images of their own.", fix) from None
        # This raises if the engine cannot give the machine's GPUs to a container.
        engine.gpu_flags([gpu for gpu in take_inventory(self._config).gpus if not gpu.fake])
        return f"{engine.program} answers."

    def start_ranks(self) -> str:
        fix = "Install Open MPI, such as with `sudo apt install openmpi-bin`."
        if not (program := shutil.which("mpirun")):
            raise TrainshedError("mpirun is not on PATH, and jobs with the `mpi` distribution need it.", fix)
        # Open MPI insists on finding ssh, even for one machine, unless another agent is named.
        flags = ("--allow-run-as-root", "--oversubscribe", "--mca", "plm_rsh_agent", "/bin/sh", "-np", "2")
        if problem := _failure_of(program, *flags, sys.executable, "-c", "pass"):
            raise TrainshedError(f"{program} cannot start two ranks: {problem}", fix)
        return f"{program} started two ranks."

    def reach_service(self) -> str:
        try:
            connection = Connection.open()
            connection.call_api("GET", "/_trainshed/region")
        except TrainshedError as error:
            fix = f"Fix the faults above, if any. {self._home.service_log} may say more."
            if service_is_elsewhere():
                fix = "Check TRAINSHED_URL and TRAINSHED_KEY."
            raise TrainshedError(str(error), fix) from None
        detail = f"It answers at {connection.endpoint}."
        if service_is_elsewhere():
            detail += " The lines above are about this machine, not that one."
        return detail

    def _try_sandbox(self, *, overlay: bool) -> bool:
        """Make a sandbox, and return whether it hides other processes. Raises OSError if none can be made."""
        from trainshed.agent.isolation.probe import try_sandbox

        return try_sandbox(self._new_folder(), overlay=overlay, ports=())

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="doctor-", dir=self._writable))

    def _no_sandbox(self, problem: str, fix: str) -> TrainshedError:
        """Return the error for a sandbox that cannot be made. It is only a limit if the config asks for none."""
        isolation = self._config.isolation
        effect = {
            "sandbox": "Jobs fail.",
            "auto": "The owner's jobs run as plain processes, with nothing masked, and other keys' jobs fail.",
            "process": "Jobs run as plain processes, with nothing masked.",
        }[isolation]
        error_class = _Limited if isolation == "process" else TrainshedError
        return error_class(f"{problem} {effect}", fix)


def _namespace_cure(failure: str) -> str:
    """Return the fix for an error in making namespaces. For AppArmor, it includes the profile to install."""
    from trainshed.agent.isolation.probe import APPARMOR_CURE, APPARMOR_SWITCH, cure_for

    cure = cure_for(failure)
    if cure != APPARMOR_CURE:
        return cure
    return f"""AppArmor restricts user namespaces, as on Ubuntu 24.04. Put this in /etc/apparmor.d/trainshed:
    abi <abi/4.0>,
    include <tunables/global>
    profile trainshed "{os.path.realpath(sys.executable)}" flags=(unconfined) {{
      userns,
    }}
Then run `sudo apparmor_parser -r /etc/apparmor.d/trainshed` and `trainshed shutdown`. That allows them to all
that this Python runs. `sudo sysctl {APPARMOR_SWITCH}=0` allows them to every program,
until the next reboot unless you keep it in /etc/sysctl.d."""


def _mounts_on_proc() -> list[str]:
    """Return the mounts that cover parts of /proc. That of binfmt_misc is usual, and does no harm."""
    # The fifth field of each line is where the mount is.
    mount_points = [line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    return [path for path in mount_points if path.startswith("/proc/") and "binfmt_misc" not in path]


def _failure_of(*argv: str) -> str | None:
    """Run a command. Return why it failed, or None if it succeeded."""
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_TIMEOUT_S
        )
    except OSError as error:
        return f"{argv[0]}: {error.strerror}."
    except subprocess.TimeoutExpired:
        return f"it did not end in {_TIMEOUT_S} s."
    if done.returncode == 0:
        return None
    # mpirun frames its messages with rows of dashes.
    last_words = " ".join(done.stderr.replace("---", "").split())[-_STDERR_CHARACTERS:]
    return last_words or f"it exited with code {done.returncode}."

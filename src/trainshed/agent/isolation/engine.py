"""A container engine, through its `docker` or `podman` command."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import Gpu

# The Container Device Interface (CDI) names the devices that a container can be given, in files called specs.
_CDI_FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))
_CDI_KIND = "nvidia.com/gpu"
_CDI_NAME = re.compile(r"""\bname"?: *["']?([\w:.-]+)""")  # A spec is YAML or JSON.
_DOCKER_GPU_HOOKS = ("nvidia-container-runtime-hook", "nvidia-container-toolkit")
_PATIENCE_S = 300  # How long one command of the engine may take.
_TIMED_OUT = 124  # The exit code that we give a command that takes longer, as the `timeout` program does.


class Engine(NamedTuple):
    """An engine that works, and the facts about it that decide a container's flags."""

    program: str
    is_podman: bool
    is_rootless: bool  # It runs as our user, and not as root.
    limits_threads: bool = False  # It allows a container only 2048 threads, as Podman does by default.
    is_desktop: bool = False  # Docker Desktop, whose daemon runs in a virtual machine.

    @property
    def has_local_namespaces(self) -> bool:
        """Whether we can join a container's network namespace. Docker's belong to root, or to a virtual machine."""
        return self.is_podman and sys.platform == "linux"

    @property
    def our_owner(self) -> str:
        """Our own user and group, as `chown` in a container names them. With a rootless engine, that is root."""
        return "0:0" if self.is_rootless else f"{os.getuid()}:{os.getgid()}"

    def run(
        self, *words: str, variables: dict[str, str] | None = None, stdin: int = subprocess.DEVNULL
    ) -> subprocess.CompletedProcess[str]:
        """Run one of the engine's commands, and return its outcome. `variables` replace our whole environment."""
        return _run([self.program, *words], variables, stdin)

    def has_image(self, image: str) -> bool:
        return self.run("image", "inspect", "--format={{.Id}}", "--", image).returncode == 0

    def gpu_flags(self, gpus: Sequence[Gpu], cdi_folders: Sequence[Path] = _CDI_FOLDERS) -> list[str]:
        """Return the flags that give a container these GPUs. Raises AttemptFailed.

        Docker's `--gpus` works where NVIDIA's hook is installed. Otherwise the GPUs are named as in the
        Container Device Interface (CDI), whose files NVIDIA's toolkit writes to `cdi_folders`. The old
        `--runtime=nvidia` is not used, since most machines lack it.
        """
        if not gpus:
            return ["--env=NVIDIA_VISIBLE_DEVICES=void"]  # NVIDIA's word for giving no GPU and no driver.
        if self.is_desktop:  # It has NVIDIA's hook in its own virtual machine.
            return ["--gpus=all"]
        if not self.is_podman and any(map(shutil.which, _DOCKER_GPU_HOOKS)):
            if os.path.exists("/dev/dxg"):  # WSL gives a container all of the GPUs or none.
                return ["--gpus=all"]
            # Docker reads the value as CSV, so the quotes keep the list of GPUs in one field.
            return [f'--gpus="device={",".join(gpu.uuid for gpu in gpus)}"']
        listed = _cdi_names(cdi_folders)
        if all(gpu.uuid in listed for gpu in gpus):
            return [f"--device={_CDI_KIND}={gpu.uuid}" for gpu in gpus]
        # `by_uuid` marks a GPU whose index is not a safe name for it.
        if all(str(gpu.index) in listed and not gpu.by_uuid for gpu in gpus):
            return [f"--device={_CDI_KIND}={gpu.index}" for gpu in gpus]
        if "all" in listed:
            return [f"--device={_CDI_KIND}=all"]
        raise AttemptFailed(
            f"{Path(self.program).name} has no hook to give a container a GPU.",
            "Install the NVIDIA Container Toolkit, then run"
            " `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`.",
        )


def gives_all_gpus(gpu_flags: Sequence[str]) -> bool:
    """Return whether these flags leave it to CUDA_VISIBLE_DEVICES to choose the job's GPUs."""
    return gpu_flags[0].endswith("=all")


def find_engine(wanted: str | None) -> Engine:
    """Return the first engine that answers. A client can be installed with no engine behind it.

    `wanted` names the only program to try. Raises AttemptFailed.
    """
    problems = []
    for name in [wanted] if wanted else ["docker", "podman"]:
        if program := shutil.which(name):
            done = _run([program, "info", "--format={{json .}}"])
            facts = {}
            with suppress(ValueError):
                facts = json.loads(done.stdout)
            # With no daemon, most versions of Docker exit with 0 all the same.
            errors = " ".join(facts.get("ServerErrors") or ())
            if facts and not errors and not done.returncode:
                return _engine_of(program, facts)
            problems.append(f"`{name} info` fails: {errors or error_tail(done)}")
    if problems:
        raise AttemptFailed(f"No container engine works. {' '.join(problems)}", "Start or fix it.")
    raise AttemptFailed(
        f"No container engine is installed: {wanted or 'docker or podman'} is not on the service's PATH.",
        "Install one.",
    )


def error_tail(done: subprocess.CompletedProcess[str]) -> str:
    """Return the end of what a command wrote to standard error, as a sentence."""
    return " ".join(done.stderr.strip().splitlines()[-2:])[-500:].rstrip(".") + "."


def _cdi_names(folders: Sequence[Path]) -> set[str]:
    """Return the names of the devices in NVIDIA's CDI specs."""
    names: set[str] = set()
    for file in (file for folder in folders for file in folder.glob("*")):
        with suppress(OSError):
            spec = file.read_text(errors="replace")
            if _CDI_KIND in spec:
                names.update(_CDI_NAME.findall(spec))
    return names


def _engine_of(program: str, facts: dict[str, Any]) -> Engine:
    if host := facts.get("host"):  # Only podman's `info` has this field.
        rootless = bool(host.get("security", {}).get("rootless"))
        # The kernel counts threads with the cgroup controller `pids`. Only cgroup v2 lets a plain user use it.
        can_count = "pids" in (host.get("cgroupControllers") or ())
        limits_threads = can_count and (not rootless or host.get("cgroupVersion") == "v2")
        return Engine(program, is_podman=True, is_rootless=rootless, limits_threads=limits_threads)
    rootless = "rootless" in str(facts.get("SecurityOptions"))
    return Engine(
        program,
        is_podman=False,
        is_rootless=rootless,
        is_desktop=facts.get("OperatingSystem") == "Docker Desktop",
    )


def _run(
    argv: list[str], variables: dict[str, str] | None = None, stdin: int = subprocess.DEVNULL
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            argv,
            stdin=stdin,
            capture_output=True,
            errors="replace",
            env=variables,
            timeout=_PATIENCE_S,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(argv, _TIMED_OUT, "", f"No answer came in {_PATIENCE_S} s")

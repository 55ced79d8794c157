"""Runs a job's command in a container, through the commands of the engine, which is Docker or podman.

1. The constructor starts the guard, a process that outlives the agent to clean up (see container_guard.py).
2. `create` makes the container, and `attach` starts it with its output going to the job's log.
3. When `clear` closes the guard's input, or the agent dies, the guard removes the container.

`Container` is an `Isolation`, and api.py says what the methods without a docstring do.
"""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from trainshed.agent.isolation.api import Command, ExitStatus, ResourceTotals
from trainshed.agent.isolation.container_guard import start_guard
from trainshed.agent.isolation.engine import Engine, error_tail
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed

# A job's variables reach the engine in its environment, which keeps them off the command line. The engine's own
# process would obey the variables that match here, so those go in a file instead.
_ENGINE_READS = re.compile(
    r"PATH|HOME|USER|TMPDIR"
    r"|GO(DEBUG|GC|MAXPROCS|MEMLIMIT|TRACEBACK)"  # Go's runtime, since the engines are written in Go.
    r"|STORAGE_(DRIVER|OPTS)"  # Where and how podman stores images.
    # Families, such as `LD_PRELOAD` and `DOCKER_HOST`.
    r"|(LD|XDG|DOCKER|PODMAN|_?CONTAINERS?|DBUS|SSL_CERT)_.*"
)
_PATHS_IN_A_COMMAND = 500  # The system limits the length of a command line.
_SIGNAL_BASE = 128  # As in a shell, the exit code after a signal is this plus the signal's number.


class Container:
    """Runs one command in a container of an image."""

    def __init__(
        self,
        engine: Engine,
        name: str,
        image: str,
        flags: Sequence[str],
        *,
        written: Sequence[Path],
        scratch: Path,
        doorbell: int,
    ) -> None:
        """Start the guard. The container itself is made later, by `create`, with the engine's `flags`.

        `written` and `doorbell` are for `start_guard`. `scratch` is a folder for a file of variables.
        """
        self.engine = engine
        self._name = name
        self._image = image
        self._flags = flags
        self._variables_file = scratch / "container-variables"
        # A thread of `attach` writes a byte to this pipe when the container has ended, and `result` reads it.
        self._ended, self._ended_writer = os.pipe()
        self._attached: subprocess.Popen[bytes] | None = None  # The engine's `start --attach`.
        self._argv: Sequence[str] = ()
        self._published_port: int | None = None
        self._first: psutil.Process | None = None  # The container's first process, once it is found.
        self._guard = start_guard(engine, name, image, written=written, doorbell=doorbell)

    def fileno(self) -> int:
        return self._ended

    def start(self, command: Command, output: int, *, may_be_warm: bool = False) -> str:
        """Create the container and start it. It never starts warm, and the returned reason for that is empty."""
        self.create(command)
        self.attach(output)
        return ""

    def create(self, command: Command) -> None:
        """Create the container. `argv` follows the image's name, and an empty `cwd` keeps the image's."""
        in_environment = {
            name: value for name, value in command.variables.items() if not _ENGINE_READS.fullmatch(name)
        }
        in_file = {name: value for name, value in command.variables.items() if name not in in_environment}
        flags = [f"--env={name}" for name in in_environment]  # With no value, the engine takes its own.
        if in_file:
            flags.append(f"--env-file={self._write_variables(in_file)}")
        if command.cwd:
            flags.append(f"--workdir={command.cwd}")
        # The engine's process gets our end of the guard's pipe, only to hold it open. If we die meanwhile, the guard
        # then waits for the container to be made before it removes it.
        assert self._guard.stdin
        created = self.engine.run(
            "create",
            f"--name={self._name}",
            "--stop-timeout=0",  # Podman's `rm --force` would wait that long.
            *self._flags,
            *flags,
            "--",
            self._image,
            *command.argv,
            variables={**os.environ, **in_environment},
            stdin=self._guard.stdin.fileno(),
        )
        if created.returncode:
            raise AttemptFailed(
                f"The container cannot be made: {error_tail(created)}", "`trainshed doctor` tries the engine."
            )
        self._argv = command.argv

    def initialize(self) -> int:
        """Have podman set the container up without running its command, and return the pid of a process in it.

        A model server's agent calls this between `create` and `attach`, to get into the container's network first.
        """
        if self.engine.run("init", self._name).returncode:
            raise self._why_not_started()
        return int(self._inspect("{{.State.Pid}}"))

    def published_port(self, port: int) -> int:
        """Return the machine's port that leads to the container's. Raises OSError until it has started."""
        if self._published_port is None:
            found = re.search(r":(\d+)$", self.engine.run("port", self._name, str(port)).stdout, re.MULTILINE)
            if found is None:
                raise ConnectionRefusedError
            self._published_port = int(found[1])
        return self._published_port

    def attach(self, output: int) -> None:
        """Start the container that has been created.

        Its stdout and stderr go to the descriptor `output`.
        """
        argv = [self.engine.program, "start", "--attach", self._name]
        attached = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        self._attached = attached

        def report_end() -> None:
            attached.wait()
            os.write(self._ended_writer, b".")

        threading.Thread(target=report_end, daemon=True).start()

    def result(self) -> ExitStatus:
        os.read(self._ended, 1)
        state = self._inspect("{{.State.ExitCode}} {{.State.Status}} {{.State.StartedAt}}")
        if not state:
            return ExitStatus(_SIGNAL_BASE + signal.SIGKILL, signal.SIGKILL)  # Someone removed it.
        code, status, started_at = state.split(" ", 2)
        if started_at.startswith("0001"):  # The engine's time for "never".
            raise self._why_not_started()
        if status in ("running", "paused"):  # Its exit code reads 0 until it has one.
            raise AttemptFailed(
                f"`{Path(self.engine.program).name} start --attach` ended before the container did.",
                "Was the engine restarted? A RetryStrategy repeats such an attempt.",
                EndingKind.AGENT_ERROR,
            )
        by_signal = int(code) - _SIGNAL_BASE
        return ExitStatus(int(code), by_signal if 0 < by_signal <= signal.NSIG else None)

    def command_process(self) -> psutil.Process | None:
        """Return the container's first process, or None if it cannot be seen from this machine."""
        while self._first is None and self._attached and self._attached.poll() is None:
            pid, _, container_id = self._inspect("{{.State.Pid}} {{.Id}}").partition(" ")
            is_starting = pid == "0"
            if not is_starting:
                self._first = _find_process(pid, container_id)
                break
            time.sleep(0.1)
        return self._first

    def processes(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if first := self.command_process():
                return [first, *first.children(recursive=True)]
        return []

    def signal_command(self, number: int) -> None:
        self.engine.run("kill", f"--signal={number}", self._name)

    def take_over(self, folder: str, names: Sequence[str]) -> None:
        """Make the agent's user the owner of these files in a folder of the container, and let anyone write them.

        The agent needs this for checkpoints, since only a file's owner can ask the kernel whether it is being written.
        """
        for start in range(0, len(names), _PATHS_IN_A_COMMAND):
            paths = [f"{folder}/{name}" for name in names[start : start + _PATHS_IN_A_COMMAND]]
            for command in (("chmod", "a+rwX"), ("chown", "-h", self.engine.our_owner)):
                self.engine.run("exec", "--user=0", self._name, *command, *paths)

    def clear(self) -> ResourceTotals:
        self._guard.communicate()  # Ends its input, and waits while it removes the container.
        if self._attached:
            self._attached.wait()
        return ResourceTotals(cpu_s=0, memory_bytes=0)  # They are not known for a container.

    def close(self) -> None:
        if self._guard.returncode is None:
            self.clear()

    def _write_variables(self, variables: dict[str, str]) -> Path:
        """Write the variables to a file that only our user can read, and return its path."""
        for name, value in variables.items():
            if "\n" in value or "\r" in value:
                raise AttemptFailed(
                    f"The variable {name} has a line break, which the engine cannot take under that name.",
                    "Put its value on one line, or rename it.",
                )
        self._variables_file.touch(0o600)
        self._variables_file.write_bytes(os.fsencode("".join(f"{n}={v}\n" for n, v in variables.items())))
        return self._variables_file

    def _inspect(self, template: str) -> str:
        """Return the facts about the container that a Go template asks for, or "" if the container is gone."""
        return self.engine.run("container", "inspect", f"--format={template}", self._name).stdout.strip()

    def _why_not_started(self) -> AttemptFailed:
        """Return the error for a container that did not start. It tries once more, to get the engine's words."""
        words = error_tail(self.engine.run("start", self._name))
        # As in `exec: "train": executable file not found`. The quotes may be backticks, or be escaped.
        if re.search(r"""["`]train\\*["`].* not found""", words):
            return AttemptFailed(
                f'exec: "train": executable file not found in $PATH of the image {self._image}.',
                "Add a `train` program or an ENTRYPOINT to it, or install sagemaker-training, which has one.",
            )
        if self._argv == ("serve",) and re.search(r"""["`]serve\\*["`].* not found""", words):
            return AttemptFailed(
                f'exec: "serve": executable file not found in $PATH of the image {self._image}.',
                "Add a `serve` program or an ENTRYPOINT to it, which answers /ping and /invocations on port 8080.",
            )
        if "could not select device driver" in words or "nvidia-container-cli" in words:
            return AttemptFailed(
                f"The engine cannot give the container a GPU: {words}",
                "Docker Desktop needs its WSL 2 engine and NVIDIA's driver for Windows. Other engines need the"
                " NVIDIA Container Toolkit, and a restart after it is installed.",
            )
        return AttemptFailed(f"The container did not start: {words}", "`trainshed doctor` tries the engine.")


def _find_process(pid: str, container_id: str) -> psutil.Process | None:
    """Return the process with the pid that the engine gave, or None if that is not the container's.

    An engine that runs in a virtual machine gives that machine's pids. The true process is known by its parent,
    whose command line names the container.
    """
    with suppress(ValueError, psutil.Error):
        process = psutil.Process(int(pid))
        if container_id in psutil.Process(process.ppid()).cmdline():
            return process
    return None

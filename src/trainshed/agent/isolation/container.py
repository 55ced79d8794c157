"""Runs a job's command in a container, through the commands of the engine, which is Docker or podman.

1. The constructor starts the guard: a small shell script that waits until its standard input ends.
2. `create` makes the container, and `attach` starts it with its output going to the job's log.
3. When the agent closes the guard's input, or dies, the guard removes the container. It then makes us the
   owner of the files that the container's users have left.

`Container` is an `Isolation`, and api.py says what the methods without a docstring do.
"""

import os
import re
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from trainshed.agent.isolation.api import Command, ExitStatus, ResourceTotals
from trainshed.agent.isolation.engine import Engine, error_tail
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed

# A job's variables reach the engine in its environment, which keeps them off the command line. The engine's own
# process would obey these ones, so they go in a file instead.
_ENGINE_READS = re.compile(
    r"PATH|HOME|USER|TMPDIR"
    r"|GO(DEBUG|GC|MAXPROCS|MEMLIMIT|TRACEBACK)"  # Go's runtime, since the engines are written in Go.
    r"|STORAGE_(DRIVER|OPTS)"  # Where and how podman stores images.
    # Families, such as `LD_PRELOAD` and `DOCKER_HOST`.
    r"|(LD|XDG|DOCKER|PODMAN|_?CONTAINERS?|DBUS|SSL_CERT)_.*"
)
_PATHS_IN_A_COMMAND = 500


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

        `written` are the folders in which the container may leave files of other users. `scratch` is a
        folder for a file of variables. `doorbell` is the descriptor of the host's FIFO to the service, which
        takes the host for alive while any process has it open. The guard holds it until the container is gone.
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
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", self._clean_up_script(written)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[doorbell],
            start_new_session=True,
        )

    def fileno(self) -> int:
        return self._ended

    def start(self, command: Command, output: int, *, may_be_warm: bool = False) -> str:
        """Create the container and start it. A container never starts warm, and no reason is given for that."""
        self.create(command)
        self.attach(output)
        return ""

    def create(self, command: Command) -> None:
        """Create the container. `argv` follows the image's name, and an empty `cwd` keeps the image's."""
        in_environment = {
            name: value for name, value in command.variables.items() if not _ENGINE_READS.fullmatch(name)
        }
        flags = [f"--env={name}" for name in in_environment]
        in_file = {name: value for name, value in command.variables.items() if name not in in_environment}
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
        """Have podman make the container's namespaces before its command starts. Return a pid in them."""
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
            return ExitStatus(128 + signal.SIGKILL, signal.SIGKILL)  # Someone removed it.
        code, status, started_at = state.split(" ", 2)
        if started_at.startswith("0001"):  # The engine's time for "never".
            raise self._why_not_started()
        if status in ("running", "paused"):  # Its exit code reads 0 until it has one.
            raise AttemptFailed(
                f"`{Path(self.engine.program).name} start --attach` ended before the container did.",
                "Was the engine restarted? A RetryStrategy repeats such an attempt.",
                EndingKind.AGENT_ERROR,
            )
        by_signal = int(code) - 128  # As a shell reports it.
        return ExitStatus(int(code), by_signal if 0 < by_signal <= signal.NSIG else None)

    def command_process(self) -> psutil.Process | None:
        """Return the container's first process, or None if it cannot be seen from this machine."""
        while self._first is None and self._attached and self._attached.poll() is None:
            pid, _, container_id = self._inspect("{{.State.Pid}} {{.Id}}").partition(" ")
            if pid == "0":
                time.sleep(0.1)  # It is still starting.
                continue
            with suppress(ValueError, psutil.Error):
                first = psutil.Process(int(pid))
                # Where the engine runs in a virtual machine, its pids are not ours. The true
                # process has a parent of the engine's, whose command line names the container.
                if container_id in psutil.Process(first.ppid()).cmdline():
                    self._first = first
            break
        return self._first

    def processes(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if first := self.command_process():
                return [first, *first.children(recursive=True)]
        return []

    def signal_command(self, number: int) -> None:
        self.engine.run("kill", f"--signal={number}", self._name)

    def take_over(self, folder: str, names: Sequence[str]) -> None:
        """Make these files in a folder of the container ours, while they stay open to the image's user.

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
        """Write the variables to a file for the engine. Any user could read them on a command line."""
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

    def _clean_up_script(self, written: Sequence[Path]) -> str:
        """Return the guard's script. Once its input ends, it removes the container and takes its files back."""
        remove = [self.engine.program, "rm", "--force", "--volumes", self._name]
        lines = ["read _", f"{shlex.join(remove)} 2>/dev/null"]  # `read` waits for the input to end.
        for folder in (f"{each}/" for each in written):  # With a slash, in case it is a link.
            take_back = shlex.join(self._chown_command(folder))
            # Taking files back is slow, so it is done only if `find` prints one that is not ours.
            find_foreign = shlex.join(["find", folder, "!", "-uid", str(os.getuid()), "-print", "-quit"])
            lines.append(f'[ -z "$({find_foreign} 2>/dev/null)" ] || {take_back}')
        return "\n".join(lines)

    def _chown_command(self, folder: str) -> list[str]:
        """Return the command that makes all files in a folder of this machine ours."""
        engine = self.engine
        if engine.is_podman and engine.is_rootless:
            # `podman unshare` runs a command as the root of the containers' users.
            return [engine.program, "unshare", "chown", "-hR", engine.our_owner, folder]
        # Otherwise a short-lived container of the same image runs chown as root, with the folder mounted at /own.
        run = [engine.program, "run", "--rm", "--user=0", "--network=none", "--security-opt=label=disable"]
        run += ["--entrypoint=chown", f"--volume={folder}:/own"]
        return [*run, "--", self._image, "-hR", engine.our_owner, "/own"]

"""The main loop of a fork server: a Python process that keeps packages imported, and forks for each warm job.

`agent.prepare.warm.servers` starts it, and sends two kinds of request to its socket:

- A request to fork. The server answers `stale` and ends if a new process would now load something else, and
  answers `refused` if the job's code needs a cold start. Otherwise it forks, and the fork becomes the job's
  first process (../init.py), talking to the agent on the same connection.
- `learn`, after a job. The server imports what that job imported, ready for the next.

The server lives in a sandbox of its own, so that imports see the files that they would in a job. Before it
builds the job's sandbox, a fork leaves the server's. It does so by joining `host_mounts`, a mount namespace
that still shows the whole machine.
"""

from __future__ import annotations

import gc
import json
import os
import select
import socket
import sys
import time
from contextlib import suppress
from typing import Any

from .. import init, launch, linux, messages
from .preload import NotShareable, Preloaded
from .variables import without_identity

LOADING_MARK = "loading"  # In the server's folder while it imports, so that agents know to wait longer.
_CHECK_INTERVAL_S = 1
_MIN_AVAILABLE_MEMORY = 0.1  # A share of the machine's. Below it, an idle server ends.


def main() -> None:
    """Serve until a fork becomes a job's command, and then run that command in the fork."""
    settings = json.loads(sys.argv[1])
    server = _Server(settings)
    command = server.serve()
    server.preloaded.become_new(command["variables"])
    launch.run_warm(command, server.compiled)


class _Server:
    """Answers agents on a socket, and imports what their jobs use."""

    def __init__(self, settings: dict[str, Any]) -> None:
        """Set the server up from `settings`, which the agent wrote or `_restart` passed on.

        - `listener`, `folder`, `pools_folder` and `host_mounts` are open descriptors, which all are among
          `descriptors`. The first is the socket, and the second is the server's folder.
        - The server stays for `idle_s`, or while one of the warm `pools` has a folder in `pools_folder`.
        - `packages`, `own_folders` and `learns` are as in `Preloaded`. `own_scripts` are compiled ahead.
        - `boot` is the Python code that starts a server.
        - After a restart, `unfit` names the packages that forks cannot share.
        """
        self._settings = settings
        self._listener = socket.socket(fileno=settings["listener"])
        self._folder: int = settings["folder"]
        # A later server's socket has the same name, and another inode number.
        self._inode = os.stat("socket", dir_fd=self._folder).st_ino
        self._pools: set[str] = set(settings.get("pools", ()))
        self._idle_until = time.monotonic() + settings["idle_s"]
        self._modules: list[list[str]] = []  # Each is a name and a file, as `Preloaded.load` takes them.
        self.compiled = {path: launch.compile_script(path) for path in settings["own_scripts"]}
        with open(self._open("variables.json", os.O_RDONLY)) as file:
            os.environ.update({**json.load(file), **os.environ})
        self.preloaded = Preloaded(settings["own_folders"], settings["packages"], learns=settings["learns"])
        # The variables that earlier jobs set, each with the module that set it.
        self._set_by_jobs: dict[str, str] = settings.get("set_by_jobs", {})
        if settings.get("unfit"):
            with open(self._open("modules.json", os.O_RDONLY)) as file:
                self._load(json.load(file))

    def serve(self) -> dict[str, Any]:
        """Answer agents. It returns only in a job's process, with the command to run there."""
        while True:
            if select.select([self._listener], [], [], _CHECK_INTERVAL_S)[0]:
                command = self._answer(self._listener.accept()[0])
                if command:
                    return command
            elif not self._is_wanted():
                self._end()
            with suppress(ChildProcessError):  # Collect the forks that have ended.
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass

    def _answer(self, agent: socket.socket) -> dict[str, Any] | None:
        """Answer one agent. Return a command in the process that is to run it, and otherwise None.

        A request to fork has the job's `variables`, the `imports` to load first, the variables that its code
        `sets`, and its own `modules` that could hide loaded ones. `pool` and `idle_s` keep this server alive.
        """
        with agent, suppress(EOFError, ConnectionError):
            request, _ = messages.receive(agent)
            if "learn" in request:
                agent.close()
                self._learn(request["learn"], request["settings"])
                return None
            if request["pool"]:
                self._pools.add(request["pool"])
            self._idle_until = time.monotonic() + request["idle_s"]
            wanted = [[name, ""] for name in request["imports"]]  # The agent knows no file for them.
            new = [each for each in wanted if each not in self._modules]
            if new:
                self._load(new)
            stale = self.preloaded.why_stale(request["variables"])
            if stale:
                self._withdraw()
                messages.send(agent, {"stale": stale})
                self._end()
            refused = self.preloaded.why_too_late(
                request["sets"] + self._still_to_be_set(), request["modules"]
            )
            messages.send(agent, {"stale": "", "refused": refused})
            if not refused:
                is_child = not os.fork()
                if is_child:
                    return self._start_job(agent)
        return None

    def _start_job(self, agent: socket.socket) -> dict[str, Any]:
        """Leave the server's sandbox, and turn this fork into the job's first process."""
        try:
            linux.join(self._settings["host_mounts"])
            self._listener.detach()
            for descriptor in self._settings["descriptors"]:
                os.close(descriptor)
        except OSError:
            os._exit(1)  # The agent sees its socket end, and starts the job cold.
        return init.start(agent, self.preloaded)

    def _learn(self, modules: list[list[str]], settings: dict[str, str]) -> None:
        """Import what a job imported, and expect later jobs to set the variables that it did."""
        known = {tuple(each) for each in self._modules}
        new = [each for each in modules if tuple(each) not in known]
        self._set_by_jobs.update(settings)
        if new:
            self._load(new)

    def _still_to_be_set(self) -> list[str]:
        """Return the variables that earlier jobs set from a module that is not loaded here."""
        loaded = sys.modules.keys() - {"__main__"}
        return [variable for variable, module in self._set_by_jobs.items() if module not in loaded]

    def _load(self, modules: list[list[str]]) -> None:
        """Import the modules. If one does what forks cannot share, start again without its package."""
        with suppress(FileNotFoundError):  # The folder has been removed, and we end soon.
            os.close(self._open(LOADING_MARK, os.O_WRONLY | os.O_CREAT))
        self._modules += modules
        unfit = set(self._settings.get("unfit", ()))
        # With this, asking torch whether there is a GPU does not start CUDA.
        added_variables = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}.items() - os.environ.items()
        os.environ.update(added_variables)
        try:
            self.preloaded.load(modules, unfit)
        except NotShareable as error:
            self._restart([*unfit, str(error)])
        for name, _ in added_variables:
            del os.environ[name]
        # A fork shares the server's memory until it writes to it. The garbage collector writes to each object
        # that it visits, and it does not visit frozen ones.
        gc.collect()
        gc.freeze()
        with suppress(FileNotFoundError):
            os.unlink(LOADING_MARK, dir_fd=self._folder)

    def _restart(self, unfit: list[str]) -> None:
        """Replace this process with a new server that loads the same modules, except the `unfit` packages."""
        with open(self._open("modules.json", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), "w") as file:
            json.dump(self._modules, file)
        settings = {
            **self._settings,
            "unfit": unfit,
            "pools": list(self._pools),
            "set_by_jobs": self._set_by_jobs,
        }
        argv = [sys.executable, "-c", settings["boot"], json.dumps(settings)]
        os.execve(sys.executable, argv, without_identity(self.preloaded.first_variables))

    def _is_wanted(self) -> bool:
        """Return whether to stay: the server is in use, agents can find it, and memory is not short."""
        with suppress(OSError):  # Our folder is being removed, and our mounts go with it.
            pools = os.listdir(self._settings["pools_folder"])
            has_live_pool = any(pool in self._pools for pool in pools)
            in_use = time.monotonic() < self._idle_until or has_live_pool
            return in_use and self._is_listed() and _available_memory() > _MIN_AVAILABLE_MEMORY
        return False

    def _is_listed(self) -> bool:
        """Return whether the socket in our folder is still ours, and not a later server's."""
        try:
            return os.stat("socket", dir_fd=self._folder).st_ino == self._inode
        except OSError:
            return False

    def _withdraw(self) -> None:
        """Remove our socket from the folder, so that no more agents find us."""
        if self._is_listed():
            os.unlink("socket", dir_fd=self._folder)

    def _end(self) -> None:
        self._withdraw()
        os._exit(0)

    def _open(self, name: str, flags: int) -> int:
        """Open a file in the server's folder, and return its descriptor."""
        return os.open(name, flags, 0o600, dir_fd=self._folder)


def _available_memory() -> float:
    """Return the share of the machine's memory that is available."""
    with open("/proc/meminfo") as file:
        sizes = {line.split(":")[0]: int(line.split()[1]) for line in file}
    return sizes["MemAvailable"] / sizes["MemTotal"]

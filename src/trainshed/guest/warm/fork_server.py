"""The main loop of a fork server: a Python process that keeps packages imported, and forks for each warm job.

`agent.prepare.warm.servers` starts it, and sends two kinds of request to its socket:

- A request to fork. The server answers `stale` and ends if a new process would now load something else, and
  answers `refused` if the job's code needs a cold start. Otherwise it forks, and the fork becomes the job's
  first process (../init.py), talking to the agent on the same connection.
- `learn`, after a job. The server imports what that job imported, ready for the next.

A job starts "warm" in such a fork, and "cold" in a new interpreter. An import may do what forks cannot share, such as
start a thread. Its package is then "unfit", and as an import cannot be undone, the server restarts without it.

The server lives in a sandbox of its own, so that imports see the files that they would in a job. A sandbox is a
mount namespace: a process's own view of the file system. Before a fork builds the job's sandbox, it leaves the
server's by joining `host_mounts`, a mount namespace that still shows the whole machine.

The server's folder holds these files:

- `socket`, by which agents find the server.
- `variables.json`, the environment variables of the job that the server was started for.
- `modules.json`, the modules that the server must load again after a restart.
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
# With this variable, asking torch whether there is a GPU does not start CUDA, which forks cannot share.
_WHILE_IMPORTING = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


def main() -> None:
    """Serve until a fork becomes a job's command, and then run that command in the fork."""
    settings = json.loads(sys.argv[1])
    server = _Server(settings)
    command = server.serve()
    # Only a fork gets here. It takes on the job's variables and new random seeds, as a new process would have.
    server.preloaded.become_new(command["variables"])
    launch.run_warm(command, server.compiled)


class _Server:
    """Answers agents on a socket, and imports what their jobs use."""

    def __init__(self, settings: dict[str, Any]) -> None:
        """Set the server up from `settings`, which the agent wrote or `_restart` passed on.

        - `listener` (the socket), `folder` (the server's), `pools_folder` and `host_mounts` are open descriptors.
          `descriptors` lists all that a fork must close, these included.
        - The server stays for `idle_s`, or while one of the warm `pools` has a folder in `pools_folder`.
        - Besides the standard library, only `packages` and our modules in `own_folders` may be kept loaded.
        - With `learns`, jobs report what they import.
        - `own_scripts` are scripts of ours that jobs run. They are compiled once, here.
        - `boot` is the Python code that starts a server.
        - After a restart, `unfit` names the packages to leave out, and `set_by_jobs` is carried over.
        """
        self._settings = settings
        self._listener = socket.socket(fileno=settings["listener"])
        self._folder: int = settings["folder"]
        # A later server may put its own socket under this name. The file's inode number tells ours from that one.
        self._socket_inode = os.stat("socket", dir_fd=self._folder).st_ino
        self._pools: set[str] = set(settings.get("pools", ()))
        self._idle_until = time.monotonic() + settings["idle_s"]
        self._modules: list[list[str]] = []  # Each is a name and a file, as `Preloaded.load` takes them.
        self.compiled = {path: launch.compile_script(path) for path in settings["own_scripts"]}
        # A server is started without the variables that describe one job, such as SM_*. Imports may need them.
        with open(self._open("variables.json", os.O_RDONLY)) as file:
            os.environ.update({**json.load(file), **os.environ})
        self.preloaded = Preloaded(settings["own_folders"], settings["packages"], learns=settings["learns"])
        # The variables that earlier jobs set, each with the module that set it.
        self._set_by_jobs: dict[str, str] = settings.get("set_by_jobs", {})
        is_restart = bool(settings.get("unfit"))
        if is_restart:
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
        A request to learn has a job's modules as `learn`, and the variables that the job set as `settings`.
        """
        with agent, suppress(EOFError, ConnectionError):
            request, _ = messages.receive(agent)
            if "learn" in request:
                agent.close()
                self._learn(modules=request["learn"], set_by_job=request["settings"])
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
            # It is too late for a job to set a variable that a loaded package has read already.
            job_will_set = request["sets"] + self._variables_that_jobs_set()
            refused = self.preloaded.why_too_late(job_will_set, request["modules"])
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
            self._listener.detach()  # Or Python would close its descriptor a second time, later on.
            for descriptor in self._settings["descriptors"]:
                os.close(descriptor)
        except OSError:
            os._exit(1)  # The agent sees its socket end, and starts the job cold.
        return init.start(agent, self.preloaded)

    def _learn(self, modules: list[list[str]], set_by_job: dict[str, str]) -> None:
        """Import what a job imported, and expect later jobs to set the variables that it did."""
        known = {tuple(each) for each in self._modules}
        new = [each for each in modules if tuple(each) not in known]
        self._set_by_jobs.update(set_by_job)
        if new:
            self._load(new)

    def _variables_that_jobs_set(self) -> list[str]:
        """Return the variables that the next job is expected to set, because earlier jobs did.

        One that was set by a module which is now loaded here is left out, as a job does not import that again.
        """
        loaded = sys.modules.keys() - {"__main__"}
        return [variable for variable, module in self._set_by_jobs.items() if module not in loaded]

    def _load(self, modules: list[list[str]]) -> None:
        """Import the modules. If one does what forks cannot share, start again without its package."""
        with suppress(FileNotFoundError):  # The folder has been removed, and we end soon.
            os.close(self._open(LOADING_MARK, os.O_WRONLY | os.O_CREAT))
        self._modules += modules
        unfit = set(self._settings.get("unfit", ()))
        added_variables = [
            (name, value) for name, value in _WHILE_IMPORTING.items() if os.environ.get(name) != value
        ]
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
        # As at the first start, the variables that describe one job come through variables.json.
        os.execve(sys.executable, argv, without_identity(self.preloaded.first_variables))

    def _is_wanted(self) -> bool:
        """Return whether to stay: the server is in use, agents can find it, and memory is not short."""
        # An OSError means that the server's folder is being removed. The sandbox's mounts, which are in it, go too.
        with suppress(OSError):
            pools = os.listdir(self._settings["pools_folder"])
            has_live_pool = any(pool in self._pools for pool in pools)
            in_use = time.monotonic() < self._idle_until or has_live_pool
            return in_use and self._is_listed() and _available_memory() > _MIN_AVAILABLE_MEMORY
        return False

    def _is_listed(self) -> bool:
        """Return whether the socket in our folder is still ours, and not a later server's."""
        try:
            return os.stat("socket", dir_fd=self._folder).st_ino == self._socket_inode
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

"""The main loop of a fork server: a Python process that keeps packages imported, and forks for each warm job.

A job starts "warm" in such a fork, and "cold" in a new interpreter. `agent.prepare.warm.servers` starts the server,
and sends two kinds of request to its socket:

- A request to fork. The fork becomes the job's first process (../init.py), and talks to the agent on the same
  connection. It forks again for the job's command, and only that later fork returns from `serve`.
- A request to learn, after a job. The server imports what that job imported, ready for the next.

An import may do what forks cannot share, such as start a thread. Its package is then "unfit", and as an import cannot
be undone, the server restarts without it.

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
    # This is now the command's process. It takes on the job's variables and new random seeds, as a new one would have.
    server.preloaded.become_new(command["variables"])
    launch.run_warm(command, server.compiled)


class _Server:
    """Answers agents on a socket, and imports what their jobs use.

    Its `settings` come from the agent, or from `_restart`, and have these keys.

    Open file descriptors:
    - `listener`: the server's socket.
    - `folder`: the server's folder.
    - `pools_folder`: a folder with an entry for each live warm pool (SageMaker's KeepAlivePeriodInSeconds).
    - `host_mounts`: the mount namespace that shows the whole machine.
    - `descriptors`: all that a fork must close, these four included.

    What to load:
    - `packages` and `own_folders`: the installed packages, and the folders of trainshed's code, whose modules may
      be kept loaded besides the standard library's.
    - `own_scripts`: scripts of trainshed's that jobs run. They are compiled once, here.
    - `learns`: whether jobs report what they import.

    The server's life:
    - `idle_s`: how long to wait for the first request.
    - `boot`: the Python code that starts a server.
    - `unfit`, `pools` and `set_by_jobs`: only after a restart, what the server before had found out.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._listener = socket.socket(fileno=settings["listener"])
        self._folder: int = settings["folder"]
        # A later server may put its own socket under this name. The file's inode number tells ours from that one.
        self._socket_inode = os.stat("socket", dir_fd=self._folder).st_ino
        self._pools: set[str] = set(settings.get("pools", ()))  # We stay while one of these warm pools lives.
        self._idle_until = time.monotonic() + settings["idle_s"]
        # All that we were asked to load, each as [the module's name, the file from which a job loaded it].
        # The file is "" for a module that the agent asked for.
        self._modules: list[list[str]] = []
        # The variables that earlier jobs set, each with the module that set it.
        self._set_by_jobs: dict[str, str] = settings.get("set_by_jobs", {})
        self.compiled = {path: launch.compile_script(path) for path in settings["own_scripts"]}

        self._add_variables_of_job()
        self.preloaded = Preloaded(settings["own_folders"], settings["packages"], learns=settings["learns"])
        is_restart = bool(settings.get("unfit"))  # Only `_restart` names unfit packages.
        if is_restart:
            with open(self._open("modules.json", os.O_RDONLY)) as file:
                self._load(json.load(file))

    def serve(self) -> dict[str, Any]:
        """Answer agents. It returns only in a job's process, with the command to run there."""
        while True:
            has_request, _, _ = select.select([self._listener], [], [], _CHECK_INTERVAL_S)
            if has_request:
                agent, _address = self._listener.accept()
                command = self._answer(agent)
                if command:
                    return command
            elif not self._is_wanted():
                self._end()
            _collect_ended_forks()

    def _add_variables_of_job(self) -> None:
        """Set those variables in variables.json that this process lacks.

        A server is started without the variables that describe one job, such as SM_*, but imports may need them.
        """
        with open(self._open("variables.json", os.O_RDONLY)) as file:
            os.environ.update({**json.load(file), **os.environ})

    def _answer(self, agent: socket.socket) -> dict[str, Any] | None:
        """Answer one agent. Return a command in the process that is to run it, and otherwise None."""
        with agent, suppress(EOFError, ConnectionError):
            request, _ = messages.receive(agent)
            if "learn" not in request:
                return self._fork_for_job(agent, request)
            agent.close()  # This request gets no answer.
            self._learn(modules=request["learn"], set_by_job=request["settings"])
        return None

    def _fork_for_job(self, agent: socket.socket, request: dict[str, Any]) -> dict[str, Any] | None:
        """Fork, if the job can start warm. Return the job's command in the fork, and None in the server."""
        if request["pool"]:
            self._pools.add(request["pool"])
        self._idle_until = time.monotonic() + request["idle_s"]

        wanted = [[name, ""] for name in request["imports"]]
        new = [each for each in wanted if each not in self._modules]
        if new:
            self._load(new)

        self._end_if_stale(agent, request["variables"])
        refusal = self._why_refuse(request)
        messages.send(agent, {"stale": "", "refused": refusal})  # Each is a reason, or "" for none.
        if refusal:
            return None

        is_child = os.fork() == 0
        return self._start_job(agent) if is_child else None

    def _end_if_stale(self, agent: socket.socket, variables: dict[str, str]) -> None:
        """End the server if a new process with the job's variables would load something else, as after an upgrade.

        The agent is told why, and starts a new server.
        """
        reason = self.preloaded.why_stale(variables)
        if reason:
            self._withdraw()  # Before the answer, so that the agent does not find us again.
            messages.send(agent, {"stale": reason})
            self._end()

    def _why_refuse(self, request: dict[str, Any]) -> str:
        """Return why the job must start cold, or "". The request has what the agent found in the job's code:

        - `sets`: the variables that the code sets. That is too late for one that a loaded package has read already.
        - `modules`: the job's own modules. It is too late for one of them to take the place of a loaded module.
        """
        job_will_set = request["sets"] + self._variables_that_jobs_set()
        return self.preloaded.why_too_late(variables=job_will_set, modules=request["modules"])

    def _variables_that_jobs_set(self) -> list[str]:
        """Return the variables that the next job is expected to set, because earlier jobs did.

        One that was set by a module which is now loaded here is left out, as a job does not import that again.
        """
        loaded = sys.modules.keys() - {"__main__"}
        return [variable for variable, module in self._set_by_jobs.items() if module not in loaded]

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
        """Import what a job imported, and expect later jobs to set the variables that it did.

        `set_by_job` gives, for each of those variables, the module that set it.
        """
        known = {tuple(each) for each in self._modules}
        new = [each for each in modules if tuple(each) not in known]
        self._set_by_jobs.update(set_by_job)
        if new:
            self._load(new)

    def _load(self, modules: list[list[str]]) -> None:
        """Import the modules. If one does what forks cannot share, start again without its package."""
        with suppress(FileNotFoundError):  # The folder has been removed, and we end soon.
            os.close(self._open(LOADING_MARK, os.O_WRONLY | os.O_CREAT))
        self._modules += modules
        unfit = set(self._settings.get("unfit", ()))
        # These are set only for the imports, so that jobs do not inherit them.
        added_variables = {
            name: value for name, value in _WHILE_IMPORTING.items() if os.environ.get(name) != value
        }
        os.environ.update(added_variables)
        try:
            self.preloaded.load(modules, unfit)
        except NotShareable as error:
            package = str(error)
            self._restart([*unfit, package])  # This does not return.
        for name in added_variables:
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
        # The new server starts as this one did: without the variables that imports set, or that describe one job.
        variables = without_identity(self.preloaded.first_variables)
        os.execve(sys.executable, argv, variables)

    def _is_wanted(self) -> bool:
        """Return whether to stay: the server is in use, agents can find it, and memory is not short."""
        try:
            live_pools = os.listdir(self._settings["pools_folder"])
            has_live_pool = any(pool in self._pools for pool in live_pools)
            in_use = time.monotonic() < self._idle_until or has_live_pool
            return in_use and self._socket_is_ours() and _available_memory() > _MIN_AVAILABLE_MEMORY
        except OSError:
            # The server's folder is being removed. Our sandbox is mounted in it, so the files that we read go too.
            return False

    def _socket_is_ours(self) -> bool:
        """Return whether the socket in our folder is still ours, and not a later server's."""
        try:
            return os.stat("socket", dir_fd=self._folder).st_ino == self._socket_inode
        except OSError:
            return False

    def _withdraw(self) -> None:
        """Remove our socket from the folder, so that no more agents find us."""
        if self._socket_is_ours():
            os.unlink("socket", dir_fd=self._folder)

    def _end(self) -> None:
        self._withdraw()
        os._exit(0)

    def _open(self, name: str, flags: int) -> int:
        """Open a file in the server's folder, and return its descriptor."""
        return os.open(name, flags, 0o600, dir_fd=self._folder)


def _collect_ended_forks() -> None:
    """Wait for the forks that have ended, so that they do not stay as zombie processes."""
    with suppress(ChildProcessError):  # There is no fork at all.
        while True:
            pid, _status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return


def _available_memory() -> float:
    """Return the share of the machine's memory that is available."""
    with open("/proc/meminfo") as file:
        sizes = {line.split(":")[0]: int(line.split()[1]) for line in file}
    return sizes["MemAvailable"] / sizes["MemTotal"]

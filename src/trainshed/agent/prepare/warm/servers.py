"""Finds or starts the fork server that suits a job.

A fork server is a Python process that keeps an environment's packages imported, so that a job can start as a
fork of it. `guest.warm.fork_server` is its code. For each warm job, the agent takes three steps:

1. `ForkServer(...)` works out the server's folder, which is named by a digest of all that its jobs must
   share.
2. `fork` connects to the socket in that folder, starts a server if none answers, and asks it for a fork.
3. After the job, `teach` tells the server what else the job imported. The server learns those modules, that is,
   it imports them for later jobs.

A server ends once its socket is gone, so removing the socket or the folder is how an agent retires one.
"""

import fcntl
import json
import os
import select
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trainshed.agent.environments.entries import digest
from trainshed.agent.prepare.guest_copy import GuestCopy
from trainshed.agent.prepare.warm.code_scan import MustStartCold, scan_call, scan_code
from trainshed.agent.prepare.warm.server_process import NewServer, ServerSandbox, start_server
from trainshed.guest import messages
from trainshed.guest.function import CALL_CHANNEL
from trainshed.guest.warm.fork_server import LOADING_MARK
from trainshed.guest.warm.job_report import IMPORTS_FOLDER
from trainshed.guest.warm.variables import is_per_job
from trainshed.model.plans.plan import HostPlan
from trainshed.model.plans.toolkit import REMOTE_BOOTSTRAP_CHANNEL
from trainshed.system.files import remove_tree, walk
from trainshed.system.home import Home

_MAX_SERVERS = 8
_IDLE_WITHOUT_POOL_S = 1800  # How long a server stays after a job that has no warm pool.
# A server imports only these, and what they import in turn. As they load, they leave no state that jobs must
# not share, except for the generators that `guest.warm.randomness` seeds again.
VETTED_PACKAGES = (
    "numpy",
    "scipy",
    "pandas",
    "pyarrow",
    "matplotlib",
    "PIL",
    "joblib",
    "threadpoolctl",
    "sklearn",
    "lightgbm",
    "xgboost",
    "torch",
    "transformers",
    "datasets",
    "accelerate",
    "lightning",
    "boto3",
    "botocore",
    "sagemaker",
)
_FORK_TRIES = 3
_ANSWER_PATIENCE_S = 10
_LOADING_PATIENCE_S = 120


class ForkServer:
    """The agent's handle on the fork server for one environment and one set of imports."""

    def __init__(
        self,
        home: Home,
        guest_copy: GuestCopy,
        code: Path,
        *,
        python: str,
        key: str,
        variables: dict[str, str],
        plan: HostPlan,
    ) -> None:
        """Read the job's `code`, and work out which server suits it. Raises MustStartCold.

        `python` and `variables` are the job's. `key` identifies its environment, and changes whenever the
        importable packages do.
        """
        self._home = home
        self._guest_copy = guest_copy
        self._python = python
        self._variables = variables
        self._scan = scan_code(code)
        # The names of the environment variables that the job's code sets.
        self._variables_set_by_code = self._scan.variables | scan_call(variables)
        self._packages = sorted({*VETTED_PACKAGES, *plan.config.warm_packages})
        # These channels bring a function whose code we cannot scan. So the server must not learn its imports.
        unread = (CALL_CHANNEL, REMOTE_BOOTSTRAP_CHANNEL)
        self._learns = not any(plan.has_input(name) for name in unread)

        # Jobs share a server only if they agree in all of these. A server sees the caches of one access key and one
        # set of GPUs. Scripts with other imports get other servers, so that none meets another's side effects.
        lasting_variables = sorted((name, value) for name, value in variables.items() if not is_per_job(name))
        surroundings = (plan.key_id, plan.gpus, lasting_variables)
        imports = (sorted(self._scan.packages), self._packages, self._learns)
        self._folder = home.fork_servers / digest(key, python, guest_copy.root, surroundings, imports)

    def fork(
        self, pool: str | None, make_sandbox: Callable[[Path], ServerSandbox], imports: Sequence[str]
    ) -> socket.socket:
        """Return a socket to a new child of the server, which is started if need be. Raises MustStartCold.

        The server stays for as long as the warm pool `pool` does, and loads the modules `imports` before it forks.
        `make_sandbox` lays out a new server's sandbox in the folder that it is given.
        """
        request = {
            "variables": self._variables,
            "pool": pool,
            "idle_s": 0 if pool else _IDLE_WITHOUT_POOL_S,
            "imports": imports,
            # The server refuses if a loaded package has already read a variable that the job will set,
            "sets": sorted(self._variables_set_by_code),
            # or if one of the job's own modules has the name of a loaded package.
            "modules": sorted(self._scan.modules),
        }
        for _ in range(_FORK_TRIES):
            connection = self._connect() or self._start(make_sandbox)
            if self._ask_for_fork(connection, request):
                return connection
        raise MustStartCold(f"The fork server does not start; see {self._home.service_log}.")

    def teach(self, sandbox_root: Path) -> None:
        """Have the server import what the job imported, from the reports that the job has left in its sandbox."""
        for _, file in walk(f"{sandbox_root}{IMPORTS_FOLDER}"):
            with suppress(OSError, ValueError):
                if file.is_file(follow_symlinks=False):
                    self._send_report(Path(file.path))

    def _connect(self) -> socket.socket | None:
        """Return a connection to the server, or None if it does not run."""
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_ANSWER_PATIENCE_S)
        try:
            with self._short_path() as path:
                connection.connect(path)
            os.utime(self._folder)  # Marks the server as recently used, for `_make_room`.
        except OSError:
            connection.close()
            return None
        return connection

    def _start(self, make_sandbox: Callable[[Path], ServerSandbox]) -> socket.socket:
        """Start the server, unless another agent just has, and return a connection to it."""
        self._home.fork_servers.mkdir(exist_ok=True)
        with open(self._home.fork_servers / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if connection := self._connect():
                return connection
            self._make_room()
            server = self._prepare_server(make_sandbox)
            with socket.socket(socket.AF_UNIX) as listener, self._short_path() as path:
                listener.bind(path)
                listener.listen(128)
                connection = self._connect()  # It waits in the listener's queue until the server accepts it.
                start_server(server, listener)
        if connection is None:
            raise MustStartCold("The fork server was removed as it started.")
        return connection

    def _make_room(self) -> None:
        """Remove the folders of dead servers and of the least recently used, and any old one at this server's path."""
        others = [
            path for path in self._home.fork_servers.iterdir() if path.is_dir() and path != self._folder
        ]
        live = sorted(
            (path for path in others if (path / "socket").exists()), key=os.path.getmtime, reverse=True
        )
        kept = set(live[: _MAX_SERVERS - 1])  # One place is for the new server.
        for folder in {self._folder, *others} - kept:
            remove_tree(folder)

    def _prepare_server(self, make_sandbox: Callable[[Path], ServerSandbox]) -> NewServer:
        """Make the folder and the sandbox of a new server, and return what it is to start with."""
        sandbox_folder = self._folder / os.urandom(6).hex()
        sandbox_folder.mkdir(parents=True)
        sandbox = make_sandbox(sandbox_folder)
        (self._folder / "variables.json").write_text(json.dumps(sandbox.variables))
        return NewServer(
            python=self._python,
            sandbox=sandbox,
            guest_copy=self._guest_copy,
            folder=self._folder,
            pools_folder=self._home.pools,
            packages=self._packages,
            learns=self._learns,
        )

    def _ask_for_fork(self, connection: socket.socket, request: dict[str, Any]) -> bool:
        """Return whether the connection now leads to a new child of the server. If not, it is closed.

        False means that the server has ended, so another try starts a new one. Raises MustStartCold.
        """
        try:
            messages.send(connection, request)
            self._wait_for_answer(connection)
            answer, _ = messages.receive(connection)
        except (EOFError, ConnectionError):
            connection.close()
            return False
        except TimeoutError:
            connection.close()
            # Without the socket, the next job starts a new server, and the old one ends if it ever wakes.
            (self._folder / "socket").unlink(missing_ok=True)
            raise MustStartCold("The fork server does not answer.") from None
        if answer["stale"]:  # The server is out of date, and ends.
            connection.close()
            return False
        if answer["refused"]:
            connection.close()
            raise MustStartCold(answer["refused"])
        return True

    def _wait_for_answer(self, connection: socket.socket) -> None:
        """Raise TimeoutError if no answer comes. A server that is importing gets longer, up to a limit."""
        started_at = last_busy_at = time.monotonic()
        while not select.select([connection], [], [], 0.5)[0]:
            now = time.monotonic()
            if (self._folder / LOADING_MARK).exists():  # The server has this file while it imports.
                last_busy_at = now
            if now > last_busy_at + _ANSWER_PATIENCE_S or now > started_at + _LOADING_PATIENCE_S:
                raise TimeoutError

    def _send_report(self, path: Path) -> None:
        """Send the server one report, if it still runs.

        A report's `modules` are what a warm process imported. Its `settings` map each environment variable that
        was set to the module that set it.
        """
        connection = self._connect()
        if connection is None:
            return
        with connection:
            report = json.loads(path.read_bytes())
            # Leave out the variables that scanning the code found. Later jobs' scans find them too.
            unforeseen = {
                name: module
                for name, module in report["settings"].items()
                if name not in self._variables_set_by_code
            }
            connection.settimeout(1)
            messages.send(connection, {"learn": report["modules"], "settings": unforeseen})

    @contextmanager
    def _short_path(self) -> Iterator[str]:
        """Yield a short path to the server's socket. An address holds 108 bytes, and a home's path may be longer."""
        folder = os.open(self._folder, os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/socket"
        finally:
            os.close(folder)

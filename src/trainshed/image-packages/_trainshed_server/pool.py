"""The workers of one model, and the requests that wait for them. This runs in the supervisor.

The supervisor is the server's main process, which accepts connections. A worker is a fork of it that loads the
model. The supervisor lends it a client's connection for one request, and the worker reports when it has answered.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from _trainshed_server import worker
from _trainshed_server.connections import Connections
from _trainshed_server.frameworks import Framework
from _trainshed_server.messages import log, text_response
from _trainshed_server.settings import Settings

_TIME_TO_PRINT_STACK_S = 0.1
_HANG_UP_CHECK_AFTER_S = 1  # After a wait this long, check that the client is still there.
_MOST_IDLE_DEATHS = 3  # How many workers that die while idle are replaced, counted since the last answer.


@dataclass
class LoadFailure:
    """Why a model has no worker left."""

    reason: str
    is_out_of_memory: bool = False


@dataclass(eq=False)
class _Worker:
    """What the supervisor knows of a worker."""

    number: int
    pid: int
    channel: socket.socket  # Carries connections to the worker, and its reports back.
    last_write: worker.LastWrite  # When it last wrote to a client.
    is_loaded: bool = False
    connection: socket.socket | None = None  # The client that it is answering, if any.
    busy_since: float = 0.0


class Pool:
    """Starts workers, hands each waiting request to an idle one, and replaces those that die or hang.

    The first worker loads alone, so that the first answer comes early and a failure is logged once.
    `on_load` is called with None when it has loaded, and with the failure whenever no worker is left.
    """

    def __init__(
        self,
        settings: Settings,
        framework: Framework,
        model_dir: str,
        connections: Connections,
        on_load: Callable[[LoadFailure | None], None],
    ) -> None:
        self.model_dir = model_dir
        self.has_loaded = False
        self._settings = settings
        self._framework = framework
        self._connections = connections
        self._on_load = on_load
        # The bounds on the number of workers. One more is started whenever a request has to wait.
        self._least = settings.workers or 1
        self._most = settings.workers or framework.default_workers()
        self._workers: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._waiting: deque[tuple[socket.socket, float]] = deque()  # Each with the time of its arrival.
        self._idle_deaths = 0
        self._start_worker()

    @property
    def is_healthy(self) -> bool:
        return any(each.is_loaded for each in self._workers)

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting) or any(each.connection for each in self._workers)

    def submit(self, connection: socket.socket) -> None:
        """Queue a connection on which a request has begun to arrive."""
        self._waiting.append((connection, time.monotonic()))
        self._dispatch()

    def check_workers(self) -> None:
        """Replace the workers that have been silent for too long, or have died unnoticed."""
        timeout_s = self._settings.timeout_s
        for each in list(self._workers):
            silent_s = time.monotonic() - max(each.busy_since, each.last_write.time())
            if each.connection and silent_s > timeout_s:
                log(f"A request had no answer after {timeout_s} s. Its worker was here:")
                os.kill(each.pid, worker.STACK_SIGNAL)
                time.sleep(_TIME_TO_PRINT_STACK_S)
                self._end(each)
                self._replace(
                    each, f"gave no answer in {timeout_s} s. SAGEMAKER_MODEL_SERVER_TIMEOUT sets that limit."
                )
                continue
            # A dead worker's channel stays open if a process that the worker forked lives on, so ask the kernel too.
            pid, status = os.waitpid(each.pid, os.WNOHANG)
            if pid:
                self._forget(each)
                self._replace(each, _describe_ending(status))

    def close(self, reason: str) -> None:
        """End the workers, and refuse the requests that are left."""
        refusal = text_response(reason, 503)
        for each in list(self._workers):
            self._end(each)
            if each.connection:
                self._connections.close(each.connection)
        while self._waiting:
            self._connections.refuse(self._waiting.popleft()[0], refusal)

    def _start_worker(self) -> None:
        taken = {each.number for each in self._workers}
        number = min(set(range(len(taken) + 1)) - taken)  # The lowest free one. It decides the worker's GPU.
        ours, theirs = socket.socketpair()
        last_write = worker.LastWrite()
        pid = os.fork()
        if pid == 0:
            ours.close()
            self._connections.close_in_fork()
            worker.run(
                theirs, lambda: self._framework.load(self._settings, self.model_dir, number), last_write
            )
        theirs.close()
        started = _Worker(number, pid, ours, last_write)
        self._workers.append(started)
        self._connections.watch(ours, lambda: self._read_report(started))

    def _dispatch(self) -> None:
        """Lend waiting connections to idle workers, and start another worker if some are left waiting."""
        while self._waiting and self._idle:
            connection, since = self._waiting.popleft()
            now = time.monotonic()
            if now - since > _HANG_UP_CHECK_AFTER_S and _has_hung_up(connection):
                self._connections.close(connection)
                continue
            chosen = self._idle.pop()  # The one that worked last has the warmest caches.
            try:
                worker.lend(chosen.channel, connection)
            except ConnectionError:  # It has just died, which its channel is about to show.
                self._waiting.appendleft((connection, since))
                continue
            chosen.connection = connection
            chosen.busy_since = now
        is_one_loading = any(not each.is_loaded for each in self._workers)
        if self._waiting and len(self._workers) < self._most and not is_one_loading:
            self._start_worker()

    def _read_report(self, sender: _Worker) -> None:
        """Act on a worker's channel: it has closed, or reports an answered request, a load or a failed load."""
        report = b""
        with suppress(ConnectionError):
            report = sender.channel.recv(worker.MAX_REPORT_BYTES)
        if not report:
            self._replace(sender, _describe_ending(self._end(sender)))
        elif sender.connection:
            connection = sender.connection
            sender.connection = None
            self._idle_deaths = 0
            self._idle.append(sender)
            self._dispatch()
            self._connections.take_back(connection, is_reusable=report == worker.KEEP_CONNECTION)
        elif report == worker.LOADED:
            self._on_worker_loaded(sender)
        else:  # A failed load: one byte for its kind, and then the reason.
            self._end(sender)
            reason = report[1:].decode(errors="replace")
            self._give_up_on_worker(
                LoadFailure(reason, is_out_of_memory=report.startswith(worker.OUT_OF_MEMORY))
            )

    def _on_worker_loaded(self, loaded: _Worker) -> None:
        loaded.is_loaded = True
        self._idle.append(loaded)
        if not self.has_loaded:
            self.has_loaded = True
            self._on_load(None)
        self._dispatch()
        while len(self._workers) < self._least:
            self._start_worker()

    def _replace(self, ended: _Worker, ending: str) -> None:
        """Fail the request of a worker that has ended, and start another worker unless that would fail too.

        `ending` completes the sentence "The worker ...".
        """
        if not ended.is_loaded:
            log(f"The model could not be loaded: its worker {ending}")
            self._give_up_on_worker(LoadFailure(f"Its worker {ending}"))
            return
        if not ended.connection:
            self._idle_deaths += 1
            if self._idle_deaths > _MOST_IDLE_DEATHS:
                log(f"The model's workers keep dying while they are idle. The last {ending}")
                self._give_up_on_worker(LoadFailure(f"Its worker {ending}"))
                return
        log(f"A worker {ending} A new one takes its place.")
        if ended.connection:
            has_begun_answer = ended.last_write.time() >= ended.busy_since
            if has_begun_answer:  # It is too late to send an error.
                self._connections.close(ended.connection)
            else:
                self._connections.refuse(ended.connection, text_response(f"The model's worker {ending}", 500))
        self._start_worker()

    def _give_up_on_worker(self, failure: LoadFailure) -> None:
        """Shrink the pool for good to the workers that are left, or report the failure if there are none.

        A further worker often fails to load only because there is no memory for another copy of the model.
        """
        self._least = self._most = len(self._workers)
        if self._workers:
            log(f"The server carries on with {len(self._workers)} of its workers.")
        else:
            self._on_load(failure)

    def _end(self, target: _Worker) -> int:
        """Kill a worker, unless it has ended, and return its wait status."""
        self._forget(target)
        os.kill(target.pid, signal.SIGKILL)
        return os.waitpid(target.pid, 0)[1]

    def _forget(self, ended: _Worker) -> None:
        self._workers.remove(ended)
        if ended in self._idle:
            self._idle.remove(ended)
        self._connections.close(ended.channel)


def _has_hung_up(connection: socket.socket) -> bool:
    poll = select.poll()
    poll.register(connection, select.POLLHUP)
    return bool(poll.poll(0))


def _describe_ending(status: int) -> str:
    if not os.WIFSIGNALED(status):
        return f"exited with code {os.WEXITSTATUS(status)}."
    if os.WTERMSIG(status) == signal.SIGKILL:
        return "was killed by signal 9, as happens when memory runs out."
    return f"was killed by signal {os.WTERMSIG(status)}."

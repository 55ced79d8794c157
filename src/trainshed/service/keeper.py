"""The keeper: the process that starts the service, and replaces it when it has died or frozen.

It holds the home's lock and the listening sockets, and lends them to each service process. So during a restart,
callers wait instead of failing. `process/watchdog.py` decides when a service counts as frozen.

`trainshed serve` calls `run`. Any other command starts `python -m trainshed.service.keeper` in the background.
"""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from trainshed.model.errors import TrainshedError
from trainshed.model.settings.listening import Listening
from trainshed.service.process.home_files import choose_listening
from trainshed.service.process.sockets import LOOPBACK, open_sockets
from trainshed.service.process.watchdog import BEAT_INTERVAL_S, HEARTBEAT_VARIABLE, ProcessMonitor, Silence
from trainshed.shim.settings import original_variables
from trainshed.store.soundness import require_sound_database
from trainshed.system.home import Home, take_lock
from trainshed.system.origin import read_origin

MAX_LOG_BYTES = 10 << 20  # A larger service log is renamed at the next start.
MAX_FAILED_RESTARTS = 30  # In a row.
_START_PATIENCE_S = 100  # How long to wait for another command that is starting a service.


def run(home: Home, flags: Listening) -> None:
    """Serve in the foreground until the service is shut down."""
    # The start lock is held only until the service is ready. It keeps other commands from starting one meanwhile.
    starting = home.open_lock(home.start_lock)

    def announce(summary: str) -> None:
        starting.close()
        print(f"Serving {home.root} at {summary}", file=sys.stderr, flush=True)

    with starting:
        if not take_lock(starting, patience_s=_START_PATIENCE_S):
            raise TrainshedError(f"Another service is starting for {home.root}.", "Try again when it has.")
        _Keeper(home, _lock_home(home), flags, log=None).keep(announce)


def _lock_home(home: Home) -> IO[bytes]:
    """Return the home's lock, held. A home that must not be served is refused before anything is written."""
    lock = home.open_lock(home.service_lock)
    # Wait a little, since a command may be holding the lock for a moment, to see whether a service runs.
    if not take_lock(lock, patience_s=0.5):
        lock.close()
        raise TrainshedError(
            f"A service is already running for {home.root}.", "`trainshed shutdown` ends it."
        )
    require_sound_database(home, at_rest=True)
    return lock


class _Keeper:
    """Owns the home's lock and the listening sockets, and runs one service process at a time."""

    def __init__(self, home: Home, lock: IO[bytes], flags: Listening, log: IO[bytes] | None) -> None:
        self._home = home
        self._lock = lock
        self._log = log
        self._service: subprocess.Popen[bytes] | None = None
        self._heartbeats = -1  # The pipe on which the current service sends its heartbeats.
        self._is_ending = False  # True once a signal has told us to end.
        _clear_cache_if_moved(home)
        self._listening = choose_listening(home, flags)
        self._sockets = open_sockets(home, self._listening)

    def keep(self, on_ready: Callable[[str], None]) -> None:
        """Start the service, and start it again whenever it dies, until it exits with 0 or we get a signal."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        if problem := self._start_service():
            raise TrainshedError(problem)
        on_ready(self._summary())
        failed_restarts = 0
        while self._service:
            exit_code = self._watch(self._service)
            if exit_code == 0 or self._is_ending:
                return
            home_was_removed = not self._home.database.exists()
            if failed_restarts >= MAX_FAILED_RESTARTS or home_was_removed:
                raise TrainshedError(f"The service cannot be restarted. {problem}")
            time.sleep(min(0.1 * failed_restarts, 1))
            problem = self._start_service()
            failed_restarts = failed_restarts + 1 if problem else 0

    def _summary(self) -> str:
        """Return the lines that tell the user where the service listens and where it runs jobs."""
        listening = self._listening
        # The ports: first the one for this machine, then any that other machines can reach.
        local, *outer = [each.getsockname()[1] for each in self._sockets]
        lines = [f"http://{LOOPBACK}:{local}"]
        lines += [f"Other machines reach it at {listening.advertised_url(port)}" for port in outer]
        if listening.ray:
            only_here = "" if outer else ". Without --host, only this machine's node can run them"
            lines.append(f"Jobs run on the Ray cluster at {listening.ray}{only_here}")
        return "\n".join(lines)

    def _start_service(self) -> str:
        """Start a service process. Return what went wrong, or an empty text once it serves."""
        reader, writer = os.pipe()  # The service writes "ready" to it, or else why it cannot start.
        self._heartbeats, heartbeat_writer = os.pipe()
        listeners = [each.fileno() for each in self._sockets]
        # The service shares the lock, so that no second one starts if we are killed.
        shared = (self._lock.fileno(), writer, *listeners)
        arguments = (self._home.root, msgspec.json.encode(self._listening).decode(), writer, *listeners)
        self._service = subprocess.Popen(
            [sys.executable, "-m", "trainshed.wire.server", *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=(*shared, heartbeat_writer),
            # Undo the variables of `trainshed run`. They would send the service's own calls to another S3 store
            # back to the service.
            env={**original_variables(os.environ), HEARTBEAT_VARIABLE: str(heartbeat_writer)},
            cwd=os.sep,
        )
        if self._is_ending:  # The signal came while no service was there to pass it to.
            self._service.terminate()
        os.close(writer)
        os.close(heartbeat_writer)
        answer = b"".join(self._read_while_alive(self._service, reader, Silence(starting=True))).decode()
        if answer == "ready":
            return ""
        self._service.wait()
        return answer or f"It ended with code {self._service.returncode}. See {self._home.service_log}."

    def _watch(self, service: "subprocess.Popen[bytes]") -> int:
        """Return the service's exit code, killing it if it stops answering."""
        for _ in self._read_while_alive(service, self._heartbeats, Silence(starting=False)):
            pass
        return service.wait()

    def _read_while_alive(
        self, service: "subprocess.Popen[bytes]", pipe: int, silence: Silence
    ) -> Iterator[bytes]:
        """Yield what the service writes until it closes the pipe or ends. Too long a silence kills it."""
        try:
            # Once we have collected the service's exit code, another process may get its pid.
            monitor = ProcessMonitor(service.pid) if service.returncode is None else None
            while True:
                readable, _, _ = select.select([pipe], [], [], BEAT_INTERVAL_S)
                if readable:
                    data = os.read(pipe, 1 << 16)
                    if not data:
                        return  # It has closed the pipe.
                    silence.end()
                    yield data
                elif monitor is None or service.poll() is not None:
                    return  # It has ended.
                elif silence.is_too_long_after(activity := monitor.look()):
                    service.kill()
                    self._log_warning(
                        f"The service (pid {service.pid}) was {activity.value} and did not answer. It was killed."
                    )
        finally:
            os.close(pipe)

    def _log_warning(self, text: str) -> None:
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} WARNING {text}\n"
        with suppress(OSError):  # The disk may be full.
            os.write((self._log or sys.stderr).fileno(), line.encode())

    def _on_signal(self, number: int, frame: object) -> None:
        self._is_ending = True
        if self._service:
            self._service.terminate()


def _clear_cache_if_moved(home: Home) -> None:
    """Empty the cache of a home that has moved, since built environments and tools hold the home's path."""
    last = read_origin(home)
    if last and last.home != str(home.root):
        from trainshed.agent.environments.cleanup import remove_unused

        remove_unused(home.cache, older_than_s=0, dry_run=False)


def _run_detached(home: Home, start_lock: int) -> None:
    """Serve in the background. The command that started us gets the outcome on stdout or stderr.

    `start_lock` is the descriptor of the lock that keeps other commands from starting a second service meanwhile.
    """
    if os.fork():
        os._exit(0)  # The child goes on, and is no child of the command that started us.
    lock = _lock_home(home)
    if home.service_log.exists() and home.service_log.stat().st_size > MAX_LOG_BYTES:
        home.service_log.replace(home.service_log.with_suffix(".log.old"))
    log = home.service_log.open("ab")

    def announce(summary: str) -> None:
        try:
            os.write(1, b"ready")
        except BrokenPipeError:
            log.write(b"The command that started the service has gone.\n")
        os.close(start_lock)
        # From here on, our stdout and stderr go to the log, and no longer to the command.
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)

    _Keeper(home, lock, Listening(), log).keep(announce)


if __name__ == "__main__":
    try:
        _run_detached(Home(Path(sys.argv[1])), int(sys.argv[2]))
    except TrainshedError as error:
        sys.exit(str(error))

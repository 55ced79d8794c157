"""`trainshed.RemoteExecutor`: a `concurrent.futures` executor whose calls are training jobs.

A call's future is active from the start of its job to its end. While `max_parallel_jobs` are active, later ones
wait in a queue. Each active future has a thread, which follows its job and then takes the next from the queue.
"""

from __future__ import annotations

import atexit
import collections
import concurrent.futures
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from trainshed.client.errors import RemoteFunctionError
from trainshed.client.function.call import FunctionCall
from trainshed.client.function.outcome import result_of
from trainshed.client.function.printing import print_output
from trainshed.client.function.settings import RemoteArguments, remote_settings
from trainshed.client.jobs.job import Job, find_job
from trainshed.client.service.connection import Connection
from trainshed.guest.function import IN_FUNCTION_VARIABLE
from trainshed.protocol.job_summary import FINAL_STATUSES

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
R = TypeVar("R")

# The executors that may have queued calls. The process waits for those at its exit.
_BACKLOGGED: set[RemoteExecutor] = set()


class RemoteFuture(concurrent.futures.Future[R]):
    """The future of a remote call. `job` is None until it is submitted, and `cancel` also stops the job."""

    # The base class stays in its pending state throughout, since it cannot be cancelled from any other.

    def __init__(self, job_name: str, *, call: FunctionCall | None = None, job: Job | None = None) -> None:
        super().__init__()
        self.job_name = job_name
        self.job = job
        self._call = call  # None once it has been submitted or cancelled.
        self._changing = threading.Lock()  # Never held while callbacks run: they may cancel other futures.
        self._final_state: str | None = None  # It is set once, to "cancelled" or "finished".

    def __repr__(self) -> str:
        return f"<RemoteFuture {self.job_name} {self._final_state or ('running' if self.job else 'pending')}>"

    def running(self) -> bool:
        return self.job is not None and not self.done()

    def cancel(self) -> bool:
        return self._cancel(stops_job=True)

    def _cancel(self, *, stops_job: bool) -> bool:
        """Return whether the future is cancelled now. Without `stops_job`, one that has a job is left alone."""
        with self._changing:
            if self._final_state:
                return self._final_state == "cancelled"
            if self.job:
                if not stops_job:
                    return False
                self.job.stop()
            self._call = None
            self._final_state = "cancelled"
        super().cancel()
        self.set_running_or_notify_cancel()  # Wakes `wait` and `as_completed`.
        return True

    def _launch(self) -> None:
        """Submit the call as a job, unless it was cancelled. An error becomes the future's exception."""
        try:
            with self._changing:
                call = self._call
                self._call = None
                if call:
                    self.job = call.submit()
        except Exception as error:
            self._settle(self.set_exception, error)

    def _follow(self, *, prints: bool) -> None:
        """Wait for the job's end, and give the future its value or its exception."""
        if self.job is None:
            return
        try:
            if prints:
                with suppress(OSError, ValueError):  # A closed stdout must not cost the result.
                    print_output(self.job)
            value = result_of(self.job.wait(check=False))
        except BaseException as error:
            # In the main thread this is the user's Ctrl-C, and not an outcome of the call.
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            self._settle(self.set_exception, error)
        else:
            self._settle(self.set_result, value)

    def _settle(self, setter: Callable[[Any], None], outcome: Any) -> None:
        """Pass the outcome to `set_result` or `set_exception`, unless the future has ended already."""
        with self._changing:
            if self._final_state:
                return
            self._final_state = "finished"
        setter(outcome)


class RemoteExecutor(concurrent.futures.Executor):
    """Runs each call as a training job, `max_parallel_jobs` at a time. The settings are `remote`'s."""

    def __init__(self, *, max_parallel_jobs: int = 1, **settings: Unpack[RemoteArguments]) -> None:
        if not isinstance(max_parallel_jobs, int) or max_parallel_jobs < 1:
            raise ValueError(f"max_parallel_jobs must be a whole number above 0, not {max_parallel_jobs!r}.")
        self.max_parallel_jobs = max_parallel_jobs
        self.job_settings = remote_settings(settings, "RemoteExecutor")
        self._changed = threading.Condition()  # Guards the next three. It is notified as futures move on.
        self._queue: collections.deque[RemoteFuture[Any]] = collections.deque()
        self._active: set[RemoteFuture[Any]] = set()
        self._is_shut_down = False

    @staticmethod
    def get_future(job_name: str) -> RemoteFuture[Any]:
        """Return the future of any remote call's job, from any process. It does not print the job's output."""
        job, details = find_job(Connection.open(), job_name)
        if not details["is_function"]:
            raise RemoteFunctionError(
                f"Job {job.name} is not a call of trainshed.remote or RemoteExecutor.",
                "Job.attach finds a job of any kind.",
                job.name,
            )
        future: RemoteFuture[Any] = RemoteFuture(job.name, job=job)
        if details["status"] in FINAL_STATUSES:
            future._follow(prints=False)
        else:
            threading.Thread(target=future._follow, kwargs={"prints": False}, daemon=True).start()
        return future

    def submit(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> RemoteFuture[R]:
        """Schedule a call. Raises at once if the arguments do not fit the function, or cannot be pickled."""
        self._refuse_if_shut_down()
        if os.environ.get(IN_FUNCTION_VARIABLE):  # A job's key may not submit jobs.
            return _run_in_place(lambda: fn(*args, **kwargs))
        call = FunctionCall(fn, args, kwargs, self.job_settings)
        future: RemoteFuture[R] = RemoteFuture(call.job_name, call=call)
        with self._changed:
            self._refuse_if_shut_down()
            if len(self._active) >= self.max_parallel_jobs:
                self._queue.append(future)
                _BACKLOGGED.add(self)
                return future
            self._active.add(future)
        try:
            future._launch()  # Here, so that the job exists by the time that its name is known.
        finally:
            threading.Thread(target=self._work, args=(future,), daemon=True).start()
        return future

    def map(
        self,
        fn: Callable[..., R],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[R]:
        """Yield the results in order. After an error, only the calls that are not jobs yet are cancelled."""
        deadline = None if timeout is None else time.monotonic() + timeout
        futures = collections.deque(self.submit(fn, *args) for args in zip(*iterables, strict=False))

        def results() -> Iterator[R]:
            try:
                while futures:
                    yield futures[0].result(None if deadline is None else deadline - time.monotonic())
                    futures.popleft()
            finally:
                for future in reversed(futures):
                    future._cancel(stops_job=False)

        return results()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` cancels the calls that are not jobs yet."""
        with self._changed:
            self._is_shut_down = True
            cancelled = list(self._queue) if cancel_futures else []
            if cancel_futures:
                self._queue.clear()
        for future in cancelled:
            future.cancel()
        if wait:
            try:
                with self._changed:
                    self._changed.wait_for(lambda: not self._active)
            except KeyboardInterrupt:
                self._abandon()
                raise

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if kind is KeyboardInterrupt:
            self._abandon()
        else:
            self.shutdown()

    def _refuse_if_shut_down(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _work(self, future: RemoteFuture[Any]) -> None:
        """Follow a future to its end, and then launch and follow queued ones until there are none."""
        while True:
            future._follow(prints=True)
            with self._changed:
                self._active.remove(future)
                if not self._queue:
                    _BACKLOGGED.discard(self)
                    self._changed.notify_all()
                    return
                future = self._queue.popleft()
                self._active.add(future)
            future._launch()
            with self._changed:
                self._changed.notify_all()  # `_wait_until_all_are_jobs` may be waiting for this launch.

    def _abandon(self) -> None:
        """After Ctrl-C, cancel the queued calls, and tell the user which jobs go on."""
        self.shutdown(wait=False, cancel_futures=True)
        with self._changed:
            names = " ".join(sorted(future.job_name for future in self._active if future.running()))
        if names:
            print(f"\nJobs that have started go on. To stop them: trainshed stop {names}", file=sys.stderr)

    def _wait_until_all_are_jobs(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: all(f.job or f.done() for f in (*self._queue, *self._active)))


def _run_in_place(call: Callable[[], R]) -> RemoteFuture[R]:
    """Run a call in this process, and return a future that is done."""
    future: RemoteFuture[R] = RemoteFuture(os.environ["TRAINING_JOB_NAME"])
    try:
        future._settle(future.set_result, call())
    except Exception as error:
        future._settle(future.set_exception, error)
    return future


@atexit.register
def _hand_over_backlogs() -> None:
    """Wait at exit until every call is a job. Jobs outlive this process, and a queued call would not."""
    for executor in list(_BACKLOGGED):
        executor._wait_until_all_are_jobs()

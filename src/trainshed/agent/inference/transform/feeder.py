"""Sends a host's objects to the model, several requests at a time, and stores each object's answers in order.

`agent/inference/host.py` calls `Feeder.run` once the model's servers are ready.

1. `_requests` splits an object into batches of records, and hands each to a pool of threads that call the model.
2. `_read_ahead` does so for one object after another, and stays a limited number of requests ahead of the writing.
3. `_transform` waits for one object's answers in order, appends them to a file, and publishes that as its output.
4. If a request fails, `_record_failure` looks for the record at fault and logs it. The job fails at its end.
"""

import io
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import groupby
from typing import IO, NamedTuple

import msgspec

from trainshed.agent.inference.server import ContainerServer
from trainshed.agent.inference.transform.bad_record import narrow
from trainshed.agent.inference.transform.inputs import InputObject, InputObjects
from trainshed.agent.inference.transform.invoker import InvocationFailed, Invoker, OpenBody
from trainshed.agent.prepare.launch import HostContext
from trainshed.agent.transfer.base import Transfer, name_limit_bytes
from trainshed.agent.transfer.outbox_file import OutboxFile
from trainshed.model.errors import TrainshedError, is_disk_full
from trainshed.model.inference.transform.batches import BadRecord, Batch, split
from trainshed.model.inference.transform.data_processing import DataProcessor
from trainshed.model.inference.transform.settings import (
    MAX_MB_IN_FLIGHT,
    MB,
    Limits,
    SplitType,
    settle_limits,
)
from trainshed.model.jobs.ending import Ending, EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import UploadedFile

_WAITING_PER_REQUEST = 4  # Small requests are read ahead, so that one slow answer leaves no worker idle.
_FAILURES_NARROWED = 3  # The record at fault is looked for in only this many objects, since that takes time.
_PROGRESS_INTERVAL_S = 30


class _Request(NamedTuple):
    """A request that has been handed to the pool. An empty object has one too, with no batch and no answer."""

    source: InputObject
    batch: Batch | None  # None if the whole object is streamed, or if nothing is sent.
    answer: Future[IO[bytes] | None] | None  # The future gives None if there is nothing to write.

    @property
    def size_bytes(self) -> int:
        return len(self.batch.body) if self.batch else 0


class _Stopped(Exception):
    """The host is ending, so the object that is being written is left unfinished."""


class Feeder:
    """Transforms one host's share of the input. An object that fails gets no output, and the others go on."""

    # `run` sets these three.
    _invoker: Invoker
    _limits: Limits
    _stopped: threading.Event

    def __init__(self, context: HostContext, transfer: Transfer) -> None:
        """List the input. Raises TrainshedError."""
        assert context.plan.batch is not None
        self._plan = context.plan.batch
        self._settings = self._plan.settings
        self._scratch = context.workspace.scratch
        self._reporter = context.reporter
        self._transfer = transfer
        self._inputs = InputObjects(context, transfer, self._plan.input, self._plan.output)
        # It applies InputFilter, JoinSource and OutputFilter.
        self._processor = DataProcessor(self._settings) if self._settings.processing.has_effect else None
        self._uploaded: list[UploadedFile] = []
        self._failed: set[InputObject] = set()
        self._first_failure: Ending | None = None
        self._reported_at = time.monotonic()
        # The requests that the model has not answered, oldest first, to name in the message if it crashes.
        # The dictionary serves as an ordered set.
        self.unanswered: dict[str, None] = {}

    def run(self, servers: Sequence[ContainerServer], stopped: threading.Event) -> Ending | None:
        """Transform every object and return the host's ending, or return None once `stopped` is set."""
        self._stopped = stopped
        self._invoker = Invoker(servers, self._settings, self._scratch, stopped)
        self._limits = settle_limits(self._settings, self._invoker.execution_parameters())
        self._announce()
        pool = ThreadPoolExecutor(self._limits.concurrency)
        try:
            for source, requests in groupby(self._read_ahead(pool), key=lambda request: request.source):
                self._transform(source, requests)
        except _Stopped:
            return None
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        self._reporter.say(self._progress())
        return self._ending()

    def publish_listing(self) -> None:
        """Tell the service which objects this host has written."""
        self._transfer.publish_listing(self._plan.listing, self._uploaded)

    def _read_ahead(self, pool: ThreadPoolExecutor) -> Iterator[_Request]:
        """Yield the requests of all objects in order, each once enough later ones are under way."""
        concurrency = self._limits.concurrency
        max_count = _WAITING_PER_REQUEST * concurrency
        max_bytes = concurrency * self._max_request_bytes
        waiting: deque[_Request] = deque()
        waiting_bytes = 0
        for source in self._inputs.own:
            for request in self._requests(source, pool):
                waiting.append(request)
                waiting_bytes += request.size_bytes
                while len(waiting) > max_count or waiting_bytes > max_bytes:
                    waiting_bytes -= waiting[0].size_bytes
                    yield waiting.popleft()
        yield from waiting

    def _requests(self, source: InputObject, pool: ThreadPoolExecutor) -> Iterator[_Request]:
        """Hand an object's requests to the pool, and yield each. There is at least one, and a failure ends them."""
        if self._streams_objects and source.stored.size > 0:
            yield _Request(source, batch=None, answer=pool.submit(self._stream, source))
            return
        is_empty = True
        try:
            with self._inputs.open(source) as content:
                single_record = self._limits.single_record
                for batch in split(
                    content, self._settings.split, self._max_request_bytes, single_record=single_record
                ):
                    if source in self._failed:
                        return
                    is_empty = False
                    yield _Request(source, batch, pool.submit(self._answer, source, batch))
        except TrainshedError as error:
            # As a failed answer, the error reaches `_transform` when this object's turn comes.
            failure: Future[IO[bytes] | None] = Future()
            failure.set_exception(error)
            yield _Request(source, batch=None, answer=failure)
            return
        if is_empty:
            yield _Request(source, batch=None, answer=None)

    def _stream(self, source: InputObject) -> IO[bytes]:
        """Send a whole object as one request, and return the answer. This runs in the pool."""
        return self._invoke(self._place(source, None), partial(self._inputs.open, source))

    def _answer(self, source: InputObject, batch: Batch) -> IO[bytes] | None:
        """Return what is written for a batch, or None if it has no record. This runs in the pool."""
        body = self._request_body(batch)
        if source in self._failed or self._has_no_record(batch, body):
            return None
        answer = self._invoke(self._place(source, batch), lambda: nullcontext(body))
        if self._processor is None:
            return answer
        with answer:
            return io.BytesIO(self._processor.output(batch, answer.read()))

    def _invoke(self, place: str, open_body: OpenBody) -> IO[bytes]:
        """Return the model's answer.

        The request is listed in `unanswered`, as `place`, until the model answers, even if with an error.
        """
        self.unanswered[place] = None
        try:
            answer = self._invoker.invoke(open_body)
        except TrainshedError as error:
            got_no_answer = isinstance(error, InvocationFailed) and error.status is None
            if not got_no_answer:
                del self.unanswered[place]
            raise
        del self.unanswered[place]
        return answer

    def _transform(self, source: InputObject, requests: Iterable[_Request]) -> None:
        """Store an object's output, or record why it has none."""
        batch = None  # The one being written, to name in an error.
        try:
            if len(source.output_name.encode(errors="replace")) > name_limit_bytes(self._plan.output):
                raise TrainshedError("Its output's key would be too long.", "Choose a shorter S3OutputPath.")
            with self._transfer.new_outbox_file() as output:
                size = 0
                for request in requests:
                    batch = request.batch
                    size += self._write(request, output)
        except TrainshedError as error:
            self._check_not_stopped()
            self._record_failure(source, batch, error)
            return
        try:
            self._transfer.publish([(self._plan.output.child(source.output_name), output)])
        except OSError as error:
            if is_disk_full(error):
                raise
            raise AttemptFailed(
                f"The output of {source.stored.location} cannot be stored: {error.strerror}."
            ) from None
        self._uploaded.append(UploadedFile(source.output_name, size, output.etag, str(self._plan.output)))

    def _write(self, request: _Request, output: OutboxFile) -> int:
        """Wait for a request's answer and append it. Return the number of bytes written."""
        self._check_not_stopped()
        if time.monotonic() - self._reported_at > _PROGRESS_INTERVAL_S:
            self._reported_at = time.monotonic()
            self._reporter.say(f"{self._progress()} Now at {self._place(request.source, request.batch)}.")
        answer = request.answer.result() if request.answer else None
        if answer is None:
            return 0
        size = 0
        last_block = b""
        with answer:
            while block := answer.read(MB):
                size += output.write(block)
                last_block = block
        if self._settings.assemble_lines and not last_block.endswith(b"\n"):
            size += output.write(b"\n")
        return size

    def _record_failure(self, source: InputObject, batch: Batch | None, error: TrainshedError) -> None:
        """Log why an object failed and at which records, and keep the first failure as the host's ending."""
        self._failed.add(source)
        if isinstance(error, BadRecord):
            batch = Batch(body=b"", first=error.number, record_count=1)
        elif isinstance(error, InvocationFailed) and error.status and batch and batch.record_count > 1:
            # The model answered a batch of several records with an error, so one of them may be at fault.
            batch = self._narrow(source, batch)
        message = f"The transform failed at {self._place(source, batch)}. {error}"
        self._reporter.say(message)
        # SCRIPT_FAILED makes the service look for the cause in the model's log.
        kind = EndingKind.SCRIPT_FAILED if isinstance(error, InvocationFailed) else EndingKind.SETUP_FAILED
        self._first_failure = self._first_failure or Ending(kind=kind, message=message)

    def _narrow(self, source: InputObject, batch: Batch) -> Batch:
        """Return the part of a refused batch that the model stumbles on, or all of it if that is not found."""
        if len(self._failed) > _FAILURES_NARROWED:
            return batch
        self._reporter.say(
            f"Parts of {self._place(source, batch)} are sent again, to find the record that fails."
        )
        try:
            return narrow(batch, self._settings.split, self._is_refused)
        except InvocationFailed:
            return batch

    def _is_refused(self, batch: Batch) -> bool:
        """Return whether the model answers with an error. Raises InvocationFailed if it does not answer."""
        self._check_not_stopped()
        body = self._request_body(batch)
        try:
            if not self._has_no_record(batch, body):
                self._invoker.invoke_once(body).close()
        except InvocationFailed as error:
            if error.status is None:
                raise
            return True
        return False

    def _request_body(self, batch: Batch) -> bytes:
        return self._processor.request_body(batch) if self._processor else batch.body

    def _has_no_record(self, batch: Batch, body: bytes) -> bool:
        """Return whether a batch of text has nothing to send: it is all blank lines, or its request's `body` is empty.

        The blank lines are looked for before InputFilter is applied, since a record that it leaves blank still counts.
        """
        is_text = self._settings.split is SplitType.LINE or self._processor is not None
        return is_text and (not body or batch.body.isspace())

    def _check_not_stopped(self) -> None:
        if self._stopped.is_set():
            raise _Stopped

    @property
    def _streams_objects(self) -> bool:
        """Whether each object is sent as one request in chunks, as MaxPayloadInMB = 0 asks."""
        # With no limit on its size, a MultiRecord request holds all of an object's records.
        is_one_request = self._settings.split is SplitType.NONE or not self._limits.single_record
        return self._limits.max_payload_mb == 0 and is_one_request and self._processor is None

    @property
    def _max_request_bytes(self) -> int:
        return (self._limits.max_payload_mb or MAX_MB_IN_FLIGHT) * MB

    def _place(self, source: InputObject, batch: Batch | None) -> str:
        """Return how a message names a batch: by its records and its object, or only by the object if it is whole."""
        if batch is None or (self._settings.split is SplitType.NONE and batch.first == 1):
            return str(source.stored.location)
        return f"{batch.place} of {source.stored.location}"

    def _announce(self) -> None:
        limits = self._limits
        strategy = "SingleRecord" if limits.single_record else "MultiRecord"
        self._reporter.say(
            f"This instance has {len(self._inputs.own):,} of the {self._inputs.total:,} input objects."
            f" MaxConcurrentTransforms={limits.concurrency}, MaxPayloadInMB={limits.max_payload_mb},"
            f" BatchStrategy={strategy}."
        )
        if self._inputs.total < self._plan.input.shard_count:
            self._reporter.notice(
                "The job has more instances than input objects, so some have no work. An object is never divided."
            )

    def _progress(self) -> str:
        return f"Objects transformed: {len(self._uploaded):,} of {len(self._inputs.own):,}."

    def _ending(self) -> Ending:
        if self._first_failure is None:
            return Ending(kind=EndingKind.SUCCEEDED)
        message = self._first_failure.message
        if len(self._failed) > 1:
            message += f" In all, {len(self._failed):,} objects failed, and the log names each."
        return msgspec.structs.replace(self._first_failure, message=message)

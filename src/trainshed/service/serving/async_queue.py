"""Carries out one endpoint's asynchronous invocations. Each streams its input from S3, and its answer back there.

The queue is a table in the database. An invocation's row is deleted only once its answer is stored, so after a crash
it runs again.
"""

import logging
import time
from contextlib import ExitStack
from functools import partial

from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError
from trainshed.model.inference.endpoints.queued import QueuedInvocation
from trainshed.service.process.tasks import Tasks
from trainshed.service.serving.connection_pool import Body
from trainshed.service.serving.errors import InvalidInvocation, ModelError, Throttled
from trainshed.service.serving.proxy import Invocation, invoke
from trainshed.service.serving.router import Router
from trainshed.service.serving.traffic import Traffic
from trainshed.store.objects.contents import find_object, read_object, write_object
from trainshed.store.objects.object_store import Objects
from trainshed.store.objects.records import StoredObject
from trainshed.store.store import Store

_log = logging.getLogger(__name__)
MAX_QUEUED = 10_000
MAX_INPUT_BYTES = 1 << 30


class AsyncQueue:
    """Sends an endpoint's queued invocations to its replicas, oldest first and a few at a time."""

    def __init__(self, router: Router, store: Store, traffic: Traffic, tasks: Tasks) -> None:
        self._name = router.endpoint.name
        self._router = router
        self._store = store
        self._traffic = traffic
        self._tasks = tasks
        self._running = 0  # How many invocations are being carried out.
        # Rows up to this id have been started. A new queue starts at 0, and so takes up any that a crash left.
        self._last_started_id = 0

    async def add(self, invocation: QueuedInvocation) -> None:
        """Accept an invocation, and return once it is on the disk. Raises Throttled if the queue is full."""
        if self._store.invocations.count(self._name) >= MAX_QUEUED:
            raise Throttled(
                f"The endpoint has {MAX_QUEUED} queued requests, which is its limit.", "Try again."
            )
        self._store.invocations.add(self._name, invocation)
        await self._store.database.durable()
        self.start_due()

    def start_due(self) -> None:
        """Start as many invocations as the endpoint's settings allow."""
        endpoint = self._router.endpoint
        live = endpoint.live
        if live is None or live.asynchronous is None or endpoint.is_deleted:
            return
        replicas = sum(max(variant.count, 1) for variant in live.variants)  # At least 1 for each variant.
        limit = live.asynchronous.concurrency * replicas
        while self._running < limit:
            found = self._store.invocations.next_after(self._name, self._last_started_id)
            if found is None:
                return
            invocation_id, queued = found
            self._last_started_id = invocation_id
            self._running += 1
            self._tasks.spawn(
                partial(self._carry_out, invocation_id, queued), f"asynchronous invocation of {self._name}"
            )

    async def _carry_out(self, invocation_id: int, queued: QueuedInvocation) -> None:
        """Store an invocation's answer or failure, and start the next. `Tasks` repeats this after any other error."""
        try:
            await self._answer(queued)
        except TrainshedError as error:
            await self._store_failure(queued, error)
        self._store.invocations.remove(invocation_id)
        self._running -= 1
        self.start_due()

    async def _answer(self, queued: QueuedInvocation) -> None:
        objects = self._store.objects
        wait_s = queued.expires_at - time.time()
        if wait_s <= 0:
            raise InvalidInvocation("The request expired in the queue.", "RequestTTLSeconds sets that limit.")
        with ExitStack() as holds:
            stored = await _find_input(objects, queued.source) if queued.source else None
            size_bytes = len(queued.body)
            headers = dict(queued.headers)
            if stored:
                # This keeps the object's file, even if the object is deleted or replaced meanwhile.
                holds.enter_context(objects.blobs.hold([stored.blob]))
                size_bytes = stored.size
                headers["Content-Length"] = str(stored.size)  # Many servers cannot read a chunked body.

            def body() -> Body:  # The proxy calls it again if the first replica cannot be reached.
                return read_object(objects, stored) if stored else queued.body

            invocation = Invocation(
                body=body,
                size_bytes=size_bytes,
                headers=headers,
                timeout_s=queued.timeout_s,
                wait_s=wait_s,
                is_queued=True,
            )
            async with invoke(self._router, self._traffic, invocation) as answer:
                if queued.output:
                    await write_object(
                        objects, queued.output, answer.pieces(), answer.response.headers.get("Content-Type")
                    )

    async def _store_failure(self, queued: QueuedInvocation, error: TrainshedError) -> None:
        if queued.failure is None:
            if not isinstance(error, ModelError):  # The replica's log and the metrics tell of those.
                _log.warning("An asynchronous invocation of %s failed: %s", self._name, error)
            return
        text = error.model_message if isinstance(error, ModelError) else str(error)
        try:
            await write_object(self._store.objects, queued.failure, text.encode(), "text/plain")
        except TrainshedError as problem:
            _log.warning("The failure of an invocation of %s was not stored: %s", self._name, problem)


async def _find_input(objects: Objects, location: S3Location) -> StoredObject:
    """Return the object that an invocation names as its input. Raises InvalidInvocation."""
    stored = await find_object(objects, location)
    if stored is None:
        raise InvalidInvocation(f"The input {location} does not exist.")
    if stored.size > MAX_INPUT_BYTES:
        raise InvalidInvocation(f"The input {location} is over the limit of {MAX_INPUT_BYTES} bytes.")
    return stored

"""Data capture: writes a sample of an endpoint's requests and answers to S3, as AWS's JSON lines.

Each sampled invocation becomes a line in memory. A few seconds after the first line, all are written.
"""

import asyncio
import base64
import logging
import random
import time
import uuid
from contextlib import suppress
from typing import NamedTuple

import msgspec

from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError
from trainshed.model.inference.endpoints.records import DataCapture
from trainshed.service.process.tasks import Tasks
from trainshed.store.objects.contents import write_object
from trainshed.store.objects.object_store import Objects

_log = logging.getLogger(__name__)
_WRITE_AFTER_S = 2
_MAX_UNWRITTEN_BYTES = 64 << 20


class Payload(NamedTuple):
    """The body of a request or of an answer."""

    body: bytes
    content_type: str | None


class Capturer:
    """Collects the lines of all endpoints. Each write makes one object for each variant that has lines."""

    def __init__(self, objects: Objects, tasks: Tasks) -> None:
        self._objects = objects
        self._tasks = tasks
        self._lines: dict[S3Location, bytearray] = {}  # By the variant's folder.
        self._unwritten_bytes = 0
        self._dropped = 0  # The invocations left out since the last write, because too much was unwritten.

    def add(
        self, settings: DataCapture, folder: str, request: Payload, answer: Payload, inference_id: str | None
    ) -> None:
        """Capture an invocation if it falls in the sample. `folder` is ENDPOINT/VARIANT."""
        if random.random() * 100 >= settings.percent:
            return
        if self._unwritten_bytes > _MAX_UNWRITTEN_BYTES:
            self._dropped += 1
            return
        if not self._lines:  # Otherwise a write is already due.
            self._tasks.spawn(self._write_soon, "data capture")
        line = _line(settings, request, answer, inference_id)
        self._lines.setdefault(settings.destination.child(folder), bytearray()).extend(line)
        self._unwritten_bytes += len(line)

    async def write(self) -> None:
        """Store what has been collected. What cannot be stored is dropped, and the service's log says so.

        It is also called when the service ends.
        """
        collected = self._lines
        self._lines = {}
        for folder, lines in collected.items():
            name = f"{time.strftime('%Y/%m/%d/%H/%M-%S', time.gmtime())}-{uuid.uuid4()}.jsonl"
            try:
                await write_object(self._objects, folder.child(name), bytes(lines), "application/jsonlines")
            except (TrainshedError, OSError) as error:
                _log.warning("Captured data was not stored in %s: %s", folder, error)
            finally:
                self._unwritten_bytes -= len(lines)
        if self._dropped:
            _log.warning(
                "%d invocations were not captured, since they came too fast to store.", self._dropped
            )
            self._dropped = 0

    async def _write_soon(self) -> None:
        await asyncio.sleep(_WRITE_AFTER_S)
        await self.write()


def _line(settings: DataCapture, request: Payload, answer: Payload, inference_id: str | None) -> bytes:
    captured = {}
    if settings.inputs:
        captured["endpointInput"] = _captured(settings, request, "INPUT")
    if settings.outputs:
        captured["endpointOutput"] = _captured(settings, answer, "OUTPUT")
    metadata = {
        "eventId": str(uuid.uuid4()),
        "inferenceTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    if inference_id:
        metadata["inferenceId"] = inference_id
    return (
        msgspec.json.encode({"captureData": captured, "eventMetadata": metadata, "eventVersion": "0"}) + b"\n"
    )


def _captured(settings: DataCapture, payload: Payload, mode: str) -> dict[str, str | None]:
    """Return a payload as text if the settings name its type as CSV or JSON, and otherwise in Base64."""
    described = {"observedContentType": payload.content_type, "mode": mode}
    media_type = (payload.content_type or "").partition(";")[0].strip()
    for encoding, types in (("CSV", settings.csv_types), ("JSON", settings.json_types)):
        if media_type in types:
            with suppress(UnicodeDecodeError):
                return {**described, "data": payload.body.decode(), "encoding": encoding}
    return {**described, "data": base64.b64encode(payload.body).decode(), "encoding": "BASE64"}

"""What all linked buckets have in common. None of their work blocks the event loop."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from trainshed.model.data.bucket_link import Link
from trainshed.model.errors import TrainshedError
from trainshed.store.objects.records import Details, StoredObject
from trainshed.system.threads import start_thread

T = TypeVar("T")

BLOCK_BYTES = 4 << 20
_READ_AHEAD_BLOCKS = 3
_MAX_THREADS = 32


class Denied(TrainshedError):
    """The link, or the place behind it, does not allow this."""


class Unavailable(TrainshedError):
    """The place behind the link failed, and may work at the next try."""


class Hidden(NamedTuple):
    """Something that a local folder has, and cannot serve."""

    key: str
    reason: str
    is_data: bool  # False for a socket, say, without which nothing is missing.


class Page(NamedTuple):
    """One page of a linked bucket's listing."""

    entries: list[StoredObject | str]  # A text is a folder's name.
    hidden: list[Hidden]


class LinkedBucket(ABC):
    """A bucket whose objects are kept somewhere else than in our store."""

    def __init__(self, name: str, link: Link) -> None:
        self.name = name
        self.link = link
        self._free_threads = asyncio.Semaphore(_MAX_THREADS)
        self._writers: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @abstractmethod
    async def probe(self) -> None:
        """Raise unless the place can be read, and return as soon as that is known."""

    @abstractmethod
    async def find(self, key: str) -> StoredObject | None: ...

    @abstractmethod
    async def browse(self, prefix: str, delimiter: str, *, after: str, limit: int) -> Page:
        """List as `Objects.browse` does. The listed objects have no details."""

    @abstractmethod
    def path(self, stored: StoredObject) -> Path:
        """Return where this machine has the content, if it has it. Never write to it."""

    async def read(self, stored: StoredObject, span: range) -> AsyncGenerator[bytes, None]:
        """Yield an object's bytes. Raise Unavailable if it changes meanwhile, so that versions never mix."""
        ahead: deque[asyncio.Task[bytes]] = deque()
        try:
            for start in range(span.start - span.start % BLOCK_BYTES, span.stop, BLOCK_BYTES):
                piece = range(max(start, span.start), min(start + BLOCK_BYTES, span.stop))
                ahead.append(asyncio.create_task(self._in_thread(self._read_piece, stored, piece)))
                if len(ahead) >= _READ_AHEAD_BLOCKS:
                    yield await ahead.popleft()
            while ahead:
                yield await ahead.popleft()
        finally:
            for task in ahead:
                task.cancel()
            await asyncio.gather(*ahead, return_exceptions=True)

    def write_problem(self) -> str:
        """Return why the bucket cannot be written to, or "" if it can."""
        if self.link.writable:
            return ""
        return (
            f"The bucket {self.name} is a read-only link to {self.link.target}."
            " Write to another bucket, or link it again with --write."
        )

    def require_writable(self) -> None:
        if problem := self.write_problem():
            raise Denied(problem)

    @abstractmethod
    def require_storable(self, key: str, details: Details) -> None:
        """Raise if such an object could not be kept here as it is."""

    async def put(self, key: str, file: Path, details: Details) -> str:
        """Store a file and return its ETag.

        It may be hard-linked into place, so nothing else may rely on it.
        """
        self.require_writable()
        self.require_storable(key, details)
        # In order of arrival, or a slow first try could land on top of a later write.
        async with self._writers.setdefault(key, asyncio.Lock()):
            return await self._put(key, file, details)

    async def delete(self, key: str) -> None:
        self.require_writable()
        async with self._writers.setdefault(key, asyncio.Lock()):
            await self._in_thread(self._delete, key)

    @abstractmethod
    def _read_piece(self, stored: StoredObject, piece: range) -> bytes:
        """Read a piece that lies within one block. This blocks."""

    @abstractmethod
    async def _put(self, key: str, file: Path, details: Details) -> str: ...

    @abstractmethod
    def _delete(self, key: str) -> None:
        """Delete an object, if there is one. This blocks."""

    async def _in_thread(self, function: Callable[..., T], *arguments: object) -> T:
        """Run a blocking call in a daemon thread. A dead server or mount can use up only this bucket's share."""
        loop = asyncio.get_running_loop()

        def release(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._free_threads.release)

        await self._free_threads.acquire()
        try:
            outcome = start_thread(function, *arguments)
        except RuntimeError:
            self._free_threads.release()
            raise
        # The thread counts until it ends, even if its caller is cancelled before that.
        outcome.add_done_callback(release)
        return await asyncio.wrap_future(outcome)

    def _changed(self, stored: StoredObject) -> Unavailable:
        return Unavailable(f"s3://{self.name}/{stored.key} changed while it was read.", "Read it again.")

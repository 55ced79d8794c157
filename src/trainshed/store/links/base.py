"""The base class of linked buckets, whose objects stay in a folder or on another S3 service.

`trainshed bucket link` makes one, and our S3 API then serves it like any other bucket. `folder.py` and `outside.py` are
the two kinds. Each implements a few blocking methods, which this class runs in threads, so that a slow disk or server
never blocks the event loop.
"""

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

BLOCK_BYTES = 4 << 20  # Objects are read, and cached, in blocks of this size.
_READ_AHEAD_BLOCKS = 3
_MAX_THREADS = 32


class Denied(TrainshedError):
    """The link, or the place behind it, does not allow this."""


class Unavailable(TrainshedError):
    """The place behind the link failed, and may work at the next try."""


class Hidden(NamedTuple):
    """An entry of a linked folder that cannot be an object, such as a broken link, and the reason."""

    key: str
    reason: str
    is_data: bool  # Whether it may be data that a job needs, as an unreadable file may and a socket may not.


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
        # A lock for each key that is being written or deleted just now.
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
        """Return the path of the object's content on this machine, which may not exist. Never write to it."""

    async def encryption_headers(self, kms_key_id: str) -> dict[str, str]:
        """Return the headers that have a new object encrypted with a job's KmsKeyId. Only a bucket on AWS has any."""
        return {}

    async def read(self, stored: StoredObject, span: range) -> AsyncGenerator[bytes, None]:
        """Yield the bytes of an object at the offsets in `span`, reading a few blocks ahead.

        Raises Unavailable if the object changes meanwhile, so that two versions are never mixed.
        """
        ahead: deque[asyncio.Task[bytes]] = deque()
        try:
            first_block_start = span.start - span.start % BLOCK_BYTES
            for start in range(first_block_start, span.stop, BLOCK_BYTES):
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
        """Store a file as an object, and return its ETag.

        The file may be hard-linked, so do not change it afterwards.
        """
        self.require_writable()
        self.require_storable(key, details)
        # Writes to one key go in order of arrival, or a slow one could land on top of a later one.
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
        """Run a blocking call in a thread. Each bucket has its own limit, so that a dead server holds up no other."""
        loop = asyncio.get_running_loop()

        def release(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._free_threads.release)

        await self._free_threads.acquire()
        try:
            outcome = start_thread(function, *arguments)
        except RuntimeError:  # The system could not start another thread.
            self._free_threads.release()
            raise
        # The thread counts until it ends, even if its caller is cancelled before that.
        outcome.add_done_callback(release)
        return await asyncio.wrap_future(outcome)

    def _changed(self, stored: StoredObject) -> Unavailable:
        """Return the error that a subclass raises when an object changes while it is being read."""
        return Unavailable(f"s3://{self.name}/{stored.key} changed while it was read.", "Read it again.")

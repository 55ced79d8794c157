"""Keeps on our disk what `outside.py` has read from another S3 service, and drops the least recently used first.

A link is a bucket of ours that stands for a bucket of that service, and each link has a cache of its own.

An object is cached block by block, in a file whose name ends in .partial. Each block is written at its own offset, and
the gaps take no disk space. Once all blocks are there, the file is renamed to a hash of the object's key and ETag, so a
changed object never matches an old file. Only whole files outlast the service, and jobs hard-link them as inputs.
"""

import hashlib
import os
import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from trainshed.store.links.base import BLOCK_BYTES
from trainshed.store.objects.records import StoredObject
from trainshed.system.files import sync_path

_PARTIAL = ".partial"


@dataclass
class _Entry:
    """One object's file in the cache. `blocks` has the numbers of the blocks that a partial file holds."""

    path: Path
    held_bytes: int = 0
    blocks: set[int] = field(default_factory=set)

    def has(self, block: int) -> bool:
        return self.path.suffix != _PARTIAL or block in self.blocks


class ReadCache:
    """One link's cache of objects, which fills block by block. Any thread may use it.

    All methods but `path` may block. A failing disk makes reads slow, and never wrong.
    """

    def __init__(self, folder: Path, limit_bytes: int, target: str) -> None:
        """Make a cache in `folder` that holds up to `limit_bytes`.

        `target` is the linked bucket's address. It is hashed into each file's name, so that the files of an
        earlier link to another address never match.
        """
        self._folder = folder
        self._limit_bytes = limit_bytes
        self._target = target
        self._lock = threading.Lock()  # Guards the fields below. It is never held during a fetch.
        # A lock for each block that is being fetched, by the file's name and the block's number.
        self._fetching: WeakValueDictionary[tuple[str, int], threading.Lock] = WeakValueDictionary()
        self._entries: OrderedDict[str, _Entry] = OrderedDict()  # The least recently used comes first.
        self._is_loaded = False
        self.held_bytes = 0

    def load(self) -> None:
        """Find what an earlier service left in the folder, unless that has been done."""
        with self._lock:
            if self._is_loaded:
                return
            self._is_loaded = True
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                # A job's hard link updates a file's ctime, so that gives roughly the order of use.
                statuses = {path: path.stat() for path in self._folder.iterdir()}
                for path in sorted(statuses, key=lambda path: statuses[path].st_ctime):
                    status = statuses[path]
                    if path.suffix == _PARTIAL:
                        path.unlink()
                    else:
                        self._entries[path.name] = _Entry(path, status.st_size)
                        self.held_bytes += status.st_size
            self._make_room(0)

    def path(self, stored: StoredObject) -> Path:
        """Return the object's file, which exists only while the whole object is here."""
        identity = repr((self._target, stored.key, stored.etag, stored.size))
        return self._folder / hashlib.sha256(identity.encode()).hexdigest()

    def mark_used(self, objects: Iterable[StoredObject]) -> None:
        self.load()
        names = [self.path(stored).name for stored in objects]
        with self._lock:
            for name in names:
                if name in self._entries:
                    self._entries.move_to_end(name)

    def read(self, stored: StoredObject, piece: range, fetch: Callable[[range], bytes]) -> bytes:
        """Return a piece that lies within one block. The block is fetched once, however many ask for it."""
        if stored.size > self._limit_bytes or not stored.etag:
            return fetch(piece)  # It could never fit, or there is no ETag to tell its versions apart.
        self.mark_used([stored])
        name = self.path(stored).name
        block = piece.start // BLOCK_BYTES
        with self._lock:
            fetching = self._fetching.setdefault((name, block), threading.Lock())
        with fetching:
            if (content := self._read_cached(name, block, piece)) is not None:
                return content
            start = block * BLOCK_BYTES
            content = fetch(range(start, min(start + BLOCK_BYTES, stored.size)))
            try:
                self._keep(name, stored.size, block, content)
            except OSError:
                with self._lock:
                    self._drop(name)
            return content[piece.start - start : piece.stop - start]

    def _read_cached(self, name: str, block: int, piece: range) -> bytes | None:
        """Return the piece, or None if it is not cached. A file that cannot be read is dropped."""
        with self._lock:
            entry = self._entries.get(name)
            if entry is None or not entry.has(block):
                return None
            try:
                file = entry.path.open("rb", buffering=0)
            except OSError:
                self._drop(name)
                return None
        with file, suppress(OSError):
            content = os.pread(file.fileno(), len(piece), piece.start)
            if len(content) == len(piece):
                return content
        with self._lock:
            self._drop(name)
        return None

    def _keep(self, name: str, size_bytes: int, block: int, content: bytes) -> None:
        """Write a block into its object's file, and give the file its final name if that completes it."""
        with self._lock:
            if name not in self._entries:
                self._entries[name] = _Entry(self._folder / (secrets.token_hex(16) + _PARTIAL))
                self._entries[name].path.touch(0o644)
            entry = self._entries[name]
            self._entries.move_to_end(name)
            self._make_room(len(content))
            with entry.path.open("r+b") as file:
                file.seek(block * BLOCK_BYTES)
                file.write(content)
            entry.blocks.add(block)
            entry.held_bytes += len(content)
            self.held_bytes += len(content)
            if entry.held_bytes < size_bytes:
                return
        # The final name vouches for the content, also after a power cut.
        sync_path(entry.path)
        with self._lock:
            entry.path = entry.path.rename(self._folder / name)
            entry.blocks.clear()

    def _make_room(self, size_bytes: int) -> None:
        """Drop the least recently used files until this many more bytes fit. The caller holds `_lock`."""
        while self._entries and self.held_bytes + size_bytes > self._limit_bytes:
            self._drop(next(iter(self._entries)))

    def _drop(self, name: str) -> None:
        """Forget an object and remove its file. The caller holds `_lock`."""
        if entry := self._entries.pop(name, None):
            self.held_bytes -= entry.held_bytes
            with suppress(OSError):
                entry.path.unlink()

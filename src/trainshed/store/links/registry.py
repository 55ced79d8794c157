"""Records which buckets are links, and keeps a `LinkedBucket` for each. It is reached as `Objects.links`.

A linked bucket has no objects in our store. It stands for a folder of the user's (`LinkedFolder`), or for a
bucket of another S3 store (`LinkedOutside`). A `Link` is the stored description of that folder or bucket.
"""

import asyncio
import shutil
from pathlib import Path

import msgspec

from trainshed.model.data.bucket_link import FolderLink, Link
from trainshed.store.database import Database
from trainshed.store.links.base import LinkedBucket
from trainshed.store.links.folder import LinkedFolder
from trainshed.store.links.outside import LinkedOutside

_decode_link: msgspec.json.Decoder[Link] = msgspec.json.Decoder(Link)


class Links:
    """The table of linked buckets.

    A linked bucket also has a row in `buckets`. The parts of a multipart upload to it are kept in our own store
    until the upload is completed.
    """

    def __init__(self, database: Database, cache_folder: Path) -> None:
        self._database = database
        self._cache_folder = cache_folder
        rows = database.execute("SELECT bucket, link FROM bucket_links").fetchall()
        self._buckets = {name: self.open(name, _decode_link.decode(link)) for name, link in rows}

    def get(self, name: str) -> LinkedBucket | None:
        return self._buckets.get(name)

    def names(self) -> tuple[str, ...]:
        return tuple(self._buckets)

    def write_problem(self, name: str) -> str:
        """Return the reason if the bucket is a read-only link, and otherwise ""."""
        return self._buckets[name].write_problem() if name in self._buckets else ""

    def open(self, name: str, link: Link) -> LinkedBucket:
        """Return the bucket for a link, without adding it. This does no I/O."""
        if isinstance(link, FolderLink):
            return LinkedFolder(name, link)
        return LinkedOutside(name, link, self._cache_folder / name)

    def add(self, bucket: LinkedBucket) -> None:
        """Record a link. Its bucket must exist, and have no objects of its own."""
        self._database.execute(
            "INSERT OR REPLACE INTO bucket_links (bucket, link) VALUES (?, ?)",
            (bucket.name, msgspec.json.encode(bucket.link).decode()),
        )
        self._buckets[bucket.name] = bucket

    async def remove(self, name: str) -> None:
        """Forget the bucket and its cache. What it was linked to stays as it is."""
        # The link's row in `bucket_links` is deleted with the bucket's row.
        self._database.execute("DELETE FROM buckets WHERE name = ?", (name,))
        del self._buckets[name]
        await asyncio.to_thread(shutil.rmtree, self._cache_folder / name, ignore_errors=True)

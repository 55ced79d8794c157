"""Reads tar archives that users and jobs have made, which may be damaged or made to exhaust our memory.

A tar archive is a series of entries. Each is a header of one block, followed by its content.
"""

import tarfile
from collections.abc import Iterator
from typing import IO, cast

MAX_SOURCE_ENTRIES = 1_000_000  # The most files that the archive of a job's code may have.
_MAX_HEADER_BYTES = 64 << 10
# Where a header has the size of the entry's content, in octal digits, and the entry's type.
_SIZE_FIELD = slice(124, 136)
_TYPE_FIELD = slice(156, 157)
_EXTENDED_HEADERS = b"xgXLK"  # The types of header that describe another entry, and are not counted.


def read_members(tar_stream: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Yield each member with its content, in bounded memory. Raises tarfile.ReadError for a damaged archive.

    By itself, tarfile would load a header of any size, and keep all of them. So the stream may be read only as far as
    the current entry's end, and one header beyond. tarfile reads blocks of `_MAX_HEADER_BYTES`, and the limit is
    checked before each, so a header may be up to one such block larger before it is refused.
    """
    limited = _LimitedReader(tar_stream)
    with tarfile.open(
        fileobj=cast(IO[bytes], limited), mode="r|", bufsize=_MAX_HEADER_BYTES, tarinfo=_StrictMember
    ) as tar:
        # `tar.offset` is where the next header starts. Opening has read the first one, so it is 0 only without entries.
        if not tar.offset:
            return  # On Python 3.10, `tar.next()` would fail.
        while member := tar.next():
            _require_true_size(member, end=tar.offset)
            limited.until = tar.offset + _MAX_HEADER_BYTES
            _forget_headers(tar)
            content = tar.extractfile(member) if member.isfile() else None
            yield member, content


def has_more_entries(tar_stream: IO[bytes], limit: int, *, within_bytes: int) -> bool:
    """Return whether the first `within_bytes` of an archive have over `limit` entries.

    It takes a fraction of tarfile's time. It gives up at anything unusual, so only True is certain.
    """
    count = 0
    position = 0
    while count <= limit:
        header = tar_stream.read(tarfile.BLOCKSIZE)
        try:
            size = int(header[_SIZE_FIELD].rstrip(b"\0"), base=8)
        except ValueError:
            return False
        if header[_TYPE_FIELD] not in _EXTENDED_HEADERS:
            count += 1
        padding = -size % tarfile.BLOCKSIZE  # Content is filled up to a whole block.
        position += tarfile.BLOCKSIZE + size + padding
        if size < 0 or position > within_bytes:
            return False
        if size:
            tar_stream.seek(position)
    return True


def _require_true_size(member: tarfile.TarInfo, end: int) -> None:
    """Raise if an entry's size is negative, or too small for the room that its content takes up to the offset `end`.

    An extended header can give a size that differs from the one by which tarfile finds the next entry. Callers
    limit sizes, so a small one must not hide a huge entry.
    """
    occupied_bytes = end - member.offset_data
    largest_padded_bytes = member.size + tarfile.BLOCKSIZE  # Content is filled up to a whole block.
    if member.size < 0 or occupied_bytes > largest_padded_bytes:
        raise tarfile.ReadError("an entry has a false size")


def _forget_headers(tar: tarfile.TarFile) -> None:
    """Drop the headers that tarfile has kept so far, which would otherwise fill our memory."""
    tar.members = []  # type: ignore[attr-defined]
    # These are the global headers, which then do not apply to later entries. In practice they hold only comments,
    # such as the commit that `git archive` records.
    tar.pax_headers = {}


class _StrictMember(tarfile.TarInfo):
    """Refuses a damaged header. tarfile would take it for the archive's end, and drop the rest in silence."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> "_StrictMember":
        try:
            return super().fromtarfile(tar)
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(str(error)) from None


class _LimitedReader:
    """A stream that refuses to be read once its position is past `until`."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._position = 0
        self.until = _MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        if self._position > self.until:
            raise tarfile.ReadError(f"an entry's header is over {_MAX_HEADER_BYTES >> 10} KiB")
        self._position += size
        return self._stream.read(size)

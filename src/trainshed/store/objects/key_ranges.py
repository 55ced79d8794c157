"""Pages through the keys of objects or uploads in S3's order, which is that of their UTF-8 bytes.

A prefix becomes a range of keys, which SQLite finds in its index. With a delimiter, S3 lists a folder's name in place
of the keys in it, and `walk` jumps over those. So a page costs the same however large the bucket is.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing

# This byte sorts after any byte of UTF-8 text. SQLite compares byte by byte, so a bound need not be valid UTF-8.
_ABOVE_ANY_TEXT = b"\xff"
# The bounds are passed as bytes, which SQLite would sort after all text without the casts.
IN_RANGE = "key >= CAST(? AS TEXT) AND key < CAST(? AS TEXT)"


def bounds(prefix: str, after: str) -> tuple[bytes, bytes]:
    """Return the parameters of IN_RANGE for the keys that have `prefix` and come after `after`."""
    start = prefix.encode()
    # No key sorts between a text and that text with a zero byte after it.
    just_after = after.encode() + b"\0" if after else b""
    return max(start, just_after), start + _ABOVE_ANY_TEXT


def folder_of(key: str, prefix: str, delimiter: str) -> str | None:
    """Return the key up to and with the first delimiter after the prefix, or None if it has none there.

    With the prefix "data/" and the delimiter "/", the folder of "data/train/a.csv" is "data/train/".
    """
    if not delimiter:
        return None
    name, found, _ = key[len(prefix) :].partition(delimiter)
    return prefix + name + delimiter if found else None


def walk(
    select: Callable[[bytes, bytes], sqlite3.Cursor],
    prefix: str,
    delimiter: str,
    after: str,
    *,
    inclusive: bool = False,
) -> Iterator[sqlite3.Row | str]:
    """Yield the rows of the keys after `after`, and the name of each folder in place of its rows.

    `select` takes IN_RANGE's two parameters, and returns the rows in that range, ordered by key. With `inclusive`, the
    rows of the key `after` itself are yielded too.
    """
    low, high = bounds(prefix, after)
    if inclusive:
        low = max(prefix, after).encode()
    while True:
        folder = None
        with closing(select(low, high)) as rows:
            for row in rows:
                folder = folder_of(row["key"], prefix, delimiter)
                if folder is not None:
                    break
                yield row
        if folder is None:
            return
        # If `after` is this folder or a key in it, the listing is already past the folder's name.
        if folder > after:
            yield folder
        low = folder.encode() + _ABOVE_ANY_TEXT  # The next query starts after all the keys in this folder.

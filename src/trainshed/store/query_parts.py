"""Pieces of SQL, and values for it, that the queries of several tables use."""

from collections.abc import Sequence, Sized
from typing import Annotated

import msgspec

NO_LIMIT = -1  # As SQLite reads it after LIMIT.
# The last character of Unicode. A prefix with this after it sorts after all the texts that have the prefix.
LAST_CHARACTER = "\U0010ffff"
# A row's id in a page token. Clients send tokens back, so it has bounds.
RowId = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


def placeholders(values: Sized) -> str:
    """Return a question mark for each value, with commas between them."""
    return ", ".join("?" * len(values))


def sort_order(columns: Sequence[str], *, descending: bool) -> str:
    """Return what follows ORDER BY, to sort by these columns."""
    direction = "DESC" if descending else "ASC"
    return ", ".join(f"{column} {direction}" for column in columns)


def comes_later(columns: Sequence[str], *, descending: bool) -> str:
    """Return SQL that is true of the rows that sort after a position. It has a placeholder for each column."""
    sign = "<" if descending else ">"
    return f"({', '.join(columns)}) {sign} ({placeholders(columns)})"

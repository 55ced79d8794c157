"""Lists the migrations that make each storage format. `Database` applies those that a home lacks when it opens.

A home at format N has had the first N migrations. Each is the files in sql/format-N/, and perhaps a function that
rewrites rows, which is imported only when it is needed. A released migration is never edited.

The SQL files are not parsed. They are cut into statements at each semicolon that ends a line, so they follow two rules:

- Each statement ends with a semicolon that is the last character of its line.
- No other line ends with a semicolon, not even a comment. So a trigger has the last line `BEGIN ...; END;`.
"""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

from trainshed.model.errors import TrainshedError

# A statement of SQL, or a function that rewrites rows.
MigrationStep = str | Callable[[sqlite3.Connection], None]


def _statements(number: int) -> list[MigrationStep]:
    """Return the statements of one format's SQL files, in the order of the files' names."""
    folder = Path(__file__).with_name("sql") / f"format-{number}"
    scripts = [path.read_text(encoding="utf-8") for path in sorted(folder.iterdir()) if path.suffix == ".sql"]
    # sqlite3's `executescript` would need no splitting, but it commits the transaction that a migration runs in.
    return [statement for script in scripts for statement in script.split(";\n") if statement.strip()]


def _rewrite_for_format_2(connection: sqlite3.Connection) -> None:
    from trainshed.store.upgrades import format_2

    format_2.rewrite_rows(connection)


def _rewrite_for_format_3(connection: sqlite3.Connection) -> None:
    from trainshed.store.upgrades import format_3

    format_3.rewrite_rows(connection)


MIGRATIONS: Sequence[Sequence[MigrationStep]] = [
    _statements(1),
    [*_statements(2), _rewrite_for_format_2],
    [*_statements(3), _rewrite_for_format_3],
    _statements(4),
]


def refuse_newer(path: Path, found: int, known: int) -> None:
    """Raise if a database has a later format than this release knows."""
    if found > known:
        raise TrainshedError(
            f"{path} has format {found}, and this trainshed reads formats up to {known}.",
            hint="Upgrade trainshed, or set TRAINSHED_HOME to another folder. Nothing was changed.",
        )

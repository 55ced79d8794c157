"""The upgrade of a home's format loses nothing, whenever it is cut short."""

import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing

import pytest

from promises.stored_home import HOMES
from trainshed.model.errors import TrainshedError
from trainshed.store.database import Database
from trainshed.store.schema import MIGRATIONS
from trainshed.store.soundness import require_sound_database
from trainshed.system.home import Home

FAMILY = [
    "CREATE TABLE parents (id INTEGER PRIMARY KEY)",
    "CREATE TABLE children (parent INTEGER REFERENCES parents ON DELETE CASCADE)",
    "INSERT INTO parents VALUES (1), (2)",
    "INSERT INTO children VALUES (1), (2)",
]
# For each N from 1 on, a child upgrades its own copy of a database, and dies at its Nth statement.
KILLED_AT_EACH_STATEMENT = """
import itertools, os, shutil, signal, sqlite3, sys
from pathlib import Path
from trainshed.store.database import Database

original, folder, stride = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
connect = sqlite3.connect

def upgrade(path, fatal):
    numbers = itertools.count(1)

    def trace(statement):
        if next(numbers) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect_and_trace(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA cache_size = 1")  # So that uncommitted pages reach the files.
        connection.set_trace_callback(trace)
        return connection

    sqlite3.connect = connect_and_trace
    Database(path).close()

for fatal in itertools.count(1, stride):
    (folder / str(fatal)).mkdir()
    path = Path(shutil.copy(original, folder / str(fatal)))
    if os.fork() == 0:
        upgrade(path, fatal)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.wait()[1])
    if code != -signal.SIGKILL:
        sys.exit(code)
"""


def rebuild_parents(condition):
    return [
        "CREATE TABLE new_parents (id INTEGER PRIMARY KEY, name TEXT)",
        f"INSERT INTO new_parents (id) SELECT id FROM parents WHERE {condition}",
        "DROP TABLE parents",
        "ALTER TABLE new_parents RENAME TO parents",
    ]


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0], list(connection.iterdump())


@pytest.fixture
def format_1(tmp_path):
    """The database of the stored home of format 1."""
    with tarfile.open(HOMES / "format-1.tar.gz") as archive:
        (tmp_path / "state.db").write_bytes(archive.extractfile("./home/state.db").read())
    return tmp_path / "state.db"


def test_rebuilding_a_table_keeps_its_childrens_rows_and_their_constraint(tmp_path):
    Database(tmp_path / "state.db", [FAMILY]).close()

    with closing(Database(tmp_path / "state.db", [FAMILY, rebuild_parents("1")])) as database:
        assert [row[0] for row in database.execute("SELECT parent FROM children")] == [1, 2]
        database.execute("DELETE FROM parents WHERE id = 1")
        assert [row[0] for row in database.execute("SELECT parent FROM children")] == [2]


def test_a_migration_that_would_orphan_rows_changes_nothing(tmp_path):
    Database(tmp_path / "state.db", [FAMILY]).close()
    before = dump(tmp_path / "state.db")

    with pytest.raises(TrainshedError, match="rows of children would have lost their parents"):
        Database(tmp_path / "state.db", [FAMILY, rebuild_parents("id = 1")])

    assert dump(tmp_path / "state.db") == before


def test_the_database_is_copied_before_the_first_step(format_1):
    before, copy, seen = dump(format_1), format_1.with_name("state.db.format-1"), []

    Database(format_1, [MIGRATIONS[0], [lambda connection: seen.append(dump(copy)), *MIGRATIONS[1]]]).close()

    assert seen == [before]
    assert copy.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("stride", [9, pytest.param(1, marks=pytest.mark.full)])
def test_an_upgrade_that_is_killed_at_any_statement_is_whole_at_the_next_start(format_1, tmp_path, stride):
    (tmp_path / "kills").mkdir()
    script = [sys.executable, "-c", KILLED_AT_EACH_STATEMENT, format_1, tmp_path / "kills", str(stride)]
    subprocess.run(script, check=True)
    before = dump(format_1)
    Database(format_1).close()
    after = dump(format_1)

    homes = [Home(folder) for folder in (tmp_path / "kills").iterdir()]
    assert len(homes) > 40 / stride
    for home in homes:
        require_sound_database(home, at_rest=True)
        assert dump(home.database) in (before, after)
        Database(home.database).close()
        assert dump(home.database) == after
        assert dump(home.root / "state.db.format-1") == before

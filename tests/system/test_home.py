"""A home that cannot be served is refused as it is, with the cause and the way out."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from support.components import program
from support.homes import contents, trainshed
from support.shed import Shed
from trainshed.system.home import MAX_PATH_BYTES, Home, take_lock

# NFS turns flock into a lock on the file's bytes, which needs a descriptor of the matching kind.
NFS_LOCK_RULE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

int flock(int descriptor, int operation) {
    int mode = fcntl(descriptor, F_GETFL) & O_ACCMODE;
    if (((operation & LOCK_SH) && mode == O_WRONLY) || ((operation & LOCK_EX) && mode == O_RDONLY)) {
        errno = EBADF;
        return -1;
    }
    return ((int (*)(int, int))dlsym(RTLD_NEXT, "flock"))(descriptor, operation);
}
"""


def overwrite_a_table(database):
    with closing(sqlite3.connect(database)) as connection:
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'objects'").fetchone()
        (page_bytes,) = connection.execute("PRAGMA page_size").fetchone()
    with database.open("r+b") as file:
        file.seek((page - 1) * page_bytes)
        file.write(b"\xff" * page_bytes)


def replace_by_a_strangers(database):
    database.unlink()
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("CREATE TABLE notes (text)")


DAMAGES = {
    "missing": lambda database: database.unlink(),
    "empty": lambda database: database.write_bytes(b""),
    "cut": lambda database: os.truncate(database, 10_000),
    "text": lambda database: database.write_text("not a database\n" * 100),
    "one table": overwrite_a_table,
    "a stranger's": replace_by_a_strangers,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_home_without_a_sound_database_is_refused_untouched(home, damage):
    DAMAGES[damage](home / "state.db")
    before = contents(home)

    for command in ("gc", "serve"):
        said = trainshed(home, command, code=2).stderr
        assert f"{home}/state.db" in said
        assert "trainshed restore" in said
    assert contents(home) == before


def test_objects_alone_mark_a_home_as_used(home):
    for name in ("state.db", "credentials.json"):
        (home / name).unlink()

    assert "state.db is missing" in trainshed(home, "ls", code=2).stderr


@pytest.mark.parametrize(
    ("name", "cause"),
    [("/".join(["x" * 200] * 3), f"the limit is {MAX_PATH_BYTES}"), ("caf\udce9", "not UTF-8")],
)
def test_a_path_that_cannot_be_a_home_is_refused_before_it_is_made(tmp_path, name, cause):
    assert cause in trainshed(tmp_path / name, "ls", code=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_job_runs_in_a_home_with_the_longest_and_oddest_path(tmp_path):
    start = tmp_path / "é ?#%20,:" / ("x" * 200)
    start.mkdir(parents=True)
    shed = Shed(start / ("y" * (MAX_PATH_BYTES - len(os.fsencode(start)) - 1)))
    try:
        shed.run("print('ran')")
        trainshed(shed.home, "backup", tmp_path / "backup")
    finally:
        shed.close()


def test_a_job_runs_under_the_lock_rule_of_nfs(tmp_path, elsewhere):
    library = tmp_path / "nfs.so"
    compiler = [program("cc"), "-shared", "-fPIC", "-x", "c", "-", "-o", library, "-ldl"]
    subprocess.run(compiler, input=NFS_LOCK_RULE, text=True, check=True)
    nfs = {"LD_PRELOAD": str(library)}
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "train.py").write_text("print('ran on NFS')")

    assert "ran on NFS" in trainshed(elsewhere, "train", tmp_path / "code" / "train.py", env=nfs).stdout
    trainshed(elsewhere, "backup", tmp_path / "backup", env=nfs)
    trainshed(elsewhere, "purge", "--yes", env=nfs)
    trainshed(elsewhere, "restore", tmp_path / "backup", env=nfs)


def test_a_second_machine_is_told_where_the_service_runs(home, tmp_path):
    origin = json.loads((home / "origin.json").read_text())
    (home / "origin.json").write_text(json.dumps({**origin, "host_name": "gpu-7", "boot_id": "another"}))
    with Home(home).open_lock(home / "service.lock") as lock:
        assert take_lock(lock)
        before = contents(home)

        for command in (["ls"], ["status"], ["backup", tmp_path / "backup"], ["purge", "--yes"]):
            assert "runs on gpu-7" in trainshed(home, *command, code=2).stderr
        assert contents(home) == before

    assert "trained" in trainshed(home, "ls").stdout

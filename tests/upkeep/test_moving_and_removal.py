import os
import subprocess

import psutil
import pytest

from support.homes import SAVES_A_MODEL, trainshed
from support.shed import TRAINSHED, Shed
from support.waiting import wait_until
from trainshed.model.errors import TrainshedError
from trainshed.system.home import Home


def test_a_moved_home_works_and_old_clients_make_no_new_one(home, elsewhere):
    shed = Shed(home)
    shed.run("print('fills the cache')")
    shed.connection.home = Home(home)
    restart = shed.connection.start_command()
    shed.close()
    home.rename(elsewhere)

    with pytest.raises(TrainshedError, match="moved or removed"):
        shed.status()
    assert "moved or removed" in subprocess.run(restart, capture_output=True, text=True).stderr
    assert not home.exists()

    moved = Shed(elsewhere)
    assert moved.artifact(moved.run(SAVES_A_MODEL)) == moved.artifact("trained")
    programs = [path for path in elsewhere.glob("cache/tools/**/*") if path.is_file() and path.suffix == ""]
    assert programs
    assert not [path for path in programs if os.fsencode(home) in path.read_bytes()]


@pytest.mark.full
def test_a_service_whose_home_was_moved_under_it_is_replaced(home, elsewhere):
    Shed(home)
    home.rename(elsewhere)

    assert "trained" in trainshed(elsewhere, "ls").stdout

    assert str(elsewhere) in trainshed(elsewhere, "status").stdout
    assert not (home / "state.db").exists()


def test_purge_ends_the_jobs_and_leaves_nothing(home):
    shed = Shed(home)
    name = shed.hold()
    locked = home / "cache" / "layers" / "work"
    (locked / "inner").mkdir(parents=True)
    locked.chmod(0)
    assert "Nothing was deleted" in trainshed(home, "purge", code=2).stderr
    assert shed.processes(name)

    subprocess.run([TRAINSHED, "purge"], env=shed.env, input=b"y\n", check=True)

    wait_until(lambda: not shed.processes(name))
    assert not home.exists()


def test_nothing_that_writes_to_the_home_outlasts_a_shutdown_right_after_the_start(tmp_path):
    shed = Shed(tmp_path / "new")
    helpers = psutil.Process(shed.status()["pid"]).children()

    shed.close()

    assert helpers
    assert not [helper for helper in helpers if helper.is_running()]


def test_purge_spares_what_is_not_trainsheds(home, tmp_path):
    (home / "thesis.tex").write_text("mine")
    (tmp_path / "project" / "logs").mkdir(parents=True)

    assert "thesis.tex" in trainshed(home, "purge", "--yes").stderr
    assert "no home" in trainshed(tmp_path / "project", "purge", "--yes").stdout

    assert [path.name for path in home.iterdir()] == ["thesis.tex"]
    assert (tmp_path / "project" / "logs").exists()


def test_damaged_flags_stop_a_purge_and_are_named(home):
    (home / "serving.json").write_text("")

    assert "serving.json" in trainshed(home, "purge", "--yes", code=2).stderr

    assert (home / "state.db").exists()
    (home / "serving.json").unlink()

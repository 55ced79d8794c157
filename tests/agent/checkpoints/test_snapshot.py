"""A snapshot keeps its state of a folder, whatever a real process does to the files before they are copied."""

import signal
import subprocess
import sys
import threading

import psutil
import pytest

from support.waiting import wait_until
from trainshed.agent.checkpoints import snapshot as snapshot_module
from trainshed.agent.checkpoints import writers
from trainshed.agent.checkpoints.listing import list_folder
from trainshed.agent.checkpoints.observer import Observer
from trainshed.agent.checkpoints.snapshot import FolderChanged, Snapshot
from trainshed.agent.monitor import freezing


@pytest.fixture(autouse=True)
def hear_of_leases():
    before = signal.signal(signal.SIGIO, lambda *_: None)
    yield
    signal.signal(signal.SIGIO, before)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "model").write_text("old")
    return (tmp_path / "folder").resolve()


@pytest.fixture
def no_leases(monkeypatch):
    monkeypatch.setattr(writers, "take_lease", lambda descriptor: False)


def observer(folder, processes):
    return Observer(folder, lambda: list_folder(folder, 1024, print), processes)


def copy_after(folder, code, monkeypatch):
    """Return the copy of `model` from a snapshot whose copying takes as long as `code` runs."""
    jobs, job_has_ended, copy_file = [], threading.Event(), snapshot_module.copy_file
    monkeypatch.setattr(
        snapshot_module, "copy_file", lambda *paths: (job_has_ended.wait(), copy_file(*paths))
    )
    snapshot = Snapshot(folder, observer(folder, list).look({}), folder.with_name("copies"), lambda: jobs)
    try:
        snapshot.pin(["model"])
        snapshot.start()
        jobs.append(psutil.Popen([sys.executable, "-c", code], cwd=folder))
        assert jobs[0].wait(30) == 0  # The kernel itself would hold it for 45 s.
        job_has_ended.set()
        snapshot.wait()
        return snapshot.copies["model"].read_text()
    finally:
        job_has_ended.set()
        snapshot.close()


@pytest.mark.parametrize(
    ("code", "after"),
    [
        ("open('model', 'w').write('newer')", "newer"),
        ("import os; open(os.path.abspath('model'), 'w+').write('n')", "n"),
        ("open('model', 'a').write('er')", "older"),
        ("import os; open('next', 'w').write('new'); os.replace('next', 'model')", "new"),
    ],
)
def test_the_job_and_the_snapshot_each_get_their_own_content(folder, monkeypatch, code, after):
    monkeypatch.setattr(snapshot_module, "_MAX_WAIT_S", 20)  # For a loaded machine.

    assert copy_after(folder, code, monkeypatch) == "old"
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("model", after)]


def test_a_change_within_a_file_drops_the_snapshot_and_lets_the_job_go_on(folder, monkeypatch):
    with pytest.raises(FolderChanged):
        copy_after(folder, "open('model', 'r+').write('O')", monkeypatch)

    assert (folder / "model").read_text() == "Old"


@pytest.mark.usefixtures("no_leases")
def test_without_leases_a_deleted_file_is_kept(folder, monkeypatch):
    assert copy_after(folder, "import os; os.remove('model')", monkeypatch) == "old"


@pytest.mark.usefixtures("no_leases")
def test_without_leases_a_rewritten_file_drops_the_snapshot(folder, monkeypatch):
    with pytest.raises(FolderChanged):
        copy_after(folder, "open('model', 'w').write('new')", monkeypatch)


@pytest.mark.usefixtures("no_leases")
def test_without_leases_open_files_are_found_among_the_jobs_descriptors(folder):
    watcher = observer(folder, lambda: [psutil.Process()])

    with (folder / "log").open("a"), (folder / "half").open("w"), (folder / "model").open():
        look = watcher.look({})

    assert (look.closed, look.logs, look.saving) == ({"model"}, {"log"}, {"half"})


def test_a_slow_rank_holds_a_save_back_and_a_log_does_not(folder):
    watcher = observer(folder, lambda: [psutil.Process()])
    stored = watcher.last.listing

    with (folder / "log").open("w"):
        watcher.look(stored)
        with (folder / "slow").open("w"):
            with (folder / "quick").open("w"):
                watcher.look(stored)
            during = watcher.look(stored)
        after = watcher.look(stored)

    assert (during.saving, during.left_open) == ({"slow"}, {"log"})
    assert (after.saving, after.closed) == (set(), {"quick", "slow"})


def test_a_freeze_ends_by_itself():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat:
        process = psutil.Process(cat.pid)
        with freezing.frozen(lambda: [process]) as freeze:
            with freeze.lock:
                wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
            wait_until(lambda: process.status() != psutil.STATUS_STOPPED)

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from support import processing
from support.homes import COUNTS_ITS_RUNS, contents, file_of, trainshed
from support.shed import BUCKET, Shed, endings
from support.waiting import wait_until
from trainshed.system.home import Home
from trainshed.upkeep import backup as backing_up
from trainshed.upkeep.backup import back_up
from trainshed.upkeep.check import check
from trainshed.upkeep.restore import restore

# Dies just before its Nth change to a name in the file system.
KILLED_MIDWAY = """
import os, signal, sys
from pathlib import Path
from trainshed.system.home import Home
from trainshed.upkeep.backup import back_up
from trainshed.upkeep.restore import restore

work, home, folder, changes_left = globals()[sys.argv[1]], *sys.argv[2:4], int(sys.argv[4])

def count(event, arguments):
    global changes_left
    if event in ("os.rename", "os.link", "os.remove", "os.rmdir"):
        changes_left -= 1
        if changes_left == 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
work(Home(Path(home)), Path(folder))
"""


def is_killed_midway(work, home, folder, changes):
    done = subprocess.run([sys.executable, "-c", KILLED_MIDWAY, work, home, folder, str(changes)])
    assert done.returncode in (0, -signal.SIGKILL)
    return done.returncode != 0


def objects_in(home):
    """Return each object's content, by key."""
    with closing(sqlite3.connect(home / "state.db")) as connection:
        rows = connection.execute("SELECT key, blob FROM objects").fetchall()
    return {key: (home / "objects" / blob[:2] / blob).read_bytes() for key, blob in rows}


def delete_and_wait_for_removal(shed, key):
    file = file_of(shed.home, shed.get(key))
    shed.connection.request("s3", "DELETE", f"/{BUCKET}/{key}")
    shed.connection.call_api("POST", "/_trainshed/gc", body={})
    wait_until(lambda: not file.exists())


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backup"


def test_a_backup_taken_while_jobs_run_restores_elsewhere_and_runs_nothing_unseen(home, elsewhere, folder):
    shed = Shed(home, "retry_backoff_s = 0")
    shed.hold(COUNTS_ITS_RUNS, name="once")
    shed.hold(COUNTS_ITS_RUNS, name="retried", RetryStrategy={"MaximumRetryAttempts": 1})
    (home / "a-later-kind-of-file").write_text("kept")
    trainshed(home, "backup", folder)
    log = shed.log("trained")
    trainshed(home, "purge", "--yes")
    # As if the backup had come before the first news from the agents.
    with closing(sqlite3.connect(folder / "snapshot-1" / "state.db")) as connection, connection:
        connection.execute("DELETE FROM spool_cursors")

    assert "lost hosts: once, retried" in trainshed(elsewhere, "restore", folder).stdout

    restored = Shed(elsewhere, config=None)
    restored.release("retried")
    assert endings(restored.wait("once")) == ["host_lost"]
    assert endings(restored.wait("retried")) == ["host_lost", "succeeded"]
    assert (elsewhere / "cache" / "jobs" / "runs").read_text() == "."
    assert (restored.artifact("trained"), restored.log("trained")) == ({"weights": b"good"}, log)
    assert restored.connection.secret == shed.connection.secret
    assert (elsewhere / "a-later-kind-of-file").read_text() == "kept"
    assert {path.stat().st_mode & 0o077 for path in (folder, elsewhere, elsewhere / "credentials.json")} == {
        0
    }


def test_a_later_backup_has_the_parts_that_an_open_upload_gained(home, elsewhere, folder):
    s3, bodies = Shed(home).client("s3"), [os.urandom(5 << 20) for _ in range(2)]
    upload = {"Bucket": BUCKET, "Key": "parts"}
    upload["UploadId"] = s3.create_multipart_upload(**upload)["UploadId"]
    parts = []
    for number in (2, 1):  # The second backup finds the parts' file no longer than the first did.
        etag = s3.upload_part(**upload, PartNumber=number, Body=bodies[number - 1])["ETag"]
        parts.insert(0, {"PartNumber": number, "ETag": etag})
        back_up(Home(home), folder)
    assert check(Home(home)).mismatches == []

    restore(Home(elsewhere), folder)

    s3 = Shed(elsewhere, config=None).client("s3")
    s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
    assert s3.get_object(Bucket=BUCKET, Key="parts")["Body"].read() == b"".join(bodies)


def test_a_later_backup_copies_only_what_is_new_and_linked_files_once(home, elsewhere, folder):
    shed, big = Shed(home), os.urandom(1 << 20)
    shed.put("big", big)
    assert back_up(Home(home), folder).copied_bytes > len(big)
    for key in ("twin", "triplet"):
        shed.client("s3").copy_object(Bucket=BUCKET, Key=key, CopySource=f"{BUCKET}/big")
    delete_and_wait_for_removal(shed, "rows")

    assert back_up(Home(home), folder).copied_bytes == 0

    assert restore(Home(elsewhere), folder).copied_bytes < 2 * len(big)
    assert objects_in(elsewhere) == objects_in(home)
    assert len(list(folder.glob("objects/*/*"))) == len(objects_in(home))
    assert [path.name for path in folder.glob("snapshot-*")] == ["snapshot-2"]


@pytest.mark.parametrize(
    ("step", "is_in_backup"), [("copy_database", True), ("garbage_files", True), ("no links", False)]
)
def test_an_object_that_is_deleted_during_a_backup_is_whole_or_absent(
    home, elsewhere, folder, monkeypatch, step, is_in_backup
):
    shed = Shed(home)
    if step == "no links":
        step = "copy_database"
        monkeypatch.setattr(os, "link", refuse_to_link)
    original = getattr(backing_up, step)

    def delete_first(*arguments):
        monkeypatch.setattr(backing_up, step, original)
        delete_and_wait_for_removal(shed, "rows")
        return original(*arguments)

    monkeypatch.setattr(backing_up, step, delete_first)

    assert back_up(Home(home), folder).problems == []

    assert restore(Home(elsewhere), folder).problems == []
    assert objects_in(elsewhere).get("rows") == (b"1,2,3" if is_in_backup else None)
    assert not (home / "backing-up").exists()


def refuse_to_link(*arguments, **options):
    raise PermissionError


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.full)])
def test_a_killed_backup_leaves_the_earlier_one_or_the_new_one(home, tmp_path, folder, stride):
    back_up(Home(home), folder)
    earlier = objects_in(home)
    shed = Shed(home)
    shed.put("rows", "4,5,6")
    shed.close()
    later, seen = objects_in(home), []

    for changes in range(1, 1000, stride):
        copy, restored = shutil.copytree(folder, tmp_path / f"backup-{changes}"), tmp_path / f"home-{changes}"
        was_killed = is_killed_midway("back_up", home, copy, changes)
        assert restore(Home(restored), copy).problems == []
        seen.append([earlier, later].index(objects_in(restored)))
        assert back_up(Home(home), copy).problems == []
        if not was_killed:
            break

    assert (seen[0], seen[-1], seen) == (0, 1, sorted(seen))


def test_a_killed_restore_is_refused_until_it_is_run_again(home, elsewhere, folder):
    back_up(Home(home), folder)
    assert is_killed_midway("restore", elsewhere, folder, 6)

    assert "has not finished" in trainshed(elsewhere, "ls", code=2).stderr
    trainshed(elsewhere, "restore", folder)

    assert objects_in(elsewhere) == objects_in(home)


def test_the_model_of_a_failed_upload_is_backed_up(home, elsewhere, folder):
    shed = Shed(home)
    shed.hold("import gate; open('/opt/ml/model/weights', 'w').write('only copy'); gate.wait()", name="lost")
    shed.inject("lost", "lose-host")
    shed.wait("lost")

    back_up(Home(home), folder)
    restore(Home(elsewhere), folder)

    assert [path.read_text() for path in elsewhere.glob("jobs/*/*/ml/model/weights")] == ["only copy"]


def test_a_lost_processing_jobs_outputs_are_backed_up_and_its_inputs_are_not(home, elsewhere, folder):
    shed = Shed(home)
    outputs = [processing.s3_output("out", f"s3://{BUCKET}/out")]
    name = processing.submit(shed, "printf 1 > out/rows; echo saved; exec sleep 600", outputs=outputs)
    wait_until(lambda: "saved" in shed.printed(name))
    shed.inject(name, "lose-host")
    shed.wait(name)
    assert list(home.glob("jobs/*/*/ml/processing/input/code/script"))

    back_up(Home(home), folder)
    restore(Home(elsewhere), folder)

    (restored,) = elsewhere.glob("jobs/*/*/ml/processing")
    assert processing.texts(restored) == {"out/rows": "1"}


def test_what_the_home_has_lost_stays_in_the_backup_and_is_reported_otherwise(
    home, elsewhere, folder, tmp_path
):
    back_up(Home(home), folder)
    file_of(home, b"1,2,3").unlink()
    shutil.rmtree(home / "logs")

    trainshed(home, "backup", folder)
    restore(Home(elsewhere), folder)

    assert check(Home(elsewhere)).mismatches == []
    said = trainshed(home, "backup", tmp_path / "first", code=1).stderr
    assert f"s3://{BUCKET}/rows has lost its file" in said
    assert "the log trained/algo-1" in said


def test_nothing_is_overwritten_by_mistake(home, elsewhere, folder, tmp_path):
    assert json.loads(trainshed(home, "backup", folder, "--json").stdout)["problems"] == []
    before = contents(folder)

    assert "not an empty home" in trainshed(home, "restore", folder, code=2).stderr
    assert "not a backup" in trainshed(elsewhere, "restore", home, code=2).stderr
    assert "neither empty nor a backup" in trainshed(home, "backup", tmp_path, code=2).stderr
    assert "inside the home" in trainshed(home, "backup", home / "copy", code=2).stderr
    assert "holds nothing" in trainshed(elsewhere, "backup", folder, code=2).stderr
    trainshed(elsewhere, "ls")
    assert "another home" in trainshed(elsewhere, "backup", folder, code=2).stderr
    os.truncate(home / "state.db", 10_000)
    assert "damaged" in trainshed(home, "backup", folder, code=2).stderr

    assert contents(folder) == before


SAVES_WITHOUT_END = """
import itertools, os, shutil, time
os.chdir("/opt/ml/checkpoints")
if os.environ["TRAINING_JOB_NAME"] == "reader":
    steps = [name for name in os.listdir() if name.startswith("step-")]
    assert steps and all(len(os.listdir(step)) == 30 for step in steps), os.popen("ls -R").read()
    raise SystemExit
for step in itertools.count(1):
    os.mkdir("new")
    for shard in range(30):
        with open(f"new/{shard}", "w") as file:
            file.write(str(step))
    os.rename("new", f"step-{step}")
    if step > 1:
        os.rename(f"step-{step - 1}", "old")
        shutil.rmtree("old")
    time.sleep(0.2)
"""


def test_a_backup_has_the_files_that_were_there_at_the_databases_moment(home, folder, monkeypatch):
    queue, original = home / "checkpoints" / "queue", backing_up.read_transaction
    queue.mkdir(parents=True)
    (queue / "1").touch()

    def move_the_queue_on_first(*arguments):
        monkeypatch.setattr(backing_up, "read_transaction", original)
        (queue / "1").rename(queue / "2")
        return original(*arguments)

    monkeypatch.setattr(backing_up, "read_transaction", move_the_queue_on_first)
    back_up(Home(home), folder)

    assert os.listdir(folder / "snapshot-1" / "checkpoints" / "queue") == ["2"]


@pytest.mark.full
def test_each_backup_of_a_job_that_keeps_saving_has_a_whole_checkpoint(home, elsewhere, folder):
    shed, saving = Shed(home, "checkpoint_interval_s = 0.05"), {"S3Uri": f"s3://{BUCKET}/saves"}
    shed.submit(SAVES_WITHOUT_END, CheckpointConfig=saving)
    wait_until(lambda: any(key.startswith("step-") for key in shed.keys("saves/")))

    for _ in range(3):
        assert back_up(Home(home), folder).problems == []
        restore(Home(elsewhere), folder)
        Shed(elsewhere, config=None).run(SAVES_WITHOUT_END, name="reader", CheckpointConfig=saving)
        trainshed(elsewhere, "purge", "--yes")
        assert not elsewhere.exists()

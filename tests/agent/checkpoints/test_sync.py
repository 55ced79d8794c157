"""Checkpoints are restored, synced while the job runs, and never replaced by half a file."""

import os
import shutil
from pathlib import Path

import pytest

from support.shed import BUCKET, channel, unique
from support.waiting import wait_until

GOOD = b"good" * 1000


@pytest.fixture
def prefix(shed):
    prefix = f"{unique()}/"
    shed.put(f"{prefix}state", GOOD)
    return prefix


def config(prefix, **fields):
    return {"CheckpointConfig": {"S3Uri": f"s3://{BUCKET}/{prefix.rstrip('/')}", **fields}}


def stored(shed, prefix):
    return {key: shed.get(prefix + key) for key in shed.keys(prefix)}


@pytest.mark.parametrize(
    "path", ["/opt/ml/checkpoints", "/opt/ml/own", "/tmp/own", "/state", "/var/lib/own/x"]
)
def test_checkpoints_are_restored_and_synced_while_the_job_runs(shed, prefix, path):
    shed.put(f"{prefix.rstrip('/')}-other/x", "not ours")
    script = f"""
        import gate, os
        print(os.listdir("{path}"), len(open("{path}/state").read()))
        os.mkdir("{path}/sub")
        os.remove("{path}/state")
        open("{path}/sub/next", "w").write("next")
        gate.wait()
    """

    name = shed.hold(script, **config(prefix, LocalPath=path))

    wait_until(lambda: shed.keys(prefix) == ["sub/next"])
    assert shed.printed(name)[0] == "['state'] 4000"
    shed.release(name)


def test_the_last_write_is_synced_even_when_the_job_fails(new_shed):
    shed = new_shed("checkpoint_interval_s = 3600")

    shed.failure("open('/opt/ml/checkpoints/last', 'w').write('x'); raise SystemExit(1)", **config("c"))

    assert shed.get("c/last") == b"x"


def test_only_what_changed_is_uploaded(shed, prefix):
    def listed():
        return shed.connection.call_api(
            "GET", "/_trainshed/objects", {"bucket": BUCKET, "prefix": f"{prefix}state"}
        )

    before = listed()
    shed.run("open('/opt/ml/checkpoints/other', 'w').write('x')", **config(prefix))

    assert listed() == before
    assert shed.keys(prefix) == ["other", "state"]


@pytest.mark.parametrize(
    ("fault", "file", "size"),
    [("interrupt", "state", 10), ("lose-host", "model.txt", 8000), ("stop", "state", 8000)],
)
def test_a_save_that_is_cut_short_is_left_out_whole(shed, prefix, fault, file, size):
    shed.put(f"{prefix}model.txt", GOOD)
    script = f"""
        import gate
        half = open("/opt/ml/checkpoints/{file}", "wb", buffering=0)
        half.write(b"h" * {size})
        open("/opt/ml/checkpoints/marker", "w").close()
        gate.wait()
    """
    name = shed.hold(script, **config(prefix))

    shed.stop(name) if fault == "stop" else shed.inject(name, fault)

    wait_until(lambda: shed.show(name)["Trainshed"]["attempts"][0]["ending"])
    if fault == "interrupt":
        shed.stop(name)
    assert stored(shed, prefix) == {"state": GOOD, "model.txt": GOOD}
    assert f"{file} was still being written" in shed.log(name)


def test_a_crash_in_the_middle_of_a_write_keeps_the_good_copy(shed, prefix):
    script = """
        import os
        half = open("/opt/ml/checkpoints/state", "wb", buffering=0)
        half.write(b"h" * 9000)
        os.kill(os.getpid(), 9)
    """

    shed.failure(script, **config(prefix))

    assert shed.get(f"{prefix}state") == GOOD


def test_a_handlers_save_is_stored_beside_a_log_that_stays_open(shed, prefix):
    script = """
        import gate, os, signal
        os.chdir("/opt/ml/checkpoints")
        appended, written = open("appended", "a", buffering=1), open("written", "w", buffering=1)
        print("a", file=appended), print("w", file=written)

        def save(*_):
            open("state", "w").write("saved")
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGTERM)

        signal.signal(signal.SIGTERM, save)
        gate.wait()
    """
    name = shed.hold(script, **config(prefix))

    shed.stop(name)

    shed.wait(name)
    assert stored(shed, prefix) == {"state": b"saved", "appended": b"a\n", "written": b"w\n"}
    after = shed.run("import os; print(sorted(os.listdir('/opt/ml/checkpoints')))", **config(prefix))
    assert shed.printed(after) == ["['appended', 'state']"]
    assert "Not restored, since the job never closed it: written." in shed.log(after)


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_database_that_is_open_and_busy_comes_back_whole(shed, prefix, journal):
    script = f"""
        import os, sqlite3, time
        is_retry = os.path.exists(path := "/opt/ml/checkpoints/study.db")
        database = sqlite3.connect(path)
        if is_retry:
            (verdict,) = database.execute("PRAGMA integrity_check").fetchone()
            (rows,) = database.execute("SELECT count(*) FROM trials").fetchone()
            print(verdict, rows >= 100, rows % 100)
            raise SystemExit
        database.executescript("PRAGMA journal_mode = {journal}; CREATE TABLE trials (value)")
        for batch in range(10**9):
            with database:
                database.executemany("INSERT INTO trials VALUES (?)", [(n,) for n in range(100)])
            if batch == 0:
                print("at the gate")
            time.sleep(0.001)
    """
    name = shed.hold(script, **config(prefix))

    shed.inject(name, "interrupt")

    shed.wait(name)
    assert shed.printed(name) == ["at the gate", "ok True 0"]


def test_one_generation_waits_while_the_service_is_down_and_has_all_changes(new_shed):
    shed = new_shed("checkpoint_interval_s = 0.05")
    script = """
        import gate, os, time
        os.chdir("/opt/ml/checkpoints")
        open("old", "w").close()
        gate.wait()
        open("first", "w").write("1")
        os.remove("old")
        while not os.path.exists("go-on"):
            time.sleep(0.02)
    """
    name = shed.hold(script, **config("c"))
    wait_until(lambda: shed.keys("c/") == ["old"])
    host = shed.attempt_folder(name) / "algo-1"
    shed.cli("shutdown")
    shed.release(name)
    first = wait_until(lambda: next(host.glob("outbox/*/manifest.json"), None))

    (host / "ml" / "checkpoints" / "go-on").write_text("2")

    wait_until(lambda: not first.exists())
    shed.start()
    shed.wait(name)
    assert stored(shed, "c/") == {"first": b"1", "go-on": b"2"}


@pytest.mark.parametrize("where", ["store", "folder"])
def test_links_folders_and_times_come_back_with_what_a_user_has_changed(shed, tmp_path, where):
    prefix = f"{unique()}/"
    location = config(prefix) if where == "store" else {"CheckpointConfig": {"S3Uri": f"file://{tmp_path}"}}
    save = """
        import os
        os.chdir("/opt/ml/checkpoints")
        os.mkdir("empty")
        for epoch in (9, 10, 11):
            os.mkdir(f"epoch-{epoch}")
            open(f"epoch-{epoch}/model", "w").write(str(epoch))
            os.symlink(f"epoch-{epoch}/model", f"link-{epoch}")
            for path in (f"epoch-{epoch}/model", f"epoch-{epoch}", f"link-{epoch}"):
                os.utime(path, ns=(epoch * 10**9 + 7,) * 2, follow_symlinks=False)
    """
    show = """
        import glob, os
        os.chdir("/opt/ml/checkpoints")
        for path in sorted(glob.glob("**", recursive=True)):
            time = os.lstat(path).st_mtime_ns
            content = os.readlink(path) if os.path.islink(path) else os.path.isfile(path) and open(path).read()
            print(path, content, time if time < 10**12 else "recent")
    """
    shed.run(save, **location)
    if where == "store":
        shed.client("s3").delete_object(Bucket=BUCKET, Key=f"{prefix}epoch-9/model")
        shed.put(f"{prefix}epoch-10/model", "changed")
    else:
        shutil.rmtree(tmp_path / "epoch-9")
        (tmp_path / "epoch-10" / "model").write_text("changed")

    assert shed.printed(shed.run(show, **location)) == [
        "empty False recent",
        "epoch-10 False 10000000007",
        "epoch-10/model changed recent",
        "epoch-11 False 11000000007",
        "epoch-11/model 11 11000000007",
        "link-10 epoch-10/model 10000000007",
        "link-11 epoch-11/model 11000000007",
    ]


def test_a_rewrite_with_the_same_size_and_time_is_stored(shed, prefix):
    script = """
        import os
        before = os.stat(path := "/opt/ml/checkpoints/state")
        open(path, "r+b").write(b"GOOD")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    """

    shed.run(script, **config(prefix))

    assert shed.get(f"{prefix}state") == b"GOOD" + GOOD[4:]


def test_a_deletion_with_no_newer_save_is_not_passed_on_by_a_stop(shed, prefix):
    name = shed.hold("import gate, os; os.remove('/opt/ml/checkpoints/state'); gate.wait()", **config(prefix))

    shed.stop(name)

    shed.wait(name)
    assert stored(shed, prefix) == {"state": GOOD}


def test_a_generation_waits_in_the_home_until_its_place_can_be_written(new_shed, tmp_path):
    shed, place = new_shed("store_timeout_s = 1"), tmp_path / "place"
    location = {"CheckpointConfig": {"S3Uri": f"file://{place}"}}
    name = shed.hold("import gate; gate.wait(); open('/opt/ml/checkpoints/a', 'w').write('1')", **location)
    place.write_text("in the way")
    shed.release(name)
    assert "They are kept in" in " ".join(shed.wait(name)["Trainshed"]["notices"])

    shed.kill_service()
    place.unlink()

    assert shed.printed(shed.run("print(open('/opt/ml/checkpoints/a').read())", **location)) == ["1"]


@pytest.mark.parametrize("path", [None, "/var/board"])
def test_tensorboard_files_are_uploaded_while_they_are_open(shed, path):
    script = f"""
        import gate
        events = open("{path or "/opt/ml/output/tensorboard"}/events", "w", buffering=1)
        print("first", file=events)
        gate.wait()
        print("last", file=events)
    """
    output = {"S3OutputPath": f"s3://{BUCKET}/board", **({"LocalPath": path} if path else {})}
    name = shed.hold(script, TensorBoardOutputConfig=output)
    wait_until(lambda: shed.keys(f"board/{name}/tensorboard-output/") == ["events"])

    shed.release(name)

    shed.wait(name)
    assert shed.get(f"board/{name}/tensorboard-output/events") == b"first\nlast\n"


@pytest.mark.parametrize(
    ("content", "evidence"),
    [
        (GOOD[:100], "It has 100 bytes, and had 4,000"),
        (GOOD.upper(), "not what was uploaded"),
        (None, "is missing from the service's disk"),
    ],
    ids=["cut", "changed", "missing"],
)
def test_an_object_that_was_damaged_on_the_disk_reaches_no_job(shed, prefix, content, evidence):
    listed = shed.connection.call_api("GET", "/_trainshed/objects", {"bucket": BUCKET, "prefix": prefix})
    file, stored_at = Path(listed["objects"][0]["path"]), listed["objects"][0]["modified_at"]
    if content is None:
        file.unlink()
    else:
        file.write_bytes(content)
        os.utime(file, (stored_at + 1, stored_at + 1))

    for fields in (config(prefix), {"InputDataConfig": [channel("train", f"s3://{BUCKET}/{prefix}")]}):
        reason = shed.failure("pass", **fields)
        assert f"s3://{BUCKET}/{prefix}state" in reason
        assert evidence in reason
    shed.client("s3").delete_object(Bucket=BUCKET, Key=f"{prefix}state")


def test_a_local_folder_can_hold_the_checkpoints(shed, tmp_path):
    script = "open('/opt/ml/checkpoints/count', 'a').write('x')"

    for _ in range(2):
        shed.run(script, CheckpointConfig={"S3Uri": f"file://{tmp_path}/kept"})

    assert [(path.name, path.read_text()) for path in (tmp_path / "kept").iterdir()] == [("count", "xx")]


@pytest.mark.parametrize("name", ["state", "newer", "step.txt"])
def test_a_handler_that_exits_in_the_middle_of_a_write_loses_no_good_copy(shed, prefix, name):
    shed.put(f"{prefix}step.txt", GOOD)
    script = f"""
        import gate, os, signal, sys
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        half = open("/opt/ml/checkpoints/{name}", "wb")
        half.write(b"h" * 3900)
        if "{name}" == "newer":
            os.remove("/opt/ml/checkpoints/state")
        gate.wait()
    """
    job = shed.hold(script, **config(prefix))

    shed.stop(job)

    shed.wait(job)
    assert stored(shed, prefix) == {"state": GOOD, "step.txt": GOOD}


def test_a_file_may_become_a_folder(shed, tmp_path):
    (tmp_path / "last").touch()
    script = (
        "import os; os.chdir('/opt/ml/checkpoints'); os.remove('last'); os.mkdir('last'); open('last/a', 'w')"
    )

    shed.run(script, CheckpointConfig={"S3Uri": f"file://{tmp_path}"})

    assert (tmp_path / "last" / "a").exists()

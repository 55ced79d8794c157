"""What a release has stored opens whole in every later one, and is safe from every earlier one."""

import json
import sqlite3
import subprocess
import tarfile
from contextlib import closing

import pytest

from promises.stored_home import HOMES, read
from support.shed import TRAINSHED, Shed, endings
from trainshed.model.data.locations import S3Location
from trainshed.store.schema import MIGRATIONS

RELEASED_FORMATS = [1]


def unpack(number, folder):
    with tarfile.open(HOMES / f"format-{number}.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return folder / "home", json.loads((folder / "expected.json").read_text())


def known_part(now, then):
    """A later release may say more."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: known_part(now[name], then[name]) for name in then if name in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(known_part, now, then))
    return now


@pytest.mark.parametrize("number", RELEASED_FORMATS)
def test_a_home_of_each_format_opens_whole(number, tmp_path):
    home, expected = unpack(number, tmp_path)
    (home / "service.json").unlink()  # Its port may be another test's by now.
    shed = Shed(home, config=None)
    try:
        assert known_part(read(shed), expected["answers"]) == expected["answers"]
        as_reader = {"TRAINSHED_URL": shed.endpoint, "TRAINSHED_KEY": expected["key"]}
        assert "trained" in shed.cli("ls", env=as_reader).stdout

        assert [endings(shed.wait(name)) for name in ("unread", "queued")] == [["succeeded"]] * 2
        assert shed.printed("unread") + shed.printed("queued") == ["at the gate", "late", "ran"]
        assert shed.artifact("unread") == {"weights": b"late"}

        s3, place = shed.client("s3"), {"Bucket": "data", "Key": "unfinished"}
        place["UploadId"] = s3.list_multipart_uploads(Bucket="data")["Uploads"][0]["UploadId"]
        parts = [{"PartNumber": 1, "ETag": s3.list_parts(**place)["Parts"][0]["ETag"]}]
        s3.complete_multipart_upload(**place, MultipartUpload={"Parts": parts})
        assert shed.connection.get_object(S3Location("data", "unfinished")) == b"part"
    finally:
        shed.close()


@pytest.mark.parametrize("command", ["ls", "serve"])
def test_a_home_of_a_newer_format_is_refused_untouched(command, tmp_path, monkeypatch):
    home, _ = unpack(RELEASED_FORMATS[-1], tmp_path)
    with closing(sqlite3.connect(home / "state.db")) as index:
        index.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    (home / "config.toml").write_text("a_later_setting = true")
    monkeypatch.setenv("TRAINSHED_HOME", str(home))

    def state():
        return {
            path: (path.is_file() and path.read_bytes(), path.stat().st_mtime_ns) for path in home.rglob("*")
        }

    before = state()
    done = subprocess.run([TRAINSHED, command], capture_output=True, text=True, timeout=120)

    assert (done.returncode, "Upgrade trainshed" in done.stderr) == (2, True), done.stderr
    assert state() == before

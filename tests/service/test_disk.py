"""A full disk, and `gc`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.components import ROOT, program
from support.shed import BUCKET
from trainshed.service.jobs.disk_guard import DiskUse, find_culprit

SAVE = "open('/opt/ml/model/m', 'w').write('m')"


@pytest.mark.parametrize("story", ["a_job_fills_it", "jobs_never_stop_writing", "another_program_fills_it"])
def test_a_full_disk_fails_the_job_that_filled_it_and_nothing_else(tmp_path, story):
    script = 'mount -t tmpfs -o size=90m tmpfs "$2" && exec "$0" "$1" "$2" "$3"'
    scenario = Path(__file__).with_name("full_disk.py")

    done = subprocess.run(
        [program("unshare"), "-Urm", "sh", "-c", script, sys.executable, scenario, tmp_path, story],
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
    )

    assert done.stdout == "survived\n", done.stderr


@pytest.mark.parametrize(
    ("before_mb", "now_mb", "free_mb", "culprit"),
    [
        pytest.param({"large": 9000}, {"large": 9001, "new": 400}, 200, "new", id="the one that grows"),
        pytest.param({"large": 9000}, {"large": 9020}, 0, None, id="another program"),
        pytest.param({}, {"a": 150, "b": 160, "c": 150}, 140, "b", id="several together"),
        pytest.param({}, {"a": 190, "b": 190}, 220, None, id="more is left than any took"),
        pytest.param({}, {}, 0, None, id="no job"),
    ],
)
def test_only_a_job_that_is_filling_the_disk_is_blamed(before_mb, now_mb, free_mb, culprit):
    def survey(free, sizes):
        return DiskUse(free << 20, {job: size << 20 for job, size in sizes.items()})

    assert find_culprit(survey(600, before_mb), survey(free_mb, now_mb)) == culprit


def test_gc_removes_old_jobs_but_no_model_or_object_unasked(new_shed):
    shed = new_shed()
    old, running = shed.run(SAVE), shed.hold()
    shed.put("mine/data", "x")

    def gc(*flags):
        return json.loads(shed.cli("gc", "--json", *flags).stdout)["removed"]

    def names():
        return {
            job["TrainingJobName"]
            for job in shed.client("sagemaker").list_training_jobs()["TrainingJobSummaries"]
        }

    assert gc() == []
    assert any(old in each["what"] for each in gc("--retention-days", "0", "--dry-run"))
    assert names() == {old, running}

    gc("--retention-days", "0")
    assert names() == {running}
    assert shed.artifact(old) == {"m": b"m"}

    newer = shed.run(SAVE)
    assert f"s3://{BUCKET}/{newer}/output/model.tar.gz" in [
        each["what"] for each in gc("--retention-days", "0", "--models")
    ]
    assert shed.keys(f"{newer}/") == []
    assert shed.get("mine/data") == b"x"
    shed.release(running)
    assert shed.wait(running)["TrainingJobStatus"] == "Completed"

"""Three failures that people have reported in public, each taken from its error to Completed."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.components import python_of
from support.machines.containers import rootless_podman
from support.machines.minio import Proxy
from support.shed import TRAINSHED

REPORTS = Path(__file__).with_name("reports")
# An image's own toolkit: it fetches the job's code, and runs it.
TOOLKIT = """
#!/usr/bin/python
import io, json, subprocess, sys, tarfile, boto3

given = json.load(open("/opt/ml/input/config/hyperparameters.json"))
_, _, bucket, key = json.loads(given["sagemaker_submit_directory"]).split("/", 3)
packed = boto3.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read()
tarfile.open(fileobj=io.BytesIO(packed)).extractall("/opt/ml/code")
sys.exit(subprocess.call([sys.executable, "/opt/ml/code/" + json.loads(given["sagemaker_program"])]))
"""


@pytest.fixture
def trainshed(offline):
    def run(*arguments, code=0):
        done = offline(TRAINSHED, *arguments)
        assert done.returncode == code, done.stdout
        assert done.stdout.endswith("Stray packets: 0\n")
        return " ".join(done.stdout.split())  # The SDK wraps its tracebacks.

    return run


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


@pytest.mark.full
def test_a_pytorch_job_fails_is_explained_and_is_mended_with_rerun(trainshed):
    shutil.copytree(REPORTS / "pytorch", ".", dirs_exist_ok=True)
    log, _, raised = trainshed("run", python_of("sdk-v2"), "launch.py", code=1).rpartition("StatusException:")
    assert "--freeze_features False is read as True" in log
    # The SDK wraps its exceptions to the terminal's width.
    assert "IndexError: Target 4 is out of bounds. (at /opt/ml/code/train.py, line 41" in " ".join(
        raised.split()
    )

    found = json.JSONDecoder().raw_decode(trainshed("why", "last", "--json"))[0]
    assert (found["kind"], found["retry_helps"]) == ("bad_data", False)

    edit("src/train.py", "type=bool", "type=lambda text: text == 'True'")
    mended = trainshed("rerun", "last", "--hp", "output_size=5", "--source-dir", "src")
    assert "frozen=False" in mended
    assert ": Completed after" in mended
    assert "Preflight" not in mended


@pytest.mark.full
def test_an_old_tensorflow_launcher_is_told_what_is_missing_and_then_runs(trainshed):
    shutil.copytree(REPORTS / "tensorflow", ".", dirs_exist_ok=True)
    launch = ("run", python_of("sdk-v2"), "launch.py")
    assert "local_gpu needs a GPU" in trainshed(*launch, code=1)

    edit(Path(os.environ["TRAINSHED_HOME"], "config.toml"), "fake_gpus = 0", "fake_gpus = 1")
    told = trainshed(*launch, code=1)
    assert "Preflight (train.py, line 7): utils is imported" in told
    assert "upload that folder with source_dir" in told
    assert "argparse rejects --model_dir" in told

    edit("launch.py", "role=", "source_dir='.', model_dir=False, role=")
    ran = trainshed(*launch)
    assert "slope=3.0 gpus=1" in ran
    assert "Preflight" not in ran


@pytest.mark.full
@pytest.mark.xdist_group("podman")
def test_an_rl_job_in_its_own_image_checkpoints_through_a_dropped_reply():
    with rootless_podman() as podman, Proxy(urlsplit(podman.shed.endpoint).netloc) as proxy:
        shed, image = podman.shed, podman.build("racer", {"/usr/bin/train": TOOLKIT}, python=True)
        proxy.faults["complete"] = ["drop"]
        done = shed.cli("run", python_of("sdk-v2"), "launch.py", image, proxy.url, cwd=REPORTS / "rl")
        proxy.shutdown()

        assert done.returncode == 0, done.stdout + done.stderr
        assert shed.show("racer")["TrainingJobStatus"] == "Completed"
        dropped, repeated, _ = (call for call in proxy.calls if call.operation == "complete")
        assert dropped.target == repeated.target
        assert repeated.status == 200
        stored = [hashlib.sha256(shed.get(f"racer/{step}.ckpt")).hexdigest() for step in range(2)]
        assert shed.printed("racer") == [f"saved {step} {digest}" for step, digest in enumerate(stored)]

"""A home with a little of everything, and all that can be read from it.

`python tests/promises/stored_home.py` saves one in the current format. A saved one is never made again.
"""

import hashlib
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.shed import BUCKET, GATED, Shed, channel
from support.tuning import span, start_tuning, wait_for_tuning
from trainshed.store.schema import MIGRATIONS

HOMES = Path(__file__).with_name("homes")
SETTLED = ("trained", "failed", "retried")
SYSTEM_PYTHON = {"interpreter": "/usr/bin/python3"}  # So that no path of the maker's is stored.
TRAIN = """
for step in range(3):
    print(f"loss={1 / (step + 1)} é")
open("/opt/ml/checkpoints/step", "w").write("3")
open("/opt/ml/model/weights", "w").write("trained")
"""


def fill(shed):
    s3 = shed.client("s3")
    s3.create_bucket(Bucket="data")
    s3.put_object(
        Bucket="data", Key="a/../é b", Body=b"rows", Metadata={"origin": "here"}, Tagging="kind=csv"
    )
    for key in ("whole", "unfinished"):
        upload = {"Bucket": "data", "Key": key}
        upload["UploadId"] = s3.create_multipart_upload(**upload)["UploadId"]
        part = {"PartNumber": 1, "ETag": s3.upload_part(**upload, PartNumber=1, Body=b"part")["ETag"]}
        if key == "whole":
            s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": [part]})
    shed.cli("bucket", "link", "linked", "/usr/share", check=True)
    metrics = [{"Name": "loss", "Regex": "loss=([0-9.]+)"}]
    shed.run(
        TRAIN,
        name="trained",
        options=SYSTEM_PYTHON,
        AlgorithmSpecification={
            "TrainingImage": "trainshed",
            "TrainingInputMode": "File",
            "MetricDefinitions": metrics,
        },
        InputDataConfig=[channel("train", "s3://data/whole")],
        CheckpointConfig={"S3Uri": "s3://data/checkpoints"},
        Tags=[{"Key": "team", "Value": "vision"}],
    )
    shed.failure("print('accuracy: 0.5'); {}['label']", name="failed", options=SYSTEM_PYTHON)
    shed.hold(name="retried", options=SYSTEM_PYTHON, RetryStrategy={"MaximumRetryAttempts": 1})
    shed.inject("retried", "lose-host")
    shed.release("retried")
    shed.wait("retried")
    tuning = start_tuning(shed, "print('loss=1')", span("x", 0.0, 1.0), "Random", 2, options=SYSTEM_PYTHON)
    wait_for_tuning(shed, tuning)
    return json.loads(shed.cli("keys", "create", "reader", "--read-only", "--json").stdout)["key"]


def read(shed):
    s3, sagemaker = shed.client("s3"), shed.client("sagemaker")
    seen = {
        route: shed.connection.call_api("GET", f"/_trainshed/{route}")[route] for route in ("keys", "buckets")
    }
    seen["buckets"] = {bucket["name"]: bucket["target"] for bucket in seen["buckets"]}
    for name in SETTLED:
        job = shed.show(name)
        streams = shed.client("logs").filter_log_events(
            logGroupName="/aws/sagemaker/TrainingJobs", logStreamNamePrefix=name
        )
        seen[name] = {
            "description": job,
            "log": [[event["timestamp"], event["message"]] for event in streams["events"]],
            "metrics": shed.connection.call_api("GET", f"/_trainshed/jobs/{name}/metrics"),
            "tags": sagemaker.list_tags(ResourceArn=job["TrainingJobArn"])["Tags"],
        }
    for tuning in sagemaker.list_hyper_parameter_tuning_jobs()["HyperParameterTuningJobSummaries"]:
        seen["tuning"] = shed.connection.call_api(
            "GET", "/_trainshed/tuning", {"name": tuning["HyperParameterTuningJobName"]}
        )
    for bucket in ("data", BUCKET):
        for listed in s3.list_objects_v2(Bucket=bucket)["Contents"]:
            place = {"Bucket": bucket, "Key": listed["Key"]}
            stored = s3.get_object(**place)
            seen[f"s3://{bucket}/{listed['Key']}"] = [
                *(hashlib.sha256(stored["Body"].read()).hexdigest(), stored["ETag"], stored["Metadata"]),
                *(stored["LastModified"].timestamp(), s3.get_object_tagging(**place)["TagSet"]),
            ]
    return seen


def leave_work(shed):
    """One job ends while no service runs, and another waits for its slot."""
    shed.hold(
        f"{GATED}; print('late'); open('/opt/ml/model/weights', 'w').write('late')",
        name="unread",
        options=SYSTEM_PYTHON,
    )
    shed.submit("print('ran')", name="queued")
    agent = psutil.Process(shed.show("unread")["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"])
    shed.cli("shutdown", check=True)
    shed.release("unread")
    agent.wait(60)


def save():
    target = HOMES / f"format-{len(MIGRATIONS)}.tar.gz"
    assert not target.exists(), f"{target} stands for what users have stored."
    os.environ.clear()
    os.environ.update(PATH=os.defpath, AWS_EC2_METADATA_DISABLED="true")
    with tempfile.TemporaryDirectory() as folder:
        shed = Shed(Path(folder, "home"), "slots = 1\nretry_backoff_s = 0\nfake_gpus = 0\n")
        expected = {"key": fill(shed), "answers": read(shed)}
        leave_work(shed)
        for made_again in ("cache", "warm", "pools", "jobs/unread.1/algo-1/scratch"):
            shutil.rmtree(shed.home / made_again, ignore_errors=True)
        (shed.home / "reserve").unlink()
        Path(folder, "expected.json").write_text(json.dumps(expected, indent=1))
        HOMES.mkdir(exist_ok=True)
        with tarfile.open(target, "w:gz") as archive:
            archive.add(
                folder,
                ".",
                filter=lambda member: member if member.isfile() or member.isdir() or member.islnk() else None,
            )


if __name__ == "__main__":
    save()

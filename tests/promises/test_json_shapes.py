"""Pins the keys and types, at every depth, of what each command prints with `--json`.

`python tests/promises/test_json_shapes.py` writes json_shapes.txt anew. Each line has a case, a path as jq
writes it, and a type.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from trainshed.client.service.connection import Connection

PINNED = Path(__file__).with_name("json_shapes.txt")
SURFACE = Path(__file__).with_name("surface.txt")
TRAINSHED = Path(sys.executable).with_name("trainshed")

CONFIG = 'container_engine = "no-engine"\nfake_gpus = 1\nslots = 1\nretry_backoff_s = 0.05\n'
SCRIPTS = {
    "train.py": """
import os
for path in ("/opt/ml/model/weights", "/opt/ml/output/data/notes", "/opt/ml/checkpoints/step"):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write("1")
print("epoch=1 loss=0.5")
print("epoch=2 loss=0.25")
""",
    "broken.py": "print('loss=0.5')\n{}['label']\n",
    "slow.py": "import time\nprint('started', flush=True)\ntime.sleep(600)\n",
    "handler.py": """
def model_fn(folder):
    return 1

def transform_fn(model, body, content_type, accept):
    return str(int(body[0]))
""",
    "pipeline.py": """
import boto3, json
refuse = {"Name": "refuse", "Type": "Fail", "Arguments": {"ErrorMessage": "No."}}
rate = {"Name": "Rate", "Type": "Float", "DefaultValue": 0.5}
condition = {"Type": "Equals", "LeftValue": {"Get": "Parameters.Rate"}, "RightValue": 0.5}
gate = {"Name": "gate", "Type": "Condition", "Arguments": {"Conditions": [condition], "IfSteps": [refuse]}}
boto3.client("sagemaker").create_pipeline(
    PipelineName="flow",
    PipelineDefinition=json.dumps({"Version": "2020-12-01", "Parameters": [rate], "Steps": [gate]}),
    RoleArn="arn:aws:iam::123456789012:role/test",
)
""",
    "unsound.py": "def broken(:\n",
}
JOB_FLAGS = "--hp rate=0.1 --channel train=data --env MODE=quick --tag team=vision --metric loss=loss=(.+)"
TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


def shapes(value, path=""):
    """Yield a path and a type for the value, and for all that is in it."""
    yield f"{path or '.'} {TYPES.get(type(value), 'null')}"
    if isinstance(value, list):
        for item in value:
            yield from shapes(item, f"{path or '.'}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from shapes(item, f"{path}.{key}")


class Terminal:
    """Runs commands with a home of its own, and collects the shapes of what they print."""

    def __init__(self, folder):
        self.folder = folder
        self.lines = set()
        (folder / "home").mkdir()
        (folder / "home/config.toml").write_text(CONFIG)
        self.work = folder / "work"
        (self.work / "data").mkdir(parents=True)
        (self.work / "data/rows.csv").write_text("1,2\n")
        for name, text in SCRIPTS.items():
            (self.work / name).write_text(text)
        # None of the caller's own variables, since some commands print those that they would pass on.
        self.variables = {
            "PATH": os.defpath,
            "HOME": str(folder),
            "VIRTUAL_ENV": sys.prefix,
            "TRAINSHED_HOME": str(folder / "home"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def run(self, command, codes=(0,)):
        done = subprocess.run(
            [TRAINSHED, *command.split()],
            cwd=self.work,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode in codes, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def record(self, command, arguments="", *, case="", codes=(0,)):
        """Run a command with --json. `case` tells it from the other runs of that command."""
        printed = json.loads(self.run(f"{command} --json {arguments}", codes))
        label = f"{command} ({case})" if case else command
        self.lines.update(f"{label}: {shape}" for shape in shapes(printed))


class EmptyStore(BaseHTTPRequestHandler):
    """An S3 store in which every bucket is public and empty."""

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"<ListBucketResult></ListBucketResult>")

    def do_HEAD(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def empty_store():
    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyStore) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def record_finished_jobs(terminal):
    terminal.record("check", "unsound.py", codes=(1,))
    terminal.record("train", f"train.py {JOB_FLAGS} --dry-run", case="dry run")
    terminal.record("train", f"train.py {JOB_FLAGS} --name completed --checkpoints saved")
    terminal.run("train broken.py --name failed", codes=(1,))
    terminal.record("show", "completed", case="completed")
    terminal.record("show", "failed", case="failed")
    terminal.record("wait", "completed")
    terminal.record("why", "failed")
    terminal.record("ls")
    terminal.record("metrics", "completed")
    terminal.record("get", "completed ../fetched")
    terminal.record("rerun", "failed --name again", codes=(1,))
    terminal.record("compare", "completed again --minimize loss")
    terminal.record("rm", "again")
    terminal.record("process", "broken.py --input rows=data --output clean=../clean --env A=b", codes=(1,))


def record_tuning(terminal):
    ranges = "--range rate=0.1..1 --range depth=1..2 --range kind=a,b"
    terminal.record("tune", f"train.py --name search {ranges} --minimize loss --strategy random --trials 1")
    terminal.record("tunings", case="all")
    terminal.record("tunings", "search", case="one")
    terminal.record("tunings", "search --rm", case="deleted")


def record_pipelines(terminal):
    terminal.run(f"run {sys.executable} pipeline.py")
    terminal.record("pipelines", "flow --start", case="execution", codes=(1,))
    terminal.record("pipelines", case="all")
    terminal.record("pipelines", "flow", case="one")


def record_serving(terminal):
    terminal.record("transform", "completed data --handler handler.py --name batch")
    terminal.record("deploy", "completed --handler handler.py --name served")
    terminal.run("invoke served --data text", codes=(1,))
    terminal.record("why", "served", case="endpoint")
    terminal.record("endpoints", case="all")
    terminal.record("endpoints", "served", case="one")
    terminal.record("endpoints", "served --delete", case="deleted")


def record_the_registry(terminal):
    model = json.loads(terminal.run("show completed --json"))["ModelArtifacts"]["S3ModelArtifacts"]
    (terminal.work / "scores.json").write_text('{"loss": 0.25}')
    report = {"ContentType": "application/json", "S3Uri": f"file://{terminal.work}/scores.json"}
    package = {
        "ModelPackageGroupName": "churn",
        "InferenceSpecification": {"Containers": [{"Image": "trainshed", "ModelDataUrl": model}]},
        "ModelMetrics": {"ModelQuality": {"Statistics": report}},
    }
    key = json.loads((terminal.folder / "home/credentials.json").read_text())
    url = json.loads(terminal.run("status --json"))["endpoint"]
    connection = Connection(url, key["access_key_id"], key["secret"], key["region"])
    connection.sagemaker("CreateModelPackageGroup", {"ModelPackageGroupName": "churn"})
    connection.sagemaker("CreateModelPackage", package)
    terminal.record("models", "churn/1 --approve", case="approved")
    terminal.record("models", case="all")
    terminal.record("models", "churn", case="group")
    terminal.record("models", "churn/1", case="one")
    connection.sagemaker("DeleteModelPackage", {"ModelPackageName": "churn/1"})


def record_unfinished_jobs(terminal):
    terminal.run("train slow.py --name running --detach")
    while "started" not in terminal.run("logs running"):
        assert "InProgress" in terminal.run("show running --json")
    terminal.record("train", "slow.py --name queued --detach", case="detached")
    terminal.record("status")
    terminal.record("stop", "queued")
    terminal.record("inject", "running lose-host")
    terminal.run("wait running", codes=(1,))


def record_the_service(terminal):
    terminal.record("env")
    terminal.record("console")
    terminal.record("keys create", "guest")
    for command in ("keys", "keys list", "keys ls"):
        terminal.record(command)
    terminal.record("keys revoke", "guest")
    terminal.record("bucket link", "rows data")
    with empty_store() as url:
        terminal.record("bucket link-samples", f"--endpoint-url {url}")
    terminal.record("bucket ls")
    terminal.record("bucket unlink", "rows")
    terminal.record("gc", "--retention-days 0 --models --dry-run")
    terminal.record("doctor", codes=(0, 1))
    terminal.record("backup", "../backup")
    terminal.record("shutdown")
    terminal.variables["TRAINSHED_HOME"] = str(terminal.folder / "restored")
    terminal.record("restore", "../backup")


def record_all(terminal):
    """Return the sorted lines for every command."""
    try:
        record_finished_jobs(terminal)
        record_tuning(terminal)
        record_pipelines(terminal)
        record_serving(terminal)
        record_the_registry(terminal)
        record_unfinished_jobs(terminal)
        record_the_service(terminal)
    finally:
        terminal.run("shutdown --stop-jobs")
    return sorted(terminal.lines)


def test_the_shapes_change_only_on_purpose(tmp_path):
    assert set(record_all(Terminal(tmp_path))) == set(PINNED.read_text().splitlines())


def test_every_command_with_json_output_is_pinned():
    flags = [line for line in SURFACE.read_text().splitlines() if line.endswith(" --json")]
    commands = {line.removeprefix("trainshed ").removesuffix(" --json") for line in flags}
    labels = [line.partition(":")[0] for line in PINNED.read_text().splitlines()]
    assert {label.partition(" (")[0] for label in labels} == commands


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        PINNED.write_text("\n".join([*record_all(Terminal(Path(scratch))), ""]))

"""A real service in a home of its own, driven as a user would drive it."""

import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import textwrap
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
from botocore.config import Config

from support.boto import boto_client
from support.waiting import wait_until
from trainshed.client.service.connection import Connection
from trainshed.client.startup import ensure_service
from trainshed.model.data.locations import S3Location
from trainshed.system.home import Home

BUCKET = "sagemaker-us-east-1-123456789012"
ROLE = "arn:aws:iam::123456789012:role/test"
TRAINSHED = str(Path(sys.executable).with_name("trainshed"))

# Every job's code has this module. `gate.wait()` holds the job until the test calls `shed.release(name)`.
GATE = """
import os, time

def wait():
    print("at the gate", flush=True)
    while not os.path.exists(os.path.expanduser("~/.cache/" + os.environ["TRAINING_JOB_NAME"])):
        time.sleep(0.02)
"""
# For the end of a config. Strict jobs need it, since no caller's interpreter may stand in for them.
OWN_IMAGE = f'[[images]]\npattern = "trainshed"\ninterpreter = "{sys.executable}"\n'
# Only the tests that bring their own engine may ask one for an image.
NO_ENGINE = 'container_engine = "no-engine"\n'
GATED = "import gate; gate.wait()"


def archive(files):
    """A tar.gz of texts or bytes, by name."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            data = textwrap.dedent(content).encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def channel(name, uri, **fields):
    source = {"S3DataType": "S3Prefix", "S3Uri": uri, **fields.pop("source", {})}
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}, **fields}


def resources(**fields):
    return {"InstanceType": "ml.m5.xlarge", "InstanceCount": 1, "VolumeSizeInGB": 30, **fields}


def entrypoint(*argv):
    return {"TrainingImage": "trainshed", "TrainingInputMode": "File", "ContainerEntrypoint": list(argv)}


def endings(job):
    return [attempt["ending"]["kind"] for attempt in job["Trainshed"]["attempts"] if attempt["ending"]]


def phases(job):
    return [transition["Status"] for transition in job["SecondaryStatusTransitions"]]


def unique(stem="t"):
    return f"{stem}-{uuid.uuid4().hex[:12]}"


class Shed:
    def __init__(self, home, config=""):
        self.home = Path(home)
        self.home.mkdir(exist_ok=True)
        if config is not None:
            (self.home / "config.toml").write_text(
                NO_ENGINE * ("container_engine" not in config) + textwrap.dedent(config)
            )
        self.env = {**os.environ, "TRAINSHED_HOME": str(self.home)}
        self._clients = {}
        self.start()

    def start(self):
        self.endpoint = ensure_service(Home(self.home))
        key = json.loads((self.home / "credentials.json").read_text())
        self.connection = Connection(
            self.endpoint,
            key["access_key_id"],
            key["secret"],
            key["region"],
            revive=lambda: ensure_service(Home(self.home)),
        )

    def close(self):
        self.cli("shutdown", "--stop-jobs")

    def client(self, name):
        """A boto3 client with the owner's key."""
        if name not in self._clients:
            key = (self.connection.access_key_id, self.connection.secret)
            self._clients[name] = boto_client(
                name, *key, endpoint_url=self.endpoint, config=Config(proxies={})
            )
        return self._clients[name]

    def cli(self, *arguments, env=None, timeout=240, **options):
        command = [TRAINSHED, *map(str, arguments)]
        variables = {**self.env, **(env or {})}
        return subprocess.run(
            command, env=variables, capture_output=True, text=True, timeout=timeout, **options
        )

    def put(self, key, content):
        self.connection.put_object(
            S3Location(BUCKET, key), content.encode() if isinstance(content, str) else content
        )
        return f"s3://{BUCKET}/{key}"

    def get(self, key):
        return self.connection.get_object(S3Location(BUCKET, key))

    def keys(self, prefix):
        listed = self.client("s3").list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", [])
        return [each["Key"].removeprefix(prefix) for each in listed]

    def submit(self, script=None, files=None, options=None, *, entry="train.py", name=None, **fields):
        """Start a script-mode job. `fields` replace the request's, but HyperParameters are added to it."""
        name = name or unique()
        sources = {"gate.py": GATE, **({entry: script} if script is not None else {}), **(files or {})}
        hyperparameters = {
            "sagemaker_program": json.dumps(entry),
            "sagemaker_submit_directory": json.dumps(self.put(f"sources/{name}.tar.gz", archive(sources))),
        }
        request = {
            "TrainingJobName": name,
            "RoleArn": ROLE,
            "AlgorithmSpecification": {"TrainingImage": "trainshed", "TrainingInputMode": "File"},
            "OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/"},
            "ResourceConfig": resources(),
            "StoppingCondition": {"MaxRuntimeInSeconds": 600},
            **fields,
            "HyperParameters": hyperparameters | fields.get("HyperParameters", {}),
        }
        self.connection.sagemaker("CreateTrainingJob", request, options)
        return name

    def run(self, *arguments, **keywords):
        """Submit, wait, and insist on success."""
        name = self.submit(*arguments, **keywords)
        job = self.wait(name)
        assert job["TrainingJobStatus"] == "Completed", f"{job.get('FailureReason')}\n{self.log(name)}"
        return name

    def failure(self, *arguments, **keywords):
        """Submit, wait, and return the FailureReason."""
        job = self.wait(self.submit(*arguments, **keywords))
        assert job["TrainingJobStatus"] == "Failed", self.log(job["TrainingJobName"])
        return job["FailureReason"]

    def show(self, name):
        """Describe, with our own facts under `Trainshed`."""
        return self.connection.call_api("GET", f"/_trainshed/jobs/{name}")

    def attempt_folder(self, name, number=1):
        return self.home / "jobs" / f"{self.show(name)['Trainshed']['id']}.{number}"

    def wait(self, name):
        query = {"job": name, "timeout_s": 5}
        wait_until(lambda: self.connection.call_api("GET", "/_trainshed/wait", query)["finished"], 240)
        return self.show(name)

    def log(self, name, host="algo-1"):
        text, path = b"", f"/_trainshed/jobs/{name}/log"
        while page := self.connection.request(
            "trainshed", "GET", path, query={"host": host, "line": text.count(b"\n")}
        ):
            text += page
        return text.decode(errors="replace")

    def printed(self, name, host="algo-1"):
        """The job's own lines."""
        return [line for line in self.log(name, host).split("\n")[:-1] if not line.startswith("[trainshed] ")]

    def wait_for_log(self, name, text, times=1):
        def seen():
            ended = self.show(name)["TrainingJobStatus"] not in ("InProgress", "Stopping")
            log = "\n".join(self.printed(name))
            assert log.count(text) >= times or not ended, self.log(name)
            return log.count(text) >= times

        wait_until(seen)

    def artifact(self, name, file="model.tar.gz"):
        """The archive's files, by name."""
        with tarfile.open(fileobj=io.BytesIO(self.get(f"{name}/output/{file}"))) as tar:
            return {m.name: tar.extractfile(m).read() if m.isfile() else m for m in tar if not m.isdir()}

    def hold(self, script=GATED, *arguments, **keywords):
        """Submit, and return once the job waits at its gate."""
        name = self.submit(script, *arguments, **keywords)
        self.wait_for_log(name, "at the gate")
        return name

    def release(self, name):
        (self.home / "cache" / "jobs").mkdir(exist_ok=True)
        # Each key's jobs have a ~/.cache of their own.
        for cache in (self.home / "cache" / "jobs", *self.home.glob("cache/jobs-by-key/*")):
            (cache / name).touch()

    def processes(self, name):
        """Those of a job, its agent aside."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] * (process.environ().get("TRAINING_JOB_NAME") == name)
        return found

    def kill_service(self):
        """Return once its keeper has started the next one."""
        pid = self.status()["pid"]
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: self.status()["pid"] != pid)

    def stop(self, name):
        self.connection.sagemaker("StopTrainingJob", {"TrainingJobName": name})

    def inject(self, name, kind):
        self.connection.call_api("POST", f"/_trainshed/jobs/{name}/inject", body={"kind": kind})

    def status(self):
        return self.connection.call_api("GET", "/_trainshed/status")

"""`why --aws` and `rerun --aws`, with a second trainshed standing in for AWS."""

import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from support.shed import BUCKET, Shed, channel, resources, unique
from trainshed.model.data.locations import S3Location

pytestmark = pytest.mark.xdist_group("far-service")

READS = ("GET", "HEAD", "DescribeTrainingJob", "ListTrainingJobs", "DescribeLogStreams", "GetLogEvents")
SUMS = """
    import argparse, glob, os
    parser = argparse.ArgumentParser()
    parser.add_argument("--by", type=int)
    parser.add_argument("--model_dir")
    arguments, _ = parser.parse_known_args()
    files = sorted(glob.glob(os.environ["SM_CHANNEL_TRAIN"] + "/**/*.csv", recursive=True))
    print("sum", sum(int(open(file).read()) for file in files) // arguments.by)
    open("/opt/ml/model/weights", "w").write("w")
"""


@pytest.fixture(scope="module")
def far(_nothing_reaches_aws, tmp_path_factory):
    shed = Shed(tmp_path_factory.mktemp("far"), "fake_gpus = 0")
    shed.client("s3").create_bucket(Bucket="far-data")
    yield shed
    shed.close()


@pytest.fixture
def cli(cli, far):
    """Its profile `work` leads to the far side, through a relay that sees to it that all calls only read."""
    calls = []
    cli.errors = {}  # By operation: the status and the body of each answer that is to stand in for a real one.
    payers = cli.payers = set()

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            calls.append(self.headers.get("X-Amz-Target", self.command).rpartition(".")[2])
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            payers.add(self.headers.get("x-amz-request-payer"))
            if errors := cli.errors.get(calls[-1]):
                self.refuse(*errors.pop())
                return
            onward = http.client.HTTPConnection(urlsplit(far.endpoint).netloc)
            onward.request(self.command, self.path, body, dict(self.headers))
            answer = onward.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(answer.read())
            onward.close()

        def refuse(self, status, body):
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        place = f"region = us-east-1\nendpoint_url = http://127.0.0.1:{server.server_port}\n"
        key = f"aws_access_key_id = {far.connection.access_key_id}\naws_secret_access_key = "
        profiles = {
            "work": f"{place}{key}{far.connection.secret}",
            "wrong": f"{place}{key}a",
            "keyless": place,
        }
        cli.write("aws-config", "".join(f"[profile {name}]\n{text}\n" for name, text in profiles.items()))
        cli.env |= {"AWS_CONFIG_FILE": str(cli.folder / "aws-config"), "NO_PROXY": "127.0.0.1"}
        yield cli
        server.shutdown()
    assert calls
    assert set(calls) <= set(READS)


def on_aws(command, job, profile="work"):
    return command, "--aws", "--profile", profile, job


def failed_sum(far, **hyperparameters):
    prefix = unique()
    far.connection.put_object(S3Location("far-data", f"{prefix}/a.csv"), b"4")
    far.connection.put_object(S3Location("far-data", f"{prefix}/more/b c.csv"), b"6")
    name = far.submit(
        SUMS,
        HyperParameters={"by": "0", **hyperparameters},
        InputDataConfig=[channel("train", f"s3://far-data/{prefix}/")],
        OutputDataConfig={"S3OutputPath": "s3://far-data/out"},
        CheckpointConfig={"S3Uri": "s3://far-data/checkpoints"},
    )
    assert far.wait(name)["TrainingJobStatus"] == "Failed"
    return name, prefix


def test_why_reads_the_whole_log_and_what_the_channels_hold(cli, far):
    script = "print('step\\n' * 12_000, end=''); open('/opt/ml/input/data/train/row.csv')"
    name = far.submit(script, InputDataConfig=[channel("train", far.put(f"{unique()}/rows.csv", "1"))])
    arn = far.wait(name)["TrainingJobArn"]
    found = cli.json(*on_aws("why", arn))
    assert found["kind"] == "data_path"
    assert "Did you mean rows.csv?" in found["summary"]
    [evidence] = found["evidence"]
    assert far.log(name).split("\n")[evidence["line"] - 1] == evidence["text"]
    assert f"--log-stream-name-prefix {name}/" in cli(*on_aws("why", "last")).stdout


def test_why_finds_the_host_that_failed_among_all_streams(cli, far):
    script = """
        import gate, os
        print("starting", flush=True)
        if os.environ["SM_CURRENT_HOST"] == "algo-2":
            raise ValueError("a bad shard")
        gate.wait()
    """
    name = far.submit(script, ResourceConfig=resources(InstanceCount=2))
    assert "algo-2 failed first" in far.wait(name)["Trainshed"]["diagnosis"]["summary"]
    found = cli.json(*on_aws("why", name))
    assert f"In the log {name}/algo-2-" in found["summary"]
    [evidence] = found["evidence"]
    assert far.log(name, "algo-2").split("\n")[evidence["line"] - 1] == "ValueError: a bad shard"


def test_why_reads_the_reason_of_a_job_that_never_started(cli, far):
    name = far.submit("", InputDataConfig=[channel("train", far.put("nothing/", ""))])
    far.wait(name)
    assert "No S3 objects found" in cli.json(*on_aws("why", name))["summary"]
    assert cli.json(*on_aws("why", far.run("")))["verdict"] == "no_failure"


@pytest.mark.full
def test_why_reaches_aws_from_a_shell_that_points_at_trainshed(cli, far):
    name, _ = failed_sum(far)
    cli.env |= cli.json("env")
    assert "ZeroDivisionError" in cli(*on_aws("why", name)).stdout


def test_the_region_is_found_where_the_aws_cli_finds_it(cli):
    cli.env |= {"AWS_REGION": "eu-north-1"}
    assert "no job absent in eu-north-1" in cli(*on_aws("why", "absent"), code=2).stderr


def test_all_services_share_one_sign_in(cli, far):
    name, _ = failed_sum(far)
    keys = {
        "Version": 1,
        "AccessKeyId": far.connection.access_key_id,
        "SecretAccessKey": far.connection.secret,
    }
    cli.write("sign-in", f"echo >> sign-ins; echo '{json.dumps(keys)}'")
    with (cli.folder / "aws-config").open("a") as config:
        config.write("credential_process = sh sign-in\n")

    assert "ZeroDivisionError" in cli(*on_aws("why", name, "keyless")).stdout
    assert (cli.folder / "sign-ins").read_text() == "\n"


@pytest.mark.full
def test_a_throttled_log_is_still_read(cli, far):
    name, _ = failed_sum(far)
    cli.errors["GetLogEvents"] = [(400, b'{"__type": "ThrottlingException"}')] * 3
    assert cli.json(*on_aws("why", name))["evidence"]
    assert cli.errors == {"GetLogEvents": []}


def test_an_archived_object_is_named_and_the_requester_can_pay(cli, far):
    name, _ = failed_sum(far)
    cli.errors["GET"] = [(403, b"<Error><Code>InvalidObjectState</Code></Error>")]
    assert "The object is archived" in cli(*on_aws("rerun", name), "--requester-pays", code=2).stderr
    assert "requester" in cli.payers


def test_mistakes_are_explained(cli):
    assert "AWS has no job absent in us-east-1" in cli(*on_aws("why", "absent"), code=2).stderr
    assert "in eu-west-1" in cli(*on_aws("rerun", "absent"), "--region", "eu-west-1", code=2).stderr
    for profile, expected in {
        "wrong": "must be valid",
        "keyless": "no AWS credentials",
        "none": "none",
    }.items():
        assert expected in cli(*on_aws("why", "a", profile), code=2).stderr


def test_rerun_brings_the_request_the_code_and_the_data(cli, far, shed):
    name, prefix = failed_sum(far, model_dir='"s3://far-data/model"', table='"s3://far-data/table"')
    assert "ZeroDivisionError" in cli(*on_aws("rerun", name), code=1).stdout

    job = cli.json(*on_aws("rerun", name), "--hp", "by=2")
    here = job["TrainingJobName"]
    assert "sum 5" in shed.printed(here)
    assert shed.artifact(here) == {"weights": b"w"}
    assert json.loads(job["HyperParameters"]["model_dir"]) == f"s3://{BUCKET}/{here}/model"
    assert job["CheckpointConfig"]["S3Uri"] == f"s3://{BUCKET}/{here}/checkpoints"
    assert any(notice.endswith("cannot see it: table.") for notice in job["Trainshed"]["notices"])

    far.client("s3").delete_object(Bucket="far-data", Key=f"{prefix}/a.csv")
    far.connection.put_object(S3Location("far-data", f"{prefix}/more/b c.csv"), b"8")
    assert "sum 4" in cli(*on_aws("rerun", name), "--hp", "by=2").stdout


@pytest.mark.full
def test_local_code_and_data_can_stand_in(cli, far, shed):
    name, prefix = failed_sum(far)
    cli.write("sample/a.csv", "3")
    cli.write("src/train.py", SUMS.replace("// arguments.by", ""))
    assert "sum 3" in cli(*on_aws("rerun", name), "--channel", "train=sample", "--source-dir", "src").stdout
    assert shed.keys(f"aws/far-data/{prefix}") == shed.keys(f"aws/{BUCKET}/sources/{name}") == []


def test_a_far_job_cannot_name_this_machines_files(cli, far):
    cli.write("data/a.csv", "1")
    name = far.run("", InputDataConfig=[channel("train", f"file://{cli.folder}/data")])
    assert "--channel train=PATH" in cli(*on_aws("rerun", name), code=2).stderr

"""Models and transform jobs, through boto3."""

import gzip
import json
import struct

import pytest
from botocore.exceptions import ClientError

from support.components import aws_cli, python_of
from support.keys import invite
from support.models import (
    LINES,
    OWN_IMAGE,
    OWN_IMAGE_MAPPING,
    SKLEARN_IMAGE,
    create_model,
    own_container,
    submit_transform,
    transform_outputs,
)
from support.shed import BUCKET, Shed, archive, unique
from support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("transform")

SUMS = """
    def answer(body, headers):
        if b"bad" in body:
            return 500, b"cannot add"
        return b"\\n".join(b"%d" % sum(map(int, line.split(b","))) for line in body.split())
"""


@pytest.fixture(scope="module")
def shed(_nothing_reaches_aws, tmp_path_factory):
    sklearn = f'[[images]]\npattern = "{SKLEARN_IMAGE}"\ninterpreter = "{python_of("sdk-v2")}"\n'
    started = Shed(tmp_path_factory.mktemp("home"), "fake_gpus = 0\n" + OWN_IMAGE_MAPPING + sklearn)
    yield started
    started.close()


@pytest.fixture(scope="module")
def sums(shed):
    return create_model(shed, own_container(shed, SUMS))


def transform(shed, *arguments, **keywords):
    """Run a job that must complete, and return its outputs."""
    name = submit_transform(shed, *arguments, **keywords)
    job = shed.wait(name)
    assert job["TransformJobStatus"] == "Completed", f"{job.get('FailureReason')}\n{shed.log(name)}"
    return transform_outputs(shed, name)


def failure(shed, *arguments, **keywords):
    """Run a job that must fail, and return its reason and its outputs."""
    name = submit_transform(shed, *arguments, **keywords)
    job = shed.wait(name)
    assert job["TransformJobStatus"] == "Failed", shed.log(name)
    return job["FailureReason"], transform_outputs(shed, name)


def scripted_model(shed, script):
    variables = {"SAGEMAKER_PROGRAM": "score.py", "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code"}
    url = shed.put(f"{unique()}/model.tar.gz", archive({"code/score.py": script}))
    return create_model(shed, {"Image": SKLEARN_IMAGE, "ModelDataUrl": url, "Environment": variables})


def test_a_model_is_described_listed_and_deleted_with_the_errors_that_the_sdks_know(shed):
    sagemaker = shed.client("sagemaker")
    name = create_model(shed, {"Image": OWN_IMAGE}, Tags=[{"Key": "team", "Value": "a"}])

    model = sagemaker.describe_model(ModelName=name)

    assert model["PrimaryContainer"] == {"Image": OWN_IMAGE, "Mode": "SingleModel"}
    assert sagemaker.list_tags(ResourceArn=model["ModelArn"])["Tags"] == [{"Key": "team", "Value": "a"}]
    assert [each["ModelArn"] for each in sagemaker.list_models(NameContains=name)["Models"]] == [
        model["ModelArn"]
    ]
    with pytest.raises(ClientError, match=r"ValidationException.*Cannot create already existing model"):
        sagemaker.create_model(ModelName=name, PrimaryContainer={"Image": OWN_IMAGE})
    sagemaker.delete_model(ModelName=name)
    with pytest.raises(ClientError, match=r"ValidationException.*Could not find model"):
        sagemaker.describe_model(ModelName=name)
    with pytest.raises(ClientError, match=r"ValidationException.*Could not find model"):
        submit_transform(shed, name, {"a": "1"})


@pytest.mark.parametrize(
    ("container", "problem"),
    [
        ({"Image": OWN_IMAGE, "ModelDataUrl": f"s3://{BUCKET}/none.tar.gz"}, "Could not find model data"),
        ({"ModelPackageName": "package"}, "no model package named"),
        ({"Image": "382416733822.dkr.ecr.us-east-1.amazonaws.com/kmeans:1"}, "does not publish"),
        ({"Image": OWN_IMAGE, "Mode": "MultiModel"}, "needs a ModelDataUrl"),
    ],
)
def test_a_model_that_could_never_run_is_refused(shed, container, problem):
    with pytest.raises(ClientError, match=problem):
        create_model(shed, container)


def test_only_the_owner_uses_a_model_in_a_local_folder(shed, tmp_path):
    local = {"Image": OWN_IMAGE, "ModelDataUrl": f"file://{tmp_path}"}
    _, guest = invite(shed)

    with pytest.raises(ClientError, match="only the owner's key"):
        create_model(guest, local)
    with pytest.raises(ClientError, match="only the owner's key"):
        submit_transform(guest, create_model(shed, local), {"a": "1"})


def test_answers_are_in_the_order_of_the_input_though_they_come_in_another(shed):
    code = """
        PARAMETERS = {"MaxConcurrentTransforms": 4, "BatchStrategy": "SINGLE_RECORD"}
        import threading
        second_came = threading.Event()
        def answer(body, headers):
            if body == b"0\\n":
                assert second_came.wait(30)
            if body == b"2\\n":
                second_came.set()
            return body.strip() + b" " + os.environ["SAGEMAKER_BATCH"].encode() + os.environ["WORD"].encode()
    """
    model = create_model(shed, own_container(shed, code, WORD="?"))
    files = {"a.csv": "".join(f"{n}\n" for n in range(40)), "empty": "", "sub/b.csv": "x\n\ny"}

    written = transform(shed, model, files, Environment={"WORD": "!"})

    in_order = "".join(f"{n} true!\n" for n in range(40))
    assert written == {"a.csv.out": in_order, "empty.out": "", "sub/b.csv.out": "x true!\ny true!\n"}


def test_instances_share_the_objects_and_finish_though_one_fails_at_a_record_that_is_named(shed, sums):
    rows = ["1,2"] * 5000
    rows[3210] = "1,bad"
    files = {"0.csv": "\n".join(rows), **{f"{n}.csv": f"{n},1" for n in range(1, 5)}}

    name = submit_transform(shed, sums, files, instances=2, ModelClientConfig={"InvocationsMaxRetries": 0})

    reason = shed.wait(name)["FailureReason"]
    assert f"record 3,211 of s3://{BUCKET}/{name}/in/0.csv" in reason
    assert 'answered 500 with "cannot add"' in reason
    assert "record 3,211 of" in shed.cli("why", name).stdout
    assert transform_outputs(shed, name) == {f"{n}.csv.out": f"{n + 1}\n" for n in range(1, 5)}
    streams = shed.client("logs").describe_log_streams(
        logGroupName="/aws/sagemaker/TransformJobs", logStreamNamePrefix=f"{name}/"
    )
    assert len(streams["logStreams"]) == 2


def test_a_join_adds_each_answer_to_its_whole_row(shed, sums, tmp_path):
    processing = {"InputFilter": "$[1:]", "JoinSource": "Input", "OutputFilter": "$[0,-1]"}
    files = {"a.csv.gz": gzip.compress(b'"Li, Wu",1,2\r\n\r\nBo,3,4\r\n')}

    name = submit_transform(shed, sums, files, LINES | {"CompressionType": "Gzip"}, DataProcessing=processing)

    assert shed.wait(name)["DataProcessing"] == processing
    shed.cli("get", name, tmp_path, check=True)
    assert (tmp_path / "predictions" / "a.csv.gz.out").read_text() == '"Li, Wu",3\nBo,7\n'


def test_a_row_that_the_input_filter_leaves_blank_is_still_answered(shed):
    model = create_model(shed, own_container(shed, "def answer(body, _): return b'%d' % len(body.strip())"))
    processing = {"InputFilter": "$[1]", "JoinSource": "Input"}
    files = {"a": "Al,good\nBo,\nCy,bad\n"}

    written = transform(shed, model, files, BatchStrategy="SingleRecord", DataProcessing=processing)

    assert written == {"a.out": "Al,good,4\nBo,,0\nCy,bad,3\n"}


def test_outputs_under_the_inputs_prefix_do_not_change_the_instances_shares(shed, sums):
    folder = unique()
    for key, content in {"a": "1,2", "a.out": "bad", "b": "3,4"}.items():
        shed.put(f"{folder}/{key}", content)
    uri = f"s3://{BUCKET}/{folder}/"
    data = {"S3DataType": "S3Prefix", "S3Uri": uri}

    transform(shed, sums, {}, target={"S3OutputPath": uri}, instances=2, data=data)

    assert sorted(shed.keys(f"{folder}/")) == ["a", "a.out", "b", "b.out"]
    assert [shed.get(f"{folder}/{key}") for key in ("a.out", "b.out")] == [b"3", b"7"]


def test_a_join_fails_rather_than_guess_which_row_an_answer_is_for(shed):
    model = create_model(shed, own_container(shed, "def answer(body, headers): return b'score\\n' + body"))

    reason, written = failure(shed, model, {"a.csv": "1\n2\n"}, DataProcessing={"JoinSource": "Input"})

    assert reason.startswith("ClientError: The transform failed at records 1 to 2 of s3://")
    assert "sent 2 records, and the number of its answers is 3" in reason
    assert written == {}


def test_a_request_is_retried_after_a_server_error_or_a_timeout(shed):
    code = """
        tries = []
        def answer(body, headers):
            tries.append(body)
            if len(tries) == 2:
                time.sleep(600)
            return (503, b"") if len(tries) == 1 else b"%d" % len(tries)
    """
    model = create_model(shed, own_container(shed, code))

    written = transform(shed, model, {"a": "x"}, ModelClientConfig={"InvocationsTimeoutInSeconds": 1})

    assert written == {"a.out": "3\n"}


def test_a_server_that_dies_ends_the_job_and_the_reason_names_what_it_had(shed):
    model = create_model(
        shed, own_container(shed, "def answer(body, headers): return os._exit(9) if b'2' in body else body")
    )

    reason, written = failure(shed, model, {"a": "0\n", "b": "1\n2\n3\n"}, BatchStrategy="SingleRecord")

    assert "record 2 of s3://" in reason
    assert written == {"a.out": "0\n"}


def test_an_object_that_is_not_split_must_fit_unless_the_payload_has_no_limit(shed):
    code = "def answer(body, headers): return f\"{len(body)} {headers['Transfer-Encoding']}\".encode()"
    model = create_model(shed, own_container(shed, code))
    files = {"large": b"x" * ((1 << 20) + 1), "fits": b"x" * (1 << 20)}

    reason, written = failure(shed, model, files, {}, {}, MaxPayloadInMB=1)

    assert "/in/large. The object is larger than MaxPayloadInMB, 1," in reason
    assert written == {"fits.out": "1048576 None"}
    assert transform(shed, model, files, {}, {}, MaxPayloadInMB=0)["large.out"] == "1048577 chunked"


@pytest.mark.parametrize("max_payload_mb", [0, 1], ids=["streamed", "read whole"])
def test_an_input_that_is_not_gzip_is_not_blamed_on_the_model(shed, sums, max_payload_mb):
    source = {"CompressionType": "Gzip"}

    reason, _ = failure(shed, sums, {"a.csv": "1,2\n" * 9}, source, {}, MaxPayloadInMB=max_payload_mb)

    assert "/in/a.csv. It is not a whole gzip file" in reason


def test_a_manifest_of_tf_records_passes_through_containers_in_series(shed):
    first = own_container(shed, "def answer(body, headers): return body.upper()", ANSWER_TYPE="text/upper")
    second = own_container(shed, "def answer(body, headers): return body + headers['Content-Type'].encode()")
    prefix = unique()
    shed.put(f"{prefix}/x/a", b"".join(struct.pack("<Q4x", 2) + word + bytes(4) for word in (b"ab", b"cd")))
    shed.put(f"{prefix}/x/left-out", "")
    manifest = shed.put(f"{prefix}.json", json.dumps([{"prefix": f"s3://{BUCKET}/{prefix}/"}, "x/a"]))

    written = transform(
        shed,
        create_model(shed, first, second),
        {},
        {"SplitType": "TFRecord"},
        data={"S3DataType": "ManifestFile", "S3Uri": manifest},
        BatchStrategy="SingleRecord",
    )

    assert written == {"x/a.out": "ABtext/upper\nCDtext/upper\n"}


def test_a_stopped_job_keeps_the_objects_that_were_whole(shed):
    model = create_model(
        shed, own_container(shed, "def answer(body, headers): return time.sleep(int(body)) or body")
    )
    name = submit_transform(shed, model, {"a": "0\n", "b": "0\n600\n"}, BatchStrategy="SingleRecord")
    wait_until(lambda: transform_outputs(shed, name))

    shed.client("sagemaker").stop_transform_job(TransformJobName=name)

    assert shed.wait(name)["TransformJobStatus"] == "Stopped"
    assert transform_outputs(shed, name) == {"a.out": "0\n"}
    listed = shed.client("sagemaker").list_transform_jobs(NameContains=name, StatusEquals="Stopped")
    assert len(listed["TransformJobSummaries"]) == 1


def test_a_failure_to_load_gives_the_exception_and_the_users_frame(shed):
    model = scripted_model(shed, "def model_fn(model_dir):\n    return {}['weights']\n")

    reason, _ = failure(shed, model, {"a": "1"})

    assert "KeyError: 'weights'" in reason
    assert "score.py" in reason


def test_a_hook_that_raises_gives_the_record_the_exception_and_the_users_frame(shed):
    script = """
        def model_fn(model_dir):
            return None

        def transform_fn(model, body, content_type, accept):
            return "\\n".join(str(float(line)) for line in body.split()), accept
    """

    name = submit_transform(shed, scripted_model(shed, script), {"a": "1\n2\nthree\n4\n"})

    reason = shed.wait(name)["FailureReason"]
    assert "record 3 of s3://" in shed.cli("why", name).stdout
    assert "record 3 of s3://" in reason
    assert "could not convert string to float: 'three'" in reason
    assert "score.py" in reason


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"MaxConcurrentTransforms": 17, "MaxPayloadInMB": 6}, "must be at most 100"),
        ({"DataProcessing": {"InputFilter": "$..a"}}, "is not a JSONPath"),
        ({"DataProcessing": {"InputFilter": "$.a"}}, "cannot select from CSV"),
        ({"DataProcessing": {"JoinSource": "Input"}, "target": {"Accept": "text/csv"}}, "AssembleWith"),
        ({"DataProcessing": {"JoinSource": "Input"}, "target": {"AssembleWith": "Line"}}, "Accept"),
        ({"data": {"S3DataType": "S3Prefix", "S3Uri": f"s3://{BUCKET}/nothing"}}, "No S3 objects found"),
    ],
)
def test_a_job_that_could_never_work_is_refused(shed, sums, fields, problem):
    with pytest.raises(ClientError, match=f"ValidationException.*{problem}"):
        submit_transform(shed, sums, {"a": "1"}, **fields)


@pytest.mark.full
def test_the_aws_cli_creates_a_model_and_a_job_and_waits_for_it(shed):
    name = unique()
    source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": shed.put(f"{name}/a.csv", "1,2")}}
    commands = [
        ["create-model", "--model-name", name, "--primary-container", json.dumps(own_container(shed, SUMS))],
        [
            "create-transform-job",
            f"--transform-job-name={name}",
            f"--model-name={name}",
            f"--transform-input={json.dumps({'DataSource': source})}",
            f"--transform-output=S3OutputPath=s3://{BUCKET}/{name}/out",
            "--transform-resources=InstanceType=ml.m5.large,InstanceCount=1",
        ],
        ["wait", "transform-job-completed-or-stopped", f"--transform-job-name={name}"],
    ]

    for command in commands:
        shed.cli("run", aws_cli(), "sagemaker", *command, check=True)

    assert transform_outputs(shed, name) == {"a.csv.out": "3"}
    again = shed.cli("rerun", f"transform/{name}", "--name", f"{name}-2", check=True)
    assert shed.wait(f"{name}-2")["TransformJobStatus"] == "Completed", again.stdout
    assert transform_outputs(shed, f"{name}-2") == {"a.csv.out": "3"}

"""The steps that need settings of their own: transforms, endpoints and Lambda functions. And tuning."""

import pytest
from botocore.exceptions import ClientError

from support import hosting, tuning
from support.keys import invite
from support.models import OWN_IMAGE_MAPPING, own_container, own_server_archive
from support.pipelines import CACHED, Pipeline, fail, get, join, parameter, step
from support.shed import BUCKET, Shed, unique

pytestmark = pytest.mark.xdist_group("pipeline steps")

FUNCTIONS = """
import time

def double(event, context):
    print("called as", context.function_name)
    return {"twice": 2 * event["number"]}

def slow(event, context):
    time.sleep(600)
"""
MAPPING = """
[[lambda_functions]]
pattern = "*:function:{name}"
folder = "{folder}"
handler = "app.{name}"
timeout_s = {timeout_s}
"""


@pytest.fixture(scope="module")
def shed(_nothing_reaches_aws, tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    (folder / "app.py").write_text(FUNCTIONS)
    double = MAPPING.format(name="double", folder=folder, timeout_s=600)
    slow = MAPPING.format(name="slow", folder=folder, timeout_s=1)
    started = Shed(tmp_path_factory.mktemp("home"), "fake_gpus = 0\n" + OWN_IMAGE_MAPPING + double + slow)
    yield started
    started.close()


def calling(name, function, number):
    arn = f"arn:aws:lambda:us-east-1:123456789012:function:{function}"
    outputs = [{"OutputName": "twice", "OutputType": "Integer"}]
    return step(name, "Lambda", {"number": number}, FunctionArn=arn, OutputParameters=outputs)


def test_a_members_lambda_steps_call_local_functions_with_a_log_and_a_time_limit(shed):
    _, member = invite(shed)
    execution = Pipeline(
        member,
        calling("good", "double", 21),
        fail("report", join(get("Steps.good.OutputParameters['twice']"))),
        calling("wrong", "double", None),
        calling("late", "slow", 1),
    ).run(status="Failed")
    reasons = {name: each.get("FailureReason") for name, each in execution.steps().items()}
    assert reasons["report"] == "42"
    assert "TypeError: unsupported operand" in reasons["wrong"]
    assert "Its job was stopped" in reasons["late"]
    jobs = shed.client("sagemaker").list_processing_jobs(NameContains=f"{execution.id}-good")
    (job,) = jobs["ProcessingJobSummaries"]
    assert shed.printed(job["ProcessingJobName"]) == ["called as double"]
    with pytest.raises(ClientError, match=r"Step 'a': No local function stands in for .*:other"):
        Pipeline(shed, calling("a", "other", 1))


@pytest.mark.full
def test_a_transform_is_cached_by_the_contents_of_its_model(shed):
    container = own_container(shed, "def answer(body, headers): return b'old'")
    source = {"S3DataType": "S3Prefix", "S3Uri": shed.put(f"{unique()}/rows", "1")}
    request = {
        "ModelName": get("Steps.model.ModelName"),
        "TransformInput": {"DataSource": {"S3DataSource": source}},
        "TransformOutput": {"S3OutputPath": join(f"s3://{BUCKET}/", get("Execution.PipelineExecutionId"))},
        "TransformResources": {"InstanceType": "ml.m5.large", "InstanceCount": 1},
    }
    model = step("model", "Model", {"PrimaryContainer": container})
    pipeline = Pipeline(shed, model, step("score", "Transform", request, **CACHED))
    assert shed.get(f"{pipeline.run().id}/rows.out") == b"old"
    assert pipeline.run().misses() == {}
    new_server = own_server_archive("def answer(body, headers): return b'new'")
    shed.put(container["ModelDataUrl"].removeprefix(f"s3://{BUCKET}/"), new_server)
    changed = pipeline.run()
    assert container["ModelDataUrl"] in changed.misses()["score"]
    assert shed.get(f"{changed.id}/rows.out") == b"new"
    shed.client("s3").delete_object(Bucket=BUCKET, Key=f"{changed.id}/rows.out")
    assert "is gone" in pipeline.run().misses()["score"]


def test_an_endpoint_is_created_and_then_updated(shed):
    name = unique()
    code = "def answer(body, headers): return os.environ['WORD'].encode()\nassert os.environ['WORD'] != 'bad'"
    config = {
        "EndpointConfigName": name,
        "ProductionVariants": [hosting.variant(get("Steps.model.ModelName"))],
    }
    pipeline = Pipeline(
        shed,
        step("model", "Model", {"PrimaryContainer": own_container(shed, code, WORD=get("Parameters.Word"))}),
        step("config", "EndpointConfig", config),
        step("deploy", "Endpoint", {"EndpointName": name, "EndpointConfigName": name}, after=["config"]),
        parameters=[parameter("Word", "String")],
    )
    for word, status, answer in [
        ("one", "Succeeded", "one"),
        ("two", "Succeeded", "two"),
        ("bad", "Failed", "two"),
    ]:
        assert pipeline.run({"Word": word}, status).made_by("deploy") == name
        assert (
            hosting.runtime(shed).invoke_endpoint(EndpointName=name, Body=b"?")["Body"].read().decode()
            == answer
        )
    pipeline.client.delete_endpoint(EndpointName=name)


@pytest.mark.full
def test_a_tuning_step_lists_its_best_trial_first_and_is_cached(shed):
    code = tuning.code_of(shed, "print(f\"loss={hp['x']}\")")
    request = tuning.tuning_request(tuning.listed(x=[2, 1]), static=code)
    best = get("Steps.tune.TrainingJobSummaries[0].TunedHyperParameters['x']")
    pipeline = Pipeline(shed, step("tune", "Tuning", request, **CACHED), fail("best", best))
    assert pipeline.run(status="Failed").metadata("best") == {"ErrorMessage": "1"}
    assert "CacheHitResult" in pipeline.run(status="Failed").steps()["tune"]

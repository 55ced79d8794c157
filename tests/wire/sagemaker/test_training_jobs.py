"""SageMaker's training calls, through boto3 against a real service."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import WaiterError

from support.components import needs_current_botocore
from support.s3 import refused, send_signed
from support.shed import BUCKET, ROLE, channel, resources, unique

QUICKLY = {"Delay": 0.05, "MaxAttempts": 2000}


@pytest.fixture(scope="module")
def sagemaker(shed):
    return shed.client("sagemaker")


def request(command="true", name=None, **fields):
    return {
        "TrainingJobName": name or unique(),
        "RoleArn": ROLE,
        "AlgorithmSpecification": {
            "TrainingImage": "trainshed",
            "TrainingInputMode": "File",
            "ContainerEntrypoint": ["sh", "-c", command],
        },
        "OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/out"},
        "ResourceConfig": resources(),
        "StoppingCondition": {"MaxRuntimeInSeconds": 600},
        **fields,
    }


def create(sagemaker, *arguments, **fields):
    arn = sagemaker.create_training_job(**request(*arguments, **fields))["TrainingJobArn"]
    return arn.rpartition("/")[2]


def ended(sagemaker, name):
    sagemaker.get_waiter("training_job_completed_or_stopped").wait(TrainingJobName=name, WaiterConfig=QUICKLY)
    return sagemaker.describe_training_job(TrainingJobName=name)


def listed(sagemaker, **filters):
    return [job["TrainingJobName"] for job in sagemaker.list_training_jobs(**filters)["TrainingJobSummaries"]]


@pytest.fixture(scope="module")
def family(shed, sagemaker):
    """Three ended jobs, made in the order b, c, a. Only c failed."""
    stem = unique("family")
    for letter, command in (("b", "true"), ("c", "exit 3"), ("a", "true")):
        shed.wait(create(sagemaker, command, f"{stem}-{letter}"))
    return stem


def test_describe_echoes_the_request_and_tells_the_outcome(shed, sagemaker):
    sent = request(
        'echo 1 > "${SM_MODEL_DIR:-/opt/ml/model}/weights"',
        HyperParameters={"lr": '"0.1"', "é": " a "},
        Environment={"PEM": "two\nlines"},
        InputDataConfig=[channel("train", shed.put(unique(), "1"))],
        VpcConfig={"Subnets": ["subnet-1"], "SecurityGroupIds": ["sg-1"]},
    )
    arn = sagemaker.create_training_job(**sent)["TrainingJobArn"]
    name = sent["TrainingJobName"]
    job = ended(sagemaker, name)

    assert job["TrainingJobArn"] == arn == f"arn:aws:sagemaker:us-east-1:123456789012:training-job/{name}"
    filled_in = ("InputDataConfig", "OutputDataConfig")
    assert [field for field in sent if job[field] != sent[field]] == sorted(filled_in, reverse=True)
    assert job["OutputDataConfig"] == {**sent["OutputDataConfig"], "KmsKeyId": "", "CompressionType": "GZIP"}
    assert (job["TrainingJobStatus"], job["SecondaryStatus"]) == ("Completed", "Completed")
    steps = job["SecondaryStatusTransitions"]
    assert [step["Status"] for step in steps][-4:] == ["Downloading", "Training", "Uploading", "Completed"]
    assert all(step["StatusMessage"] and step["StartTime"] <= step["EndTime"] for step in steps)
    assert (
        job["CreationTime"] <= job["TrainingStartTime"] <= job["TrainingEndTime"] <= job["LastModifiedTime"]
    )
    assert job["BillableTimeInSeconds"] == job["TrainingTimeInSeconds"] >= 1
    assert job["ModelArtifacts"]["S3ModelArtifacts"] == f"s3://{BUCKET}/out/{name}/output/model.tar.gz"
    assert shed.artifact(f"out/{name}") == {"weights": b"1\n"}


def test_a_retried_create_makes_one_job(shed):
    session = boto3.Session(shed.connection.access_key_id, shed.connection.secret, region_name="us-east-1")
    client = session.client("sagemaker", endpoint_url=shed.endpoint, config=Config(proxies={}))
    statuses = []

    def lose_the_first_answer(response, attempts, **_):
        statuses.append(response[0].status_code)
        return 0 if attempts == 1 else None

    client.meta.events.register_first("needs-retry.sagemaker.CreateTrainingJob", lose_the_first_answer)
    name = create(client, "echo ran")
    assert statuses == [200, 200]
    shed.wait(name)
    assert (listed(client, NameContains=name), shed.printed(name)) == ([name], ["ran"])


def test_only_one_of_several_creates_gets_a_name(sagemaker):
    name = unique()

    def try_to_create(_):
        try:
            return create(sagemaker, name=name)
        except sagemaker.exceptions.ResourceInUse as error:
            return error.response["Error"]["Code"]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(try_to_create, range(4))) == [*["ResourceInUse"] * 3, name]


@pytest.mark.parametrize(
    ("options", "letters"),
    [
        ({}, "acb"),
        ({"SortBy": "CreationTime"}, "bca"),
        ({"SortOrder": "Ascending"}, "bca"),
        ({"SortBy": "Name"}, "abc"),
        ({"SortBy": "Name", "SortOrder": "Descending"}, "cba"),
        ({"SortBy": "Status"}, "bac"),
        ({"StatusEquals": "Completed"}, "ab"),
        ({"StatusEquals": "Failed"}, "c"),
        ({"StatusEquals": "InProgress"}, ""),
        ({"StatusEquals": "Deleting"}, ""),
        ({"WarmPoolStatusEquals": "Available"}, ""),
    ],
)
@pytest.mark.parametrize("page_size", [1, 2, 100])
def test_list_filters_sorts_and_pages(sagemaker, family, options, letters, page_size):
    pages = sagemaker.get_paginator("list_training_jobs").paginate(
        NameContains=family, PaginationConfig={"PageSize": page_size}, **options
    )
    found = [[job["TrainingJobName"][-1] for job in page["TrainingJobSummaries"]] for page in pages]
    assert "".join(map("".join, found)) == letters
    assert max(map(len, found)) == min(page_size, len(letters))


@pytest.mark.parametrize("field", ["CreationTime", "LastModifiedTime"])
@needs_current_botocore
def test_list_filters_by_time(sagemaker, family, field):
    (middle,) = sagemaker.list_training_jobs(NameContains=f"{family}-c")["TrainingJobSummaries"]
    tick = timedelta(milliseconds=1)
    assert listed(sagemaker, NameContains=family, **{f"{field}After": middle[field] + tick}) == [
        f"{family}-a"
    ]
    assert listed(sagemaker, NameContains=family, **{f"{field}Before": middle[field] - tick}) == [
        f"{family}-b"
    ]


def test_list_refuses_a_token_that_is_not_its_own(sagemaker, family):
    token = sagemaker.list_training_jobs(NameContains=family, MaxResults=1)["NextToken"]
    for options in ({"NextToken": "é"}, {"NextToken": "W10="}, {"NextToken": token, "SortBy": "Name"}):
        with refused("ValidationException", "pagination token"):
            sagemaker.list_training_jobs(**options)


def test_a_failed_job_fails_the_waiter(sagemaker, family):
    with pytest.raises(WaiterError) as caught:
        ended(sagemaker, f"{family}-c")
    assert caught.value.last_response["FailureReason"].startswith("AlgorithmError")


def test_a_job_is_stopped_and_then_deleted(shed, sagemaker):
    name = create(sagemaker, "echo ready; exec sleep 600")
    shed.wait_for_log(name, "ready")
    with refused("ResourceInUse", "Stop it first"):
        sagemaker.delete_training_job(TrainingJobName=name)
    sagemaker.stop_training_job(TrainingJobName=name)
    assert ended(sagemaker, name)["TrainingJobStatus"] == "Stopped"
    with refused("ValidationException", "in status Stopped"):
        sagemaker.stop_training_job(TrainingJobName=name)

    sagemaker.delete_training_job(TrainingJobName=name)
    assert listed(sagemaker, NameContains=name) == []
    create(sagemaker, "echo again", name)
    ended(sagemaker, name)
    assert shed.printed(name) == ["again"]


def test_update_changes_and_ends_a_warm_pool(sagemaker):
    # No other test's job matches a pool with this role.
    name = create(sagemaker, ResourceConfig=resources(KeepAlivePeriodInSeconds=60), RoleArn=ROLE + unique())
    assert ended(sagemaker, name)["WarmPoolStatus"]["Status"] == "Available"
    assert listed(sagemaker, NameContains=name, WarmPoolStatusEquals="Available") == [name]

    def keep_alive(seconds):
        sagemaker.update_training_job(
            TrainingJobName=name, ResourceConfig={"KeepAlivePeriodInSeconds": seconds}
        )
        job = sagemaker.describe_training_job(TrainingJobName=name)
        return job["ResourceConfig"]["KeepAlivePeriodInSeconds"], job["WarmPoolStatus"]["Status"]

    assert keep_alive(900) == (900, "Available")
    assert keep_alive(0) == (0, "Terminated")
    with refused("ValidationException", "no warm pool"):
        keep_alive(60)
    with refused("ValidationException", "Profiler"):
        sagemaker.update_training_job(TrainingJobName=name, ProfilerConfig={"DisableProfiler": False})


def test_tags_are_added_replaced_and_deleted(sagemaker):
    def tags(**values):
        return [{"Key": key, "Value": value} for key, value in values.items()]

    arn = sagemaker.create_training_job(**request(Tags=tags(team="a", cost="1")))["TrainingJobArn"]
    assert sagemaker.add_tags(ResourceArn=arn, Tags=tags(team="é", new=""))["Tags"] == tags(team="é", new="")
    sagemaker.delete_tags(ResourceArn=arn, TagKeys=["cost", "absent"])
    with refused("ValidationException", "50"):
        sagemaker.add_tags(ResourceArn=arn, Tags=tags(**{f"k{number}": "" for number in range(49)}))
    found = sagemaker.list_tags(ResourceArn=arn)["Tags"]
    assert {tag["Key"]: tag["Value"] for tag in found} == {"team": "é", "new": ""}
    for other in (arn + "-other", arn.replace("training-job", "model")):
        with refused("ValidationException", "not found"):
            sagemaker.list_tags(ResourceArn=other)


@pytest.mark.parametrize("verb", ["describe", "stop", "update", "delete"])
def test_an_unknown_job_is_a_validation_error(sagemaker, verb):
    with pytest.raises(sagemaker.exceptions.ClientError, match="Requested resource not found") as caught:
        getattr(sagemaker, f"{verb}_training_job")(TrainingJobName="never-made")
    answer = caught.value.response
    assert answer["Error"]["Code"] == "ValidationException"
    assert (answer["ResponseMetadata"]["HTTPStatusCode"], answer["ResponseMetadata"]["RetryAttempts"]) == (
        400,
        0,
    )
    assert answer["ResponseMetadata"]["RequestId"]


def test_bad_calls_get_aws_errors_and_make_no_job(shed, sagemaker):
    name = unique()
    with refused("ValidationException", "1 validation error detected: Value 'a_b' at 'trainingJobName'"):
        create(sagemaker, name="a_b")
    with refused("ValidationException", "does not serve AlgorithmSpecification.AlgorithmName"):
        create(
            sagemaker, name=name, AlgorithmSpecification={"AlgorithmName": "a", "TrainingInputMode": "File"}
        )
    with refused("UnsupportedOperation", "ListDomains"):
        sagemaker.list_domains()
    target = {"X-Amz-Target": "SageMaker.CreateTrainingJob"}
    answer = send_signed(shed, "POST", "/", b"{", target, service="sagemaker")
    assert (answer.status, answer.headers["x-amzn-ErrorType"]) == (400, "SerializationException")
    assert listed(sagemaker, NameContains=name) == []


def test_a_job_that_may_start_jobs_cannot_name_local_code(new_shed, tmp_path):
    shed = new_shed('job_key_allows = ["sagemaker:CreateTrainingJob"]')
    inner = request(
        HyperParameters={"sagemaker_program": "a.py", "sagemaker_submit_directory": str(tmp_path)}
    )
    reason = shed.failure(f"import boto3; boto3.client('sagemaker').create_training_job(**{inner!r})")
    assert "only the owner's key may name" in reason

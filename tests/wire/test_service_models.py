"""Real responses, as they are on the wire, against botocore's service models.

botocore itself drops the members that it does not know and checks nothing, while the SDKs' typed layers and other
languages' clients are stricter.
"""

import json
import time
from collections import defaultdict
from xml.etree import ElementTree

import boto3
import botocore.session
import pytest
import regex
from botocore.config import Config

from support.components import needs_current_botocore
from support.shed import BUCKET, GATED, ROLE, Shed, channel, resources, unique
from support.tuning import describe_tuning, listed, span, start_tuning, trials_of, wait_for_tuning
from support.waiting import wait_until
from trainshed.model.jobs.events import Phase
from trainshed.model.jobs.job import PoolStatus, Status
from trainshed.protocol.sagemaker.training.describe import NOT_ECHOED, aws_name

pytestmark = pytest.mark.xdist_group("service-models")

GROUP = "/aws/sagemaker/TrainingJobs"
NUMBER = (int, float)
JSON_TYPES = {
    "structure": (dict,),
    "map": (dict,),
    "list": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "long": (int,),
    "float": NUMBER,
    "double": NUMBER,
    "timestamp": NUMBER,
}
MEASURED = {
    "TrainingImage": "trainshed",
    "TrainingInputMode": "File",
    "MetricDefinitions": [{"Name": "loss", "Regex": r"loss=(\S+)"}],
}


def mismatches(shape, value, path):
    if type(value) not in JSON_TYPES[shape.type_name]:
        yield f"{path}: {value!r} is no {shape.type_name}"
        return
    limits = shape.metadata
    size = len(value) if isinstance(value, str | list | dict) else value
    if not limits.get("min", size) <= size <= limits.get("max", size):
        yield f"{path}: {value!r} is out of bounds"
    if value not in limits.get("enum", [value]):
        yield f"{path}: {value!r} is not in the enum"
    if limits.get("pattern", ".*") != ".*" and not regex.fullmatch(limits["pattern"], value):
        yield f"{path}: {value!r} does not match {limits['pattern']}"
    if shape.type_name == "structure":
        yield from (f"{path}.{name} is missing" for name in shape.required_members if name not in value)
        for name, member in value.items():
            if name in shape.members:
                yield from mismatches(shape.members[name], member, f"{path}.{name}")
            else:
                yield f"{path}.{name} is not a member"
    elif shape.type_name == "list":
        for item in value:
            yield from mismatches(shape.member, item, path)
    elif shape.type_name == "map":
        for key, item in value.items():
            yield from (*mismatches(shape.key, key, path), *mismatches(shape.value, item, f"{path}.{key}"))


def from_xml(shape, element):
    """As the JSON protocol would have it."""
    if shape is None or shape.type_name == "string":
        return element.text or ""
    if shape.type_name == "structure":
        named = {child.tag.rpartition("}")[2]: child for child in element}
        return {name: from_xml(shape.members.get(name), child) for name, child in named.items()}
    if shape.type_name == "list":
        return [from_xml(shape.member, child) for child in element.findall("{*}member")]
    if shape.type_name == "timestamp":
        return botocore.utils.parse_timestamp(element.text).timestamp()
    return json.loads(element.text)


class Witness:
    """Makes clients that hold each successful response against its operation's model."""

    def __init__(self, shed):
        self.shed, self.faults, self.seen = shed, set(), defaultdict(list)

    def client(self, name, protocol=None):
        core, key = botocore.session.get_session(), self.shed.connection
        if protocol:
            core.get_component("data_loader").load_service_model(name, "service-2")["metadata"].update(
                protocol=protocol, protocols=[protocol]
            )
        session = boto3.Session(key.access_key_id, key.secret, region_name="us-east-1", botocore_session=core)
        config = Config(proxies={}, parameter_validation=False)
        client = session.client(name, endpoint_url=self.shed.endpoint, config=config)
        client.meta.events.register("after-call", self._check)
        return client

    def _check(self, http_response, model, **_):
        if http_response.status_code != 200 or model.output_shape is None:
            return
        if http_response.content.startswith(b"<"):
            result = ElementTree.fromstring(http_response.content).find(f"{{*}}{model.name}Result")
            document = from_xml(model.output_shape, result)
        else:
            document = json.loads(http_response.content)
        self.seen[model.name].append(document)
        self.faults.update(mismatches(model.output_shape, document, model.name))


@pytest.fixture(scope="module")
def service(_nothing_reaches_aws, tmp_path_factory):
    """With one slot, so that a job can be seen to wait."""
    own = Shed(tmp_path_factory.mktemp("home"), "slots = 1\nfake_gpus = 0\n")
    yield own
    own.close()


@pytest.fixture
def witness(service):
    watching = Witness(service)
    yield watching
    assert watching.seen
    assert sorted(watching.faults) == []


def paged(client, operation, key, **request):
    """Every item, by the paginator, one to a page."""
    pages = client.get_paginator(operation).paginate(**request, PaginationConfig={"PageSize": 1})
    return [item for page in pages for item in page[key]]


def test_the_check_finds_each_kind_of_mismatch():
    shape = botocore.session.get_session().get_service_model("sagemaker").shape_for("TrainingJobSummary")
    wrong = {"TrainingJobName": "a" * 64, "CreationTime": "now", "TrainingJobStatus": "Done", "Other": 1}
    found = "\n".join(mismatches(shape, wrong, ""))
    for words in ("missing", "out of bounds", "not match", "no timestamp", "the enum", "not a member"):
        assert words in found


@pytest.mark.parametrize(
    ("states", "shape"),
    [
        (Phase, "SecondaryStatus"),
        (Status, "TrainingJobStatus"),
        (Status, "HyperParameterTuningJobStatus"),
        (PoolStatus, "WarmPoolResourceStatus"),
    ],
)
def test_every_state_has_a_name_that_aws_knows(states, shape):
    known = botocore.session.get_session().get_service_model("sagemaker").shape_for(shape).enum
    assert set(map(aws_name, states)) <= set(known)


def test_describe_echoes_every_field_that_it_has_and_no_other():
    model = botocore.session.get_session().get_service_model("sagemaker")
    sent = model.operation_model("CreateTrainingJob").input_shape.members
    shown = model.operation_model("DescribeTrainingJob").output_shape.members
    unlike = {name for name in sent if name not in shown or shown[name].name != sent[name].name}
    assert unlike == set(NOT_ECHOED)


def test_training_jobs_in_each_state(service, witness):
    sagemaker = witness.client("sagemaker")

    def look(*names):
        sagemaker.list_training_jobs()
        return [sagemaker.describe_training_job(TrainingJobName=name)["SecondaryStatus"] for name in names]

    stubborn = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); print('loss=1')\n" + GATED
    held = service.hold(
        stubborn,
        AlgorithmSpecification=MEASURED,
        InputDataConfig=[channel("train", service.put("data/rows.csv", "1"))],
        CheckpointConfig={"S3Uri": f"s3://{BUCKET}/checkpoints"},
        Environment={"A": "1"},
        SessionChainingConfig={"EnableSessionTagChaining": False},
        Tags=[{"Key": "a", "Value": "1"}],
    )
    never, failed = service.submit("pass"), service.submit("raise ValueError('\\n\\N{SNOWMAN}' * 2000)")
    assert look(held, never) == ["Training", "Pending"]
    sagemaker.stop_training_job(TrainingJobName=never)
    sagemaker.stop_training_job(TrainingJobName=held)
    assert look(held) == ["Stopping"]
    service.release(held)
    pooled = [service.run("pass", ResourceConfig=resources(KeepAlivePeriodInSeconds=60)) for _ in range(2)]
    assert look(held, never, failed, *pooled) == ["Stopped", "Stopped", "Failed", "Completed", "Completed"]
    arn = sagemaker.update_training_job(
        TrainingJobName=pooled[1], ResourceConfig={"KeepAlivePeriodInSeconds": 0}
    )["TrainingJobArn"]
    look(*pooled)
    pools = {job.get("WarmPoolStatus", {}).get("Status") for job in witness.seen["DescribeTrainingJob"]}
    assert pools == {None, "Available", "Reused", "Terminated"}

    tags = [{"Key": "b", "Value": ""}, {"Key": "c", "Value": "2"}]
    sagemaker.add_tags(ResourceArn=arn, Tags=tags)
    assert sagemaker.get_paginator("list_tags").paginate(ResourceArn=arn).build_full_result()["Tags"] == tags
    sagemaker.delete_tags(ResourceArn=arn, TagKeys=["b"])
    names = [job["TrainingJobName"] for job in paged(sagemaker, "list_training_jobs", "TrainingJobSummaries")]
    assert names[:5] == [*pooled[::-1], failed, never, held]

    waiter, once = sagemaker.get_waiter("training_job_completed_or_stopped"), {"MaxAttempts": 1}
    for name in (held, pooled[0]):
        waiter.wait(TrainingJobName=name, WaiterConfig=once)
    for name in (failed, "absent"):
        with pytest.raises(botocore.exceptions.WaiterError, match="terminal failure"):
            waiter.wait(TrainingJobName=name, WaiterConfig=once)


@needs_current_botocore
def test_what_a_request_left_out_is_filled_in_validly(service, witness):
    sagemaker = witness.client("sagemaker")
    group = {"InstanceType": "ml.m5.large", "InstanceCount": 1, "InstanceGroupName": "only"}
    for config in (
        {"InstanceType": "ml.m5.large"},
        {"InstanceGroups": [group]},
        {"InstancePreferences": [{"InstanceType": "ml.m5.large", "InstanceCount": 1}]},
    ):
        name = unique()
        sagemaker.create_training_job(
            TrainingJobName=name,
            RoleArn=ROLE,
            AlgorithmSpecification={**MEASURED, "ContainerEntrypoint": ["true"]},
            OutputDataConfig={"S3OutputPath": f"s3://{BUCKET}"},
            ResourceConfig=config,
        )
        service.wait(name)
        sagemaker.describe_training_job(TrainingJobName=name)


def test_tuning_jobs_in_each_state(service, witness):
    sagemaker = witness.client("sagemaker")

    def look(name):
        asked = {"HyperParameterTuningJobName": name}
        paged(sagemaker, "list_hyper_parameter_tuning_jobs", "HyperParameterTuningJobSummaries")
        trials = paged(
            sagemaker, "list_training_jobs_for_hyper_parameter_tuning_job", "TrainingJobSummaries", **asked
        )
        for trial in trials:
            sagemaker.describe_training_job(TrainingJobName=trial["TrainingJobName"])
        return sagemaker.describe_hyper_parameter_tuning_job(**asked)["HyperParameterTuningJobStatus"]

    def ended(*arguments, **keywords):
        return wait_for_tuning(service, start_tuning(service, *arguments, **keywords))[
            "HyperParameterTuningJobName"
        ]

    parent = ended("print('loss=%s' % (1 / hp['x']))", listed(x=[0, 1]))
    assert look(parent) == "Completed"
    assert look(ended("raise ValueError('x' * 2000)", listed(x=[0]))) == "Failed"

    warm_start = {
        "ParentHyperParameterTuningJobs": [{"HyperParameterTuningJobName": parent}],
        "WarmStartType": "IdenticalDataAndAlgorithm",
    }
    script = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); print('loss=2'); gate.wait()"
    name = start_tuning(service, script, span("x", 1, 9), "Random", 2, fields={"WarmStartConfig": warm_start})
    wait_until(lambda: describe_tuning(service, name)["TrainingJobStatusCounters"]["InProgress"] == 2)
    first = trials_of(service, name)[0]["TrainingJobName"]
    service.wait_for_log(first, "at the gate")
    assert look(name) == "InProgress"
    sagemaker.stop_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
    assert look(name) == "Stopping"
    service.release(first)
    wait_for_tuning(service, name)
    assert look(name) == "Stopped"


@pytest.fixture(scope="module")
def measured(service):
    return service.run("print('loss=2\\n\\n\\tloss=1')", AlgorithmSpecification=MEASURED)


def test_logs(witness, measured):
    logs = witness.client("logs")
    assert GROUP in [each["logGroupName"] for each in paged(logs, "describe_log_groups", "logGroups")]
    streams = [
        each["logStreamName"]
        for each in paged(logs, "describe_log_streams", "logStreams", logGroupName=GROUP)
    ]
    (stream,) = [name for name in streams if name.startswith(measured)]
    events = logs.get_log_events(logGroupName=GROUP, logStreamName=stream)["events"]
    found = paged(logs, "filter_log_events", "events", logGroupName=GROUP, logStreamNames=[stream])
    assert [event["message"] for event in found] == [event["message"] for event in events] != []


@pytest.mark.parametrize("protocol", ["json", "query"])
@needs_current_botocore
def test_metrics(witness, measured, protocol):
    cloudwatch = witness.client("cloudwatch", protocol)
    dimensions = [{"Name": "TrainingJobName", "Value": measured}]
    pages = cloudwatch.get_paginator("list_metrics").paginate(Dimensions=dimensions)
    (metric,) = pages.build_full_result()["Metrics"]
    period = {"StartTime": time.time() - 3600, "EndTime": time.time() + 60, "Period": 7200}
    answer = cloudwatch.get_metric_statistics(**metric, **period, Statistics=["Sum", "SampleCount"])
    assert [(point["Sum"], point["SampleCount"]) for point in answer["Datapoints"]] == [(3, 2)]
    assert protocol.replace("query", "xml") in answer["ResponseMetadata"]["HTTPHeaders"]["content-type"]
    with pytest.raises(cloudwatch.exceptions.MissingRequiredParameterException):
        cloudwatch.get_metric_statistics(**period, Statistics=["Sum"])
    with pytest.raises(cloudwatch.exceptions.InvalidParameterCombinationException):
        cloudwatch.get_metric_statistics(**metric, **period)
    with pytest.raises(cloudwatch.exceptions.InvalidParameterValueException):
        cloudwatch.list_metrics(NextToken="nonsense")


def test_identity_and_roles(witness):
    witness.client("sts").get_caller_identity()
    iam = witness.client("iam")
    (role,) = paged(iam, "list_roles", "Roles")
    iam.get_waiter("role_exists").wait(RoleName=role["RoleName"])
    asked = {"PolicySourceArn": role["Arn"], "ActionNames": ["s3:GetObject", "s3:PutObject"]}
    assert len(paged(iam, "simulate_principal_policy", "EvaluationResults", **asked)) == 2

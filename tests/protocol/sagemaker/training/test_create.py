import json
import re
from contextlib import suppress

import botocore.session
import pytest
from botocore.validate import ParamValidator
from hypothesis import given, settings
from hypothesis import strategies as st

from support.components import needs_current_botocore
from support.create_request import algorithm, channel, create_request, parse, resources
from trainshed.model.data.locations import LocalLocation, S3Location
from trainshed.model.jobs.spec import Channel, Checkpoints, Fault, InputMode, InstanceGroup, MetricRule
from trainshed.model.resources import OWNER
from trainshed.protocol.errors import InvalidRequest, MalformedRequest
from trainshed.protocol.sagemaker.training.create import parse_create_request

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)

XGBOOST = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-xgboost:1.7-1"
GROUP = {"InstanceGroupName": "main", "InstanceType": "ml.g5.xlarge", "InstanceCount": 1}
VPC = {"Subnets": ["subnet-1", "subnet-2"], "SecurityGroupIds": ["sg-1"]}
CODE_FIELDS = [
    ("HyperParameters", "sagemaker_submit_directory"),
    ("Environment", "SAGEMAKER_SUBMIT_DIRECTORY"),
]
FULL = {
    "AlgorithmSpecification": algorithm(
        ContainerEntrypoint=["bash"],
        ContainerArguments=["-c", "true"],
        MetricDefinitions=[{"Name": "loss", "Regex": r"loss=(\S+)"}],
    ),
    "HyperParameters": {"lr": '"0.1"'},
    "Environment": {"PEM": "two\nlines"},
    "InputDataConfig": [
        channel(source={"S3DataDistributionType": "ShardedByS3Key"}, ContentType="text/csv"),
        channel("local", "file:///data/a b", InputMode="FastFile"),
    ],
    "OutputDataConfig": {"S3OutputPath": "s3://bucket", "CompressionType": "NONE"},
    "CheckpointConfig": {"S3Uri": "s3://bucket/ck", "LocalPath": "/opt/ml/ck/"},
    "StoppingCondition": {
        "MaxRuntimeInSeconds": 60,
        "MaxWaitTimeInSeconds": 90,
        "MaxPendingTimeInSeconds": 1800,
    },
    "RetryStrategy": {"MaximumRetryAttempts": 3},
    "EnableManagedSpotTraining": True,
    "EnableNetworkIsolation": True,
    "Tags": [{"Key": "équipe", "Value": ""}],
}


def refusal(**request):
    with pytest.raises(InvalidRequest) as caught:
        parse(**request)
    return str(caught.value)


def parse_body(body, header=None):
    return parse_create_request(body, options_header=header, region="us-east-1", submitter=OWNER)


def metric(regex):
    return {"AlgorithmSpecification": algorithm(MetricDefinitions=[{"Name": "m", "Regex": regex}])}


@needs_current_botocore
def test_a_full_request_becomes_its_spec():
    parsed = parse(**FULL, options={"faults": [{"kind": "interrupt", "at_log": "step 3"}]})
    spec = parsed.spec

    assert spec.arn == "arn:aws:sagemaker:eu-west-1:123456789012:training-job/job"
    assert (spec.entrypoint, spec.arguments) == (("bash",), ("-c", "true"))
    assert (spec.hyperparameters, spec.variables) == ({"lr": '"0.1"'}, {"PEM": "two\nlines"})
    assert spec.channels == (
        Channel(name="train", source=S3Location("bucket", "data"), content_type="text/csv", sharded=True),
        Channel(name="local", source=LocalLocation("/data/a b"), mode=InputMode.FAST_FILE),
    )
    assert (spec.output_path, spec.compress_output) == (S3Location("bucket", ""), False)
    assert spec.checkpoints == Checkpoints(S3Location("bucket", "ck"), "/opt/ml/ck")
    assert spec.metric_rules == (MetricRule("loss", r"loss=(\S+)"),)
    assert (spec.max_runtime_s, spec.max_wait_s, spec.max_pending_s, spec.max_retries) == (60, 90, 1800, 3)
    assert (spec.spot, spec.network_isolation, spec.notices) == (True, True, ())
    assert spec.options.faults == (Fault(kind="interrupt", at_log="step 3"),)
    assert parsed.tags == {"équipe": ""}
    assert parsed.request == create_request(**FULL)


def test_violations_are_joined_in_aws_words():
    name = "a_" * 32
    assert refusal(TrainingJobName=name) == (
        f"2 validation errors detected: Value '{name}' at 'trainingJobName' failed to satisfy constraint:"
        f" Member must have length less than or equal to 63; Value '{name}' at 'trainingJobName' failed to"
        " satisfy constraint: Member must satisfy regular expression pattern:"
        " [a-zA-Z0-9](-*[a-zA-Z0-9]){0,62}"
    )


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"RoleArn": None}, "1 validation error detected: Value null at 'roleArn'"),
        ({"TrainingJobName": "job\n"}, "at 'trainingJobName'"),
        ({"RoleArn": "arn:aws:iam::" + "\u0661" * 12 + ":role/r"}, "at 'roleArn'"),
        (
            {"HyperParameters": {"k": "v" * 2501}},
            "Map value must satisfy constraint: [Member must have length",
        ),
        ({"HyperParameters": {str(n): "" for n in range(101)}}, "length less than or equal to 100"),
        ({"Environment": {"A-B": ""}}, "Map keys must satisfy constraint"),
        ({"HyperParameters": {"k": "a\0"}}, "HyperParameters.k holds a NUL"),
        ({"InputDataConfig": [channel(), channel("a/b")]}, "at 'inputDataConfig.2.member.channelName'"),
        ({"InputDataConfig": [channel("..")]}, "cannot be named '..'"),
        ({"InputDataConfig": [channel(), channel()]}, "ChannelName 'train' is given 2 times"),
        ({"InputDataConfig": [channel(uri="file://data")]}, "relative path"),
        ({"InputDataConfig": [channel(uri="file:///" + "x" * 256)]}, "longer than a path"),
        ({"InputDataConfig": [channel(uri="https://example.com/a")]}, "not an S3 address"),
        ({"InputDataConfig": [{"ChannelName": "a", "DataSource": {}}]}, "exactly one of S3DataSource"),
        ({"InputDataConfig": [channel(CompressionType="Gzip")]}, "Gzip is for Pipe mode"),
        (
            {"InputDataConfig": [channel(InputMode="FastFile", source={"S3DataType": "ManifestFile"})]},
            "needs S3Prefix",
        ),
        ({"InputDataConfig": [channel(source={"S3DataType": "AugmentedManifestFile"})]}, "needs Pipe mode"),
        ({"InputDataConfig": [channel(source={"InstanceGroupNames": ["x"]})]}, "which the job lacks"),
        ({"AlgorithmSpecification": None}, "TrainingImage is required"),
        ({"ResourceConfig": None}, "exactly one of InstanceType"),
        ({"ResourceConfig": resources(InstanceGroups=[GROUP])}, "exactly one of InstanceType"),
        ({"ResourceConfig": resources(InstanceType="ml.m5.lagre")}, "enum value set"),
        ({"ResourceConfig": resources(InstanceCount=0)}, "at least 1"),
        ({"ResourceConfig": resources(SelectedInstanceCount=1)}, "read-only"),
        ({"RetryStrategy": {"MaximumRetryAttempts": 31}}, "value less than or equal to 30"),
        ({"EnableManagedSpotTraining": True}, "must be present"),
        ({"StoppingCondition": {"MaxWaitTimeInSeconds": 5}}, "only supported when"),
        (
            {**FULL, "StoppingCondition": {"MaxRuntimeInSeconds": 6, "MaxWaitTimeInSeconds": 5}},
            "5 is less than 6",
        ),
        ({**FULL, "ResourceConfig": resources(KeepAlivePeriodInSeconds=1)}, "with managed spot"),
        (
            {"ResourceConfig": {"InstanceGroups": [GROUP], "KeepAlivePeriodInSeconds": 1}},
            "with InstanceGroups",
        ),
        ({"Tags": [{"Key": "a", "Value": "1"}] * 2}, "given twice"),
        (metric("loss=(["), "metric 'm' is not a valid regular expression"),
        (metric("((a{999}){999}){999}"), "repeats too much"),
        ({"options": {"colour": 1}}, "unknown field `colour`"),
        ({"options": {"interpreter": "python"}}, "not an absolute path"),
        ({"options": {"environment": {"A=": ""}}}, "cannot be the name"),
        ({"options": {"setup_commands": ["a\0"]}}, "holds a NUL"),
        ({"options": {"retry_exit_codes": [0]}}, "from 1 to 255"),
        ({"options": {"retry_log_patterns": ["("]}}, "not a valid regular expression"),
        ({"options": {"faults": [{"kind": "interrupt"}]}}, "exactly one of after_s and at_log"),
        ({"options": {"faults": [{"kind": "lose-host", "at_log": "*"}]}}, "not a valid regular expression"),
        ({"options": {"faults": [{"kind": "lose-host", "after_s": -1}]}}, "after -1 seconds"),
    ],
)
@needs_current_botocore
def test_a_bad_request_is_refused_with_its_cause(overrides, expected):
    assert expected in refusal(**overrides)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"ResourceConfig": resources(InstanceCount=2**31 - 1)}, "more than 1024 instances"),
        ({"InputDataConfig": [channel(source={"S3DataType": "Converse"})]}, "S3DataType Converse"),
        ({"AlgorithmSpecification": {"AlgorithmName": "a", "TrainingInputMode": "File"}}, "AlgorithmName"),
    ],
)
def test_what_cannot_run_is_refused_as_unserved(overrides, expected):
    assert re.match(f"trainshed does not serve .*{expected}", refusal(**overrides))


@pytest.mark.parametrize(
    ("image", "way_out"),
    [
        ("xgboost:1", 'retrieve("xgboost", region, "1.7-1")'),
        ("xgboost:latest", 'retrieve("xgboost", region, "1.7-1")'),
        ("sagemaker-xgboost:latest", "such as 1.7-1"),
        ("linear-learner:1", "SGDClassifier"),
        ("forecasting-deepar:1", "GluonTS"),
    ],
)
def test_a_closed_algorithm_is_refused_with_the_nearest_open_way(image, way_out):
    message = refusal(AlgorithmSpecification=algorithm(TrainingImage=f"{XGBOOST.partition('/')[0]}/{image}"))
    assert message.startswith("trainshed does not serve ")
    assert way_out in message


def test_built_in_xgboost_gets_no_more_metric_definitions_than_a_request_may_have():
    own = [{"Name": "train:rmse", "Regex": "mine=(.+)"}]
    spec = parse(
        AlgorithmSpecification=algorithm(TrainingImage=XGBOOST, MetricDefinitions=own),
        HyperParameters={"eval_metric": "error@0.7,r2", "_tuning_objective_metric": "validation:recall"},
    ).spec
    regexes = {rule.name: rule.regex for rule in spec.metric_rules}
    assert len(regexes) == len(spec.metric_rules) <= 40
    assert {"validation:recall", "train:error@0.7", "validation:r2", "validation:rmse"} <= set(regexes)
    assert regexes["train:rmse"] == "mine=(.+)"


def test_a_built_in_image_is_accepted_with_a_script():
    image = algorithm(TrainingImage=XGBOOST)
    assert (
        parse(AlgorithmSpecification=image, HyperParameters={"sagemaker_program": "t.py"}).spec.image
        == XGBOOST
    )


@pytest.mark.parametrize(
    "overrides",
    [
        {"InputDataConfig": [channel(uri="file:///data")]},
        {"OutputDataConfig": {"S3OutputPath": "file:///out"}},
        {"CheckpointConfig": {"S3Uri": "file:///checkpoints"}},
        {"options": {"interpreter": "/usr/bin/python3"}},
        *(
            {field: {name: source}}
            for field, name in CODE_FIELDS
            for source in ("/srv/code", "file:///opt/ml/code", "/opt/ml/../../srv", "/opt/mlx", "code")
        ),
        {"HyperParameters": {"sagemaker_submit_directory": r'"\/srv/code"'}},
    ],
)
def test_only_the_owner_names_things_on_this_machine(overrides):
    assert parse(**overrides).spec.name == "job"
    assert "the owner's key" in refusal(owner=False, **overrides)


@pytest.mark.parametrize("source", ["s3://b/code.tar.gz", "/opt/ml/input/data/code/a.tar.gz", "/opt/ml/code"])
def test_any_key_names_code_in_s3_or_inside_the_job(source):
    settings = {field: {name: source} for field, name in CODE_FIELDS}
    assert parse(owner=False, **settings).spec.name == "job"
    assert (
        parse(owner=False, HyperParameters={"sagemaker_submit_directory": json.dumps(source)}).spec.name
        == "job"
    )


@pytest.mark.parametrize(
    "url",
    [
        "https://my.bucket.s3.eu-west-1.amazonaws.com/a%20b/c",
        "https://my.bucket.s3.amazonaws.com/a%20b/c",
        "https://s3-eu-west-1.amazonaws.com/my.bucket/a%20b/c",
    ],
)
def test_an_s3_url_names_a_bucket_and_key(url):
    assert parse(InputDataConfig=[channel(uri=url)]).spec.channels[0].source == S3Location(
        "my.bucket", "a b/c"
    )


@pytest.mark.parametrize(
    "path",
    [
        *("/", "ck", "/opt", "/opt/ml/", "/opt/ml/model", "/opt/ml/output", "/opt/ml/input/data/x"),
        *("/tmp", "//usr/local/ck", "/etc/./ck", "/data/../etc"),
    ],
)
def test_a_checkpoint_folder_cannot_hide_what_the_job_needs(path):
    assert "LocalPath" in refusal(CheckpointConfig={"S3Uri": "s3://b/c", "LocalPath": path})


@pytest.mark.parametrize(
    ("path", "expected"),
    [(None, "/opt/ml/checkpoints"), ("//tmp//ck/./", "/tmp/ck"), ("/usrdata", "/usrdata")],
)
def test_a_checkpoint_folder_is_normalised(path, expected):
    assert (
        parse(CheckpointConfig={"S3Uri": "s3://b/c", "LocalPath": path}).spec.checkpoints.local_path
        == expected
    )


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"InstanceType": "local_gpu"}, InstanceGroup(instance_type="local_gpu")),
        ({"InstanceGroups": [GROUP]}, InstanceGroup(name="main", instance_type="ml.g5.xlarge")),
        (
            {"InstancePreferences": [{"InstanceType": "ml.g5.xlarge"}, {"InstanceType": "ml.m5.large"}]},
            InstanceGroup(instance_type="ml.g5.xlarge"),
        ),
    ],
)
@needs_current_botocore
def test_each_way_to_name_an_instance_gives_a_group(config, expected):
    assert parse(ResourceConfig=config).spec.instance_groups == (expected,)


def test_the_sdks_defaults_give_no_notice():
    spec = parse(
        DebugHookConfig={"S3OutputPath": "s3://b/", "CollectionConfigurations": []},
        ProfilerConfig={"S3OutputPath": "s3://b/", "DisableProfiler": False},
        ProfilerRuleConfigurations=[
            {"RuleConfigurationName": "ProfilerReport-17", "RuleEvaluatorImage": "i"}
        ],
        EnableInterContainerTrafficEncryption=False,
        RemoteDebugConfig={"EnableRemoteDebug": False},
        OutputDataConfig={"S3OutputPath": "s3://b/", "KmsKeyId": ""},
    ).spec
    assert spec.notices == ()


def test_each_field_without_effect_gives_one_notice():
    notices = parse(
        **metric("no group"),
        VpcConfig=VPC,
        InputDataConfig=[channel(ShuffleConfig={"Seed": 0})],
        ProfilerConfig={"ProfilingIntervalInMilliseconds": 500},
        ResourceConfig=resources(Invented=1),
    ).spec.notices
    subjects = [
        "VpcConfig",
        "ProfilerConfig",
        "'m'",
        "ShuffleConfig",
        "'ResourceConfig.Invented'",
    ]
    assert [subject in notice for subject, notice in zip(subjects, notices, strict=True)] == [True] * 5


def test_pools_match_on_aws_fields_only():
    def match(**overrides):
        return parse(**{"VpcConfig": VPC, **overrides}).spec.pool_match

    assert match() == match(
        TrainingJobName="other",
        AlgorithmSpecification=algorithm(TrainingImage="other"),
        ResourceConfig=resources(KeepAlivePeriodInSeconds=9),
        VpcConfig={**VPC, "Subnets": VPC["Subnets"][::-1]},
        EnableNetworkIsolation=False,
    )
    different = [
        match(),
        match(RoleArn="arn:aws:iam::123456789012:role/other"),
        match(ResourceConfig=resources(InstanceType="ml.c5.xlarge")),
        match(ResourceConfig=resources(VolumeSizeInGB=31)),
        match(ResourceConfig=resources(VolumeKmsKeyId="k")),
        match(VpcConfig=None),
        match(EnableNetworkIsolation=True),
        match(EnableInterContainerTrafficEncryption=True),
    ]
    assert len(set(different)) == len(different)


@pytest.mark.parametrize(
    "body",
    [
        *(b"{", b"[]", b"\xff", b'{"RoleArn": "\\ud800"}', b'{"RoleArn": "\xff"}', b'{"Tags": [null]}'),
        *(b'{"HyperParameters": {"a": 1}}', b'{"RetryStrategy": {"MaximumRetryAttempts": true}}'),
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_a_malformed_body_is_refused(body):
    with pytest.raises(MalformedRequest):
        parse_body(body)


def test_a_huge_value_gives_a_short_error():
    assert len(refusal(TrainingJobName="a-" * 500_000, Tags=[{"Key": "!", "Value": "!"}] * 50)) < 4000


@seeded
@given(st.text("ab9-_.\n é", max_size=70))
def test_a_name_is_accepted_exactly_when_aws_accepts_it(name):
    if re.fullmatch("[ab9]([ab9-]{0,61}[ab9])?", name):
        assert parse(TrainingJobName=name).spec.name == name
    else:
        assert "'trainingJobName'" in refusal(TrainingJobName=name)


def paths_in(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    return [path] * bool(path) + [found for key, child in children for found in paths_in(child, (*path, key))]


INPUT_SHAPE = (
    botocore.session.get_session().get_service_model("sagemaker").shape_for("CreateTrainingJobRequest")
)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@settings(seeded, max_examples=500)
@given(st.sampled_from(paths_in(create_request(**FULL))), ANY_JSON)
def test_a_changed_request_is_refused_or_valid_for_botocore(path, value):
    request = parent = json.loads(json.dumps(create_request(**FULL)))
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value

    with suppress(InvalidRequest):
        kept = parse_body(json.dumps(request).encode()).request
        assert not ParamValidator().validate(kept, INPUT_SHAPE).has_errors()

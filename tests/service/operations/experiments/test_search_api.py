"""Search, through boto3."""

import pytest
from botocore.exceptions import ClientError

from support.experiments import create_experiment, create_run, log_metric, search, where
from support.models import create_model
from support.pipelines import Pipeline, parameter, shell
from support.registry import create_group, register
from support.shed import channel, unique
from support.tuning import listed, start_tuning, wait_for_tuning

COMPONENT = "ExperimentTrialComponent"
pytestmark = pytest.mark.xdist_group("search")


@pytest.fixture(scope="module")
def found(shed):
    """A function that searches an experiment of the runs a, b and c, and returns their letters in order."""
    experiment = create_experiment(shed)
    tags = [{"Key": "team.name", "Value": "vision"}]
    create_run(shed, experiment, "a", {"rate": 0.1, "solver": "adam"}, {"val.loss": [9, 3, 4]}, Tags=tags)
    files = {"plot": {"Value": "s3://charts/b.png"}}
    create_run(
        shed, experiment, "b", {"rate": 10, "solver": "sgd"}, {"val.loss": [5, 1, 6]}, OutputArtifacts=files
    )
    create_run(shed, experiment, "c", {"rate": "auto"}, Status={"PrimaryStatus": "Failed"})

    def find(expression, **fields):
        fields = {"SortBy": "TrialComponentName", "SortOrder": "Ascending", "MaxResults": 2} | fields
        in_experiment = where("Parents.ExperimentName", value=experiment.upper())
        documents = search(
            shed, COMPONENT, in_experiment, expression={"SubExpressions": [expression]}, **fields
        )
        return "".join(each["TrialComponentName"][-1] for each in documents)

    return find


@pytest.mark.parametrize(
    ("asked", "runs"),
    [
        (where("Parameters.rate", "Equals", "10.0"), "b"),
        (where("Parameters.rate", "NotEquals", "auto"), "ab"),
        (where("Parameters.rate", "GreaterThan", 0.1), "b"),
        (where("Parameters.rate", "GreaterThanOrEqualTo", 0.1), "ab"),
        (where("Parameters.rate", "LessThan", 10), "a"),
        (where("Parameters.rate", "LessThanOrEqualTo", "1e1"), "ab"),
        (where("Parameters.solver", "In", "lbfgs, sgd"), "b"),
        (where("Parameters.solver", "Contains", "da"), "a"),
        (where("Parameters.solver", "NotExists"), "c"),
        (where("Parameters.never", "Equals", 1), ""),
        (where("Metrics.val.loss.Min", "LessThan", 2), "b"),
        (where("Metrics.val.loss", "LessThan", 5), "a"),
        (where("Metrics", "Exists"), "ab"),
        (where("Tags.team.name", "Equals", "vision"), "a"),
        (where("Tags", "Contains", "vis"), "a"),
        (where("OutputArtifacts.plot", "Contains", ".png"), "b"),
        (where("Status.PrimaryStatus", "Equals", "Failed"), "c"),
        (where("CreationTime", "GreaterThan", "2020-01-01T00:00:00"), "abc"),
        (where("CreationTime", "LessThan", "2020-01-01T00:00:00Z"), ""),
    ],
    ids=str,
)
def test_a_filter(found, asked, runs):
    assert found({"Filters": [asked]}) == runs


def test_expressions_nest_and_runs_without_the_sort_value_come_last(found):
    both = {"Filters": [where("Parameters.solver", value="adam"), where("Metrics.val.loss.Count", value=3)]}
    assert (
        found(
            {"Operator": "Or", "Filters": [where("Parameters.rate", value="auto")], "SubExpressions": [both]}
        )
        == "ac"
    )
    assert found({}, SortBy="Metrics.val.loss.Min") == "bac"
    assert found({}, SortBy="Metrics.val.loss.Min", SortOrder="Descending", MaxResults=1) == "abc"


@pytest.mark.parametrize(
    ("resource", "asked", "words"),
    [
        (COMPONENT, where("Parents.ExperimentNam", value="x"), "Did you mean Parents.ExperimentName"),
        (COMPONENT, where("Parameters.rate", "LessThan", "small"), "needs a number"),
        (COMPONENT, where("DisplayName", "LessThan", 1), "not a number or a time"),
        (COMPONENT, where("CreationTime", "LessThan", "today"), "needs a time such as"),
        (COMPONENT, where("DisplayName"), "needs a Value"),
        (COMPONENT, where("SourceDetail.SourceArn", "Exists"), "cannot search by SourceDetail"),
        ("FeatureGroup", where("FeatureGroupName", "Exists"), "It searches for Endpoint, Experiment"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(shed, resource, asked, words):
    with pytest.raises(ClientError, match=f"ValidationException.*{words}"):
        search(shed, resource, asked)


def test_an_answer_never_lags_behind_a_change(shed):
    experiment = create_experiment(shed)
    run = create_run(shed, experiment, "a")
    sagemaker = shed.client("sagemaker")
    named = where("TrialComponentName", value=run)
    (document,) = search(shed, COMPONENT, named)

    log_metric(shed, run, "loss", [1])
    assert search(shed, COMPONENT, named, where("Metrics.loss", "Exists"))
    sagemaker.add_tags(ResourceArn=document["TrialComponentArn"], Tags=[{"Key": "best", "Value": "yes"}])
    assert search(shed, COMPONENT, named, where("Tags.best", "Exists"))
    (trial,) = search(shed, "ExperimentTrial", where("ExperimentName", value=experiment))
    assert [each["TrialComponentName"] for each in trial["TrialComponentSummaries"]] == [run]
    sagemaker.disassociate_trial_component(TrialName=experiment, TrialComponentName=run)
    assert search(shed, COMPONENT, named, where("Parents", "NotExists"))
    sagemaker.delete_trial_component(TrialComponentName=run)
    assert not search(shed, COMPONENT, named)


def test_a_training_job_is_found_by_its_channels_hyperparameters_and_live_metrics(shed):
    channels = [channel(name, shed.put(f"{unique()}/{name}-rows", "1")) for name in ("train", "test")]
    algorithm = {
        "TrainingImage": "trainshed",
        "TrainingInputMode": "File",
        "MetricDefinitions": [{"Name": "f1", "Regex": "f1=(.+)"}],
    }
    script = "import gate, time; print('f1=0.5'); print('at the gate', flush=True); time.sleep(600)"
    name = shed.hold(
        script, InputDataConfig=channels, AlgorithmSpecification=algorithm, HyperParameters={"rate": "1e-3"}
    )
    named = where("TrainingJobName", value=name)

    def in_one_channel(channel_name, text):
        filters = [
            where("InputDataConfig.ChannelName", value=channel_name),
            where("InputDataConfig.DataSource.S3DataSource.S3Uri", "Contains", text),
        ]
        nested = {"NestedFilters": [{"NestedPropertyName": "InputDataConfig", "Filters": filters}]}
        return search(shed, "TrainingJob", named, expression=nested)

    assert in_one_channel("test", "test-rows")
    assert not in_one_channel("test", "train-rows")
    assert search(
        shed,
        "TrainingJob",
        named,
        where("HyperParameters.rate", "LessThan", 0.01),
        where("Metrics.f1", value=0.5),
    )
    shed.stop(name)
    shed.wait(name)
    assert search(shed, "TrainingJob", named, where("TrainingJobStatus", value="Stopped"))


def test_the_other_types_of_resource_are_found(shed):
    model = create_model(shed, {"Image": "an-image"})
    group = create_group(shed)
    package = register(shed, group=group, CustomerMetadataProperties={"stage": "a"})
    tuning = start_tuning(shed, "print('loss=1')", listed(x=[1]))
    pipeline = Pipeline(shed, shell("only"), parameters=[parameter("size", "Integer", 3)])
    execution = pipeline.run()
    wait_for_tuning(shed, tuning)
    size = [where("PipelineParameters.Name", value="size"), where("PipelineParameters.Value", value=3)]

    assert search(shed, "Model", where("Model.ModelName", value=model))[0]["Model"]["ModelName"] == model
    assert search(shed, "ModelPackageGroup", where("ModelPackageGroupName", value=group))
    (version,) = search(
        shed,
        "ModelPackage",
        where("ModelPackageGroupName", value=group),
        where("CustomerMetadataProperties.stage", value="a"),
    )
    assert version["ModelPackageArn"] == package
    assert search(
        shed,
        "HyperParameterTuningJob",
        where("HyperParameterTuningJobName", value=tuning),
        where("HyperParameterTuningEndTime", "Exists"),
    )
    assert search(
        shed, "Pipeline", where("PipelineName", value=pipeline.name), where("LastRunTime", "Exists")
    )
    (ran,) = search(shed, "PipelineExecution", where("PipelineArn", value=pipeline.arn), *size)
    assert (ran["PipelineExecutionArn"], ran["PipelineExecutionStatus"]) == (execution.arn, "Succeeded")


def test_an_endpoint_is_found(shed):
    sagemaker = shed.client("sagemaker")
    name = unique()
    variant = {"VariantName": "all", "ModelName": create_model(shed, {"Image": "an-image"})}
    variant |= {"InstanceType": "ml.m5.large", "InitialInstanceCount": 1}
    sagemaker.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])
    sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=name)

    (endpoint,) = search(shed, "Endpoint", where("EndpointConfigName", value=name))
    sagemaker.delete_endpoint(EndpointName=name)

    assert endpoint["EndpointName"] == name

"""Experiments, trials, runs, their metrics and their charts, through boto3."""

import statistics
import subprocess
import sys

import pytest
from botocore.exceptions import ClientError

from support.experiments import create_experiment, create_run, log_chart, log_metric, search, spelled, where
from support.keys import invite
from support.pipelines import Pipeline, get, shell
from support.shed import unique
from trainshed.protocol.http.client import ServiceError

LOSS = {
    "TrainingImage": "trainshed",
    "TrainingInputMode": "File",
    "MetricDefinitions": [{"Name": "loss", "Regex": r"loss=(\S+)"}],
}
# Logs to the run that it is given, and prints the outcome of other calls.
IN_A_JOB = """
import os, time, boto3
from botocore.exceptions import ClientError

run, sagemaker = os.environ["RUN"], boto3.client("sagemaker")
datum = {"MetricName": "accuracy", "Timestamp": int(time.time()), "Step": 7, "Value": 0.75}
boto3.client("sagemaker-metrics").batch_put_metrics(TrialComponentName=run, MetricData=[datum])
by_name = {"Filters": [{"Name": "TrialComponentName", "Value": run}]}
for call in (
    lambda: sagemaker.update_trial_component(TrialComponentName=run, DisplayName="mine"),
    lambda: sagemaker.search(Resource="ExperimentTrialComponent", SearchExpression=by_name)["Results"][0],
    lambda: sagemaker.list_trial_components(SourceArn=os.environ["TRAINING_JOB_ARN"])["TrialComponentSummaries"][0],
    lambda: sagemaker.search(Resource="ExperimentTrialComponent"),
    lambda: sagemaker.search(Resource="TrainingJob"),
    lambda: sagemaker.list_trial_components(),
    lambda: sagemaker.delete_trial_component(TrialComponentName=run),
):
    try:
        call()
        print("allowed")
    except ClientError as error:
        print(error.response["Error"]["Code"])
print("loss=4")
print("loss=2")
"""


@pytest.fixture
def sagemaker(shed):
    return shed.client("sagemaker")


def metrics_of(sagemaker, name):
    return {
        each["MetricName"]: each
        for each in sagemaker.describe_trial_component(TrialComponentName=name)["Metrics"]
    }


def test_names_keep_their_case_and_compare_without_it(shed, sagemaker):
    name = unique("Orchard")
    arn = sagemaker.create_experiment(ExperimentName=name, Tags=[{"Key": "team", "Value": "a"}])[
        "ExperimentArn"
    ]

    with pytest.raises(ClientError, match=r"ValidationException.*already exists"):
        sagemaker.create_experiment(ExperimentName=name.upper())
    sagemaker.update_experiment(ExperimentName=name.upper(), Description="apples")

    described = sagemaker.describe_experiment(ExperimentName=name.lower())
    assert (described["ExperimentName"], described["Description"]) == (name, "apples")
    assert arn.endswith(f":experiment/{name.lower()}")
    assert sagemaker.list_tags(ResourceArn=arn)["Tags"] == [{"Key": "team", "Value": "a"}]
    with pytest.raises(sagemaker.exceptions.ResourceNotFound):
        sagemaker.create_trial(TrialName=unique(), ExperimentName=unique())


def test_updates_merge_parameters_and_files(shed, sagemaker):
    run = create_run(
        shed,
        create_experiment(shed),
        "a",
        {"rate": 0.5, "old": "x"},
        InputArtifacts={"rows": {"Value": "s3://b/k"}},
    )

    sagemaker.update_trial_component(
        TrialComponentName=run,
        Parameters=spelled({"solver": "adam"}),
        ParametersToRemove=["old"],
        Status={"PrimaryStatus": "Failed"},
    )

    described = sagemaker.describe_trial_component(TrialComponentName=run)
    assert described["Parameters"] == spelled({"rate": 0.5, "solver": "adam"})
    assert described["InputArtifacts"] == {"rows": {"Value": "s3://b/k"}}
    assert described["Status"] == {"PrimaryStatus": "Failed"}


@pytest.mark.parametrize(
    "fields",
    [
        {"Parameters": {"empty": {}}},
        {"Parameters": {"diverged": {"NumberValue": "NaN"}}},
        {"Parameters": {"long": {"StringValue": "x" * 3000}}},
        {"InputArtifacts": {"rows": {}}},
        {"InputArtifacts": {"rows": {"Value": 5}}},
    ],
)
def test_a_parameter_or_a_file_that_cannot_be_stored_is_refused(shed, fields):
    with pytest.raises(ServiceError, match=r"empty|diverged|long|rows"):
        shed.connection.sagemaker("CreateTrialComponent", {"TrialComponentName": unique(), **fields})


def test_listings_filter_sort_and_page_and_deletion_goes_from_the_inside_out(shed, sagemaker):
    experiment = create_experiment(shed)
    runs = [create_run(shed, experiment, run, metrics={"loss": [1]}) for run in "bca"]

    def listed(**fields):
        pages = sagemaker.get_paginator("list_trial_components").paginate(MaxResults=2, **fields)
        return [each["TrialComponentName"] for page in pages for each in page["TrialComponentSummaries"]]

    assert listed(ExperimentName=experiment) == runs[::-1]
    assert listed(TrialName=experiment, SortBy="Name") == sorted(runs)
    first = sagemaker.describe_trial_component(TrialComponentName=runs[0])
    assert listed(TrialName=experiment, CreatedAfter=first["CreationTime"]) == [runs[2], runs[1]]
    assert [
        each["TrialName"] for each in sagemaker.list_trials(TrialComponentName=runs[0])["TrialSummaries"]
    ] == [experiment]

    with pytest.raises(ClientError, match="Delete its trials first"):
        sagemaker.delete_experiment(ExperimentName=experiment)
    with pytest.raises(ClientError, match="Disassociate its components first"):
        sagemaker.delete_trial(TrialName=experiment)
    with pytest.raises(ClientError, match="Disassociate it first"):
        sagemaker.delete_trial_component(TrialComponentName=runs[0])
    for run in runs:
        sagemaker.disassociate_trial_component(TrialName=experiment, TrialComponentName=run)
    assert listed(TrialName=experiment) == []
    assert sagemaker.list_trials(TrialComponentName=runs[0])["TrialSummaries"] == []
    sagemaker.delete_trial_component(TrialComponentName=runs[0])
    sagemaker.delete_trial(TrialName=experiment)
    sagemaker.delete_experiment(ExperimentName=experiment)
    sagemaker.create_trial_component(TrialComponentName=runs[0])
    assert metrics_of(sagemaker, runs[0]) == {}


def test_logged_metrics_are_summed_up_and_read_back_by_step(shed, sagemaker):
    values = [1e9 + index % 7 for index in range(25)]
    run = create_run(shed, create_experiment(shed), "a", metrics={"loss": values})
    client = shed.client("sagemaker-metrics")
    not_a_number = {"MetricName": "loss", "Timestamp": 1.8e9, "Value": float("nan")}

    refused = client.batch_put_metrics(TrialComponentName=run, MetricData=[not_a_number])

    assert refused["Errors"] == [{"Code": "VALIDATION_ERROR", "MetricIndex": 0}]
    loss = metrics_of(sagemaker, run)["loss"]
    assert [loss[name] for name in ("Count", "Min", "Max", "Last")] == [
        25,
        min(values),
        max(values),
        values[-1],
    ]
    assert loss["Avg"] - 1e9 == pytest.approx(statistics.mean(values) - 1e9, abs=1e-5)
    assert loss["StdDev"] == pytest.approx(statistics.stdev(values))
    query = {"MetricName": "loss", "ResourceArn": loss["SourceArn"], "MetricStat": "Last"}
    by_step, by_time, unknown = client.batch_get_metrics(
        MetricQueries=[
            query | {"Period": "IterationNumber", "XAxisType": "IterationNumber", "Start": 20, "End": 40},
            query | {"Period": "OneHour", "XAxisType": "Timestamp", "MetricStat": "Count"},
            query | {"Period": "OneHour", "XAxisType": "Timestamp", "ResourceArn": loss["SourceArn"] + "x"},
        ]
    )["MetricQueryResults"]
    assert (by_step["XAxisValues"], by_step["MetricValues"]) == ([20, 30, 40], values[2:5])
    assert by_time["MetricValues"] == [25]
    assert unknown["Status"] == "ValidationError"


def test_a_chart_is_an_artifact_that_can_be_logged_again(shed, sagemaker):
    run = create_run(shed, create_experiment(shed), "a")
    arn = log_chart(shed, run, "confusion", {"type": "ConfusionMatrix"})

    # The artifact is made again without complaint. The SDK expects the association to be refused.
    with pytest.raises(ClientError, match=r"AddAssociation.*already exists"):
        log_chart(shed, run, "confusion", {"type": "ConfusionMatrix"})

    (link,) = sagemaker.list_associations(DestinationArn=arn)["AssociationSummaries"]
    assert (link["SourceName"], link["DestinationName"], link["DestinationType"]) == (
        run,
        "confusion",
        "ConfusionMatrix",
    )
    assert (
        sagemaker.list_associations(SourceArn=link["SourceArn"], DestinationType="ROCCurve")[
            "AssociationSummaries"
        ]
        == []
    )
    sagemaker.update_artifact(ArtifactArn=arn, Properties={"split": "test"})
    described = sagemaker.describe_artifact(ArtifactArn=arn)
    assert described["Properties"] == {"split": "test"}
    (listed,) = sagemaker.list_artifacts(SourceUri=described["Source"]["SourceUri"])["ArtifactSummaries"]
    assert listed["ArtifactArn"] == arn
    sagemaker.delete_association(SourceArn=link["SourceArn"], DestinationArn=arn)
    assert sagemaker.list_associations(SourceArn=link["SourceArn"])["AssociationSummaries"] == []
    sagemaker.delete_artifact(Source=described["Source"])
    with pytest.raises(sagemaker.exceptions.ResourceNotFound):
        sagemaker.describe_artifact(ArtifactArn=arn)


def test_colleagues_share_an_experiment_and_change_only_their_own_runs(shed):
    experiment = create_experiment(shed)
    owners = create_run(shed, experiment, "owners")
    _, member = invite(shed)
    _, reader = invite(shed, "--read-only")

    create_run(member, experiment, "members", metrics={"loss": [1]})
    foreign = member.run("pass", ExperimentConfig={"RunName": owners})
    missing = member.run("pass", ExperimentConfig={"RunName": "typo"})

    assert f"not recorded in the run {owners}, which belongs to another key" in member.log(foreign)
    assert "not recorded in the run typo, which does not exist" in member.log(missing)
    assert shed.client("sagemaker").describe_trial_component(TrialComponentName=owners)["Sources"] == []
    assert len(search(reader, "ExperimentTrialComponent", where("Parents.TrialName", value=experiment))) == 2
    for forbidden in (
        lambda: log_metric(member, owners, "loss", [0]),
        lambda: member.client("sagemaker").update_trial_component(TrialComponentName=owners, DisplayName="x"),
        lambda: member.client("sagemaker").disassociate_trial_component(
            TrialName=experiment, TrialComponentName=owners
        ),
        lambda: member.client("sagemaker").delete_trial(TrialName=experiment),
        lambda: create_run(reader, experiment, "readers"),
    ):
        with pytest.raises(ClientError, match="AccessDenied"):
            forbidden()


def test_a_job_gets_a_component_logs_to_its_run_and_can_list_nothing(shed, sagemaker):
    experiment = create_experiment(shed)
    run = create_run(shed, experiment, "a")
    config = {"ExperimentName": experiment, "TrialName": experiment, "RunName": run}

    job = shed.run(
        IN_A_JOB,
        ExperimentConfig=config,
        AlgorithmSpecification=LOSS,
        Environment={"RUN": run},
        HyperParameters={"rate": "0.1"},
    )

    assert shed.printed(job)[:7] == ["allowed"] * 3 + ["AccessDeniedException"] * 4
    assert not [notice for notice in shed.show(job)["Trainshed"]["notices"] if "xperiment" in notice]
    (component,) = search(
        shed, "ExperimentTrialComponent", where("RunName", value=run), where("Metrics.loss.Min", value=2)
    )
    assert component["TrialComponentName"] == f"{job}-aws-training-job"
    assert component["Status"] == {"PrimaryStatus": "Completed"}
    assert component["Parameters"]["rate"] == {"NumberValue": 0.1}
    assert component["Parents"] == [{"TrialName": experiment, "ExperimentName": experiment}]
    assert component["SourceDetail"]["TrainingJob"]["TrainingJobName"] == job
    assert component["Source"]["SourceType"] == "SageMakerTrainingJob"
    assert sagemaker.describe_trial_component(TrialComponentName=run)["Sources"] == [component["Source"]]
    assert metrics_of(sagemaker, run)["accuracy"]["Last"] == 0.75
    curves = shed.connection.call_api("GET", f"/_trainshed/jobs/{job}/curves")["curves"]
    (accuracy,) = [curve for curve in curves if curve["name"] == "accuracy"]
    assert (accuracy["source"], accuracy["place"], accuracy["value"]) == ("logged", [7], [0.75])
    assert "accuracy" in shed.cli("metrics", job, check=True).stdout


@pytest.mark.full
def test_runs_outlive_their_jobs_and_come_back_from_a_backup(new_shed, tmp_path):
    shed = new_shed()
    sagemaker = shed.client("sagemaker")
    fields = {
        "name": "first",
        "ExperimentConfig": {"ExperimentName": "made-for-it"},
        "AlgorithmSpecification": LOSS,
    }
    shed.run("print('loss=3')", **fields)

    removed = shed.cli("gc", "--retention-days", "0", "--json", check=True).stdout
    assert "job first" in removed
    shed.failure("print('loss=5'); raise SystemExit(1)", **fields)
    shed.cli("backup", tmp_path / "backup", check=True)
    shed.cli("restore", tmp_path / "backup", env={"TRAINSHED_HOME": str(tmp_path / "restored")}, check=True)

    restored = type(shed)(tmp_path / "restored", config=None)
    try:
        found = search(
            restored, "ExperimentTrialComponent", where("Parents.TrialName", value="first-aws-trial")
        )
    finally:
        restored.close()
    outcomes = [(each["Status"]["PrimaryStatus"], each["Metrics"][0]["Last"]) for each in found]
    assert outcomes == [("Failed", 5), ("Completed", 3)]
    sagemaker.disassociate_trial_component(
        TrialName="first-aws-trial", TrialComponentName="first-aws-training-job"
    )
    sagemaker.delete_trial_component(TrialComponentName="first-aws-training-job")
    assert len(shed.client("cloudwatch").list_metrics(MetricName="loss")["Metrics"]) == 1


def test_our_own_estimator_and_a_pipeline_record_their_jobs(shed, sagemaker, tmp_path):
    (tmp_path / "train.py").write_text("pass")
    experiment = unique("exp")
    named = {"ExperimentName": experiment}
    launcher = f"import trainshed; trainshed.Estimator('train.py').fit(experiment_config={named})"
    subprocess.run([sys.executable, "-c", launcher], env=shed.env, cwd=tmp_path, check=True)
    config = {"ExperimentName": experiment, "TrialName": get("Execution.PipelineExecutionId")}
    execution = Pipeline(shed, shell("only"), PipelineExperimentConfig=config).run()

    components = search(shed, "ExperimentTrialComponent", where("Parents.ExperimentName", value=experiment))
    assert [each["Source"]["SourceType"] for each in components] == [
        "SageMakerProcessingJob",
        "SageMakerTrainingJob",
    ]
    trial = sagemaker.describe_trial(TrialName=components[0]["Parents"][0]["TrialName"])
    assert trial["Source"] == {"SourceArn": execution.arn, "SourceType": "SageMakerPipelineExecution"}


# What the older `sagemaker-experiments` package has, as far as the shim's patch uses it.
OLD_TRACKER = {
    "smexperiments/metrics.py": """
import time
class _RawMetricData:
    def __init__(self, metric_name, value, timestamp=None, iteration_number=None):
        self.MetricName, self.Value, self.IterationNumber = metric_name, value, iteration_number
        self.Timestamp = timestamp or time.time()
""",
    "smexperiments/tracker.py": """
from smexperiments import metrics
class Tracker:
    _metrics_writer = "a writer to a file"
    def log_metric(self, metric_name, value, timestamp=None, iteration_number=None):
        pass
""",
}
WITH_OLD_TRACKER = """
import os, types, boto3
from smexperiments.tracker import Tracker

listed = boto3.client("sagemaker").list_trial_components(SourceArn=os.environ["TRAINING_JOB_ARN"])
(own,) = listed["TrialComponentSummaries"]
tracker = Tracker()
tracker.trial_component = types.SimpleNamespace(trial_component_name=own["TrialComponentName"])
tracker.log_metric("loss", 0.5, iteration_number=3)
tracker.log_metric("loss", float("nan"))
"""


def test_a_job_in_no_experiment_finds_a_component_and_its_old_tracker_logs_to_that(shed, sagemaker):
    job = shed.run(WITH_OLD_TRACKER, OLD_TRACKER)

    component = f"{job}-aws-training-job"
    assert metrics_of(sagemaker, component)["loss"]["Last"] == 0.5
    assert "The value nan of the metric loss cannot be recorded." in " ".join(shed.printed(job))
    status = sagemaker.describe_trial_component(TrialComponentName=component)["Status"]
    assert status == {"PrimaryStatus": "Completed"}

"""Executions on a real service, with real jobs."""

import pytest
from botocore.exceptions import ClientError

from support.pipelines import (
    Execution,
    Pipeline,
    callback,
    compare,
    condition,
    fail,
    get,
    join,
    output_of,
    parameter,
    shell,
    step,
    training,
)
from support.shed import channel, unique

REPORT = [{"PropertyFileName": "report", "OutputName": "out", "FilePath": "report.json"}]
SCORE = {
    "Std:JsonGet": {"PropertyFile": get("Steps.prepare.PropertyFiles.report"), "Path": "scores[0]['r.2']"}
}


def test_values_flow_from_step_to_step_and_only_one_branch_runs(shed):
    group = unique()
    container = {"Image": "trainshed", "ModelDataUrl": get("Steps.train.ModelArtifacts.S3ModelArtifacts")}
    package = {"ModelPackageGroupName": group, "InferenceSpecification": {"Containers": [container]}}
    pipeline = Pipeline(
        shed,
        shell("prepare", """echo '{"scores": [{"r.2": 0.75}]}' > out/report.json""", PropertyFiles=REPORT),
        training(
            "train",
            "cp /opt/ml/input/data/in/report.json /opt/ml/input/config/hyperparameters.json /opt/ml/model",
            {
                "InputDataConfig": [channel("in", output_of("prepare"))],
                "HyperParameters": {
                    "least": get("Parameters.Least"),
                    "job": get("Execution.TrainingJobName"),
                },
            },
        ),
        condition(
            "gate",
            compare(SCORE, "GreaterThan", get("Parameters.Least")),
            then=[
                step("model", "Model", {"PrimaryContainer": container}),
                step("keep", "RegisterModel", package),
            ],
            otherwise=[fail("bad", join("Only", SCORE, on=" "))],
        ),
        parameters=[parameter("Least", "Float", 0.5)],
        PipelineExperimentConfig={
            "ExperimentName": get("Execution.PipelineName"),
            "TrialName": get("Execution.PipelineExecutionId"),
        },
    )
    good = pipeline.run()
    assert good.steps().keys() == {"prepare", "train", "gate", "model", "keep"}
    job = good.made_by("train")
    assert job.startswith(f"pipelines-{good.id}-train-")
    files = shed.artifact(job)
    assert files.keys() == {"report.json", "hyperparameters.json"}
    assert b'"0.5"' in files["hyperparameters.json"]
    assert job.encode() in files["hyperparameters.json"]
    model = pipeline.client.describe_model(ModelName=good.made_by("model"))
    assert model["PrimaryContainer"]["ModelDataUrl"].endswith(f"{job}/output/model.tar.gz")
    assert good.made_by("keep") == f"{group}/1"
    trial = pipeline.client.describe_trial(TrialName=good.id)
    assert (trial["ExperimentName"], trial["Source"]["SourceArn"]) == (pipeline.name, good.arn)
    assert len(pipeline.client.list_trial_components(TrialName=good.id)["TrialComponentSummaries"]) == 2

    selection = {
        "SourcePipelineExecutionArn": good.arn,
        "SelectedSteps": [{"StepName": "gate"}, {"StepName": "bad"}],
    }
    bad = pipeline.run({"Least": 0.9}, "Failed", SelectiveExecutionConfig=selection)
    assert bad.statuses() == {"prepare": "Succeeded", "gate": "Succeeded", "bad": "Failed"}
    assert bad.steps()["prepare"]["SelectiveExecutionResult"] == {"SourcePipelineExecutionArn": good.arn}
    assert bad.made_by("prepare") == good.made_by("prepare")
    assert bad.metadata("bad") == {"ErrorMessage": "Only 0.75"}
    assert "Step failure: One or multiple steps failed" in bad.describe()["FailureReason"]
    with pytest.raises(ClientError, match="Fail step 'bad'"):
        bad.retry()


def test_a_retry_repeats_only_what_failed_and_other_branches_go_on(shed):
    key = f"{unique()}/script"
    source = shed.put(key, "echo 'ValueError: broken' >&2; exit 1")
    execution = Pipeline(
        shed,
        shell("flaky", "sh in/script", inputs={"in": source}),
        condition("after", after=["flaky"]),
        callback("other"),
        condition("after_other", after=["other"]),
    ).start()
    shed.wait(execution.made_by("flaky"))
    execution.answer("other")
    before = execution.wait("Failed").steps()
    assert before.keys() == {"flaky", "other", "after_other"}
    assert "broken" in before["flaky"]["FailureReason"]

    shed.put(key, "true")
    after = execution.retry().wait().steps()
    assert {name: each["AttemptCount"] for name, each in after.items()} == {
        "flaky": 2,
        "after": 1,
        "other": 1,
        "after_other": 1,
    }
    assert after["other"] == before["other"]
    with pytest.raises(ClientError, match="Only a failed or stopped"):
        execution.retry()


def test_a_stop_ends_the_running_steps_and_starts_no_more(shed):
    execution = Pipeline(
        shed, training("long", "sleep 600"), callback("ask"), fail("never", after=["ask"])
    ).start()
    job = execution.made_by("long")
    execution.metadata("ask")
    execution.stop()
    assert execution.wait("Stopped").statuses() == {"long": "Stopped", "ask": "Stopped"}
    assert shed.show(job)["TrainingJobStatus"] == "Stopped"
    with pytest.raises(ClientError, match="no longer waits"):
        execution.answer("ask")
    with pytest.raises(ClientError, match="already ended"):
        execution.stop()


def test_the_limit_on_parallel_steps_holds_and_can_be_raised(shed):
    pipeline = Pipeline(shed, *(callback(name) for name in "abcd"))
    execution = pipeline.start(ParallelismConfiguration={"MaxParallelExecutionSteps": 2})
    execution.metadata("b")
    assert execution.steps().keys() == {"a", "b"}
    execution.answer("a")
    execution.metadata("c")
    assert "d" not in execution.steps()
    execution.call("UpdatePipelineExecution", ParallelismConfiguration={"MaxParallelExecutionSteps": 3})
    for name in "dcb":
        execution.answer(name)
    execution.wait()


def test_a_callback_gives_typed_outputs_or_fails(shed):
    count = get("Steps.ask.OutputParameters['count']")
    pipeline = Pipeline(
        shed, callback("ask", {"count": "Integer"}), condition("big", compare(count, "GreaterThan", 9))
    )
    execution = pipeline.start()
    with pytest.raises(ClientError, match="needs the output 'count'"):
        execution.answer("ask")
    with pytest.raises(ClientError, match="not a number"):
        execution.answer("ask", count="many")
    execution.answer("ask", count=10)
    assert execution.wait().metadata("big") == {"Outcome": "True"}
    execution.answer("ask", count=10)  # As a client's retry would.

    refused = pipeline.start()
    token = refused.metadata("ask")["CallbackToken"]
    pipeline.client.send_pipeline_execution_step_failure(CallbackToken=token, FailureReason="No.")
    assert refused.wait("Failed").steps()["ask"]["FailureReason"] == "No."


def test_a_retry_policy_covers_a_lost_host_but_not_the_program(shed):
    policy = {"ExceptionType": ["SageMaker.JOB_INTERNAL_ERROR"], "IntervalSeconds": 0, "MaxAttempts": 1}
    pipeline = Pipeline(
        shed,
        training("lost", "echo started; sleep 600", RetryPolicies=[policy]),
        training("wrong", "exit 1", RetryPolicies=[policy]),
    )
    # The fault is one of the submitter's options, so this also shows that those reach each job.
    options = {"faults": [{"kind": "lose-host", "at_log": "^started"}]}
    request = {"PipelineName": pipeline.name, "ClientRequestToken": "t" * 32}
    arn = shed.connection.sagemaker("StartPipelineExecution", request, options)["PipelineExecutionArn"]
    assert (
        shed.connection.sagemaker("StartPipelineExecution", request, options)["PipelineExecutionArn"] == arn
    )
    steps = Execution(shed, arn).wait("Failed").steps()
    assert {name: each["AttemptCount"] for name, each in steps.items()} == {"lost": 2, "wrong": 1}

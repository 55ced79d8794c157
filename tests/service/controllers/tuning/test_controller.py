"""Tuning jobs on a real service, with real trials."""

import sqlite3
import sys

import pytest
from botocore.exceptions import ClientError

from support.components import needs_current_botocore
from support.shed import BUCKET, unique
from support.tuning import (
    code_of,
    describe_tuning,
    listed,
    objective,
    span,
    start_tuning,
    trials_of,
    tuning_request,
    wait_for_tuning,
)
from support.waiting import wait_until
from trainshed.system.home import Home

DISTANCE = "print(f\"loss={abs(hp['x'] - 3)}\")"
GATED = "gate.wait()\n" + DISTANCE
# A trial that starts badly would never end by itself.
CURVE = """
for step in range(1, 10):
    print(f"loss={hp['x'] + 1 / step}", flush=True)
    if hp['x'] > 5:
        gate.wait()
"""


def statuses(trials):
    return [trial["TrainingJobStatus"] for trial in trials]


def held_trials(shed, name, count):
    trials = wait_until(lambda: len(found := trials_of(shed, name)) >= count and found)
    names = [trial["TrainingJobName"] for trial in trials]
    for each in names:
        shed.wait_for_log(each, "at the gate")
    return names


def test_a_grid_runs_each_point_once_as_an_ordinary_warm_job(shed):
    name = start_tuning(
        shed,
        "print(sys.executable, 'botocore' in sys.modules)\nimport botocore\n" + DISTANCE,
        listed(x=[1, 3], kind=["a", "b"]),
        parallel=1,
        static={"fixed": "7"},
        options={"interpreter": sys.executable, "notices": ["From the caller."]},
        fields={"Tags": [{"Key": "team", "Value": "vision"}]},
        definition={"CheckpointConfig": {"S3Uri": f"s3://{BUCKET}/saved/"}},
    )
    tuning, trials = wait_for_tuning(shed, name), trials_of(shed, name)
    assert tuning["HyperParameterTuningJobStatus"] == "Completed"
    assert tuning["ObjectiveStatusCounters"] == {"Succeeded": 4, "Pending": 0, "Failed": 0}
    assert [("".join(t["TunedHyperParameters"].values()), objective(t)) for t in trials] == [
        *(("1a", 2), ("1b", 2), ("3a", 0), ("3b", 0))
    ]
    best = tuning["BestTrainingJob"]["TrainingJobName"]
    job = shed.show(best)
    assert best.startswith(f"{name}-003-")
    assert job["TuningJobArn"] == tuning["HyperParameterTuningJobArn"]
    assert {"x": "3", "fixed": "7", "_tuning_objective_metric": "loss"}.items() <= job[
        "HyperParameters"
    ].items()
    assert job["CheckpointConfig"]["S3Uri"] == f"s3://{BUCKET}/saved/{best}"
    assert job["Trainshed"]["notices"].count("From the caller.") == 1
    assert shed.printed(best)[0] == f"{sys.executable} True"
    tags = shed.client("sagemaker").list_tags(ResourceArn=job["TrainingJobArn"])["Tags"]
    assert tags == [{"Key": "team", "Value": "vision"}]


def test_failed_and_silent_trials_do_not_sink_it(shed):
    script = "if hp['x'] == 1: print('loss=0'); sys.exit(3)\nif hp['x'] == 5: print('loss=2')"
    name = start_tuning(shed, script, listed(x=[1, 2, 5]))
    tuning, trials = wait_for_tuning(shed, name), trials_of(shed, name)
    assert tuning["HyperParameterTuningJobStatus"] == "Completed"
    assert objective(tuning["BestTrainingJob"]) == 2
    assert statuses(trials) == ["Failed", "Completed", "Completed"]
    assert [trial["ObjectiveStatus"] for trial in trials] == ["Failed", "Failed", "Succeeded"]
    assert "AlgorithmError" in trials[0]["FailureReason"]
    assert tuning["TrainingJobStatusCounters"]["NonRetryableError"] == 1


@pytest.mark.parametrize(
    ("script", "cause"),
    [("raise KeyError('label')", "KeyError"), ("print('error 0.3')", "matched the regex of metric 'loss'")],
)
def test_with_no_result_at_all_it_fails_and_says_why(shed, script, cause):
    tuning = wait_for_tuning(shed, start_tuning(shed, script, listed(x=[1, 2])))
    assert tuning["HyperParameterTuningJobStatus"] == "Failed"
    assert cause in tuning["FailureReason"]
    assert "BestTrainingJob" not in tuning


def test_it_keeps_to_the_parallel_limit_and_stop_ends_its_trials(shed):
    sagemaker = shed.client("sagemaker")
    name = start_tuning(shed, GATED, listed(x=[1, 2, 3, 4, 5]), parallel=2)
    held = held_trials(shed, name, 2)
    assert len(trials_of(shed, name)) == 2
    with pytest.raises(ClientError, match=r"ResourceInUse.*Stop it first"):
        sagemaker.delete_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
    shed.release(held[0])
    held_trials(shed, name, 3)
    sagemaker.stop_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
    tuning = wait_for_tuning(shed, name)
    assert tuning["HyperParameterTuningJobStatus"] == "Stopped"
    assert statuses(trials_of(shed, name)) == ["Completed", "Stopped", "Stopped"]
    assert tuning["BestTrainingJob"]["TrainingJobName"] == held[0]
    with pytest.raises(ClientError, match=r"ValidationException.*already ended"):
        sagemaker.stop_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)

    sagemaker.delete_training_job(TrainingJobName=held[1])
    assert len(trials_of(shed, name)) == 3
    sagemaker.delete_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
    with pytest.raises(ClientError, match=r"\(ResourceNotFound\)"):
        sagemaker.describe_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
    assert shed.show(held[0])["TrainingJobStatus"] == "Completed"


def test_a_reached_target_stops_the_other_trials_and_completes(shed):
    script = "if hp['x'] == 1: gate.wait()\n" + DISTANCE
    criteria = {"TargetObjectiveMetricValue": 0.5}
    name = start_tuning(shed, script, listed(x=[1, 2, 3, 4, 5]), TuningJobCompletionCriteria=criteria)
    assert wait_for_tuning(shed, name)["HyperParameterTuningJobStatus"] == "Completed"
    assert statuses(trials_of(shed, name)) == ["Stopped", "Completed", "Completed"]


def test_it_completes_when_trials_stop_improving(shed):
    criteria = {"BestObjectiveNotImproving": {"MaxNumberOfTrainingJobsNotImproving": 3}}
    name = start_tuning(
        shed, DISTANCE, listed(x=range(2, 12)), parallel=1, TuningJobCompletionCriteria=criteria
    )
    details = wait_for_tuning(shed, name)["TuningJobCompletionDetails"]
    assert details == {"NumberOfTrainingJobsObjectiveNotImproving": 3}
    assert list(map(objective, trials_of(shed, name))) == [1, 0, 1, 2, 3]


def test_early_stopping_ends_a_trial_behind_the_median(shed):
    name = start_tuning(
        shed, CURVE, listed(x=[3, 2, 1, 9, 0]), parallel=1, TrainingJobEarlyStoppingType="Auto"
    )
    wait_for_tuning(shed, name)
    trials = trials_of(shed, name)
    assert statuses(trials) == ["Completed", "Completed", "Completed", "Stopped", "Completed"]
    assert objective(trials[3]) == 10
    message = shed.show(trials[3]["TrainingJobName"])["SecondaryStatusTransitions"][-1]["StatusMessage"]
    assert "at step 1, loss was behind the median" in message


def test_hyperband_gives_up_the_trials_that_lose_a_rung(shed):
    script = CURVE.replace("hp['x'] > 5", "'-001-' not in os.environ['TRAINING_JOB_NAME']")
    script = "hp['x'] = int(os.environ['TRAINING_JOB_NAME'].split('-')[-2])" + script
    name = start_tuning(shed, script, span("x", 0.0, 1.0), "Hyperband", 3, 1, static={"epochs": "9"})
    tuning = wait_for_tuning(shed, name)
    assert statuses(trials_of(shed, name)) == ["Completed", "Stopped", "Stopped"]
    assert objective(tuning["BestTrainingJob"]) == pytest.approx(1 + 1 / 9)


def test_hyperband_stops_a_trial_that_goes_past_max_resource(shed):
    config = {"HyperbandStrategyConfig": {"MinResource": 1, "MaxResource": 3}}
    script = "print('loss=4\\nloss=3\\nloss=2\\nloss=1', flush=True); gate.wait()"
    name = start_tuning(shed, script, span("x", 0.0, 1.0), "Hyperband", 1, StrategyConfig=config)
    tuning = wait_for_tuning(shed, name)
    assert tuning["HyperParameterTuningJobStatus"] == "Completed"
    assert (tuning["BestTrainingJob"]["TrainingJobStatus"], objective(tuning["BestTrainingJob"])) == (
        "Stopped",
        1,
    )


def test_steps_that_are_repeated_after_an_interruption_do_not_use_up_max_resource(shed):
    config = {"HyperbandStrategyConfig": {"MinResource": 1, "MaxResource": 3}}
    script = "print('loss=3\\nloss=2', flush=True); gate.wait(); print('loss=1')"
    spot = {
        "EnableManagedSpotTraining": True,
        "StoppingCondition": {"MaxRuntimeInSeconds": 600, "MaxWaitTimeInSeconds": 600},
    }
    name = start_tuning(shed, script, listed(x=[1]), "Hyperband", 1, definition=spot, StrategyConfig=config)
    (trial,) = held_trials(shed, name, 1)
    shed.inject(trial, "interrupt")
    shed.wait_for_log(trial, "at the gate", times=2)
    shed.release(trial)
    best = wait_for_tuning(shed, name)["BestTrainingJob"]
    assert (best["TrainingJobStatus"], objective(best)) == ("Completed", 1)


def test_a_bayesian_warm_start_goes_on_from_its_parent(shed):
    parent = start_tuning(shed, DISTANCE, listed(x=[1, 2, 3, 4, 5, 6, 99]), parallel=4)
    best = wait_for_tuning(shed, parent)["BestTrainingJob"]
    warm_start = {
        "ParentHyperParameterTuningJobs": [{"HyperParameterTuningJobName": parent}],
        "WarmStartType": "IdenticalDataAndAlgorithm",
    }
    name = start_tuning(
        shed, DISTANCE, span("x", 1, 8), "Bayesian", 2, fields={"WarmStartConfig": warm_start}
    )
    shed.client("sagemaker").delete_hyper_parameter_tuning_job(HyperParameterTuningJobName=parent)
    tuning, trials = wait_for_tuning(shed, name), trials_of(shed, name)
    assert sorted(trial["TunedHyperParameters"]["x"] for trial in trials) == ["7", "8"]
    assert objective(tuning["BestTrainingJob"]) == 4
    assert tuning["OverallBestTrainingJob"] == best
    assert "1 of the 7 results" in shed.show(trials[0]["TrainingJobName"])["Trainshed"]["notices"][0]


def test_several_definitions_share_one_search(shed):
    request = tuning_request({}, static=code_of(shed, DISTANCE))
    config, definition = request["HyperParameterTuningJobConfig"], request.pop("TrainingJobDefinition")
    goal = config.pop("HyperParameterTuningJobObjective")
    del config["ParameterRanges"]
    request["TrainingJobDefinitions"] = [
        {**definition, "DefinitionName": name, "TuningObjective": goal, "HyperParameterRanges": ranges}
        for name, ranges in {"near": listed(x=[1, 2]), "exact": listed(x=[3], y=[0])}.items()
    ]
    shed.client("sagemaker").create_hyper_parameter_tuning_job(**request)
    tuning = wait_for_tuning(shed, request["HyperParameterTuningJobName"])
    assert tuning["BestTrainingJob"]["TrainingJobDefinitionName"] == "exact"
    assert tuning["TrainingJobStatusCounters"]["Completed"] == 3
    assert len(tuning["TrainingJobDefinitions"]) == 2


def test_trials_write_local_output_into_folders_of_their_own(shed, tmp_path):
    definition = {"OutputDataConfig": {"S3OutputPath": f"file://{tmp_path}"}}
    script = "open(os.environ['SM_MODEL_DIR'] + '/m', 'w').close()\n" + DISTANCE
    name = start_tuning(shed, script, listed(x=[1, 2]), definition=definition)
    wait_for_tuning(shed, name)
    folders = sorted(path.parent.name for path in tmp_path.glob("*/model.tar.gz"))
    assert folders == [trial["TrainingJobName"] for trial in trials_of(shed, name)]


def test_killing_the_service_neither_loses_nor_doubles_a_trial(new_shed):
    shed = new_shed("fake_gpus = 0")
    script = f"open(os.path.expanduser('~/.cache/runs'), 'a').write(f\"{{hp['x']}}\\n\")\n{DISTANCE}"
    name = start_tuning(shed, script, listed(x=range(12)), parallel=3)
    for count in (1, 4, 8):
        wait_until(lambda count=count: len(trials_of(shed, name)) >= count)
        shed.kill_service()
    tuning = wait_for_tuning(shed, name)
    assert tuning["TrainingJobStatusCounters"]["Completed"] == 12
    assert sorted(map(int, (shed.home / "cache/jobs/runs").read_text().split())) == list(range(12))
    assert len(shed.client("sagemaker").list_training_jobs(MaxResults=100)["TrainingJobSummaries"]) == 12


def test_a_trial_whose_job_was_never_made_and_a_passed_time_limit_are_seen_at_the_next_start(new_shed):
    shed = new_shed("fake_gpus = 0\nslots = 1")
    limits = {"MaxParallelTrainingJobs": 1, "MaxRuntimeInSeconds": 120}
    late = start_tuning(shed, DISTANCE + "; gate.wait()", listed(x=[1, 2]), ResourceLimits=limits)
    held_trials(shed, late, 1)
    cut_short = start_tuning(shed, DISTANCE, listed(x=[3]))
    queued = wait_until(lambda: trials_of(shed, cut_short))[0]["TrainingJobName"]
    shed.cli("shutdown")
    with sqlite3.connect(Home(shed.home).database) as database:
        database.execute("PRAGMA foreign_keys = ON")
        assert database.execute("DELETE FROM jobs WHERE name = ?", (queued,)).rowcount == 1
        database.execute(
            "UPDATE resources SET record = CAST(json_set(CAST(record AS TEXT), '$.created_at', 1) AS BLOB)"
            " WHERE name = ?",
            (late,),
        )
    database.close()
    shed.start()
    assert wait_for_tuning(shed, late)["HyperParameterTuningJobStatus"] == "Completed"
    assert statuses(trials_of(shed, late)) == ["Stopped"]
    assert wait_for_tuning(shed, cut_short)["BestTrainingJob"]["TrainingJobName"] == queued


def test_shutdown_with_stop_jobs_stops_the_search_too(new_shed):
    shed = new_shed("fake_gpus = 0")
    name = start_tuning(shed, GATED, listed(x=[1, 2, 3]), parallel=1)
    held_trials(shed, name, 1)
    shed.cli("shutdown", "--stop-jobs")
    shed.start()
    assert describe_tuning(shed, name)["HyperParameterTuningJobStatus"] in ("Stopping", "Stopped")
    wait_for_tuning(shed, name)
    assert statuses(trials_of(shed, name)) == ["Stopped"]


@needs_current_botocore
def test_lists_filter_sort_and_page(shed):
    sagemaker, stem = shed.client("sagemaker"), unique("list")
    for suffix, values in (("b", [5, 3, 4, "bad"]), ("a", ["bad"]), ("c", [1])):
        name = f"{stem}-{suffix}"
        start_tuning(
            shed, DISTANCE, listed(x=values), parallel=4, fields={"HyperParameterTuningJobName": name}
        )
        middle = wait_for_tuning(shed, f"{stem}-a")["CreationTime"] if suffix != "b" else None
    wait_for_tuning(shed, f"{stem}-b"), wait_for_tuning(shed, f"{stem}-c")

    def tunings(**query):
        pages = sagemaker.get_paginator("list_hyper_parameter_tuning_jobs")
        found = pages.paginate(NameContains=stem, PaginationConfig={"PageSize": 1}, **query)
        return "".join(
            name[-1]
            for name in found.search("HyperParameterTuningJobSummaries[].HyperParameterTuningJobName")
        )

    def values(**query):
        pages = sagemaker.get_paginator("list_training_jobs_for_hyper_parameter_tuning_job")
        found = pages.paginate(
            HyperParameterTuningJobName=f"{stem}-b", PaginationConfig={"PageSize": 2}, **query
        )
        return list(found.search("TrainingJobSummaries[].TunedHyperParameters.x"))

    assert tunings() == "cab"
    assert tunings(SortBy="Name") == "abc"
    assert tunings(SortBy="Status", SortOrder="Descending") == "acb"
    assert tunings(StatusEquals="Failed") == "a"
    assert tunings(CreationTimeAfter=middle + 0.0005) == "c"
    assert tunings(CreationTimeBefore=middle - 0.0005) == "b"
    assert tunings(LastModifiedTimeBefore=1) == ""
    assert values(SortBy="FinalObjectiveMetricValue") == ["3", "4", "5"]
    assert values(SortBy="Name", SortOrder="Descending") == ["bad", "4", "3", "5"]
    assert values(StatusEquals="Failed") == ["bad"]
    with pytest.raises(ClientError, match="Invalid pagination token"):
        sagemaker.list_hyper_parameter_tuning_jobs(NextToken="nonsense")


def test_names_tags_and_parents_are_checked(shed):
    sagemaker = shed.client("sagemaker")
    name = start_tuning(shed, GATED, listed(x=[1]))
    arn = describe_tuning(shed, name)["HyperParameterTuningJobArn"]
    sagemaker.add_tags(ResourceArn=arn, Tags=[{"Key": "a", "Value": "1"}, {"Key": "b", "Value": "2"}])
    sagemaker.delete_tags(ResourceArn=arn, TagKeys=["a"])
    assert sagemaker.list_tags(ResourceArn=arn)["Tags"] == [{"Key": "b", "Value": "2"}]
    with pytest.raises(ClientError, match="not found"):
        sagemaker.list_tags(ResourceArn=arn + "x")

    def create(parent=None, **config):
        request = tuning_request(listed(x=[1]), **config)
        parents = [{"HyperParameterTuningJobName": parent}]
        warm_start = {"ParentHyperParameterTuningJobs": parents, "WarmStartType": "TransferLearning"}
        request |= {"WarmStartConfig": warm_start} if parent else {"HyperParameterTuningJobName": name}
        sagemaker.create_hyper_parameter_tuning_job(**request)

    with pytest.raises(ClientError, match="ResourceInUse"):
        create()
    with pytest.raises(ClientError, match="no tuning job named 'absent'"):
        create("absent")
    with pytest.raises(ClientError, match="has not ended"):
        create(name)
    shed.release(held_trials(shed, name, 1)[0])
    wait_for_tuning(shed, name)
    with pytest.raises(ClientError, match="another objective: it minimizes 'loss'"):
        create(name, HyperParameterTuningJobObjective={"Type": "Maximize", "MetricName": "loss"})

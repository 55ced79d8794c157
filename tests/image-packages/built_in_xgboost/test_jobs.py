"""Built-in XGBoost in real jobs."""

import json
import os
import re

import pytest

from support.built_in_xgboost import completed, rounds, submit, upload
from support.shed import BUCKET, unique
from trainshed.model.plans.variables import passed_variables

ROWS = "".join(f"{number % 2},{number % 7},{number % 2 + number % 3}\n" for number in range(60))
SHARDED = {"source": {"S3DataDistributionType": "ShardedByS3Key"}}
EXACT_FIT = {"num_round": "3", "eta": "1", "lambda": "0", "tree_method": "hist", "eval_metric": "r2"}


def train(shed, rows=ROWS, **fields):
    return upload(shed, "train", {"rows.csv": rows}, **fields)


def test_describe_has_the_supplied_metric_definitions_and_their_values(shed):
    files = {"part/rows.csv": ROWS, "_SUCCESS": "", ".rows.csv.crc": b"\x01\x02"}
    channels = [upload(shed, "train", files), upload(shed, "validation", {"v.csv": ROWS}, InputMode="Pipe")]
    given = {"num_round": "3", "objective": "binary:logistic", "eval_metric": "error@0.6,recall"}
    job = completed(shed, name := submit(shed, channels, given, tag="1.7-1"))
    defined = {each["Name"] for each in job["AlgorithmSpecification"]["MetricDefinitions"]}
    assert {"train:rmse", "validation:auc", "validation:recall"} <= defined
    final = {each["MetricName"].replace(":", "-"): each["Value"] for each in job["FinalMetricDataList"]}
    assert final == rounds(shed, name)[2]
    assert len(final) == 4
    assert 0 < final["validation-recall"] < 1


def test_the_failure_reason_and_why_give_the_file_the_line_and_the_fix(shed):
    channel = upload(shed, "train", {"a.csv": ROWS, "2030/b.csv": "0,1,2.5\r\n\r\n2,1,1\r\n"})
    name = submit(shed, [channel], {"num_round": "1", "objective": "binary:logistic"})
    reason = shed.wait(name)["FailureReason"]
    assert "train/2030/b.csv, line 3: the label is 2, and binary:logistic takes labels from 0 to 1" in reason
    assert "write the two classes as 0 and 1" in reason
    why = json.loads(shed.cli("why", name, "--json").stdout)
    assert why["kind"] == "bad_data"
    assert "train/2030/b.csv, line 3" in why["summary"]
    assert why["fix"].startswith("Put the label in the first column")


def test_other_faults_fail_the_job_with_their_fix(shed):
    empty = upload(shed, "validation", {"rows.csv": "\n"})
    one_round = {"num_round": "1"}
    expected = {
        submit(shed, [train(shed, content_type=None)], one_round): 'line 1: .* not libsvm.*"text/csv"',
        submit(shed, [train(shed), empty], one_round): "the channel validation: it has no rows.*S3 prefix",
        submit(shed, [train(shed)], {**one_round, "depth": "3"}): "Extraneous hyperparameter found: depth",
        submit(
            shed, [upload(shed, "training", {"a": ROWS})], one_round
        ): "found: training.*Name the channels",
    }
    for name, pattern in expected.items():
        assert re.search(pattern, shed.wait(name)["FailureReason"])


def test_training_resumes_from_its_checkpoints_and_gives_the_same_model(shed):
    checkpoints = {"CheckpointConfig": {"S3Uri": f"s3://{BUCKET}/{(prefix := unique())}"}}
    channels = [train(shed)]
    whole = submit(shed, channels, {"num_round": "9"})
    completed(shed, submit(shed, channels, {"num_round": "7"}, **checkpoints))
    assert shed.keys(f"{prefix}/") == [f"xgboost-checkpoint.{number}" for number in range(2, 7)]
    completed(shed, resumed := submit(shed, channels, {"num_round": "9"}, **checkpoints))
    completed(shed, whole)
    assert rounds(shed, resumed) == {number: rounds(shed, whole)[number] for number in (6, 7, 8)}


def test_a_stopped_job_keeps_its_model_if_it_asks_to(shed):
    name = submit(shed, [train(shed)], {"num_round": "1000000", "save_model_on_termination": "true"})
    shed.wait_for_log(name, "[2]\t")
    shed.stop(name)
    assert shed.wait(name)["TrainingJobStatus"] == "Stopped"
    assert list(shed.artifact(name)) == ["xgboost-model"]


def test_cross_validation_keeps_each_folds_model_and_the_held_out_predictions(shed):
    given = {"num_round": "2", "objective": "binary:logistic", "_kfold": "3", "_num_cv_round": "2"}
    channels = [train(shed), upload(shed, "validation", {"v.csv": "1,1,3\n"})]
    completed(shed, name := submit(shed, channels, given))
    assert sorted(shed.artifact(name)) == [f"xgboost-model-{number}" for number in range(6)]
    lines = shed.artifact(name, "output.tar.gz")["predictions.csv"].decode().splitlines()
    label, probability, predicted = map(float, lines[-1].split(","))
    assert (len(lines), label, predicted) == (61, 1, 1)
    assert probability > 0.5


def train_on_three_hosts(shed, **keywords):
    """The first host has no rows, and each of the others has seen only one of the two answers."""
    channel = upload(shed, "train", {"0": "\n", "1": "10,1\n" * 4, "2": "20,2\n" * 5}, **SHARDED)
    job = completed(shed, name := submit(shed, [channel], EXACT_FIT, hosts=3, **keywords))
    assert "takes no part" in shed.log(name, "algo-1")
    assert list(shed.artifact(name)) == ["xgboost-model"]
    final = {each["MetricName"]: each["Value"] for each in job["FinalMetricDataList"]}
    assert final == pytest.approx({"train:rmse": 0, "train:r2": 1}, abs=1e-4)
    assert rounds(shed, name, "algo-3") == {}


def test_the_hosts_that_have_data_train_one_model(shed):
    train_on_three_hosts(shed)


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("tag", ["0.90-2", "1.2-2", "1.7-1"])
def test_older_images_train_on_several_hosts(new_shed, tag):
    train_on_three_hosts(new_shed(), tag=tag, options={"environment": passed_variables(os.environ)})

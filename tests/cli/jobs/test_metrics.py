import csv
import io
import json

import pytest


@pytest.fixture(scope="module")
def job(shed):
    return shed.run("for n in range(1, 9): print(f'epoch={n} loss={9 - n} accuracy={n / 10}')")


def test_automatic_metrics_are_drawn_and_exported_but_not_described(shed, job):
    rows = list(csv.DictReader(io.StringIO(shed.cli("metrics", job, "--metric", "loss").stdout)))
    points = json.loads(shed.cli("metrics", job, "--json").stdout)

    assert [(row["job"], row["metric"], row["epoch"], row["step"], row["value"]) for row in rows] == [
        (job, "loss", str(n), "", f"{9 - n}.0") for n in range(1, 9)
    ]
    assert [point["metric"] for point in points] == ["loss"] * 8 + ["accuracy"] * 8
    assert "█▇▆▅▄▃▂▁  1 to 8, 8 points" in shed.cli("show", job).stdout
    assert "#**=-.._" in shed.cli("show", job, env={"PYTHONIOENCODING": "latin-1"}).stdout
    assert not shed.show(job).get("FinalMetricDataList")
    dimensions = [{"Name": "TrainingJobName", "Value": job}]
    assert shed.client("cloudwatch").list_metrics(Dimensions=dimensions)["Metrics"] == []


def test_no_cell_can_be_a_formula(shed, job):
    names = ["=1+1", "\t@SUM(A1)", "a;-b", "+\x1b[31mred"]
    definitions = [{"Name": name, "Regex": r"x=(\S+)"} for name in names]
    algorithm = {"TrainingImage": "trainshed", "TrainingInputMode": "File", "MetricDefinitions": definitions}
    hostile = shed.run("print('x=-2')", AlgorithmSpecification=algorithm)

    rows = list(csv.DictReader(io.StringIO(shed.cli("metrics", hostile, job).stdout)))

    assert [row["metric"] for row in rows[:5]] == ["'=1+1", "'@SUM(A1)", "a;'-b", "'+red", "loss"]
    assert rows[0]["value"] == "-2.0"
    assert [point["metric"] for point in json.loads(shed.cli("metrics", hostile, "--json").stdout)] == names


def test_bad_use_says_what_there_is(shed, job):
    unknown, bare = shed.cli("metrics", job, "--metric", "los"), shed.cli("metrics")

    assert (unknown.returncode, unknown.stdout, bare.returncode) == (2, "", 2)
    assert "The jobs have: loss, accuracy" in unknown.stderr


def test_a_long_series_is_exported_whole_and_in_order(shed):
    definitions = [{"Name": "n", "Regex": r"n=(\d+)"}]
    algorithm = {"TrainingImage": "trainshed", "TrainingInputMode": "File", "MetricDefinitions": definitions}
    long = shed.run("for n in range(60_000): print(f'n={n}')", AlgorithmSpecification=algorithm)

    points = json.loads(shed.cli("metrics", long, "--json").stdout)

    assert [(point["point"], point["value"]) for point in points] == [(n + 1, n) for n in range(60_000)]


def test_jobs_are_ranked_by_a_metric_beside_the_hyperparameters_that_differ(shed):
    worse, better, silent = (
        shed.run(script, HyperParameters={"rate": rate, "depth": "2"})
        for script, rate in (("print('loss=3')", "0.1"), ("print('loss=9\\nloss=2')", "0.2"), ("", "0.3"))
    )

    table = shed.cli("compare", silent, worse, better, "--minimize", "loss").stdout
    highest_first = json.loads(
        shed.cli("compare", silent, better, worse, "--maximize", "loss", "--json").stdout
    )

    assert [line.split() for line in table.splitlines()] == [
        ["NAME", "STATUS", "loss", "rate"],
        [better, "Completed", "2", "0.2"],
        [worse, "Completed", "3", "0.1"],
        [silent, "Completed", "-", "0.3"],
    ]
    assert [row["job"] for row in highest_first] == [worse, better, silent]
    assert "The jobs have: loss" in shed.cli("compare", worse, "--minimize", "los").stderr


def test_a_job_that_diverged_is_ranked_last(shed):
    diverged, sound = shed.run("print('loss=0.2\\nloss=nan')"), shed.run("print('loss=0.4')")

    rows = json.loads(shed.cli("compare", diverged, sound, "--minimize", "loss", "--json").stdout)

    assert [(row["job"], row["metrics"]["loss"]) for row in rows] == [(sound, 0.4), (diverged, None)]

"""`trainshed tune` and `trainshed tunings`."""

import asyncio
import json
import re

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.shed import unique
from trainshed.cli.tuning.ranges import parse_ranges
from trainshed.client.submit.tuning import usual_regex
from trainshed.model.jobs.spec import MetricRule
from trainshed.service.metrics.defined import MetricExtractor

SCRIPT = """
import argparse, os, time

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float, default=0)
parser.add_argument("--depth", type=int, default=1)
parser.add_argument("--kind", default="plain")
args = parser.parse_args()
assert args.kind != "broken", "this kind is broken"
time.sleep(600 * (args.kind == "slow"))
bonus = int(open(os.environ["SM_CHANNEL_DATA"] + "/bonus").read()) if "SM_CHANNEL_DATA" in os.environ else 0
print(f"score: {args.depth + args.rate + bonus} val_score: -1")
open(os.environ["SM_MODEL_DIR"] + "/model.txt", "w").write(str(args.depth))
"""


@pytest.fixture
def tune(shed, tmp_path):
    (tmp_path / "fit.py").write_text(SCRIPT)
    return lambda flags: shed.cli("tune", "fit.py", *flags.split(), cwd=tmp_path)


def test_a_grid_prints_its_trials_and_the_way_to_the_best_model(shed, tune, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "bonus").write_text("10")
    done = tune(
        "--range depth=1..2 --range kind=plain,broken --maximize score --strategy grid --channel data=data"
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"3/4 +score=12 +depth=2 kind=plain +best so far", done.stdout)
    assert re.search(r"2/4 +depth=1 kind=broken +Failed: .*this kind is broken", done.stdout)
    assert "2 trials failed" in done.stdout
    best = re.search(r"`trainshed get (\S+)`", done.stdout)[1]
    assert shed.artifact(best) == {"model.txt": b"2"}


def test_a_bayesian_search_with_a_warm_start(tune):
    name, flags = unique(), "--range rate=1e-3..1 --range depth=1..3 --maximize score --seed 1 --json"
    first = json.loads(tune(f"{flags} --trials 6 --name {name}").stdout)
    assert first["ObjectiveStatusCounters"]["Succeeded"] == 6
    second = json.loads(tune(f"{flags} --trials 1 --warm-start last").stdout)
    assert second["WarmStartConfig"] == {
        "ParentHyperParameterTuningJobs": [{"HyperParameterTuningJobName": name}],
        "WarmStartType": "IdenticalDataAndAlgorithm",
    }
    tried = [trial["TunedHyperParameters"] for trial in first["Trainshed"]["trials"]]
    assert second["BestTrainingJob"]["TunedHyperParameters"] not in tried


def test_detach_list_stop_follow_and_delete(shed, tune):
    started = tune("--range depth=1,2 --hp kind=slow --minimize score --strategy grid --seed 1 -d")
    name = started.stdout.strip()
    assert "RandomSeed is stored but has no effect" in started.stderr
    assert re.search(rf"{name} +InProgress +Grid +0/2", shed.cli("tunings").stdout)
    assert "Stop it first" in shed.cli("tunings", "--rm", name).stderr
    assert "Stopped after" in shed.cli("tunings", "--stop", "last").stdout
    assert shed.cli("tunings", "-f", name).returncode == 1
    assert shed.cli("tunings", "--rm", name).returncode == 0
    gone = shed.cli("tunings", name)
    assert (gone.returncode, "no tuning job named" in gone.stderr) == (2, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--range rate=0.1 --minimize score", "is not a range"),
        ("--range rate=0..1", "--minimize METRIC or --maximize METRIC"),
        ("--range rate=0..1:log --minimize score", "values above 0"),
        ("--range rate=0..1 --minimize score --max-steps 9", "need --strategy hyperband"),
        ("--range rate=0..1 --minimize score --time-limit 30s", "at least 2m"),
        ("--range rate=0..1 --minimize score --name " + "a" * 33, "at most 32 characters"),
    ],
)
def test_bad_use_is_explained(tune, flags, message):
    done = tune(flags)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@given(st.one_of(st.tuples(*[st.integers(-(10**9), 10**9)] * 2), st.tuples(*[st.floats(-1e30, 1e30)] * 2)))
def test_any_two_numbers_make_a_range(ends):
    kind = "Integer" if isinstance(ends[0], int) else "Continuous"
    expected = {"Name": "x", "MinValue": str(ends[0]), "MaxValue": str(ends[1]), "ScalingType": "Auto"}
    assert parse_ranges([f"x={ends[0]}..{ends[1]}"], grid=False) == {f"{kind}ParameterRanges": [expected]}


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ("[16,32]", [16, 32]),
        ("16, 32", [16, 32]),
        ('["sgd", "adam"]', ["sgd", "adam"]),
        ("[sgd,adam]", ["sgd", "adam"]),
        ('"a,b",c', ["a,b", "c"]),
        ("[64,64],[128]", [[64, 64], [128]]),
        ("1.9,1.10", [1.9, "1.10"]),
        ("0,0.01,1e-4", [0, 0.01, 0.0001]),
        ("01,02", ["01", "02"]),
        ("../a,../b", ["../a", "../b"]),
    ],
)
def test_a_list_gives_the_values_that_were_meant(given, values):
    (listed,) = parse_ranges([f"x={given}"], grid=False)["CategoricalParameterRanges"]
    assert [json.loads(value) for value in listed["Values"]] == values


@pytest.mark.parametrize(
    "given",
    [
        "0,001..0,1",
        "0,1,0,01",
        "0,1;0,2",
        "(0.001, 0.1)",
        "1,000..5,000",
        "1..4,8",
        "sgd,adam,",
        "[16,32",
        "['a','b']",
        "1-4",
    ],
)
def test_what_only_looks_like_a_list_is_refused(given):
    with pytest.raises(click.BadParameter, match="is not a range"):
        parse_ranges([f"x={given}"], grid=False)


@pytest.mark.parametrize(
    "line",
    ["loss=0.25", "val_loss=9 loss: .25, acc: 1", '{"eval/loss": 9, "loss": 2.5e-1}', "{'loss': '0.25'}"],
)
def test_the_objective_is_found_in_its_usual_forms(line):
    assert float(re.search(usual_regex("loss"), line)[1]) == 0.25


@pytest.mark.parametrize("line", ["Train acc: 9, Val acc: 25%", "val_acc=tensor(25.)"])
def test_the_objective_goes_by_the_name_that_show_gives_it(line):
    extractor = MetricExtractor([MetricRule(name="m", regex=usual_regex("val_acc"))])
    (point,) = asyncio.run(extractor.extract(0, line.encode()))
    assert point.value == 25

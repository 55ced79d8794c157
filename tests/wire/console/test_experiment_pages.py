"""The pages of experiments, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from support.experiments import create_experiment, create_run, log_chart, log_metric

pytestmark = pytest.mark.xdist_group("console")

DEFINES_LOSS = {
    "TrainingImage": "trainshed",
    "TrainingInputMode": "File",
    "MetricDefinitions": [{"Name": "loss", "Regex": r"loss=(\S+)"}],
}


def roc_curve(true_positives, area):
    return {
        "type": "ROCCurve",
        "falsePositiveRate": [0, 0, 0.4, 1],
        "truePositiveRate": true_positives,
        "areaUnderCurve": area,
    }


@pytest.fixture(scope="module")
def experiment(shed):
    """Has the runs slow and fast, which log their loss, and trained, whose job prints it."""
    name = create_experiment(shed, Description="Which rate suits the pricing model")
    done = {"Status": {"PrimaryStatus": "Completed"}}
    notes = {
        "notes": {"Value": shed.put(f"{name}/notes.txt", "a first try")},
        "local": {"Value": "no-such-file"},
    }
    slow = create_run(
        shed,
        name,
        "slow",
        {"rate": 0.01, "solver": "adam"},
        {"loss": [9, 7, 6, 5.5]},
        OutputArtifacts=notes,
        **done,
    )
    fast = create_run(
        shed,
        name,
        "fast",
        {"rate": 0.5, "solver": "adam"},
        {"loss": [8, 3, 1.25]},
        Status={"PrimaryStatus": "InProgress"},
    )
    log_chart(
        shed,
        slow,
        "confusion",
        {"type": "ConfusionMatrix", "confusionMatrix": [[41, 9, 0], [12, 30, 3], [1, 4, 27]]},
    )
    log_chart(shed, slow, "roc", roc_curve([0, 0.3, 0.7, 1], 0.71))
    log_chart(shed, fast, "roc", roc_curve([0, 0.6, 0.95, 1], 0.89))
    log_chart(shed, fast, "broken", {"type": "ConfusionMatrix", "confusionMatrix": "none"})
    trained = create_run(shed, name, "trained", {"solver": "adam"}, **done)
    config = {"ExperimentName": name, "TrialName": name, "RunName": trained}
    shed.run(
        "print('loss=6'); print('loss=2.5')",
        ExperimentConfig=config,
        AlgorithmSpecification=DEFINES_LOSS,
        HyperParameters={"rate": "0.2"},
    )
    return name


def test_runs_are_found_sorted_ticked_and_compared(console, experiment):
    page = console.page
    other = create_experiment(console.shed)
    page.get_by_role("link", name="Experiments").click()
    expect(page.get_by_role("link", name=other)).to_be_visible()
    console.type(page.get_by_label("Search experiments"), experiment.upper())
    expect(page).to_have_url(re.compile(f"q={experiment.upper()}$"))
    expect(page.locator("td.job a")).to_have_text([experiment])
    page.get_by_role("link", name=experiment).click()
    names = page.locator("td.run a")
    expect(names).to_have_text(["trained", "fast", "slow"])
    expect(page.locator("th.number")).to_have_text(["loss", "rate"])  # All have the same solver.

    page.get_by_role("button", name="loss").click()
    expect(names).to_have_text(["fast", "trained", "slow"])
    page.get_by_role("button", name="loss").click()
    expect(names).to_have_text(["slow", "trained", "fast"])
    for run in ("slow", "fast", "trained"):
        page.get_by_label(f"Compare {run}").click()
    page.locator(".selection").get_by_role("link", name="Compare").click()

    expect(page.get_by_role("heading", name="Compare 3 runs")).to_be_visible()
    expect(console.chart("loss").locator(".legend")).to_contain_text("5.51.252.5")
    parameters = page.get_by_label("Parameters")
    expect(parameters.get_by_role("row", name="rate").locator("td")).to_have_text(["0.01", "0.5", "0.2"])
    expect(parameters).not_to_contain_text("solver")
    page.get_by_label("Show what is the same").click()
    expect(parameters).to_contain_text("solver")
    expect(console.chart("confusion").locator("tbody tr").first.locator("td")).to_have_text(["41", "9", "0"])
    expect(console.chart("roc").locator(".legend")).to_have_text("slow area 0.71fast area 0.89")
    expect(console.chart("broken")).to_contain_text("cannot be drawn")
    with page.expect_download() as download:
        page.get_by_role("link", name="notes.txt").click()
    assert download.value.path().read_text() == "a first try"
    expect(page.get_by_role("link", name="no-such-file")).to_have_count(0)

    log_metric(console.shed, f"{experiment}-fast", "accuracy", [0.5, 0.75])
    expect(console.chart("accuracy").locator(".legend")).to_contain_text("step")
    page.get_by_role("row", name="Jobs").get_by_role("link").click()
    expect(console.chart("loss")).to_contain_text("2.5")


@pytest.mark.full
def test_the_pages_fit_a_phone_and_can_be_read_in_the_dark(console, experiment):
    runs = ",".join(f"{experiment}-{run}" for run in ("slow", "fast", "trained"))
    console.check_looks("/experiments", "td.job")
    console.check_looks(f"/experiments/{experiment}?sort=Metrics.loss.Last&runs={experiment}-slow", "td.run")
    console.check_looks(f"/experiments/{experiment}/runs?runs={runs}", "table.matrix")
    console.check_looks(f"/experiments/{experiment}/runs?runs={experiment}-slow,gone", "table.matrix")

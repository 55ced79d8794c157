"""The console's pages for pipelines, in Chromium."""

import pytest
from playwright.sync_api import expect

from support.pipeline_scripts import CACHED, HELD, create_pipeline, execute, fail_step, gate_step, script_step
from support.pipelines import callback
from support.shed import unique
from trainshed.client.submit.executions import start_execution

pytestmark = pytest.mark.xdist_group("console")

MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"


def box(page, name):
    return page.get_by_role("region", name="Graph of the steps").locator(f'.box[data-key="{name}"]')


def test_an_execution_is_a_live_graph_whose_steps_open_their_jobs(console, shed):
    gate, page = unique(), console.page
    rate = {"RATE": {"Std:Join": {"On": "", "Values": [{"Get": "Parameters.Rate"}]}}}
    name = create_pipeline(
        shed,
        script_step(shed, "prepare", **CACHED),
        script_step(shed, "train", "print('trained')", ["prepare"], rate, **CACHED),
        script_step(shed, "constructor", HELD.format(name=gate), ["prepare"]),
        gate_step(["train", "constructor"], [script_step(shed, "publish")], [fail_step(MARKUP)]),
    )
    start_execution(shed.connection, name, {})

    page.get_by_role("link", name="Pipelines", exact=True).click()
    page.get_by_role("link", name=name).click()
    page.get_by_role("region", name="Executions").get_by_role("link").click()
    expect(box(page, "constructor")).to_contain_text("Executing")
    expect(box(page, "train")).to_contain_text("Succeeded")
    expect(box(page, "publish")).to_contain_text("Waiting")
    shed.release(gate)
    expect(box(page, "publish")).to_contain_text("Succeeded")
    expect(box(page, "refuse")).to_contain_text("Skipped")
    box(page, "train").click()
    expect(page.locator("h1")).to_contain_text("-train-")
    page.locator(".facts").get_by_role("link", name=name).click()
    expect(box(page, "train")).to_be_visible()

    second = execute(shed, name, Rate="2")
    path = f"/pipelines/{name}/{second['id']}"
    console.go(path)
    expect(box(page, "prepare")).to_contain_text("cached")
    expect(page.get_by_role("row").filter(has_text="Cache miss")).to_contain_text("Environment")
    expect(page.get_by_role("region", name="Failure of refuse")).to_contain_text(MARKUP)
    console.check_looks(path, ".graph")


def test_an_execution_is_stopped_from_its_page(console, shed):
    name = create_pipeline(shed, script_step(shed, "held", HELD.format(name=unique())), callback("ask"))
    arn = start_execution(shed.connection, name, {})
    page = console.go(f"/pipelines/{name}/{arn.rpartition('/')[2]}")

    expect(page.locator(".notice")).to_contain_text("Nothing is sent to SQS")
    expect(page.get_by_role("row").filter(has_text="ask")).to_contain_text("Waits for an answer to the token")

    page.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Stop execution").click()

    expect(page.locator(".named .status")).to_have_text("Stopped")


@pytest.mark.full
def test_the_lists_and_a_graph_of_500_steps_fit_a_phone(console, shed):
    refusal = fail_step("No.")
    first = script_step(shed, "step-0", "raise SystemExit(1)")
    steps = [
        {**first, "Name": f"step-{number}", "DependsOn": [f"step-{number - 1}"]} for number in range(1, 498)
    ]
    name = create_pipeline(shed, first, *steps, gate_step(["step-497"], [], [refusal]))
    execution = execute(shed, name)

    console.check_looks("/pipelines", "table")
    console.check_looks(f"/pipelines/{name}", "table")
    expect(console.go(f"/pipelines/{name}/{execution['id']}").locator(".box")).to_have_count(500)

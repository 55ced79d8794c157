"""Every number on a chart is a logged value at its own step, or is marked as computed."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

from support.shed import resources

pytestmark = pytest.mark.xdist_group("console")

DIVERGING = """
for epoch in range(1, 11):
    print(f"epoch={epoch} loss={0.8 / epoch if epoch < 5 else 'nan'} accuracy={epoch / 10}")
print("test_loss=inf")
"""
# A line exists only as pixels and inside uPlot, so this keeps the newest chart of metrics at hand.
SPY_ON_CHARTS = """addEventListener("DOMContentLoaded", () => {
  uPlot = new Proxy(uPlot, {
    construct(Plot, given) {
      const plot = new Plot(...given);
      if (plot.root.closest("[aria-label=Metrics]")) window.lastPlot = plot;
      return plot;
    },
  });
})"""


def test_a_tooltip_gives_each_value_with_the_step_at_which_it_was_logged(console, shed):
    def loss(factor, step):
        return step * factor % 997

    script = "for step in range(5000): print(f'step={step} loss={step * FACTOR % 997}')"
    factors = {shed.run(script.replace("FACTOR", str(factor))): factor for factor in (389, 613)}
    page = console.go(f"/compare?jobs={','.join(factors)}")
    plot = console.chart("loss").locator(".u-over")
    expect(console.chart("loss")).to_contain_text("lows and highs of all points")

    elsewhere = 0
    for left in range(100, 700, 75):
        plot.hover(position={"x": left, "y": 100})
        expect(plot.locator(".tip div")).to_have_count(2)
        heading, *rows = page.locator(".tip:visible > *").all_inner_texts()
        for row in rows:
            name, *own_step, value = row.split("\n")
            step = int(re.sub(r"\D", "", own_step[0] if own_step else heading))
            assert float(value) == loss(factors[name], step), (heading, row)
            elsewhere += len(own_step)
    assert elsewhere


def test_smoothing_averages_all_points_of_a_thinned_curve(console, shed):
    name = shed.run("for step in range(1, 20001): print(f'step={step} loss={1 if step % 33 else 5}')")
    console.page.add_init_script(SPY_ON_CHARTS)
    page = console.go(f"/compare?jobs={name}")
    page.reload()

    page.get_by_label("Smoothing").press("End")

    expect(console.chart("loss")).to_contain_text("moving average of all points")
    line = page.evaluate("lastPlot.data.at(-1)")[100:]
    assert 1.1 < min(line) < max(line) < 1.15


def test_a_job_that_diverged_says_so_everywhere(console, shed):
    name = shed.run(DIVERGING)

    page = console.go(f"/jobs/{name}")
    expect(console.chart("loss").locator("figcaption")).to_have_text("lossNaN")
    expect(console.chart("loss")).to_contain_text("NaN at epoch 5, and 5 later points not finite")
    console.chart("loss").locator(".plot").press("ArrowLeft")
    expect(page.locator(".tip:visible")).to_contain_text("lossNaN")
    expect(page.locator(".values")).to_have_text("test_lossinf")
    console.check_looks(f"/jobs/{name}", "canvas")
    console.go(f"/compare?jobs={name}")
    expect(page.get_by_label("Latest values")).to_contain_text("lossNaNaccuracy1test_lossinf")
    console.go(f"/jobs?q={name}")
    expect(page.locator("td.job small")).to_have_text("test_loss is inf")

    assert re.search(r"loss +nan +\S{4}!{6} +0.2 to 0.8, 10 points, 6 NaN", shed.cli("show", name).stdout)
    rows = list(csv.DictReader(shed.cli("metrics", name, "--metric", "loss").stdout.splitlines()))
    assert [(row["epoch"], row["value"]) for row in rows[3:5]] == [("4", "0.2"), ("5", "nan")]
    assert json.loads(shed.cli("metrics", name, "--metric", "loss", "--json").stdout)[4]["value"] is None


def test_the_values_of_several_hosts_say_whose_they_are(console, shed):
    script = "import os; print('test_accuracy=0.' + os.environ['SM_CURRENT_HOST'][-1])"
    name = shed.run(script, ResourceConfig=resources(InstanceCount=2))

    page = console.go(f"/jobs/{name}")

    expect(page.locator(".values .card")).to_have_text(
        ["test_accuracy · algo-10.1", "test_accuracy · algo-20.2"]
    )
    expect(page.get_by_role("heading", name="Latest output of algo-1")).to_be_visible()
    page.get_by_role("link", name="Logs").click()
    expect(page.get_by_role("region", name="Log of algo-1")).to_contain_text("test_accuracy=0.1")
    console.go(f"/jobs?q={name}")
    expect(page.locator(".metric")).to_have_text(re.compile(r"0\.(\d)test_accuracy · algo-\1"))

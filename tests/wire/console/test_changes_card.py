"""A failed job's page shows what has changed since its script last worked."""

import pytest
from playwright.sync_api import expect

from support.shed import unique

pytestmark = pytest.mark.xdist_group("console")

SCRIPT = "import sys\nprint('start')\nsys.exit({})  # <b>the end</b>\n"


def test_the_diff_is_shown_and_leads_to_the_job_that_worked(console, shed):
    entry = f"{unique()}.py"
    worked = shed.run(SCRIPT.format(0), entry=entry, HyperParameters={"rate": "0.1"})
    failed = shed.submit(SCRIPT.format(1), entry=entry, HyperParameters={"rate": "0.2"})
    shed.wait(failed)
    page = console.go(f"/jobs/{failed}")
    changes = page.get_by_role("region", name="Changes")
    expect(changes.locator(".added")).to_have_text("+sys.exit(1)  # <b>the end</b>")
    expect(changes).to_contain_text("rate: 0.1 -> 0.2")
    changes.get_by_role("link", name=worked).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(worked)

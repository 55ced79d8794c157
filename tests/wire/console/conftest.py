import json

import pytest
from playwright.sync_api import expect, sync_playwright

from support.components import program

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, its event loop keeps other tests from starting one."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


class Console:
    """A browser of its own, which notes script errors, breaches of the policy and every request."""

    def __init__(self, browser, shed):
        self.shed, self.url = shed, f"{shed.endpoint}/_trainshed/console/"
        self.page = browser.new_page(viewport={"width": 1280, "height": 800})
        self.page.set_default_timeout(PATIENCE_MS)
        self.faults, self.requests = [], []
        self.page.on("pageerror", lambda error: self.faults.append(error.stack or error.message))
        self.page.on("console", self._note)
        self.page.on("request", lambda request: self.requests.append(request.url))

    def link(self, *jobs):
        return json.loads(self.shed.cli("console", "--json", *jobs).stdout)["url"]

    def sign_in(self):
        ticket = self.shed.connection.own("POST", "/_trainshed/console-link")["ticket"]
        self.go(f"/sign-in?ticket={ticket}")
        expect(self.page).to_have_title("Jobs · trainshed")

    def go(self, path):
        self.page.goto(f"{self.url}#{path}")
        return self.page

    def chart(self, title):
        return self.page.locator("figure").filter(
            has=self.page.get_by_role("heading", name=title, exact=True)
        )

    def first_point(self, title):
        """What the chart itself says of its first point, reached by keyboard."""
        plot = self.chart(title).locator(".plot")
        expect(plot.locator("canvas")).to_be_visible()
        plot.press("ArrowRight")
        return plot.locator(".tip")

    def _note(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)


@pytest.fixture
def new_console(browser):
    opened = []

    def open_for(shed):
        opened.append(Console(browser, shed))
        return opened[-1]

    yield open_for
    for each in opened:
        each.page.context.close()
        assert each.faults == []
        assert [url for url in each.requests if not url.startswith(f"{each.shed.endpoint}/")] == []


@pytest.fixture
def console(new_console, shed):
    opened = new_console(shed)
    opened.sign_in()
    return opened

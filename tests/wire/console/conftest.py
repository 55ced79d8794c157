import json
import os
import re
import shutil
from pathlib import Path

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
PHONE_PX = 360
DESKTOP_PX = 1280
# Returns the texts whose contrast with what lies behind them is below 3 to 1, as WCAG computes it.
FAINT_TEXTS = """() => {
  const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function luminance(layers) {
    for (const colour of layers) {
      pixel.fillStyle = colour;
      pixel.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  }
  const backgrounds = (element) =>
    element ? [...backgrounds(element.parentElement), getComputedStyle(element).backgroundColor] : ["white"];
  const hasText = (element) => [...element.childNodes].some((node) => node instanceof Text && node.data.trim());
  return [...document.body.querySelectorAll("*")].filter((element) => {
    if (!hasText(element) || !element.checkVisibility()) return false;
    const behind = backgrounds(element);
    const ratio = luminance(behind) / luminance([...behind, getComputedStyle(element).color]);
    return Math.max(ratio, 1 / ratio) < 3;
  }).map((element) => element.textContent);
}"""
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, its event loop keeps other tests from starting one."""
    with sync_playwright() as playwright:
        # The headless shell has Chromium's engine, and none of the windows and toolbars that are slow to start.
        executable = shutil.which("chromium-headless-shell") or program("chromium")
        yield playwright.chromium.launch(executable_path=executable, args=QUIET)


class Console:
    """A browser of its own, which notes script errors, breaches of the policy and every request."""

    def __init__(self, browser, shed):
        self.shed, self.url = shed, f"{shed.endpoint}/_trainshed/console/"
        self.page = browser.new_page(viewport={"width": DESKTOP_PX, "height": 800})
        self.page.set_default_timeout(PATIENCE_MS)
        self.faults, self.requests = [], []
        self.page.on("pageerror", lambda error: self.faults.append(error.stack or error.message))
        self.page.on("console", self._note)
        self.page.on("request", lambda request: self.requests.append(request.url))

    def link(self, *jobs):
        return json.loads(self.shed.cli("console", "--json", *jobs).stdout)["url"]

    def sign_in(self):
        ticket = self.shed.connection.call_api("POST", "/_trainshed/console-link")["ticket"]
        self.go(f"/sign-in?ticket={ticket}")
        expect(self.page).to_have_title("Jobs · trainshed")

    def go(self, path):
        self.page.goto(f"{self.url}#{path}")
        return self.page

    def type(self, field, text):
        """Replace a field's text with real key presses. `fill()` would hide a handler that swallows them."""
        field.click()
        self.page.keyboard.press("Control+a")
        self.page.keyboard.type(text)

    def check_looks(self, path, ready):
        """Open a page, wait for the selector `ready`, and check it on a phone and a desktop, in both themes.

        With CONSOLE_SHOTS set to a folder, a screenshot of each is saved there.
        """
        page = self.go(path)
        page.reload()  # So that `ready` cannot be found on the page before.
        expect(page.locator(ready).first).to_be_visible()
        for width, theme in (
            (PHONE_PX, "light"),
            (PHONE_PX, "dark"),
            (DESKTOP_PX, "dark"),
            (DESKTOP_PX, "light"),
        ):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=theme)
            expect(page.locator("html")).to_have_attribute("data-theme", theme)
            # Charts take their new size when the next frame is drawn.
            page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
            if folder := os.environ.get("CONSOLE_SHOTS"):
                name = re.sub(r"\W+", "-", path).strip("-")[:100]
                page.screenshot(path=Path(folder, f"{name}-{width}-{theme}.png"), full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path
            edges = page.locator(".top nav a").evaluate_all(
                "all => all.map((a) => a.getBoundingClientRect().right)"
            )
            assert max(edges) <= width, path
            assert page.evaluate(FAINT_TEXTS) == [], (path, theme)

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

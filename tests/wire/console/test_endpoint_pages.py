"""The console's pages for endpoints, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from support import hosting
from support.keys import browser_of, invite

pytestmark = pytest.mark.xdist_group("console")

MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"


def test_an_endpoint_is_listed_answers_the_form_and_explains_its_failure(new_console, new_shed):
    shed = new_shed(hosting.SERVING_IMAGE)
    name = hosting.deploy(shed)
    hosting.ask(shed, name, {"say": MARKUP})
    console = new_console(shed)
    console.sign_in()
    page = console.page
    form = page.get_by_role("region", name="Send a request")

    def send(body, content_type):
        console.type(form.get_by_label("Body"), body)
        console.type(form.get_by_label("Content type"), content_type)
        form.get_by_role("button", name="Send").click()

    page.get_by_role("link", name="Endpoints").click()
    expect(page.get_by_role("row").filter(has_text=name)).to_contain_text("In service1 of 1 ready10")
    page.get_by_role("link", name=name).click()
    expect(page.locator(".log.tail")).to_contain_text(MARKUP)
    expect(console.chart("Model latency").locator("canvas")).to_be_visible()

    send(MARKUP, "text/html")
    expect(form.locator("pre")).to_have_text(MARKUP)
    send(MARKUP, "application/x-npy")
    expect(form).to_contain_text("The console sends only text/* and JSON.")
    console.type(form.get_by_label("Content type"), "application/json")
    console.type(form.get_by_label("Body"), json.dumps({"fail": MARKUP}))
    page.keyboard.press("Control+Enter")
    expect(form).to_contain_text("ModelError")

    diagnosis = page.get_by_role("region", name="Diagnosis")
    expect(diagnosis.locator(".summary")).to_have_text(f"The script raised KeyError: '{MARKUP}'")
    diagnosis.get_by_text("Traceback", exact=True).click()
    expect(diagnosis.locator("pre")).to_contain_text("in transform_fn")
    expect(page.get_by_role("region", name="Failed requests")).to_contain_text(MARKUP)
    expect(page.locator(".values")).to_contain_text("Requests3Errors1")
    expect(form.get_by_label("Body")).to_have_value(json.dumps({"fail": MARKUP}))
    assert page.locator("main img").count() == 0

    diagnosis.locator(".evidence a").click()
    expect(page.locator(".row.target")).to_contain_text("KeyError")
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator("h1")).to_have_text(name)
    console.check_looks(f"/endpoints/{name}", ".diagnosis")
    console.check_looks("/endpoints", "tbody tr")

    reader = browser_of(invite(shed, "--read-only")[1])
    request = json.dumps({"body": "{}", "content_type": "application/json"}).encode()
    assert reader(f"endpoints/{name}/details")["is_read_only"]
    assert reader(f"endpoints/{name}/send-text", request) == 403

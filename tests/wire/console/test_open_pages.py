"""A page that stays open keeps telling the truth while jobs and sessions change under it."""

import tarfile

import pytest
from playwright.sync_api import expect

from support.keys import invite
from support.tuning import span, start_tuning

pytestmark = pytest.mark.xdist_group("console")

SIGN_IN = "Sign in from a terminal"


def test_signing_out_in_one_tab_clears_the_other(console, shed):
    name = shed.run("print('private')")
    page = console.go(f"/jobs/{name}")
    page.get_by_role("button", name="Rerun").click()
    with page.expect_popup() as popup:
        page.evaluate("open(location.pathname)")

    popup.value.get_by_label("Sign out").click()

    expect(page.locator("main")).to_contain_text(SIGN_IN)
    expect(page.locator("body")).not_to_contain_text(name)


def test_a_read_only_key_is_offered_no_stop_and_its_page_goes_when_it_is_revoked(new_console, shed):
    name = start_tuning(shed, "gate.wait()", span("lr", 1e-4, 0.1), "Random", 1, 1)
    key, viewer = invite(shed, "--read-only")
    console = new_console(viewer)
    console.sign_in()
    page = console.go(f"/tuning/{name}")
    expect(page.locator(".title .status")).to_have_text("Running")
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)

    shed.cli("keys", "revoke", key, check=True)

    expect(page.locator("main")).to_contain_text(SIGN_IN)
    expect(page.locator("#trouble")).to_be_hidden()
    shed.client("sagemaker").stop_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)


def test_a_search_finds_later_lines_and_a_deleted_job_leaves_its_page(console, shed):
    name = shed.hold("import gate, sys\ngate.wait()\nprint('the needle')\nsys.exit(3)")
    page = console.go(f"/jobs?q={name}")
    page.get_by_role("link", name=name).click()
    page.get_by_role("button", name="Rerun").click()
    page.go_back()
    expect(page.locator("dialog")).to_have_count(0)

    console.go(f"/jobs/{name}/logs")
    console.type(page.get_by_label("Search the log"), "NEEDLE")
    expect(page.locator(".results")).to_contain_text("No line holds this text")
    shed.release(name)
    expect(page.locator(".results .row").first).to_have_text("the needle")

    shed.wait(name)
    console.go(f"/jobs?q={name}")
    expect(page.locator("td.job .problem")).to_contain_text("code 3")
    page.get_by_role("link", name=name).click()
    expect(page.locator("h1")).to_have_text(name)
    shed.client("sagemaker").delete_training_job(TrainingJobName=name)
    expect(page.locator("main")).to_contain_text("All jobs")


def test_a_job_keeps_its_own_model_when_another_writes_to_the_same_folder(console, shed, tmp_path):
    script = "import os; open(os.environ['SM_MODEL_DIR'] + '/%s', 'w').close()"
    output = {"S3OutputPath": f"file://{tmp_path}"}
    first, second = (shed.run(script % file, OutputDataConfig=output) for file in ("first", "second"))

    page = console.go(f"/jobs/{first}/artifacts")
    with page.expect_download() as download:
        page.get_by_role("link", name="model.tar.gz").click()
    with tarfile.open(download.value.path()) as model:
        assert model.getnames() == ["first"]

    console.go(f"/jobs/{second}")
    expect(page.locator("h1")).to_have_text(second)
    page.get_by_role("button", name="Rerun").click()
    expect(page.locator("dialog")).to_contain_text(f"will replace file://{tmp_path}/model.tar.gz")


def test_a_filter_that_is_applied_just_after_a_click_on_a_link_does_not_undo_it(console):
    page = console.page
    # One task does both, as when a search box's timer fires before the browser reports the new address.
    page.get_by_label("Created").evaluate("""(filter) => {
      document.querySelector("nav a[href='#/diagnose']").click();
      filter.value = "24";
      filter.dispatchEvent(new Event("change"));
    }""")

    expect(page.locator("h1")).to_have_text("Diagnose a log")

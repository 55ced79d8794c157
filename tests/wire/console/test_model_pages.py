"""The console's pages for the model registry, in Chromium."""

import pytest
from playwright.sync_api import expect

from support import hosting, processing
from support.keys import browser_of, invite
from support.registry import create_group, describe, name_of, register, report, train
from support.shed import channel

pytestmark = pytest.mark.xdist_group("console")

MARKUP = "<img src=x onerror=document.title=1>"


def register_trained(shed):
    """Register a model that was trained on a processing job's output. Return its ARN and the two jobs."""
    _, folder = processing.new_prefix()
    prepared = processing.run(shed, "echo 1 > out/rows", outputs=[processing.s3_output("out", folder)])
    trained, model = train(shed, InputDataConfig=[channel("train", folder)], HyperParameters={"rate": MARKUP})
    arn = register(
        shed,
        {"Image": hosting.IMAGE, "ModelDataUrl": model},
        group=create_group(shed, ModelPackageGroupDescription="Who will leave next month"),
        ModelMetrics=report(shed.put(f"{trained}/scores.json", '{"auc": 0.91, "test": {"loss": 0.25}}')),
        CustomerMetadataProperties={"ticket": "ML-7"},
    )
    return arn, trained, prepared


def test_a_version_is_found_approved_and_followed_to_the_job_that_made_its_data(console, shed):
    arn, trained, prepared = register_trained(shed)
    page = console.page
    page.get_by_role("link", name="Models").click()
    page.get_by_role("link", name=name_of(arn).partition("/")[0]).click()
    expect(page.get_by_role("row").filter(has_text="Version 1")).to_contain_text("Pending0.910.25")
    page.get_by_role("link", name="Version 1").click()

    page.get_by_role("button", name="Approve").click()
    console.type(page.get_by_label("Reason"), MARKUP)
    page.get_by_role("dialog").get_by_role("button", name="Approve").click()
    expect(page.locator(".decisions li").first).to_contain_text(MARKUP)
    expect(page.locator("header.title").get_by_role("button")).to_have_text(["Reject"])
    assert describe(shed, arn)["ModelApprovalStatus"] == "Approved"

    expect(page.locator(".origin").first).to_contain_text(f"Written by the training job {trained}")
    assert page.locator("main img").count() == 0
    page.get_by_role("link", name=prepared).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(prepared)


def test_a_read_only_key_sees_a_version_and_cannot_approve_it(shed):
    name = name_of(register(shed)).replace("/", "%2F")
    call = browser_of(invite(shed, "--read-only")[1])
    assert call(f"models/{name}")["is_read_only"]
    assert call(f"models/{name}/approval", b'{"approval": "approved"}') == 403


@pytest.mark.full
def test_the_pages_fit_a_phone_in_both_themes_and_an_endpoint_leads_to_its_package(new_console, new_shed):
    shed = new_shed(hosting.SERVING_IMAGE)
    console = new_console(shed)
    console.sign_in()
    console.check_looks("/models", ".empty")
    arn, trained, _ = register_trained(shed)
    shed.cli("rm", trained, check=True)
    group = name_of(arn).partition("/")[0]
    served = register(shed, hosting.container(shed, "one"), group=group, ModelApprovalStatus="Approved")
    register(shed, ModelPackageName="alone")
    model = hosting.create_model(shed, Containers=[{"ModelPackageName": served}])
    endpoint = hosting.deploy(shed, hosting.variant(model))
    console.check_looks("/models", "tbody tr")
    console.check_looks(f"/models/{group}", "tbody tr")
    console.check_looks(f"/models/{group}/1", ".origin")
    console.check_looks(f"/endpoints/{endpoint}", ".origin")
    console.page.get_by_role("link", name=f"{group}/2").click()
    expect(console.page.get_by_role("link", name=endpoint)).to_be_visible()

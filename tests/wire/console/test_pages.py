"""The console in Chromium, against real jobs."""

import json
import re
import tarfile

import pytest
from playwright.sync_api import expect

from support import processing
from support.history import add_old_jobs
from support.shed import GATED, resources, unique
from support.tuning import listed, span, start_tuning, wait_for_tuning

pytestmark = pytest.mark.xdist_group("console")

CURVE = """
import json, os
rate = json.loads(os.environ["SM_HPS"])["rate"]
for epoch in range(1, 5):
    print(f"epoch={epoch} loss={rate / epoch}")
"""
HOSTILE = "<img src=x onerror=document.title='owned'><script>document.title='owned'</script>"


def rows(page):
    return page.locator(".log:visible .row:not(.ours)")


def test_a_running_job_is_followed_stopped_and_run_again(console, shed):
    script = """
    import gate, time
    print("epoch=1 loss=0.9\\nepoch=2 loss=0.5")
    gate.wait()
    print("epoch=3 loss=0.25", flush=True)
    time.sleep(300)
    """
    page, name = console.page, shed.hold(script, HyperParameters={"optimizer": '"adam"'})
    row = page.get_by_role("row").filter(has_text=name)
    expect(row).to_contain_text("Training")
    row.get_by_role("link").click()
    expect(console.first_point("loss")).to_have_text("epoch 1loss0.9")
    expect(page.locator("aside")).to_contain_text("optimizeradam")
    expect(console.chart("Memory").locator("canvas")).to_be_visible()

    shed.release(name)
    expect(console.chart("loss").locator("figcaption")).to_have_text("loss0.25")
    plot = console.chart("loss").locator(".plot")
    plot.press("ArrowLeft")
    expect(plot.locator(".tip")).to_have_text("epoch 3loss0.25")
    page.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Stop the job").click()
    expect(page.locator(".title .status")).to_have_text("Stopped")
    expect(page.locator(".timeline")).to_contain_text("Attempt 1 · stopped")

    page.get_by_role("button", name="Rerun").click()
    page.get_by_role("button", name="Start a new job").click()
    expect(page.locator("h1")).not_to_have_text(name)
    again = page.locator("h1").inner_text()
    page.get_by_role("link", name="Logs").click()
    expect(rows(page).last).to_have_text("at the gate")
    shed.release(again)
    expect(rows(page).last).to_have_text("epoch=3 loss=0.25")
    assert shed.show(again)["HyperParameters"]["optimizer"] == '"adam"'
    shed.stop(again)


def test_a_processing_job_has_its_own_page_beside_a_training_job_of_its_name(console, shed):
    name = shed.run("print('trained')")
    _, uri = processing.new_prefix()
    script = "echo processed; printf 1 > out/rows.csv"
    processing.run(shed, script, name=name, outputs=[processing.s3_output("out", uri)])
    page = console.page

    page.get_by_role("row").filter(has_text=name).filter(has_text="processing").get_by_role("link").click()

    expect(page.locator("aside")).to_contain_text(uri)
    page.get_by_role("link", name="Logs").click()
    expect(rows(page).last).to_have_text("processed")
    page.get_by_role("link", name="Artifacts").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="out/rows.csv").click()
    assert download.value.path().read_text() == "1"


def test_a_failed_job_opens_with_its_cause_and_the_evidence_leads_into_the_right_hosts_log(console, shed):
    script = """
    import os, time
    if os.environ["SM_CURRENT_HOST"] == "algo-1":
        print("the first host is well", flush=True)
        time.sleep(300)
    print("chatter\\n" * 3000, flush=True)
    import a_module_that_is_missing
    """
    name = shed.submit(script, ResourceConfig=resources(InstanceCount=2))
    shed.wait(name)
    page = console.go(f"/jobs/{name}")
    diagnosis = page.get_by_role("region", name="Diagnosis")
    expect(diagnosis.locator(".summary")).to_contain_text("a_module_that_is_missing")
    assert diagnosis.bounding_box()["y"] < page.locator(".tabs").bounding_box()["y"]

    diagnosis.get_by_role("link").filter(has_text="ModuleNotFoundError").click()
    for _ in ("as followed", "as a shared link"):
        expect(page.locator(".row.target")).to_contain_text(re.compile("^ModuleNotFoundError"))
        expect(page.locator(".row.target")).to_be_in_viewport()
        page.reload()
    page.get_by_label("Host").select_option("algo-1")
    expect(page.get_by_role("region", name="Log of algo-1")).to_contain_text("[trainshed]")
    expect(rows(page).filter(has_text="chatter")).to_have_count(0)


def test_a_million_lines_are_scrolled_searched_and_folded(console, shed):
    script = """
    print("\\n".join(f"row {n}" for n in range(1_000_000)))
    print("\\n".join(f"fit: {n // 50}%|#  | {n}/5000 [00:01<00:01]" for n in range(1, 5001)))
    print("\\x1b[32m10%\\r50%\\rall done\\x1b[0m")
    """
    name = shed.run(script)
    page = console.go(f"/jobs/{name}/logs")
    log, bar = page.locator(".log").first, rows(page).filter(has_text="fit:")
    expect(rows(page).last).to_have_text("all done")
    expect(bar).to_have_text("fit: 100%|#  | 5000/5000 [00:01<00:01]5,000 lines folded")

    page.keyboard.press("/")
    page.keyboard.type("ROW 54321")
    expect(rows(page)).to_have_text(["row 54321", *(f"row 54321{n}" for n in range(10))])
    rows(page).nth(8).click()
    expect(page.locator(".row.target")).to_have_text("row 543217")
    for edge, row in (("last", "scrollHeight"), ("first", "clientTop")):
        for _ in range(3):
            outermost = getattr(rows(page), edge).inner_text()
            log.evaluate(f"log => {{ log.scrollTop = log.{row} }}")
            expect(getattr(rows(page), edge)).not_to_have_text(outermost)
            expect(page.get_by_text(outermost, exact=True)).to_be_in_viewport()
    numbers = [int(text.split()[1]) for text in rows(page).all_inner_texts()]
    assert numbers == list(range(numbers[0], numbers[0] + 2500))

    log.press("Home")
    expect(page.get_by_text("row 0", exact=True)).to_be_in_viewport()
    page.get_by_label("Fold progress bars").uncheck()
    expect(rows(page).filter(has_text="| 4999/5000")).to_be_in_viewport()


def test_ticked_jobs_are_compared(console, shed):
    stem = unique()
    names = [
        shed.run(CURVE, name=f"{stem}-{rate}", HyperParameters={"rate": str(rate), "layers": "2"})
        for rate in (1, 3)
    ]
    page = console.page
    console.type(page.get_by_label("Search jobs"), stem.upper())
    expect(page.locator("tbody tr")).to_have_count(2)
    for name in names:
        page.get_by_label(f"Compare {name}").press("Space")
    page.locator(".selection").get_by_role("link").press("Enter")

    expect(console.first_point("loss")).to_have_text(f"epoch 1{names[1]}3{names[0]}1")
    differing = page.get_by_label("Hyperparameters").locator("tr:not(.group)")
    expect(differing).to_have_text(["rate13"])
    page.get_by_label("Show what is the same").check()
    page.get_by_label("Log scale").check()
    page.get_by_label("Smoothing").press("ArrowRight")
    page.get_by_label("Horizontal axis").select_option("time")
    page.reload()
    expect(differing).to_have_text(["rate13", "layers22"])
    expect(page.get_by_label("Log scale")).to_be_checked()
    expect(console.chart("loss").locator(".legend")).to_have_text(
        "0.250.75bold line: moving average of all points · time"
    )

    console.go(f"/compare?jobs={names[0]},gone")
    expect(page.locator("main")).to_contain_text("There is no job named gone.")
    expect(page.locator(".chip")).to_have_text([names[0]])


def test_a_tuning_job_shows_its_best_value_and_each_hyperparameter(console, shed):
    script = "hp['x'] != 4 or __import__('absent')\nprint(f\"loss={abs(hp['x'] - 2) + 0.5}\")"
    name = start_tuning(shed, script, listed(x=[1, 2, 3, 4]))
    page = console.go("/tuning")
    page.get_by_role("link", name=name).click()
    expect(page.locator(".title .status")).to_have_text("Completed")
    best = wait_for_tuning(shed, name)["BestTrainingJob"]["TrainingJobName"]

    expect(page.locator("aside")).to_have_text(f"Best trial0.5 loss{best}x2")
    expect(page.locator("tbody .status")).to_have_text(["Completed"] * 3 + ["Failed"])
    expect(page.locator("tbody .cause")).to_contain_text("absent")
    page.set_viewport_size({"width": 360, "height": 4000})
    expect(page.get_by_role("cell", name="0.5", exact=True)).to_be_in_viewport(ratio=0.5)
    page.set_viewport_size({"width": 1280, "height": 800})
    expect(console.first_point("Best value over time")).to_contain_text("loss")
    expect(console.first_point("x")).to_contain_text("x1loss1.5")
    console.chart("x").locator(".plot").press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(best)
    expect(page.locator(".facts")).to_contain_text(f"trial of {name}")

    console.check_looks(f"/tuning/{name}", "canvas")
    console.check_looks("/tuning", "tbody tr")
    console.go(f"/jobs?q={name}")
    expect(page.locator("tbody tr")).to_have_count(4)
    page.get_by_label("Tuning trials").uncheck()
    expect(page.locator("main")).to_contain_text("No job matches")


def test_a_tuning_job_without_results_is_stopped(console, shed):
    name = start_tuning(shed, "gate.wait()", span("lr", 1e-4, 0.1), "Random", 5, 1)
    page = console.page
    page.goto(console.link(name))
    expect(page.locator("main")).to_contain_text("No result yet")
    assert "`trainshed ls`" in shed.cli("console", f"{name}-absent").stderr
    page.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Stop tuning").click()
    expect(page.locator(".title .status")).to_have_text("Stopped")


def test_hostile_words_stay_text_and_files_are_only_downloaded(console, shed):
    script = f"""
    import json, os
    hostile = {HOSTILE!r}
    open(os.environ["SM_MODEL_DIR"] + "/page.html", "w").write(hostile)
    open("/opt/ml/checkpoints/<img src=x>.html", "w").write(hostile)
    print(hostile)
    print("<b>bold</b> 1\\n<b>bold</b> 2", flush=True)
    raise ValueError(hostile)
    """
    name, algorithm = unique(), {"TrainingImage": "trainshed", "TrainingInputMode": "File"}
    shed.submit(
        script,
        name=name,
        HyperParameters={"<i>key</i>": HOSTILE},
        AlgorithmSpecification={**algorithm, "MetricDefinitions": [{"Name": HOSTILE, "Regex": r"</b> (\d)"}]},
        CheckpointConfig={"S3Uri": shed.put(f"kept/{name}/first", "1").removesuffix("first")},
    )
    shed.wait(name)
    page = console.page
    for path, places in {
        f"/jobs?q={name}": [".job small", ".metric"],
        f"/jobs/{name}": [".summary", ".evidence", "aside", "figcaption", ".tail"],
        f"/jobs/{name}/logs": [".log:visible"],
        f"/jobs/{name}/logs?q=<script>": [".results"],
        f"/compare?jobs={name}": [".differences"],
        f"/compare?jobs={HOSTILE}": [".notice"],
    }.items():
        console.go(path)
        for place in places:
            expect(page.locator(place).filter(has_text=HOSTILE).first).to_be_visible()
        expect(page.locator("main :is(img, script)")).to_have_count(0)
    assert "TrustedHTML" in page.evaluate(
        "() => { try { document.body.innerHTML = '<p>'; } catch (error) { return error.message; } }"
    )
    page.wait_for_load_state()
    console.faults[:] = [fault for fault in console.faults if "TrustedHTML" not in fault]

    console.go(f"/jobs/{name}/artifacts")
    with page.expect_download() as download:
        page.get_by_role("link", name="<img src=x>.html").click()
    assert download.value.path().read_text() == HOSTILE
    headers = page.request.get(download.value.url).headers
    assert (headers["content-type"], headers["x-content-type-options"]) == (
        "application/octet-stream",
        "nosniff",
    )
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''%3Cimg%20src%3Dx%3E.html"


def test_a_local_output_folder_gives_the_jobs_files_and_nothing_else(console, shed, tmp_path):
    (tmp_path / "private.txt").write_text("not the job's")
    script = "import os; open(os.environ['SM_MODEL_DIR'] + '/weights', 'w').write('w')"
    name = shed.run(script, OutputDataConfig={"S3OutputPath": f"file://{tmp_path}"})
    (tmp_path / "data").symlink_to(tmp_path)
    page = console.go(f"/jobs/{name}/artifacts")
    with page.expect_download() as download:
        page.get_by_role("link", name="model.tar.gz").click()
    with tarfile.open(download.value.path()) as model:
        assert model.getnames() == ["weights"]
    for path in (
        "private.txt",
        "data/private.txt",
        f"../{tmp_path.name}/private.txt",
        f"{tmp_path}/private.txt",
    ):
        answer = page.request.get(
            f"{console.url}api/jobs/{name}/artifact", params={"part": "results", "path": path}
        )
        assert answer.status == 404


def test_a_model_in_a_linked_bucket_is_downloaded(console, shed, tmp_path):
    bucket = unique()
    assert shed.cli("bucket", "link", bucket, tmp_path, "--write").returncode == 0
    script = "import os; open(os.environ['SM_MODEL_DIR'] + '/weights', 'w').write('w')"
    name = shed.run(script, OutputDataConfig={"S3OutputPath": f"s3://{bucket}/"})
    page = console.go(f"/jobs/{name}/artifacts")
    with page.expect_download() as download:
        page.get_by_role("link", name="model.tar.gz").click()
    assert download.value.path().read_bytes() == (tmp_path / name / "output" / "model.tar.gz").read_bytes()
    shed.cli("bucket", "unlink", bucket)


def test_a_new_home_says_what_to_do_then_shows_the_queue_and_pages_through_10000_jobs(new_console, new_shed):
    shed = new_shed("fake_gpus = 1")
    console = new_console(shed)
    console.sign_in()
    page = console.page
    expect(page.locator(".empty")).to_contain_text("trainshed train")

    first, second = (shed.submit(GATED, ResourceConfig=resources(InstanceType="ml.g5.xlarge")) for _ in "ab")
    expect(page.get_by_role("region", name="GPUs")).to_contain_text(first)
    expect(page.get_by_role("region", name="Queue")).to_contain_text(f"{second}Waiting for 1 GPU")

    add_old_jobs(shed, 10_000)
    names = page.locator("tbody a.name")
    page.get_by_role("button", name="Failed 10,000").click()
    expect(names).to_have_text([f"old-{n}" for n in range(9999, 9974, -1)])
    for newest in (9974, 9949, 9924):
        page.get_by_role("link", name="Next").click()
        expect(names.first).to_have_text(f"old-{newest}")
        expect(names.first).to_be_in_viewport()
    names.nth(20).click()
    expect(page.locator("h1")).to_have_text("old-9904")
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(names.nth(20)).to_be_in_viewport()
        expect(page.locator("footer")).to_contain_text("Page 4 · 10,000 jobs")
    page.get_by_role("link", name="Previous").click()
    expect(names.first).to_have_text("old-9949")
    console.type(page.get_by_label("Search jobs"), "777 old-7")
    expect(page.locator("footer")).to_have_text("11 jobs")
    page.get_by_label("Created").select_option("24")
    expect(page.locator(".empty")).to_contain_text("No job matches")


def test_pages_fit_a_phone_and_follow_the_theme(console, shed):
    name = shed.run(
        CURVE, name=unique("x" * 50), HyperParameters={"rate": "1", "long": json.dumps("y" * 900)}
    )
    page = console.page
    others = [shed.run(CURVE, name=f"{name[:55]}-v00{n}", HyperParameters={"rate": str(n)}) for n in (2, 3)]
    for path, ready in {
        f"/jobs/{name}": "canvas",
        f"/jobs/{name}/logs": ".logs .row",
        f"/jobs/{name}/artifacts": "main code",
        f"/compare?jobs={','.join([name, *others])}": "canvas",
        f"/jobs?q={name[:55]}": ".machine",
        "/diagnose": "textarea",
    }.items():
        console.check_looks(path, ready)

    page.set_viewport_size({"width": 360, "height": 700})
    cell = console.go(f"/jobs?q={others[0]}").locator("td.job")
    assert cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    console.go(f"/compare?jobs={','.join([name, *others])}")
    expect(page.get_by_text("Scroll sideways for all 3 jobs.")).to_be_visible()

    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_a_link_by_kind_and_id_opens_the_job_as_a_notifications_does(console, shed):
    name = shed.run("print('hello')")
    page = console.go(f"/jobs/training%2F{shed.show(name)['Trainshed']['id']}")
    expect(page.locator("h1")).to_have_text(name)
    expect(page.locator(".log")).to_contain_text("hello")

"""Preflight through real commands: `check`, and the notices of submitted jobs."""

import json
import os
import subprocess
import sys

import pytest

from support.components import ROOT, python_of
from support.shed import BUCKET, channel, entrypoint, unique

FLAWED = """
    import argparse, os
    from utils.common import SEED

    open(os.path.expanduser("~/ran"), "w")
    parser = argparse.ArgumentParser()
    parser.add_argument("--freeze", type=bool)
    parser.add_argument("--data", default=os.environ["SM_CHANNEL_TRAIN"])
    parser.parse_args()
"""
MISREADS = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--freeze", type=bool)
    print("started", parser.parse_args().freeze)
"""


def checks(report):
    return [finding["check"] for finding in report["findings"]]


def preflight_notices(job):
    return [notice for notice in job["Trainshed"]["notices"] if notice.startswith("Preflight")]


def test_every_problem_is_listed_and_the_script_is_not_run(cli):
    cli.env["HOME"] = str(cli.folder)
    cli.write("utils/common.py", "SEED = 1")
    cli.write("data/rows.csv")
    flags = (cli.write("train.py", FLAWED), "--hp", "freeze=False", "--channel", "training=data")
    assert checks(cli.json("check", *flags, code=1)) == ["import", "channel", "arguments", "empty_input"]
    shown = cli("check", *flags, code=1).stdout
    assert "train.py, line 3: utils.common cannot be imported: utils/common.py lies beside" in shown
    assert "--source-dir" in shown
    assert shown.endswith("Found 4 problems.\n")

    assert "Only train.py is uploaded, not utils beside it" in cli("train", *flags, "--dry-run").stdout

    cli.write("data/rows.csv", "1")
    mended = cli("check", "train.py", "--source-dir", ".", "--hp", "freeze=True", "--channel", "train=data")
    assert mended.stdout == "Found nothing.\n"
    assert not (cli.folder / "ran").exists()


def test_a_module_that_git_ignores_is_missed(cli):
    cli.write("src/data/__init__.py")
    cli.write("src/.gitignore", "data/")
    flags = ("check", cli.write("src/train.py", "import data"), "--source-dir", "src")
    assert ".gitignore" in cli(*flags, code=1).stdout
    cli(*flags, "--no-gitignore")


def test_the_environment_that_is_judged_is_the_jobs(cli):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", cli.folder / "bare"], check=True)
    flags = ("check", cli.write("src/train.py", "import json, math, click"), "--source-dir", "src")
    cli(*flags)
    assert "click is imported" in cli(*flags, "--python", "bare", code=1).stdout

    cli.write("src/requirements.txt", "click>=8")
    assert "Not checked: The imports of click" in cli(*flags, "--python", "bare").stdout
    cli.write("src/train.py", "import absent")
    cli(*flags, code=1)

    (cli.folder / "src/requirements.txt").unlink()
    cli.write("editable/absent.py")
    next(cli.folder.glob("bare/lib/*/site-packages")).joinpath("a.pth").write_text(f"{cli.folder}/editable")
    cli(*flags, "--python", "bare")


def test_an_environment_is_never_built_for_a_check(own_cli):
    own_cli.write("home/config.toml", '[[images]]\npattern = "mine"\npackages = ["absent"]')
    report = own_cli.json("check", own_cli.write("train.py", "import absent"), "--image", "mine")
    assert "not on this machine yet" in report["unchecked"][0]


def test_an_input_in_s3_must_hold_something(cli, shed):
    prefix, script = unique(), cli.write("train.py")
    flags = ("check", script, "--network-isolation", "--channel", f"train=s3://{BUCKET}/{prefix}")
    shed.put(f"{prefix}/_SUCCESS", "")
    assert checks(cli.json(*flags, code=1)) == ["empty_input"]
    assert checks(cli.json("check", script, "--channel", "a=s3://no-bucket/a", code=1)) == ["empty_input"]
    shed.put(f"{prefix}/rows.csv", "1")
    cli(*flags)


def test_what_the_service_would_refuse_is_found(cli):
    assert "GPU" in cli("check", cli.write("train.py"), "--instance-type", "local_gpu", code=1).stdout
    assert "trainingJobName" in cli("check", "train.py", "--name", "a_b", code=2).stderr


EXAMPLE_FLAGS = {
    "estimator.py": ["--hp", "epochs=8", "--hp", "learning-rate=0.02", "--python", sys.executable],
    "pytorch/train.py": ["--spot", "--hp", "epochs=2"],
    "pytorch/ddp.py": [],
    "sklearn/train.py": ["--hp", "trees=200", "--channel", "test=data"],
}


@pytest.mark.parametrize("example", EXAMPLE_FLAGS)
def test_nothing_fires_on_the_examples(cli, example):
    cli.write("data/rows.csv", "1")
    flags = ["--python", python_of("sdk-v2"), "--channel", "train=data", *EXAMPLE_FLAGS[example]]
    assert cli.json("check", ROOT / "examples" / example, *flags)["findings"] == []


def test_a_finding_is_a_notice_and_blocks_only_when_asked(cli):
    flags = ("train", cli.write("train.py", MISREADS), "--hp", "freeze=False")
    [notice] = preflight_notices(cli.json(*flags))
    assert notice.startswith("Preflight (train.py, line 4): --freeze False is read as True")

    blocked = cli.json(*flags, "--check", code=1)
    assert "--freeze False is read as True" in blocked["FailureReason"]
    assert "started" not in cli("logs", blocked["TrainingJobName"]).stdout
    assert preflight_notices(cli.json("train", "train.py", "--hp", "freeze=True", "--check")) == []


def test_a_job_from_any_client_is_checked(shed):
    name = shed.submit(
        "import absent",
        InputDataConfig=[channel("train", shed.put(f"{unique()}/rows.csv", ""))],
        EnableManagedSpotTraining=True,
        StoppingCondition={"MaxRuntimeInSeconds": 600, "MaxWaitTimeInSeconds": 600},
    )
    imports, empty, spot = preflight_notices(shed.wait(name))
    assert "absent is imported" in imports
    assert "train holds no data" in empty
    assert "keeps no checkpoints" in spot


def test_a_model_trainers_script_is_checked(shed, tmp_path):
    for name, text in {
        "code/fit.py": MISREADS.replace("\n    ", "\n"),
        "sm_drivers/sourcecode.json": json.dumps({"entry_script": "fit.py", "command": None}),
    }.items():
        os.makedirs((tmp_path / name).parent)
        (tmp_path / name).write_text(text)
    name = shed.submit(
        AlgorithmSpecification=entrypoint("true"),
        InputDataConfig=[channel(each, f"file://{tmp_path}/{each}") for each in ("code", "sm_drivers")],
        HyperParameters={"freeze": "false"},
    )
    assert any("(fit.py, line 4): --freeze false" in notice for notice in preflight_notices(shed.wait(name)))

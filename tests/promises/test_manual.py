"""Checks every page's links, flags and syntax, and runs the examples that need a set-up of their own.

test_manual_examples.py runs the README, the tutorial and the how-tos from top to bottom.
"""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from support.components import ROOT, aws_cli, program, python_of
from support.s3 import send
from support.shed import NO_ENGINE, OWN_IMAGE, TRAINSHED, endings
from trainshed.cli.main import cli
from trainshed.diagnosis.rules.loading import parse_rules
from trainshed.model.settings.config_file import parse_config

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
TRAIN = """
import argparse, os
parser = argparse.ArgumentParser()
for name in ("epochs", "lr", "layers"):
    parser.add_argument(f"--{name}", type=float)
print(parser.parse_args(), "loss=0.5")
open(os.environ["SM_MODEL_DIR"] + "/weights", "w").close()
"""
RESUMING = """
import os, time
attempts = os.path.expanduser("~/.cache/attempts")
with open(attempts, "a") as file:
    file.write(".")
step = 100 * os.path.getsize(attempts)
print("saved step", step, flush=True)
time.sleep(0 if step == 300 else 200)
"""
FLAWED = """import argparse

import utils.common

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
parser.add_argument("--freeze", type=bool)
parser.parse_args()
"""
FAILED_LOG = """SM_CHANNELS=["training"]
SM_CHANNEL_TRAINING=/opt/ml/input/data/training
Invoking script with the following command:
Traceback (most recent call last):
  File "fit.py", line 9, in <module>
    folder = os.environ["SM_CHANNEL_TRAIN"]
  File "/usr/lib/python3.8/os.py", line 675, in __getitem__
    raise KeyError(key) from None
KeyError: 'SM_CHANNEL_TRAIN'
"""
# These two are from the manual of release 7631cf3, whose examples must keep working.
RELEASED_FIRST_COMMANDS = """
trainshed doctor
trainshed run launch.py
trainshed train train.py --channel train=./data --hp epochs=3
trainshed ls
trainshed show last
trainshed logs last -f
trainshed why last
trainshed get last
trainshed console
trainshed tune train.py --range lr=1e-4..0.1 --range layers=1..4 --minimize loss
trainshed shutdown
"""
RELEASED_REHEARSAL = """
trainshed train train.py --strict --spot --max-retries 1 \\
    --interrupt-at-log 'saved step 100' --lose-host-at-log 'saved step 200'
"""
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def command_lines(page):
    text = page.read_text().replace("\\\n", " ")
    in_blocks = re.findall(
        r"^(?:\$ | {4,})?(trainshed [a-z].*)$",
        "\n".join(blocks(page, "sh", "console")).replace("\\\n", " "),
        re.MULTILINE,
    )
    return [
        *in_blocks,
        *re.findall(r"^ {4,}(trainshed [a-z].*)$", text, re.MULTILINE),
        *re.findall(r"`(trainshed [a-z][^`]*)`", text),
    ]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture
def project(new_shed, tmp_path):
    """Runs a program in a folder that has the files which the manual speaks of."""
    shed = new_shed()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name, text in {"train.py": TRAIN, "src/train.py": TRAIN, "data/rows": "1,2"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "launch.py").write_text("import boto3; boto3.client('sagemaker').list_training_jobs()")
    variables = {
        name: value
        for name, value in shed.env.items()
        if name not in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER", "CONDA_PREFIX")
    }
    variables["PATH"] = f"{Path(TRAINSHED).parent}:{os.environ['PATH']}"
    variables["VIRTUAL_ENV"] = str(Path(python_of("sdk-v2")).parents[1])

    def run(*command, code=0):
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    run.shed = shed
    return run


def test_the_first_commands_of_the_command_line_page_run(project):
    text = blocks(ROOT / "docs/reference/cli.md", "sh", "console")[0]
    lines = re.findall(r"^(?:\$ )?(trainshed .*)", text, re.MULTILINE)

    assert "results/model" in project("sh", "-ec", "\n".join(lines))


def test_the_first_commands_of_the_released_manual_still_run(project):
    printed = project("sh", "-ec", RELEASED_FIRST_COMMANDS)

    assert "epochs=3" in printed


def test_the_python_api_pages_examples_run(project, tmp_path):
    script = "\n".join(
        ["import concurrent.futures", *blocks(ROOT / "docs/reference/python-api.md", "python")]
    )

    assert "0.001 None" in project(sys.executable, "-c", script)
    assert (tmp_path / "results/model/weights").exists()


def test_the_s3_pages_commands_run(project, tmp_path):
    (tmp_path / "data/labels.csv").write_text("cat,dog")
    script = f'PATH="{Path(aws_cli()).parent}:$PATH"\n{blocks(ROOT / "docs/reference/s3.md", "sh")[0]}'

    presigned = project("sh", "-ec", script).split()[-1]

    assert send("GET", presigned).body == b"cat,dog"


def test_the_released_manuals_rehearsal_of_two_faults_still_runs(project, tmp_path):
    (tmp_path / "train.py").write_text(RESUMING)
    project.shed.home.joinpath("config.toml").write_text(NO_ENGINE + OWN_IMAGE)

    project("sh", "-ec", RELEASED_REHEARSAL)

    job = json.loads(project("trainshed", "show", "last", "--json"))
    assert endings(job) == ["interrupted", "host_lost", "succeeded"]


def test_the_diagnosis_pages_transcripts_are_what_the_commands_print(project, tmp_path):
    (tmp_path / "utils").mkdir()
    (tmp_path / "utils/common.py").touch()
    (tmp_path / "train.py").write_text(FLAWED)
    (tmp_path / "job.log").write_text(FAILED_LOG)

    for transcript, code in zip(blocks(ROOT / "docs/reference/diagnosis.md", "console"), (0, 1), strict=True):
        command, _, printed = transcript.removeprefix("$ ").partition("\n")
        assert project("sh", "-c", command, code=code) == printed


def assert_has_the_last_job(project, home):
    variable = f"TRAINSHED_HOME={home}"
    try:
        assert "loss=0.5" in project("env", variable, "trainshed", "logs", "last")
        project("env", variable, "trainshed", "get", "last", home.with_name("results"))
        assert home.with_name("results").joinpath("model/weights").exists()
    finally:
        project("env", variable, "trainshed", "shutdown")


def test_a_backup_made_by_the_manual_is_restored(project, tmp_path):
    project("trainshed", "train", "train.py")
    backup, restore = (
        text.replace("/backup/trainshed", str(tmp_path / "backup"))
        for text in blocks(ROOT / "docs/how-to/backups.md", "sh")
        if "/backup/trainshed" in text
    )

    project("sh", "-ec", backup)
    project("env", f"TRAINSHED_HOME={tmp_path}/copy", "sh", "-ec", restore)

    assert_has_the_last_job(project, tmp_path / "copy")


def test_a_plain_copy_made_under_the_homes_locks_opens(project, tmp_path):
    project("trainshed", "train", "train.py")
    left_out = "--exclude=/jobs --exclude=/cache --exclude=/pools --exclude=/warm"
    copy = f"{program('rsync')} -aH {left_out} ./ {tmp_path}/copy/"
    stop_and_copy = f"kill {project.shed.status()['pid']}; flock service.lock {copy}"

    project("sh", "-ec", f'cd "$TRAINSHED_HOME"; flock start.lock sh -c "{stop_and_copy}"')

    assert_has_the_last_job(project, tmp_path / "copy")


@pytest.mark.parametrize("example", ["estimator.py", "remote.py"])
def test_the_examples_without_an_sdk_run(project, example):
    assert project(sys.executable, f"examples/{example}")


@each_page
def test_every_command_and_flag_that_a_page_names_exists(page):
    for line in command_lines(page):
        command, words = cli, shlex.split(re.split(r" [|&>]| {3,}", line)[0], comments=True)[1:]
        while isinstance(command, click.Group) and words and words[0].islower() and words[0][0] != "-":
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        flags = {"--help", *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}
        for word in words:
            if word == "--" or (command.name == "run" and not word.startswith("-")):
                break
            assert not re.match("--?[a-z]", word) or word.partition("=")[0] in flags, line


@each_page
def test_settings_and_code_parse(page):
    for text in blocks(page, "toml"):
        assert parse_rules(text) if "[[rule" in text else parse_config(text.encode(), page.name)
    for text in blocks(page, "python"):
        assert ast.parse(text).body


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"

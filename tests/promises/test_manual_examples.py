"""Follows the manual's pages from top to bottom as a reader would, in a folder that has only `examples/`.

- A block whose first line is a comment with a file's name, such as `# code/train.py`, is saved as that file.
- In a `console` block, each command after `$ ` is run by bash. It must succeed, or fail if its comment is `# fails`.
  It must print the lines that the page shows under it, in that order. It may print others too, and `...` in a
  shown line stands for any text.
- Other blocks are not run. They hold what needs another machine, a person or AWS, and test_manual.py checks
  their syntax and their flags.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.components import ROOT, aws_cli, python_of
from support.shed import NO_ENGINE, TRAINSHED, Shed

# One worker runs all the pages, so that they share one service.
pytestmark = pytest.mark.xdist_group("manual")


def page(path, *, active="sdk-v2", images=None, full=False):
    """Return a page's test case.

    `active` names the folder in .envs that the reader has activated. `images` names the one that stands in for AWS's
    images, so that no test waits for an environment to be built.
    """
    return pytest.param(path, active, images or active, id=path, marks=[pytest.mark.full] if full else [])


PAGES = [
    page("README.md"),
    page("docs/tutorial.md", active="sdk-v3"),
    page("docs/how-to/aws.md"),
    page("docs/how-to/debugging.md"),
    page("docs/how-to/deploy.md"),
    page("docs/how-to/long-jobs.md"),
    page("docs/how-to/processing.md"),
    page("docs/how-to/several-hosts.md"),
    page("docs/how-to/transform.md"),
    page("docs/how-to/tuning.md"),
    page("docs/how-to/your-data.md"),
    page("docs/how-to/experiments.md", full=True),
    page("docs/how-to/hugging-face.md", images="inference", full=True),
    page("docs/how-to/pipeline.md", full=True),
    page("docs/how-to/registry.md", full=True),
    page("docs/how-to/xgboost.md", images="xgboost", full=True),
]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    shed = Shed(tmp_path_factory.mktemp("home"))
    yield shed
    shed.close()


def commands_of(transcript):
    """Return each command of a `console` block, with the lines that are shown under it."""
    joined = transcript.replace("\\\n", " ")
    steps = [step.splitlines() for step in re.split(r"^\$ ", joined, flags=re.MULTILINE)[1:]]
    return [(command, shown) for command, *shown in steps]


def output_of(command, folder, variables):
    """Run a command, check that it ends as the page says, and return all that it printed."""
    done = subprocess.run(
        ["bash", "-c", command],
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(f"$ {command}\n{done.stdout}")  # pytest shows this after a failure, and with -s.
    assert (done.returncode != 0) == command.endswith("# fails"), command
    return done.stdout


def lines_not_printed(shown, output):
    """Return the shown lines that the output lacks, or has out of order. The widths of columns do not count."""
    # An iterator, so that each search goes on from where the last one ended.
    unread = (" ".join(line.split()) for line in output.splitlines())
    absent = []
    for line in shown:
        if line.strip() in ("", "..."):
            continue
        pattern = re.escape(" ".join(line.split())).replace(re.escape("..."), ".*")
        if not any(re.fullmatch(pattern, each) for each in unread):
            absent.append(line)
    return absent


@pytest.mark.parametrize(("path", "active", "images"), PAGES)
def test_a_page_does_what_it_shows(service, tmp_path, path, active, images):
    mapping = f'[[images]]\npattern = "*:*"\ninterpreter = "{python_of(images)}"\n'
    (service.home / "config.toml").write_text(NO_ENGINE + mapping)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    unwanted = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER", "CONDA_PREFIX")
    variables = {name: value for name, value in service.env.items() if name not in unwanted}
    variables["PATH"] = f"{Path(TRAINSHED).parent}:{Path(aws_cli()).parent}:{os.environ['PATH']}"
    variables["VIRTUAL_ENV"] = str(Path(python_of(active)).parents[1])

    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / path).read_text(), re.DOTALL | re.MULTILINE)
    assert "console" in dict(blocks)
    absent = []
    for language, text in blocks:
        if named := re.match(r"# ([\w/-]+\.\w+)\n", text):
            (tmp_path / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / named[1]).write_text(text)
        elif language == "console":
            for command, shown in commands_of(text):
                absent += lines_not_printed(shown, output_of(command, tmp_path, variables))
    assert absent == []

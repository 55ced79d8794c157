"""The package, installed as users install it: outside the checkout, and for someone who is not root."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.components import ROOT, missing

UV = Path(sys.executable).with_name("uv")
NOBODY = 65534
SCRIPT = """
import os, shutil
shutil.copy("/opt/ml/input/data/train/rows", "/opt/ml/model")
open("/opt/ml/input/data/train/rows", "a").write("changed")
"""


@pytest.fixture
def folder():
    """Not under pytest's own, which only we may enter."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as path:
        os.chmod(path, 0o755)
        yield Path(path)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(UV, "build", "--wheel", "--out-dir", folder / "dist", ROOT)
    return next((folder / "dist").glob("*.whl"))


def git_url(folder):
    repository = folder / "repository"
    shutil.copytree(ROOT / "src", repository / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "all"],
    ):
        run("git", *words, cwd=repository)
    return f"trainshed @ git+file://{repository}"


def unprivileged():
    """An interpreter, and the way to run it as someone who is not root."""
    if os.geteuid():
        return sys.executable, {}
    # Root's own interpreter may lie in a folder that nobody else can read.
    python = shutil.which("python3", path="/usr/bin") or missing("The distribution's python3")
    return python, {"user": NOBODY, "group": NOBODY, "extra_groups": []}


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.full)])
def test_an_unprivileged_user_trains_with_an_installed_copy(folder, source):
    python, as_user = unprivileged()
    run(UV, "venv", "--python", python, folder / "venv")
    pins = ["--constraint", ROOT / "requirements" / "dev.txt"]
    run(UV, "pip", "install", "--link-mode=copy", "--python", folder / "venv", *pins, source(folder))
    own = folder / "user"
    (own / "data").mkdir(parents=True)
    (own / "data" / "rows").write_text("1,2")
    (own / "train.py").write_text(SCRIPT)
    for path in (own, *own.rglob("*")) if as_user else ():
        os.chown(path, NOBODY, NOBODY)
    variables = {"HOME": str(own), "PATH": f"{folder}/venv/bin:/usr/bin:/bin"}

    def trainshed(*words):
        return run(folder / "venv" / "bin" / "trainshed", *words, cwd=own, env=variables, **as_user)

    try:
        for flags in ([], ["--warm"]):
            assert "starts cold" not in trainshed("train", "train.py", "--channel", "train=data", *flags)
        trainshed("get", "last", "results")
        assert '"isolation": "sandbox"' in trainshed("status", "--json")
    finally:
        trainshed("shutdown")

    assert [path.read_text() for path in (own / "results").rglob("rows")] == ["1,2"]
    assert (own / "data" / "rows").read_text() == "1,2"

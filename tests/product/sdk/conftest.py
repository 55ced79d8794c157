import subprocess
import sys
from pathlib import Path

import pytest

from support.components import missing, program, python_of
from support.shed import TRAINSHED

LAUNCHERS = Path(__file__).parent / "launchers"
CONFIG = """
retry_backoff_s = 0.05
checkpoint_interval_s = 0.05
fake_gpus = 0
slots = 8
own_python = true
"""
# No test builds a framework's environment.
MAPPED_IMAGES = ("*tensorflow*", "*xgboost*", "*huggingface*", "*sagemaker-rl-*")


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """Runs a command in a network namespace that has only loopback, with a service of its own in there."""
    unshare = [program("unshare"), "--user", "--map-root-user", "--net"]
    if subprocess.run([*unshare, "true"]).returncode:
        missing("The right to make namespaces")
    home = tmp_path / "home"
    home.mkdir()
    mappings = (
        f'[[images]]\npattern = "{p}"\ninterpreter = "{python_of("sdk-v2")}"\n' for p in MAPPED_IMAGES
    )
    (home / "config.toml").write_text(CONFIG + "".join(mappings))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TRAINSHED_HOME", str(home))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    # An index that is out of reach, as any would be, and whose address is not an outside one.
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("PIP_INDEX_URL", "http://127.0.0.1:9/simple")
    for name in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX"):
        monkeypatch.delenv(name, raising=False)

    def run(*command):
        argv = [*unshare, sys.executable, Path(__file__).with_name("loopback_only.py"), TRAINSHED, *command]
        return subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    return run


@pytest.fixture
def launch(offline):
    """Runs a launcher's checks under `trainshed run`. They pass, and nothing tries to leave the machine."""

    def run(sdk, launcher, *checks, flags=()):
        done = offline(TRAINSHED, "run", *flags, python_of(sdk), LAUNCHERS / launcher, *checks)
        print(done.stdout)
        assert done.returncode == 0
        assert "ALL PASSED" in done.stdout
        assert "keeps its own behaviour" not in done.stdout
        assert done.stdout.endswith("Stray packets: 0\n")

    return run

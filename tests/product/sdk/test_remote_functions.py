import hashlib
import io
import json
import tarfile
from pathlib import Path

import pytest

from support.components import ROOT, program, python_of
from support.shed import TRAINSHED
from support.wheels import make_venv, make_wheel

QUICK = {
    "sdk-v2": ["check_value_with_dependencies_commands_variables_and_workdir"],
    "sdk-v3": ["check_executor_returns_values_and_the_original_exception"],
}
both_sdks = pytest.mark.parametrize("sdk", QUICK)


@pytest.fixture(autouse=True)
def _wheel(offline):
    make_wheel("project/wheels", "tinydep")


@both_sdks
def test_a_call(launch, sdk):
    failures = [
        f"check_a_{what}_is_a_runtime_environment_error"
        for what in ("failed_script", "missing_conda_environment")
    ]
    launch(sdk, "remote_functions.py", *failures, *QUICK[sdk])


@pytest.mark.full
@both_sdks
def test_every_setting_and_ending(launch, sdk):
    launch(sdk, "remote_functions.py", flags=["--warm"])


@pytest.mark.full
@both_sdks
def test_a_spot_call_resumes_after_scheduled_faults(launch, sdk):
    flags = ("--interrupt-at-log", "^checkpoint saved", "--lose-host-at-log", "^checkpoint saved")
    launch(sdk, "remote_functions.py", "resumes_after_faults", flags=flags)


def make_channel(folder, python):
    """A conda channel with one package, whose `python` leads to one that has the SDK."""
    index = {
        "name": "marked",
        "version": "1",
        "build": "0",
        "build_number": 0,
        "depends": [],
        "subdir": "noarch",
    }
    files = {
        "bin/python": f'#!/bin/sh\nRUN_BY="the channel\'s python" exec {python} "$@"\n',
        "info/index.json": json.dumps(index),
        "info/files": "bin/python\n",
    }
    (folder / "noarch").mkdir(parents=True)
    package = folder / "noarch/marked-1-0.tar.bz2"
    with tarfile.open(package, "w:bz2") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            tar.addfile(member, io.BytesIO(text.encode()))
    content = package.read_bytes()
    index |= {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    (folder / "noarch/repodata.json").write_text(json.dumps({"packages": {package.name: index}}))


@pytest.mark.full
@both_sdks
def test_conda_environments(launch, sdk, tmp_path, monkeypatch):
    program("micromamba")
    make_channel(Path("channel"), python_of(sdk))
    named = tmp_path / "mamba/envs/named"
    make_venv(named)
    (named / "conda-meta").mkdir()
    (site,), (sdks,) = (folder.glob("lib/*/site-packages") for folder in (named, ROOT / ".envs" / sdk))
    (site / "sdk.pth").write_text(f"{sdks}\n")
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(tmp_path / "mamba"))
    launch(sdk, "remote_functions.py", "conda_environment_from_a_file", "conda_environment_by_name")


@pytest.mark.full
@both_sdks
def test_the_example(offline, sdk):
    done = offline(TRAINSHED, "run", python_of(sdk), ROOT / "examples/sdk_remote.py")
    assert done.returncode == 0, done.stdout
    assert "Primes below 100: 25\n" in done.stdout
    assert "came back: The limit must not be negative" in done.stdout
    assert "[168, 1229]\n" in done.stdout

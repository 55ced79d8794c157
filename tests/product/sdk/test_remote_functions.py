import hashlib
import io
import json
import tarfile

import pytest

from support.components import ROOT, program, python_of
from support.sdk.launchers import Launcher
from support.shed import TRAINSHED
from support.wheels import make_venv, make_wheel

SDKS = ("sdk-v2", "sdk-v3")
FAULTS = ("--interrupt-at-log", "^checkpoint saved", "--lose-host-at-log", "^checkpoint saved")
FAILURES = (
    "check_a_failed_script_is_a_runtime_environment_error",
    "check_a_missing_conda_environment_is_a_runtime_environment_error",
)
CONDA_CHECKS = ("conda_environment_from_a_file", "conda_environment_by_name")


class Remote(Launcher):
    def __init__(self, sdk, flags=()):
        super().__init__("remote_functions.py", sdk, flags)

    def prepare(self, offline):
        make_wheel(offline.work / "project/wheels", "tinydep")


class RemoteWithConda(Remote):
    def prepare(self, offline):
        super().prepare(offline)
        program("micromamba")
        make_channel(offline.work / "channel", python_of(self.sdk))
        named = offline.folder / "mamba/envs/named"
        make_venv(named)
        (named / "conda-meta").mkdir()
        (packages,) = named.glob("lib/*/site-packages")
        (sdk_packages,) = (ROOT / ".envs" / self.sdk).glob("lib/*/site-packages")
        (packages / "sdk.pth").write_text(f"{sdk_packages}\n")
        offline.variables["MAMBA_ROOT_PREFIX"] = str(offline.folder / "mamba")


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


@pytest.mark.parametrize(
    "check",
    [
        *Remote("sdk-v2").checks(*FAILURES, "check_value_with_dependencies_commands_variables_and_workdir"),
        *Remote("sdk-v3").checks(*FAILURES, "check_executor_returns_values_and_the_original_exception"),
    ],
)
def test_a_cold_call(run_check, check):
    run_check(check)


@pytest.mark.full
@pytest.mark.parametrize("check", [check for sdk in SDKS for check in Remote(sdk, ["--warm"]).checks()])
def test_a_warm_call(run_check, check):
    run_check(check)


@pytest.mark.full
@pytest.mark.parametrize(
    "check", [check for sdk in SDKS for check in Remote(sdk, FAULTS).checks("resumes_after_faults")]
)
def test_a_spot_call(run_check, check):
    run_check(check)


@pytest.mark.full
@pytest.mark.parametrize(
    "check", [check for sdk in SDKS for check in RemoteWithConda(sdk).checks(*CONDA_CHECKS)]
)
def test_conda(run_check, check):
    run_check(check)


@pytest.mark.full
@pytest.mark.parametrize("sdk", SDKS)
def test_the_example(offline, sdk):
    done = offline(TRAINSHED, "run", python_of(sdk), ROOT / "examples/sdk_remote.py")
    assert done.returncode == 0, done.stdout
    assert "Primes below 100: 25\n" in done.stdout
    assert "came back: The limit must not be negative" in done.stdout
    assert "[168, 1229]\n" in done.stdout

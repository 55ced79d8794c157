import re
import sys
import sysconfig

import pytest

from support.components import ROOT, python_of
from support.shed import TRAINSHED


def test_the_namespace_counts_a_packet_that_nothing_receives(offline):
    code = "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'?', ('127.0.0.1', 53))"
    assert offline(sys.executable, "-c", code).stdout.endswith("Stray packets: 1\n")


def test_v2_estimators_and_local_mode(launch):
    launch("sdk-v2", "v2_estimators.py")


@pytest.mark.parametrize("sdk", ["sdk-v3", pytest.param("sdk-v2", marks=pytest.mark.full)])
def test_model_trainer(launch, sdk):
    launch(sdk, "model_trainer.py")


def test_fit_resumes_after_scheduled_faults(launch):
    flags = ("--interrupt-at-log", "saved 1", "--lose-host-at-log", "saved 2")
    launch("sdk-v2", "v2_faults.py", flags=flags)


@pytest.mark.full
def test_the_demo_trains_a_good_model(offline):
    done = offline(TRAINSHED, "run", python_of("sdk-v2"), ROOT / "examples/sklearn/launch.py")
    assert done.returncode == 0, done.stdout
    assert float(re.search(r"held-out digits: ([\d.]+)%", done.stdout)[1]) > 95


@pytest.mark.full
def test_connect_after_the_sdk_is_imported(offline, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    notebook = [
        python_of("sdk-v2"),
        ROOT / "tests/product/sdk/launchers/notebook.py",
        sysconfig.get_path("purelib"),
    ]
    # Started first, since the SDK's Python only borrows trainshed.
    done = offline("sh", "-c", '"$0" env > /dev/null && exec "$@"', TRAINSHED, *notebook)
    assert "ALL PASSED" in done.stdout, done.stdout
    assert done.stdout.endswith("Stray packets: 0\n")

"""The keeper's handling of signals. `test_crashes.py` and `process/test_watchdog.py` test its restarts."""

import os
import signal
import subprocess
import sys

import psutil

# `trainshed serve`, in which the keeper gets SIGTERM just as it pauses before a restart.
SERVE_WITH_A_SIGNAL_IN_THE_PAUSE = """
import signal, types
from trainshed.cli.main import cli
from trainshed.service import keeper

keeper.time = types.SimpleNamespace(sleep=lambda _: signal.raise_signal(signal.SIGTERM))
cli(["serve"])
"""


def test_a_signal_between_two_services_ends_the_keeper(tmp_path):
    command = [sys.executable, "-c", SERVE_WITH_A_SIGNAL_IN_THE_PAUSE]
    variables = {**os.environ, "TRAINSHED_HOME": str(tmp_path)}
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as keeper:
        try:
            assert "Serving" in keeper.stderr.readline()
            (service,) = psutil.Process(keeper.pid).children()

            service.send_signal(signal.SIGKILL)

            assert keeper.wait(30) == 0
        finally:
            keeper.terminate()

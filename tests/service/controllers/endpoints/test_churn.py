import subprocess
import sys

from support.components import ROOT


def test_a_seeded_slice_of_updates_and_kills_loses_only_the_requests_on_a_killed_replica():
    command = [sys.executable, ROOT / "benchmarks" / "endpoint_churn.py", "--count", "2", "--seed", "1"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr

import subprocess
import sys

from support.components import ROOT


def test_a_short_seeded_round_finds_nothing_and_gets_past_every_parsers_first_check():
    command = [sys.executable, ROOT / "benchmarks" / "fuzz.py", "--seed=0", "--cases=300", "--seconds=200"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    taken = {line.split()[0]: int(line.split()[1]) for line in done.stdout.splitlines()[1:]}
    assert taken.keys() >= {"signatures", "chunks", "manifests", "logs", "spools"}
    assert min(taken.values()) > 0

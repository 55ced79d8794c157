"""The reference's tables of commands, settings and operations say what the code says."""

import subprocess
import sys

from support.components import ROOT


def test_the_generated_tables_are_up_to_date():
    done = subprocess.run(
        [sys.executable, ROOT / "docs/generate.py", "--check"], capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr

import os
import pickle
import subprocess
from pathlib import Path

import pytest

from support.components import ROOT, python_of


@pytest.fixture(scope="session")
def call():
    """Calls a function of worker.py by its name."""
    variables = {
        **os.environ,
        "PYTHONPATH": str(ROOT / "src/trainshed/image-packages"),
        "OMP_NUM_THREADS": "1",
    }
    command = [python_of("xgboost"), Path(__file__).with_name("worker.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables) as worker:

        def call(name, *arguments, **keywords):
            pickle.dump((name, arguments, keywords), worker.stdin)
            worker.stdin.flush()
            answer = pickle.load(worker.stdout)
            if isinstance(answer, Exception):
                raise answer
            return answer

        yield call

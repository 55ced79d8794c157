"""Our answers against those of AWS's code, byte for byte.

To write recorded.json again, clone aws/sagemaker-scikit-learn-container and aws/sagemaker-xgboost-container,
which are not on PyPI, make the environments of `make test-full`, and run:

    PYTHONPATH=tests .venv/bin/python THIS_FILE SCIKIT_LEARN_CLONE/src:XGBOOST_CLONE/src
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.components import python_of
from support.model_server import ModelServer
from support.serving_cases import CASES, LIVE_CASES, outcome

RECORDED = Path(__file__).with_name("recorded.json")


def our_answers(case, base):
    with ModelServer(python_of(case.environment), case.framework, base, **case.all_variables) as server:
        server.wait_until_ready()
        path = "/invocations"
        if case.is_multi_model:
            assert server.load("one", base / "model").status == 200
            path = "/models/one/invoke"
        return [outcome(*server.invoke(*request, path=path)) for request in case.requests]


def aws_answers(case, base, sources=""):
    requests = [
        (
            body.encode() if isinstance(body, str) else body,
            {"Content-Type": content_type, "Accept": accept or ""},
        )
        for body, content_type, accept in case.requests
    ]
    python = python_of("containers" if case.framework in ("scikit-learn", "xgboost") else "inference")
    if case.is_multi_model:  # It needs scikit-learn from the one environment, and the toolkit from the other.
        sources += f":{next(Path(python_of('inference')).parents[1].glob('lib/*/site-packages'))}"
    subprocess.run(
        [python, Path(__file__).with_name("aws_server.py"), base / "answers"],
        input=pickle.dumps((case.framework, requests)),
        env={
            "PATH": os.environ["PATH"],
            "PYTHONPATH": sources,
            "SAGEMAKER_BASE_DIR": base,
            **case.all_variables,
        },
        check=True,
    )
    return [outcome(*answer) for answer in pickle.loads((base / "answers").read_bytes())]


@pytest.mark.parametrize("name", CASES)
def test_answers_are_those_recorded_from_aws(name, tmp_path):
    CASES[name].write_model(tmp_path / "model")

    assert our_answers(CASES[name], tmp_path) == json.loads(RECORDED.read_text())[name]


@pytest.mark.full
@pytest.mark.parametrize("name", ["pytorch", "pytorch-results", *LIVE_CASES])
def test_answers_are_those_of_the_installed_toolkit(name, tmp_path):
    case = (CASES | LIVE_CASES)[name]
    case.write_model(tmp_path / "model")
    theirs = aws_answers(case, tmp_path)

    assert theirs[0][0] == 200
    assert our_answers(case, tmp_path) == theirs


def record(sources):
    sections = []
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            case.write_model(Path(folder, "model"))
            lines = ",\n".join(
                f"  {json.dumps(answer)}" for answer in aws_answers(case, Path(folder), sources)
            )
        sections.append(f'"{name}": [\n{lines}\n]')
    RECORDED.write_text("{\n" + ",\n".join(sections) + "\n}\n")


if __name__ == "__main__":
    record(sys.argv[1])

"""A failed job says why."""

import json

import pytest

from support.shed import BUCKET, archive, entrypoint, unique

BROKEN = """
def step(batch):
    return batch["label"]

step({})
"""


def test_the_cause_and_frame_come_before_the_command_whatever_its_length(shed):
    many = {f"hyperparameter_{n}": "v" * 2000 for n in range(49)} | {f"h{n}": "1" for n in range(49)}

    reason = shed.failure(BROKEN, HyperParameters=many)

    assert reason.startswith("AlgorithmError: ExecuteUserScriptError:\nExitCode 1\n")
    assert len(reason) <= 1024
    cause, _, command = reason.partition('Command "')
    assert "KeyError: 'label'" in cause
    assert "train.py, line 3, in step" in cause
    assert command.startswith("python train.py")


def test_the_diagnosis_closes_the_log_and_is_one_command_away(shed):
    name = shed.submit(BROKEN)
    shed.wait(name)

    why = json.loads(shed.cli("why", name, "--json").stdout)

    assert why["verdict"] == "cause"
    quoted = why["evidence"][-1]
    assert shed.log(name).splitlines()[quoted["line"] - 1].strip() == quoted["text"].strip()
    assert "KeyError" in shed.log(name).partition("KeyError: 'label'\n")[2]


def test_a_failure_file_comes_first_and_is_cut_at_the_limit(shed):
    reason = shed.failure("open('/opt/ml/output/failure', 'w').write('mine ' * 600); raise SystemExit(2)")

    assert reason == ("AlgorithmError: " + "mine " * 600)[:1024]


def test_an_entrypoints_failure_has_its_exit_code(shed):
    reason = shed.failure(AlgorithmSpecification=entrypoint("/bin/sh", "-c", "exit 7"))

    assert reason.startswith("AlgorithmError: ")
    assert reason.endswith(", exit code: 7")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"script": "import os; os.kill(os.getpid(), 11)"}, ["ExitCode 139", "SIGSEGV"]),
        ({"script": b"#!/bin/sh\r\necho hi\r\n", "entry": "run.sh"}, ["AlgorithmError", "CRLF"]),
        ({"files": {"src/Train.py": ""}}, ["ClientError", "train.py is not in", "Did you mean src/Train.py"]),
        ({"script": "", "entry": "my script.py"}, ["ClientError", "contains ' '"]),
        ({"AlgorithmSpecification": entrypoint("nowhere")}, ['exec: "nowhere": executable file not found']),
        ({"script": "import helpers"}, ["No module named 'helpers'"]),
        (
            {
                "script": "",
                "files": {"requirements.txt": "no-such-package-here"},
                "Environment": {"PIP_NO_INDEX": "1"},
            },
            ["AlgorithmError: InstallRequirementsError:", "no-such-package-here"],
        ),
    ],
)
def test_each_mistake_is_named(shed, fields, words):
    reason = shed.failure(**fields)

    assert [word for word in words if word not in reason] == [], reason


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"PK\x03\x04 a zip", "is not a whole tar.gz archive"),
        (archive({"train.py": "x" * 9000})[:-30], "is not a whole tar.gz archive"),
        (archive({"../outside.py": ""}), "outside the code folder"),
        (None, "does not exist"),
    ],
    ids=["zip", "cut", "escaping", "missing"],
)
def test_a_bad_archive_is_named(shed, content, words):
    uri = shed.put(unique(), content) if content else f"s3://{BUCKET}/{unique()}"

    reason = shed.failure(HyperParameters={"sagemaker_submit_directory": uri})

    assert reason.startswith("ClientError: ")
    assert words in reason

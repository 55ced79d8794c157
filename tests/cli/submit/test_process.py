"""`trainshed process`, and what `why` says of its jobs."""

import json
import sys

import pytest

from support.keys import invite
from support.processing import new_prefix, objects, run, s3_input, texts
from support.wheels import make_wheel, offline_variables

COPY = """
import os, shutil, sys
shutil.copy(os.environ["PROCESSING_INPUT_RAW_ROWS"] + "/a.csv", "/opt/ml/processing/output/clean")
print("given", sys.argv[1:])
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").write_text("1,2")
    (tmp_path / "prepare.py").write_text(COPY)
    return tmp_path


def test_a_folder_runs_with_its_requirements_and_arguments(shed, project, tmp_path_factory):
    wheels = tmp_path_factory.mktemp("wheels")
    make_wheel(wheels, "tinydep")
    (project / "requirements.txt").write_text("tinydep")
    (project / "prepare.py").write_text(f"import tinydep{COPY}")
    flags = (
        "--source-dir",
        ".",
        "--input",
        "raw-rows=data",
        "--output",
        "clean=clean",
        "--python",
        sys.executable,
    )

    done = shed.cli(
        "process", "prepare.py", *flags, "--", "--top", "a b", cwd=project, env=offline_variables(wheels)
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "given ['--top', 'a b']" in done.stdout
    assert "so pip need not run" in done.stdout
    assert texts(project / "clean") == {"a.csv": "1,2"}


def test_an_output_that_names_a_file_is_refused_before_the_job_runs(shed, project):
    refused = shed.cli("process", "prepare.py", "--output", "clean=data/a.csv", cwd=project)

    assert (refused.returncode, "which is a file" in refused.stderr) == (2, True)


def test_from_another_machine_inputs_are_uploaded_and_outputs_go_to_s3(shed, project):
    _, guest = invite(shed)
    prefix, uri = new_prefix()
    command = ("process", "prepare.py", "--input", "raw-rows=data", "--json", "--output")

    done = guest.cli(*command, f"clean={uri}", cwd=project)

    assert json.loads(done.stdout)["ProcessingJobStatus"] == "Completed", done.stderr
    assert objects(shed, prefix) == {"a.csv": "1,2"}
    assert "cannot write to clean on this machine" in guest.cli(*command, "clean=clean", cwd=project).stderr


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("open('/opt/ml/processing/raw/row.csv')", "The input 'raw' holds: rows.csv. Did you mean rows.csv?"),
        ("import os; os.environ['SM_CHANNEL_RAW']", '"SM_CHANNEL_RAW": "/opt/ml/processing/raw"'),
        ("import argparse as a; p = a.ArgumentParser(); p.add_argument('n'); p.parse_args()", "`arguments`"),
        ("open('/opt/ml/output/message', 'w').write('no prices'); exit(3)", "exit message is: no prices"),
    ],
)
def test_the_advice_fits_a_processing_job(shed, script, expected):
    prefix, uri = new_prefix()
    shed.put(f"{prefix}rows.csv", "1")

    name = run(shed, script, "Failed", program="python3", inputs=[s3_input("raw", uri)])

    diagnosis = shed.show(name)["Trainshed"]["diagnosis"]
    assert expected in f"{diagnosis['summary']} {diagnosis['fix']}"
    assert not any(word in diagnosis["fix"] for word in ("hyperparameter", "channel", "fit("))

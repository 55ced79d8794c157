"""Built-in XGBoost gives the models and the scores of AWS's open-source container.

That container is not on PyPI, so recorded/ holds what it gave for each tag; oracle.py says how to record it.
To run the container itself, and so check the record for 3.2-0, set XGBOOST_CONTAINER_SOURCE to the `src`
folder of a copy of github.com/aws/sagemaker-xgboost-container, and run the `full` tests.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from support.built_in_xgboost import TAG, completed, rounds, scores_in, submit, upload
from support.components import python_of
from trainshed.model.plans.variables import passed_variables

HERE = Path(__file__).parent
OLDER_TAGS = ["0.90-2", "1.0-1", "1.2-2", "1.3-1", "1.5-1", "1.7-1", "3.0-5"]


def recorded(tag):
    return json.loads((HERE / "recorded" / f"{tag}.json").read_text())["cases"]


def output_of(python, script, *arguments):
    variables = {**os.environ, "OMP_NUM_THREADS": "1"}
    return subprocess.check_output([python, HERE / script, *arguments], env=variables)


def answer_of(python, script, *arguments):
    """Return the JSON in the last line. Old versions of XGBoost print warnings before it."""
    return json.loads(output_of(python, script, *arguments).splitlines()[-1])


def assert_alike(results, expected):
    assert results.keys() == expected.keys()
    for name, wanted in expected.items():
        result = results[name]
        assert (result["is_pickle"], result["trees"]) == (wanted["is_pickle"], wanted["trees"]), name
        assert result["predictions"] == pytest.approx(wanted["predictions"], rel=1e-6), name


def compare(shed, folder, tag, options=None):
    """Train on each case that the container has trained on, and compare the results."""
    expected, cases = recorded(tag), answer_of(python_of("xgboost"), "cases.py", "write", folder)
    jobs = {}
    for name in expected:
        channels = [
            upload(shed, path.parent.name, {path.name: path.read_bytes()}, cases[name]["content_type"])
            for path in folder.glob(f"{name}/*/*-rows")
        ]
        jobs[name] = submit(shed, channels, cases[name]["hyperparameters"], tag=tag, options=options)
    for name, job in jobs.items():
        python = completed(shed, job)["Trainshed"]["environment"]["interpreter"]
        (folder / name / "model").mkdir()
        (folder / name / "model" / "xgboost-model").write_bytes(shed.artifact(job)["xgboost-model"])
    assert_alike(answer_of(python, "cases.py", "predict", folder), expected)

    for name, job in jobs.items():
        number, _, line = expected[name]["last_line"].partition("\t")
        scores, wanted = rounds(shed, job)[int(number.strip("[]"))], scores_in(line)
        assert scores.keys() == wanted.keys(), name
        if name == "csv-weights":
            # From 1.3 to 1.7, the container takes a classifier's rmse from the margins, and we never do.
            wanted = {
                key: value for key, value in wanted.items() if "rmse" not in key or not "1.3" < tag < "2"
            }
        assert {key: scores[key] for key in wanted} == pytest.approx(wanted, abs=2e-5), name


def test_the_results_are_the_containers(shed, tmp_path):
    compare(shed, tmp_path, TAG)


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("tag", OLDER_TAGS)
def test_the_results_are_the_containers_in_an_environment_built_like_an_older_image(new_shed, tmp_path, tag):
    compare(new_shed(), tmp_path, tag, {"environment": passed_variables(os.environ), "warm": True})


@pytest.mark.full
@pytest.mark.skipif(
    "XGBOOST_CONTAINER_SOURCE" not in os.environ, reason="It needs a copy of AWS's container."
)
def test_the_record_is_what_the_container_gives(tmp_path):
    checkout = Path(os.environ["XGBOOST_CONTAINER_SOURCE"]).parent
    output_of(python_of("containers"), "oracle.py", checkout, tmp_path / "now.json")
    assert_alike(json.loads((tmp_path / "now.json").read_text())["cases"], recorded(TAG))

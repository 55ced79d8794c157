"""`deploy`, `invoke`, `endpoints`, `transform` and `why ENDPOINT`, as a user runs them."""

import json
import os
import sys

import pytest

from support.components import python_of
from support.shed import archive, unique
from support.waiting import wait_until

SCRIPT = """
import os

def model_fn(folder):
    return int(open(os.path.join(folder, "factor")).read())

def predict_fn(rows, factor):
    return (rows.sum(axis=1) * factor).astype(int)

if __name__ == "__main__":
    open(os.environ["SM_MODEL_DIR"] + "/factor", "w").write("2")
"""
ECHO = """
import os

def model_fn(folder):
    return sorted(os.listdir(folder))

def transform_fn(files, body, content_type, accept):
    if body == "exit":
        os._exit(3)
    return f"{files} {content_type} {accept}", "text/plain"
"""


def train(cli, *flags):
    name = unique()
    cli("train", cli.write("model.py", SCRIPT), "--name", name, *flags)
    return name


def test_a_jobs_model_is_served_explained_and_deleted(cli, shed):
    name = train(cli)

    assert cli("deploy", name).stdout == f"{name}\n"
    assert cli("invoke", name, "--data", "[[1, 2]]").stdout == "[6]"
    assert cli("invoke", name, cli.write("rows.csv", "1,1\n2,2\n"), "--accept", "text/csv").stdout == "4\n8\n"
    assert cli("why", name).stdout.startswith("No failure: The endpoint")
    assert cli.json("why", name)["sure"]
    assert cli.json("why", f"training/{name}")["sure"]

    failed = cli("invoke", name, "--data", "1", "--content-type", "image/png", code=1)
    assert (
        "Cause (bad_request): The handler cannot read or write the content type image/png." in failed.stderr
    )
    cli("invoke", name, "--data", "[1, 2]", code=1)
    explained = cli("why", name).stdout
    assert "Traceback (most recent call last):" in explained
    assert "Your code: /opt/ml/code/model.py, line 8, in predict_fn" in explained
    assert "image/png" not in explained
    assert "_trainshed_server" not in explained

    (listed,) = [each for each in cli.json("endpoints") if each["name"] == name]
    assert (listed["traffic"]["invocations"], listed["traffic"]["errors"]) == (4, 2)
    assert "4 requests, 2 failed" in cli("status").stdout
    assert "AxisError" in cli("endpoints", name, "--tail", "1").stdout
    config = cli.json("endpoints", name)["config_name"]

    cli("endpoints", name, "--delete")
    assert name not in cli("endpoints").stdout
    assert shed.client("sagemaker").list_models(NameContains=config)["Models"] == []
    assert shed.artifact(name) == {"factor": b"2"}


def test_each_edit_is_deployed_and_a_broken_one_leaves_the_last_serving(cli, shed):
    name = train(cli, "--no-compression")

    def read_until(text):
        assert any(text in line for line in reloading.stderr), text

    with cli.start("deploy", name, "--reload") as reloading:
        try:
            read_until("Watching")
            cli.write("model.py", SCRIPT.replace("* factor", "* factor * 10"))
            read_until("InService")
            assert cli("invoke", name, "--data", "[[1, 2]]").stdout == "[60]"

            cli.write("model.py", SCRIPT.replace('"factor")', '"weights")'))
            read_until("The latest update failed")
            assert cli("invoke", name, "--data", "[[1, 2]]").stdout == "[60]"
            assert "The handler opens weights, which is not among" in cli.json("why", name)["summary"]
        finally:
            reloading.terminate()

    assert len(shed.client("sagemaker").list_models(NameContains=name)["Models"]) == 1
    cli("endpoints", name, "--delete")
    assert shed.keys(f"deployments/{name}/") == []


def test_files_are_served_with_their_own_handler_or_a_named_one(cli, tmp_path):
    name = unique()
    (tmp_path / "model.tar.gz").write_bytes(archive({"weights": "1", "code/inference.py": ECHO}))
    cli.write("folder/bias", "2")

    assert "has no code/inference.py" in cli("deploy", "folder", code=2).stderr
    failed = cli("deploy", "folder", "--name", name, "--handler", cli.write("empty.py"), code=1)
    assert failed.stderr.count("Cause (entry_point): The handler has no model_fn") == 1

    cli("deploy", "folder", "--name", name, "--handler", cli.write("echo.py", ECHO))
    assert f"use `trainshed endpoints {name}`, with --logs" in cli("logs", name, code=2).stderr
    assert cli("invoke", name, "--data", "1,2").stdout == "['bias'] text/csv application/json"
    cli("deploy", "model.tar.gz", "--name", name, "--python", os.path.relpath(sys.executable, tmp_path))
    assert cli("invoke", name, "--data", "{}").stdout.startswith("['code', 'weights'] application/json")

    cli("invoke", name, "--data", "exit", code=1)
    assert "A worker exited with code 3" in cli("why", f"endpoint/{name}").stdout
    cli("endpoints", name, "--delete")


def test_replicas_that_keep_failing_are_explained(cli, shed):
    name = unique()
    handler = f"""
    import os

    def model_fn(folder):
        if os.path.exists(os.path.expanduser("~/.cache/{name}")):
            raise ValueError("the licence has run out")
    """
    deployed = cli.json(
        "deploy", cli.write("weights"), "--name", name, "--handler", cli.write("h.py", handler)
    )
    shed.release(name)

    cli("stop", deployed["replicas"][0]["reference"])

    wait_until(lambda: shed.connection.call_api("GET", f"/_trainshed/endpoints/{name}/details")["problem"])
    explained = cli("why", name).stdout
    assert "  ValueError: the licence has run out\nCause (model_code)" in explained
    assert "h.py, line 6, in model_fn" in explained
    cli("endpoints", name, "--delete")


def test_a_folder_is_transformed_with_a_filter_and_a_join(cli, tmp_path):
    name = train(cli)
    cli.write("rows/a.csv", "7,1,2\n8,3,4\n")
    flags = ["--input-filter", "$[1:]", "--join", "--output-filter", "$[0,-1]"]

    job = cli.json("transform", name, "rows", *flags)
    cli("get", job["TransformJobName"], "fetched")

    assert [path.read_text() for path in tmp_path.glob("fetched/*/a.csv.out")] == ["7,6\n8,14\n"]
    assert "Give it with --content-type" in cli("transform", name, cli.write("rows.xyz1"), code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("deploy nothing-like-it", "There is no job and no file named"),
        ("deploy last --python gone/python", "There is no Python interpreter at gone/python"),
        ("invoke nothing-like-it --data 1", "trainshed endpoints"),
        ("why endpoint/nothing-like-it", "trainshed endpoints"),
    ],
)
def test_a_wrong_name_gets_the_next_step(cli, arguments, complaint):
    assert complaint in cli(*arguments.split(), code=2).stderr


@pytest.mark.full
def test_a_model_of_another_scikit_learn_is_recognised(cli):
    name = unique()
    script = """
    import os, pickle, sklearn.base, sklearn.tree

    def model_fn(folder):
        return pickle.load(open(folder + "/tree", "rb"))

    if __name__ == "__main__":
        tree = sklearn.tree.DecisionTreeClassifier().fit([[0], [1]], [0, 1])
        # As a release saves it that has not got this attribute yet.
        del tree.n_outputs_
        sklearn.base.__version__ = "1.0.2"
        pickle.dump(tree, open(os.environ["SM_MODEL_DIR"] + "/tree", "wb"))
    """
    cli("train", cli.write("tree.py", script), "--name", name, "--python", python_of("sdk-v2"))
    cli("deploy", name)

    cli("invoke", name, "--data", json.dumps([[1]]), code=1)

    found = cli.json("why", name)
    assert found["kind"] == "version_clash"
    assert "scikit-learn 1.0.2 saved the model" in found["summary"]
    cli("endpoints", name, "--delete")


def test_last_is_never_a_deleted_endpoints_replica(own_cli):
    name = train(own_cli)
    own_cli("deploy", "last")
    own_cli("endpoints", "last", "--delete")

    assert own_cli.json("show", "last")["TrainingJobName"] == name

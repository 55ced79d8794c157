import json
import pickle
import random
import sys
from pathlib import Path

import pytest

import trainshed
from support.shed import BUCKET
from trainshed.cli.common.script_flags import prepare_submission
from trainshed.client.service import connection
from trainshed.client.service.connection import Connection
from trainshed.client.submit.request import NO_TIME_LIMIT_S
from trainshed.protocol.http import multipart

pytestmark = pytest.mark.usefixtures("service")
ECHOES = """
    import os, pathlib, helper
    text = pathlib.Path(os.environ["SM_CHANNEL_TRAINING"], "words.txt").read_text()
    print("loss=2", "loss=1", sep="\\n")
    seen = f"{text} {helper.NAME} {os.environ['SM_HPS']}"
    pathlib.Path(os.environ["SM_MODEL_DIR"], "seen").write_text(seen)
"""


@pytest.fixture
def estimator(write):
    write("src/train.py", ECHOES)
    write("lib/helper.py", "NAME = 'helped'")
    write("data/words.txt", "words")
    return trainshed.Estimator(
        "train.py",
        "src",
        {"layers": [1, 2], "out": Path("a")},
        dependencies=["lib/helper.py"],
        metric_definitions=[{"Name": "loss", "Regex": r"loss=(\d)"}],
        base_job_name="echo",
        subnets=["subnet-1"],
    )


def test_fit_returns_a_job_with_its_log_metrics_and_model(estimator, capsys):
    job = estimator.fit(Path("data"))
    printed = capsys.readouterr()
    assert "loss=2\nloss=1\n" in printed.out
    assert "subnets" in printed.err
    assert (job.status, job.name[:5], job.logs(tail=1)) == ("Completed", "echo-", "loss=1\n")
    assert list(job.follow())[-2:] == ["loss=2", "loss=1"]
    assert [value for _, value in job.metrics()["loss"]] == [2, 1]
    assert estimator.model_data.endswith(f"/{job.name}/output/model.tar.gz")
    again = pickle.loads(pickle.dumps(job))
    assert (again.download() / "model/seen").read_text() == 'words helped {"layers":[1,2],"out":"a"}'
    assert trainshed.Job.attach(job.describe()["TrainingJobArn"]).name == job.name
    job.stop()
    assert job.status == "Completed"


@pytest.fixture
def shared_service(service, monkeypatch):
    own = Connection.open()
    monkeypatch.setenv("TRAINSHED_URL", own.endpoint)
    monkeypatch.setenv("TRAINSHED_KEY", f"{own.access_key_id}:{own.secret}")


@pytest.mark.usefixtures("shared_service")
def test_a_shared_service_gets_local_inputs_by_upload(estimator, capsys):
    job = estimator.fit("data", logs=False)
    assert capsys.readouterr().out == ""
    assert "file://" not in json.dumps(job.describe()["InputDataConfig"])
    assert (job.download("results") / "model/seen").read_text().startswith("words helped")


@pytest.mark.full
@pytest.mark.usefixtures("shared_service")
def test_a_shared_service_builds_an_environment_for_a_function():
    assert trainshed.remote(abs)(-2) == 2


def test_a_failed_job_raises_with_its_cause(write):
    with pytest.raises(trainshed.JobFailed, match="KeyError: 'label'") as caught:
        trainshed.Estimator(write("train.py", "{}['label']")).fit()
    assert caught.value.diagnosis.frame.line == 1
    assert trainshed.Job.attach(caught.value.job_name).wait(check=False).status == "Failed"


def test_a_running_job_can_be_waited_for_and_stopped(write):
    script = write("train.py", "import signal; print('ready'); signal.pause()")
    job = trainshed.Estimator(script).fit(wait=False)
    assert "ready" in job.follow()
    with pytest.raises(TimeoutError):
        job.wait(0.05, logs=True)
    with pytest.raises(trainshed.TrainshedError, match="has not ended"):
        job.download()
    job.stop()
    assert job.wait().status == "Stopped"


def test_a_job_that_runs_out_of_time_raises(write):
    estimator = trainshed.Estimator(write("train.py", "import signal; signal.pause()"), max_run=1)
    with pytest.raises(trainshed.TimeLimitReached, match="MaxRuntimeInSeconds, 1") as caught:
        estimator.fit(logs=False)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(trainshed.JobFailed):
        estimator.latest_training_job.wait()
    assert estimator.latest_training_job.wait(check=False).status == "Stopped"


@pytest.mark.parametrize(
    ("arguments", "limits"),
    [
        ({}, [NO_TIME_LIMIT_S]),
        ({"use_spot_instances": True}, [NO_TIME_LIMIT_S, NO_TIME_LIMIT_S]),
        ({"use_spot_instances": True, "max_run": 60}, [60, NO_TIME_LIMIT_S]),
        ({"use_spot_instances": True, "max_wait": 60}, [60, 60]),
    ],
)
def test_a_job_has_only_the_time_limits_that_were_asked_for(write, arguments, limits):
    submission = trainshed.Estimator(write("train.py", ""), **arguments).prepare()
    assert list(submission.request["StoppingCondition"].values()) == limits
    assert submission.plan()["plans"]


@pytest.mark.usefixtures("shared_service")
def test_a_large_input_goes_to_a_shared_service_in_parts(service, write, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "ONE_PUT_BYTES", 1 << 20)
    monkeypatch.setattr(multipart, "PART_BYTES", 5 << 20)
    content = random.Random(1).randbytes(6 << 20)
    (tmp_path / "large").write_bytes(content)
    submission = trainshed.Estimator(write("train.py", "")).prepare("large")

    submission.upload()

    stored = service.client("s3").get_object(Bucket=BUCKET, Key=f"{submission.name}/input/training/large")
    assert stored["ETag"].endswith('-2"')
    assert stored["Body"].read() == content


@pytest.mark.usefixtures("shared_service")
def test_an_input_with_a_broken_link_is_not_uploaded_in_part(estimator, tmp_path):
    (tmp_path / "data" / "more.txt").symlink_to("unmounted")
    with pytest.raises(trainshed.TrainshedError, match=r"more\.txt, which is a link to nothing"):
        estimator.fit("data")


@pytest.mark.parametrize("named", [False, True])
def test_only_an_interpreter_that_was_named_outranks_the_image(write, named):
    script, python = str(write("train.py", "")), sys.executable if named else None
    by_api = trainshed.Estimator(script, interpreter=python).prepare()
    flags = {"use_spot_instances": False, "max_retry_attempts": None, "options": {}}
    by_command = prepare_submission(script, {}, {}, {}, None, python, False, **flags)

    assert ["own_python" in each.all_options() for each in (by_api, by_command)] == [named, named]


def test_a_framework_version_chooses_the_image(write):
    estimator = trainshed.Estimator(
        write("train.py", "import torch"), framework_version="2.6", py_version="py312"
    )
    assert (
        estimator.prepare().request["AlgorithmSpecification"]["TrainingImage"]
        == "pytorch-training:2.6-cpu-py312"
    )


def test_an_isolated_job_gets_its_code(write):
    job = trainshed.Estimator(write("train.py", "print('ran')"), enable_network_isolation=True).fit()
    assert "ran" in job.logs().splitlines()


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"instance_typ": "x"}, TypeError, "instance_typ"),
        ({"volume_size": "big"}, TypeError, "volume_size"),
        ({"hyperparameters": {"model": object()}}, TypeError, "'model' cannot be written as JSON"),
        ({"source_dir": "gone"}, trainshed.TrainshedError, "not a folder"),
        (
            {"options": {"retry_log_patterns": ["a" * 400] * 100}},
            trainshed.TrainshedError,
            "retry_log_patterns",
        ),
        ({"max_retry_attempts": 31}, trainshed.ServiceError, "30"),
    ],
)
def test_mistakes_are_named(write, arguments, kind, words):
    with pytest.raises(kind, match=words):
        trainshed.Estimator(write("train.py", ""), **arguments).fit()

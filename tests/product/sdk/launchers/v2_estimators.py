import json
import os
import signal
import subprocess
import sys
import tarfile
import threading
from contextlib import redirect_stderr, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import boto3
import checks
import sagemaker
from checks import (
    REPORTER,
    ROLE,
    Screen,
    gated_script,
    no_sdk_sleeps,
    raises,
    release,
    report_in,
    screen,
    write,
)
from sagemaker.estimator import Estimator
from sagemaker.exceptions import UnexpectedStatusException
from sagemaker.huggingface import HuggingFace
from sagemaker.pytorch import PyTorch
from sagemaker.rl import RLEstimator, RLFramework, RLToolkit
from sagemaker.session import _logs_for_job
from sagemaker.sklearn import SKLearn
from sagemaker.tensorflow import TensorFlow
from sagemaker.workflow.pipeline import Pipeline
from sagemaker.workflow.pipeline_context import LocalPipelineSession
from sagemaker.workflow.steps import TrainingStep
from sagemaker.xgboost import XGBoost

session = sagemaker.Session()
common = {"role": ROLE, "instance_type": "ml.m5.large", "instance_count": 1, "sagemaker_session": session}
reporter = write("code/reporter.py", REPORTER)


def sklearn(script, **settings):
    return SKLearn(entry_point=script, framework_version="1.2-1", **{**common, **settings})


def check_role_and_bucket():
    assert sagemaker.get_execution_role(session).startswith("arn:aws:iam::123456789012:role/")
    assert session.default_bucket() == "sagemaker-us-east-1-123456789012"


def check_every_estimator_submits_and_runs():
    data = session.upload_data(write("data/rows.csv", "1,2\n"), key_prefix="rows")
    settings = {**common, "entry_point": reporter, "hyperparameters": {"rate": 0.5}}
    estimators = [
        SKLearn(framework_version="1.2-1", **settings),
        PyTorch(framework_version="2.3", py_version="py311", **settings),
        TensorFlow(framework_version="2.16", py_version="py310", **settings),
        XGBoost(framework_version="1.7-1", **settings),
        HuggingFace(
            transformers_version="4.36",
            pytorch_version="2.1",
            py_version="py310",
            **{**settings, "instance_type": "ml.g4dn.xlarge"},
        ),
        RLEstimator(
            toolkit=RLToolkit.RAY, toolkit_version="1.6.0", framework=RLFramework.PYTORCH, **settings
        ),
        Estimator(image_uri="123456789012.dkr.ecr.us-east-1.amazonaws.com/own:1", **settings),
    ]
    for estimator in estimators:
        with redirect_stderr(Screen()) as said:
            estimator.fit({"train": data}, wait=False)
        assert "The SDK drops" not in said.getvalue(), said.getvalue()
    for estimator in estimators:
        estimator.latest_training_job.wait()
        report = report_in(estimator.model_data)
        assert report["argv"][report["argv"].index("--rate") + 1] == "0.5", report
        assert report["channels"] == {"train": ["rows.csv"]}
        assert report["python"] == sys.prefix


def check_logs_are_live_whole_lines_with_no_dots():
    estimator = sklearn(gated_script("live"))
    with no_sdk_sleeps(), screen("waiting for the gate", lambda: release("live")) as shown:
        estimator.fit()
    lines = shown.getvalue().splitlines()
    assert lines.count("waiting for the gate") == lines.count("through the gate") == 1, lines
    assert not [line for line in lines if line.startswith(".") or not line], lines
    assert lines.index("through the gate") < next(
        n for n, line in enumerate(lines) if " Completed - " in line
    )


def check_fit_carries_on_when_the_service_is_killed():
    for victims in ("service", "keeper-and-service"):

        def kill(victims=victims):
            python = json.loads(os.environ["TRAINSHED_SHIM"])["start_command"][0]
            pid = json.loads(subprocess.check_output([python, "-m", "trainshed", "status", "--json"]))["pid"]
            if "keeper" in victims:
                os.kill(
                    int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]), signal.SIGKILL
                )
            os.kill(pid, signal.SIGKILL)
            threading.Timer(1, release, [victims]).start()

        estimator = sklearn(gated_script(victims))
        with screen("waiting for the gate", kill) as shown:
            estimator.fit()
        lines = shown.getvalue().splitlines()
        assert lines.count("waiting for the gate") == lines.count("through the gate") == 1, lines


def check_quiet_fit_and_attach_do_not_sleep():
    estimator = sklearn(reporter)
    with no_sdk_sleeps():
        estimator.fit(logs=False)
        attached = SKLearn.attach(estimator.latest_training_job.name, session)
    assert attached.model_data == estimator.model_data


def check_the_callers_time_out_is_not_tripped_and_still_works():
    estimator = sklearn(gated_script("timed"))
    estimator.fit(wait=False)
    name = estimator.latest_training_job.name
    with raises(UnexpectedStatusException, "InProgress"), screen() as shown:
        _logs_for_job(session, name, wait=True, timeout=0.5)
    assert "Timeout Exceeded" in shown.getvalue()
    with screen("waiting for the gate", lambda: release("timed")) as shown:
        session.logs_for_job(name, wait=True, timeout=29)
    assert "Timeout Exceeded" not in shown.getvalue()


def check_a_failure_reaches_the_caller():
    with raises(UnexpectedStatusException, "KeyError: 'label'"):
        sklearn(write("code/broken.py", "{}['label']")).fit()


def check_waiting_for_an_unknown_job_fails_at_once():
    with no_sdk_sleeps(), raises(session.sagemaker_client.exceptions.ClientError, "ValidationException"):
        session.wait_for_job("no-such-job")


def check_the_launchers_own_profile_and_region():
    own = sagemaker.Session(boto3.Session(profile_name="not-on-this-machine", region_name="eu-west-1"))
    estimator = sklearn(reporter, sagemaker_session=own, role=sagemaker.get_execution_role(own))
    estimator.fit()
    assert estimator.model_data.startswith("s3://sagemaker-eu-west-1-123456789012/")
    assert report_in(estimator.model_data)["channels"] == {}


def check_the_users_sdk_config_applies():
    config = "SchemaVersion: '1.0'\nSageMaker: {TrainingJob: {Environment: {FROM_CONFIG: 'yes'}}}\n"
    with mock.patch.dict(os.environ, SAGEMAKER_USER_CONFIG_OVERRIDE=write("config.yaml", config)):
        estimator = sklearn(reporter, sagemaker_session=None)
        estimator.fit(logs=False)
    assert estimator.latest_training_job.describe()["Environment"] == {"FROM_CONFIG": "yes"}


def check_local_mode_with_relative_paths():
    write("table/rows.csv", "1\n")
    write("table/more.csv", "2\n")
    estimator = sklearn(
        reporter,
        instance_type="local",
        sagemaker_session=None,
        role="dummy/dummy",
        output_path="file://./out",
    )
    with no_sdk_sleeps(), screen() as shown:
        estimator.fit({"train": "file://table", "test": "file://./table/rows.csv"})
    assert shown.getvalue().count("the script ran") == 1
    both = ["more.csv", "rows.csv"]
    assert report_in("file://out/model.tar.gz")["channels"] == {"train": both, "test": both}
    assert report_in(estimator.model_data) == report_in("file://out/model.tar.gz")


def check_local_code_with_a_name_that_is_used_twice():
    local = sagemaker.LocalSession()
    local.config = {"local": {"local_code": True, "container_root": "."}}
    for rate in (1, 2):
        estimator = sklearn(
            reporter, instance_type="local", sagemaker_session=local, hyperparameters={"r": rate}
        )
        estimator.fit(job_name="my_job", wait=False)
        assert report_in(estimator.model_data)["argv"] == ["-r", str(rate)]


def check_local_mode_with_s3_data_and_a_failure():
    data = session.upload_data(write("data/rows.csv", "1,2\n"), key_prefix="rows")
    estimator = sklearn(reporter, instance_type="local", sagemaker_session=None)
    estimator.fit(data, logs=False)
    assert estimator.model_data.startswith("s3://")
    assert report_in(estimator.model_data)["channels"] == {"training": ["rows.csv"]}
    broken = sklearn(write("code/broken.py", "1 / 0"), instance_type="local", sagemaker_session=None)
    with raises(RuntimeError, "ZeroDivisionError"):
        broken.fit()


def check_local_mode_writes_both_archives_whatever_the_script_saved():
    def fit(script, folder):
        settings = {"instance_type": "local", "sagemaker_session": None, "output_path": f"file://{folder}"}
        sklearn(write(f"{folder}-code/train.py", script), **settings).fit()

    def contents(archive):
        with tarfile.open(archive) as tar:
            return {member.name: tar.extractfile(member).read() for member in tar}

    fit("print('nothing to save')", "quiet")
    assert contents("quiet/model.tar.gz") == contents("quiet/output.tar.gz") == {}
    with raises(RuntimeError):
        fit("raise SystemExit(3)", "exited")
    assert contents("exited/model.tar.gz") == {}
    assert contents("exited/output.tar.gz") == {"failure": b"ExitCode 3\n"}
    with raises(RuntimeError):
        fit("open('/opt/ml/output/failure', 'w').write('no rows'); exit(1)", "explained")
    assert contents("explained/output.tar.gz") == {"failure": b"no rows"}


def check_ctrl_c_stops_a_local_mode_job():
    def interrupt():
        raise KeyboardInterrupt

    estimator = sklearn(gated_script("never"), instance_type="local", sagemaker_session=None)
    # The SDK's own telemetry decorator swallows the KeyboardInterrupt.
    with suppress(KeyboardInterrupt), screen("waiting for the gate", interrupt):
        estimator.fit(job_name="interrupted-local")
    client = session.sagemaker_client
    client.get_waiter("training_job_completed_or_stopped").wait(TrainingJobName="interrupted-local")
    assert session.describe_training_job("interrupted-local")["TrainingJobStatus"] == "Stopped"


def check_ctrl_c_in_fit_raises_and_leaves_the_job_running():
    estimator = sklearn(gated_script("interrupted"))
    interrupt = partial(os.kill, os.getpid(), signal.SIGINT)
    with (
        raises(KeyboardInterrupt),
        screen("waiting for the gate", interrupt),
        redirect_stderr(Screen()) as said,
    ):
        estimator.fit()
    assert "goes on" in said.getvalue()
    assert estimator.latest_training_job.describe()["TrainingJobStatus"] == "InProgress"
    release("interrupted")


def check_a_misspelt_argument_is_reported_and_an_old_name_is_not():
    with redirect_stderr(Screen()) as said:
        sklearn(reporter, enviroment={"A": "1"}, train_max_run=600).fit(wait=False)
    (notice,) = (line for line in said.getvalue().splitlines() if line.startswith("trainshed: "))
    assert "the argument enviroment" in notice
    assert "Did you mean environment?" in notice


def check_a_bucket_prefix_works_in_a_new_region():
    own = sagemaker.Session(boto3.Session(region_name="eu-north-1"), default_bucket_prefix="team")
    location = boto3.client("s3").get_bucket_location(Bucket=own.default_bucket())
    assert location["LocationConstraint"] == "eu-north-1"


def check_a_local_pipelines_training_step_runs_and_prints_progress_bars():
    script = write("step/bar.py", "print('1/2\\b\\b\\b2/2\\x1b[2J')\n" + REPORTER)
    local = LocalPipelineSession()
    estimator = sklearn(script, instance_type="local", sagemaker_session=local)
    pipeline = Pipeline(
        "one", steps=[TrainingStep("train", step_args=estimator.fit())], sagemaker_session=local
    )
    pipeline.create(ROLE)
    with screen() as shown:
        (step,) = pipeline.start().list_steps()["PipelineExecutionSteps"]
    assert step["StepStatus"] == "Succeeded", step
    assert "1/2\b\b\b2/2\n" in shown.getvalue()


def check_pytorch_trains():
    script = """
        import json, os, torch

        weight = torch.zeros(1, requires_grad=True)
        for _ in range(100):
            ((weight - 3) ** 2).backward()
            with torch.no_grad():
                weight -= 0.1 * weight.grad
            weight.grad = None
        json.dump(weight.item(), open(os.environ["SM_MODEL_DIR"] + "/report.json", "w"))
    """
    estimator = PyTorch(write("code/net.py", script), framework_version="2.3", py_version="py311", **common)
    estimator.fit()
    assert abs(report_in(estimator.model_data) - 3) < 1e-3


checks.serve(globals())

"""ModelTrainer is SDK v3's trainer, and v2 has an early version of it."""

import importlib.metadata
import json
import sys
from contextlib import redirect_stderr
from pathlib import Path

import checks
from checks import REPORTER, Screen, gated_script, no_sdk_sleeps, raises, release, report_in, screen, write

if importlib.metadata.version("sagemaker").startswith("2."):
    from sagemaker.modules import Session
    from sagemaker.modules.configs import Compute, InputData, SourceCode
    from sagemaker.modules.train.model_trainer import Mode, ModelTrainer
    from sagemaker_core.main.exceptions import FailedStatusError, TimeoutExceededError

    local_settings = {"sagemaker_session": Session()}  # v2 crashes without one, also under Docker.
else:
    from sagemaker.core.training.configs import Compute, InputData, SourceCode
    from sagemaker.core.utils.exceptions import FailedStatusError, TimeoutExceededError
    from sagemaker.train.model_trainer import Mode, ModelTrainer

    local_settings = {}

IMAGE = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-scikit-learn:1.2-1-cpu-py3"
reporter = write("code/reporter.py", REPORTER)
write("data/rows.csv", "1,2\n")


def trainer(script, instance_type="ml.m5.large", **settings):
    return ModelTrainer(
        training_image=IMAGE,
        base_job_name=f"trainer-{Path(script).stem}",
        source_code=SourceCode(source_dir=str(Path(script).parent), entry_script=Path(script).name),
        compute=Compute(instance_type=instance_type, instance_count=1),
        **settings,
    )


def check_trains_with_no_role_or_bucket_and_does_not_sleep():
    model = trainer(reporter, hyperparameters={"rate": 0.5})
    with no_sdk_sleeps():
        model.train([InputData(channel_name="train", data_source="data")], logs=False)
    report = report_in(model._latest_training_job.model_artifacts.s3_model_artifacts)
    assert report["argv"] == ["--rate", "0.5"]
    assert report["channels"]["train"] == ["rows.csv"]
    assert report["python"] == sys.prefix


def check_jobs_within_one_second_get_their_own_names():
    make_name = sys.modules[ModelTrainer.__module__]._get_unique_name
    assert len({make_name("quick") for _ in range(3)}) == 3


def check_logs_are_live_and_the_time_out_works():
    model = trainer(gated_script("trainer"))
    model.train(wait=False)
    job = model._latest_training_job
    if "sagemaker_core" not in sys.modules:  # v2 misspells an argument as it raises this.
        with raises(TimeoutExceededError):
            job.wait(timeout=1, logs=True)
    with no_sdk_sleeps(), screen("waiting for the gate", lambda: release("trainer")) as shown:
        job.wait(logs=True, timeout=200)
    assert shown.getvalue().count("through the gate") == 1


def check_a_failure_reaches_the_caller():
    with raises(FailedStatusError, "AlgorithmError: KeyError"):
        trainer(write("broken/broken.py", "{}['label']")).train()


def check_local_container_mode():
    model = trainer(reporter, "local_cpu", training_mode=Mode.LOCAL_CONTAINER, **local_settings)
    model.train([InputData(channel_name="train", data_source="data")])
    report = report_in("file://compressed_artifacts/model.tar.gz")
    assert report["channels"]["train"] == ["rows.csv"]
    assert json.loads(Path("model/report.json").read_text()) == report
    assert Path("output/data/notes.txt").read_text() == "side output"


def check_local_container_mode_writes_empty_archives_on_any_instance_type():
    quiet = write("quiet/train.py", "print('nothing to save')")
    trainer(quiet, "ml.c5.xlarge", training_mode=Mode.LOCAL_CONTAINER, **local_settings).train()
    archives = {path.name for path in Path("compressed_artifacts").iterdir()}
    assert archives == {"model.tar.gz", "output.tar.gz"}


def check_what_the_sdk_drops_is_said_or_put_back():
    model = trainer(reporter, hyperparameters={"rounds": 40}, training_input_mode="FastFile")
    model.source_code = SourceCode(source_dir="code", command="python reporter.py")
    with redirect_stderr(Screen()) as said, screen() as log:
        model.train([InputData(channel_name="train", data_source="data")])
    for shown in (said, log):
        assert "do not reach the command line: rounds" in shown.getvalue()
    modes = {each.channel_name: each.input_mode for each in model._latest_training_job.input_data_config}
    assert modes == {"train": "FastFile", "code": "File", "sm_drivers": "File"}


checks.serve(globals())

"""SDK v3's HyperparameterTuner, unchanged."""

import sys
from contextlib import redirect_stderr
from unittest import mock

import checks
from checks import Screen, no_sdk_sleeps, report_in, write
from sagemaker.core.parameter import CategoricalParameter, ContinuousParameter, IntegerParameter
from sagemaker.core.resources import HyperParameterTuningJob, TrainingJob
from sagemaker.core.shapes import HyperParameterTuningInstanceConfig, MetricDefinition
from sagemaker.core.training.configs import Compute, Networking, SourceCode
from sagemaker.train.distributed import Torchrun
from sagemaker.train.model_trainer import ModelTrainer
from sagemaker.train.tuner import HyperparameterTuner

IMAGE = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-scikit-learn:1.2-1-cpu-py3"
SCRIPT = checks.REPORTER + "print(f\"loss={abs(float(json.loads(os.environ['SM_HPS'])['depth']) - 2)};\")"


def tuner(ranges, **settings):
    write("code/fit.py", SCRIPT)
    trainer = ModelTrainer(
        training_image=IMAGE,
        source_code=SourceCode(source_dir="code", entry_script="fit.py"),
        compute=Compute(instance_type="ml.m5.large", instance_count=1),
        hyperparameters={"fixed": 7},
    )
    metrics = [{"Name": "loss", "Regex": "loss=([0-9.]+);"}]
    return HyperparameterTuner(trainer, "loss", ranges, metrics, objective_type="Minimize", **settings)


def check_a_grid_with_analytics_and_notices():
    grid = tuner(
        {"depth": CategoricalParameter([1, 2, 4])}, strategy="Grid", max_parallel_jobs=2, random_seed=1
    )
    with no_sdk_sleeps(), redirect_stderr(Screen()) as said:
        grid.tune(job_name="grid")
    assert said.getvalue().count("RandomSeed is stored but has no effect") == 1
    assert sorted(grid.analytics().dataframe()["FinalObjectiveValue"]) == [0, 1, 2]
    report = report_in(TrainingJob.get(grid.best_training_job()).model_artifacts.s3_model_artifacts)
    assert (report["argv"], report["python"]) == (["--depth", "2", "--fixed", "7"], sys.prefix)
    assert HyperParameterTuningJob.get("grid").training_job_status_counters.completed == 3
    assert "grid" in [each.hyper_parameter_tuning_job_name for each in HyperParameterTuningJob.get_all()]


def check_a_bayesian_search_can_be_stopped():
    search = tuner({"depth": IntegerParameter(1, 9), "rate": ContinuousParameter(0.1, 1)}, max_jobs=500)
    search.tune(job_name="long", wait=False)
    search.stop_tuning_job()
    search.wait()
    assert search.describe().hyper_parameter_tuning_job_status == "Stopped"


def check_searches_of_one_minute_get_names_of_their_own():
    again = tuner({"depth": IntegerParameter(1, 9)}, base_tuning_job_name="again")
    with mock.patch("sagemaker.core.common_utils.sagemaker_short_timestamp", return_value="301231-1200"):
        again.tune(wait=False)
        again.tune()
    assert again.describe().hyper_parameter_tuning_job_name == "again-301231-1201"


def check_trials_get_what_the_sdk_drops():
    search = tuner({"depth": CategoricalParameter([2])}, strategy="Grid")
    trainer, search.metric_definitions = search.model_trainer, None
    write("code/.env", "TOKEN=secret")
    command = "test ! -e .env && python fit.py"
    trainer.source_code = SourceCode(source_dir="code", command=command, args=["--mode", "a b"])
    trainer.networking = Networking(enable_network_isolation=True)
    trainer.with_metric_definitions([MetricDefinition(name="loss", regex="loss=([0-9.]+);")])
    choice = {"instance_type": "ml.c5.xlarge", "instance_count": 1, "volume_size_in_gb": 5}
    search.override_resource_config([HyperParameterTuningInstanceConfig(**choice)])
    with redirect_stderr(Screen()) as said:
        search.tune(job_name="restored")
    assert said.getvalue().count("trainshed has put that back") == 5
    job = TrainingJob.get(search.best_training_job())
    assert report_in(job.model_artifacts.s3_model_artifacts)["argv"] == ["--mode", "a b"]
    assert (job.enable_network_isolation, job.resource_config.instance_type) == (True, "ml.c5.xlarge")
    assert (trainer.source_code.command, trainer.hyperparameters) == (command, {"fixed": 7})


def trials_run_under_torchrun():
    search = tuner({"depth": CategoricalParameter([2])}, strategy="Grid")
    write("code/fit.py", "import os; print(f\"loss={os.environ['WORLD_SIZE']};\")")
    search.model_trainer.training_image = "an-image-with-tensorflow-in-its-name"  # Mapped to one with torch.
    search.model_trainer.distributed = Torchrun(process_count_per_node=2)
    search.tune(job_name="ranks")
    assert list(search.analytics().dataframe()["FinalObjectiveValue"]) == [2]


checks.serve(globals())

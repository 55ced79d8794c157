"""SDK v3 trains and tunes built-in XGBoost, with no metric definitions."""

import checks
from checks import write
from sagemaker.core import image_uris
from sagemaker.core.helper.session_helper import Session
from sagemaker.core.parameter import CategoricalParameter
from sagemaker.core.resources import TrainingJob
from sagemaker.core.training.configs import Compute, InputData
from sagemaker.train.model_trainer import ModelTrainer
from sagemaker.train.tuner import HyperparameterTuner

ROWS = "".join(f"{number * number % 11},{number % 11}\n" for number in range(50))


def trainer():
    return ModelTrainer(
        training_image=image_uris.retrieve("xgboost", "us-east-1", "3.0-5"),
        compute=Compute(instance_type="ml.m5.large", instance_count=1),
        hyperparameters={"num_round": 4, "objective": "reg:squarederror"},
    )


def channels():
    uri = Session().upload_data(write("rows.csv", ROWS))
    names = ("train", "validation")
    return [InputData(channel_name=name, data_source=uri, content_type="text/csv") for name in names]


def check_a_trainer_gets_its_metrics():
    trained = trainer()
    trained.train(channels())
    job = TrainingJob.get(trained._latest_training_job.training_job_name)
    assert {each.metric_name for each in job.final_metric_data_list} == {"train:rmse", "validation:rmse"}


def check_a_tuner_finds_the_deeper_trees():
    depths = {"max_depth": CategoricalParameter([1, 5])}
    search = HyperparameterTuner(
        trainer(), "validation:mae", depths, objective_type="Minimize", strategy="Grid"
    )
    search.tune(channels())
    assert TrainingJob.get(search.best_training_job()).hyper_parameters["max_depth"] == "5"


checks.serve(globals())

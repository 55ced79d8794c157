"""SDK v2 trains and tunes built-in XGBoost, with no metric definitions."""

import checks
import numpy
import sagemaker
from checks import ROLE, raises, write
from sagemaker.estimator import Estimator
from sagemaker.exceptions import UnexpectedStatusException
from sagemaker.inputs import TrainingInput
from sagemaker.tuner import CategoricalParameter, HyperparameterTuner

session = sagemaker.Session()
ROWS = "".join(f"{number * number % 11},{number % 11}\n" for number in range(50))


def estimator(version="1.7-1"):
    image = sagemaker.image_uris.retrieve("xgboost", session.boto_region_name, version)
    return Estimator(image, ROLE, 1, "ml.m5.large", hyperparameters={"num_round": 4})


def channels(content_type="csv"):
    uri = session.upload_data(write("rows.csv", ROWS))
    return {name: TrainingInput(uri, content_type=content_type) for name in ("train", "validation")}


def tuner(trained):
    depths = {"max_depth": CategoricalParameter([1, 5])}
    return HyperparameterTuner(
        trained, "validation:mae", depths, objective_type="Minimize", strategy="Grid", max_jobs=2
    )


def check_analytics_finds_the_metrics():
    trained = estimator()
    trained.fit(channels())
    frame = trained.training_job_analytics.dataframe()
    assert set(frame["metric_name"]) == {"train:rmse", "validation:rmse"}
    assert numpy.isfinite(frame["value"]).all()


def check_a_tuner_finds_the_deeper_trees():
    search = tuner(estimator())
    search.fit(channels())
    assert search.best_estimator().hyperparameters()["max_depth"] == "5"


def check_csv_without_a_content_type_is_explained():
    with raises(UnexpectedStatusException, 'content_type="text/csv"'):
        estimator().fit(channels(None))


def check_the_closed_image_is_refused_also_in_a_tuner():
    with raises(Exception, '"1.7-1"'):
        tuner(estimator("latest")).fit(channels())


checks.serve(globals())

"""SDK v2's HyperparameterTuner, unchanged."""

import sys
from unittest import mock

import checks
from checks import ROLE, no_sdk_sleeps, raises, report_in, write
from sagemaker.exceptions import UnexpectedStatusException
from sagemaker.sklearn import SKLearn
from sagemaker.tuner import (
    CategoricalParameter,
    ContinuousParameter,
    HyperbandStrategyConfig,
    HyperparameterTuner,
    InstanceConfig,
    IntegerParameter,
    StrategyConfig,
    TuningJobCompletionCriteriaConfig,
)

SCRIPT = checks.REPORTER + "print(f\"loss={abs(float(json.loads(os.environ['SM_HPS'])['depth']) - 2)};\")"
METRICS = [{"Name": "loss", "Regex": "loss=([0-9.]+);"}]
RANGES = {
    "depth": IntegerParameter(1, 4),
    "rate": ContinuousParameter(1e-4, 0.1, "Logarithmic"),
    "kind": CategoricalParameter(["a b", "c"]),
}


def estimator():
    script = write("code/fit.py", SCRIPT)
    return SKLearn(script, "1.2-1", role=ROLE, instance_type="ml.m5.large", hyperparameters={"fixed": 7})


def tuner(name, ranges=RANGES, **settings):
    settings = {"objective_type": "Minimize", "max_jobs": 2, "max_parallel_jobs": 2, **settings}
    return HyperparameterTuner(estimator(), "loss", ranges, METRICS, base_tuning_job_name=name, **settings)


def check_fit_analytics_best_estimator_attach_and_warm_start():
    criteria = TuningJobCompletionCriteriaConfig(max_number_of_training_jobs_not_improving=20)
    first = tuner(
        "first", max_jobs=7, random_seed=3, early_stopping_type="Auto", completion_criteria_config=criteria
    )
    with no_sdk_sleeps():
        first.fit()
    table = first.analytics().dataframe()
    assert len(table) == 7
    assert list(table["FinalObjectiveValue"]) == list(abs(table["depth"] - 2))
    best = first.best_estimator()
    report = report_in(best.model_data)
    arguments = dict(zip(report["argv"][::2], report["argv"][1::2], strict=True))
    assert abs(int(arguments["--depth"]) - 2) == table["FinalObjectiveValue"].min()
    assert (arguments["--fixed"], arguments["--kind"] in ("a b", "c")) == ("7", True)
    assert (type(best), report["python"]) == (SKLearn, sys.prefix)

    attached = HyperparameterTuner.attach(first.latest_tuning_job.name)
    assert (attached.best_training_job(), attached.max_jobs) == (first.best_training_job(), 7)
    assert attached.analytics().tuning_ranges.keys() == RANGES.keys()
    assert type(attached.estimator) is SKLearn

    second = first.identical_dataset_and_algorithm_tuner()
    second.metric_definitions, second.max_jobs = METRICS, 1
    second.fit(job_name="second")
    overall = second.describe()["OverallBestTrainingJob"]["FinalHyperParameterTuningJobObjectiveMetric"]
    assert overall["Value"] <= table["FinalObjectiveValue"].min()


def check_searches_of_one_minute_get_names_of_their_own():
    names = []
    with mock.patch("sagemaker.utils.sagemaker_short_timestamp", return_value="301231-2359"):
        for _ in range(2):
            again = tuner("again", max_jobs=1)
            again.fit()
            names.append(again.latest_tuning_job.name)
    assert names == ["again-301231-2359", "again-310101-0000"]
    assert HyperparameterTuner.attach(names[1]).base_tuning_job_name == "again"


def check_hyperband_on_a_choice_of_instances():
    config = StrategyConfig(HyperbandStrategyConfig(max_resource=9, min_resource=1))
    band = tuner("band", strategy="Hyperband", strategy_config=config)
    band.override_resource_config([InstanceConfig(1, "ml.c5.xlarge", 10)])
    band.fit()
    assert band.best_estimator().instance_type == "ml.c5.xlarge"


def check_several_estimators():
    both = HyperparameterTuner.create(
        {"near": estimator(), "exact": estimator()},
        {"near": "loss", "exact": "loss"},
        {"near": {"depth": CategoricalParameter([1])}, "exact": {"depth": CategoricalParameter([2])}},
        {"near": METRICS, "exact": METRICS},
        objective_type="Minimize",
        max_jobs=2,
    )
    both.fit({}, include_cls_metadata={}, job_name="both")
    assert both.describe()["BestTrainingJob"]["TrainingJobDefinitionName"] == "exact"
    assert sorted(both.analytics().dataframe()["TrainingJobDefinitionName"]) == ["exact", "near"]
    assert HyperparameterTuner.attach("both").estimator_dict.keys() == {"near", "exact"}


def check_a_search_with_no_result_raises():
    with raises(UnexpectedStatusException, "KeyError"):
        tuner("broken", {"rate": RANGES["rate"]}, strategy="Random").fit()


def check_the_estimators_metrics_serve_a_tuner_that_has_none():
    search = tuner("borrowed", max_jobs=1, max_parallel_jobs=1)
    search.estimator.metric_definitions = [{"Name": "loss", "Regex": "loss=(.*?)"}]
    search.metric_definitions = None
    with raises(UnexpectedStatusException, "its regex matches and its group is empty"):
        search.fit()


checks.serve(globals())

"""What a CreateHyperParameterTuningJob request may say."""

import asyncio
import json
import subprocess
import sys

import pytest

from support.tuning import listed, span, tuning_request
from trainshed.model.resources import OWNER, Submitter
from trainshed.model.tuning.ranges import Scaling
from trainshed.model.tuning.records import TuningTrial
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.tuning.create import parse_tuning_request
from trainshed.protocol.sagemaker.tuning.trial_request import trial_request
from trainshed.service.metrics.defined import MetricExtractor

X = span("x", 0.0, 1.0)


def parse(request, options=None, owner=True):
    header = options and json.dumps(options)
    return parse_tuning_request(
        json.dumps(request).encode(),
        options_header=header,
        region="us-east-1",
        submitter=OWNER if owner else Submitter("guest", "guest"),
    )


def search(ranges=X, strategy="Random", **keywords):
    return tuning_request(ranges, strategy, 4, **keywords)


def first_trial(asked, **values):
    trial = TuningTrial(name="trial", number=1, hyperparameters=values, created_at=0)
    return trial_request(asked.spec, asked.request, trial, {})


def steps(**limits):
    return {"HyperbandStrategyConfig": limits}


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (search() | {"HyperParameterTuningJobName": "n" * 33}, "length less than or equal to 32"),
        (search(strategy="Genetic"), "enum value set"),
        (search({}), "no hyperparameter to tune"),
        (search(span("x", 2.0, 1.0)), "Swap its ends"),
        (search(span("x", 0.0, "nan")), "MaxValue of 'x' is 'nan'"),
        (search(span("x", 1, 2.5)), "whole number"),
        (search(span("x", 0.0, 1.0, "Logarithmic")), "values above 0"),
        (search(span("x", 0.5, 1.0, "ReverseLogarithmic")), "not including, 1"),
        (search(X | listed(x=[1])), "has 2 ranges"),
        (search(static={"x": "1"}), "both static and tuned"),
        (search(listed(x=["a\0"])), "NUL"),
        (tuning_request(X, "Random"), "MaxNumberOfTrainingJobs is required"),
        (search(strategy="Grid"), "only categorical"),
        (search(listed(x=[1, 2, 3]), "Grid"), "has 3 points"),
        (search(strategy="Hyperband"), "Set MaxResource"),
        (search(strategy="Hyperband", StrategyConfig=steps(MinResource=5, MaxResource=5)), "must be less"),
        (search(strategy="Hyperband", TrainingJobEarlyStoppingType="Auto"), "to Off"),
        (
            search(HyperParameterTuningJobObjective={"Type": "Minimize", "MetricName": "f1"}),
            "'f1' is not defined",
        ),
        (search(TuningJobCompletionCriteria={"TargetObjectiveMetricValue": "low"}), "converted to float"),
        (search({"AutoParameters": [{"Name": "lr", "ValueHint": "0.1"}]}), "need Autotune"),
        (search(definition={"ResourceConfig": None}), "exactly one of ResourceConfig"),
        (search() | {"TrainingJobDefinition": None}, "exactly one of TrainingJobDefinition"),
        (search(definition={"EnableManagedSpotTraining": True}), "MaxWaitTimeInSeconds"),
        (search(static={f"h{n}": "1" for n in range(98)}), "less than or equal to 100"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(request_, message):
    with pytest.raises(InvalidRequest, match=message):
        parse(request_)


def test_what_has_no_effect_gets_a_notice():
    vpc = {"Subnets": ["subnet-1"], "SecurityGroupIds": ["sg-1"]}
    request = tuning_request(
        listed(x=[1]), definition={"VpcConfig": vpc}, RandomSeed=1, StrategyConfig=steps(), Novelty=1
    )
    notices = parse(request).notices
    assert len(notices) == 4
    assert all(word in " ".join(notices) for word in ("VpcConfig", "RandomSeed", "StrategyConfig", "Novelty"))
    assert parse(search(RandomSeed=1)).notices == ()


@pytest.mark.parametrize(
    ("low", "high", "scaling"),
    [(1e-4, 0.1, Scaling.LOG), (1, 100, Scaling.LOG), (0.1, 0.9, Scaling.LINEAR), (0, 1000, Scaling.LINEAR)],
)
def test_auto_scaling_is_logarithmic_over_two_orders_of_magnitude(low, high, scaling):
    assert parse(search(span("x", low, high))).spec.definitions[0].ranges[0].scaling is scaling


def test_hyperband_reads_its_limit_from_the_epochs():
    assert parse(search(strategy="Hyperband", static={"num_epochs": '"27"'})).spec.max_steps == 27


def test_a_trial_gets_the_first_of_the_instance_choices():
    choices = [
        {"InstanceType": name, "InstanceCount": 1, "VolumeSizeInGB": 5}
        for name in ("ml.c5.xlarge", "ml.m5.large")
    ]
    resources = {"AllocationStrategy": "Prioritized", "InstanceConfigs": choices}
    asked = parse(
        search(definition={"ResourceConfig": None, "HyperParameterTuningResourceConfig": resources})
    )
    assert first_trial(asked).request["ResourceConfig"] == choices[0]


@pytest.mark.parametrize(
    ("options", "warm"), [({}, True), ({"strict": True}, False), ({"strict": True, "warm": True}, True)]
)
def test_trials_are_warm_unless_strict(options, warm):
    assert first_trial(parse(search(), options)).spec.options.warm is warm


def test_trials_have_no_more_rights_than_the_caller():
    with pytest.raises(InvalidRequest, match="owner's key"):
        parse(search(definition={"OutputDataConfig": {"S3OutputPath": "file:///results"}}), owner=False)
    asked = parse(search(listed(sagemaker_submit_directory=["s3://bucket/code", "/code"])), owner=False)
    with pytest.raises(InvalidRequest, match="owner's key"):
        first_trial(asked, sagemaker_submit_directory="/code")


def search_on(repository, metric, **static):
    image = f"683313688378.dkr.ecr.us-east-1.amazonaws.com/{repository}"
    algorithm = {"TrainingImage": image, "TrainingInputMode": "File"}
    return search(
        definition={"AlgorithmSpecification": algorithm, "StaticHyperParameters": static},
        HyperParameterTuningJobObjective={"Type": "Minimize", "MetricName": metric},
    )


def test_an_xgboost_script_is_tuned_on_the_images_own_metrics():
    asked = parse(search_on("sagemaker-xgboost:1.7-1", "validation:rmse", sagemaker_program='"fit.py"'))
    output = b"[3]\ttrain-rmse:1.5\tvalidation-rmsle:9\tvalidation-rmse:2.5e-1\n"
    points = asyncio.run(MetricExtractor(first_trial(asked).spec.metric_rules).extract(0, output))
    assert [(point.name, point.value) for point in points] == [("validation:rmse", 0.25)]


def test_a_built_in_algorithm_is_refused_as_such():
    with pytest.raises(InvalidRequest, match=r"does not serve the built-in algorithm .*IsolationForest"):
        parse(search_on("randomcutforest:1", "test:f1"))


def test_the_service_starts_without_loading_optuna():
    probe = "import sys, trainshed.service.core, trainshed.service.operations.tuning; sys.exit('optuna' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0

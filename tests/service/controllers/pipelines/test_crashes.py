"""An execution survives kills of the service, and no step runs twice or is skipped."""

import random
import time
from collections import Counter

import pytest

from support import hosting
from support.models import OWN_IMAGE_MAPPING, own_container
from support.pipelines import CACHED, Pipeline, callback, condition, get, shell, step
from support.shed import unique


def everything(client, operation, **filters):
    """Return the items of all pages of a listing."""
    result = client.get_paginator(operation).paginate(**filters).build_full_result()
    (items,) = result.values()
    return items


def one_round(number, container, name):
    """Return a chain of one step of each kind that makes something. It follows the round before."""
    earlier = [f"deploy{number - 1}"] if number else []
    package = {"ModelPackageGroupName": name, "InferenceSpecification": {"Containers": [container]}}
    variants = [hosting.variant(get(f"Steps.model{number}.ModelName"))]
    endpoint = {"EndpointName": name, "EndpointConfigName": get(f"Steps.config{number}.EndpointConfigName")}
    model = step(f"model{number}", "Model", {"PrimaryContainer": container})
    return [
        shell(f"job{number}", after=earlier, **CACHED),
        condition(f"gate{number}", then=[model], after=[f"job{number}"]),
        step(f"keep{number}", "RegisterModel", package, after=[f"model{number}"]),
        step(f"config{number}", "EndpointConfig", {"ProductionVariants": variants}, after=[f"keep{number}"]),
        step(f"deploy{number}", "Endpoint", endpoint),
    ]


def kill_until_it_ends(shed, execution, most_kills):
    """Kill the service a moment after each time that a step has moved on, and return the number of kills."""
    dice = random.Random(0)
    kills = 0
    while kills < most_kills and execution.describe()["PipelineExecutionStatus"] == "Executing":
        seen = execution.describe()["LastModifiedTime"]
        while (now := execution.describe())["LastModifiedTime"] == seen and now[
            "PipelineExecutionStatus"
        ] == "Executing":
            time.sleep(0.002)
        time.sleep(dice.uniform(0, 0.01))
        shed.kill_service()
        kills += 1
    return kills


@pytest.mark.full
def test_each_step_makes_one_thing(new_shed):
    rounds = 4
    shed = new_shed(OWN_IMAGE_MAPPING)
    name, container = unique(), own_container(shed)
    steps = [each for number in range(rounds) for each in one_round(number, container, name)]
    execution = Pipeline(shed, *steps).start()
    assert kill_until_it_ends(shed, execution, most_kills=15) >= rounds
    listed = execution.wait().steps()
    assert Counter(each["AttemptCount"] for each in listed.values()) == {1: 6 * rounds}

    client = shed.client("sagemaker")
    assert len(everything(client, "list_processing_jobs")) == rounds
    assert len(everything(client, "list_models")) == rounds
    assert len(everything(client, "list_endpoint_configs")) == rounds
    assert len(everything(client, "list_model_packages", ModelPackageGroupName=name)) == rounds
    assert [execution.made_by(f"keep{n}") for n in range(rounds)] == [
        f"{name}/{n + 1}" for n in range(rounds)
    ]
    assert client.describe_endpoint(EndpointName=name)["EndpointConfigName"] == execution.made_by(
        f"config{rounds - 1}"
    )


def test_a_kill_among_steps_that_are_being_started(new_shed):
    """With this many at once, some are recorded and not yet made, and some are made and not yet known to be."""
    shed = new_shed()
    count, group = 40, unique()
    container = own_container(shed)
    package = {"ModelPackageGroupName": group, "InferenceSpecification": {"Containers": [container]}}
    models = [step(f"m{n}", "Model", {"PrimaryContainer": container}, after=["go"]) for n in range(count)]
    packages = [step(f"p{n}", "RegisterModel", package, after=[f"m{n}"]) for n in range(count)]
    execution = Pipeline(shed, callback("go"), callback("waits"), *models, *packages).start()
    token = execution.metadata("waits")["CallbackToken"]
    execution.answer("go")
    kill_until_it_ends(shed, execution, 1)
    client = shed.client("sagemaker")
    client.send_pipeline_execution_step_success(CallbackToken=token)
    execution.wait()
    assert len(everything(client, "list_models")) == count
    assert len(everything(client, "list_model_packages", ModelPackageGroupName=group)) == count

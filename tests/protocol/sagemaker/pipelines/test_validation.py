"""Mistakes in a definition are refused with their step and the nearest valid name."""

import json
import random
from contextlib import suppress

import pytest

from support.pipelines import (
    CACHED,
    callback,
    compare,
    condition,
    definition,
    fail,
    get,
    join,
    output_of,
    parameter,
    shell,
    step,
    training,
)
from support.shed import resources
from trainshed.model.pipelines.values import PipelineError
from trainshed.protocol.sagemaker.pipelines.validation import validate_definition

PARAMETERS = [
    parameter("Count", "Integer", 1),
    parameter("Size", "String", "big"),
    parameter("On", "Boolean", True),
]
REPORT = {"PropertyFileName": "report", "OutputName": "out", "FilePath": "r.json"}
EARLIER = [
    shell("prepare", PropertyFiles=[REPORT], **CACHED),
    training("train"),
    callback("ask", {"count": "Integer"}),
]


def reading(value):
    return fail("last", join(value))


def sized(**fields):
    return training("last", arguments={"ResourceConfig": resources(**fields)})


def from_file(name):
    return {"Std:JsonGet": {"PropertyFile": get(f"Steps.prepare.PropertyFiles.{name}"), "Path": "a"}}


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (fail("last", after=["trian"]), "no step 'trian'. Did you mean 'train'?"),
        (reading(get("Steps.prepar.ExitMessage")), "Did you mean 'prepare'?"),
        (reading(get("Parameters.count")), "Did you mean 'Count'?"),
        (reading(get("Parameter.Count")), "Did you mean 'Parameters'?"),
        (reading(get("Execution.PipelineExecutionID")), "Did you mean 'PipelineExecutionId'?"),
        (reading(get("Steps.train.ModelArtifacts.S3ModelArtifact")), "Did you mean 'S3ModelArtifacts'?"),
        (reading(output_of("prepare", "outs")), "no output 'outs'. Did you mean 'out'?"),
        (reading(get("Steps.ask.OutputParameters['cuont']")), "Did you mean 'count'?"),
        (reading(from_file("reprot")), "Did you mean 'report'?"),
        (shell("last", PropertyFiles=[REPORT | {"OutputName": "ot"}]), "Did you mean 'out'?"),
        (sized(InstanceType="ml.m5.lrage"), "Did you mean 'ml.m5.large'?"),
        (sized(InstanceCount="two"), "ResourceConfig.InstanceCount: 'two' is not a number"),
        (sized(InstanceCount=-1), "greater than or equal to"),
        (
            sized(InstanceCount=get("Parameters.Size")),
            "integer is needed, and Parameters.Size has the type string",
        ),
        (sized(InstanceCount=get("Parameters.On")), "has the type boolean"),
        (shell("last", inputs={"in": get("Steps.train.ModelArtifacts")}), "has the type structure"),
        (training("last", arguments={"OutputDataConfig": {"S3Path": "s3://b"}}), "S3OutputPath is missing"),
        (condition("last", compare(1, "GreaterThen", 2)), "Did you mean 'GreaterThan'?"),
        (condition("last", compare(get("Parameters.Count"), "LessThan", "few")), "'few' is no number"),
        (shell("last", CacheConfig={"Enabled": True, "ExpireAfter": "soon"}), "not a duration"),
        (
            shell("last", RetryPolicies=[{"ExceptionType": ["Step.THROTLING"]}]),
            "Did you mean 'Step.THROTTLING'?",
        ),
        (step("last", "ClarifyCheck", {}), "does not serve steps of type 'ClarifyCheck'"),
    ],
)
def test_a_mistake_is_named(last, words):
    with pytest.raises(PipelineError) as refusal:
        validate_definition(definition(*EARLIER, last, parameters=PARAMETERS))
    assert str(refusal.value).startswith("Step 'last': ")
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (definition(callback("a", after=["b"]), shell("b", after=["a"])), "cycle: (a -> b -> a|b -> a -> b)"),
        (definition(condition("a", then=[callback("a")])), "Two steps are named 'a'"),
        (definition(fail("a"), callback("b", after=["a"])), "is a Fail step"),
        (definition(parameters=[parameter("N", "Integer", 1.5)]), "not a whole number"),
        ("[" * 101 + "1" + "]" * 101, "nested more than 100 deep"),
        ("{", "not valid JSON"),
    ],
    ids=range(6),
)
def test_an_unsound_structure_is_refused(text, words):
    with pytest.raises(PipelineError, match=words):
        validate_definition(text)


def test_what_only_looks_odd_is_accepted():
    loose = {
        "ResourceConfig": resources(
            InstanceCount="2", VolumeSizeInGB=from_file("report"), VolumeKmsKeyId=None
        ),
        "HyperParameters": {
            "epochs": 3,
            "on": get("Parameters.On"),
            "m": get("Steps.train.HyperParameters['x']"),
        },
        "CheckpointConfig": None,
        "AFieldOfNextYear": 1,
    }
    policy = {"ExceptionType": "Step.THROTTLING", "BackoffRate": None}
    last = training("Train again (v1.2)", arguments=loose, RetryPolicies=[policy], DisplayName=None)
    after = reading(get("Steps.Train again (v1.2).FinalMetricDataList['a:b'].Value"))
    checked = validate_definition(definition(*EARLIER, last, after, parameters=PARAMETERS, MlflowConfig=None))
    assert checked.graph.depends_on["last"] == ("Train again (v1.2)",)


def places_in(value):
    """Yield each list or dictionary in a value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def test_a_damaged_definition_raises_nothing_but_a_refusal():
    gate = condition(
        "gate", compare(from_file("report"), "LessThan", 1), then=[reading(output_of("prepare"))]
    )
    text = definition(*EARLIER, gate, parameters=PARAMETERS, PipelineExperimentConfig={"TrialName": "t"})
    odd = [
        None,
        "",
        1e308,
        -1,
        True,
        [],
        [[]],
        {},
        {"a": 1},
        {"Get": 1},
        {"Std:Join": 1},
        get("Parameters.On"),
    ]
    dice = random.Random(0)
    for _ in range(600):
        document = json.loads(text)
        holder, key = dice.choice(list(places_in(document)))
        holder[key] = dice.choice(odd)
        with suppress(PipelineError):
            validate_definition(json.dumps(document))

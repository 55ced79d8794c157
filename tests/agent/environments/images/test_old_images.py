"""Old XGBoost and TensorFlow, in environments built from the real index. Needs Python 3.7, or its download."""

import json
import os

import pytest

from support.shed import BUCKET, channel, unique
from trainshed.model.plans.variables import passed_variables

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800), pytest.mark.xdist_group("old images")]
TENSORFLOWS = ["tensorflow-training:1.15.5-cpu-py37", "tensorflow-training:2.3.1-cpu-py37"]


def answer_in(shed, image, script, **fields):
    """Run the script, and return the value of its variable `answer`."""
    name = shed.run(
        f"{script}\nimport json\nprint('answer', json.dumps(answer))",
        options={"environment": passed_variables(os.environ)},
        AlgorithmSpecification={"TrainingImage": image, "TrainingInputMode": "File"},
        **fields,
    )
    (line,) = (line for line in shed.printed(name) if line.startswith("answer "))
    return json.loads(line.removeprefix("answer "))


@pytest.mark.parametrize("image", ["sagemaker-xgboost:0.90-2-cpu-py3", "sagemaker-xgboost:1.2-1"])
def test_xgboost_resumes_from_its_checkpoints(shed, image):
    script = """
import numpy, xgboost
from sagemaker_xgboost_container import checkpointing, distributed

data = xgboost.DMatrix(numpy.arange(20.0)[:, None], label=numpy.arange(20.0))
answer = []
for rounds in (7, 9):
    booster = checkpointing.train({"params": {}, "dtrain": data, "num_boost_round": rounds}, "saved")
    answer += [len(booster.get_dump()), checkpointing.load_checkpoint("saved")[1]]
"""
    assert answer_in(shed, image, script) == [7, 7, 9, 9]


@pytest.mark.parametrize("image", TENSORFLOWS)
def test_tensorflow_writes_to_the_services_s3(shed, image):
    key = unique()
    script = f"""
import os, tensorflow as tf

assert "127.0.0.1" in os.environ["S3_ENDPOINT"]  # Before the first call, so that a fault calls nobody.
with tf.io.gfile.GFile("s3://{BUCKET}/{key}", "w") as file:
    file.write("weights")
answer = tf.io.gfile.GFile("s3://{BUCKET}/{key}").read()
"""
    assert answer_in(shed, image, script) == "weights"
    assert shed.client("s3").get_object(Bucket=BUCKET, Key=key)["Body"].read() == b"weights"


@pytest.mark.parametrize("image", TENSORFLOWS)
def test_a_pipe_mode_dataset_gives_each_epochs_records(shed, image):
    prefix = unique()
    shed.put(f"{prefix}/1", "a\nbb\n")
    text = shed.put(f"{prefix}/2", "ccc\n").rpartition("/")[0]
    # "abc", as tf.io.TFRecordWriter writes it.
    record = shed.put(unique(), bytes.fromhex("0300000000000000b099490e6162636e57f121"))
    script = """
import tensorflow as tf
from sagemaker_tensorflow import PipeModeDataset

tf.compat.v1.enable_eager_execution()
datasets = [
    PipeModeDataset("lines", record_format="TextLine").repeat(2),
    PipeModeDataset("lines", record_format="TextLine"),
    PipeModeDataset("wrapped"),
    PipeModeDataset("records", record_format="TFRecord"),
]
answer = [[record.numpy().decode() for record in dataset] for dataset in datasets]
"""
    channels = [
        channel("lines", text, InputMode="Pipe"),
        channel("wrapped", text, InputMode="Pipe", RecordWrapperType="RecordIO"),
        channel("records", record, InputMode="Pipe"),
    ]

    answer = answer_in(shed, image, script, InputDataConfig=channels)

    assert answer == [["a", "bb", "ccc"] * 2, ["a", "bb", "ccc"], ["a\nbb\n", "ccc\n"], ["abc"]]

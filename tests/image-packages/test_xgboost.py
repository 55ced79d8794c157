"""Our stand-in for sagemaker_xgboost_container, with real XGBoost in real jobs.

The real package is not on PyPI. To check the expected values against it too, set XGBOOST_CONTAINER_SOURCE to
the `src` folder of a copy of github.com/aws/sagemaker-xgboost-container.
"""

import json
import os

import pytest

from support.components import python_of
from support.shed import channel, resources, unique

pytestmark = pytest.mark.full
REAL_SOURCE = os.environ.get("XGBOOST_CONTAINER_SOURCE")
OPENING = """
import collections.abc, json, os, sys
collections.Mapping = collections.abc.Mapping  # The real sagemaker_containers is older than this Python.
import numpy, pandas, xgboost
from sagemaker_containers import entry_point
from sagemaker_xgboost_container import checkpointing, data_utils, distributed, encoder
assert ("image-packages" in data_utils.__file__) == (os.environ["PACKAGE"] == "ours")

def rows(matrix):
    return sorted(zip(matrix.get_label().tolist(), matrix.get_data().toarray().tolist()))

def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return next(kind.__name__ for kind in type(error).__mro__ if kind.__name__.endswith("Error"))
"""


@pytest.fixture(params=["ours", "real"] if REAL_SOURCE else ["ours"])
def run(request, shed):
    """Runs a script, and returns the JSON that each host printed last."""
    variables, python = {"PACKAGE": request.param}, python_of("xgboost")
    if request.param == "real":
        variables["PYTHONPATH"], python = REAL_SOURCE, python_of("containers")

    def run(script, files=None, hosts=1, **fields):
        fields |= {"Environment": variables, "ResourceConfig": resources(InstanceCount=hosts)}
        name = shed.run(OPENING + script, files, {"interpreter": python}, **fields)
        printed = [shed.printed(name, f"algo-{number + 1}") for number in range(hosts)]
        answers = [[line for line in lines if line.startswith("answer ")] for lines in printed]
        return [json.loads(lines[-1].removeprefix("answer ")) if lines else None for lines in answers]

    return run


def test_data_is_loaded_from_files_and_folders(run):
    files = {
        "csv/a.csv": "1,2.5,3\n0,4,5\n",
        "csv/deeper/b.csv": "1,6,7\n",
        "semicolons.csv": "1;2.5;3\r\n0;4;5\r\n",
        "libsvm/a": "1 0:2.5 1:3\n0 1:5\n",
        "weighted.csv": "1,0.5,3\n",
    }
    script = """
os.mkdir("parquet"); os.mkdir("empty")
pandas.DataFrame({"y": [1, 0], "a": [2.5, 4]}).to_parquet("parquet/part")
def load(path, *arguments):
    return data_utils.get_dmatrix(os.path.abspath(path), *arguments)
kinds = [None, "text/CSV; label_size=1", "text/csv;label_size=2", "text/x-libsvm", "application/x-parquet", "x"]
print("answer", json.dumps({
    "csv": rows(load("csv", "csv")),
    "semicolons": rows(load("semicolons.csv", "csv")),
    "libsvm": rows(load("libsvm", "libsvm")),
    "parquet": rows(load("parquet", "parquet")),
    "weights": load("weighted.csv", "csv", 1).get_weight().tolist(),
    "faults": [outcome(load, "empty", "libsvm"), outcome(load, "csv", "parquet")],
    "kinds": [outcome(data_utils.get_content_type, kind) for kind in kinds],
    "sizes": [data_utils.get_size(path) for path in ("csv", "weighted.csv", "absent")],
    "request": encoder.decode(b"1.5,,3\\n4,5,6", "text/csv; charset=utf-8").get_data().toarray().tolist(),
    "sparse": encoder.libsvm_to_dmatrix(b"0 0:1 2:3").get_data().toarray().tolist(),
    "unknown": outcome(encoder.decode, b"", "text/html"),
}))
"""
    (answer,) = run(script, files)
    assert answer == {
        "csv": [[0, [4, 5]], [1, [2.5, 3]], [1, [6, 7]]],
        "semicolons": [[0, [4, 5]], [1, [2.5, 3]]],
        "libsvm": [[0, [0, 5]], [1, [2.5, 3]]],
        "parquet": [[0, [4]], [1, [2.5]]],
        "weights": [0.5],
        "faults": ["UserError", "UserError"],
        "kinds": ["libsvm", "csv", "UserError", "libsvm", "parquet", "UserError"],
        "sizes": [20, 8, 0],
        "request": [[1.5, 0, 3], [4, 5, 6]],
        "sparse": [[1, 0, 3]],
        "unknown": "UnsupportedFormatError",
    }


def test_training_resumes_from_its_checkpoints(run):
    script = """
data = xgboost.DMatrix(numpy.arange(20.0)[:, None], label=numpy.arange(20.0))
answer = []
for rounds in (7, 9):
    booster = checkpointing.train({"params": {}, "dtrain": data, "num_boost_round": rounds}, "saved")
    answer += [len(booster.get_dump()), checkpointing.load_checkpoint("saved")]
print("answer", json.dumps([*answer, sorted(os.listdir("saved"))]))
"""
    ((*states, kept),) = run(script)
    assert states == [7, ["saved/xgboost-checkpoint.6", 7], 9, ["saved/xgboost-checkpoint.8", 9]]
    assert kept == [f"xgboost-checkpoint.{number}" for number in range(2, 9)]


TOGETHER = """
def train(data, is_master):
    booster = xgboost.train({"eta": 1, "lambda": 0, "base_score": 0, "tree_method": "hist"}, data, 3)
    predicted = booster.predict(xgboost.DMatrix(numpy.array([[1.0], [2.0]])))
    print("answer", json.dumps([is_master, data.num_row(), predicted.round().tolist()]))

folder, host = os.environ["SM_CHANNEL_TRAIN"], os.environ["SM_CURRENT_HOST"]
data = None if host == os.environ.get("SM_HP_IDLE") else data_utils.get_dmatrix(folder, "csv")
entry_point._wait_hostname_resolution()
hosts = json.loads(os.environ["SM_HOSTS"])
distributed.rabit_run(train, {"data": data}, data is not None, hosts, host, update_rabit_args=True)
"""


def shards(shed, *contents):
    prefix = unique()
    for number, content in enumerate(contents):
        uri = shed.put(f"{prefix}/{number}", content)
    return [channel("train", uri.rpartition("/")[0], source={"S3DataDistributionType": "ShardedByS3Key"})]


def test_two_hosts_train_one_model_on_the_data_of_both(shed, run):
    """Neither host has seen both answers."""
    data = shards(shed, "10,1\n" * 4, "20,2\n" * 5)
    assert run(TOGETHER, hosts=2, InputDataConfig=data) == [[True, 4, [10, 20]], [False, 5, [10, 20]]]


def test_a_host_without_data_leaves_the_training_to_the_others(shed, run):
    data = shards(shed, "99,1\n", "10,1\n" * 4, "20,2\n" * 5)
    answers = run(TOGETHER, hosts=3, InputDataConfig=data, HyperParameters={"idle": "algo-1"})
    assert answers == [None, [True, 4, [10, 20]], [False, 5, [10, 20]]]

"""Measures how soon an endpoint answers, and how fast, beside a bare process and other model servers."""

import argparse
import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import http_load
import serving_peers
from common import judge, output_of, report, temporary_shed, timed
from peers import SDK_PYTHON
from serving_peers import PYTHON

from support import hosting
from support.model_server import ModelServer
from support.shed import NO_ENGINE, ROLE, archive, unique
from support.waiting import wait_until

WORKERS = 2
CLIENTS = 16
PYTORCH_IMAGE = "pytorch-inference:2.6-cpu-py312"
BODY = b"[[5.1, 3.5, 1.4, 0.2]]"
ANSWER = b"[0]"
HOOKS = """
import json, os

def input_fn(body, content_type):
    return to_rows(json.loads(body))

def output_fn(prediction, accept):
    return json.dumps(prediction.tolist()), "application/json"
"""
SKLEARN_HANDLER = f"""{HOOKS}
import joblib, numpy

to_rows = numpy.array

def model_fn(folder):
    return joblib.load(os.path.join(folder, "weights"))

def predict_fn(rows, model):
    return model.predict(rows)

if __name__ == "__main__":
    from sklearn import datasets, linear_model
    joblib.dump(linear_model.LogisticRegression(max_iter=1000).fit(*datasets.load_iris(return_X_y=True)), "weights")
"""
PYTORCH_HANDLER = f"""{HOOKS}
import torch

to_rows = torch.tensor

def model_fn(folder):
    model = torch.nn.Linear(4, 3, bias=False)
    model.load_state_dict(torch.load(os.path.join(folder, "weights")))
    return model

def predict_fn(rows, model):
    return model(rows).argmax(1)

if __name__ == "__main__":
    torch.save({{"weight": torch.eye(3, 4)}}, "weights")
"""
BARE = f"""
import sys
sys.path.insert(0, "code")
from inference import *
print(output_fn(predict_fn(input_fn({BODY!r}, ""), model_fn(".")), "")[0], flush=True)
"""
SDK_DEPLOYS = """
import json, sys, time
from sagemaker.sklearn import SKLearnModel

delays = []
for _ in range(int(sys.argv[2]) + 1):
    model = SKLearnModel(sys.argv[1], "role", "inference.py", "1.4-2", source_dir="sklearn/model/code")
    predictor = model.deploy(1, "ml.m5.large")
    returned_at = time.time()
    described = model.sagemaker_session.sagemaker_client.describe_endpoint(EndpointName=predictor.endpoint_name)
    # The endpoint's last change is the one to InService.
    delays.append(returned_at - described["LastModifiedTime"].timestamp())
    predictor.delete_endpoint()
print(json.dumps(delays[1:]))
"""


class Model:
    """A trained model with its handler: in a local folder, and as an archive in the service."""

    def __init__(self, shed, name, handler, python, image):
        self.shed, self.python, self.image = shed, python, image
        self.folder = Path(name, "model").resolve()
        (self.folder / "code").mkdir(parents=True)
        (self.folder / "code/inference.py").write_text(handler)
        output_of(python, "code/inference.py", cwd=self.folder)
        files = {"weights": (self.folder / "weights").read_bytes(), "code/inference.py": handler}
        self.uri = shed.put(f"{name}.tar.gz", archive(files))
        config = f'serverless_idle_s = 1\n[[images]]\npattern = "*"\ninterpreter = "{python}"\n'
        (shed.home / "config.toml").write_text(NO_ENGINE + config)
        shed.cli("shutdown", check=True)
        shed.start()

    def deploy(self, **fields):
        """Return the name of a new endpoint that is in service."""
        name = unique("model")
        container = {"Image": self.image, "ModelDataUrl": self.uri, "Environment": server_variables()}
        self.shed.client("sagemaker").create_model(
            ModelName=name, ExecutionRoleArn=ROLE, PrimaryContainer=container
        )
        return hosting.deploy(self.shed, hosting.variant(name, **fields))

    def ask(self, endpoint):
        path = f"/endpoints/{endpoint}/invocations"
        assert (
            self.shed.connection.request("sagemaker", "POST", path, body=BODY, headers=http_load.JSON)
            == ANSWER
        )

    def first_answer_s(self):
        """Return the time from CreateModel to the first answer."""
        started = time.perf_counter()
        endpoint = self.deploy()
        self.ask(endpoint)
        elapsed_s = time.perf_counter() - started
        self.shed.client("sagemaker").delete_endpoint(EndpointName=endpoint)
        return elapsed_s

    def bare_answer_s(self):
        """Return the time until a new process has printed its answer. Its exit is not counted."""
        started = time.perf_counter()
        variables = {**os.environ, "OMP_NUM_THREADS": "1"}
        with subprocess.Popen(
            [self.python, "-c", BARE], cwd=self.folder, env=variables, stdout=subprocess.PIPE
        ) as bare:
            assert bare.stdout.readline().strip() == ANSWER
            return time.perf_counter() - started


def server_variables():
    return {
        "SAGEMAKER_PROGRAM": "inference.py",
        "SAGEMAKER_MODEL_SERVER_WORKERS": str(WORKERS),
        "OMP_NUM_THREADS": "1",
    }


def sklearn_model(shed):
    return Model(shed, "sklearn", SKLEARN_HANDLER, PYTHON, hosting.IMAGE)


def first_answer(shed, quick=False):
    """From CreateModel to the first answer of a scikit-learn model, whose environment is ready."""
    model, runs = sklearn_model(shed), 2 if quick else 9
    bare_ms = report("A bare process that imports, loads and predicts", timed(model.bare_answer_s, runs))
    ours_ms = report("CreateModel to the first answer", timed(model.first_answer_s, runs))
    judge("Times the bare process", ours_ms / bare_ms, under=1.3)


def sdk_deploy(shed, quick=False):
    """The unmodified SDK v2's deploy()."""
    model, runs = sklearn_model(shed), 2 if quick else 9
    printed = shed.cli("run", SDK_PYTHON, "-c", SDK_DEPLOYS, model.uri, runs, check=True).stdout
    delays = json.loads(printed.splitlines()[-1].rpartition("!")[2])
    judge("Its delay, ms", report("From InService to the return of deploy()", delays), under=300)


def one_client(shed, quick=False):
    """One small request at a time, in turns to the endpoint and to the same server by itself."""
    model = sklearn_model(shed)
    through_service = http_load.signed_target(shed, model.deploy(), BODY)
    directly = http_load.plain_target(str(model.folder.parent / "socket"), "/invocations", BODY)
    medians = {through_service: [], directly: []}
    with ModelServer(str(PYTHON), "scikit-learn", model.folder.parent, **server_variables()) as server:
        server.wait_until_ready()
        for _ in range(1 + (3 if quick else 9)):
            for target, values in medians.items():
                measured = http_load.measure(target, ANSWER, clients=1, seconds=0.5 if quick else 2)
                values.append(measured.percentile_s(50) * 1e6)
    direct_us = report("The hooks' server, called directly", medians[directly][1:], "µs")
    ours_us = report("InvokeEndpoint, signed", medians[through_service][1:], "µs")
    judge("The service adds, ms", (ours_us - direct_us) / 1000, under=1)


def many_clients(shed, quick=False):
    """16 clients and 2 workers, with the same hooks and model. Only trainshed checks a signature."""
    model = sklearn_model(shed)
    endpoint = model.deploy()
    our_rate, our_p99_ms = _throughput("trainshed", http_load.signed_target(shed, endpoint, BODY), quick)
    shed.client("sagemaker").delete_endpoint(EndpointName=endpoint)
    peers = {"LitServe": serving_peers.litserve, "mosec": serving_peers.mosec}
    if serving_peers.NGINX.exists():
        peers = {"nginx, gunicorn and Flask": serving_peers.aws_stack, **peers}
    else:
        print("  AWS's stack is left out: it needs micromamba for nginx.")
    for name, start in peers.items():
        with start(model.folder, WORKERS) as port:
            rate, p99_ms = _throughput(name, http_load.plain_target(port, "/invocations", BODY), quick)
        if name != "mosec":  # It is reported, and is no target.
            judge("trainshed's rate, times that", our_rate / rate, at_least=1)
            judge("trainshed's p99, times that", our_p99_ms / p99_ms, under=1)


def _throughput(name, target, quick):
    """Print and return the requests a second and the p99 in ms, once the server is up and warm."""

    def answers():
        with suppress(OSError, EOFError):
            return http_load.measure(target, ANSWER, clients=CLIENTS, seconds=1 if quick else 3)

    wait_until(answers)
    rounds = [
        http_load.measure(target, ANSWER, clients=CLIENTS, seconds=1 if quick else 4)
        for _ in range(3 if quick else 5)
    ]
    rate = report(f"{name}: requests", [each.per_second for each in rounds], "a second")
    return rate, report(f"{name}: p99", [each.percentile_s(99) for each in rounds])


def waking(shed, quick=False):
    """A request to a serverless PyTorch endpoint that is asleep."""
    model, runs = Model(shed, "pytorch", PYTORCH_HANDLER, SDK_PYTHON, PYTORCH_IMAGE), 2 if quick else 7
    cold_ms = report("A cold start: CreateModel to the first answer", timed(model.first_answer_s, runs))
    endpoint = model.deploy(ServerlessConfig={"MemorySizeInMB": 2048, "MaxConcurrency": 1})

    def wake_s():
        wait_until(lambda: not hosting.replica_jobs(shed, endpoint))
        return timed(lambda: model.ask(endpoint), 1, warm_up=0, pause_s=0.5)[0]

    woken_ms = report("Waking", timed(wake_s, runs))
    judge("Times faster than a cold start", cold_ms / woken_ms, at_least=5)


PARTS = {part.__name__: part for part in (first_answer, sdk_deploy, one_client, many_clients, waking)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="few and short runs")
    arguments = parser.parse_args()
    for name in arguments.parts or PARTS:
        print(f"{name}: {PARTS[name].__doc__}", flush=True)
        with temporary_shed() as shed:
            PARTS[name](shed, arguments.quick)


if __name__ == "__main__":
    main()

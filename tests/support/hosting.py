"""Deploys small models through boto3, and calls them."""

import json
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from botocore.config import Config

from support.boto import boto_client
from support.shed import ROLE, archive, unique
from support.waiting import wait_until

IMAGE = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-scikit-learn:1.4-2-cpu-py3"
# For the end of a config.
SERVING_IMAGE = f'[[images]]\npattern = "*scikit-learn*"\ninterpreter = "{sys.executable}"\n'

# It answers with its model's label, after doing what the request's JSON says.
HANDLER = """
import json, os, time, uuid

def model_fn(folder):
    label = open(os.path.join(folder, "label")).read()
    if label == "broken" or os.path.exists(os.path.expanduser("~/.cache/break-" + label)):
        raise ValueError("the weights are for another model")
    return {"label": label, "load": os.environ.setdefault("LOAD", uuid.uuid4().hex)}

def transform_fn(model, body, content_type, accept):
    if content_type != "application/json":
        return body, content_type
    request = json.loads(body)
    if "say" in request:
        print(request["say"], flush=True)
    time.sleep(request.get("sleep", 0))
    if "fail" in request:
        raise KeyError(request["fail"])
    return json.dumps({**model, "accept": accept, "before": request.get("label")}), "application/json"
"""
VARIABLES = {
    "SAGEMAKER_PROGRAM": "inference.py",
    "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code",
    "SAGEMAKER_MODEL_SERVER_WORKERS": "1",
    "PYTHONPATH": str(Path(__file__).with_name("empty_sklearn")),
}
INSTANCE = {"InstanceType": "ml.m5.large", "InitialInstanceCount": 1}


def model_archive(label, handler=HANDLER):
    return archive({"label": label, "code/inference.py": handler})


def container(shed, label, handler=HANDLER, **fields):
    return {
        "Image": IMAGE,
        "ModelDataUrl": shed.put(f"models/{unique()}.tar.gz", model_archive(label, handler)),
        **fields,
        "Environment": VARIABLES,
    }


def create_model(shed, label="one", **fields):
    name = unique("model")
    if "Containers" not in fields:
        fields = {"PrimaryContainer": container(shed, label, **fields)}
    shed.client("sagemaker").create_model(ModelName=name, ExecutionRoleArn=ROLE, **fields)
    return name


def variant(model, name="AllTraffic", **fields):
    instance = {} if "ServerlessConfig" in fields else INSTANCE
    return {"VariantName": name, "ModelName": model, **instance, **fields}


def create_config(shed, *variants, **fields):
    name = unique("config")
    shed.client("sagemaker").create_endpoint_config(
        EndpointConfigName=name, ProductionVariants=list(variants), **fields
    )
    return name


def settled(shed, name):
    """Return Describe, with the notices under `Trainshed`, once the endpoint is in service or has failed."""

    def described():
        answer = shed.connection.call_api("GET", "/_trainshed/endpoint", {"name": name, "wait_s": 5})
        return answer if answer["EndpointStatus"] in ("InService", "Failed") else None

    return wait_until(described)


def create_endpoint(shed, *variants, **fields):
    name = unique("endpoint")
    config = create_config(shed, *variants, **fields)
    shed.client("sagemaker").create_endpoint(EndpointName=name, EndpointConfigName=config)
    return name


def deploy(shed, *variants, **fields):
    """Return the name of a new endpoint that is in service."""
    name = create_endpoint(shed, *(variants or [variant(create_model(shed))]), **fields)
    described = settled(shed, name)
    assert described["EndpointStatus"] == "InService", described["FailureReason"]
    return name


def update(shed, name, *variants, **fields):
    config = create_config(shed, *variants)
    shed.client("sagemaker").update_endpoint(EndpointName=name, EndpointConfigName=config, **fields)
    return settled(shed, name)


def runtime(shed):
    """Return a client that never tries a second time, so that it hides no failure."""
    if "runtime" not in shed._clients:
        key = (shed.connection.access_key_id, shed.connection.secret)
        config = Config(proxies={}, retries={"total_max_attempts": 1}, max_pool_connections=50)
        shed._clients["runtime"] = boto_client(
            "sagemaker-runtime", *key, endpoint_url=shed.endpoint, config=config
        )
    return shed._clients["runtime"]


def ask(shed, name, request=None, **fields):
    answer = runtime(shed).invoke_endpoint(
        EndpointName=name, Body=json.dumps(request or {}), ContentType="application/json", **fields
    )
    return json.load(answer["Body"])


def replica_jobs(shed, name):
    """Return the names of the endpoint's running replicas."""
    return [job["name"] for job in shed.status()["running"] if job["name"].startswith(name)]


def log_of(shed, name):
    events = shed.client("logs").filter_log_events(logGroupName=f"/aws/sagemaker/Endpoints/{name}")["events"]
    return "\n".join(event["message"] for event in events)


@contextmanager
def under_load(shed, name, clients=3):
    """Send requests all through the block. Yield the list of their answers, with an exception for each failure."""
    outcomes = []
    is_over = threading.Event()
    runtime(shed)

    def send():
        while not is_over.is_set():
            try:
                outcomes.append(ask(shed, name, {"sleep": 0.02}))
            except Exception as error:
                outcomes.append(error)
                time.sleep(0.02)

    threads = [threading.Thread(target=send) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        wait_until(lambda: outcomes)
        yield outcomes
    finally:
        is_over.set()
        for thread in threads:
            thread.join()

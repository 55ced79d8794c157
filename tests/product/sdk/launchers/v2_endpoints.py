"""SDK v2 deploys, updates and calls endpoints, on the service and in local mode."""

import tarfile

import boto3
import checks
import sagemaker
from checks import ROLE, no_sdk_sleeps, raises, write
from sagemaker.async_inference import AsyncInferenceConfig
from sagemaker.deserializers import JSONDeserializer
from sagemaker.exceptions import AsyncInferenceModelError, UnexpectedStatusException
from sagemaker.serializers import JSONSerializer
from sagemaker.sklearn import SKLearnModel

HANDLER = """
import json, os

def model_fn(folder):
    return int(os.environ["FACTOR"])

def transform_fn(factor, body, content_type, accept):
    return json.dumps(json.loads(body) * factor + 0.0), "application/json"
"""
JSON = {"serializer": JSONSerializer(), "deserializer": JSONDeserializer()}
session = sagemaker.Session()


def model(factor, local=False):
    with tarfile.open("model.tar.gz", "w:gz") as tar:
        tar.add(write("weights", "none"))
    data = "file://model.tar.gz" if local else session.upload_data("model.tar.gz")
    script = write("handler.py", HANDLER)
    return SKLearnModel(data, ROLE, script, framework_version="1.2-1", env={"FACTOR": factor})


def check_deploy_and_a_failed_update_end_at_once():
    with no_sdk_sleeps():
        predictor = model("2").deploy(1, "ml.m5.large", **JSON)
        broken = model("two")
        broken.sagemaker_session = session
        broken.create(instance_type="ml.m5.large")
        with raises(UnexpectedStatusException, "invalid literal for int()"):
            predictor.update_endpoint(1, "ml.m5.large", model_name=broken.name)
        with raises(UnexpectedStatusException, "handler.py"):
            broken.deploy(1, "ml.m5.large")
    assert predictor.predict(21) == 42
    predictor.delete_endpoint()


def check_an_asynchronous_predictor_gets_its_answer_at_once():
    folder = f"s3://{session.default_bucket()}/async"
    config = AsyncInferenceConfig(f"{folder}/answers", failure_path=f"{folder}/failures")
    with no_sdk_sleeps():
        predictor = model("3").deploy(1, "ml.m5.large", async_inference_config=config, **JSON)
        assert predictor.predict(5) == 15
        predictor.deserializer = sagemaker.deserializers.BytesDeserializer()
        predictor.predictor.deserializer = predictor.deserializer
        with raises(AsyncInferenceModelError):
            predictor.predict("text")
    predictor.delete_endpoint()


def check_local_mode():
    def running():
        return boto3.client("sagemaker").list_endpoints(NameContains="mine")["Endpoints"]

    predictor = model("4", local=True).deploy(1, "local", endpoint_name="mine", **JSON)
    assert predictor.predict(2) == 8
    assert len(running()) == 1
    predictor.delete_endpoint()
    assert running() == []
    with raises(RuntimeError, "invalid literal for int()"):
        model("four", local=True).deploy(1, "local")


checks.serve(globals())

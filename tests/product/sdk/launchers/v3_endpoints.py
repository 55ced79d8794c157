"""SDK v3's ModelBuilder deploys to the service, and in its mode LOCAL_CONTAINER."""

import json
import tarfile

import checks
from checks import ROLE, no_sdk_sleeps, raises, write
from sagemaker.core import image_uris
from sagemaker.core.exceptions import UnexpectedStatusException
from sagemaker.core.helper.session_helper import Session
from sagemaker.core.training.configs import SourceCode
from sagemaker.serve import ModelBuilder
from sagemaker.serve.builder.schema_builder import SchemaBuilder
from sagemaker.serve.mode.function_pointers import Mode
from sagemaker.serve.spec.inference_spec import InferenceSpec
from sagemaker.serve.utils.types import ModelServer

HANDLER = """
import json, os

def model_fn(folder):
    return int(os.environ["FACTOR"])

def transform_fn(factor, body, content_type, accept):
    return json.dumps(json.loads(body) * factor), "application/json"
"""
IMAGE = image_uris.retrieve("sklearn", "us-east-1", version="1.2-1")


def deploy(name, factor):
    with tarfile.open("model.tar.gz", "w:gz") as tar:
        tar.add(write("weights", "none"))
    write("code/handler.py", HANDLER)
    builder = ModelBuilder(
        image_uri=IMAGE,
        s3_model_data_url=Session().upload_data("model.tar.gz"),
        source_code=SourceCode(source_dir="code", entry_script="handler.py"),
        env_vars={"FACTOR": factor},
        role_arn=ROLE,
        instance_type="ml.m5.large",
    )
    builder.build(model_name=name)
    return builder.deploy(endpoint_name=name, initial_instance_count=1, instance_type="ml.m5.large")


def check_deploy_its_failure_and_deletion_end_at_once():
    with no_sdk_sleeps():
        endpoint = deploy("good", "2")
        assert json.loads(endpoint.invoke("21", content_type="application/json").body.read()) == 42
        endpoint.delete()
        endpoint.wait_for_delete()
        with raises(UnexpectedStatusException, "invalid literal for int()"):
            deploy("bad", "two")


class Doubler(InferenceSpec):
    def load(self, model_dir):
        return 2

    def invoke(self, input_object, model):
        return {"number": input_object["number"] * model}


def check_local_container():
    builder = ModelBuilder(
        inference_spec=Doubler(),
        schema_builder=SchemaBuilder({"number": 1}, {"number": 2}),
        mode=Mode.LOCAL_CONTAINER,
        model_server=ModelServer.TORCHSERVE,
        image_uri=IMAGE,
        role_arn=ROLE,
        dependencies={"auto": False},
    )
    builder.build(model_name="doubler")
    endpoint = builder.deploy_local(endpoint_name="doubler")
    assert json.load(endpoint.invoke({"number": 4}).body) == {"number": 8}
    endpoint.delete()


checks.serve(globals())

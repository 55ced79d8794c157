"""SDK v3 registers a model, approves it, and deploys from its package."""

import checks
from checks import ROLE, write
from sagemaker.core.helper.session_helper import Session
from sagemaker.core.resources import Endpoint, EndpointConfig, Model, ModelPackage, ModelPackageGroup
from sagemaker.core.shapes import ContainerDefinition, ProductionVariant
from sagemaker.core.training.configs import SourceCode
from sagemaker.serve import ModelBuilder
from scoring import IMAGE, SCRIPT, model_archive, shown_package

INSTANCE = {"instance_type": "ml.m5.large", "initial_instance_count": 1}


def register(group):
    """Return the package's ARN, and the address of the archive to which the SDK added the handler."""
    write("code/handler.py", SCRIPT)
    archive = Session().upload_data(model_archive(), key_prefix=group)
    code = SourceCode(source_dir="code", entry_script="handler.py")
    builder = ModelBuilder(image_uri=IMAGE, s3_model_data_url=archive, source_code=code, role_arn=ROLE)
    builder.build()
    arn = builder.register(
        model_package_group_name=group, content_types=["text/csv"], response_types=["text/csv"]
    )
    return arn, archive


def answer_of(endpoint):
    answer = endpoint.invoke("21", content_type="text/csv").body.read()
    endpoint.delete()
    return answer


def check_resources_approve_and_deploy_a_package():
    arn, archive = register("doubling")
    assert shown_package(arn)["origin"][0]["repacked_from"]["uri"] == archive
    assert ModelPackageGroup.get("doubling").model_package_group_status == "Completed"
    package = ModelPackage.get(arn)
    package.update(model_approval_status="Approved", approval_description="Fine")
    assert package.model_approval_status == "Approved"
    assert [each.model_package_arn for each in ModelPackage.get_all(model_package_group_name="doubling")] == [
        arn
    ]

    Model.create(
        "doubling", containers=[ContainerDefinition(model_package_name=arn)], execution_role_arn=ROLE
    )
    EndpointConfig.create(
        "doubling", [ProductionVariant(variant_name="all", model_name="doubling", **INSTANCE)]
    )
    endpoint = Endpoint.create("doubling", "doubling")
    endpoint.wait_for_status("InService")
    assert answer_of(endpoint) == b"42"


def check_a_builder_deploys_the_container_of_a_package():
    """`ModelBuilder(model=package)` is only for models that were fine-tuned from AWS's hub."""
    arn, _ = register("built")
    (container,) = ModelPackage.get(arn).inference_specification.containers
    builder = ModelBuilder(
        image_uri=container.image,
        s3_model_data_url=container.model_data_url,
        # The SDK drops the container's Environment when it reads the description.
        env_vars={"SAGEMAKER_PROGRAM": "handler.py", "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code"},
        role_arn=ROLE,
    )
    builder.build()
    assert answer_of(builder.deploy(endpoint_name="built", **INSTANCE)) == b"42"


checks.serve(globals())

"""SDK v3 runs transform jobs, also in local mode."""

import checks
from checks import ROLE, no_sdk_sleeps, screen, write
from sagemaker.core.helper.session_helper import Session
from sagemaker.core.local.local_session import LocalSession
from sagemaker.core.resources import Model
from sagemaker.core.s3 import S3Downloader
from sagemaker.core.shapes import ContainerDefinition
from sagemaker.core.transformer import Transformer
from scoring import AS_LINES, IMAGE, LINES, model_archive

VARIABLES = {"SAGEMAKER_PROGRAM": "score.py", "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code"}


def check_a_transformer_prints_its_log_and_can_be_attached():
    session = Session()
    container = ContainerDefinition(
        image=IMAGE, model_data_url=session.upload_data(model_archive()), environment=VARIABLES
    )
    Model.create(model_name="doubling", primary_container=container, execution_role_arn=ROLE)
    transformer = Transformer("doubling", 1, "ml.m5.large", **AS_LINES)
    with no_sdk_sleeps(), screen() as printed:
        transformer.transform(session.upload_data(write("rows.csv", "1\n2\n")), **LINES)
    assert "loading the factor" in printed.getvalue()
    attached = Transformer.attach(transformer.latest_transform_job.transform_job_name)
    assert S3Downloader.read_file(f"{attached.output_path}/rows.csv.out") == "2\n4\n"
    transformer.delete_model()


def check_local_mode_adds_the_jobs_name_to_an_s3_path():
    session = LocalSession()
    container = {"Image": IMAGE, "ModelDataUrl": f"file://{model_archive()}", "Environment": VARIABLES}
    session.sagemaker_client.create_model(ModelName="local_model", PrimaryContainer=container)
    output = f"s3://{Session().default_bucket()}/scored"
    transformer = Transformer(
        "local_model", 1, "local", output_path=output, sagemaker_session=session, **AS_LINES
    )
    transformer.transform(f"file://{write('local.csv', '5')}", job_name="on-this-machine", **LINES)
    assert S3Downloader.read_file(f"{output}/on-this-machine/local.csv.out") == "10\n"


checks.serve(globals())

"""Processes, trains, deploys and predicts through SDK v3. It saves the answer and the time of each stage."""

import json
import sys
import time

from sagemaker.core import image_uris
from sagemaker.core.helper.session_helper import Session
from sagemaker.core.processing import ScriptProcessor
from sagemaker.core.shapes import ProcessingInput, ProcessingOutput, ProcessingS3Input, ProcessingS3Output
from sagemaker.core.training.configs import Compute, InputData, SourceCode
from sagemaker.serve import ModelBuilder
from sagemaker.train import ModelTrainer

ROLE = "arn:aws:iam::123456789012:role/bench"
ROOT = "/opt/ml/processing"
MACHINE = {"instance_type": "ml.m5.large", "instance_count": 1}

marks = [time.perf_counter()]
image = image_uris.retrieve("sklearn", "us-east-1", version="1.2-1")
session = Session()
prepared = f"s3://{session.default_bucket()}/prepared"

raw = ProcessingS3Input(s3_uri="input", local_path=f"{ROOT}/input", s3_data_type="S3Prefix")
train = ProcessingS3Output(s3_uri=prepared, local_path=f"{ROOT}/train", s3_upload_mode="EndOfJob")
ScriptProcessor(role=ROLE, image_uri=image, command=["python3"], sagemaker_session=session, **MACHINE).run(
    code="code/prepare.py",
    inputs=[ProcessingInput(input_name="raw", s3_input=raw)],
    outputs=[ProcessingOutput(output_name="train", s3_output=train)],
    arguments=[ROOT],
)
marks.append(time.perf_counter())

trainer = ModelTrainer(
    role=ROLE,
    training_image=image,
    source_code=SourceCode(source_dir="code", entry_script="train.py"),
    compute=Compute(**MACHINE),
    sagemaker_session=session,
)
trainer.train(input_data_config=[InputData(channel_name="train", data_source=prepared)])
marks.append(time.perf_counter())

builder = ModelBuilder(
    role_arn=ROLE,
    image_uri=image,
    s3_model_data_url=trainer._latest_training_job.model_artifacts.s3_model_artifacts,
    source_code=SourceCode(source_dir="code", entry_script="inference.py"),
    instance_type=MACHINE["instance_type"],
    sagemaker_session=session,
)
builder.build()
endpoint = builder.deploy(endpoint_name=f"loop-{time.time_ns()}")
answer = endpoint.invoke(sys.argv[1], content_type="application/json", accept="application/json").body.read()
marks.append(time.perf_counter())

endpoint.delete()
with open("outcome.json", "w") as file:
    json.dump({"answer": json.loads(answer), "marks": marks}, file)

"""Processes, trains, deploys and predicts through SDK v2. It saves the answer and the time of each stage.

The arguments are the request and, for the SDK's local mode, the image and the endpoint's port.
"""

import json
import os
import sys
import time

import sagemaker
from sagemaker import image_uris
from sagemaker.local import LocalSession
from sagemaker.predictor import Predictor
from sagemaker.processing import ProcessingInput, ProcessingOutput, ScriptProcessor
from sagemaker.sklearn import SKLearn, SKLearnModel

ROLE = "arn:aws:iam::123456789012:role/bench"
ROOT = "/opt/ml/processing"

request, *local_mode = sys.argv[1:]
marks = [time.perf_counter()]
if local_mode:
    image, port = local_mode
    # The SDK asks AWS's own STS for the account's number, whatever the variables say.
    sagemaker.session.sts_regional_endpoint = lambda region: os.environ["AWS_ENDPOINT_URL"]
    session = LocalSession()
    session.config = {"local": {"local_code": True, "serving_port": int(port)}}
    instance_type = "local"
else:
    image = image_uris.retrieve("sklearn", "us-east-1", "1.2-1")
    session = sagemaker.Session()
    instance_type = "ml.m5.large"
prepared = f"s3://{session.default_bucket()}/prepared"
common = {"role": ROLE, "image_uri": image, "sagemaker_session": session}

processor = ScriptProcessor(command=["python3"], instance_type=instance_type, instance_count=1, **common)
processor.run(
    "code/prepare.py",
    inputs=[ProcessingInput("input", f"{ROOT}/input")],
    outputs=[ProcessingOutput(f"{ROOT}/train", prepared)],
    arguments=[ROOT],
)
marks.append(time.perf_counter())

estimator = SKLearn("train.py", source_dir="code", instance_type=instance_type, **common)
estimator.fit({"train": prepared})
marks.append(time.perf_counter())

model = SKLearnModel(
    estimator.model_data, entry_point="inference.py", source_dir="code", predictor_cls=Predictor, **common
)
predictor = model.deploy(1, instance_type)
answer = predictor.predict(request, {"ContentType": "application/json", "Accept": "application/json"})
marks.append(time.perf_counter())

predictor.delete_endpoint()
with open("outcome.json", "w") as file:
    json.dump({"answer": json.loads(answer), "marks": marks}, file)

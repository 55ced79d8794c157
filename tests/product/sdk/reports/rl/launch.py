"""An RLEstimator in an image of its own. Takes that image, and the address for the job's S3 calls."""

import sys

import sagemaker
from sagemaker.rl import RLEstimator

session = sagemaker.Session()
RLEstimator(
    entry_point="train.py",
    source_dir="src",
    image_uri=sys.argv[1],
    role=sagemaker.get_execution_role(session),
    instance_type="local",
    instance_count=1,
    hyperparameters={"s3_bucket": session.default_bucket(), "s3_prefix": "racer"},
    environment={"AWS_ENDPOINT_URL_S3": sys.argv[2]},
).fit(job_name="racer")

"""Uploads its own checkpoints with boto3. They are large enough to go in parts."""

import hashlib
import json
import os
from pathlib import Path

import boto3

encoded = json.loads(Path("/opt/ml/input/config/hyperparameters.json").read_text())
bucket, prefix = json.loads(encoded["s3_bucket"]), json.loads(encoded["s3_prefix"])
for step in range(2):
    weights = os.urandom(9 << 20)
    Path("/tmp/checkpoint").write_bytes(weights)
    boto3.client("s3").upload_file("/tmp/checkpoint", bucket, f"{prefix}/{step}.ckpt")
    print(f"saved {step} {hashlib.sha256(weights).hexdigest()}", flush=True)

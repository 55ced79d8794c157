"""A PyTorch job with many hyperparameters. `output_size` is too small for its five classes."""

import sagemaker
from sagemaker.pytorch import PyTorch

session = sagemaker.Session()
rows = "\n".join(f"{n % 5},{n % 5 / 5},{n % 7 / 7}" for n in range(200))
bucket = session.default_bucket()
session.upload_string_as_file_body(rows, bucket, "shapes/rows.csv")

PyTorch(
    entry_point="train.py",
    source_dir="src",
    framework_version="1.4.0",
    py_version="py3",
    role=sagemaker.get_execution_role(session),
    instance_type="ml.p3.2xlarge",
    instance_count=1,
    hyperparameters={
        "activation": "ReLU",
        "batch_size": 50,
        "dropout": 0.1,
        "epochs": 2,
        "freeze_features": False,
        "hidden_size": 16,
        "learning_rate": 0.0002,
        "optimizer": "Adam",
        "output_size": 4,
        "seed": 7,
        "weight_decay": 1e-05,
    },
).fit({"train": f"s3://{bucket}/shapes/"})

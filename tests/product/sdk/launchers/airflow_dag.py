"""An ordinary Airflow DAG of SageMaker tasks, which airflow_operators.py runs. Its model triples numbers."""

import io
import json
import tarfile

import boto3
from airflow.providers.amazon.aws.operators import sagemaker as operators
from airflow.sdk import DAG, chain

ROLE = "arn:aws:iam::123456789012:role/SageMakerRole"
IMAGE = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-scikit-learn:1.2-1-cpu-py3"
BUCKET = "airflow"
CODE = f"s3://{BUCKET}/code/source.tar.gz"
SCRIPT = b"""
import glob

def model_fn(folder):
    return int(open(f"{folder}/factor").read())

def transform_fn(factor, body, content_type, accept):
    return "\\n".join(str(factor * int(line)) for line in body.split()), "text/csv"

if __name__ == "__main__":
    (rows,) = glob.glob("/opt/ml/input/data/train/*.csv")
    print("training")
    open("/opt/ml/model/factor", "w").write(str(sum(map(int, open(rows)))))
"""
# Airflow's configs may give numbers as text, since they are templates.
MACHINE = {"InstanceType": "ml.m5.large", "InstanceCount": "1"}
QUICKLY = {"check_interval": 1}
FOLDER = "/opt/ml/processing"


def upload_inputs():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("train.py")
        member.size = len(SCRIPT)
        archive.addfile(member, io.BytesIO(SCRIPT))
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket=BUCKET)
    s3.put_object(Bucket=BUCKET, Key="code/source.tar.gz", Body=packed.getvalue())
    s3.put_object(Bucket=BUCKET, Key="raw/rows.csv", Body=b"1\n2\n")


def data_source(uri):
    return {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": uri}}


def training_config(name, data):
    return {
        "TrainingJobName": name,
        "RoleArn": ROLE,
        "AlgorithmSpecification": {"TrainingImage": IMAGE, "TrainingInputMode": "File"},
        "HyperParameters": {"sagemaker_program": "train.py", "sagemaker_submit_directory": json.dumps(CODE)},
        "InputDataConfig": [{"ChannelName": "train", "DataSource": data_source(data)}],
        "OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/models"},
        "ResourceConfig": {**MACHINE, "VolumeSizeInGB": "30"},
        "StoppingCondition": {"MaxRuntimeInSeconds": "600"},
    }


def container(model_url):
    variables = {"SAGEMAKER_PROGRAM": "train.py", "SAGEMAKER_SUBMIT_DIRECTORY": CODE}
    return {"Image": IMAGE, "ModelDataUrl": model_url, "Environment": variables}


MODEL_URL = "{{ ti.xcom_pull('train')['Training']['ModelArtifacts']['S3ModelArtifacts'] }}"
RUN = "{{ ti.xcom_pull('train')['Training']['TrainingJobName'] }}"
PROCESSING = {
    "ProcessingJobName": "dag-process",
    "RoleArn": ROLE,
    "AppSpecification": {
        "ImageUri": IMAGE,
        "ContainerEntrypoint": ["cp", f"{FOLDER}/raw/rows.csv", f"{FOLDER}/clean"],
    },
    "ProcessingResources": {"ClusterConfig": {**MACHINE, "VolumeSizeInGB": "30"}},
    "ProcessingInputs": [
        {
            "InputName": "raw",
            "S3Input": {
                "S3Uri": f"s3://{BUCKET}/raw/",
                "LocalPath": f"{FOLDER}/raw",
                "S3DataType": "S3Prefix",
            },
        }
    ],
    "ProcessingOutputConfig": {
        "Outputs": [
            {
                "OutputName": "clean",
                "S3Output": {
                    "S3Uri": f"s3://{BUCKET}/clean/",
                    "LocalPath": f"{FOLDER}/clean",
                    "S3UploadMode": "EndOfJob",
                },
            }
        ]
    },
}
TRANSFORM = {
    "Model": {"ModelName": "dag-batch", "ExecutionRoleArn": ROLE, "PrimaryContainer": container(MODEL_URL)},
    "Transform": {
        "TransformJobName": "dag-transform",
        "ModelName": "dag-batch",
        "TransformInput": {
            "DataSource": data_source(f"s3://{BUCKET}/clean/"),
            "ContentType": "text/csv",
            "SplitType": "Line",
        },
        "TransformOutput": {"S3OutputPath": f"s3://{BUCKET}/scored/", "AssembleWith": "Line"},
        "TransformResources": MACHINE,
    },
}
ENDPOINT = {
    "Model": {"ModelName": RUN, "ExecutionRoleArn": ROLE, "PrimaryContainer": container(MODEL_URL)},
    "EndpointConfig": {
        "EndpointConfigName": RUN,
        "ProductionVariants": [
            {
                "VariantName": "all",
                "ModelName": RUN,
                "InstanceType": "ml.m5.large",
                "InitialInstanceCount": "1",
            }
        ],
    },
    "Endpoint": {"EndpointName": "tripling", "EndpointConfigName": RUN},
}

with DAG("tripling"):
    chain(
        operators.SageMakerProcessingOperator(task_id="process", config=PROCESSING, **QUICKLY),
        operators.SageMakerTrainingOperator(
            task_id="train", config=training_config("dag-train", f"s3://{BUCKET}/clean/"), **QUICKLY
        ),
        operators.SageMakerRegisterModelVersionOperator(
            task_id="register", image_uri=IMAGE, model_url=MODEL_URL, package_group_name="tripling"
        ),
        operators.SageMakerTransformOperator(task_id="transform", config=TRANSFORM, **QUICKLY),
        operators.SageMakerEndpointOperator(task_id="deploy", config=ENDPOINT, **QUICKLY),
    )

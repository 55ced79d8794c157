"""Processing jobs through boto3, for a `Shed`."""

import textwrap

from support.shed import BUCKET, ROLE, unique

ROOT = "/opt/ml/processing"


def s3_input(name, uri, path=None, **fields):
    source = {"S3Uri": uri, "LocalPath": f"{ROOT}/{path or name}", "S3DataType": "S3Prefix", **fields}
    return {"InputName": name, "S3Input": source}


def s3_output(name, uri, path=None, mode="EndOfJob"):
    target = {"S3Uri": uri, "LocalPath": f"{ROOT}/{path or name}", "S3UploadMode": mode}
    return {"OutputName": name, "S3Output": target}


def new_prefix():
    """Return a new folder in the default bucket, as the start of a key and as a URI."""
    prefix = f"{unique()}/"
    return prefix, f"s3://{BUCKET}/{prefix}"


def request(name="job", *, inputs=(), outputs=(), hosts=1, **fields):
    cluster = {"InstanceType": "ml.m5.large", "InstanceCount": hosts, "VolumeSizeInGB": 30}
    return {
        "ProcessingJobName": name,
        "RoleArn": ROLE,
        "AppSpecification": {"ImageUri": "trainshed", "ContainerEntrypoint": ["true"]},
        "ProcessingResources": {"ClusterConfig": cluster},
        "ProcessingInputs": list(inputs),
        "ProcessingOutputConfig": {"Outputs": list(outputs)},
        **fields,
    }


def submit(shed, script, *, name=None, program="sh", image="trainshed", inputs=(), **fields):
    """Start a job that runs a script, as a ScriptProcessor's does. A shell script starts in ROOT."""
    name = name or unique()
    text = textwrap.dedent(script)
    if program == "sh":
        text = f"set -e; cd {ROOT}\n{text}"
    code = s3_input("code", shed.put(f"sources/{unique()}/script", text), "input/code")
    application = {"ImageUri": image, "ContainerEntrypoint": [program, f"{ROOT}/input/code/script"]}
    created = request(name, inputs=[*inputs, code], AppSpecification=application, **fields)
    shed.client("sagemaker").create_processing_job(**created)
    return name


def wait(shed, name):
    """Return the job's description once it has ended."""
    shed.wait(shed.show(f"processing%2F{name}")["Trainshed"]["id"])
    return shed.client("sagemaker").describe_processing_job(ProcessingJobName=name)


def run(shed, script, status="Completed", **fields):
    """Return the name of a job that has ended with this status."""
    name = submit(shed, script, **fields)
    job = wait(shed, name)
    assert job["ProcessingJobStatus"] == status, f"{job.get('FailureReason')}\n{shed.log(name)}"
    return name


def objects(shed, prefix):
    """Return the texts below a prefix of the default bucket, by their names there."""
    return {name: shed.get(prefix + name).decode() for name in shed.keys(prefix)}


def texts(folder):
    """Return the texts below a local folder, by their names there."""
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}

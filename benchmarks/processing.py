"""An empty processing job beside an empty training job, and how soon the SDKs' `run()` returns."""

import json
from pathlib import Path

from common import judge, report, temporary_shed, timed

from support.components import python_of
from support.processing import ROOT, request, s3_input
from support.shed import BUCKET, ROLE, archive, resources, unique

ROUNDS = 6
NOISE = 1.05  # Two series of the same job differ by about this much.
# Prints, for each job, the seconds from its end to the return of `run()`.
SDK_RUNS = f"""
import json, time, boto3
from importlib.metadata import version

if version("sagemaker").startswith("2."):
    from sagemaker.processing import ScriptProcessor
else:
    from sagemaker.core.processing import ScriptProcessor

sagemaker, delays = boto3.client("sagemaker"), []
for number in range(8):
    processor = ScriptProcessor(
        role="{ROLE}", image_uri="own", command=["python3"], instance_type="ml.m5.large", instance_count=1
    )
    processor.run(code="short.py", arguments=[str(0.5 + number / 7)])
    returned_at = time.time()
    job = sagemaker.describe_processing_job(ProcessingJobName=processor._current_job_name)
    delays.append(returned_at - job["ProcessingEndTime"].timestamp())
print(json.dumps(delays))
"""


def processing(shed):
    """Processing jobs: the cost of an empty one, and the wait in the SDKs' run()."""
    code = s3_input("code", shed.put("empty.py", ""), "input/code")
    command = {"ImageUri": "trainshed", "ContainerEntrypoint": ["python3", f"{ROOT}/input/code/empty.py"]}
    training = {
        "RoleArn": ROLE,
        "AlgorithmSpecification": {"TrainingImage": "trainshed", "TrainingInputMode": "File"},
        "HyperParameters": {
            "sagemaker_program": "empty.py",
            "sagemaker_submit_directory": shed.put("empty.tar.gz", archive({"empty.py": ""})),
        },
        "OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}"},
        "ResourceConfig": resources(),
    }
    processed, trained = [], []
    for _ in range(ROUNDS):
        processed += timed(
            lambda: _run(shed, "Processing", request(inputs=[code], AppSpecification=command)), 10
        )
        trained += timed(lambda: _run(shed, "Training", training), 10)
    ratio = report("An empty processing job", processed) / report("An empty training job", trained)
    judge("Processing, over training", ratio, under=NOISE)

    Path("short.py").write_text("import sys, time; time.sleep(float(sys.argv[1])); print('done')")
    for sdk in ("sdk-v2", "sdk-v3"):
        printed = shed.cli("run", python_of(sdk), "-c", SDK_RUNS, check=True).stdout.splitlines()
        delay_ms = report(f"From the job's end to the return of run(), {sdk}", json.loads(printed[-1]))
        judge("The same, ms", delay_ms, under=300)


def _run(shed, word, fields):
    """Create a job of the kind that `word` names, and return once it has completed."""
    name = unique()
    shed.connection.sagemaker(f"Create{word}Job", {**fields, f"{word}JobName": name})
    assert shed.wait(name)[f"{word}JobStatus"] == "Completed"


if __name__ == "__main__":
    with temporary_shed() as shed:
        processing(shed)

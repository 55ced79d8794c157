"""Run under flags that interrupt each job at `saved 1`, and lose its host at `saved 2`."""

import checks
from checks import ROLE, report_in, screen, write
from sagemaker.sklearn import SKLearn

COUNTER = """
import os, time, boto3
from pathlib import Path

mark = Path("/opt/ml/checkpoints/starts")
starts = int(mark.read_text()) + 1 if mark.exists() else 1
mark.write_text(str(starts))
synced = boto3.resource("s3").Object("sagemaker-us-east-1-123456789012", "c/starts")
# A lost host gets no last sync.
while starts == 2 and synced.get()["Body"].read() != b"2":
    time.sleep(0.05)
print("saved", starts)
if starts < 3:
    time.sleep(600)
Path(os.environ["SM_MODEL_DIR"], "report.json").write_text(str(starts))
"""


def check_fit_follows_the_job_through_its_attempts():
    estimator = SKLearn(
        write("counter.py", COUNTER),
        framework_version="1.2-1",
        role=ROLE,
        instance_type="ml.m5.large",
        use_spot_instances=True,
        max_wait=90000,
        max_retry_attempts=1,
        checkpoint_s3_uri="s3://sagemaker-us-east-1-123456789012/c",
    )
    with screen() as shown:
        estimator.fit()
    lines = shown.getvalue().splitlines()
    assert [line for line in lines if line.startswith("saved")] == ["saved 1", "saved 2", "saved 3"]
    assert any(" Interrupted - " in line for line in lines), lines
    assert report_in(estimator.model_data) == 3


checks.serve(globals())

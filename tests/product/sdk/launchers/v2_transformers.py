"""SDK v2 runs transform jobs, also in local mode."""

from pathlib import Path

import checks
from checks import ROLE, no_sdk_sleeps, raises, screen, write
from sagemaker import Session
from sagemaker.exceptions import UnexpectedStatusException
from sagemaker.local import LocalSession
from sagemaker.s3 import S3Downloader
from sagemaker.sklearn import SKLearnModel
from sagemaker.transformer import Transformer
from scoring import AS_LINES, LINES, SCRIPT, model_archive


def transformer(session, model_data, instance_type, **fields):
    write("source/score.py", SCRIPT)
    model = SKLearnModel(
        model_data,
        ROLE,
        "score.py",
        framework_version="1.2-1",
        source_dir="source",
        sagemaker_session=session,
    )
    return model.transformer(1, instance_type, **AS_LINES, **fields)


def check_a_join_prints_its_log_and_can_be_attached():
    session = Session()
    joining = transformer(session, session.upload_data(model_archive()), "ml.m5.large")
    data = session.upload_data(write("rows.csv", "a,1\nb,2\n"), key_prefix="join")
    with no_sdk_sleeps(), screen() as printed:
        joining.transform(data, **LINES, input_filter="$[1]", join_source="Input")
    assert "loading the factor" in printed.getvalue()
    attached = Transformer.attach(joining.latest_transform_job.name)
    assert S3Downloader.read_file(f"{attached.output_path}/rows.csv.out") == "a,1,2\nb,2,4\n"


def check_a_failure_is_raised_without_logs():
    session = Session()
    failing = transformer(session, session.upload_data(model_archive()), "ml.m5.large")
    data = session.upload_data(write("bad.csv", "1\nx\n"), key_prefix="bad")
    with no_sdk_sleeps(), raises(UnexpectedStatusException, "record 2 of s3://"):
        failing.transform(data, **LINES, logs=False, model_client_config={"InvocationsMaxRetries": 0})


def check_local_mode_reads_and_writes_folders():
    session = LocalSession()
    session.config = {"local": {"local_code": True}}
    local = transformer(session, f"file://{model_archive()}", "local", output_path="file://scored")
    write("local/deep/rows.csv", "3\n4\n")
    with no_sdk_sleeps():
        local.transform("file://local", **LINES)
    assert Path("scored/deep/rows.csv.out").read_text() == "6\n8\n"
    assert (
        session.describe_transform_job(local.latest_transform_job.name)["TransformJobStatus"] == "Completed"
    )


checks.serve(globals())

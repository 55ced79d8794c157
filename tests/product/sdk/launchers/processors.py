"""Processors, in either SDK. The test has made a wheel of tinydep."""

import importlib.util
import uuid
from importlib.metadata import version
from pathlib import Path

import boto3
import checks
from checks import ROLE, no_sdk_sleeps, raises, screen, write

IS_V2 = version("sagemaker").startswith("2.")
if IS_V2:
    from sagemaker.exceptions import UnexpectedStatusException
    from sagemaker.processing import (
        FrameworkProcessor,
        ProcessingInput,
        ProcessingOutput,
        Processor,
        ScriptProcessor,
    )
    from sagemaker.sklearn import SKLearn, SKLearnProcessor
    from sagemaker.spark.processing import PySparkProcessor
else:
    from sagemaker.core.exceptions import UnexpectedStatusException
    from sagemaker.core.processing import FrameworkProcessor, Processor, ScriptProcessor
    from sagemaker.core.shapes import ProcessingInput, ProcessingOutput, ProcessingS3Input, ProcessingS3Output
    from sagemaker.core.spark.processing import PySparkProcessor

IN, OUT = "/opt/ml/processing/input", "/opt/ml/processing/output"
BUCKET = "processors"
ONE_HOST = {"role": ROLE, "instance_type": "ml.m5.large", "instance_count": 1}
COPY = f"""
import shutil, sys
shutil.copy("{IN}/rows.csv", "{OUT}")
print("copied with", sys.argv[1:])
"""

s3, sagemaker = boto3.client("s3"), boto3.client("sagemaker")
s3.create_bucket(Bucket=BUCKET)


def data(destination=None):
    """Return the arguments for one input and one output, and the output's prefix."""
    source, prefix = write("rows.csv", "1\n2\n"), f"{uuid.uuid4().hex}/"
    destination = destination or f"s3://{BUCKET}/{prefix}"
    if IS_V2:
        return {
            "inputs": [ProcessingInput(source, IN)],
            "outputs": [ProcessingOutput(OUT, destination)],
        }, prefix
    s3_input = ProcessingS3Input(s3_uri=source, local_path=IN, s3_data_type="S3Prefix")
    s3_output = ProcessingS3Output(s3_uri=destination, local_path=OUT, s3_upload_mode="EndOfJob")
    return {
        "inputs": [ProcessingInput(input_name="rows", s3_input=s3_input)],
        "outputs": [ProcessingOutput(output_name="copy", s3_output=s3_output)],
    }, prefix


def text_of(key):
    return s3.get_object(Bucket=BUCKET, Key=key)["Body"].read().decode()


def script_processor(**settings):
    return ScriptProcessor(image_uri="own-image", command=["python3"], **{**ONE_HOST, **settings})


def check_a_source_folder_runs_with_its_requirements():
    write("src/requirements.txt", "tinydep")
    write("src/copy_rows.py", f"import tinydep\n{COPY}")
    if IS_V2:
        processor = FrameworkProcessor(SKLearn, "1.2-1", **ONE_HOST)
    else:
        processor = FrameworkProcessor(image_uri="own-image", **ONE_HOST)
    places, prefix = data()

    with screen() as shown, no_sdk_sleeps():
        processor.run(code="copy_rows.py", source_dir="src", arguments=["a b"], **places)

    assert text_of(f"{prefix}rows.csv") == "1\n2\n"
    assert shown.getvalue().count("copied with ['a b']") == 1
    assert "so pip need not run" in shown.getvalue()
    assert not any(line.startswith(".") for line in shown.getvalue().splitlines())
    importlib.invalidate_caches()
    assert importlib.util.find_spec("tinydep") is None


def check_a_failure_raises():
    with raises(UnexpectedStatusException, "ZeroDivisionError"), no_sdk_sleeps():
        script_processor().run(code=write("divide.py", "1 / 0"))


def check_local_mode():
    places, prefix = data(None if IS_V2 else "file://copied")
    processor = script_processor(instance_type="local")

    with screen() as shown, no_sdk_sleeps():
        processor.run(code=write("copy_rows.py", COPY), job_name="local", **places)
        with raises(RuntimeError, "ZeroDivisionError"):
            processor.run(code=write("divide.py", "1 / 0"), job_name="local")

    assert (text_of(f"{prefix}rows.csv") if IS_V2 else Path("copied/rows.csv").read_text()) == "1\n2\n"
    assert shown.getvalue().count("copied with") == 1


def check_every_way_to_wait_ends_with_the_job():
    processor = Processor(image_uri="own-image", entrypoint=["sh", "-c", "sleep 1; echo slept"], **ONE_HOST)
    waits = [
        lambda: processor.latest_job.wait(logs=True),
        lambda: sagemaker.get_waiter("processing_job_completed_or_stopped").wait(
            ProcessingJobName=processor._current_job_name
        ),
    ]

    with screen() as shown, no_sdk_sleeps():
        processor.run(logs=False)
        for wait in waits:
            processor.run(wait=False, logs=False)
            wait()

    assert shown.getvalue().count("slept") == 1


def check_the_frameworks_own_processors():
    from sagemaker.pytorch import PyTorchProcessor
    from sagemaker.xgboost import XGBoostProcessor

    for processor in (
        SKLearnProcessor("1.2-1", **ONE_HOST),
        PyTorchProcessor("2.6", py_version="py312", **ONE_HOST),
        XGBoostProcessor("1.7-1", **ONE_HOST),
    ):
        places, prefix = data()
        processor.run(code=write("copy_rows.py", COPY), **places)
        assert text_of(f"{prefix}rows.csv") == "1\n2\n"


def check_spark():
    application = f"""
        import helper, sys
        from pyspark.sql import SparkSession

        spark = SparkSession.builder.getOrCreate()
        total = spark.sparkContext.textFile("file://{IN}/rows.csv", 2).map(helper.double).sum()
        open("{OUT}/total", "w").write(f"{{total}} {{spark.conf.get('spark.given')}} {{sys.argv[1]}}")
    """
    places, prefix = data()

    PySparkProcessor(framework_version="3.3", **{**ONE_HOST, "instance_count": 2}).run(
        submit_app=write("application.py", application),
        submit_py_files=[write("helper.py", "def double(text): return 2 * int(text)")],
        configuration=[{"Classification": "spark-defaults", "Properties": {"spark.given": "yes"}}],
        spark_event_logs_s3_uri=f"s3://{BUCKET}/{prefix}events",
        arguments=["--word"],
        **places,
    )

    assert text_of(f"{prefix}total") == "6 yes --word"
    assert s3.list_objects_v2(Bucket=BUCKET, Prefix=f"{prefix}events")["KeyCount"]


checks.serve(globals())

"""Pipelines, in either SDK."""

import importlib
import io
import json
import os
import subprocess
import tarfile
import uuid
from contextlib import redirect_stderr
from importlib.metadata import version
from pathlib import Path

import boto3
import checks
from botocore.exceptions import WaiterError
from botocore.waiter import WaiterModel, create_waiter_with_client
from checks import REPORTER, ROLE, no_sdk_sleeps, raises, report_in, screen, write

IS_V2 = version("sagemaker").startswith("2.")
if IS_V2:
    from sagemaker.model import Model
    from sagemaker.processing import FrameworkProcessor, ProcessingOutput, ScriptProcessor
    from sagemaker.sklearn import SKLearn
else:
    from sagemaker.core.processing import FrameworkProcessor, ScriptProcessor
    from sagemaker.core.resources import PipelineExecution
    from sagemaker.core.shapes import ProcessingOutput, ProcessingS3Output
    from sagemaker.core.training.configs import Compute, InputData, SourceCode
    from sagemaker.core.utils.exceptions import FailedStatusError
    from sagemaker.serve.model_builder import ModelBuilder
    from sagemaker.train import ModelTrainer


def sdk_name(v3_package, module, name):
    package = "sagemaker.workflow" if IS_V2 else f"sagemaker.{v3_package}.workflow"
    return getattr(importlib.import_module(f"{package}.{module}"), name)


CallbackStep = sdk_name("mlops", "callback_step", "CallbackStep")
ConditionGreaterThan = sdk_name("core", "conditions", "ConditionGreaterThan")
ConditionStep = sdk_name("mlops", "condition_step", "ConditionStep")
FailStep = sdk_name("mlops", "fail_step", "FailStep")
LocalPipelineSession = sdk_name("core", "pipeline_context", "LocalPipelineSession")
ModelStep = sdk_name("mlops", "model_step", "ModelStep")
ParameterInteger = sdk_name("core", "parameters", "ParameterInteger")
Pipeline = sdk_name("mlops", "pipeline", "Pipeline")
PipelineSession = sdk_name("core", "pipeline_context", "PipelineSession")
ProcessingStep = sdk_name("mlops", "steps", "ProcessingStep")
TrainingStep = sdk_name("mlops", "steps", "TrainingStep")
step = sdk_name("mlops", "function_step", "step")

TYPE = "ml.m5.large"
IMAGE = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-scikit-learn:1.2-1-cpu-py3"
sagemaker = boto3.client("sagemaker")


def unique():
    return f"p-{uuid.uuid4().hex[:8]}"


def upsert(session, steps, parameters=()):
    pipeline = Pipeline(unique(), list(parameters), steps=steps, sagemaker_session=session)
    pipeline.upsert(role_arn=ROLE)
    return pipeline


def processing_step(session, name, text, outputs=None, **fields):
    processor = ScriptProcessor(
        role=ROLE,
        image_uri=IMAGE,
        command=["python3"],
        instance_type=TYPE,
        instance_count=1,
        sagemaker_session=session,
    )
    code = write(f"{unique()}/{name}.py", text)
    return ProcessingStep(name, step_args=processor.run(code=code, outputs=outputs), **fields)


def training_step(session, folder, data=None, instance_type=TYPE):
    """Return a step that runs the folder's fit.py."""
    if IS_V2:
        estimator = SKLearn(
            "fit.py",
            "1.2-1",
            source_dir=folder,
            role=ROLE,
            instance_type=instance_type,
            sagemaker_session=session,
        )
        return TrainingStep("train", step_args=estimator.fit(data and {"rows": data}))
    trainer = ModelTrainer(
        training_image=IMAGE,
        source_code=SourceCode(source_dir=folder, entry_script="fit.py"),
        compute=Compute(instance_type=TYPE, instance_count=1),
        role=ROLE,
        sagemaker_session=session,
    )
    return TrainingStep(
        "train", step_args=trainer.train(data and [InputData(channel_name="rows", data_source=data)])
    )


def job_of(listed_step):
    return sagemaker.describe_training_job(
        TrainingJobName=listed_step["Metadata"]["TrainingJob"]["Arn"].rpartition("/")[2]
    )


def check_waits_end_with_the_execution_and_a_failure_shows_its_cause():
    session = PipelineSession()
    first = processing_step(session, "first", "import time; time.sleep(0.5)")
    broken = processing_step(session, "broken", "{}['learning_rate']", depends_on=[first])
    execution = upsert(session, [first, broken]).start()
    with no_sdk_sleeps(), redirect_stderr(io.StringIO()) as notices, raises(WaiterError, "terminal failure"):
        execution.wait()
    assert "The step broken failed. The script raised KeyError: 'learning_rate'" in notices.getvalue()


def check_waits_end_when_the_execution_is_stopped():
    session = PipelineSession()
    slow = processing_step(session, "slow", "import time; time.sleep(600)")
    execution = upsert(session, [slow, CallbackStep("ask", "queue", inputs={}, outputs=[])]).start()
    acceptor = {
        "matcher": "path",
        "argument": "PipelineExecutionStatus",
        "expected": "Stopped",
        "state": "failure",
    }
    config = {
        "operation": "DescribePipelineExecution",
        "delay": 60,
        "maxAttempts": 2,
        "acceptors": [acceptor],
    }
    own_waiter = create_waiter_with_client(
        "Own", WaiterModel({"version": 2, "waiters": {"Own": config}}), sagemaker
    )
    with redirect_stderr(io.StringIO()) as notices, raises(WaiterError, "Max attempts"):
        execution.wait(delay=0.2, max_attempts=2)
    assert "Nothing is sent to SQS" in notices.getvalue()

    execution.stop()
    with no_sdk_sleeps(), redirect_stderr(io.StringIO()) as notices:
        with raises(WaiterError, "terminal failure"):
            own_waiter.wait(PipelineExecutionArn=execution.arn)
        execution.wait()
        if not IS_V2:
            with raises(FailedStatusError, "Stopped"):
                PipelineExecution.get(execution.arn).wait_for_status("Succeeded")
    assert execution.describe()["PipelineExecutionStatus"] == "Stopped"
    assert "was stopped" in notices.getvalue()


def check_a_local_pipeline_runs_on_the_service_and_prints_its_logs():
    write("local/fit.py", REPORTER)
    write("rows/one.csv", "1")
    session = LocalPipelineSession()
    train = training_step(session, "local", "file://rows" if IS_V2 else "rows", instance_type="local")
    limit = ParameterInteger("Limit", default_value=0)
    gate = ConditionStep(
        "gate",
        conditions=[ConditionGreaterThan(limit, 5)],
        if_steps=[FailStep("refuse", "Too many.")],
        depends_on=[train],
    )
    pipeline = upsert(session, [train, gate], [limit])

    with screen() as shown, no_sdk_sleeps():
        execution = pipeline.start()
    trained, _ = execution.list_steps()["PipelineExecutionSteps"]
    assert execution.describe()["PipelineExecutionStatus"] == "Succeeded"
    assert "the script ran" in shown.getvalue()
    # Local mode's `Arn` is the job's name, and notebooks pass it to the local client.
    name = trained["Metadata"]["TrainingJob"]["Arn"]
    assert session.sagemaker_client.describe_training_job(TrainingJobName=name)["TrainingJobName"] == name
    assert report_in(job_of(trained)["ModelArtifacts"]["S3ModelArtifacts"])["channels"]["rows"] == ["one.csv"]

    with redirect_stderr(io.StringIO()) as notices:
        assert pipeline.start({"Limit": 6}).describe()["PipelineExecutionStatus"] == "Failed"
    assert "The step refuse failed. Too many." in notices.getvalue()
    assert (
        len(sagemaker.list_pipeline_executions(PipelineName=pipeline.name)["PipelineExecutionSummaries"]) == 2
    )


def check_the_local_client_describes_what_steps_made():
    session = LocalPipelineSession()
    folder = "/opt/ml/processing/rows"
    uri = f"s3://{session.default_bucket()}/{unique()}"
    if IS_V2:
        output = ProcessingOutput(folder, uri, "rows")
        creation = Model(IMAGE, role=ROLE, sagemaker_session=session).create(TYPE)
        later = ModelStep("later", creation, depends_on=["prepare"])
    else:
        place = ProcessingS3Output(s3_uri=uri, local_path=folder, s3_upload_mode="EndOfJob")
        output = ProcessingOutput(output_name="rows", s3_output=place)
        # SDK v3's ModelBuilder cannot build with a local session.
        later = FailStep("later", depends_on=["prepare"])
    prepare = processing_step(session, "prepare", "pass", outputs=[output])

    # The steps are listed in the order of the definition, which here is not the order in which they ran.
    last_run, first_run = upsert(session, [later, prepare]).start().list_steps()["PipelineExecutionSteps"]

    client = session.sagemaker_client
    job = client.describe_processing_job(ProcessingJobName=first_run["Metadata"]["ProcessingJob"]["Arn"])
    assert job["ProcessingOutputConfig"]["Outputs"]["rows"]["S3Output"]["S3Uri"] == uri
    if IS_V2:
        model = client.describe_model(ModelName=last_run["Metadata"]["Model"]["Arn"])
        assert model["PrimaryContainer"]["Image"] == IMAGE


def run_functions(session):
    """Start a pipeline of functions that pass on results, and return its execution."""

    @step(name="count", instance_type=TYPE, role=ROLE)
    def count(up_to):
        return {"total": sum(range(up_to)), "numbers": list(range(up_to))}

    @step(name="double", instance_type=TYPE, role=ROLE)
    def double(numbers):
        return [2 * number for number in numbers]

    up_to = ParameterInteger("UpTo", default_value=2)
    counted = count(up_to)
    gate = ConditionStep(
        "gate",
        conditions=[ConditionGreaterThan(counted["total"], 5)],
        if_steps=[double(counted["numbers"])],
        else_steps=[FailStep("refuse")],
    )
    return upsert(session, [gate], [up_to]).start({"UpTo": 4})


def check_functions_pass_results_to_steps_and_conditions():
    execution = run_functions(PipelineSession())
    with no_sdk_sleeps():
        assert execution.result("double") == [0, 2, 4, 6]


def check_functions_in_a_local_pipeline():
    assert run_functions(LocalPipelineSession()).result("double") == [0, 2, 4, 6]


def check_a_model_is_repacked_with_its_inference_code():
    write("repack/fit.py", REPORTER)
    write("serving/serve.py", "def model_fn(folder): pass")
    session = PipelineSession()
    train = training_step(session, "repack")
    weights = train.properties.ModelArtifacts.S3ModelArtifacts
    if IS_V2:
        created = Model(
            IMAGE, weights, ROLE, entry_point="serve.py", source_dir="serving", sagemaker_session=session
        ).create(TYPE)
    else:
        code = SourceCode(source_dir="serving", entry_script="serve.py")
        builder = ModelBuilder(
            image_uri=IMAGE,
            s3_model_data_url=weights,
            source_code=code,
            role_arn=ROLE,
            sagemaker_session=session,
        )
        created = builder.build()
    execution = upsert(session, [train, ModelStep("model", created)]).start()
    execution.wait()

    steps = execution.list_steps()
    assert len(steps) == 3, steps
    model = sagemaker.describe_model(ModelName=steps[0]["Metadata"]["Model"]["Arn"].rpartition("/")[2])
    bucket, key = model["PrimaryContainer"]["ModelDataUrl"][len("s3://") :].split("/", 1)
    with tarfile.open(
        fileobj=io.BytesIO(boto3.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read())
    ) as tar:
        assert {"report.json", "code/serve.py"} <= {os.path.normpath(name) for name in tar.getnames()}


def check_a_rerun_takes_the_edited_code_in_each_form_that_the_sdk_uploads():
    session = PipelineSession()
    broken = [
        write(path, "import csv\nimport math\nimport missing_module")
        for path in ("edited/fit.py", "cleaning/clean.py")
    ]
    framework = {"estimator_cls": SKLearn, "framework_version": "1.2-1"} if IS_V2 else {}
    processor = FrameworkProcessor(
        image_uri=IMAGE,
        role=ROLE,
        instance_type=TYPE,
        instance_count=1,
        sagemaker_session=session,
        **framework,
    )
    clean = ProcessingStep("clean", step_args=processor.run("clean.py", source_dir="cleaning"))
    execution = upsert(session, [clean, training_step(session, "edited")]).start()
    with raises(WaiterError):
        execution.wait()
    for path in broken:
        write(path, "import csv\nimport math\nimport helper")
        write(Path(path).with_name("helper.py"), "")

    done = subprocess.run(
        [os.environ["TEST_TRAINSHED"], "rerun", execution.arn, "--json"], stdout=subprocess.PIPE
    )
    assert json.loads(done.stdout)["status"] == "succeeded"


checks.serve(globals())

"""Runs, in either SDK. The test has mapped the image to the launcher's own environment."""

import tarfile
from importlib.metadata import version

import boto3
import checks
from checks import ROLE, raises, write
from scoring import AS_LINES, IMAGE, LINES

IS_V2 = version("sagemaker").startswith("2.")
if IS_V2:
    from sagemaker import Session
    from sagemaker.analytics import ExperimentAnalytics
    from sagemaker.estimator import Estimator
    from sagemaker.experiments import Run, list_runs
    from sagemaker.processing import ScriptProcessor
    from sagemaker.transformer import Transformer
else:
    from sagemaker.core.analytics import ExperimentAnalytics
    from sagemaker.core.experiments.run import Run, list_runs
    from sagemaker.core.helper.session_helper import Session
    from sagemaker.core.processing import ScriptProcessor
    from sagemaker.core.training.configs import Compute, SourceCode
    from sagemaker.core.transformer import Transformer
    from sagemaker.train import ModelTrainer

ONE_HOST = {"instance_type": "ml.m5.large", "instance_count": 1}
# Finds the run that its job was started in, and logs to it.
LOGGER = f"""
from sagemaker{"" if IS_V2 else ".core"}.experiments.run import load_run

def log(**names):
    with load_run(**names) as run:
        run.log_parameter("where", "in the job")
        run.log_metric("loss", 0.5, step=3)

def model_fn(model_dir):
    return None

def transform_fn(model, body, content_type, accept):
    log()
    return body, accept

if __name__ == "__main__":
    log()
"""
sagemaker = boto3.client("sagemaker")


def assert_the_job_logged(run_name, *source_types):
    described = sagemaker.describe_trial_component(TrialComponentName=f"jobs-{run_name}")
    assert described["Parameters"] == {"where": {"StringValue": "in the job"}}, described
    assert [(each["MetricName"], each["Last"]) for each in described["Metrics"]] == [("loss", 0.5)], described
    assert [each["SourceType"] for each in described["Sources"]] == list(source_types), described


def check_runs_are_recorded_reopened_and_analysed():
    for name, rate in (("slow", 0.1), ("fast", 0.9), ("fast", 0.8)):
        with Run("Pricing", run_name=name) as run:
            run.log_parameter("rate", rate)
            for step in range(12):
                run.log_metric("loss", step * rate, step=step)
            run.log_file(write("notes.txt", name))
            run.log_confusion_matrix([0, 1, 1], [0, 1, 0], title="confusion")
            run.log_roc_curve([0, 1, 1], [0.2, 0.9, 0.4], title="roc", is_output=False)
    with raises(ZeroDivisionError), Run("Pricing", run_name="broken"):
        raise ZeroDivisionError("no rows")

    assert [run.run_name for run in list_runs("pricing")] == ["broken", "fast", "slow"]
    table = ExperimentAnalytics("Pricing", sort_by="Metrics.loss.Max", sort_order="Descending").dataframe()
    assert list(table["TrialComponentName"]) == ["pricing-fast", "pricing-slow", "pricing-broken"], table
    assert (list(table["rate"][:2]), list(table["loss - Count"][:2])) == ([0.8, 0.1], [24, 12]), table
    broken = sagemaker.describe_trial_component(TrialComponentName="pricing-broken")
    assert broken["Status"] == {"PrimaryStatus": "Failed", "Message": "no rows"}, broken


def check_a_training_job_logs_to_its_run():
    write("code/logger.py", LOGGER)
    if IS_V2:
        with Run("jobs", run_name="training"):
            Estimator(IMAGE, ROLE, entry_point="logger.py", source_dir="code", **ONE_HOST).fit()
        assert_the_job_logged("training", "SageMakerTrainingJob")
    else:
        # ModelTrainer sends no ExperimentConfig, so its job has to name the run.
        write("code/named.py", "import logger; logger.log(experiment_name='jobs', run_name='training')")
        code = SourceCode(source_dir="code", entry_script="named.py")
        ModelTrainer(training_image=IMAGE, role=ROLE, source_code=code, compute=Compute(**ONE_HOST)).train()
        assert_the_job_logged("training")


def check_a_processing_job_logs_to_its_run():
    with Run("jobs", run_name="processing"):
        ScriptProcessor(role=ROLE, image_uri=IMAGE, command=["python3"], **ONE_HOST).run(
            write("logger.py", LOGGER)
        )
    assert_the_job_logged("processing", "SageMakerProcessingJob")


def check_a_transform_job_logs_to_its_run():
    with tarfile.open("model.tar.gz", "w:gz") as tar:
        tar.add(write("logger.py", LOGGER), "code/logger.py")
    session = Session()
    variables = {"SAGEMAKER_PROGRAM": "logger.py", "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code"}
    container = {
        "Image": IMAGE,
        "ModelDataUrl": session.upload_data("model.tar.gz"),
        "Environment": variables,
    }
    sagemaker.create_model(ModelName="logger", PrimaryContainer=container, ExecutionRoleArn=ROLE)
    with Run("jobs", run_name="transform"):
        transformer = Transformer("logger", **ONE_HOST, **AS_LINES)
        transformer.transform(session.upload_data(write("rows.csv", "1\n")), **LINES)
    assert_the_job_logged("transform", "SageMakerTransformJob")


checks.serve(globals())

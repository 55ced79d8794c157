"""Apache Airflow's SageMaker operators and sensors, unchanged: as the tasks of a DAG, and one by one."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import boto3
import checks
from airflow.exceptions import AirflowException
from airflow.providers.amazon.aws.operators import sagemaker as operators
from airflow.providers.amazon.aws.sensors import sagemaker as sensors
from airflow.sdk.exceptions import TaskDeferred
from airflow_dag import BUCKET, CODE, IMAGE, QUICKLY, container, training_config, upload_inputs
from checks import ROLE, raises

INSTANCE = {"InstanceType": "ml.m5.large", "InitialInstanceCount": 1}
sagemaker = boto3.client("sagemaker")
s3 = boto3.client("s3")


def execute(operator_class, **arguments):
    """Run an operator as a worker would, and a deferred one's trigger as the triggerer would."""
    operator = operator_class(task_id="task", aws_conn_id=None, **arguments)
    try:
        return operator.execute({})
    except TaskDeferred as deferred:
        event = asyncio.run(anext(deferred.trigger.run()))
        return getattr(operator, deferred.method_name)({}, event.payload)


def check_a_dag_processes_trains_registers_transforms_and_deploys():
    airflow = Path(sys.executable).with_name("airflow")
    upload_inputs()
    subprocess.run([airflow, "db", "migrate"], check=True, stdin=subprocess.DEVNULL)
    subprocess.run([airflow, "dags", "test", "tripling"], check=True, stdin=subprocess.DEVNULL)
    assert s3.get_object(Bucket=BUCKET, Key="scored/rows.csv.out")["Body"].read() == b"3\n6\n"
    runtime = boto3.client("sagemaker-runtime")
    answer = runtime.invoke_endpoint(EndpointName="tripling", Body="5", ContentType="text/csv")
    assert answer["Body"].read() == b"15"

    # In a later run the names are taken, so the operators choose new ones, or go on with what is there.
    config = training_config("dag-train", data=f"s3://{BUCKET}/clean/")
    job = execute(operators.SageMakerTrainingOperator, config=config, print_log=False, **QUICKLY)["Training"]
    assert job["TrainingJobName"] != "dag-train"
    model = {"image_uri": IMAGE, "model_url": job["ModelArtifacts"]["S3ModelArtifacts"]}
    arn = execute(operators.SageMakerRegisterModelVersionOperator, **model, package_group_name="tripling")
    assert arn.endswith("/tripling/2")
    variant = {"VariantName": "next", "ModelName": "dag-train", **INSTANCE}
    config = {
        "EndpointConfig": {"EndpointConfigName": "next", "ProductionVariants": [variant]},
        "Endpoint": {"EndpointName": "tripling", "EndpointConfigName": "next"},
    }
    updated = execute(operators.SageMakerEndpointOperator, config=config, **QUICKLY)["Endpoint"]
    assert updated["ProductionVariants"][0]["VariantName"] == "next"
    sagemaker.delete_endpoint(EndpointName="tripling")


def check_a_failed_job_fails_its_task_with_the_cause():
    upload_inputs()
    with raises(AirflowException, "ValueError"):
        config = training_config("failing", data=CODE)
        execute(operators.SageMakerTrainingOperator, config=config, print_log=False, **QUICKLY)


def check_deferred_tasks_and_sensors_see_jobs_end():
    upload_inputs()
    config = training_config("deferred", data=f"s3://{BUCKET}/raw/")
    job = execute(
        operators.SageMakerTrainingOperator, config=config, deferrable=True, print_log=False, **QUICKLY
    )
    assert job["Training"]["TrainingJobStatus"] == "Completed"
    assert sensors.SageMakerTrainingSensor(task_id="sensor", job_name="deferred", aws_conn_id=None).poke({})

    model = {"ModelName": "deferred", "ExecutionRoleArn": ROLE}
    model["PrimaryContainer"] = container(job["Training"]["ModelArtifacts"]["S3ModelArtifacts"])
    execute(operators.SageMakerModelOperator, config=model)
    variant = {"VariantName": "all", "ModelName": "deferred", **INSTANCE}
    config = {"EndpointConfigName": "deferred", "ProductionVariants": [variant]}
    execute(operators.SageMakerEndpointConfigOperator, config=config)
    config = {"EndpointName": "deferred", "EndpointConfigName": "deferred"}
    endpoint = execute(operators.SageMakerEndpointOperator, config=config, deferrable=True, **QUICKLY)
    assert endpoint["Endpoint"]["EndpointStatus"] == "InService"
    sagemaker.delete_endpoint(EndpointName="deferred")
    execute(operators.SageMakerDeleteModelOperator, config={"ModelName": "deferred"})
    assert sagemaker.list_models(NameContains="deferred")["Models"] == []


def create_pipeline(name, seconds):
    step = {
        "RoleArn": ROLE,
        "AppSpecification": {
            "ImageUri": "trainshed",
            "ContainerEntrypoint": ["sleep", {"Get": "Parameters.Seconds"}],
        },
        "ProcessingResources": {
            "ClusterConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 1, "VolumeSizeInGB": 30}
        },
    }
    definition = {
        "Version": "2020-12-01",
        "Parameters": [{"Name": "Seconds", "Type": "String", "DefaultValue": seconds}],
        "Steps": [{"Name": "rest", "Type": "Processing", "Arguments": step}],
    }
    sagemaker.create_pipeline(PipelineName=name, PipelineDefinition=json.dumps(definition), RoleArn=ROLE)


def check_pipelines_are_started_awaited_and_stopped():
    create_pipeline("resting", seconds="600")
    start = {"pipeline_name": "resting", **QUICKLY}
    for waiting in ({"wait_for_completion": True}, {"deferrable": True}):
        arn = execute(
            operators.SageMakerStartPipelineOperator, **start, pipeline_params={"Seconds": "0"}, **waiting
        )
        # Stopping what has ended is no error, and gives its status.
        assert execute(operators.SageMakerStopPipelineOperator, pipeline_exec_arn=arn) == "Succeeded"
        assert sensors.SageMakerPipelineSensor(
            task_id="sensor", pipeline_exec_arn=arn, aws_conn_id=None
        ).poke({})
        arn = execute(operators.SageMakerStartPipelineOperator, **start)
        stop = {"pipeline_exec_arn": arn, **QUICKLY, **waiting}
        assert execute(operators.SageMakerStopPipelineOperator, **stop) == "Stopped"
    with raises(AirflowException, "failed"):
        bad = {"Seconds": "never"}
        execute(
            operators.SageMakerStartPipelineOperator, **start, pipeline_params=bad, wait_for_completion=True
        )


checks.serve(globals())

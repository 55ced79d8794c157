"""Hand-written pipeline definitions, and their executions on a `Shed`."""

import json

from support import processing
from support.shed import BUCKET, ROLE, entrypoint, resources, unique
from support.waiting import wait_until

CACHED = {"CacheConfig": {"Enabled": True, "ExpireAfter": "PT1H"}}


def get(path):
    return {"Get": path}


def join(*values, on=""):
    return {"Std:Join": {"On": on, "Values": list(values)}}


def output_of(step, name="out"):
    return get(f"Steps.{step}.ProcessingOutputConfig.Outputs['{name}'].S3Output.S3Uri")


def parameter(name, kind, default=None, **fields):
    return {"Name": name, "Type": kind, "DefaultValue": default, **fields}


def step(name, kind, arguments, after=(), **fields):
    return {"Name": name, "Type": kind, "Arguments": arguments, "DependsOn": list(after), **fields}


def shell(name, script="true", *, inputs=None, out=None, environment=None, **fields):
    """A processing step whose script starts in the folder that has its inputs and its output `out`."""
    out = out or join("s3:/", BUCKET, get("Execution.PipelineExecutionId"), name, on="/")
    command = ["sh", "-ec", f"cd {processing.ROOT}; {script}"]
    arguments = processing.request(
        inputs=[
            processing.s3_input(each, **source) if "uri" in source else processing.s3_input(each, source)
            for each, source in (inputs or {}).items()
        ],
        outputs=[processing.s3_output("out", out)],
        AppSpecification={"ImageUri": "trainshed", "ContainerEntrypoint": command},
        Environment=environment or {},
    )
    del arguments["ProcessingJobName"]
    return step(name, "Processing", arguments, **fields)


def training(name, script="echo weights > /opt/ml/model/w", arguments=None, **fields):
    request = {
        "AlgorithmSpecification": entrypoint("sh", "-ec", script),
        "OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/"},
        "ResourceConfig": resources(),
        "StoppingCondition": {"MaxRuntimeInSeconds": 600},
        **(arguments or {}),
    }
    return step(name, "Training", request, **fields)


def compare(left, kind, right):
    return {"Type": kind, "LeftValue": left, "RightValue": right}


def condition(name, *conditions, then=(), otherwise=(), **fields):
    arguments = {"Conditions": list(conditions), "IfSteps": list(then), "ElseSteps": list(otherwise)}
    return step(name, "Condition", arguments, **fields)


def fail(name, message="", **fields):
    return step(name, "Fail", {"ErrorMessage": message}, **fields)


def callback(name, outputs=None, **fields):
    declared = [{"OutputName": each, "OutputType": kind} for each, kind in (outputs or {}).items()]
    return step(name, "Callback", {}, SqsQueueUrl="queue", OutputParameters=declared, **fields)


def definition(*steps, parameters=(), **fields):
    return json.dumps(
        {"Version": "2020-12-01", "Parameters": list(parameters), "Steps": list(steps), **fields}
    )


class Pipeline:
    """A pipeline that has been created."""

    def __init__(self, shed, *steps, client=None, **fields):
        self.shed = shed
        self.client = client or shed.client("sagemaker")
        self.name = unique("p")
        text = definition(*steps, **fields)
        created = self.client.create_pipeline(PipelineName=self.name, PipelineDefinition=text, RoleArn=ROLE)
        self.arn = created["PipelineArn"]

    def update(self, *steps, **fields):
        self.client.update_pipeline(PipelineName=self.name, PipelineDefinition=definition(*steps, **fields))

    def start(self, parameters=None, **fields):
        listed = [{"Name": name, "Value": str(value)} for name, value in (parameters or {}).items()]
        started = self.client.start_pipeline_execution(
            PipelineName=self.name, PipelineParameters=listed, **fields
        )
        return Execution(self.shed, started["PipelineExecutionArn"])

    def run(self, parameters=None, status="Succeeded", **fields):
        return self.start(parameters, **fields).wait(status)


class Execution:
    """An execution that has been started."""

    def __init__(self, shed, arn):
        self.shed = shed
        self.arn = arn
        self.id = arn.rpartition("/")[2]

    def call(self, operation, **fields):
        """Call an operation without boto3, which would drop our own members of the answer."""
        return self.shed.connection.sagemaker(operation, {"PipelineExecutionArn": self.arn, **fields})

    def describe(self):
        return self.call("DescribePipelineExecution")

    def wait(self, status="Succeeded"):
        wait_until(lambda: self.describe()["PipelineExecutionStatus"] not in ("Executing", "Stopping"), 240)
        assert self.describe()["PipelineExecutionStatus"] == status, self.steps()
        return self

    def stop(self):
        self.shed.client("sagemaker").stop_pipeline_execution(PipelineExecutionArn=self.arn)

    def retry(self):
        self.shed.client("sagemaker").retry_pipeline_execution(PipelineExecutionArn=self.arn)
        return self

    def steps(self):
        return {
            each["StepName"]: each
            for each in self.call("ListPipelineExecutionSteps")["PipelineExecutionSteps"]
        }

    def statuses(self):
        return {name: each["StepStatus"] for name, each in self.steps().items()}

    def metadata(self, name):
        """Return a step's metadata once it has got beyond starting."""
        wait_until(lambda: self.statuses().get(name, "Starting") != "Starting")
        (metadata,) = self.steps()[name]["Metadata"].values()
        return metadata

    def made_by(self, name):
        """Return the name of the job or the resource that a step has made."""
        return self.metadata(name)["Arn"].partition("/")[2]

    def answer(self, name, **outputs):
        listed = [{"Name": each, "Value": str(value)} for each, value in outputs.items()]
        self.shed.client("sagemaker").send_pipeline_execution_step_success(
            CallbackToken=self.metadata(name)["CallbackToken"], OutputParameters=listed
        )

    def misses(self):
        """Return why each step with caching on had to run."""
        return {
            name: each["Trainshed"]["cache_miss"]
            for name, each in self.steps().items()
            if "Trainshed" in each
        }

"""Lambda steps, which call the local function that config.toml gives for their FunctionArn.

The call is a processing job. So it has a sandbox, a time limit and a log, and a crash cannot make it happen twice.
The job is given the function's folder, the event, and lambda_program.py, which makes the call. `base.py` says
when `prepare`, `start` and `wait` are called. A `run` is the record of one attempt of the step.
"""

import os
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
from msgspec.structs import replace

from trainshed.model.account import default_bucket
from trainshed.model.data.locations import S3Location
from trainshed.model.jobs.job import new_job_id
from trainshed.model.jobs.spec import Options
from trainshed.model.pipelines.definition import Step, blaming
from trainshed.model.pipelines.records import StepRun
from trainshed.model.pipelines.values import PipelineError, as_text, convert
from trainshed.model.plans.processing import PROCESSING_ROOT
from trainshed.model.resources import OWNER, Kind, Ref
from trainshed.model.settings.config import Config, LambdaFunction
from trainshed.protocol.sagemaker.common.options import parse_options
from trainshed.protocol.sagemaker.pipelines.step_apis import generated_name
from trainshed.protocol.sagemaker.processing.create import parse_create_request
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.pipelines.context import ExecutionContext
from trainshed.service.controllers.pipelines.steps.base import StepWork
from trainshed.service.controllers.pipelines.steps.jobs import wait_for_job
from trainshed.service.jobs.actions import Jobs
from trainshed.service.process.live_config import LiveConfig
from trainshed.store.objects.contents import write_object
from trainshed.store.records.catalog import Creation

_PROGRAM = Path(__file__).with_name("lambda_program.py")


def find_function(config: Config, arn: str) -> LambdaFunction:
    """Return the first local function whose pattern matches the ARN. Raises PipelineError if there is none."""
    for function in config.lambda_functions:
        if fnmatchcase(arn, function.pattern):
            return function
    raise PipelineError(
        f"No local function stands in for {arn}.",
        "In config.toml, add a [[lambda_functions]] table with its pattern, folder and handler.",
    )


class LambdaWork(StepWork):
    """Calls a local function with the step's Arguments as its event."""

    def __init__(self, context: ExecutionContext, step: Step, jobs: Jobs, config: LiveConfig) -> None:
        super().__init__(context, step)
        self._jobs = jobs
        self._config = config

    async def prepare(self, run: StepRun) -> StepRun:
        """Return the run with its job's name and id, the event as `request` and the FunctionArn as `destination`."""
        name = generated_name(Kind.PROCESSING, self.context.execution.id, self.step.name, prefix=None)
        return replace(
            run,
            request=await self.context.resolve(self.step.arguments),
            destination=as_text(await self.context.resolve(self.step.function_arn)),
            target=Ref(Kind.PROCESSING, name),
            job_id=new_job_id(name),
        )

    async def start(self, run: StepRun) -> StepRun:
        assert run.job_id is not None
        assert run.destination is not None
        if self.store.jobs.exists(run.job_id):
            return run
        self._config.reload_if_valid()
        function = find_function(self._config.current, run.destination)
        await self._upload_call(run, function)

        # Only the service's owner may name paths on this machine. The function's folder and interpreter come from the
        # owner's config.toml, so the request is parsed as the owner's. The job is then given to the real submitter.
        execution = self.context.execution
        body = msgspec.json.encode(self._job_request(run, function))
        asked = parse_create_request(body, options_header=None, region=execution.region, submitter=OWNER)
        submitters_options = parse_options(self.context.options_header, owner=self.context.key.is_owners)
        options = Options(
            interpreter=os.path.expanduser(function.interpreter or sys.executable),
            own_python=True,  # Use that interpreter, whatever image the request names.
            caller_variables=submitters_options.caller_variables,
            elsewhere=submitters_options.elsewhere,
        )
        submitter = execution.submitter
        spec = replace(asked.spec, options=options, submitted_by=submitter.name, key_id=submitter.key_id)
        await self._jobs.create(spec, Creation(asked.request, asked.tags), job_id=run.job_id)
        return run

    async def wait(self, run: StepRun) -> Document:
        assert run.job_id is not None
        await wait_for_job(self.context, self._jobs, run.job_id)
        returned = await self.context.read_json(str(self._folder(run).child("result/result.json")))
        outputs = {}
        for output in self.step.output_parameters:
            # As on AWS, a missing output does not fail this step, but only a later step that reads it.
            if isinstance(returned, dict) and output.output_name in returned:
                with blaming(f"The function's output {output.output_name!r}"):
                    outputs[output.output_name] = convert(returned[output.output_name], output.output_type)
        return {"OutputParameters": outputs}

    def _folder(self, run: StepRun) -> S3Location:
        """Return where the call and its result are kept."""
        assert run.target is not None
        return S3Location(default_bucket(self.context.execution.region), run.target.name)

    async def _upload_call(self, run: StepRun, function: LambdaFunction) -> None:
        objects = self.store.objects
        folder = self._folder(run)
        objects.create_bucket(folder.bucket)
        call = {
            "event": run.request,
            "handler": function.handler,
            "arn": run.destination,
            "timeout_s": function.timeout_s,
        }
        await write_object(
            objects, folder.child("call/call.json"), msgspec.json.encode(call), content_type=None
        )
        await write_object(
            objects, folder.child("call/lambda_program.py"), _PROGRAM.read_bytes(), content_type=None
        )

    def _job_request(self, run: StepRun, function: LambdaFunction) -> Document:
        """Return the CreateProcessingJob request of the job that makes the call."""
        assert run.target is not None
        folder = self._folder(run)
        sources = {
            "call": str(folder.child("call/")),
            "code": f"file://{os.path.expanduser(function.folder)}",
        }
        inputs = []
        for name, uri in sources.items():
            source = {"S3Uri": uri, "LocalPath": f"{PROCESSING_ROOT}/{name}", "S3DataType": "S3Prefix"}
            inputs.append({"InputName": name, "S3Input": source})
        result = {
            "S3Uri": str(folder.child("result")),
            "LocalPath": f"{PROCESSING_ROOT}/result",
            "S3UploadMode": "EndOfJob",
        }
        # A request must name an instance, though a Lambda step has none.
        cluster = {"InstanceType": "ml.m5.large", "InstanceCount": 1, "VolumeSizeInGB": 1}
        command = ["python3", f"{PROCESSING_ROOT}/call/lambda_program.py"]
        return {
            "ProcessingJobName": run.target.name,
            "RoleArn": self.context.execution.role_arn,
            "AppSpecification": {"ImageUri": "trainshed", "ContainerEntrypoint": command},
            "ProcessingInputs": inputs,
            "ProcessingOutputConfig": {"Outputs": [{"OutputName": "result", "S3Output": result}]},
            "ProcessingResources": {"ClusterConfig": cluster},
            "StoppingCondition": {"MaxRuntimeInSeconds": function.timeout_s},
        }

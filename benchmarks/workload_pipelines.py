"""Pipeline executions for chaos.py, and the promises that must hold for them whatever goes wrong.

An execution that was acknowledged ends. Each step has at most one job, and starts only after the steps that
it depends on have succeeded. An execution that succeeds has run every step.
"""

import json
from collections import Counter
from contextlib import suppress

from workload import PATIENCE_S

from support.shed import BUCKET, ROLE, entrypoint, resources, unique
from support.waiting import wait_until
from trainshed.model.errors import TrainshedError

PIPELINE = "chaos"
DEPENDS_ON = {"first": [], "left": ["first"], "right": ["first"], "last": ["left", "right"]}
UNFINISHED = ("Executing", "Stopping")
# It reports its start to the workload, as EXECUTION_ID/STEP. An entry point may have no line break.
SCRIPT = (
    "import os, socket, time; "
    "address = ('127.0.0.1', int(os.environ['PORT'])); "
    "socket.socket(type=socket.SOCK_DGRAM).sendto(os.environ['STEP'].encode(), address); "
    "time.sleep(0.1)"
)


class Executions:
    """Keeps one execution running, and adds each broken promise to the workload's problems."""

    def __init__(self, workload):
        self.statuses = Counter()  # How the executions ended.
        self._workload = workload
        self._acknowledged = []  # Their ARNs, oldest first.
        steps = [_step(name, workload.port) for name in DEPENDS_ON]
        definition = json.dumps({"Version": "2020-12-01", "Steps": steps})
        self._call(
            "CreatePipeline",
            PipelineName=PIPELINE,
            PipelineDefinition=definition,
            RoleArn=ROLE,
            ClientRequestToken=unique("token-of-32-characters"),
        )

    def keep_busy(self):
        """Start an execution, unless the last one is still running."""
        if self._acknowledged and self._status(self._acknowledged[-1]) in UNFINISHED:
            return
        with suppress(TrainshedError):  # One that was refused may still exist, and is checked at the end.
            token = unique("token-of-32-characters")
            started = self._call("StartPipelineExecution", PipelineName=PIPELINE, ClientRequestToken=token)
            self._acknowledged.append(started["PipelineExecutionArn"])

    def wait_and_check_all(self):
        listed = self._list("ListPipelineExecutions", "PipelineExecutionSummaries", PipelineName=PIPELINE)
        arns = [each["PipelineExecutionArn"] for each in listed]
        problems = self._workload.problems
        problems += [f"{arn}: acknowledged, and then lost" for arn in self._acknowledged if arn not in arns]
        for arn in arns:
            wait_until(lambda arn=arn: self._status(arn) not in UNFINISHED, PATIENCE_S)
            status = self._status(arn)
            self.statuses[status] += 1
            problems += [f"{arn}: {problem}" for problem in self._problems_of(arn, status)]

    def _problems_of(self, arn, status):
        execution_id = arn.rpartition("/")[2]
        listed = self._list("ListPipelineExecutionSteps", "PipelineExecutionSteps", PipelineExecutionArn=arn)
        steps = {step["StepName"]: step for step in listed}
        succeeded = {name for name, step in steps.items() if step["StepStatus"] == "Succeeded"}
        if status == "Succeeded" and succeeded != set(DEPENDS_ON):
            yield f"succeeded with only the steps {sorted(succeeded)}"
        if status != "Succeeded" and not any(step.get("FailureReason") for step in listed):
            yield f"ended as {status}, but no step has failed"
        for name, earlier_names in DEPENDS_ON.items():
            jobs = self._list(
                "ListTrainingJobs", "TrainingJobSummaries", NameContains=f"{execution_id}-{name}"
            )
            jobs = [self._workload.shed.show(job["TrainingJobName"]) for job in jobs]
            attempts = sum(len(job["Trainshed"]["attempts"]) for job in jobs)
            starts = self._workload.starts[f"{execution_id}/{name}"]
            if len(jobs) > 1 or starts > attempts:
                yield f"{name} started {starts} times, in {len(jobs)} jobs with {attempts} attempts"
            if name in succeeded and not starts:
                yield f"{name} succeeded without running"
            for earlier in earlier_names:
                if jobs and (earlier not in succeeded or jobs[0]["CreationTime"] < steps[earlier]["EndTime"]):
                    yield f"{name} started before {earlier} had succeeded"

    def _status(self, arn):
        return self._call("DescribePipelineExecution", PipelineExecutionArn=arn)["PipelineExecutionStatus"]

    def _list(self, operation, field, **request):
        """Return the items under `field` from all the pages of a listing."""
        page = self._call(operation, **request)
        items = page[field]
        while page.get("NextToken"):
            page = self._call(operation, **request, NextToken=page["NextToken"])
            items += page[field]
        return items

    def _call(self, operation, **request):
        return self._workload.shed.connection.sagemaker(operation, request)


def _step(name, port):
    label = {"Std:Join": {"On": "/", "Values": [{"Get": "Execution.PipelineExecutionId"}, name]}}
    arguments = {
        "RoleArn": ROLE,
        "AlgorithmSpecification": entrypoint("python3", "-c", SCRIPT),
        "Environment": {"STEP": label, "PORT": port},
        "OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/steps"},
        "ResourceConfig": resources(),
        "StoppingCondition": {"MaxRuntimeInSeconds": 600},
        "RetryStrategy": {"MaximumRetryAttempts": 3},
    }
    return {"Name": name, "Type": "Training", "Arguments": arguments, "DependsOn": DEPENDS_ON[name]}

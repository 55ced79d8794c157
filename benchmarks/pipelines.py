"""What a pipeline adds to its jobs: beside the same jobs one by one, beside Metaflow, cached, and at 500 steps."""

import json

import peers
from common import judge, report, temporary_shed, timed

from support.processing import ROOT, request, s3_input
from support.shed import ROLE, unique
from trainshed.client.submit.executions import start_execution, wait_for_end

ROUNDS = 4
STEPS = 10
NOISE = 1.15  # Between the cost of a step in a short run and in a long one.


def pipelines(shed):
    """Pipelines: chains of empty steps, from the start of an execution to the news of its end."""
    code = s3_input("code", shed.put("empty.py", ""), "input/code")
    command = {"ImageUri": "trainshed", "ContainerEntrypoint": ["python3", f"{ROOT}/input/code/empty.py"]}
    job = request(inputs=[code], AppSpecification=command)
    del job["ProcessingJobName"]

    chain = _create_chain(shed, job, STEPS)
    steps, jobs = [], []
    for _ in range(ROUNDS):
        steps += timed(lambda: _execute(shed, chain), 3)
        jobs += timed(lambda: _run_one_by_one(shed, job), 3)
    steps_ms = report(f"A chain of {STEPS} empty steps", steps)
    judge("The chain, over the same jobs", steps_ms / report(f"{STEPS} empty jobs", jobs), under=1.2)
    metaflow_ms = report("Metaflow's local run of such a chain", peers.plain("metaflow", 5, STEPS))
    judge("Times faster than Metaflow", metaflow_ms / steps_ms, at_least=1)

    cached = _create_chain(shed, job, STEPS, CacheConfig={"Enabled": True, "ExpireAfter": "P1D"})
    _execute(shed, cached)
    cached_ms = report("The chain, all from the cache", timed(lambda: _execute_from_cache(shed, cached), 10))
    judge("The same, ms", cached_ms, under=300)

    short_ms = _cost_of_a_step(shed, job, length=50, runs=5)
    judge(
        "A step of 500, over one of 50",
        _cost_of_a_step(shed, job, length=500, runs=1) / short_ms,
        under=NOISE,
    )


def _cost_of_a_step(shed, job, length, runs):
    chain = _create_chain(shed, job, length)
    times = timed(lambda: _execute(shed, chain), runs, warm_up=0)
    return report(f"One step in a chain of {length}", [seconds / length for seconds in times])


def _create_chain(shed, job, length, **step_fields):
    """Return the name of a new pipeline, each of whose steps runs the job after the step before."""
    steps = []
    for number in range(length):
        # Steps with equal requests might pass for one another in a cache.
        arguments = {**job, "Environment": {"STEP": str(number)}}
        step = {"Name": f"step-{number}", "Type": "Processing", "Arguments": arguments, **step_fields}
        if steps:
            step["DependsOn"] = [steps[-1]["Name"]]
        steps.append(step)
    name = unique()
    definition = json.dumps({"Version": "2020-12-01", "Steps": steps})
    shed.client("sagemaker").create_pipeline(PipelineName=name, PipelineDefinition=definition, RoleArn=ROLE)
    return name


def _execute(shed, pipeline):
    """Run the pipeline, and return the details of the execution once it has succeeded."""
    execution = wait_for_end(shed.connection, start_execution(shed.connection, pipeline, {}))
    assert execution["status"] == "succeeded", execution["failure_reason"]
    return execution


def _execute_from_cache(shed, pipeline):
    assert all(step["cached_from"] for step in _execute(shed, pipeline)["steps"])


def _run_one_by_one(shed, job):
    for _ in range(STEPS):
        name = unique()
        shed.connection.sagemaker("CreateProcessingJob", {**job, "ProcessingJobName": name})
        # Nothing but the wait, so that the jobs bear no cost that the steps are spared.
        waited = {"job": f"processing/{name}", "timeout_s": 30}
        while not shed.connection.call_api("GET", "/_trainshed/wait", waited)["finished"]:
            pass
    assert shed.show(name)["ProcessingJobStatus"] == "Completed"


if __name__ == "__main__":
    with temporary_shed() as shed:
        pipelines(shed)

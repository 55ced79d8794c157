"""The time to submit, show, drain and stop a queue, at several lengths: python benchmarks/long_queue.py [JOBS...]"""

import sys
import time

from common import judge, report, temporary_shed, timed

from support.shed import BUCKET, ROLE, entrypoint, resources
from support.waiting import wait_until


def submit(shed, name):
    request = {
        "TrainingJobName": name,
        "RoleArn": ROLE,
        "AlgorithmSpecification": entrypoint("true"),
        "OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/"},
        "ResourceConfig": resources(InstanceType="ml.g5.xlarge"),
        "StoppingCondition": {"MaxRuntimeInSeconds": 600},
    }
    shed.connection.sagemaker("CreateTrainingJob", request)


def fill(shed, stem, count):
    """Queue jobs behind one that holds both GPUs, and return that one and the seconds for each."""
    holder = shed.hold(ResourceConfig=resources(InstanceType="ml.g5.12xlarge"))
    started = time.perf_counter()
    for number in range(count):
        submit(shed, f"{stem}-{number}")
    return holder, (time.perf_counter() - started) / count


def is_final(shed, name):
    return shed.connection.call_api("GET", "/_trainshed/wait", {"job": name, "timeout_s": 20})["finished"]


def measure(count):
    print(f"{count:,} jobs")
    with temporary_shed("fake_gpus = 2\nslots = 4") as shed:
        holder, submit_s = fill(shed, "drained", count)
        report("Submitting, for each job", [submit_s])
        report("Showing the last, with its position", timed(lambda: shed.show(f"drained-{count - 1}"), 20))
        started = time.perf_counter()
        shed.release(holder)
        wait_until(lambda: is_final(shed, f"drained-{count - 1}"), 3600)
        drain_s = (time.perf_counter() - started) / count
        report("Draining, for each job", [drain_s])
        fill(shed, "stopped", count)
        started = time.perf_counter()
        shed.cli("shutdown", "--stop-jobs", check=True)
        report("shutdown --stop-jobs", [time.perf_counter() - started], "s")
    return submit_s + drain_s


if __name__ == "__main__":
    costs = [measure(int(count)) for count in sys.argv[1:] or (1000, 10_000)]
    judge("Cost of a job in the longest queue, against the shortest", costs[-1] / costs[0], under=1.25)

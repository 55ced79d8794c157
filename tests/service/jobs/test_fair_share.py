"""The queue of a service that several keys share."""

from support.keys import invite
from support.shed import resources
from support.waiting import wait_until

WAIT = "import time; print('at the gate', flush=True); time.sleep(600)"
ONE_GPU = {"ResourceConfig": resources(InstanceType="ml.g5.xlarge")}


def started_at(shed, name):
    return shed.wait(name)["Trainshed"]["attempts"][0]["started_at"]


def waiting_for(shed, name):
    return shed.show(name)["Trainshed"]["waiting_for"]


def test_a_keys_single_job_goes_before_a_busy_keys_many_even_after_a_crash(new_shed):
    shed = new_shed("slots = 1\nfake_gpus = 0")
    _, member = invite(shed)
    running = shed.hold()
    many = [shed.submit("pass") for _ in range(30)]
    single = member.submit("pass")

    shed.kill_service()

    positions = [shed.show(name)["Trainshed"]["queue_position"] for name in (single, many[0], many[-1])]
    assert positions == [1, 2, 31]
    assert "31 in the queue" in shed.cli("show", many[-1]).stdout
    assert "Waiting for a slot" in waiting_for(shed, many[-1])
    assert "and 11 more" in shed.cli("status").stdout
    shed.release(running)
    assert started_at(shed, single) < started_at(shed, many[0]) < started_at(shed, many[-1])


def test_limits_hold_back_one_keys_jobs_and_no_others(new_shed):
    shed = new_shed('slots = 8\nfake_gpus = 4\n[key_limits."*"]\njobs = 2\ngpus = 1\n[key_limits.owner]\n')
    _, member = invite(shed)
    first = member.hold(WAIT, **ONE_GPU)

    second = member.submit("pass", **ONE_GPU)
    assert "limit of GPUs is 1" in waiting_for(shed, second)
    member.hold(WAIT)
    assert "limit of jobs is 2" in waiting_for(shed, member.submit(WAIT))
    assert "its key's limit is 1" in member.failure(
        "pass", ResourceConfig=resources(InstanceType="ml.g5.12xlarge")
    )
    shed.run("pass", **ONE_GPU)

    member.stop(first)
    assert shed.wait(second)["TrainingJobStatus"] == "Completed"


def test_a_job_without_gpus_passes_a_long_line_that_waits_for_them(new_shed):
    shed = new_shed("slots = 2\nfake_gpus = 1")
    shed.hold(**ONE_GPU)
    line = [shed.submit(WAIT, **ONE_GPU) for _ in range(30)]

    shed.run("pass")

    wait_until(lambda: "Waiting for 1 GPU" in waiting_for(shed, line[-1]))


def test_a_request_that_cannot_be_planned_fails_alone(shed):
    broken = {"sagemaker_submit_directory": "not json"}

    reason = shed.failure("pass", options={"function": True}, HyperParameters=broken)

    assert "sagemaker_submit_directory is 'not json'" in reason
    shed.run("pass")

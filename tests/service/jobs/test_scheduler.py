"""The queue and GPU allocation, on a fake inventory."""

from support.shed import resources
from support.waiting import wait_until

REPORT = """
import gate, os, subprocess
listed = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout
print(os.environ["CUDA_VISIBLE_DEVICES"], os.environ["SM_NUM_GPUS"], listed.count("GPU-fake"))
gate.wait()
"""


def on(instance_type, max_runtime_s=600):
    return {
        "ResourceConfig": resources(InstanceType=instance_type),
        "StoppingCondition": {"MaxRuntimeInSeconds": max_runtime_s},
    }


def waiting_for(shed, name):
    return shed.show(name)["Trainshed"]["waiting_for"]


def test_each_job_sees_only_its_gpus_and_the_rest_wait(new_shed):
    shed = new_shed("fake_gpus = 2")
    first, second = (shed.hold(REPORT, **on("ml.g5.xlarge")) for _ in range(2))
    large = shed.submit(REPORT, **on("ml.g5.12xlarge"))

    assert [shed.printed(name)[0] for name in (first, second)] == ["0 1 1", "1 1 1"]
    assert waiting_for(shed, large) == "Waiting for 2 GPUs of this machine's 2"
    assert shed.show(large)["SecondaryStatus"] == "Pending"
    assert [gpu["job"] for gpu in shed.status()["gpus"]] == [first, second]
    assert shed.printed(shed.run("import os; print(repr(os.environ['CUDA_VISIBLE_DEVICES']))")) == ["''"]

    for name in (first, second):
        shed.release(name)
    shed.wait_for_log(large, "0,1 2 2")
    assert "have 4 GPUs. It gets this machine's 2." in shed.log(large)


def test_a_requests_own_device_numbers_count_the_jobs_gpus(new_shed):
    shed = new_shed("fake_gpus = 2")
    shed.hold(**on("ml.g5.xlarge"))

    name = shed.hold(REPORT, Environment={"CUDA_VISIBLE_DEVICES": "0,1"}, **on("ml.g5.xlarge"))

    assert shed.printed(name)[0] == "1 1 1"


def test_backfill_takes_only_jobs_that_cannot_delay_the_large_one(new_shed):
    shed = new_shed("fake_gpus = 2")
    running = shed.hold(**on("ml.g5.xlarge", 600))
    large = shed.submit("pass", **on("local_gpu"))
    long = shed.submit("pass", **on("ml.g5.xlarge", 9000))

    shed.run("pass", **on("ml.g5.xlarge", 100))

    assert waiting_for(shed, long) == f"Waiting for 1 GPU, behind {large}"
    shed.release(running)
    starts = [shed.wait(name)["Trainshed"]["attempts"][0]["started_at"] for name in (large, long)]
    assert starts == sorted(starts)


def test_without_a_gpu_an_ml_type_runs_on_the_cpu_and_local_gpu_fails_at_once(shed):
    assert "It runs on the CPU" in shed.log(shed.run("pass", **on("ml.p3.2xlarge")))
    assert "local_gpu needs a GPU" in shed.failure("pass", **on("local_gpu"))


def test_peaks_are_recorded_and_a_job_that_would_not_fit_is_told(shed):
    script = """
        import time
        memory = bytearray(b"x") * (200 << 20)
        open("/opt/ml/checkpoint", "wb").truncate(2 << 30)
        while time.process_time() < 0.3:
            pass
    """

    details = shed.show(shed.run(script, ResourceConfig=resources(VolumeSizeInGB=1)))["Trainshed"]

    assert 200 << 20 < details["usage"]["memory_bytes"] < 400 << 20
    assert details["usage"]["cpu_s"] >= 0.3
    assert any("2.0 GiB of disk" in notice and "1 GiB" in notice for notice in details["notices"])


def test_a_running_jobs_use_is_visible(shed):
    name = shed.hold("memory = bytearray(b'x') * (100 << 20); import gate; gate.wait()")

    wait_until(lambda: shed.show(name)["Trainshed"]["usage"]["memory_bytes"] > 100 << 20)
    shed.release(name)


def test_an_agent_that_has_measured_a_gpu_takes_no_other_job(new_shed):
    shed = new_shed("fake_gpus = 1")
    names = [shed.submit("", **on("ml.g5.xlarge")) for _ in range(6)]

    hosts = [shed.wait(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"] for name in names]

    assert len({host["agent_pid"] for host in hosts}) == len(names)

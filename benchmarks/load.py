"""What long, large and many jobs cost."""

import array
import io
import os
import random
import resource
import sys
import tarfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from common import judge, output_of, peak_memory_mb, report, service_processes, timed

from support.history import add_old_jobs
from support.shed import BUCKET, GATED, Shed

LOOP = """
import os, time
ends_at = time.monotonic() + 60
for step in range(10**9):
    step_ends_at = time.monotonic() + 0.1
    while time.monotonic() < step_ends_at:
        pass
    print(f"step={step} loss={1 / (step + 1):.6f}", flush=True)
    if step % 100 == 0:
        with open(os.environ.get("SM_MODEL_DIR", "x/y") + "/../checkpoints/state", "wb") as state:
            state.write(bytes(1 << 20))
    if time.monotonic() > ends_at:
        break
print(time.process_time())
"""
LINES = 5_000_000


def overhead(shed):
    """Processor time for a 60 s loop with 10 log lines a second, a metric, and a checkpoint every 10 s."""
    for folder in ("x/y", "x/checkpoints"):
        os.makedirs(folder)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output_of(sys.executable, "-c", LOOP)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    bare_s = report(
        "The bare process", [after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime], "s"
    )

    shed.run("print('loss=1')")
    time.sleep(2)
    spent = {process: _processor_s(process) for process in service_processes(shed)}
    metrics = [{"Name": "loss", "Regex": "loss=([0-9.]+)"}]
    name = shed.submit(
        f"{LOOP}\n{GATED}",
        CheckpointConfig={"S3Uri": f"s3://{BUCKET}/state"},
        AlgorithmSpecification={
            "TrainingImage": "trainshed",
            "TrainingInputMode": "File",
            "MetricDefinitions": metrics,
        },
    )
    time.sleep(62)  # Steady output may come 1.5 s late.
    # Read while the agent and the sandbox's first process are still there to be asked.
    keeper, service, *_ = spent
    script, everyone = shed.processes(name), (keeper, service, *service.children(recursive=True))
    costs = [_processor_s(each) - spent.get(each, 0) for each in everyone if each not in script]
    assert shed.printed(name)[-1] == "at the gate"
    ours_s = sum(costs)
    shed.release(name)
    report("The service", [costs[1]])
    report("The keeper, nursery, agent and first process", [ours_s - costs[1]])
    judge("Percent of the bare process", 100 * ours_s / bare_s, under=1)


def packing(shed):
    """1 GB of float32 weights, from the script's end to a durable model.tar.gz."""
    dice = random.Random(0)
    block = array.array(
        "f", (dice.gauss(0, 0.02) for _ in range(2_500_000))
    ).tobytes()  # Far above gzip's window.
    script = f"""
        import time
        block = open("/opt/ml/input/data/block/block", "rb").read()
        with open("/opt/ml/model/weights", "wb") as weights:
            for _ in range(100):
                weights.write(block)
            __import__("os").fsync(weights)
        {GATED}
        print(time.time())
    """
    source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": shed.put("block", block)}}
    peaks = []

    def as_job():
        name = shed.hold(script, InputDataConfig=[{"ChannelName": "block", "DataSource": source}])
        agent = shed.show(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"]
        shed.release(name)
        while shed.show(name)["TrainingJobStatus"] == "InProgress":
            try:
                peaks.append(peak_memory_mb(agent))
            except (OSError, KeyError):
                break
            time.sleep(0.05)
        shed.wait(name)
        shed.connection.request("s3", "PUT", f"/{BUCKET}/flushed")
        return time.time() - float(shed.printed(name)[-1])

    def with_tarfile():
        with tarfile.open("model.tar.gz", "w:gz") as tar:
            for number in range(100):
                member = tarfile.TarInfo(str(number))
                member.size = len(block)
                tar.addfile(member, io.BytesIO(block))

    ours_ms = report("trainshed", timed(as_job, 3, warm_up=0))
    judge(
        "Times faster than tarfile", report("tarfile, w:gz", timed(with_tarfile, 1, 0)) / ours_ms, at_least=10
    )
    judge("The agent's peak memory, MB", max(peaks), under=150)
    sizes = [each["Size"] for each in shed.client("s3").list_objects_v2(Bucket=BUCKET)["Contents"]]
    report(
        "Our archive's size, in percent of tarfile's",
        [100 * max(sizes) / os.path.getsize("model.tar.gz")],
        "%",
    )


def logs(shed):
    """A job that prints 5 million lines, while it is described every 50 ms."""
    sagemaker = shed.client("sagemaker")
    Path("prints.py").write_text(script := f"for n in range({LINES}): print(f'step {{n}} of a long run')")
    unbuffered = f"PYTHONUNBUFFERED=1 {sys.executable} prints.py | cat > /dev/null"
    report(
        "The script alone, unbuffered as on AWS, into cat",
        [LINES / timed(lambda: output_of("sh", "-c", unbuffered), 1, 0)[0]],
        "lines/s",
    )
    rates, describes = [], []
    for _ in range(3):
        started, name, statuses = time.perf_counter(), shed.submit(script), ["InProgress"]

        def describe(name=name, statuses=statuses):
            statuses.append(sagemaker.describe_training_job(TrainingJobName=name)["TrainingJobStatus"])

        while statuses[-1] == "InProgress":
            describes += timed(describe, 1, warm_up=0, pause_s=0.05)
        rates.append(LINES / (time.perf_counter() - started))
        printed = (line for line in shed.cli("logs", name).stdout.splitlines() if line.startswith("step"))
        assert all(line == f"step {n} of a long run" for n, line in zip(range(LINES), printed, strict=True))
    judge("Lines a second, with none lost", report("trainshed", rates, "lines/s"), at_least=300_000)
    report("Describe meanwhile", describes)
    judge("Its 99th percentile, ms", 1000 * sorted(describes)[len(describes) * 99 // 100], under=50)


def history(shed):
    """Describe and List through boto3, on two services that take turns."""
    with closing(Shed(Path("larger").resolve())) as larger:
        sheds = {10_000: shed, 100_000: larger}
        for count, each in sheds.items():
            add_old_jobs(each, count)
            each.run("", name="latest")
        calls = {
            "Describe": lambda api, _: api.describe_training_job(TrainingJobName="latest"),
            "List the first 100": lambda api, _: api.list_training_jobs(MaxResults=100),
            "List 100 from the middle": lambda api, at: api.list_training_jobs(
                MaxResults=100, CreationTimeBefore=at
            ),
            "List by a rare status": lambda api, _: api.list_training_jobs(StatusEquals="Completed"),
        }
        for label, call in calls.items():
            times = {count: [] for count in sheds}
            for count in [*sheds] * 15:
                middle = time.time() - 2 * 86400 + count / 2
                times[count] += timed(partial(call, sheds[count].client("sagemaker"), middle), 3)
            few, many = (report(f"{label}, {count:,} jobs", times[count]) for count in sheds)
            judge("The growth", many / few, under=1.5)


def _processor_s(process):
    """Of all threads, finer than the ticks that psutil counts."""
    return time.clock_gettime(~process.pid << 3 | 2)  # The id that clock_getcpuclockid gives.

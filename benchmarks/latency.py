"""How long a job takes from its submission to its result."""

import json
import subprocess
import sys
import time
from pathlib import Path

import peers
from common import judge, output_of, report, service_processes, timed
from peers import SDK_PYTHON

import trainshed
from support.shed import BUCKET, ROLE, TRAINSHED, archive, resources, unique

FIRST_STEP = """
import time, torch
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.AdamW(model.parameters())
model(torch.ones(8)).backward()
optimizer.step()
print(time.time())
"""
FIRST_USE = """
import time
started = time.perf_counter()
import trainshed
double = trainshed.remote(keep_alive_period_in_seconds=600)(lambda x: 2 * x)
decorated = time.perf_counter()
double(1)
print(decorated - started, time.perf_counter() - started)
"""
SDK_CALLS = """
import time
from sagemaker.remote_function import remote
for keep_alive_s in (0, 600):
    double = remote(instance_type="ml.m5.large", keep_alive_period_in_seconds=keep_alive_s)(lambda x: 2 * x)
    for _ in range(4):
        time.sleep(3 * bool(keep_alive_s))
        started = time.perf_counter()
        double(1)
        print("seconds", time.perf_counter() - started)
"""
SDK_FITS = """
import json, time
from sagemaker.sklearn import SKLearn
times = []
for _ in range(11):
    started = time.perf_counter()
    SKLearn("trivial.py", "1.2-1", role="bench", instance_type="ml.m5.large").fit()
    times.append(time.perf_counter() - started)
print(json.dumps(times[1:]))
"""
ROUNDS = 5  # Close contenders take turns, so that a slow minute of the machine meets both.
TORCHX_IMPORT_S = 5  # More than it needs.


def one_script(shed):
    """An empty script, from submission to result, with no warm pool."""
    Path("trivial.py").touch()
    report("python trivial.py", timed(lambda: output_of(sys.executable, "trivial.py"), 30))
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours += timed(lambda: trainshed.Estimator("trivial.py").fit(logs=False), 10)
        theirs += peers.plain("torchx", 10)
    ours_ms = report("trainshed.Estimator", ours)
    judge(
        "trainshed through boto3, ms",
        report("boto3, polled every 10 ms", timed(_through_boto3(shed), 30)),
        under=250,
    )
    time.sleep(1)
    memory = [process.memory_full_info() for process in service_processes(shed)]
    report("The idle service's processes, resident", [sum(each.rss for each in memory) / 1e6], "MB")
    judge("The same, with shared pages counted once, MB", sum(each.pss for each in memory) / 1e6, under=88)
    judge(
        "Times faster than TorchX",
        report("TorchX local_cwd, polled every 10 ms", theirs) / ours_ms,
        at_least=1,
    )
    judge("Times faster than Ray Jobs", report("Ray Jobs", peers.ray("ray_job", 7)) / ours_ms, at_least=15)
    if local_mode := peers.sdk_local_mode(7):
        judge(
            "Times faster than local mode", report("The SDK's local mode", local_mode) / ours_ms, at_least=15
        )


def many_scripts(shed):
    """Empty scripts, all submitted and then all awaited."""
    Path("trivial.py").touch()
    rates = {}
    _run_all(5)
    for count in (50, 500):
        ours, theirs = [], []
        for _ in range(9 if count == 50 else 3):
            ours += timed(lambda count=count: _run_all(count), 1, warm_up=0, pause_s=1)
            theirs += peers.plain("torchx", 1, count)
        rates[count] = report(f"trainshed, {count} jobs", [count / each for each in ours], "jobs/s")
        theirs_rate = report(f"TorchX, {count} jobs", [count / each for each in theirs], "jobs/s")
        judge("Times TorchX's rate", rates[count] / theirs_rate, at_least=1)
    judge("The rate at 500 over that at 50", rates[500] / rates[50], at_least=0.9)


def thousands_of_scripts(shed):
    """5,000 empty scripts, once. TorchX is given as long as trainshed took."""
    count = 5000
    Path("trivial.py").touch()
    (seconds,) = timed(lambda: _run_all(count), 1, warm_up=0)
    rate = report(f"trainshed, {count} jobs", [count / seconds], "jobs/s")
    try:
        (theirs,) = peers.plain("torchx", 1, count, timeout=seconds + TORCHX_IMPORT_S)
    except subprocess.TimeoutExpired:
        print(f"  TorchX had not finished after those {seconds:.0f} s.")
        return
    judge("Times TorchX's rate", rate / report("TorchX", [count / theirs], "jobs/s"), at_least=1)


def functions(shed):
    """A trivial function, each call in a fresh process."""
    cold, warm = (trainshed.remote(keep_alive_period_in_seconds=s)(lambda x: 2 * x) for s in (0, 600))
    report("trainshed.remote, cold", timed(lambda: cold(1), 30, warm_up=3))
    warm_ms = report("trainshed.remote, warm, back to back", timed(lambda: warm(1), 100, warm_up=3))
    report("trainshed.remote, warm, 0.2 s apart", timed(lambda: warm(1), 30, pause_s=0.2))
    bare_ms = report("A bare interpreter's start", timed(lambda: output_of(sys.executable, "-c", ""), 30))
    judge("A warm call, in bare starts", warm_ms / bare_ms, under=1.7)
    judge(
        "Times faster than submitit", report("submitit", peers.plain("submitit", 10)) / warm_ms, at_least=20
    )
    ray_ms = report("A Ray task with a fresh worker", peers.ray("ray_task", 10))
    judge("Times faster than that", ray_ms / warm_ms, at_least=20)
    runs = [list(map(float, output_of(sys.executable, "-c", FIRST_USE).split()[-2:])) for _ in range(11)][1:]
    report("import trainshed, and decorate", [run[0] for run in runs])
    judge(
        "With the first call, ms", report("That, and a first warm call", [run[1] for run in runs]), under=150
    )


def pytorch(shed):
    """To the first optimizer step of a PyTorch script."""

    def to_first_step(start):
        started = time.time()
        return float(start()) - started

    def as_job(**options):
        return shed.printed(shed.run(FIRST_STEP, options={"interpreter": str(SDK_PYTHON), **options}))[-1]

    Path("train.py").write_text(FIRST_STEP)
    bare_ms = report(
        "python train.py", timed(lambda: to_first_step(lambda: output_of(SDK_PYTHON, "train.py")), 5)
    )
    report("A cold job", timed(lambda: to_first_step(as_job), 5))
    warm = timed(lambda: to_first_step(lambda: as_job(warm=True)), 9, warm_up=2, pause_s=1)
    judge("Times faster than bare Python", bare_ms / report("A warm job", warm), at_least=10)


def sdk(shed):
    """The unmodified SDK v2, without the time of its import."""
    Path("trivial.py").touch()
    fits = json.loads(
        shed.cli("run", "--own-python", SDK_PYTHON, "-c", SDK_FITS, check=True).stdout.splitlines()[-1]
    )
    ours_ms = report("fit() of an empty script", fits)
    if local_mode := peers.sdk_local_mode(7):
        judge(
            "Times faster than local mode", report("The SDK's local mode", local_mode) / ours_ms, at_least=1
        )
    printed = shed.cli("run", SDK_PYTHON, "-c", SDK_CALLS, check=True).stdout.splitlines()
    times = [float(line.split()[1]) for line in printed if line.startswith("seconds")]
    report("@remote, cold", times[1:4])
    judge("A warm call, ms", report("@remote, warm", times[5:]), under=3000)


def commands(shed):
    """Whole processes."""
    for _ in range(25):
        shed.run("")
    judge("ls, ms", report("trainshed ls", timed(lambda: output_of(TRAINSHED, "ls"), 20)), under=172)

    def from_cold():
        output_of(TRAINSHED, "shutdown")
        return timed(lambda: output_of(TRAINSHED, "ls"), 1, warm_up=0, pause_s=0.5)[0]

    judge("A cold start, ms", report("trainshed ls, starting the service", timed(from_cold, 7)), under=1000)


def _run_all(count):
    estimator = trainshed.Estimator("trivial.py")
    for job in [estimator.fit(wait=False) for _ in range(count)]:
        job.wait()


def _through_boto3(shed):
    sagemaker, source = shed.client("sagemaker"), shed.put("trivial.tar.gz", archive({"train.py": ""}))

    def run():
        name = unique()
        sagemaker.create_training_job(
            TrainingJobName=name,
            RoleArn=ROLE,
            AlgorithmSpecification={"TrainingImage": "trainshed", "TrainingInputMode": "File"},
            HyperParameters={"sagemaker_program": "train.py", "sagemaker_submit_directory": source},
            OutputDataConfig={"S3OutputPath": f"s3://{BUCKET}"},
            ResourceConfig=resources(),
            StoppingCondition={"MaxRuntimeInSeconds": 60},
        )
        while (
            status := sagemaker.describe_training_job(TrainingJobName=name)["TrainingJobStatus"]
        ) == "InProgress":
            time.sleep(0.01)
        assert status == "Completed"

    return run

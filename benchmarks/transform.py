"""A transform job on a large CSV file, beside a plain loop over the same hooks."""

import argparse
import hashlib
import time
from contextlib import suppress
from pathlib import Path

import psutil
from built_in_xgboost import write_rows
from common import judge, output_of, peak_memory_mb, report, temporary_shed

from support.components import python_of
from support.models import SKLEARN_IMAGE, create_model, submit_transform
from support.shed import BUCKET, archive, unique

RUNS = 3
_POLL_S = 0.2
HOOKS = """
import io
import numpy
from sklearn.linear_model import Ridge

def model_fn(model_dir):
    rows = numpy.random.default_rng(0).normal(size=(200, 50))
    return Ridge().fit(rows, rows[:, 0])

def input_fn(body, content_type):
    return numpy.loadtxt(io.StringIO(body), delimiter=",", ndmin=2)[:, 1:]

def predict_fn(rows, model):
    return model.predict(rows)

def output_fn(predictions, accept):
    return "".join(f"{value:.4f}\\n" for value in predictions), accept
"""
PLAIN_LOOP = """
import hooks

model = hooks.model_fn("")
with open("rows.csv") as rows, open("rows.csv.out", "w") as output:
    while body := rows.read(6 << 20) + rows.readline():
        predictions = hooks.predict_fn(hooks.input_fn(body, "text/csv"), model)
        output.write(hooks.output_fn(predictions, "text/csv")[0])
"""
# One thread each, so that both do the same work on any machine.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def run_plain():
    started = time.perf_counter()
    output_of(python_of("sdk-v2"), "-c", PLAIN_LOOP, env=ONE_THREAD)
    return time.perf_counter() - started


def run_job(shed, model, uri, concurrency):
    """Return the seconds from CreateTransformJob to the job's end, and the peak megabytes of agent and service."""
    started = time.perf_counter()
    data = {"S3DataType": "S3Prefix", "S3Uri": uri}
    name = submit_transform(shed, model, {}, data=data, MaxConcurrentTransforms=concurrency)
    agent_mb = 0
    while not shed.connection.call_api("GET", "/_trainshed/wait", {"job": name, "timeout_s": _POLL_S})[
        "finished"
    ]:
        for attempt in shed.show(name)["Trainshed"]["attempts"]:
            with suppress(OSError, KeyError):  # The agent has not started, or has just ended.
                agent_mb = peak_memory_mb(attempt["hosts"]["algo-1"]["agent_pid"])
    seconds = time.perf_counter() - started
    assert shed.show(name)["TransformJobStatus"] == "Completed", shed.log(name)
    written = shed.client("s3").head_object(Bucket=BUCKET, Key=f"{name}/out/rows.csv.out")
    assert written["ETag"].strip('"') == hashlib.md5(Path("rows.csv.out").read_bytes()).hexdigest()
    return seconds, agent_mb + psutil.Process(shed.status()["pid"]).memory_info().rss / 1e6


def transform(shed, size_mb=1000):
    """A scikit-learn model scores CSV with 50 features, in requests of 6 MB, beside a plain loop."""
    with (shed.home / "config.toml").open("a") as config:
        config.write(f'[[images]]\npattern = "{SKLEARN_IMAGE}"\ninterpreter = "{python_of("sdk-v2")}"\n')
    write_rows(Path("rows.csv"), size_mb)
    Path("hooks.py").write_text(HOOKS)
    shed.client("s3").upload_file("rows.csv", BUCKET, "scoring/rows.csv")
    container = {
        "Image": SKLEARN_IMAGE,
        "ModelDataUrl": shed.put(unique(), archive({"code/hooks.py": HOOKS})),
        "Environment": {"SAGEMAKER_PROGRAM": "hooks.py", **ONE_THREAD},
    }
    model = create_model(shed, container)
    uri = f"s3://{BUCKET}/scoring/"
    plain = []
    jobs = []
    for _ in range(RUNS):
        plain.append(run_plain())
        jobs.append(run_job(shed, model, uri, 1))
    plain_s = report(f"{size_mb} MB, a plain loop", plain, "s")
    job_s = report(f"{size_mb} MB, a transform job", [seconds for seconds, _ in jobs], "s")
    report(f"{size_mb} MB, a transform job with 2 requests at once", [run_job(shed, model, uri, 2)[0]], "s")
    judge("The job's time, over the plain loop's", job_s / plain_s, under=1.3)
    judge("Megabytes of the agent and the service", max(megabytes for _, megabytes in jobs), under=200)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size-mb", type=int, default=1000)
    size_mb = parser.parse_args().size_mb
    with temporary_shed() as shed:
        transform(shed, size_mb)

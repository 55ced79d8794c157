"""`trainshed why FILE` on large logs: processor time and peak memory, start-up included.

Run it with `.venv/bin/python benchmarks/diagnosis.py`. It fails if an answer is wrong or a target is missed.
"""

import argparse
import csv
import io
import json
import os
import random
import string
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

LIMIT_S = 5
LIMIT_MB = 100
# Four times the size may take at most this many times as long.
LIMIT_GROWTH = 5
FAILURE = """Traceback (most recent call last):
  File "/opt/ml/code/train.py", line 31, in <module>
    loss.backward()
RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB
"""
LAUNCHERS_REPORT = "ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: 1) local_rank: 1\n"
_random = random.Random(0)


def step(number: int) -> str:
    return f"2024-03-01 10:00:00,001 INFO step {number} loss={_random.random():.4f} validation_error=0.2\n"


def complaint(number: int) -> str:
    word = "".join(_random.choices(string.ascii_lowercase, k=12))
    return f"WARNING ValueError: {word} is no image, skipping\n{step(number)}"


def as_json(text: str) -> str:
    return "".join(
        json.dumps({"timestamp": 1709287200000, "message": line}) + ",\n" for line in text.splitlines()
    )


def as_csv(text: str) -> str:
    rows = io.StringIO()
    csv.writer(rows).writerows((1709287200000, line, "fit/algo-1-1709287200") for line in text.splitlines())
    return rows.getvalue()


def as_docker(text: str) -> str:
    record = {"stream": "stdout", "time": "2024-03-01T10:00:00.000000001Z"}
    return "".join(json.dumps({"log": line} | record) + "\n" for line in text.splitlines(keepends=True))


# What stands before and after the events of an export.
FRAMES = {
    "CloudWatch JSON": ('{"events": [\n', '{"timestamp": 1709287200000, "message": ""}]}'),
    "CloudWatch CSV": ("timestamp,message,logStreamName\n", ""),
}
# What fills the log, what is done to its text, and its encoding.
SHAPES: dict[str, tuple[Callable[[int], str], Callable[[str], str], str]] = {
    "training steps": (step, str, "utf-8"),
    "one line": (step, lambda text: text.replace("\n", " "), "utf-8"),
    "progress bar": (lambda number: f"#015 40%|####  | {number}/9999 [00:11<00:46, 7.5it/s]", str, "utf-8"),
    "harmless errors": (complaint, str, "utf-8"),
    "harmless errors, one line": (complaint, lambda text: text.replace("\n", " "), "utf-8"),
    "CloudWatch JSON": (step, as_json, "utf-8"),
    "CloudWatch CSV": (step, as_csv, "utf-8"),
    "Docker JSON": (step, as_docker, "utf-8"),
    "UTF-16": (step, str, "utf-16-le"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), metavar="SHAPE")
    options = parser.parse_args()
    size = options.megabytes * 10**6

    missed = []
    print(f"{'log':<28}{'quarter, s':>12}{'whole, s':>10}{'peak, MB':>10}")
    with tempfile.TemporaryDirectory() as scratch:
        for shape in options.shapes:
            quarter_s, _ = measure(Path(scratch), shape, size // 4)
            whole_s, peak_mb = measure(Path(scratch), shape, size)
            print(f"{shape:<28}{quarter_s:>12.2f}{whole_s:>10.2f}{peak_mb:>10.0f}")
            if whole_s > min(LIMIT_S, quarter_s * LIMIT_GROWTH) or peak_mb > LIMIT_MB:
                missed.append(shape)
    if missed:
        sys.exit(f"Missed a target: {', '.join(missed)}.")


def measure(scratch: Path, shape: str, size: int) -> tuple[float, float]:
    """Return the seconds of CPU and the peak megabytes that `why` needs for one log.

    One rank fails in the middle, so that reading only the ends cannot find the cause. The launcher reports
    it at the end. Without that report, the steps that follow would show a job that had survived the error.
    """
    line, change, encoding = SHAPES[shape]
    log = scratch / "job.log"
    opening, closing = FRAMES.get(shape, ("", ""))
    with log.open("wb") as file:
        file.write(opening.encode())
        for half, text_after in ((size // 2, FAILURE), (size, LAUNCHERS_REPORT)):
            while file.tell() < half:
                file.write(change("".join(map(line, range(1000)))).encode(encoding))
            file.write(change(f"\n{text_after}").encode(encoding))
        file.write(closing.encode())

    command = [sys.executable, "-m", "trainshed", "why", "--json", str(log)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | {"TRAINSHED_HOME": str(scratch)}
    ) as why:
        assert why.stdout
        answer = json.load(why.stdout)
        usage = os.wait4(why.pid, 0)[2]
    if answer["kind"] != "gpu_oom":
        sys.exit(f"Wrong answer for {shape}: {answer}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    ) / 10**6


if __name__ == "__main__":
    main()

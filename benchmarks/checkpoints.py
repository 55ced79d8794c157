"""What checkpoints cost a job, and whether real frameworks resume from them.

    python benchmarks/checkpoints.py [--python PYTHON] [PART...]

The part `frameworks` needs an interpreter that has torch, transformers, accelerate, lightning and lightgbm.
"""

import argparse
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from checkpoint_programs import PROGRAMS
from common import judge, report, temporary_shed
from load import overhead

from support.shed import BUCKET, endings, unique
from support.waiting import wait_until

# A second process notes the longest time for which it did not run, and the saver its slowest `open`.
SAVER = """
import gate, multiprocessing, os, shutil, time
os.chdir("/opt/ml/checkpoints")
count, size, saves = (int(os.environ[name]) for name in ("COUNT", "SIZE", "SAVES"))
in_place = os.environ["HOW"] == "in place"
longest_stop = multiprocessing.Value("d", 0)

def watch_the_clock():
    while True:
        before = time.monotonic()
        time.sleep(0.005)
        longest_stop.value = max(longest_stop.value, time.monotonic() - before)

multiprocessing.Process(target=watch_the_clock, daemon=True).start()
block, longest_open = os.urandom(min(size, 1 << 20)), 0
for step in range(saves):
    folder = "only" if in_place else f"step-{step}"
    os.makedirs(folder, exist_ok=True)
    for number in range(count):
        before = time.monotonic()
        with open(f"{folder}/{number}", "wb") as file:
            longest_open = max(longest_open, time.monotonic() - before)
            for _ in range(size // len(block)):
                file.write(block)
    if step and not in_place:
        shutil.rmtree(f"step-{step - 1}")
    print("saved", time.time(), flush=True)
    time.sleep(1)
gate.wait()
print("paused", longest_stop.value, longest_open)
"""
FAULTS = 5


def large(shed):
    """One save of 2 GB, and then saves that follow one another faster than they can be copied."""
    _measure(shed, count=1, size=2000 << 20)


def many(shed):
    """The same for 3,000 files of 64 KiB."""
    _measure(shed, count=3000, size=64 << 10)


def frameworks(shed, python):
    """Each program is interrupted, or has its agent killed, at seeded moments, and must resume each time."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(_rehearse, shed, python), PROGRAMS))


def _measure(shed, *, count, size):
    for how, saves in (("once", 1), ("by rotation", 6), ("in place", 6)):
        prefix = f"{unique()}/"
        name = shed.submit(
            SAVER,
            Environment={"HOW": how, "COUNT": str(count), "SIZE": str(size), "SAVES": str(saves)},
            CheckpointConfig={"S3Uri": f"s3://{BUCKET}/{prefix}"},
        )
        wait_until(lambda: len(_objects(shed, prefix)) >= count, 600)  # noqa: B023
        stored_at = time.time()
        wait_until(lambda: "at the gate" in shed.printed(name), 600)  # noqa: B023
        shed.release(name)
        assert shed.wait(name)["TrainingJobStatus"] == "Completed", shed.log(name)

        lines = [line.split() for line in shed.printed(name)]
        saved_at = [float(words[1]) for words in lines if words[0] == "saved"]
        report(f"Saved {how}: from the first save to a stored one", [stored_at - saved_at[0]], "s")
        if saves > 1:
            report(f"Saved {how}: from the first save to the last", [saved_at[-1] - saved_at[0]], "s")
        judge(f"Saved {how}: the longest stop, in seconds", float(lines[-1][1]), under=1)
        # This includes the kernel's own time to empty a file.
        report(f"Saved {how}: the slowest call of open", [float(lines[-1][2])])
        for each in _objects(shed, prefix):
            shed.client("s3").delete_object(Bucket=BUCKET, Key=each["key"])


def _objects(shed, prefix):
    time.sleep(0.1)
    return shed.connection.call_api("GET", "/_trainshed/objects", {"bucket": BUCKET, "prefix": prefix})[
        "objects"
    ]


def _rehearse(shed, python, program):
    dice = random.Random(program)
    name = shed.submit(
        PROGRAMS[program],
        options={"interpreter": python},
        Environment={"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"},
        CheckpointConfig={"S3Uri": f"s3://{BUCKET}/{unique()}"},
        RetryStrategy={"MaximumRetryAttempts": FAULTS},
        StoppingCondition={"MaxRuntimeInSeconds": 3600},
    )

    def resumed_steps():
        return [int(line.split()[-1]) for line in shed.printed(name) if line.startswith("resumed at")]

    def has_begun(attempt):
        assert shed.show(name)["TrainingJobStatus"] == "InProgress", shed.log(name)[-3000:]
        time.sleep(0.2)
        return len(resumed_steps()) >= attempt

    faults = [dice.choice(["interrupt", "kill"]) for _ in range(FAULTS)]
    for attempt, fault in enumerate(faults, 1):
        wait_until(partial(has_begun, attempt), 600)
        time.sleep(dice.uniform(4, 10))
        if fault == "interrupt":
            shed.inject(name, fault)
        else:
            os.kill(
                shed.show(name)["Trainshed"]["attempts"][-1]["hosts"]["algo-1"]["agent_pid"], signal.SIGKILL
            )
    wait_until(partial(has_begun, FAULTS + 1), 600)
    shed.stop(name)
    assert "script_failed" not in endings(shed.wait(name)), shed.log(name)[-3000:]
    steps = resumed_steps()
    print(f"  {program}: after {', '.join(faults)}, it resumed at steps {steps[1:]}", flush=True)
    assert steps == sorted(steps)
    assert steps[-1] > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = {part.__name__: part for part in (overhead, large, many, frameworks)}
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all but the last by default")
    parser.add_argument("--python", default=sys.executable, type=os.path.abspath, help="for `frameworks`")
    arguments = parser.parse_args()
    for name in arguments.parts or list(parts)[:-1]:
        print(f"{name}: {parts[name].__doc__}", flush=True)
        with temporary_shed("retry_backoff_s = 0") as shed:
            if name == "frameworks":
                frameworks(shed, arguments.python)
            else:
                parts[name](shed)


if __name__ == "__main__":
    main()

"""The time from an edit to a prediction: process, train, deploy and predict, on scikit-learn's digits.

The scripts in loop/code run three ways: through each unmodified SDK against trainshed, bare, and through the
SDK's local mode. All three use the environment that trainshed builds for the image, and must give one answer.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import peers
from common import judge, output_of, report, temporary_shed

from support.components import python_of

PROGRAMS = Path(__file__).with_name("loop")
ROUNDS = 5
STAGES = ("processing", "training", "deploying and predicting")
WRITE_DIGITS = """
import numpy as np
from sklearn.datasets import load_digits
pixels, labels = load_digits(return_X_y=True)
np.savetxt("input/raw.csv", np.column_stack([labels, pixels]), fmt="%d", delimiter=",")
"""
REQUEST = json.dumps([[0.5] * 64])
# The least that an image needs for these scripts: no toolkit, no nginx and no gunicorn.
IMAGE_TRAIN = """#!/bin/sh
cd /opt/ml/code && SM_CHANNEL_TRAIN=/opt/ml/input/data/train SM_MODEL_DIR=/opt/ml/model exec python3 train.py
"""
IMAGE_SERVE = """#!/bin/env python3
import http.server, os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
sys.path.insert(0, "/opt/ml/code")
import inference
model = inference.model_fn("/opt/ml/model")

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self, answer="{}"):
        self.send_response(200)
        self.send_header("Content-Length", len(answer))
        self.end_headers()
        self.wfile.write(answer.encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET(inference.transform_fn(model, body, None, None)[0])

http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def whole_loop(shed):
    """Process, train, deploy and predict, without the time of the SDK's import."""
    shutil.copytree(PROGRAMS / "code", "code")
    os.mkdir("input")
    output_of(python_of("sdk-v2"), "-c", WRITE_DIGITS)
    first = _through_sdk(shed, "v3")
    report("SDK v3, with empty caches, so that the environment is built", [sum(first[1])], "s")

    python = shed.connection.call_api("GET", "/_trainshed/jobs/last/details")["environment"]["interpreter"]
    contenders = {"Bare scripts": partial(_bare, python)}
    for version in ("v2", "v3"):
        contenders[f"SDK {version}"] = partial(_through_sdk, shed, version)
        contenders[f"SDK {version}, warm"] = partial(_through_sdk, shed, version, "--warm")
    with ExitStack() as stack:
        if local_mode := stack.enter_context(peers.local_mode()):
            contenders["SDK v2's local mode"] = _in_local_mode(local_mode, python)
        seconds = _take_turns(contenders)

    totals = {}
    for name, runs in seconds.items():
        totals[name] = report(name, [sum(stages) for stages in runs])
        for stage, values in zip(STAGES, zip(*runs, strict=True), strict=True):
            report(f"    {stage}", values)
    for version in ("v2", "v3"):
        judge(
            f"SDK {version}, over the bare scripts",
            totals[f"SDK {version}"] / totals["Bare scripts"],
            under=1.3,
        )
        judge("The same, warm", totals[f"SDK {version}, warm"] / totals["Bare scripts"], under=1)


def _take_turns(contenders):
    """Edit the training script and run every contender, round after round. Return each run's stages, by name."""
    seconds = {name: [] for name in contenders}
    script = Path("code/train.py")
    for number in range(-1, ROUNDS):  # The first round fills the caches, and is not counted.
        trees = 100 + number
        script.write_text(re.sub(r"TREES = \d+", f"TREES = {trees}", script.read_text()))
        answers = []
        for name, run in contenders.items():
            time.sleep(1)  # The last contender's endpoint is still closing.
            answer, stages = run()
            answers.append(answer)
            if number >= 0:
                seconds[name].append(stages)
        assert all(answer == {**answers[0], "trees": trees} for answer in answers), answers
    return seconds


def _bare(python):
    for folder in ("train", "model"):
        os.makedirs(folder, exist_ok=True)
    marks = [time.perf_counter()]
    output_of(python, "code/prepare.py", ".")
    marks.append(time.perf_counter())
    output_of(python, "code/train.py", env={"SM_CHANNEL_TRAIN": "train", "SM_MODEL_DIR": "model"})
    marks.append(time.perf_counter())
    answer = output_of(python, "-B", "code/inference.py", "model", REQUEST)
    marks.append(time.perf_counter())
    return json.loads(answer), _between(marks)


def _through_sdk(shed, version, *flags):
    launcher = PROGRAMS / f"launch_{version}.py"
    shed.cli("run", *flags, python_of(f"sdk-{version}"), launcher, REQUEST, check=True, timeout=900)
    return _take_outcome()


def _in_local_mode(local_mode, python):
    """Build an image that holds the same environment, and return a function that runs the loop in it."""
    port = peers.free_port()
    prefixes = output_of(python, "-c", "import sys; print(sys.prefix, sys.base_prefix)").split()
    image = local_mode.podman.build(
        "loop",
        {"/bin/train": IMAGE_TRAIN, "/bin/serve": IMAGE_SERVE},
        f"ENV PATH={prefixes[0]}/bin:/bin",
        f"ENV PORT={port}",
        python=True,
        folders={*prefixes, *_system_libraries(prefixes[0])},
    )

    def run():
        local_mode.run(PROGRAMS / "launch_v2.py", REQUEST, image, port)
        return _take_outcome()

    return run


def _system_libraries(prefix):
    """Return the paths of the machine's libraries that an environment's compiled modules load."""
    linked = subprocess.run(["ldd", *Path(prefix).rglob("*.so")], capture_output=True, text=True).stdout
    return re.findall(r"=> ((?:/usr)?/lib\S+)", linked)


def _take_outcome():
    """Return the answer and the stages' seconds that a launcher has saved, and remove its file."""
    outcome = json.loads(Path("outcome.json").read_text())
    os.unlink("outcome.json")
    return outcome["answer"], _between(outcome["marks"])


def _between(marks):
    return [later - earlier for earlier, later in itertools.pairwise(marks)]


if __name__ == "__main__":
    with temporary_shed() as shed:
        whole_loop(shed)

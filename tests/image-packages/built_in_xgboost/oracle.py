"""Runs AWS's container on the cases, and writes one of the files in recorded/.

    git clone --branch BRANCH https://github.com/aws/sagemaker-xgboost-container CHECKOUT
    PYTHON oracle.py CHECKOUT recorded/TAG.json

BRANCH has the tag's name, but is release-3.0.5 for 3.0-5 and master for 3.2-0. PYTHON needs the image's
versions of xgboost, pandas, pyarrow and scikit-learn, and what requirements/containers.in adds to them.
"""

import collections.abc
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import cases

# The tests write the data with this Python too.
WRITING_PYTHON = Path(__file__).resolve().parents[3] / ".envs/xgboost/bin/python"
# AWS does not publish mlio on PyPI. The others serve only SageMaker Debugger, Dask and the model server.
ABSENT = """
    mlio mlio.integ mlio.integ.arrow mlio.integ.numpy mlio.integ.scipy smdebug smdebug.xgboost
    sagemaker_xgboost_container.distributed_gpu sagemaker_xgboost_container.algorithm_mode.serve
"""
# These versions take the column of weights for a feature, and the container of 0.90 fails on `accuracy` for
# several classes.
UNFIT_CASES = {"0.90": ["csv-weights", "libsvm"], "1.0.0": ["csv-weights"]}


def train(source, folder, case):
    """Call the container's own training function."""
    sys.path.insert(0, source)
    collections.Mapping = collections.abc.Mapping  # sagemaker_containers is older than Python 3.10.
    sys.modules.update({name: mock.MagicMock() for name in ABSENT.split()})
    from sagemaker_xgboost_container.algorithm_mode import train as container

    container.add_debugging = mock.MagicMock()
    channel = {"TrainingInputMode": "File", "S3DistributionType": "FullyReplicated"}
    channel["ContentType"] = case["content_type"] or "libsvm"
    container.sagemaker_train(
        train_config=case["hyperparameters"],
        data_config={"train": channel, "validation": channel},
        train_path=f"{folder}/train",
        val_path=f"{folder}/validation",
        model_dir=f"{folder}/model",
        sm_hosts=["algo-1"],
        sm_current_host="algo-1",
        checkpoint_config={},
    )


def record(checkout):
    source = Path(checkout, "src").resolve()
    needs_mlio = "mlio" in (source / "sagemaker_xgboost_container/data_utils.py").read_text()
    unfit = UNFIT_CASES.get(cases.xgboost.__version__, [])
    with tempfile.TemporaryDirectory() as folder:
        last_lines = {}
        written = subprocess.check_output([WRITING_PYTHON, cases.__file__, "write", folder])
        for name, case in json.loads(written).items():
            if (needs_mlio and case["content_type"] == cases.PROTOBUF) or name in unfit:
                continue
            command = [sys.executable, __file__, str(source), f"{folder}/{name}", json.dumps(case)]
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            assert done.returncode == 0, done.stdout
            last_lines[name] = re.findall(r"\[\d+\]\t.*", done.stdout)[-1]
        results = cases.predict(folder)
    commit = subprocess.check_output(["git", "-C", checkout, "rev-parse", "HEAD"], text=True).strip()
    return {
        "commit": commit,
        "xgboost": cases.xgboost.__version__,
        "cases": {name: {**results[name], "last_line": line} for name, line in last_lines.items()},
    }


if __name__ == "__main__":
    if len(sys.argv) == 3:
        Path(sys.argv[2]).write_text(json.dumps(record(sys.argv[1]), indent=1) + "\n")
    else:  # Each case has a process of its own, as a job has.
        train(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))

"""What the launchers of transform jobs and of the registry share: a model that doubles numbers."""

import json
import os
import subprocess
import tarfile

from checks import write

IMAGE = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-scikit-learn:1.2-1-cpu-py3"
SCRIPT = """
def model_fn(model_dir):
    print("loading the factor")
    return int(open(f"{model_dir}/factor").read())

def transform_fn(factor, body, content_type, accept):
    return "\\n".join(str(factor * int(line)) for line in body.split()), accept
"""
AS_LINES = {"accept": "text/csv", "assemble_with": "Line"}
LINES = {"content_type": "text/csv", "split_type": "Line"}


def model_archive():
    with tarfile.open("model.tar.gz", "w:gz") as tar:
        tar.add(write("factor", "2"), "factor")
        tar.add(write("score.py", SCRIPT), "code/score.py")
    return "model.tar.gz"


def shown_package(name):
    """Return what `trainshed models NAME --json` prints."""
    return json.loads(subprocess.check_output([os.environ["CLI_UNDER_TEST"], "models", name, "--json"]))

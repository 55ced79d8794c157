"""Runs a host's TensorFlow parameter server, with no GPU. lead.py starts it beside the user's script."""

from __future__ import annotations

import json
import os
import sys

from .host_group import HostGroup

_SERVER = """
import sys
del sys.path[0]  # The job's code, whose files may have the names of libraries.
import json, os, tensorflow
config = json.loads(os.environ["TF_CONFIG"])
tensorflow.distribute.Server(config["cluster"], job_name="ps", task_index=config["task"]["index"]).join()
"""


def main(arguments: list[str]) -> int:
    group = HostGroup.read()
    config = json.loads(os.environ["TF_CONFIG"])
    config["task"] = {"type": "ps", "index": list(group.addresses).index(group.host)}
    os.environ.update(TF_CONFIG=json.dumps(config), CUDA_VISIBLE_DEVICES="-1")
    # The server writes checkpoints to S3, so it needs our shim, which leads S3's clients to the service. The shim
    # is on PYTHONPATH, which this Python ignores because it was started with -E. So a new Python is started.
    os.execv(sys.executable, [sys.executable, "-c", _SERVER])

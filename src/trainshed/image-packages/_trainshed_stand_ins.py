"""What trainshed's stand-ins for the packages of AWS's images share.

Users' scripts import packages, such as `sagemaker_training`, that AWS's images have and a job's environment here may
lack. This folder has our own small versions of them. It is last on each job's import path, so a real package wins.
Importing this module also installs a hook that explains the parts which a stand-in lacks.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def job_description() -> dict[str, Any]:
    """Return what the agent wrote down about this host. Its member `facts` is the content of SM_TRAINING_ENV."""
    path = os.path.join(os.environ["TRAINSHED_JOB_FOLDER"], "training.json")
    with open(path, encoding="utf-8") as file:
        return dict(json.load(file))


def missing(name: str) -> str:
    """Return the message for a part of a real package that its stand-in lacks."""
    package = name.partition(".")[0]
    if package in ("sagemaker_training", "sagemaker_containers"):
        remedy = f"Name {package.replace('_', '-')} in requirements.txt to get the real package."
    else:
        remedy = "Copy that part into your code, or run the job in the image itself."
    return f"{name} comes with AWS's image, and trainshed's stand-in for {package} lacks it. {remedy}"


class _MissingModules:
    """An import hook that explains a stand-in's missing modules. It comes last, after every real finder."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        # For a submodule, `path` has its package's folders. For a top-level module, it is None.
        if any(os.path.abspath(folder).startswith(_FOLDER + os.sep) for folder in path or ()):
            # In `from package import module`, Python would replace a ModuleNotFoundError with an error of its own.
            raise ImportError(missing(name), name=name)


sys.meta_path.append(_MissingModules())

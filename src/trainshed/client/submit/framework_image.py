"""The image that an Estimator's `framework_version` and `py_version` mean."""

import re
from pathlib import Path

from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.scheduling.instances import instance_size
from trainshed.model.plans.imports import imported_modules

_REPOSITORIES = {
    "torch": "pytorch-training",
    "tensorflow": "tensorflow-training",
    "keras": "tensorflow-training",
}


def framework_image(
    script: Path | None, framework_version: str | None, py_version: str | None, instance_type: str
) -> str:
    """Return the name of AWS's image, such as `pytorch-training:2.6-cpu-py312`.

    Without a `framework_version`, that is the image with Python alone.

    The SDK learns the framework from the estimator's class. trainshed has only one Estimator class,
    so the script's imports tell the framework.
    """
    if py_version and not re.fullmatch(r"py3\d{0,2}", py_version):
        raise TrainshedError(
            f"py_version={py_version!r} is not a version of Python 3.", "Write it as 'py311'."
        )
    if not framework_version:
        minor = (py_version or "py3").removeprefix("py3")
        return f"sagemaker-base-python-3{minor}:1.0" if minor else "sagemaker-base-python:1.0"
    # Such as `2.6`, `2.6.0`, `1.2-1` or `1.2-1-py312`.
    if not re.fullmatch(r"\d+(\.\d+){1,2}(-\d+(-py3\d+)?)?", framework_version):
        raise TrainshedError(
            f"framework_version={framework_version!r} is not a version.", "Write it as '2.6' or '1.2-1'."
        )
    size = instance_size(instance_type)
    processor = "gpu" if instance_type == "local_gpu" or (size and size.gpus) else "cpu"
    return f"{_repository(script, framework_version)}:{framework_version}-{processor}-{py_version or 'py3'}"


def _repository(script: Path | None, framework_version: str) -> str:
    source = script.read_bytes() if script and script.is_file() else b""
    imported = imported_modules(source)
    # Only the XGBoost and scikit-learn images have versions with a dash, such as 1.2-1. XGBoost comes first,
    # since its image has scikit-learn too.
    if "-" in framework_version:
        if "xgboost" in imported:
            return "sagemaker-xgboost"
        if "sklearn" in imported:
            return "sagemaker-scikit-learn"
    else:
        repositories = {_REPOSITORIES[name] for name in imported if name in _REPOSITORIES}
        if len(repositories) == 1:
            return repositories.pop()
    raise TrainshedError(
        f"The script's imports do not show which framework has framework_version={framework_version!r}.",
        "Name the image instead, as in image_uri='pytorch-training:2.6-cpu-py312',"
        " or leave the version out to use this Python.",
    )

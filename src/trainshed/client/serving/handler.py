"""Finds a model's handler among a job's scripts, and the framework whose rules serve it.

A handler is the script with `model_fn` and the other functions that SageMaker's model servers call.
"""

import re
import tarfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

from trainshed.client.service.connection import Connection
from trainshed.client.submit.upload.archive import FOLDER_HEADER
from trainshed.client.submit.upload.script import MAX_SCRIPT_BYTES
from trainshed.model.data.locations import Location, S3Location
from trainshed.model.errors import TrainshedError
from trainshed.model.images.names import parse_image
from trainshed.model.plans.imports import imported_modules

DEFAULT_HANDLER = "inference.py"
# A top-level `def model_fn`, `model_fn = load` or `from serving import model_fn`.
_MODEL_FN = re.compile(
    rb"^(?:def\s+model_fn\b|model_fn\s*=|from\s+\S+\s+import\s.*\bmodel_fn\b)", re.MULTILINE
)
# The first module in this table that the scripts import decides. scikit-learn is not listed, since most scripts use
# it beside their own framework.
_FRAMEWORKS_BY_MODULE = {
    "transformers": "huggingface",
    "torch": "pytorch",
    "tensorflow": "tensorflow",
    "keras": "tensorflow",
    "xgboost": "xgboost",
}
_PLAINEST_FRAMEWORK = "scikit-learn"  # For other scripts. It calls the functions that all the images share.


class Code(NamedTuple):
    """What is known of an uploaded source folder."""

    scripts: dict[str, bytes]  # The Python files, by their paths in it.
    file_count: int = 0  # Of all files, not only scripts. It is counted only in an archive.
    origin: Path | None = None  # The folder that the archive was made from, if trainshed's client packed it.


def read_code(connection: Connection, location: Location, *, under: str = "") -> Code:
    """Return the scripts in an archive or a local folder, or only those `under` a folder of it, such as "code/"."""
    with ExitStack() as stack:
        stream: IO[bytes]
        if isinstance(location, S3Location):
            stream = stack.enter_context(connection.open_object(location))
        elif Path(location.path).is_dir():
            folder = Path(location.path, under)
            return Code({script.name: _start_of(script) for script in folder.glob("*.py")})
        else:
            stream = stack.enter_context(open(location.path, "rb"))
        try:
            return _read_archive(stream, under)
        except (tarfile.TarError, EOFError) as error:
            raise TrainshedError(f"{location} is not a .tar.gz archive: {error}.") from None


def find_handler(scripts: Mapping[str, bytes], training_script: str, framework: str | None) -> str | None:
    """Return the script that serves a job's model, or None if the image's defaults must do."""
    if DEFAULT_HANDLER in scripts:
        return DEFAULT_HANDLER
    if framework == "tensorflow":
        return None  # In TensorFlow, a model_fn builds an Estimator's graph, and loads no model.
    candidates = [name for name, text in scripts.items() if _MODEL_FN.search(text)]
    if training_script in candidates:
        return training_script
    if len(candidates) > 1:
        raise TrainshedError(
            f"Several of the job's scripts have a model_fn: {', '.join(sorted(candidates))}.",
            "Choose one with --handler and --source-dir.",
        )
    return candidates[0] if candidates else None


def framework_of(scripts: Iterable[bytes]) -> str:
    """Return the framework that these scripts are written for."""
    imported = {module for text in scripts for module in imported_modules(text)}
    for module, framework in _FRAMEWORKS_BY_MODULE.items():
        if module in imported:
            return framework
    return _PLAINEST_FRAMEWORK


def inference_image(training_image: str) -> str:
    """Return the image that serves what an image has trained. Most images do both."""
    if parse_image(training_image).framework not in ("pytorch", "tensorflow", "huggingface"):
        return training_image
    registry, slash, name = training_image.rpartition("/")
    # So `pytorch-training` becomes pytorch-inference. "trcomp" marks an image of SageMaker's Training Compiler.
    return registry + slash + re.sub(r"(-trcomp)?-training", "-inference", name, count=1)


def _start_of(script: Path) -> bytes:
    with script.open("rb") as file:
        return file.read(MAX_SCRIPT_BYTES)


def _read_archive(stream: IO[bytes], under: str) -> Code:
    scripts = {}
    file_count = 0
    with tarfile.open(fileobj=stream, mode="r|gz") as archive:
        for member in archive:
            name = member.name.removeprefix("./")
            if member.isfile() and name.startswith(under):
                file_count += 1
                if name.endswith(".py") and (file := archive.extractfile(member)):
                    scripts[name.removeprefix(under)] = file.read(MAX_SCRIPT_BYTES)
        origin = archive.pax_headers.get(FOLDER_HEADER)
    return Code(scripts, file_count, Path(origin) if origin else None)

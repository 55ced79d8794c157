"""Makes the CreateProcessingJob request with which `trainshed rerun` repeats a job."""

import copy
from collections.abc import Mapping

from trainshed.model.errors import TrainshedError
from trainshed.protocol.sagemaker.common.rerun import Changes, apply_tags_and_fields, renamed, rerun_name
from trainshed.protocol.validation.shapes import Document


def repeated_request(original: Document, changes: Changes) -> Document:
    """Return the original request with the changes and a new name.

    An output's URI that has the first job's name gets the new name, so that the first job's files stay.
    """
    if changes.hyperparameters or changes.source or changes.checkpoints:
        raise TrainshedError(
            "A processing job has no hyperparameters, checkpoints or source folder to change.",
            "Its code is one of its inputs, which --channel NAME=PATH replaces.",
        )
    request = copy.deepcopy(original)
    old = request["ProcessingJobName"]
    new = changes.name or rerun_name(old)
    request["ProcessingJobName"] = new
    for output in request.get("ProcessingOutputConfig", {}).get("Outputs", ()):
        if target := output.get("S3Output"):
            target["S3Uri"] = renamed(target["S3Uri"], old, new)
    _replace_inputs(request, changes.channels)
    apply_tags_and_fields(request, changes)
    return request


def _replace_inputs(request: Document, uris: Mapping[str, str]) -> None:
    """Change the request so that each named input reads from its new URI. Raises TrainshedError."""
    s3_inputs = {
        each["InputName"]: each["S3Input"]
        for each in request.get("ProcessingInputs", ())
        if "S3Input" in each
    }
    for name, uri in uris.items():
        if name not in s3_inputs:
            raise TrainshedError(
                f"The job has no input {name!r}.", f"It has: {', '.join(s3_inputs) or 'none'}."
            )
        s3_inputs[name].update(S3Uri=uri, S3DataType="S3Prefix")

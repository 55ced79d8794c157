"""Makes the CreateTransformJob request with which `trainshed rerun` repeats a job."""

import copy

from trainshed.model.errors import TrainshedError
from trainshed.protocol.sagemaker.common.rerun import Changes, apply_tags_and_fields, renamed, rerun_name
from trainshed.protocol.sagemaker.transform.create import INPUT_NAME
from trainshed.protocol.validation.shapes import Document


def repeated_request(original: Document, changes: Changes) -> Document:
    """Return the original request with the changes and a new name.

    An output path that has the first job's name gets the new name, so that the first job's files stay.
    """
    unknown_inputs = changes.channels.keys() - {INPUT_NAME}
    if changes.hyperparameters or changes.source or changes.checkpoints or unknown_inputs:
        raise TrainshedError(
            "A transform job has no hyperparameters, checkpoints or source folder, and only one input.",
            f"--channel {INPUT_NAME}=PATH replaces that.",
        )
    request = copy.deepcopy(original)
    old = request["TransformJobName"]
    new = changes.name or rerun_name(old)
    request["TransformJobName"] = new
    output = request["TransformOutput"]
    output["S3OutputPath"] = renamed(output["S3OutputPath"], old, new)
    if uri := changes.channels.get(INPUT_NAME):
        request["TransformInput"]["DataSource"] = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": uri}}
    apply_tags_and_fields(request, changes)
    return request

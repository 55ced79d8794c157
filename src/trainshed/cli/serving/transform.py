"""`trainshed transform`: creates a model and a batch transform job for it, and follows the job."""

import os
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.cli.serving.model_flags import model_flags, prepare_model
from trainshed.cli.submit.following import detach_flag, follow_new_job, json_flag
from trainshed.client.display.terminal import one_line
from trainshed.client.jobs.job import find_job
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.serving.content_types import LINE_TYPES, type_of_file
from trainshed.client.submit.places import local_path, location_uri, s3_location
from trainshed.client.submit.request import unique_name
from trainshed.client.submit.upload.inputs import LocalInputs
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError


@click.command()
@model_flags
@click.argument("source", metavar="INPUT_PATH")
@click.argument("target", metavar="[OUTPUT_DIR]", required=False)
@click.option("--name", metavar="NAME", help="The job's name. [default: transform, and the time]")
@click.option("--content-type", metavar="TYPE", help="The input's type. [default: by its first file's name]")
@click.option("--accept", metavar="TYPE", help="The answers' type. [default: the input's, if that is split]")
@click.option(
    "--split",
    type=click.Choice(["Line", "RecordIO", "TFRecord", "None"]),
    help="How a file is cut into records. [default: Line for CSV, JSON Lines and libsvm]",
)
@click.option("--single-record", is_flag=True, help="Send one record in each request.")
@click.option(
    "--max-payload-mb",
    type=click.IntRange(0, 100),
    metavar="N",
    help="The largest size of a request. [default: 6]",
)
@click.option("--input-filter", metavar="FILTER", help="The part of a record to send, such as '$[1:]'.")
@click.option("--join", is_flag=True, help="Put each answer after its record.")
@click.option("--output-filter", metavar="FILTER", help="The part of a result to keep, such as '$[0,-1]'.")
@detach_flag
@json_flag
def transform(
    source: str,
    target: str | None,
    name: str | None,
    content_type: str | None,
    accept: str | None,
    split: str | None,
    single_record: bool,
    max_payload_mb: int | None,
    input_filter: str | None,
    join: bool,
    output_filter: str | None,
    instance_type: str,
    instance_count: int,
    detach: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run a model over a file, a folder or an S3 prefix as a batch transform job, and follow its log.

    The answers to FILE go to FILE.out in OUTPUT_DIR, which is a folder or an S3 URI. Without it they stay in
    the default bucket, for `trainshed get`. Exits with 1 if the job failed or was stopped.

    \b
      trainshed transform last rows.csv predictions
      trainshed transform my-job s3://data/rows/ --input-filter '$[1:]' --join
    """
    connection = Connection.open()
    model = prepare_model(connection, **flags)
    name = name or unique_name("transform")
    model_name = unique_name(name)
    # This folder takes what is uploaded of the model and the input, and by default the answers too.
    folder = S3Location(connection.default_bucket, model_name)
    local_inputs = LocalInputs(connection, folder)
    input_uri = local_inputs.add("input", source)
    content_type = content_type or _guess_type(connection, source)
    split = split or ("Line" if content_type.partition(";")[0] in LINE_TYPES else "None")
    destination = {"S3OutputPath": location_uri(target) if target else str(folder.child("output"))}
    if split == "Line":
        destination |= {"AssembleWith": "Line", "Accept": content_type}
    if accept:
        destination["Accept"] = accept
    processing = {
        "InputFilter": input_filter,
        "OutputFilter": output_filter,
        "JoinSource": "Input" if join else None,
    }
    request: dict[str, Any] = {
        "TransformJobName": name,
        "ModelName": model_name,
        "BatchStrategy": "SingleRecord" if single_record else "MultiRecord",
        "TransformInput": {
            "DataSource": {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": input_uri}},
            "ContentType": content_type,
            "SplitType": split,
        },
        "TransformOutput": destination,
        "TransformResources": {"InstanceType": instance_type, "InstanceCount": instance_count},
        "DataProcessing": {field: value for field, value in processing.items() if value},
    }
    if max_payload_mb is not None:
        request["MaxPayloadInMB"] = max_payload_mb
    local_inputs.upload()
    for notice in model.create(model_name, uploads=folder, tags={}):
        output.note(one_line(notice))
    try:
        connection.sagemaker("CreateTransformJob", request)
    except ServiceError:
        connection.sagemaker("DeleteModel", {"ModelName": model_name})
        raise
    output.note(
        output.dim(one_line(f"The answers go to {destination['S3OutputPath'].removeprefix('file://')}."))
    )
    job, _ = find_job(connection, f"transform/{name}")
    follow_new_job(job, notices=(), detach=detach, as_json=as_json)


def _guess_type(connection: Connection, source: str) -> str:
    """Return the content type of the input's first file. Raise if its name does not tell."""
    first = _first_file(connection, source)
    if first is None:
        raise TrainshedError(
            f"{source} has no files.", "Give a file, a folder or an S3 prefix that has some."
        )
    content_type = type_of_file(first)
    if content_type is None:
        raise TrainshedError(f"The name {first} does not tell its format.", "Give it with --content-type.")
    return content_type


def _first_file(connection: Connection, source: str) -> str | None:
    """Return the name of the input's first file, or None. Empty objects and a folder's dot-files do not count."""
    path = local_path(source)
    if path is None:
        return next((key for key, size in connection.list_objects(s3_location(source)) if size), None)
    if not path.is_dir():
        return path.name
    for _, _, names in os.walk(path):
        if visible := [name for name in names if not name.startswith(".")]:
            return min(visible)
    return None

"""The inputs and outputs of a CreateProcessingJob request become validated channels and outputs.

A channel is a spec's record of one input. `owner` says whether the request came with the owner's key, which alone may
name a path on the service's machine. `sent` is a part of the request.
"""

from collections.abc import Sequence
from pathlib import PurePosixPath

from trainshed.model.data.prefix import MAX_NAME_BYTES
from trainshed.model.jobs.spec import Channel, InputMode, JobOutput
from trainshed.model.plans.processing import PROCESSING_ROOT
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.fields import refuse_repeats
from trainshed.protocol.sagemaker.common.paths import check_path_length, request_location
from trainshed.protocol.validation.shapes import Document

# A file name's limit, less room for the number that Pipe mode adds to an input's name to name its pipe.
_MAX_NAME_BYTES = MAX_NAME_BYTES - 16


def parse_inputs(inputs: Sequence[Document], *, owner: bool) -> tuple[Channel, ...]:
    """Return a channel for each input, or raise InvalidRequest. An AppManaged one has none: the job fetches it."""
    refuse_repeats("InputName", (each["InputName"] for each in inputs))
    return tuple(_channel(each, owner) for each in inputs if not each.get("AppManaged"))


def parse_outputs(outputs: Sequence[Document], *, owner: bool) -> tuple[JobOutput, ...]:
    """Return the outputs, or raise InvalidRequest. An AppManaged one is left out: the job uploads it."""
    refuse_repeats("OutputName", (each["OutputName"] for each in outputs))
    return tuple(_output(each, owner) for each in outputs if not each.get("AppManaged"))


def _channel(sent: Document, owner: bool) -> Channel:
    name = _folder_name(sent["InputName"], "InputName")
    if "S3Input" not in sent:
        raise InvalidRequest(f"The input {name!r} needs an S3Input.")
    source = sent["S3Input"]
    mode = InputMode(source.get("S3InputMode", "File"))
    gzip = source.get("S3CompressionType") == "Gzip"
    if gzip and mode is not InputMode.PIPE:
        raise InvalidRequest(
            f"S3CompressionType Gzip is for Pipe mode (input {name!r}).", hint="Leave it out."
        )
    return Channel(
        name=name,
        source=request_location(source["S3Uri"], f"The S3Uri of input {name!r}", owner=owner),
        local_path=_local_path(source, f"The LocalPath of input {name!r}"),
        mode=mode,
        sharded=source.get("S3DataDistributionType") == "ShardedByS3Key",
        manifest="plain" if source["S3DataType"] == "ManifestFile" else None,
        gzip=gzip,
    )


def _output(sent: Document, owner: bool) -> JobOutput:
    name = _folder_name(sent["OutputName"], "OutputName")
    if "S3Output" not in sent:
        raise InvalidRequest(f"The output {name!r} needs an S3Output.")
    target = sent["S3Output"]
    return JobOutput(
        name=name,
        local_path=_local_path(target, f"The LocalPath of output {name!r}"),
        location=request_location(target["S3Uri"], f"The S3Uri of output {name!r}", owner=owner),
        continuous=target["S3UploadMode"] == "Continuous",
    )


def _folder_name(name: str, field: str) -> str:
    """Return the name, or raise InvalidRequest if no file could have it. Pipes and folders get that name."""
    if (
        name in ("", ".", "..")
        or "/" in name
        or not name.isprintable()
        or len(name.encode()) > _MAX_NAME_BYTES
    ):
        raise InvalidRequest(
            f"The {field} {name[:80]!r} cannot be the name of a folder.",
            hint="Give a short one with no slash.",
        )
    return name


def _local_path(sent: Document, field: str) -> str:
    """Return the LocalPath without doubled or trailing slashes, or raise InvalidRequest."""
    text = sent.get("LocalPath", "")
    path = PurePosixPath(text)
    if not path.is_relative_to(PROCESSING_ROOT) or ".." in path.parts:
        raise InvalidRequest(f"{field} must begin with {PROCESSING_ROOT}/ and have no '..', and is {text!r}.")
    check_path_length(text, field)
    return str(path)

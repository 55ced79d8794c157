"""One entry of a request's InputDataConfig becomes a validated Channel."""

import posixpath
from collections.abc import Sequence

from trainshed.model.data.locations import LocalLocation
from trainshed.model.jobs.spec import MANIFEST_KINDS, Channel, InputMode, InstanceGroup
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.fields import unserved
from trainshed.protocol.sagemaker.common.paths import request_location
from trainshed.protocol.validation.shapes import Document


def parse_channel(
    channel: Document, algorithm: Document, groups: Sequence[InstanceGroup], owner: bool
) -> Channel:
    """Return the channel, or raise InvalidRequest.

    `algorithm` is the request's AlgorithmSpecification. `owner` says whether the request came with the key of the
    service's owner, who alone may give a file:// URI.
    """
    name = channel["ChannelName"]
    sources = channel["DataSource"]
    if name in (".", ".."):
        raise InvalidRequest(f"A channel cannot be named {name!r}: its name becomes a folder's.")
    if ("S3DataSource" in sources) == ("FileSystemDataSource" in sources):
        raise InvalidRequest(f"Channel {name!r} needs exactly one of S3DataSource and FileSystemDataSource.")
    mode = InputMode(channel.get("InputMode", algorithm["TrainingInputMode"]))
    for field in ("CompressionType", "RecordWrapperType"):
        if channel.get(field, "None") != "None" and mode is not InputMode.PIPE:
            raise InvalidRequest(
                f"{field} {channel[field]} is for Pipe mode (channel {name!r}).", hint="Leave it out."
            )
    if file_system := sources.get("FileSystemDataSource"):
        if mode is not InputMode.FILE:
            raise InvalidRequest(f"A FileSystemDataSource needs File mode (channel {name!r}).")
        # With exactly one slash in front, `normpath` drops any `..` that would lead above the file system's root.
        directory = posixpath.normpath("/" + file_system["DirectoryPath"].lstrip("/"))
        return Channel(
            name=name,
            source=LocalLocation(directory),
            content_type=channel.get("ContentType"),
            file_system=file_system["FileSystemId"],
            writable=file_system["FileSystemAccessMode"] == "rw",
        )
    source = sources["S3DataSource"]
    _check_s3_source(name, source, mode, groups)
    return Channel(
        name=name,
        source=request_location(source["S3Uri"], f"The S3Uri of channel {name!r}", owner=owner),
        mode=mode,
        content_type=channel.get("ContentType"),
        sharded=source.get("S3DataDistributionType") == "ShardedByS3Key",
        manifest=MANIFEST_KINDS.get(source["S3DataType"]),
        attribute_names=tuple(source.get("AttributeNames", ())),
        gzip=channel.get("CompressionType") == "Gzip",
        record_io=channel.get("RecordWrapperType") == "RecordIO",
        shuffle_seed=channel.get("ShuffleConfig", {}).get("Seed"),
        instance_groups=tuple(source.get("InstanceGroupNames", ())),
    )


def _check_s3_source(name: str, source: Document, mode: InputMode, groups: Sequence[InstanceGroup]) -> None:
    data_type = source["S3DataType"]
    if data_type not in ("S3Prefix", *MANIFEST_KINDS):
        raise unserved(f"S3DataType {data_type} (channel {name!r})", "Use S3Prefix.")
    if mode is InputMode.FAST_FILE and data_type != "S3Prefix":
        raise InvalidRequest(
            f"FastFile mode needs S3Prefix, and channel {name!r} has {data_type}.", "Use File mode."
        )
    pipes_attributes = mode is InputMode.PIPE and bool(source.get("AttributeNames"))
    if data_type == "AugmentedManifestFile" and not pipes_attributes:
        raise InvalidRequest(
            f"An AugmentedManifestFile needs Pipe mode and AttributeNames (channel {name!r})."
        )
    for group_name in source.get("InstanceGroupNames", ()):
        if all(group.name != group_name for group in groups):
            raise InvalidRequest(
                f"Channel {name!r} names instance group {group_name!r}, which the job lacks."
            )

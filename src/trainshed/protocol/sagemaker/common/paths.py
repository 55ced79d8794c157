"""Checks the places that a request names: its data's locations, and folders inside the job.

Only the owner, whose key the home was made with, may name a path on the service's machine.
"""

import posixpath
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from urllib.parse import unquote

from trainshed.model.data.locations import LocalLocation, Location, S3Location
from trainshed.model.data.prefix import MAX_NAME_BYTES
from trainshed.model.jobs.spec import DEFAULT_CHECKPOINT_PATH, DEFAULT_TENSORBOARD_PATH
from trainshed.model.plans.toolkit import text_setting
from trainshed.protocol.errors import InvalidRequest

_MAX_PATH_BYTES = 4095
# An object's https:// address at AWS. The groups are the bucket, if it is in the host's name, and the path.
_S3_URL = re.compile(
    r"https://(?:([^/]+)\.)?"  # The bucket, as in `https://bucket.s3.amazonaws.com/key`.
    # With any region, as in `https://s3.us-east-1.amazonaws.com/bucket/key`.
    r"s3(?:[.-][a-z0-9.-]+)?\.amazonaws\.com(?:\.cn)?"
    r"(?:/(.*))?"
)

# The folder for checkpoints or for TensorBoard takes the place of whatever the job would have seen at its path.
# So that path may not be one of these, or a parent of one.
_NOT_TO_HIDE = ("/home", "/root", "/tmp", "/var", "/opt/conda", "/opt/ml/model", "/opt/ml/output/data")
# The same holds for these, and the path may not lie inside one of them either.
_RESERVED = (
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr",
    "/opt/ml/code",
    "/opt/ml/input",
    "/opt/ml/sagemaker",
    "/opt/ml/metadata",
    "/opt/ml/output/failure",
    "/opt/ml/output/success",
    "/opt/ml/output/intermediate",
)


def request_location(uri: str, field: str, *, owner: bool) -> Location:
    """Return the location that a URI names, or raise InvalidRequest. Only the owner may name a local path."""
    if uri.startswith("file://"):
        if not owner:
            raise InvalidRequest(
                f"{field} is a local path, which only the owner's key may name.",
                hint="Upload the data and give its s3:// URI.",
            )
        path = uri.removeprefix("file://")
        if not path.startswith("/"):
            raise InvalidRequest(f"{field} is a relative path: {uri!r}.", hint="Write file:///absolute/path.")
        check_path_length(path, field)
        return LocalLocation(path)
    address = uri.removeprefix("s3://")
    if url := _S3_URL.fullmatch(uri):
        bucket_in_host, url_path = url.groups("")
        address = unquote(url_path)
        if bucket_in_host:
            address = f"{bucket_in_host}/{address}"
    bucket, _, key = address.partition("/")
    has_s3_scheme = uri.startswith("s3://") or url is not None
    if not has_s3_scheme or not bucket or "\0" in address:
        raise InvalidRequest(f"{field} is not an S3 address: {uri!r}.", hint="Write s3://BUCKET/KEY.")
    return S3Location(bucket, key)


def refuse_local_code(hyperparameters: Mapping[str, str], environment: Mapping[str, str]) -> None:
    """Raise InvalidRequest unless the request's code is in S3 or in the job's own /opt/ml.

    Call it only for a request from a key other than the owner's.
    """
    sources = {
        "sagemaker_submit_directory": text_setting(hyperparameters, "sagemaker_submit_directory"),
        "SAGEMAKER_SUBMIT_DIRECTORY": environment.get("SAGEMAKER_SUBMIT_DIRECTORY"),
    }
    for field, source in sources.items():
        if not source or source.startswith("s3://"):
            continue
        # The second test catches a path such as /opt/ml/../../etc.
        is_in_opt_ml = source.startswith("/opt/ml/") and posixpath.normpath(source).startswith("/opt/ml/")
        if not is_in_opt_ml:
            raise InvalidRequest(
                f"{field} is a local path outside /opt/ml, which only the owner's key may name.",
                hint="Upload the code as a tar.gz and give its s3:// URI.",
            )


def checkpoint_path(text: str) -> str:
    """Return the checkpoint folder without doubled or trailing slashes, or raise InvalidRequest."""
    return _own_folder(text, "CheckpointConfig.LocalPath", DEFAULT_CHECKPOINT_PATH)


def tensorboard_path(text: str) -> str:
    """Return TensorBoard's folder, or raise InvalidRequest.

    Unlike the checkpoint folder, it may be a folder of results, since nothing is restored into it.
    """
    if text.rstrip("/") in ("/opt/ml/model", "/opt/ml/output", "/opt/ml/output/data"):
        return text.rstrip("/")
    return _own_folder(text, "TensorBoardOutputConfig.LocalPath", DEFAULT_TENSORBOARD_PATH)


def _own_folder(text: str, field: str, usual: str) -> str:
    """Return the path of a folder that the job gets for one purpose. Refuses one that would hide or spoil others."""
    hint = f"Use {usual}, or another folder that holds nothing else."
    path = PurePosixPath("/", text.lstrip("/"))
    if not text.startswith("/") or ".." in path.parts:
        raise InvalidRequest(f"{field} must be an absolute path without '..', and is {text!r}.", hint)
    check_path_length(text, field)
    for folder in map(PurePosixPath, (*_NOT_TO_HIDE, *_RESERVED)):
        if folder.is_relative_to(path):
            raise InvalidRequest(f"{field} {text!r} would hide {folder} from the job.", hint)
    for reserved in _RESERVED:
        if path.is_relative_to(reserved):
            raise InvalidRequest(f"{field} {text!r} is inside {reserved}, which is reserved.", hint)
    return str(path)


def check_path_length(path: str, field: str) -> None:
    """Raise InvalidRequest if no file could have this path."""
    encoded = path.encode()
    if len(encoded) > _MAX_PATH_BYTES or max(map(len, encoded.split(b"/"))) > MAX_NAME_BYTES:
        raise InvalidRequest(f"{field} is longer than a path, or a name in one, can be.")

"""Turns a job on AWS into a request for this service, for `trainshed rerun --aws`.

1. Making a `CopiedJob` rebuilds the Create request from the job's description, and points its inputs and
   outputs at our default bucket. s3://BUCKET/KEY on AWS becomes aws/BUCKET/KEY there.
2. `copy_inputs` copies the code and the data to those places.
3. The caller submits the `request`.
"""

import copy
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from trainshed.client.aws.account import Aws, RemoteObject, list_objects
from trainshed.client.display.progress import Progress
from trainshed.client.service.connection import Connection
from trainshed.client.submit.places import default_checkpoints
from trainshed.model.data.locations import S3Location
from trainshed.model.data.sizes import format_size
from trainshed.model.errors import TrainshedError
from trainshed.protocol.sagemaker.common.paths import refuse_local_code, request_location
from trainshed.protocol.sagemaker.common.rerun import Changes
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.sagemaker.training.rerun import SOURCE, repeated_request, set_setting, setting

_WORKERS = 8
_IN_MEMORY_BYTES = 8 << 20
_CODE_CHANNEL_FOLDER = "/opt/ml/input/data/code"
# The hyperparameters that name an output in S3, each with its folder below the job's. "" is the bucket itself.
_OUTPUT_SETTINGS = {"model_dir": "model", "sagemaker_s3_output": ""}


class CopiedJob:
    """A job of AWS, as a `request` for this service.

    All that it names is in our default bucket. A bucket of ours with the original name might be linked, that is,
    stand for the real bucket on AWS.
    """

    def __init__(
        self, aws: Aws, connection: Connection, description: dict[str, Any], changes: Changes
    ) -> None:
        self._aws = aws
        self._connection = connection
        self._bucket = S3Location(connection.default_bucket)
        self._wanted: list[S3Location] = []  # The prefixes on AWS that `copy_inputs` will copy.
        request = _as_request(description)
        if not changes.source:
            refuse_local_code(request.get("HyperParameters", {}), request.get("Environment", {}))
        self._move_inputs(request, changes)
        self._move_outputs(request, changes.name or "")
        self.request = repeated_request(request, changes)
        self.notices = list(self._uncopied_notices())

    def copy_inputs(self) -> None:
        """Copy the job's code and data here. What an earlier run copied is kept while AWS has nothing newer."""
        connection = self._connection
        session = boto3.Session(connection.access_key_id, connection.secret, region_name=connection.region)
        proxies: dict[str, str] | None = {} if connection.home else None  # A local service needs no proxy.
        ours = session.client("s3", endpoint_url=connection.endpoint, config=Config(proxies=proxies))
        try:
            for prefix in dict.fromkeys(self._wanted):
                self._copy(ours, prefix)
        except (Boto3Error, BotoCoreError, ClientError) as error:
            raise TrainshedError(
                f"The copy failed. {error}", "Run it again: what has arrived is kept."
            ) from None

    def _copy(self, ours: Any, prefix: S3Location) -> None:
        """Make our copy of a prefix match AWS's. `ours` is a boto3 client of this service's S3."""
        theirs = list(self._aws.objects(prefix))
        if not theirs:
            raise TrainshedError(
                f"AWS no longer has anything at {prefix}.", "Stand in for it with --channel or --source-dir."
            )
        start = self._here(S3Location(prefix.bucket)).key  # "aws/BUCKET/", which our keys have before AWS's.
        copies = {each.key.removeprefix(start): each for each in list_objects(ours, self._here(prefix))}
        needed = [each for each in theirs if not _is_current(copies.get(each.key), each)]
        for key in copies.keys() - {each.key for each in theirs}:
            ours.delete_object(Bucket=self._bucket.bucket, Key=start + key)
        size = sum(each.size_bytes for each in needed)
        # An object is on the disk twice while it passes through its temporary file.
        largest = max((each.size_bytes for each in needed), default=0)
        home = self._connection.home
        if home and size + largest > shutil.disk_usage(home.root).free:
            raise TrainshedError(
                f"{prefix} holds {format_size(size)}, and the disk of {home.root} has no room for that.",
                "Free some, or stand a sample in for the data with --channel NAME=PATH.",
            )

        def copy_one(each: RemoteObject) -> int:
            with tempfile.SpooledTemporaryFile(
                _IN_MEMORY_BYTES, dir=str(home.root) if home else None
            ) as file:
                self._aws.download(S3Location(prefix.bucket, each.key), file)
                file.seek(0)
                ours.upload_fileobj(file, self._bucket.bucket, start + each.key)
            return each.size_bytes

        with ThreadPoolExecutor(_WORKERS) as pool, Progress(f"Copying {prefix}", size) as progress:
            for copied in pool.map(copy_one, needed):
                progress.advance(copied)

    def _move_inputs(self, request: dict[str, Any], changes: Changes) -> None:
        """Point the request's code and channels at their copies, except those that `changes` replaces."""
        # A hyperparameter or a variable says where the code is. With neither, it is in the channel `code`.
        code = setting(request, SOURCE)
        variables = request.get("Environment", {})
        code_variable = variables.get("SAGEMAKER_SUBMIT_DIRECTORY", "")
        replaced = set(changes.channels)
        if changes.source:
            code_place = code or code_variable or _CODE_CHANNEL_FOLDER
            if code_place.startswith(_CODE_CHANNEL_FOLDER):
                replaced.add("code")
        elif code and code.startswith("s3://"):
            set_setting(request, SOURCE, self._plan_copy(code, "The job's code"))
        elif code_variable.startswith("s3://"):
            variables["SAGEMAKER_SUBMIT_DIRECTORY"] = self._plan_copy(code_variable, "The job's code")
        for channel in request.get("InputDataConfig", ()):
            name = channel["ChannelName"]
            source = channel["DataSource"].get("S3DataSource", {})
            if name in replaced:
                continue
            if source.get("S3DataType") != "S3Prefix" or not source["S3Uri"].startswith(("s3:", "https:")):
                raise TrainshedError(
                    f"The channel {name} is not a plain S3 prefix, so it cannot be copied.",
                    f"Stand in for it with --channel {name}=PATH.",
                )
            source["S3Uri"] = self._plan_copy(source["S3Uri"], f"The channel {name}")

    def _move_outputs(self, request: dict[str, Any], name: str) -> None:
        """Point the request's outputs and checkpoints at our default bucket."""
        for section in request.values():
            if isinstance(section, dict) and "S3OutputPath" in section:
                section["S3OutputPath"] = str(self._bucket)
        if "CheckpointConfig" in request:
            request["CheckpointConfig"]["S3Uri"] = default_checkpoints(self._connection, name)
        for key, folder in _OUTPUT_SETTINGS.items():
            if (setting(request, key) or "").startswith("s3://"):
                set_setting(request, key, str(self._bucket.child(f"{name}/{folder}" if folder else "")))

    def _uncopied_notices(self) -> Iterator[str]:
        """Yield a notice if a hyperparameter, a variable or an argument still names something on AWS."""
        request = self.request
        arguments = " ".join(request["AlgorithmSpecification"].get("ContainerArguments", ()))
        texts = {**request.get("HyperParameters", {}), **request.get("Environment", {})}
        texts["ContainerArguments"] = arguments
        names = [name for name, text in texts.items() if "s3://" in text.replace(str(self._bucket), "")]
        if names:
            yield f"What these name in S3 was not copied, and the job cannot see it: {', '.join(names)}."

    def _plan_copy(self, uri: str, what: str) -> str:
        """Note that a prefix is to be copied, and return the URI of the copy."""
        location = request_location(uri, what, owner=False)  # This refuses a file:// URI.
        assert isinstance(location, S3Location)
        self._wanted.append(location)
        return str(self._here(location))

    def _here(self, location: S3Location) -> S3Location:
        """Return where the copy of a location on AWS is kept."""
        return S3Location(self._bucket.bucket, f"aws/{location.bucket}/{location.key}")


def _as_request(description: dict[str, Any]) -> dict[str, Any]:
    """Return the request that Describe echoes, without the values that Create would refuse."""
    create_fields = SAGEMAKER.shapes["@CreateTrainingJob"].members
    request = copy.deepcopy({name: value for name, value in description.items() if name in create_fields})
    # Describe adds empty values, and fields named Selected..., which say what AWS chose.
    request["ResourceConfig"] = {
        name: value
        for name, value in request["ResourceConfig"].items()
        if value and not name.startswith("Selected")
    }
    if request["ResourceConfig"].get("InstanceGroups"):
        request["ResourceConfig"].pop("InstanceCount", None)
    return {name: value for name, value in request.items() if value not in ({}, [])}


def _is_current(ours: RemoteObject | None, theirs: RemoteObject) -> bool:
    """Return whether we have a copy of the same size that was made after the object last changed on AWS."""
    return bool(ours and ours.size_bytes == theirs.size_bytes and ours.modified_at > theirs.modified_at)

"""Every call that trainshed makes to read a job from AWS. None of them changes anything there."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any, NamedTuple

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, NoRegionError

from trainshed.model.data.locations import S3Location
from trainshed.model.errors import NotFound, TrainshedError
from trainshed.model.resources import Kind

# A job's name or ARN. The groups are the ARN's region, and the name.
_JOB = re.compile(r"(?:arn:[\w-]+:sagemaker:([\w-]+):\d+:training-job/)?([A-Za-z0-9][A-Za-z0-9-]*)")


class RemoteObject(NamedTuple):
    """An object in a listing of S3."""

    key: str
    size_bytes: int
    modified_at: float


class Aws:
    """One AWS account, which is only read. Call `describe` first, since it settles the region for the other methods."""

    def __init__(self, profile: str | None, region: str | None, *, requester_pays: bool = False) -> None:
        self._profile = profile
        self._region = region  # `describe` settles it, if it is None.
        self._payer = {"RequestPayer": "requester"} if requester_pays else {}
        self._clients: dict[str, Any] = {}

    def describe(self, job: str) -> dict[str, Any]:
        """Return DescribeTrainingJob's answer for a name, `last`, or an ARN, which also gives the region."""
        named = _JOB.fullmatch(job)
        if not named:
            raise TrainshedError(
                f"{job!r} is not a job's name.", "With --aws, give a name, an ARN or `last`."
            )
        arn_region, name = named.groups()
        # botocore knows only AWS_DEFAULT_REGION. The AWS CLI puts AWS_REGION before it.
        self._region = self._region or arn_region or os.environ.get("AWS_REGION") or None
        with reading(f"the job {name}", "sagemaker:DescribeTrainingJob"):
            sagemaker = self._client("sagemaker")
            region = self._region = sagemaker.meta.region_name
            missing = NotFound(f"AWS has no job {name} in {region}.", "Check --region and --profile.")
            if name == "last":
                newest = sagemaker.list_training_jobs(SortBy="CreationTime", SortOrder="Descending")
                if not newest["TrainingJobSummaries"]:
                    raise missing
                name = newest["TrainingJobSummaries"][0]["TrainingJobName"]
            try:
                return dict(sagemaker.describe_training_job(TrainingJobName=name))
            except ClientError as error:
                if "resource not found" in str(error).lower():
                    raise missing from None
                raise

    def log_streams(self, job: str) -> list[str]:
        """Return the names of a job's log streams in CloudWatch. Each host has one."""
        with reading(f"the log of {job}", "logs:DescribeLogStreams"):
            logs = self._client("logs")
            pages = logs.get_paginator("describe_log_streams").paginate(
                logGroupName=Kind.TRAINING.log_group, logStreamNamePrefix=f"{job}/"
            )
            try:
                return [stream["logStreamName"] for page in pages for stream in page["logStreams"]]
            except logs.exceptions.ResourceNotFoundException:
                return []

    def log_events(self, stream: str) -> Iterator[tuple[int, str]]:
        """Yield each event's time in milliseconds, and its text."""
        position: dict[str, str] = {}
        with reading(f"the log stream {stream}", "logs:GetLogEvents"):
            while True:
                page = self._client("logs").get_log_events(
                    logGroupName=Kind.TRAINING.log_group, logStreamName=stream, startFromHead=True, **position
                )
                yield from ((event["timestamp"], event["message"]) for event in page["events"])
                # A page may be empty before the end, which only a repeated token marks.
                if page["nextForwardToken"] == position.get("nextToken"):
                    return
                position = {"nextToken": page["nextForwardToken"]}

    def log_command(self, description: dict[str, Any]) -> str:
        """Return the command of the AWS CLI that prints a job's log."""
        words = ["aws", "logs", "tail", Kind.TRAINING.log_group, "--log-stream-name-prefix"]
        words += [
            f"{description['TrainingJobName']}/",
            "--since",
            description["CreationTime"].date().isoformat(),
        ]
        words += ["--region", str(self._region)]
        if self._profile:
            words += ["--profile", self._profile]
        return shlex.join(words)

    def objects(self, prefix: S3Location) -> Iterator[RemoteObject]:
        with reading(str(prefix), "s3:ListBucket"):
            yield from list_objects(self._client("s3"), prefix, **self._payer)

    def download(self, location: S3Location, file: IO[bytes]) -> None:
        with reading(str(location), "s3:GetObject"):
            self._client("s3").download_fileobj(location.bucket, location.key, file, dict(self._payer))

    @cached_property
    def _session(self) -> Any:
        """The one session for all services, so that a profile with MFA asks for one code."""
        return boto3.Session(profile_name=self._profile, region_name=self._region)

    def _client(self, service: str) -> Any:
        if service not in self._clients:
            # A long log takes many calls, and the account's other users share CloudWatch's low quota of them.
            retries = (
                {"mode": "adaptive", "total_max_attempts": 10} if service == "logs" else {"mode": "standard"}
            )
            config = Config(retries=retries, max_pool_connections=32)
            self._clients[service] = self._session.client(service, config=config)
        return self._clients[service]


def list_objects(s3: Any, prefix: S3Location, **arguments: str) -> Iterator[RemoteObject]:
    """Yield the objects below a prefix, through the boto3 client `s3`."""
    for page in s3.get_paginator("list_objects_v2").paginate(
        Bucket=prefix.bucket, Prefix=prefix.key, **arguments
    ):
        for each in page.get("Contents", ()):
            yield RemoteObject(each["Key"], each["Size"], each["LastModified"].timestamp())


@contextmanager
def reading(what: str, permission: str) -> Iterator[None]:
    """Turn boto3's errors in the block into ours, which say what was read and which right that needs."""
    try:
        yield
    except NoRegionError:
        raise TrainshedError("No AWS region is set.", "Give --region.") from None
    except NoCredentialsError:
        raise TrainshedError("There are no AWS credentials.", "Sign in to AWS, or give --profile.") from None
    except ClientError as error:
        raise TrainshedError(f"Cannot read {what} on AWS. {error}", _advice(error, permission)) from None
    except BotoCoreError as error:
        raise TrainshedError(f"Cannot read {what} on AWS. {error}", "Check --profile and --region.") from None


def _advice(error: Any, permission: str) -> str:
    if error.response.get("Error", {}).get("Code") == "InvalidObjectState":
        return "The object is archived. Restore it with `aws s3api restore-object`, or stand in for it with --channel."
    is_denied = error.response["ResponseMetadata"].get("HTTPStatusCode") == 403 or "Denied" in str(error)
    if not is_denied:
        return ""
    advice = f"The credentials must be valid, and allow {permission}."
    return f"{advice} The bucket may also need --requester-pays." if permission.startswith("s3:") else advice

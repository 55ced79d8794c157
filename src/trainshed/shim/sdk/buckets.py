"""Makes a session's default bucket where the SDK fails to, which is when it has a `default_bucket_prefix`."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..patching import require, wrap


def patch_session(module: ModuleType) -> None:
    require(module.Session, "_create_s3_bucket_if_it_does_not_exist", "bucket_name", "region")
    wrap(module.Session, "_create_s3_bucket_if_it_does_not_exist", _create_bucket)


def _create_bucket(original: Callable[..., None], session: Any, bucket_name: str, region: str) -> None:
    from botocore.exceptions import ClientError

    try:
        original(session, bucket_name, region)
    except ClientError as error:
        if error.response["Error"]["Code"] != "NoSuchBucket":
            raise
        s3 = session.boto_session.client("s3", region_name=region)
        s3.create_bucket(Bucket=bucket_name, CreateBucketConfiguration={"LocationConstraint": region})

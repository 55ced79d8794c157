"""The records of linked buckets, whose objects are in a folder or on another S3 service, and not in our store."""

from typing import Annotated

from msgspec import Meta

from trainshed.model.record import Record

DEFAULT_CACHE_BYTES = 20 * 10**9


class FolderLink(Record, frozen=True, kw_only=True, tag="folder", forbid_unknown_fields=True):
    """A folder on the service's machine."""

    path: str
    writable: bool = False

    @property
    def target(self) -> str:
        """Where the link leads, as text."""
        return self.path


class OutsideKeys(Record, frozen=True):
    """The keys for another S3 service."""

    access_key_id: str
    secret: str
    session_token: str | None = None


class OutsideLink(Record, frozen=True, kw_only=True, tag="outside", forbid_unknown_fields=True):
    """A bucket, or a folder in one, on another S3 service."""

    bucket: str
    prefix: str = ""  # Empty, or ends with a slash.
    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None  # The name of an AWS profile, as in ~/.aws/config.
    # The files that the profile is in, if they are not the usual ones.
    config_file: str | None = None
    credentials_file: str | None = None
    keys: OutsideKeys | None = None  # In place of a profile's. Never shown.
    anonymous: bool = False  # Requests are not signed, and no profile is read.
    requester_pays: bool = False
    # The limit on the local copies that are kept of objects that have been read.
    cache_bytes: Annotated[int, Meta(ge=0, le=2**62)] = DEFAULT_CACHE_BYTES
    writable: bool = False

    @property
    def target(self) -> str:
        """Where the link leads, as text."""
        return f"s3://{self.bucket}/{self.prefix}" + (f" at {self.endpoint_url}" if self.endpoint_url else "")


Link = FolderLink | OutsideLink

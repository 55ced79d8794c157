"""Where data is: under an S3 prefix, or in a folder of the service's machine."""

from trainshed.model.errors import TrainshedError
from trainshed.model.record import Record

MAX_KEY_BYTES = 1024  # S3's limit on the length of an object's key.


class S3Location(Record, frozen=True, tag="s3"):
    """An object or a prefix, written `s3://BUCKET/KEY`."""

    bucket: str
    key: str = ""

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def child(self, name: str) -> "S3Location":
        """Return the location of `name` in this folder. Under s3://b/data or s3://b/data/, x is s3://b/data/x."""
        return S3Location(self.bucket, f"{self.key.rstrip('/')}/{name}" if self.key.strip("/") else name)


class LocalLocation(Record, frozen=True, tag="local"):
    """An absolute path on the service's machine, written `file://PATH` and not percent-encoded."""

    path: str

    def __str__(self) -> str:
        return f"file://{self.path}"

    def child(self, name: str) -> "LocalLocation":
        return LocalLocation(f"{self.path.rstrip('/')}/{name}")


Location = S3Location | LocalLocation


def parse_location(uri: str) -> Location:
    """Return the location that s3://BUCKET/KEY or file:///PATH names. Raises TrainshedError for any other text."""
    if uri.startswith("file:///"):
        return LocalLocation(uri.removeprefix("file://"))
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    if not uri.startswith("s3://") or not bucket:
        raise TrainshedError(f"{uri!r} is not a location.", hint="Write s3://BUCKET/KEY or file:///PATH.")
    return S3Location(bucket, key)

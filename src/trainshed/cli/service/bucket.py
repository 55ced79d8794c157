"""`trainshed bucket`: serves a folder, or a bucket elsewhere, under a bucket's name."""

import os
import re
from typing import Any

import click
import msgspec

from trainshed.cli.common import output
from trainshed.cli.main import EXIT_BAD_USE
from trainshed.client.display.terminal import one_line
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.model.data.bucket_link import DEFAULT_CACHE_BYTES, FolderLink, Link, OutsideKeys, OutsideLink
from trainshed.model.data.sample_buckets import AWS_REGION, sample_buckets
from trainshed.model.data.sizes import format_size
from trainshed.model.errors import TrainshedError
from trainshed.shim.settings import original_variables

_SIGN_IN_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE")
# The power of 1000, or of 1024, that each prefix of a size stands for.
_POWERS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


class Size(click.ParamType):  # type: ignore[type-arg]
    """A number of bytes, written as 500MB or 1TiB."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if value == "0":
            return 0
        # Such as `500mb`, `1.5 gib` or `100b`. The groups are the number, the unit's letter, and the i of binary
        # units.
        size = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([kmgt])(i?)b?|b)", str(value).strip().lower())
        if size is None:
            self.fail(f"{value!r} is not a size. Write 500MB, 50GB or 1TiB, or 0 for no cache.", param, ctx)
        number, prefix, is_binary = size.groups()
        base = 1024 if is_binary else 1000
        return int(float(number) * base ** _POWERS[prefix])


@click.group()
def bucket() -> None:
    """Use data where it is: serve a folder, or a bucket on AWS or MinIO, as a bucket here.

    \b
      trainshed bucket link company-data ./data
      trainshed bucket link company-data s3://company-data --profile work
      trainshed bucket link-samples
      trainshed bucket ls
    """


@bucket.command(short_help="Serve a folder or an outside bucket as s3://NAME")
@click.argument("name")
@click.argument("target", metavar="PATH_OR_URI")
@click.option("--write", "writable", is_flag=True, help="Let writes and deletions go through.")
@click.option(
    "--endpoint-url", metavar="URL", help="The other S3 service's address. [default: the profile's, or AWS]"
)
@click.option("--profile", metavar="NAME", help="The AWS profile whose keys open it.")
@click.option("--anonymous", is_flag=True, default=None, help="Read a public bucket, with no keys.")
@click.option(
    "--requester-pays", is_flag=True, default=None, help="Agree to pay for reading a requester-pays bucket."
)
@click.option("--region", metavar="NAME", help="Its region. [default: the profile's]")
@click.option(
    "--cache-size",
    type=Size(),
    help=f"The size of its local cache. [default: {format_size(DEFAULT_CACHE_BYTES)}]",
)
@output.json_flag
def link(name: str, target: str, writable: bool, as_json: bool, **outside: Any) -> None:
    """Serve a local folder, or s3://BUCKET[/PREFIX] on another S3 service, as s3://NAME.

    Nothing is imported, and the link is read-only without --write. To change a link's options or keys,
    link it again.

    \b
      trainshed bucket link datasets /data/sets
      trainshed bucket link results ~/results --write
      trainshed bucket link lake s3://lake --endpoint-url http://minio:9000 --profile minio
    """
    wanted = _parse_link(target, writable, outside)
    linked = _put_link(Connection.open(), _bucket_name(name), wanted)
    if as_json:
        output.print_json(linked)
    else:
        click.echo(_now_serves(linked))


@bucket.command("link-samples", short_help="Link the public buckets that AWS's examples read")
@click.option("--region", metavar="NAME", help="The region in the buckets' names. [default: your programs']")
@click.option("--endpoint-url", metavar="URL", help="A mirror of the buckets. [default: AWS]")
@output.json_flag
def link_samples(region: str | None, endpoint_url: str | None, as_json: bool) -> None:
    """Link AWS's public sample buckets, such as sagemaker-example-files-prod-REGION, under their own names.

    The links are anonymous and read-only: they need no AWS account. Objects are fetched when they are read.
    """
    connection = Connection.open()
    region = (
        region or os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or connection.region
    )
    if not AWS_REGION.fullmatch(region):
        raise TrainshedError(
            f"{region!r} is not one of AWS's regions.", "Give one, as in --region us-east-1."
        )
    links = []
    has_failed = False
    for name, its_region in sample_buckets(region).items():
        wanted = OutsideLink(bucket=name, region=its_region, endpoint_url=endpoint_url, anonymous=True)
        try:
            links.append(_put_link(connection, name, wanted))
        except ServiceError as refusal:
            has_failed = True
            output.note(f"s3://{name} is not linked. {one_line(str(refusal))}")
            if refusal.code == "Unavailable":
                break  # The others are on the same store, and each try takes a while.
        else:
            if not as_json:
                click.echo(_now_serves(links[-1]))
    if as_json:
        output.print_json(links)
    if has_failed:
        click.get_current_context().exit(EXIT_BAD_USE)


@bucket.command(short_help="List buckets, and what each is linked to")
@output.json_flag
def ls(as_json: bool) -> None:
    """List buckets, what each is linked to, and the disk space that it takes here."""
    buckets = Connection.open().call_api("GET", "/_trainshed/buckets")["buckets"]
    if as_json:
        output.print_json(buckets)
        return
    rows = [[b["name"], _access(b), _disk_use(b), one_line(b["target"] or "-")] for b in buckets]
    output.print_lines(output.table_with_titles(("NAME", "ACCESS", "DISK", "LINKED TO"), rows))


@bucket.command(short_help="Remove a link, and leave its data as it is")
@click.argument("name")
@output.json_flag
def unlink(name: str, as_json: bool) -> None:
    """Remove a link and its cache. The folder or outside bucket is not touched."""
    gone = Connection.open().call_api("DELETE", "/_trainshed/link", {"bucket": _bucket_name(name)})
    if as_json:
        output.print_json(gone)
    else:
        click.echo(f"s3://{gone['name']} is unlinked. {one_line(gone['target'])} is as it was.")


def _put_link(connection: Connection, name: str, wanted: Link) -> dict[str, Any]:
    return connection.call_api("PUT", "/_trainshed/link", {"bucket": name}, msgspec.to_builtins(wanted))


def _now_serves(linked: dict[str, Any]) -> str:
    return f"s3://{linked['name']} now serves {one_line(linked['target'])} ({_access(linked)})."


def _bucket_name(text: str) -> str:
    """Return the name in `NAME` or `s3://NAME/`. Bytes that are not UTF-8 become `?`, so that it can be sent."""
    return text.removeprefix("s3://").removesuffix("/").encode(errors="replace").decode()


def _parse_link(target: str, writable: bool, outside: dict[str, Any]) -> Link:
    """Return the link to a folder or to another store. `outside` has the flags that only the latter takes.

    Each of those is None unless the user gave it.
    """
    if target.startswith("s3://"):
        return _outside_link(target, writable, **outside)
    # A URI such as `gs://bucket`, with any scheme but file.
    if not target or re.match(r"(?!file:)\w+://", target):
        raise TrainshedError(
            f"{target!r} is neither a folder nor an s3:// URI.",
            "For another store, write s3://BUCKET --endpoint-url URL.",
        )
    if given := [f"--{name.replace('_', '-')}" for name, value in outside.items() if value is not None]:
        raise TrainshedError(f"{given[0]} is for an s3:// target, and {target} is a folder.", "Leave it out.")
    return FolderLink(path=_absolute(target.removeprefix("file://")), writable=writable)


def _outside_link(
    uri: str,
    writable: bool,
    *,
    endpoint_url: str | None,
    profile: str | None,
    region: str | None,
    cache_size: int | None,
    anonymous: bool | None,
    requester_pays: bool | None,
) -> OutsideLink:
    """Return the link with this shell's AWS settings in it, since another shell may have started the service.

    It signs in with the first of these that is set: --profile, the keys in the shell's variables, and AWS_PROFILE.
    """
    own = original_variables(os.environ)  # The user's own, without those that point the SDKs at trainshed.
    if anonymous:
        own = {name: value for name, value in own.items() if name not in _SIGN_IN_VARIABLES}
    name, _, prefix = uri.removeprefix("s3://").partition("/")
    if not name:
        raise TrainshedError(f"{uri!r} names no bucket.", "Write s3://BUCKET or s3://BUCKET/PREFIX.")
    keys = None
    if profile is None and own.get("AWS_ACCESS_KEY_ID") and own.get("AWS_SECRET_ACCESS_KEY"):
        token = own.get("AWS_SESSION_TOKEN") or None
        keys = OutsideKeys(own["AWS_ACCESS_KEY_ID"], own["AWS_SECRET_ACCESS_KEY"], token)
    config_file = own.get("AWS_CONFIG_FILE")
    credentials_file = own.get("AWS_SHARED_CREDENTIALS_FILE")
    if not profile and not keys:
        profile = own.get("AWS_PROFILE")
    return OutsideLink(
        bucket=name,
        prefix=prefix if prefix.endswith("/") or not prefix else f"{prefix}/",
        endpoint_url=endpoint_url or own.get("AWS_ENDPOINT_URL_S3") or own.get("AWS_ENDPOINT_URL") or None,
        region=region or own.get("AWS_REGION") or own.get("AWS_DEFAULT_REGION") or None,
        profile=profile or None,
        config_file=_absolute(config_file) if config_file else None,
        credentials_file=_absolute(credentials_file) if credentials_file else None,
        keys=keys,
        anonymous=bool(anonymous),
        requester_pays=bool(requester_pays),
        cache_bytes=DEFAULT_CACHE_BYTES if cache_size is None else cache_size,
        writable=writable,
    )


def _absolute(path: str) -> str:
    """Return the full path, since the service has another working folder. Links and `..` stay as they are."""
    return os.path.join(os.getcwd(), os.path.expanduser(path))


def _access(described: dict[str, Any]) -> str:
    return "read-write" if described["writable"] else "read-only"


def _disk_use(described: dict[str, Any]) -> str:
    if "cached_bytes" in described:
        return (
            f"{format_size(described['cached_bytes'])} of {format_size(described['cache_limit_bytes'])} cache"
        )
    return format_size(described["size_bytes"]) if "size_bytes" in described else "-"

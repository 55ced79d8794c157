"""Our own routes for buckets: those of `trainshed bucket`, and the listing from which agents fetch inputs.

A link is a bucket whose objects are kept elsewhere: in a local folder, or in a bucket of an outside S3 store.
A hidden entry is one in a linked folder that cannot be served as an object, such as a broken symlink.
"""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from trainshed.model.account import default_bucket
from trainshed.model.data.bucket_link import FolderLink, Link, OutsideLink
from trainshed.model.data.locations import S3Location
from trainshed.model.data.prefix import is_within
from trainshed.model.data.sample_buckets import advice_on_missing
from trainshed.model.errors import AlreadyExists, NotFound, TrainshedError, WrongState
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.process.addresses import Addresses
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.results.ownership import refuse_registry_bucket
from trainshed.store.links.base import Hidden, LinkedBucket
from trainshed.store.links.outside import LinkedOutside
from trainshed.store.objects.records import Bucket, StoredObject
from trainshed.store.store import Store
from trainshed.system.home import Home
from trainshed.wire.api.parameters import Answer
from trainshed.wire.http.call import Call
from trainshed.wire.s3.buckets import require_valid_name

_OBJECT_PAGE = 5000
_MAX_HIDDEN_SHOWN = 3


@dataclass
class BucketRoutes:
    """Lists buckets and objects, and makes and removes links."""

    home: Home
    store: Store
    config: LiveConfig
    addresses: Addresses
    ledger: Ledger

    async def list_objects(self, call: Call) -> Answer:
        """List a page of the objects in the query's `bucket` under `prefix`, from the key after `after`.

        An agent adds `needed_prefix` for the keys that its job reads. The call then fails if a hidden entry under
        that prefix may be data, so that the job does not run on a part of its input.

        Each object's `path` is the file with its content, which must not be written to. For an outside link, that
        file exists only if the object is cached.
        """
        objects = self.store.objects
        query = call.request.query
        bucket = query.get("bucket", "")
        prefix = query.get("prefix", "")
        after = query.get("after", "")
        if not objects.has_bucket(bucket):
            raise NotFound(f"The bucket {bucket!r} does not exist.", advice_on_missing(bucket))
        linked = objects.links.get(bucket)
        hidden: list[Hidden] = []
        if linked is None:
            page = objects.scan(bucket, prefix, after=after, limit=_OBJECT_PAGE)
        else:
            entries, hidden = await linked.browse(prefix, delimiter="", after=after, limit=_OBJECT_PAGE)
            page = [entry for entry in entries if isinstance(entry, StoredObject)]
        if "needed_prefix" in query:
            _refuse_hidden_data(bucket, hidden, query["needed_prefix"])
        if isinstance(linked, LinkedOutside):
            # An agent may read the cached files directly, so the cache would not learn that they are in use.
            await linked.mark_used(page)
        path_of = linked.path if linked else objects.path
        return {
            "objects": _describe_objects(page, path_of),
            "more": len(page) >= _OBJECT_PAGE,
            "link": _link_kind(linked),
            "hidden": [f"{each.key}: {each.reason}" for each in hidden[:_MAX_HIDDEN_SHOWN]],
        }

    async def list_buckets(self, call: Call) -> Answer:
        return {"buckets": [await self._describe(bucket) for bucket in self.store.objects.buckets()]}

    async def link_bucket(self, call: Call) -> Answer:
        """Serve the folder or the outside bucket in the body under the name in the query."""
        objects = self.store.objects
        name = call.request.query.get("bucket", "")
        require_valid_name(name)
        refuse_registry_bucket(name)
        try:
            link: Link = msgspec.json.Decoder(Link).decode(call.body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise TrainshedError(f"The link is not valid: {error}.") from None
        if isinstance(link, FolderLink):
            link = replace(link, path=await asyncio.to_thread(_real_folder, link.path, self.home.root))
        else:
            _check_outside(link, self.addresses.endpoint)
        self._require_free(name, link)
        linked = objects.links.open(name, link)
        await linked.probe()
        self._require_free(name, link)  # Again, since other requests have run during the probe.
        with self.store.database.transaction():
            objects.create_bucket(name)
            objects.links.add(linked)
        bucket = objects.find_bucket(name)
        assert bucket is not None
        await objects.durable()
        return await self._describe(bucket)

    async def unlink_bucket(self, call: Call) -> Answer:
        """Remove the link that the query names, unless an unfinished job writes to it."""
        objects = self.store.objects
        name = call.request.query.get("bucket", "")
        linked = objects.links.get(name)
        if linked is None:
            state = "is not a link" if objects.has_bucket(name) else "does not exist"
            raise NotFound(f"The bucket {name!r} {state}.", "`trainshed bucket ls` shows the links.")
        self._require_no_writers(name)
        await objects.links.remove(name)
        # The default bucket must always exist, and the link may have had its name.
        objects.create_bucket(default_bucket(self.config.current.region))
        await objects.durable()
        return {"name": name, "target": linked.link.target}

    async def _describe(self, bucket: Bucket) -> Answer:
        linked = self.store.objects.links.get(bucket.name)
        if linked is None:
            return {"name": bucket.name, "target": None, "writable": True, "size_bytes": bucket.size_bytes}
        link = linked.link
        described = {"name": bucket.name, "target": link.target, "writable": link.writable}
        if isinstance(linked, LinkedOutside) and isinstance(link, OutsideLink):  # Each implies the other.
            cache = {"cached_bytes": await linked.cached_bytes(), "cache_limit_bytes": link.cache_bytes}
            return {**described, "profile": link.profile, "anonymous": link.anonymous, **cache}
        return described

    def _require_free(self, name: str, link: Link) -> None:
        """Raise if the name is in use: by a link to another target, by objects, or by a job that writes there.

        The same target may be linked again, to change its options or keys.
        """
        linked = self.store.objects.links.get(name)
        if linked and linked.link.target != link.target:
            raise AlreadyExists(
                f"The bucket {name} is already a link to {linked.link.target}.",
                f"Choose another name, or run `trainshed bucket unlink {name}`.",
            )
        if self.store.objects.scan(name, "", limit=1):
            raise AlreadyExists(
                f"The bucket {name} exists and has objects, which a link would hide.",
                "Choose another name, or empty the bucket.",
            )
        if linked and link.writable:
            return  # The same target is linked again for writing, so the jobs that write there can go on.
        self._require_no_writers(name)

    def _require_no_writers(self, name: str) -> None:
        for job in self.ledger.unfinished.values():
            places = job.spec.destinations.values()
            if any(isinstance(place, S3Location) and place.bucket == name for place in places):
                raise WrongState(
                    f"The job {job.name} has not ended, and writes to the bucket {name}.",
                    "Wait for it, or stop it.",
                )


def _describe_objects(page: list[StoredObject], path_of: Callable[[StoredObject], object]) -> list[Answer]:
    return [
        {
            "key": stored.key,
            "size": stored.size,
            "etag": stored.etag,
            "modified_at": stored.modified_at,
            "path": str(path_of(stored)),
        }
        for stored in page
    ]


def _link_kind(linked: LinkedBucket | None) -> str | None:
    if linked is None:
        return None
    return "outside" if isinstance(linked, LinkedOutside) else "folder"


def _refuse_hidden_data(bucket: str, hidden: list[Hidden], prefix: str) -> None:
    """Raise if some data below `prefix` is among the files that a linked folder cannot serve."""
    for each in hidden:
        if each.is_data and each.key.startswith(prefix):
            raise TrainshedError(
                f"The linked bucket {bucket} cannot serve {each.key}: {each.reason}.",
                "The job would get only a part of its data. Fix or remove it, or link a folder that holds"
                " the targets of its links too.",
            )


def _real_folder(path: str, home: Path) -> str:
    """Return the real path of a folder to link. Raise if it overlaps a folder that holds keys."""
    if not os.path.isabs(path) or "\0" in path:
        raise TrainshedError(f"{path!r} is not an absolute path.")
    real = os.path.realpath(path)
    is_utf8 = real == real.encode(errors="replace").decode()  # A byte that is not UTF-8 comes back as "?".
    if not is_utf8:
        raise TrainshedError(f"The path {real!r} is not UTF-8.", "Rename the folder.")
    for private in (home, Path.home() / ".aws", Path.home() / ".ssh"):
        secret = os.path.realpath(private)
        if is_within(secret, real) or is_within(real, secret):
            raise TrainshedError(
                f"{real} overlaps {private}, whose keys every job could then read.",
                "Link a folder that holds only the data.",
            )
    return real


def _check_outside(link: OutsideLink, own_endpoint: str) -> None:
    """Raise if the settings of a link to an outside store contradict each other, or are malformed."""
    if link.anonymous and (link.writable or link.requester_pays or link.profile or link.keys):
        raise TrainshedError(
            "An anonymous link is read-only, and has no keys.",
            "Leave out --anonymous, or else --write, --profile and --requester-pays.",
        )
    if link.prefix and (not link.prefix.endswith("/") or ".." in link.prefix.split("/")):
        raise TrainshedError(f"The prefix {link.prefix!r} must end with a slash, and have no '..' part.")
    if link.endpoint_url is not None:
        _check_endpoint(link.endpoint_url, own_endpoint)


def _check_endpoint(endpoint: str, own_endpoint: str) -> None:
    """Raise unless the endpoint is a plain HTTP or HTTPS URL of a server other than this one."""
    try:
        url = urlsplit(endpoint)
        has_credentials = "@" in url.netloc
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not has_credentials
    except ValueError:  # Reading `url.port` raises it too, if the port is not a number from 0 to 65535.
        is_valid = False
    if not is_valid:
        raise TrainshedError(
            "The endpoint is not a plain URL.", "Write http://HOST:PORT, with no keys in it."
        )
    if url.port == urlsplit(own_endpoint).port and url.hostname in ("127.0.0.1", "localhost"):
        raise TrainshedError(f"{endpoint} is trainshed itself.", "Name the other store's endpoint.")

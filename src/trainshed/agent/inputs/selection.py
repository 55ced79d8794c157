"""Finds the objects that a channel names: by prefix, in a local folder, or through a manifest."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.inputs.local_inputs import files_below
from trainshed.agent.inputs.manifest_records import ManifestRecords
from trainshed.agent.transfer.base import ListedFile, Transfer
from trainshed.model.data.locations import LocalLocation, Location, S3Location
from trainshed.model.data.manifest import MAX_MANIFEST_BYTES, parse_augmented_manifest, parse_manifest
from trainshed.model.data.nearby_prefixes import NAMES_SHOWN, nearby_objects_hint
from trainshed.model.data.prefix import key_is_under
from trainshed.model.errors import NotFound, TrainshedError
from trainshed.model.jobs.spec import Channel
from trainshed.system.workspace import Workspace

_LOOKED_UP_SINGLY = 100  # For more keys than this, their common prefix is listed instead.


class Selection(NamedTuple):
    """The objects that a channel names."""

    prefix: str  # What the objects' names in a folder are relative to.
    objects: list[ListedFile]  # In order. A plain manifest may name one twice.
    manifest: ListedFile | None = None
    # The lines of an augmented manifest. Where a line names an object, it holds that object's index in `objects`.
    lines: ManifestRecords | None = None

    def digest(self) -> str:
        """Return a text that differs when an object was written, added or removed."""
        digest = hashlib.sha256()
        for stored in chain(self.objects, [self.manifest] if self.manifest else []):
            digest.update(os.fsencode(f"{stored.name}\0{stored.size} {stored.etag}\n"))
        return digest.hexdigest()


class Selector:
    """Lists a channel's objects, and explains a channel that has none."""

    def __init__(self, transfer: Transfer, reporter: Reporter, workspace: Workspace) -> None:
        self._transfer = transfer
        self._reporter = reporter
        self._workspace = workspace

    def select(self, channel: Channel, *, folder_only: bool) -> Selection:
        """Return the channel's objects. Raises TrainshedError.

        With `folder_only`, a prefix does not take the keys that merely start with the same letters.
        """
        try:
            if channel.manifest:
                return self._from_manifest(channel)
            if isinstance(channel.source, LocalLocation):
                return self._from_path(channel.source)
            return self._from_prefix(channel.name, channel.source, folder_only=folder_only)
        except NotFound as error:
            hint = error.hint or "Upload the data first: buckets here are not those on AWS."
            raise TrainshedError(error.message, hint) from None

    def _from_prefix(self, channel: str, source: S3Location, *, folder_only: bool) -> Selection:
        # In a bucket that is linked to a folder, a file under this prefix that cannot be served is an error.
        needed = f"{source.key.removesuffix('/')}/" if folder_only and source.key else source.key
        objects = [
            each
            for each in self._transfer.list(source, needed_prefix=needed)
            if not folder_only or key_is_under(each.name, source.key)
        ]
        # A key that ends with a slash only marks a folder. An empty listing is refused here too.
        if all(stored.name.endswith("/") for stored in objects):
            hint = hint_for_missing(source, self._transfer)
            raise TrainshedError(f"No S3 objects found under {source}.", hint)
        if stray := next((stored for stored in objects if not key_is_under(stored.name, source.key)), None):
            self._reporter.notice(
                f"The channel {channel} also gets {stray.location}, since {source} is a text prefix."
                " End it with a slash to select only the folder."
            )
        return Selection(source.key, objects)

    def _from_path(self, source: LocalLocation) -> Selection:
        check_local_source(Path(source.path))
        if os.path.isdir(source.path):
            files = sorted(files_below(source.path, home=self._workspace.home))
            return Selection(source.path, [_listed_file(path, status) for path, status in files])
        return Selection(source.path, [_local_file(source.path)])

    def _from_manifest(self, channel: Channel) -> Selection:
        manifest, copy = self._fetch_manifest(channel.source)
        if channel.manifest == "plain":
            prefix, keys = parse_manifest(copy.read_bytes())
            found = self._look_up(S3Location(prefix.bucket, key) for key in keys)
            return Selection(prefix.key, [found[S3Location(prefix.bucket, key)] for key in keys], manifest)
        with copy.open("rb") as file:
            lines = ManifestRecords(parse_augmented_manifest(file, channel.attribute_names), copy.parent)
        found = self._look_up(lines.locations)
        return Selection("", [found[location] for location in lines.locations], manifest, lines)

    def _fetch_manifest(self, manifest: Location) -> tuple[ListedFile, Path]:
        if isinstance(manifest, LocalLocation):
            check_local_source(Path(manifest.path))
            stored = _local_file(manifest.path)
        else:
            stored = self._look_up([manifest], "The manifest")[manifest]
        if stored.size > MAX_MANIFEST_BYTES:
            raise TrainshedError(f"The manifest {manifest} is larger than 1 GiB.", "Is it the data itself?")
        copy = self._workspace.scratch / f"manifest-{os.urandom(4).hex()}"
        self._transfer.fetch(stored, copy, may_share=True)
        return stored, copy

    def _look_up(
        self, locations: Iterable[S3Location], what: str = "The manifest's object"
    ) -> dict[Location, ListedFile]:
        """Return the object at each location. Raises TrainshedError for a missing one, which it calls `what`."""
        wanted = dict.fromkeys(locations)
        found: dict[Location, ListedFile] = {}
        for bucket in {location.bucket for location in wanted}:
            keys = [location.key for location in wanted if location.bucket == bucket]
            listed = self._list_keys(bucket, keys)
            found |= {stored.location: stored for stored in listed if stored.location in wanted}
        if lacking := next((location for location in wanted if location not in found), None):
            hint = hint_for_missing(lacking, self._transfer)
            raise TrainshedError(f"{what} {lacking} does not exist.", hint)
        return found

    def _list_keys(self, bucket: str, keys: list[str]) -> Iterator[ListedFile]:
        """Yield the objects with these keys that exist, and perhaps others too."""
        if len(keys) > _LOOKED_UP_SINGLY:
            yield from self._transfer.list(S3Location(bucket, os.path.commonprefix(keys)))  # noqa: RUF071
            return
        for key in keys:
            # A listing goes by prefix and is sorted, so the key itself comes first if it exists.
            yield from islice(self._transfer.list(S3Location(bucket, key)), 1)


def hint_for_missing(location: S3Location, transfer: Transfer) -> str:
    """Return a hint that names objects near a location at which there is none."""

    def first_objects(prefix: S3Location) -> list[str]:
        return [str(each.location) for each in islice(transfer.list(prefix), NAMES_SHOWN)]

    return nearby_objects_hint(location, first_objects)


def check_local_source(path: Path) -> None:
    """Raise TrainshedError if the path is missing or is an empty folder."""
    if not path.exists():
        raise TrainshedError(f"{path} does not exist.", "Check the path.")
    if path.is_dir() and not os.listdir(path):
        raise TrainshedError(f"The folder {path} is empty.", "Put the data there, or drop the channel.")


def _local_file(path: str) -> ListedFile:
    if not os.path.isfile(path):  # A pipe or a device may have no end.
        raise TrainshedError(f"{path} is not a regular file.", "Name a file that holds the data.")
    return _listed_file(path, os.stat(path))


def _listed_file(path: str, status: os.stat_result) -> ListedFile:
    return ListedFile(
        LocalLocation(path), path, status.st_size, os.path.realpath(path), etag=str(status.st_mtime_ns)
    )

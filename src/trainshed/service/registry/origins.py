"""Works out the origin that a new model or package stores. CreateModel and `Registry` call it.

An origin is the tree of jobs and files that a model came from: see `model/inference/origin.py`. A search among the
jobs finds most origins. A file that already belongs to a package takes the origin that this package has stored.
"""

from collections.abc import Iterable, Mapping

from trainshed.model.data.locations import Location, S3Location, parse_location
from trainshed.model.inference.models import Model
from trainshed.model.inference.origin import Source, SourceRole
from trainshed.model.inference.packages import FileRole, KeptFile, ModelPackage
from trainshed.model.inference.servers import code_uri
from trainshed.service.controllers.resources import Resources
from trainshed.service.registry.copies import Copies
from trainshed.service.registry.origin_search import OriginSearch
from trainshed.service.results.results import Results
from trainshed.store.store import Store

_MAX_PACKAGES = 10  # The most packages that are looked at for one file.


class Origins:
    """Says where the files of models and packages came from."""

    def __init__(
        self, store: Store, results: Results, packages: Resources[ModelPackage], copies: Copies
    ) -> None:
        self._store = store
        self._results = results
        self._packages = packages
        self._copies = copies

    async def of_model(self, model: Model) -> tuple[Source, ...]:
        """Return the origin of a new model's data and code."""
        files: list[tuple[SourceRole, Location]] = []
        for container in model.containers:
            for data in (container.data, *container.additional_data.values()):
                if data:
                    files.append(("model", data.location))
            if code := code_uri(container.variables):
                files.append(("code", parse_location(code)))
        return await self._trace(files, model.options.repacked)

    async def of_package(self, kept: Iterable[KeptFile], repacked: Mapping[str, str]) -> tuple[Source, ...]:
        """Return the origin of the model data and the code among a new package's files.

        `repacked` gives, for each archive that the caller's SDK made by adding code to another, that other's address.
        """
        files: list[tuple[SourceRole, Location]] = []
        for file in kept:
            if file.original.role is FileRole.CODE:
                files.append(("code", file.original.location))
            elif file.original.role is not FileRole.REPORT:
                files.append(("model", file.original.location))
        return await self._trace(files, repacked)

    async def _trace(
        self, files: list[tuple[SourceRole, Location]], repacked: Mapping[str, str]
    ) -> tuple[Source, ...]:
        search = OriginSearch(self._store, self._results, repacked)
        sources = []
        for role, location in files:
            sources.append(await self._registered(location) or await search.trace(role, location))
        return tuple(sources)

    async def _registered(self, location: Location) -> Source | None:
        """Return the stored origin of a package's copy, or of an original that is still as it was registered."""
        key_or_path = location.key if isinstance(location, S3Location) else location.path
        for package in self._packages.table.mentioning(key_or_path, _MAX_PACKAGES):
            for file in package.files:
                if location == file.copy or (
                    location == file.original.location and not await self._copies.has_changed(file)
                ):
                    uri = str(file.original.location)
                    return next((source for source in package.origin if source.uri == uri), None)
        return None

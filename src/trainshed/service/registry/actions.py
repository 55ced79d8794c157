"""Registers, changes and deletes model packages and their groups. The registry's operations call it.

A model package is a registered model. One in a group is a version of that group, and is named GROUP/VERSION,
such as churn/3. Registering copies the files that the request names. The package serves those copies, which
are its kept files, even if the originals change later. Its `origin` says where the files came from, and its
`decisions` are the history of its approval status. A request's `repacked` gives, for each model archive that an SDK
has packed again, the archive that it was made from.
"""

import asyncio
import time
from contextlib import ExitStack
from weakref import WeakValueDictionary

from trainshed.model.errors import NotFound, WrongState
from trainshed.model.inference.packages import (
    Approval,
    Decision,
    FileRole,
    KeptFile,
    ModelPackage,
    ModelPackageGroup,
    NamedFile,
)
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.registry.describe import with_originals
from trainshed.protocol.sagemaker.registry.requests import (
    PackageRequest,
    name_in,
    named_files,
    stored_field_notices,
    updated_fields,
)
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.resources import Resources
from trainshed.service.process.waiters import Waiters
from trainshed.service.registry.copies import Copies
from trainshed.service.registry.origins import Origins
from trainshed.service.registry.reports import read_metrics
from trainshed.service.results.ownership import require_control
from trainshed.service.results.results import Results
from trainshed.store.keys import Key
from trainshed.store.records.catalog import Creation
from trainshed.store.records.listing import Query, list_page
from trainshed.store.store import Store
from trainshed.system.home import Home

_MAX_LISTED = 1_000_000


class Registry:
    """The groups and the packages. Each change is on the disk before it is acknowledged."""

    def __init__(self, home: Home, store: Store, waiters: Waiters, results: Results) -> None:
        self.groups = Resources(store, waiters, Kind.MODEL_PACKAGE_GROUP, ModelPackageGroup)
        self.packages = Resources(store, waiters, Kind.MODEL_PACKAGE, ModelPackage)
        self.copies = Copies(home, store.objects)
        self.origins = Origins(store, results, self.packages, self.copies)
        self._store = store
        # Copying takes time, in which a client may send its request again, or another may change the package. So a
        # registration locks its token, and an update locks its package. A lock vanishes once nobody uses it.
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def package(self, name_or_arn: str) -> ModelPackage:
        """Return a package. Raises NotFound."""
        return self.packages.get(name_in(name_or_arn, Kind.MODEL_PACKAGE))

    def versions(self, group: str, approval: Approval | None = None) -> list[str]:
        """Return the names of a group's packages, or of those with this approval, newest first."""
        status = approval.value if approval else None
        return self._names(
            Query(kind=Kind.MODEL_PACKAGE, name_prefix=f"{group}/", status=status, descending=True)
        )

    def unversioned(self) -> list[str]:
        """Return the names of the packages that have no group, newest first."""
        return self._names(Query(kind=Kind.MODEL_PACKAGE, name_lacks="/", descending=True))

    async def changed_files(self, package: ModelPackage) -> list[KeptFile]:
        """Return those of the package's files whose originals are no longer what was registered."""
        return [file for file in package.files if await self.copies.has_changed(file)]

    async def register(
        self, new: PackageRequest, creation: Creation, *, by: Key, region: str
    ) -> ModelPackage:
        """Copy a model's files, and record and return its package.

        A request that is sent again has the same token, and gets the package that the first one made.
        """
        assert creation.token is not None
        async with self._locks.setdefault(f"token {creation.token}", asyncio.Lock()):
            name = self.packages.table.created_with(creation.token, by.key_id)
            if name is None:
                name = await self._add(new, creation, by, region)
            package = self.packages.get(name)
        await self._store.database.durable()
        return package

    async def update(self, name: str, update: PackageRequest, *, by: Key) -> None:
        """Apply an UpdateModelPackage request.

        Any member may change the approval. Only the package's submitter and the owner may change its fields.
        """
        async with self._locks.setdefault(f"package {name}", asyncio.Lock()):
            package = self.packages.get(name)
            # A client may send back what Describe gave it, which can have the copies' addresses.
            fields = with_originals(updated_fields(package.fields, update), package.files)
            if fields != package.fields:
                require_control(by, name, package.submitter, "change")
            with ExitStack() as gc_guards:
                kept, _ = await self._keep(_added_files(package, fields, by), gc_guards)
                origin = await self.origins.of_package(kept, update.repacked)
                notices = (*package.notices, *stored_field_notices(fields), *update.notices)
                self.packages.update(
                    name,
                    fields=fields,
                    files=(*package.files, *kept),
                    origin=(*package.origin, *origin),
                    decisions=_decisions_after(package, update, by),
                    notices=tuple(dict.fromkeys(notices)),
                    modified_by=by.holder,
                )
        await self._store.database.durable()

    async def delete_group(self, name: str) -> None:
        """Delete a group. Raises WrongState unless it is empty."""
        if self.versions(name):
            raise WrongState(
                f"The model package group {name} cannot be deleted, because it still contains model packages.",
                "Delete them first.",
            )
        await self.groups.delete(name)

    async def _add(self, new: PackageRequest, creation: Creation, by: Key, region: str) -> str:
        """Record a new package, and return its name."""
        # This raises for a taken name or a missing group, before anything has been copied.
        self._next_name(new.request)
        with ExitStack() as gc_guards:
            kept, missing = await self._keep(named_files(new.fields, owner=by.is_owners), gc_guards)
            metrics = await read_metrics(self._store.objects, kept)
            origin = await self.origins.of_package(kept, new.repacked)
            # From here on nothing waits, so no other request can take the name.
            name, group, version = self._next_name(new.request)
            now = time.time()
            approval = new.approval
            if approval is None and group:
                approval = Approval.PENDING_MANUAL_APPROVAL
            package = ModelPackage(
                name=name,
                region=region,
                group=group,
                version=version,
                fields=new.fields,
                decisions=(Decision(approval=approval, by=by.holder, at=now),) if approval else (),
                files=tuple(kept),
                origin=origin,
                metrics=metrics,
                notices=(*missing, *stored_field_notices(new.fields), *new.notices),
                created_by=by.submitter,
                modified_by=by.holder,
                created_at=now,
                modified_at=now,
            )
            with self._store.database.transaction():
                if group:
                    self.groups.update(group, last_version=version)
                self.packages.add(package, creation)
        return name

    def _names(self, query: Query) -> list[str]:
        return [ref.name for ref in list_page(self._store.database, query, None, _MAX_LISTED).refs]

    def _next_name(self, request: Document) -> tuple[str, str | None, int | None]:
        """Return the name, the group and the version that a new package would get now."""
        if ("ModelPackageName" in request) == ("ModelPackageGroupName" in request):
            raise InvalidRequest("A package needs exactly one of ModelPackageName and ModelPackageGroupName.")
        if name := request.get("ModelPackageName"):
            self._store.catalog.require_free_name(Ref(Kind.MODEL_PACKAGE, name))
            return name, None, None
        group_name = name_in(request["ModelPackageGroupName"], Kind.MODEL_PACKAGE_GROUP)
        if not self._store.catalog.exists(Ref(Kind.MODEL_PACKAGE_GROUP, group_name)):
            raise InvalidRequest(
                f"The model package group {group_name} does not exist.", "Call CreateModelPackageGroup first."
            )
        version = self.groups.get(group_name).last_version + 1
        return f"{group_name}/{version}", group_name, version

    async def _keep(self, files: list[NamedFile], gc_guards: ExitStack) -> tuple[list[KeptFile], list[str]]:
        """Return copies of the files, and a notice for each report that is missing. Other files must exist.

        The copies are safe from `gc` until `gc_guards` is closed.
        """
        kept = []
        notices = []
        for file in files:
            try:
                kept.append(await self.copies.keep(file, gc_guards.enter_context(self.copies.new_folder())))
            except NotFound as error:
                if file.role is not FileRole.REPORT:
                    raise InvalidRequest(error.message, error.hint) from None
                notices.append(f"There was no report at {file.uri}, so the package lacks its metrics.")
        return kept, notices


def _added_files(package: ModelPackage, fields: Document, by: Key) -> list[NamedFile]:
    """Return the files that updated fields name for the first time. Raises if they swap the model for another."""

    def main_files(document: Document) -> list[NamedFile]:
        main = {"InferenceSpecification": document.get("InferenceSpecification", {})}
        # `owner=True` lets local paths through, since these files are only compared.
        return named_files(main, owner=True)

    registered = main_files(package.fields)
    if registered and registered != main_files(fields):
        raise InvalidRequest(
            f"The files of the model package {package.name} cannot be replaced.", "Register a new version."
        )
    if fields == package.fields:
        return []
    known = {file.uri for file in named_files(package.fields, owner=True)}
    return [file for file in named_files(fields, owner=by.is_owners) if file.uri not in known]


def _decisions_after(package: ModelPackage, update: PackageRequest, by: Key) -> tuple[Decision, ...]:
    """Return the package's decisions with the update's, unless that says nothing new."""
    approval = update.approval or package.status
    description = update.request.get("ApprovalDescription", "")
    if approval is None:
        if description:
            raise InvalidRequest("An ApprovalDescription needs a ModelApprovalStatus.")
        return package.decisions
    is_repeat = approval is package.status and description in ("", package.decisions[-1].description)
    if is_repeat:
        return package.decisions
    decision = Decision(approval=approval, description=description, by=by.holder, at=time.time())
    return (*package.decisions, decision)

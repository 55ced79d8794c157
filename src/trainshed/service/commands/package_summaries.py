"""Builds what the CLI and the console show of the registry, and of where a model came from.

A package is a registered model, and a group is a series of its versions. Its origin is a tree of sources, which are
files, and of the jobs that wrote them: see `model/inference/origin.py`.
"""

import asyncio
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from trainshed.model.data.locations import LocalLocation, S3Location, parse_location
from trainshed.model.inference.endpoints.records import Endpoint
from trainshed.model.inference.origin import Source, SourceJob
from trainshed.model.inference.packages import Approval, ModelPackage, ModelPackageGroup
from trainshed.protocol.package_summary import (
    GroupSummary,
    ModelOrigin,
    PackageDetails,
    PackageSummary,
    ShownJob,
    ShownSource,
)
from trainshed.protocol.sagemaker.common.fields import values_at
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.jobs.actions import Jobs
from trainshed.service.registry.actions import Registry
from trainshed.store.keys import Key, KeyKind
from trainshed.store.objects.object_store import Objects
from trainshed.store.store import Store
from trainshed.system.folder_state import read_folder_state

_OBJECTS_CHECKED = 1000  # The most objects of one source that are checked for changes.


@dataclass
class PackageSummaries:
    """Gathers the details of a package, and what has become of a model's sources."""

    store: Store
    jobs: Jobs
    registry: Registry
    endpoints: Endpoints

    async def details(self, package: ModelPackage, caller: Key) -> PackageDetails:
        """Return the summary with all else that `models NAME` and the package's page say."""
        changed = await self.registry.changed_files(package)
        containers = package.fields.get("InferenceSpecification", {}).get("Containers", ())
        return {
            **summarize(package),
            "now": time.time(),
            "is_read_only": caller.kind is KeyKind.READ_ONLY,
            "decisions": [
                {
                    "approval": each.approval.value,
                    "description": each.description,
                    "by": each.by,
                    "at": each.at,
                }
                for each in package.decisions
            ],
            "images": [image for container in containers for image in values_at(container, "Image")],
            "files": [
                {
                    "role": file.original.role.word,
                    "uri": file.original.uri,
                    "copy": str(file.copy),
                    "size_bytes": file.size_bytes,
                    "has_changed": file in changed,
                }
                for file in package.files
            ],
            "metadata": {
                **package.fields.get("MetadataProperties", {}),
                **package.fields.get("CustomerMetadataProperties", {}),
            },
            "notices": list(package.notices),
            "endpoints": [each.name for each in self.endpoints.all() if _serves(each, package)],
            "origin": await self._show_sources(package.origin),
        }

    async def endpoint_origin(self, endpoint: Endpoint) -> list[ModelOrigin]:
        """Return where each of an endpoint's models came from."""
        return [
            {
                "model": model.name,
                "packages": list(model.packages),
                "origin": await self._show_sources(model.origin),
            }
            for model in endpoint.shown.models.values()
        ]

    async def _show_sources(self, sources: Iterable[Source]) -> list[ShownSource]:
        """Return these sources as they were recorded, with what has become of their files and their jobs since."""
        return [await self._show_source(source) for source in sources]

    async def _show_source(self, source: Source) -> ShownSource:
        return {
            "role": source.role,
            "name": source.name,
            "uri": source.uri,
            "version": source.version,
            "change": await _change(self.store.objects, source),
            "jobs": [await self._show_job(job) for job in source.jobs],
            "repacked_from": await self._show_source(source.repacked_from) if source.repacked_from else None,
        }

    async def _show_job(self, job: SourceJob) -> ShownJob:
        return {
            "kind": job.ref.kind.value,
            "name": job.ref.name,
            # There is nothing to refer to if the job has been deleted since.
            "reference": self.jobs.reference(job.ref) if self.store.jobs.exists(job.id) else None,
            "parent": {"kind": job.parent.kind.value, "name": job.parent.name} if job.parent else None,
            "image": job.image,
            "hyperparameters": job.hyperparameters,
            "submitted_by": job.submitted_by,
            "ended_at": job.ended_at,
            "sources": await self._show_sources(job.sources),
        }


def summarize_group(registry: Registry, group: ModelPackageGroup) -> GroupSummary:
    """Return a group's row in the list."""
    versions = registry.versions(group.name)  # The packages' names, newest first.
    approved = registry.versions(group.name, Approval.APPROVED)
    return {
        "name": group.name,
        "description": group.description,
        "created_at": group.created_at,
        "version_count": len(versions),
        "latest": summarize(registry.packages.get(versions[0])) if versions else None,
        "latest_approved": approved[0] if approved else None,
    }


def summarize(package: ModelPackage) -> PackageSummary:
    """Return a package's row in a list."""
    return {
        "name": package.name,
        "arn": package.arn,
        "group": package.group,
        "version": package.version,
        "approval": package.status.value if package.status else None,
        "description": package.fields.get("ModelPackageDescription", ""),
        "created_at": package.created_at,
        "submitted_by": package.submitter.name,
        "metrics": package.metrics,
    }


async def _change(objects: Objects, source: Source) -> str | None:
    """Return "changed" or "deleted" if that is seen to have happened since the source was read."""
    location = parse_location(source.uri)
    if isinstance(location, LocalLocation):
        return await asyncio.to_thread(_local_change, location.path, source)
    return _object_change(objects, location, source)


def _object_change(objects: Objects, location: S3Location, source: Source) -> str | None:
    """Return what `_change` does, for a source that is one object or all the objects under a prefix."""
    if objects.links.get(location.bucket):
        return None  # A linked bucket's objects are not in our index.
    exact = objects.find(location.bucket, location.key)
    found = [exact] if exact else objects.scan(location.bucket, location.key, limit=_OBJECTS_CHECKED)
    if not found:
        return "deleted"
    if exact and exact.etag == source.version:
        return None  # The content is what was read, even if it was uploaded again since.
    return "changed" if any(stored.modified_at > source.read_at for stored in found) else None


def _local_change(path: str, source: Source) -> str | None:
    """Return what `_change` does, for a folder by its recorded digest, if any, and for a file by its time."""
    try:
        if os.path.isdir(path):
            has_changed = bool(source.version) and read_folder_state(Path(path)).digest != source.version
        else:
            has_changed = os.stat(path).st_mtime > source.read_at
    except OSError:
        return "deleted"
    return "changed" if has_changed else None


def _serves(endpoint: Endpoint, package: ModelPackage) -> bool:
    """Return whether one of the endpoint's models was made from the package."""
    # A model that is older than the package was made from a deleted package of that name.
    models = endpoint.shown.models.values()
    return any(package.name in model.packages and model.created_at >= package.created_at for model in models)

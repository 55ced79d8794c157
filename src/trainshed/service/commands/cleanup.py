"""Frees disk space, for `trainshed gc`. Models and users' objects go only when that is asked for."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from trainshed.model.data.locations import Location, S3Location
from trainshed.model.errors import NotFound
from trainshed.model.inference.endpoints.records import Endpoint
from trainshed.model.inference.models import Model
from trainshed.model.inference.origin import jobs_behind
from trainshed.model.inference.packages import REGISTRY_BUCKET
from trainshed.model.jobs.job import Job, name_of
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.controllers.resources import Resources
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.attempts.folders import attempt_folder, unuploaded_folders
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.jobs.warm_pools import WarmPools
from trainshed.service.registry.actions import Registry
from trainshed.service.results.results import Results
from trainshed.store.objects.records import StoredObject
from trainshed.store.store import Store
from trainshed.system.files import tree_bytes
from trainshed.system.home import Home

_DAY_S = 86400


@dataclass
class Sweep:
    """What a collection removed, and what it kept although that was old."""

    removed: list[tuple[str, int]] = field(default_factory=list)  # What, and its size in bytes.
    kept: list[str] = field(default_factory=list)


@dataclass
class GarbageCollector:
    """Removes what is old, and keeps what anything still needs."""

    home: Home
    store: Store
    results: Results
    pools: WarmPools
    ledger: Ledger
    jobs: Jobs
    registry: Registry
    models: Resources[Model]
    endpoints: Endpoints

    async def collect(self, *, retention_days: float, models: bool, dry_run: bool) -> Sweep:
        """Remove old jobs, unused environments and abandoned uploads.

        With `models`, the old jobs' results go too. With `dry_run`, all this is only listed.
        """
        from trainshed.agent.environments.cleanup import remove_unused

        sweep = Sweep()
        age_s = retention_days * _DAY_S
        jobs_with_warm_pool = self.pools.live()
        # The name of the model package that comes from a job, by the job's id.
        registered = {
            job.id: package.name
            for package in self.registry.packages.table.all()
            for job in jobs_behind(package.origin)
        }
        for job_id in self.store.jobs.ids_finished_before(time.time() - age_s):
            if job_id in registered:
                sweep.kept.append(
                    f"job {name_of(job_id)}, from which the model package {registered[job_id]} comes"
                )
            elif job_id not in jobs_with_warm_pool:
                with suppress(NotFound):  # Someone else removed it meanwhile.
                    await self._collect_job(self.ledger.get(job_id), sweep, models=models, dry_run=dry_run)
                await asyncio.sleep(0)  # Lets the service answer requests between two jobs.
        unused = await asyncio.to_thread(remove_unused, self.home.cache, older_than_s=age_s, dry_run=dry_run)
        sweep.removed += [(f"cached {path.relative_to(self.home.cache)}", size) for path, size in unused]
        if size := self.registry.copies.remove_unused(self._registry_keys_in_use(), dry_run=dry_run):
            sweep.removed.append(("the files of deleted model packages", size))
        # An upload that began today may still be under way, whatever the retention.
        janitor = self.store.objects.janitor
        if size := await janitor.sweep(dry_run=dry_run, abandoned_upload_age_s=max(age_s, _DAY_S)):
            sweep.removed.append(("abandoned uploads", size))
        return sweep

    async def _collect_job(self, job: Job, sweep: Sweep, *, models: bool, dry_run: bool) -> None:
        """Remove one old job and note that in `sweep`, or note why it must stay. `models` is as in `collect`."""
        last_folder = attempt_folder(self.home, job.id, len(job.attempts))
        artifacts = await self.results.stored_objects(job)
        # After a failed upload, a folder has the only copy of a part such as "model" or "checkpoints". Such a folder
        # keeps the job, unless it holds results and `models` is set. The latest attempt's folder is the one to name.
        for part, path in reversed(list(unuploaded_folders(self.home, job))):
            may_be_deleted = models and part != "checkpoints"
            if not may_be_deleted:
                sweep.kept.append(
                    f"job {job.name}, whose {part} could not be uploaded and can be found in {path}"
                )
                return
        if models and artifacts and (endpoint := _endpoint_that_uses(self.endpoints.all(), artifacts)):
            sweep.kept.append(f"job {job.name}, whose model the endpoint {endpoint} serves")
            return
        if models:
            sweep.removed += [(f"s3://{stored.bucket}/{stored.key}", stored.size) for stored in artifacts]
        elif artifacts:
            what = "model and output" if job.spec.kind.saves_model else "outputs"
            sweep.kept.append(f"the {what} of {job.name}, in {job.results}")
        size = sum(stream.file_bytes for stream in self.store.logs.streams_of(job.id))
        sweep.removed.append(
            (f"job {job.name} and its log", size + await asyncio.to_thread(tree_bytes, last_folder))
        )
        if not dry_run:
            if models:
                await self.results.delete_objects(artifacts)
            # The loop above has found that any folders that were not uploaded may go.
            await self.jobs.delete(job, even_if_unuploaded=True)

    def _registry_keys_in_use(self) -> set[str]:
        """Return the keys in the registry's bucket that a package, a model, an endpoint or a job still needs.

        That bucket has the copies that the registry makes of each model package's files.
        """
        locations: list[Location] = []
        for package in self.registry.packages.table.all():
            locations += [file.copy for file in package.files]
        for model in self.models.table.all():
            locations += model.locations
        for endpoint in self.endpoints.all():
            for deployment in endpoint.deployments:
                for model in deployment.models.values():
                    locations += model.locations
        for job in self.ledger.unfinished.values():
            locations += [channel.source for channel in job.spec.channels]
            for container in job.spec.server.containers if job.spec.server else ():
                locations += container.locations
        return {
            each.key for each in locations if isinstance(each, S3Location) and each.bucket == REGISTRY_BUCKET
        }


def _endpoint_that_uses(endpoints: Sequence[Endpoint], artifacts: Sequence[StoredObject]) -> str | None:
    """Return the name of an endpoint whose next replica would need one of these objects."""
    uris = [str(S3Location(stored.bucket, stored.key)) for stored in artifacts]
    for endpoint in endpoints:
        models = [model for deployment in endpoint.deployments for model in deployment.models.values()]
        prefixes = tuple(str(location) for model in models for location in model.locations)
        if any(uri.startswith(prefixes) for uri in uris):
            return endpoint.name
    return None

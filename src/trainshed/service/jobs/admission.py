"""Decides whether a job could ever run here, before it joins the queue."""

from trainshed.model.data.locations import S3Location
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.planning import job_program
from trainshed.service.jobs.queue import Queue
from trainshed.service.placement.api import JobNeeds, Placement
from trainshed.service.process.live_config import LiveConfig
from trainshed.store.objects.object_store import Objects


class Admission:
    """Checks a new job against what this service can offer."""

    def __init__(self, placement: Placement, objects: Objects, queue: Queue, config: LiveConfig) -> None:
        self._placement = placement
        self._objects = objects
        self._queue = queue
        self._config = config

    def check(self, spec: JobSpec) -> JobNeeds:
        """Return what the job needs. Its `problem` is the first reason why the job could never run here, or ""."""
        # This is called only because it raises for a request that no host could run.
        job_program(spec, self._config.current)
        needs = self._placement.check(spec)
        problem = needs.problem or self._storage_problem(spec) or self._limit_problem(spec, needs)
        return needs._replace(problem=problem)

    def _storage_problem(self, spec: JobSpec) -> str:
        for purpose, location in spec.destinations.items():
            if not isinstance(location, S3Location):
                continue
            if not self._objects.has_bucket(location.bucket):
                return (
                    f"The bucket of the {purpose} path {location} does not exist."
                    f" Create it with `trainshed run aws s3 mb s3://{location.bucket}`."
                )
            if problem := self._objects.links.write_problem(location.bucket):
                return f"The {purpose} path {location} cannot be written. {problem}"
        return ""

    def _limit_problem(self, spec: JobSpec, needs: JobNeeds) -> str:
        limit = self._queue.limit(spec.key_id)
        if limit.gpus is None or needs.all_gpus <= limit.gpus:
            return ""
        return (
            f"The job's number of GPUs is {needs.all_gpus}, and its key's limit is {limit.gpus}."
            " Choose a smaller instance type, or ask the owner to raise key_limits in config.toml."
        )

"""The operations of training jobs."""

from dataclasses import dataclass

from msgspec.structs import replace

from trainshed.model.jobs.job import Job
from trainshed.model.resources import Kind
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.paging import Paging
from trainshed.protocol.sagemaker.training import create, describe, rerun
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.jobs.warm_pools import WarmPools
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.jobs.job_api import JobApi
from trainshed.service.operations.kind_api import stored_status
from trainshed.service.results.ownership import require_control
from trainshed.service.results.results import Results
from trainshed.store.records.listing import Query


@dataclass
class TrainingApi(JobApi):
    """Creates, describes, lists, updates, stops and deletes training jobs."""

    kind = Kind.TRAINING
    word = "TrainingJob"
    not_found_words = "Requested resource not found."
    # These two functions implement the abstract methods of the same names in JobApi.
    parse = staticmethod(create.parse_create_request)
    repeated_request = staticmethod(rerun.repeated_request)

    results: Results
    pools: WarmPools

    def describe_job(self, job: Job) -> Document:
        description = describe.describe_job(
            job,
            self.store.catalog.request(job.spec.ref),
            model=self.results.model_location(job),
            final_metrics=self.store.metrics.final(job.id),
            pool=self.pools.use_of(job.id),
        )
        parent = self.store.catalog.parent_of(job.id)
        if parent and parent.kind is Kind.TUNING:
            description["TuningJobArn"] = parent.arn(job.spec.region)
        return description

    def summarize_job(self, job: Job) -> Document:
        return describe.summarize_job(job, self.pools.use_of(job.id))

    def list_query(self, request: Document, paging: Paging) -> Query | None:
        """Return what ListTrainingJobs searches for, or None if no job can match."""
        query = super().list_query(request, paging)
        if query is None or "TrainingPlanArnEquals" in request:  # No job runs on a training plan.
            return None
        return replace(query, pool_status=stored_status(request.get("WarmPoolStatusEquals")))

    def operations(self) -> dict[str, Operation]:
        return {**super().operations(), "UpdateTrainingJob": Operation(self._handle_update, Access.WRITE)}

    async def _handle_update(self, call: OperationCall) -> Document:
        """Answer UpdateTrainingJob, which here can change only how long the job's warm pool is kept."""
        request = call.parse()
        with self.reporting_not_found():
            job = self.job(request[self.name_field])
        require_control(call.key, job.name, job.spec.submitter, "change")
        profiler = request.get("ProfilerConfig")
        enables_profiler = profiler and not profiler.get("DisableProfiler")
        if enables_profiler or request.get("ProfilerRuleConfigurations"):
            raise InvalidRequest("trainshed does not serve SageMaker Profiler, so it cannot be turned on.")
        if request.get("RemoteDebugConfig", {}).get("EnableRemoteDebug"):
            raise InvalidRequest("trainshed does not serve remote debugging, so it cannot be turned on.")
        if "ResourceConfig" in request:
            await self.pools.set_keep_alive(job, request["ResourceConfig"]["KeepAlivePeriodInSeconds"])
        return {"TrainingJobArn": job.spec.arn}

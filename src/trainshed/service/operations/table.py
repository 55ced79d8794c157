"""The table of SageMaker's operations that are served, each with its handler and its access class.

An access class, from `service/access.py`, says which keys may call an operation. Each group of operations is an
object, such as a `TrainingApi`, which is given the parts of the service that it uses.
"""

import msgspec

from trainshed.model.inference.models import Model
from trainshed.model.resources import Kind
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.controllers.pipelines.executions import Executions
from trainshed.service.controllers.pipelines.parts import StepCall
from trainshed.service.controllers.pipelines.pipelines import Pipelines
from trainshed.service.controllers.resources import Resources
from trainshed.service.controllers.tuning.actions import Tunings
from trainshed.service.experiments.tracking import Experiments
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.jobs.warm_pools import WarmPools
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.endpoints import EndpointApi, EndpointConfigApi
from trainshed.service.operations.experiments.lineage import ArtifactApi, AssociationApi
from trainshed.service.operations.experiments.search import SearchApi
from trainshed.service.operations.experiments.trials import ComponentApi, ExperimentApi, TrialApi
from trainshed.service.operations.jobs.job_api import JobApi
from trainshed.service.operations.jobs.processing import ProcessingApi
from trainshed.service.operations.jobs.replicas import ReplicaApi
from trainshed.service.operations.jobs.training import TrainingApi
from trainshed.service.operations.jobs.transform import TransformApi
from trainshed.service.operations.kind_api import KindApi
from trainshed.service.operations.models import ModelApi
from trainshed.service.operations.pipelines.callbacks import CallbackApi
from trainshed.service.operations.pipelines.executions import ExecutionApi
from trainshed.service.operations.pipelines.pipelines import PipelineApi
from trainshed.service.operations.registry.groups import GroupApi
from trainshed.service.operations.registry.packages import PackageApi
from trainshed.service.operations.tags import TagApi
from trainshed.service.operations.tuning import TuningApi
from trainshed.service.process.waiters import Waiters
from trainshed.service.registry.actions import Registry
from trainshed.service.results.results import Results
from trainshed.store.store import Store


class OperationTable:
    """Every operation by AWS's name for it, such as CreateTrainingJob, in `by_name`.

    Our own API also calls some groups of operations directly. It finds a `KindApi` by its kind in `apis`, and that of
    a kind of job in `job_apis` too.
    """

    def __init__(
        self,
        *,
        store: Store,
        waiters: Waiters,
        ledger: Ledger,
        jobs: Jobs,
        results: Results,
        pools: WarmPools,
        tunings: Tunings,
        models: Resources[Model],
        registry: Registry,
        endpoints: Endpoints,
        pipelines: Pipelines,
        executions: Executions,
        experiments: Experiments,
    ) -> None:
        job_apis: list[JobApi] = [
            TrainingApi(store, jobs, results, pools),
            ProcessingApi(store, jobs),
            TransformApi(store, jobs, models),
            ReplicaApi(store, jobs),
        ]
        resource_apis: list[KindApi] = [
            TuningApi(store, tunings),
            ModelApi(store, models, registry),
            GroupApi(store, registry),
            PackageApi(store, registry),
            EndpointConfigApi(store, endpoints),
            EndpointApi(store, endpoints),
        ]
        self.job_apis: dict[Kind, JobApi] = {api.kind: api for api in job_apis}
        self.apis: dict[Kind, KindApi] = {api.kind: api for api in (*job_apis, *resource_apis)}

        self.by_name: dict[str, Operation] = {}
        for api in self.apis.values():
            self.by_name |= api.operations()
        # The remaining groups are not subclasses of `KindApi`.
        self.by_name |= TagApi(store).operations()
        self.by_name |= PipelineApi(store, pipelines).operations()
        self.by_name |= ExecutionApi(store, pipelines, executions).operations()
        self.by_name |= CallbackApi(store, waiters, executions).operations()
        self.by_name |= ExperimentApi(store, experiments).operations()
        self.by_name |= TrialApi(store, experiments).operations()
        self.by_name |= ComponentApi(store, experiments, ledger).operations()
        self.by_name |= ArtifactApi(store, experiments).operations()
        self.by_name |= AssociationApi(store, experiments).operations()
        self.by_name |= SearchApi(store, jobs, experiments, pipelines, executions, self.apis).operations()

    async def call_for_step(self, call: StepCall) -> Document:
        """Carry out an operation for a pipeline's step, just as for a request over HTTP."""
        body = msgspec.json.encode(call.request)
        operation_call = OperationCall(
            operation=call.operation,
            body=body,
            key=call.key,
            region=call.region,
            token=call.token,
            options_header=call.options_header,
            job_id=call.job_id,
        )
        return await self.by_name[call.operation].handler(operation_call)

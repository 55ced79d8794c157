"""The table of SageMaker's operations that are served, each with its handler and its access class.

An access class, from `service/access.py`, says which keys may call an operation. OPERATIONS goes by AWS's
name, such as CreateTrainingJob. APIS and JOB_APIS give the object that serves a kind's operations.
"""

import msgspec

from trainshed.model.resources import Kind
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.pipelines.parts import StepCall
from trainshed.service.core import Service
from trainshed.service.operations import tags
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.endpoints import EndpointApi, EndpointConfigApi
from trainshed.service.operations.experiments import lineage
from trainshed.service.operations.experiments.search import SearchApi
from trainshed.service.operations.experiments.trials import ComponentApi, ExperimentApi, TrialApi
from trainshed.service.operations.jobs.job_api import JobApi
from trainshed.service.operations.jobs.processing import ProcessingApi
from trainshed.service.operations.jobs.replicas import ReplicaApi
from trainshed.service.operations.jobs.training import TrainingApi
from trainshed.service.operations.jobs.transform import TransformApi
from trainshed.service.operations.kind_api import KindApi
from trainshed.service.operations.models import ModelApi
from trainshed.service.operations.pipelines import callbacks, executions, pipelines
from trainshed.service.operations.registry.groups import GroupApi
from trainshed.service.operations.registry.packages import PackageApi
from trainshed.service.operations.tuning import TuningApi

_APIS: list[KindApi] = [
    TrainingApi(),
    ProcessingApi(),
    TransformApi(),
    ReplicaApi(),
    TuningApi(),
    ModelApi(),
    GroupApi(),
    PackageApi(),
    EndpointConfigApi(),
    EndpointApi(),
]

APIS: dict[Kind, KindApi] = {api.kind: api for api in _APIS}
JOB_APIS: dict[Kind, JobApi] = {api.kind: api for api in _APIS if isinstance(api, JobApi)}

OPERATIONS: dict[str, Operation] = dict(tags.OPERATIONS)
for _api in _APIS:
    OPERATIONS.update(_api.operations())
OPERATIONS.update(pipelines.OPERATIONS | executions.OPERATIONS | callbacks.OPERATIONS)
for _other_api in (ExperimentApi(), TrialApi(), ComponentApi(), SearchApi(APIS)):
    OPERATIONS.update(_other_api.operations())
OPERATIONS.update(lineage.OPERATIONS)


async def call_for_step(service: Service, call: StepCall) -> Document:
    """Carry out an operation for a pipeline's step, just as for a request over HTTP."""
    body = msgspec.json.encode(call.request)
    operation_call = OperationCall(
        service, call.operation, body, call.key, call.region, call.token, call.options_header, call.job_id
    )
    return await OPERATIONS[call.operation].handler(operation_call)

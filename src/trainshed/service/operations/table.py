"""The table of SageMaker's operations that are served, each with its handler and its access class."""

from trainshed.model.resources import Kind
from trainshed.service.operations import tags
from trainshed.service.operations.call import Operation
from trainshed.service.operations.endpoints import EndpointApi, EndpointConfigApi
from trainshed.service.operations.job_api import JobApi
from trainshed.service.operations.kind_api import KindApi
from trainshed.service.operations.models import ModelApi
from trainshed.service.operations.processing import ProcessingApi
from trainshed.service.operations.registry.groups import GroupApi
from trainshed.service.operations.registry.packages import PackageApi
from trainshed.service.operations.replicas import ReplicaApi
from trainshed.service.operations.training import TrainingApi
from trainshed.service.operations.transform import TransformApi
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

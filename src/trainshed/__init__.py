"""Runs SageMaker programs on your own hardware."""

# Each name loads its module on first use, so that importing the package costs nothing. Even `typing`
# is not imported: type checkers take any variable named TYPE_CHECKING to be true.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from trainshed.client.connect import connect as connect
    from trainshed.client.connect import disconnect as disconnect
    from trainshed.client.errors import JobFailed as JobFailed
    from trainshed.client.errors import RemoteFunctionError as RemoteFunctionError
    from trainshed.client.errors import RuntimeEnvironmentError as RuntimeEnvironmentError
    from trainshed.client.errors import TimeLimitReached as TimeLimitReached
    from trainshed.client.estimator import Estimator as Estimator
    from trainshed.client.function.executor import RemoteExecutor as RemoteExecutor
    from trainshed.client.function.remote import remote as remote
    from trainshed.client.jobs.job import Job as Job
    from trainshed.client.service.connection import ServiceDown as ServiceDown
    from trainshed.client.service.connection import ServiceError as ServiceError
    from trainshed.model.errors import NotFound as NotFound
    from trainshed.model.errors import TrainshedError as TrainshedError

_MODULES = {
    "connect": "trainshed.client.connect",
    "disconnect": "trainshed.client.connect",
    "Estimator": "trainshed.client.estimator",
    "Job": "trainshed.client.jobs.job",
    "remote": "trainshed.client.function.remote",
    "RemoteExecutor": "trainshed.client.function.executor",
    "TrainshedError": "trainshed.model.errors",
    "NotFound": "trainshed.model.errors",
    "JobFailed": "trainshed.client.errors",
    "TimeLimitReached": "trainshed.client.errors",
    "RemoteFunctionError": "trainshed.client.errors",
    "RuntimeEnvironmentError": "trainshed.client.errors",
    "ServiceDown": "trainshed.client.service.connection",
    "ServiceError": "trainshed.client.service.connection",
}

# Type checkers must not see `__getattr__`, or they would accept any misspelt name.
if not TYPE_CHECKING:
    __all__ = list(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = __import__(_MODULES[name], fromlist=[name])
        value = getattr(module, name)
        globals()[name] = value  # Python then finds the name without calling this function.
        return value

    def __dir__():
        return sorted({*globals(), *_MODULES})

"""Builds the APIs that the HTTP endpoint serves, and gives each the parts of the service that it uses.

An API is imported and built when it is first called, which keeps the service's start short and its memory small.
S3 is not here, since `app.py` serves it directly.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from trainshed.service.core import Service
from trainshed.wire.http.call import Call, Route

if TYPE_CHECKING:
    from trainshed.wire.api.handlers import Handlers
    from trainshed.wire.api.routes import OwnApi
    from trainshed.wire.cloudwatch.logs import LogsApi
    from trainshed.wire.cloudwatch.metrics import MetricsApi
    from trainshed.wire.console.routes import Console
    from trainshed.wire.identity.sts import StsApi
    from trainshed.wire.sagemaker.auto_scaling import AutoScalingApi
    from trainshed.wire.sagemaker.json_api import SageMakerApi
    from trainshed.wire.sagemaker.runtime_api import RuntimeApi


class Apis:
    """The APIs of one service."""

    def __init__(self, service: Service) -> None:
        self._service = service
        # The function that finds a call's route, by the AWS service that the call's signature names.
        # The lambdas put off building an API until it is called. `app.py` picks `runtime` and `console` by itself.
        self.route_finders: dict[str, Callable[[Call], Route]] = {
            "sagemaker": lambda call: self.sagemaker.route(call),
            "logs": lambda call: self.logs.route(call),
            "monitoring": lambda call: self.metrics.route(call),
            "application-autoscaling": lambda call: self.auto_scaling.route(call),
            "sts": lambda call: self.sts.route(call),
            "iam": _iam_route,
            "trainshed": lambda call: self.own.route(call),
        }

    @cached_property
    def sagemaker(self) -> "SageMakerApi":
        from trainshed.service.operations.experiments.metrics import RunMetricsApi
        from trainshed.wire.sagemaker.json_api import SageMakerApi

        service = self._service
        # To AWS, sagemaker-metrics is another service, so it has its own table. Its calls are signed as sagemaker.
        run_metrics = RunMetricsApi(service.store, service.experiments, service.ledger)
        return SageMakerApi(service.operations.by_name, run_metrics.operations())

    @cached_property
    def runtime(self) -> "RuntimeApi":
        """The API that invokes endpoints."""
        from trainshed.wire.sagemaker.runtime_api import RuntimeApi

        return RuntimeApi(self._service.store, self._service.config, self._service.endpoints)

    @cached_property
    def auto_scaling(self) -> "AutoScalingApi":
        from trainshed.wire.sagemaker.auto_scaling import AutoScalingApi

        return AutoScalingApi(self._service.endpoints, self._service.store.database)

    @cached_property
    def logs(self) -> "LogsApi":
        from trainshed.wire.cloudwatch.logs import LogsApi

        return LogsApi(self._service.endpoints, self._service.store.logs)

    @cached_property
    def metrics(self) -> "MetricsApi":
        from trainshed.wire.cloudwatch.metrics import MetricsApi

        return MetricsApi(self._service.store, self._service.endpoints)

    @cached_property
    def sts(self) -> "StsApi":
        from trainshed.wire.identity.sts import StsApi

        return StsApi(self._service.store.keys)

    @cached_property
    def handlers(self) -> "Handlers":
        """The handlers of our own routes."""
        from trainshed.wire.api.handlers import Handlers

        return Handlers(self._service)

    @cached_property
    def own(self) -> "OwnApi":
        """The API under /_trainshed/, for the CLI, the Python API and the console."""
        from trainshed.wire.api.routes import OwnApi

        return OwnApi(self.handlers)

    @cached_property
    def console(self) -> "Console":
        from trainshed.wire.console.routes import Console

        return Console(self._service.config, self.handlers.sessions, self.own)


def _iam_route(call: Call) -> Route:
    """Return the route of a call to IAM, which uses no part of the service."""
    from trainshed.wire.identity import iam

    return iam.route(call)

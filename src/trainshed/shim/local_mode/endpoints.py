"""Runs the SDKs' local-mode endpoints on the service instead of Docker.

They still behave as in local mode: `deploy()` blocks, a failure is a RuntimeError, a name may be in use
already, and the endpoint ends with the program. The SDK keeps its own record of each endpoint, and the service
runs it under a unique name.

ModelBuilder is the SDK's class that packs a model and deploys it. Its mode LOCAL_CONTAINER is served here too.
A `mode` below is the SDK's object for that mode.

hook.py calls the `patch_` functions when the SDK's modules are imported. `wrap` passes a replacement the SDK's own
method as its first argument, which is named `_` where it is never called.
"""

from __future__ import annotations

import atexit
import contextlib
import datetime
import inspect
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from ..clients import options
from ..patching import named_arguments, require, wrap
from ..waiting.endpoints import CHANGING, EndpointSleeper
from ..waiting.sleepers import MAX_POLL_S
from .api_requests import ROLE, model_container, unique_name

# The methods with which ModelBuilder's mode sends a request to its container, one for each model server.
_BUILDERS_INVOKERS = (
    "_invoke_torch_serve",
    "_invoke_multi_model_server_serving",
    "_invoke_tensorflow_serving",
)


class _Served(NamedTuple):
    """The service's endpoint, config and model, which share a name, and the clients that reach them."""

    name: str
    sagemaker: Any
    runtime: Any
    pid: int  # Only the process that made them deletes them at its exit.


_served: dict[str, _Served] = {}  # By the name that the script knows.


def patch_entities(module: ModuleType) -> None:
    """Make the SDK's local endpoints start and stop on the service."""
    require(module._LocalEndpoint, "stop")
    wrap(module._LocalEndpoint, "serve", _serve)
    wrap(module._LocalEndpoint, "stop", lambda _, endpoint: _delete(endpoint.name))


def patch_runtime_client(module: ModuleType) -> None:
    """Make local mode's `invoke_endpoint` call the service's endpoint."""
    require(module.LocalSagemakerRuntimeClient, "invoke_endpoint", "EndpointName")
    wrap(module.LocalSagemakerRuntimeClient, "invoke_endpoint", _invoke_endpoint)


def patch_container_mode(module: ModuleType) -> None:
    """Patch ModelBuilder's LOCAL_CONTAINER mode. It starts a container of its own, and then a local endpoint."""
    mode = module.LocalContainerMode
    if "predictor" in inspect.signature(mode.create_server).parameters:
        return  # It is SDK v2's, which makes no local endpoint, and goes on using Docker.
    for name in _BUILDERS_INVOKERS:
        require(mode, name, "request", "content_type", "accept")
    wrap(mode, "create_server", _create_server)
    for name in _BUILDERS_INVOKERS:
        wrap(mode, name, _invoke_for_builder)


def patch_builders_endpoint(module: ModuleType) -> None:
    """Make ModelBuilder's local endpoint leave its name where `_invoke_for_builder` finds it."""
    require(module.LocalEndpoint, "__init__", "local_container_mode_obj")
    wrap(module.LocalEndpoint, "__init__", _init_builders_endpoint)


def _serve(_: Callable[..., Any], endpoint: Any) -> None:
    """Create the service's model, config and endpoint for the SDK's local `endpoint`, and wait until it serves."""
    _delete(endpoint.name)  # An earlier one of this name.
    session = endpoint.local_session.boto_session
    sagemaker = session.client("sagemaker")
    # This makes the CreateModel request tell the service that it comes from local mode.
    sagemaker.meta.events.register("before-parameter-build.sagemaker.CreateModel", options.mark_local_mode)
    name = unique_name(endpoint.name)
    _served[endpoint.name] = _Served(name, sagemaker, session.client("sagemaker-runtime"), os.getpid())

    variant = {
        "VariantName": "AllTraffic",
        "ModelName": name,
        "InstanceType": endpoint.production_variant["InstanceType"],
        "InitialInstanceCount": 1,
    }
    container = model_container(endpoint.primary_container)
    sagemaker.create_model(ModelName=name, ExecutionRoleArn=ROLE, PrimaryContainer=container)
    sagemaker.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])
    sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=name)
    endpoint.create_time = datetime.datetime.now()
    sleeper = EndpointSleeper(name)
    while True:
        sleeper.sleep(MAX_POLL_S)  # It ends early once the endpoint is in service or has failed.
        described = sagemaker.describe_endpoint(EndpointName=name)
        if described["EndpointStatus"] not in CHANGING:
            break
    endpoint.state = described["EndpointStatus"]
    if endpoint.state != "InService":
        raise RuntimeError(f"The endpoint {name} did not start. {described.get('FailureReason')}")


def _delete(known_name: str) -> None:
    """Delete what the service has for the endpoint that the script knows by this name, if anything."""
    served = _served.pop(known_name, None)
    if served is None:
        return
    sagemaker = served.sagemaker
    # Some do not exist if the deployment failed.
    with contextlib.suppress(sagemaker.exceptions.ClientError):
        sagemaker.delete_model(ModelName=served.name)
        sagemaker.delete_endpoint_config(EndpointConfigName=served.name)
        sagemaker.delete_endpoint(EndpointName=served.name)


@atexit.register
def _delete_all() -> None:
    for known_name, served in list(_served.items()):
        if served.pid == os.getpid():
            _delete(known_name)


def _invoke(known_name: str, **parameters: Any) -> Any:
    if known_name not in _served:
        raise RuntimeError(f"This program has no local endpoint named {known_name} that is running.")
    served = _served[known_name]
    given = {name: value for name, value in parameters.items() if value is not None}
    return served.runtime.invoke_endpoint(EndpointName=served.name, **given)


def _invoke_endpoint(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    parameters = named_arguments(original, *args, **kwargs)
    del parameters["self"]
    return _invoke(parameters.pop("EndpointName"), **parameters)


def _create_server(_: Callable[..., Any], mode: Any, *args: Any, **kwargs: Any) -> None:
    """Start no container, and only refuse a model server that we cannot stand in for."""
    if mode.model_server.name not in ("TORCHSERVE", "MMS", "TENSORFLOW_SERVING"):
        raise RuntimeError(
            f"trainshed does not serve {mode.model_server.name} in the mode LOCAL_CONTAINER."
            " Use the mode SAGEMAKER_ENDPOINT, which runs that server's image on the service."
        )


def _init_builders_endpoint(original: Callable[..., Any], endpoint: Any, *args: Any, **kwargs: Any) -> None:
    """Make the endpoint, and note its name on its mode, as `trainshed_endpoint`."""
    original(endpoint, *args, **kwargs)
    if endpoint.local_container_mode_obj is not None:
        endpoint.local_container_mode_obj.trainshed_endpoint = endpoint.endpoint_name


def _invoke_for_builder(
    _: Callable[..., Any], mode: Any, request: Any, content_type: str, accept: str
) -> Any:
    answer = _invoke(mode.trainshed_endpoint, Body=request, ContentType=content_type, Accept=accept)
    return answer["Body"].read()

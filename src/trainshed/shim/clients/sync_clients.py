"""Sends botocore's clients to the service, signed with its key, whatever the script or its profile says.

hook.py calls `patch_sessions`. From then on, `_create_client` makes each new client as one of two sorts:

- A client of the service, which is the usual case.
- An outside client, which goes where it would without trainshed, with the user's own keys. `goes_outside` chooses.

async_clients.py does the same for aiobotocore, with the public functions here.

Below, `model` is botocore's ServiceModel, `arguments` are those of `create_client` by name, and
`original` is the botocore method that a function replaces.
"""

from __future__ import annotations

import gc
import inspect
import os
import re
import sys
import threading
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from .. import service, settings, state
from ..kinds import KINDS
from ..patching import named_arguments, require, wrap
from . import options

# How often a call is tried when its connection is lost and this process can start the service again.
MAX_ATTEMPTS_ACROSS_RESTARTS = 10
RETRY_PAUSE_S = 0.05  # The pause grows by this much with each of those tries.
# A host in one of AWS's domains, such as `s3.amazonaws.com` or `ec2.us-east-1.api.aws`.
_AWS_HOST = re.compile(r"(^|\.)(amazonaws\.(com|com\.cn|eu)|amazonwebservices\.com\.cn|aws)\.?$")
_OUTSIDE_MARK = "_trainshed_outside"  # The attribute that marks a session from `outside_session`.
# Each client that is sent to the service has a function under this attribute, which returns the client as it would
# be without trainshed. disconnected.py calls that function once the process has disconnected.
WITHOUT_SHIM = "_trainshed_without_shim"


class _ThreadState(threading.local):
    """What `_create_client` tells `_get_credentials`, which botocore calls in the same thread."""

    making_outside_client = False


_thread = _ThreadState()


def patch_sessions(module: ModuleType) -> None:
    """Patch the module `botocore.session`, and redirect the clients that exist already."""
    session = module.Session
    require(session, "create_client", "service_name", "endpoint_url", "config")
    for name in ("get_credentials", "get_scoped_config", "get_config_variable"):
        require(session, name)
    wrap(session, "create_client", _create_client)
    wrap(session, "get_credentials", _get_credentials)
    wrap(session, "get_scoped_config", _get_scoped_config)
    wrap(session, "get_config_variable", _get_config_variable)
    if state.connected:
        redirect_existing_clients()


def is_aws(url: str) -> bool:
    """Return whether the URL's host is in one of AWS's domains."""
    return _AWS_HOST.search(urlsplit(url).hostname or "") is not None


def goes_outside(session: Any, model: Any, arguments: dict[str, Any]) -> bool:
    """Return whether a new client is to be an outside one.

    It is if it names the user's own server, if its AWS service is in the setting `pass_through`, or if its session
    comes from `outside_session`.
    """
    shim = settings.current()
    named = _named_endpoint(model, arguments)
    if named and _is_users_own_server(named, shim):
        return True
    return _passes_through(model, shim) or hasattr(session, _OUTSIDE_MARK)


def outside_arguments(model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `create_client`'s arguments for a client that goes where it would without trainshed."""
    users_endpoint = settings.original_variables(os.environ).get("AWS_ENDPOINT_URL")
    return {
        **arguments,
        "endpoint_url": _named_endpoint(model, arguments) or users_endpoint or None,
        # Or botocore would use the AWS_ENDPOINT_URL that points to the service.
        "config": _changed_config(arguments.get("config"), ignore_configured_endpoint_urls=True),
    }


def service_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `create_client`'s arguments for a client of the service, without the script's keys."""
    config = arguments.get("config")
    s3 = {**(getattr(config, "s3", None) or {}), "addressing_style": "path"}
    s3.update(use_accelerate_endpoint=False, use_dualstack_endpoint=False)
    return {
        **arguments,
        "endpoint_url": settings.current().endpoint,
        "aws_access_key_id": None,
        "aws_secret_access_key": None,
        "aws_session_token": None,
        # Each of these would change the host that is called.
        "config": _changed_config(
            config,
            s3=s3,
            proxies={},
            inject_host_prefix=False,
            use_fips_endpoint=False,
            use_dualstack_endpoint=False,
        ),
    }


def register_handlers(client: Any) -> None:
    """Make a client of the service send the options header, and show the reasons for refusals."""
    for kind in KINDS:
        client.meta.events.register(f"before-call.sagemaker.{kind.create_operation}", options.add_header)
    for operation in ("CreateModel", "CreateModelPackage", "StartPipelineExecution"):
        client.meta.events.register(f"before-call.sagemaker.{operation}", options.add_header)
    client.meta.events.register("after-call.s3.HeadObject", _explain_refusal)


def outside_session(session: Any) -> Any:
    """Return a session like this one that finds the user's own keys. Its STS and SSO calls go outside too."""
    # The Session class of botocore or aiobotocore, and not a subclass that the script may have made.
    session_class = next(
        kind for kind in type(session).__mro__ if kind.__module__.endswith("botocore.session")
    )
    outside = session_class(profile=session.instance_variables().get("profile"))
    setattr(outside, _OUTSIDE_MARK, True)
    for provider in outside.get_component("credential_provider").providers:
        if provider.METHOD == "env":
            # This provider reads keys from the environment. It is given the variables as the user had them.
            provider.environ = settings.original_variables(os.environ)
    return outside


def redirect_existing_clients() -> None:
    """Send the AWS clients that exist already to the service.

    A notebook may have made its SDK session before `connect()`. That must not start a job on AWS.
    """
    base = sys.modules["botocore.client"].BaseClient
    if not base.__subclasses__():
        return  # botocore makes a subclass for each client, so there is no client yet.
    session = sys.modules["botocore.session"].Session()
    # isinstance() would ask each object for its `__class__`, which makes a lazy proxy load what it stands for.
    for client in [item for item in gc.get_objects() if issubclass(type(item), base)]:
        meta = client.meta
        if inspect.iscoroutinefunction(client._make_api_call):
            continue  # aiobotocore's, which only its own event loop can make.
        if is_aws(meta.endpoint_url) and not _passes_through(meta.service_model, settings.current()):
            _redirect(client, session)


def copy_client_state(client: Any, other: Any) -> None:
    """Give `client` the state of `other`. It keeps its exception classes, which the script may hold."""
    kept = {name: value for name, value in vars(client).items() if name.startswith("_exceptions")}
    vars(client).pop(WITHOUT_SHIM, None)
    vars(client).update(vars(other), **kept)


def _create_client(original: Callable[..., Any], session: Any, *args: Any, **kwargs: Any) -> Any:
    """Make a client of the service, or an outside client."""
    arguments = named_arguments(original, session, *args, **kwargs)
    del arguments["self"]
    # The SDKs ask for "runtime.sagemaker", an old name that only this event resolves.
    aliases = session.emit("choose-service-name", service_name=arguments["service_name"])
    service_name = next((name for _, name in aliases if name), arguments["service_name"])
    model = session.get_service_model(service_name)
    if goes_outside(session, model, arguments):
        return _create_outside_client(original, session, model, arguments)

    client = original(session, **service_arguments(arguments))
    register_handlers(client)
    client.meta.events.register("needs-retry", _retry_after_restart)
    setattr(client, WITHOUT_SHIM, lambda: original(session, **arguments))
    return client


def _create_outside_client(
    original: Callable[..., Any], session: Any, model: Any, arguments: dict[str, Any]
) -> Any:
    """Make an outside client. botocore calls `_get_credentials` meanwhile, which must give the user's keys."""
    was_making_outside_client = _thread.making_outside_client
    _thread.making_outside_client = True
    try:
        return original(session, **outside_arguments(model, arguments))
    finally:
        _thread.making_outside_client = was_making_outside_client


def _retry_after_restart(attempts: int, caught_exception: Exception | None = None, **_: Any) -> float | None:
    """Return the seconds until another try, or None for no opinion, in botocore's `needs-retry` event."""
    from botocore import exceptions

    lost = isinstance(caught_exception, (exceptions.ConnectionError, exceptions.HTTPClientError))
    if not lost or isinstance(caught_exception, exceptions.ReadTimeoutError):
        return None
    if settings.current().start_command is None:
        # In a job, or with a shared service, someone else starts the service again. The tries are a second apart,
        # so their number is about the number of seconds that have been waited.
        return 1 if attempts < service.RESTART_TIMEOUT_S else None
    if attempts < MAX_ATTEMPTS_ACROSS_RESTARTS and service.start_if_down():
        return RETRY_PAUSE_S * attempts
    return None


def _get_credentials(original: Callable[..., Any], session: Any) -> Any:
    """Return the service's key, so that no profile's SSO, role or process is consulted.

    Outside clients get the user's.
    """
    from .credentials import ServiceCredentials

    if hasattr(session, _OUTSIDE_MARK):
        return original(session)
    if not _thread.making_outside_client:
        return ServiceCredentials()
    if getattr(session, "_credentials", None) is not None:
        return original(session)  # The script gave the session its keys.
    return outside_session(session).get_credentials()


def _get_scoped_config(original: Callable[..., Any], session: Any) -> Any:
    """Return the profile's settings, or none if the profile does not exist here."""
    from botocore.exceptions import ProfileNotFound

    try:
        return original(session)
    except ProfileNotFound:
        if hasattr(session, _OUTSIDE_MARK):
            raise
        return {}


def _get_config_variable(
    original: Callable[..., Any], session: Any, logical_name: str, *args: Any, **kwargs: Any
) -> Any:
    """Return a setting, with a profile's region outranking the one that we put in the environment.

    The region is the first of these: the session's, that in the user's own variables, the profile's, and ours.
    """
    value = original(session, logical_name, *args, **kwargs)
    if logical_name != "region":
        return value
    if "region" in session.instance_variables():
        return value  # The script gave the session its region.
    users_variables = settings.original_variables(os.environ)
    user_set_region = users_variables.get("AWS_DEFAULT_REGION") or users_variables.get("AWS_REGION")
    if value and user_set_region:
        return value
    return session.get_scoped_config().get("region") or value or settings.current().region


def _named_endpoint(model: Any, arguments: dict[str, Any]) -> str | None:
    """Return the endpoint that the script or the user chose for a new client, if any."""
    return arguments.get("endpoint_url") or _endpoint_from_variables(model)


def _endpoint_from_variables(model: Any) -> str | None:
    """Return the endpoint that the user named for this one service, or that the script set for all."""
    specific = "AWS_ENDPOINT_URL_" + re.sub(r"\W", "_", model.service_id).upper()
    general = os.environ.get("AWS_ENDPOINT_URL")
    # The general variable does not count while it holds the address that trainshed put there.
    return os.environ.get(specific) or (None if general == settings.current().endpoint else general)


def _is_users_own_server(url: str, shim: settings.ShimSettings) -> bool:
    """Return whether an endpoint is neither AWS nor the service, as with a MinIO server."""
    return not is_aws(url) and _server_of(url) != _server_of(shim.endpoint)


def _server_of(url: str) -> str:
    """Return the host and the port: "http://localhost:9000/bucket" gives "127.0.0.1:9000"."""
    return urlsplit(url).netloc.replace("localhost", "127.0.0.1")


def _passes_through(model: Any, shim: settings.ShimSettings) -> bool:
    """Return whether the setting `pass_through` lists this AWS service, under any of its names."""
    return bool({model.service_name, model.signing_name, model.endpoint_prefix} & set(shim.pass_through))


def _changed_config(config: Any, **changes: Any) -> Any:
    """Return a botocore Config with those of the `changes` that this botocore knows."""
    from botocore.config import Config

    changed = Config(**{name: value for name, value in changes.items() if name in Config.OPTION_DEFAULTS})
    return changed if config is None else config.merge(changed)


def _explain_refusal(http_response: Any, parsed: Any, **_: Any) -> None:
    """Add the service's reason to a HEAD's error, which would say only "Not Found" of a missing bucket."""
    message = http_response.headers.get("x-amz-error-message")
    if message and "Error" in parsed:
        parsed["Error"]["Message"] = f"{parsed['Error'].get('Message')}. {message}"


def _redirect(client: Any, session: Any) -> None:
    """Turn a client into one of the service. The script holds the object, so it is changed in place."""
    meta = client.meta
    old_state = SimpleNamespace(**vars(client))
    name = meta.service_model.service_name
    copy_client_state(client, session.create_client(name, meta.region_name, config=meta.config))
    setattr(client, WITHOUT_SHIM, lambda: old_state)

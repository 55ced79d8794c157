"""Sends aiobotocore's clients, such as those of s3fs and Airflow's triggers, to the service, signed with its key.

`sync_clients` does the same for botocore, and makes the decisions for both. An outside client is one that goes where
it would without trainshed, with the user's own keys.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import settings
from ..patching import named_arguments, require, wrap
from . import sync_clients


def patch_sessions(module: ModuleType) -> None:
    require(module.AioSession, "_create_client", "service_name", "endpoint_url", "config")
    wrap(module.AioSession, "_create_client", _create_client)


async def _create_client(original: Callable[..., Any], session: Any, *args: Any, **kwargs: Any) -> Any:
    arguments = named_arguments(original, session, *args, **kwargs)
    del arguments["self"]
    model = await session.get_service_model(arguments["service_name"])
    if sync_clients.goes_outside(session, model, arguments):
        has_own_keys = arguments.get("aws_access_key_id") or _has_keys_from_script(session)
        if not has_own_keys:
            # Left alone, the session would find the service's key in the environment variables.
            session._credentials = await sync_clients.outside_session(session).get_credentials()
        return await original(session, **sync_clients.outside_arguments(model, arguments))

    shim = settings.current()
    arguments = sync_clients.service_arguments(arguments)
    arguments.update(aws_access_key_id=shim.access_key_id, aws_secret_access_key=shim.secret)
    client = await original(session, **arguments)
    sync_clients.register_handlers(client)
    return client


def _has_keys_from_script(session: Any) -> bool:
    """Return whether the script gave the session keys.

    Having credentials does not prove that. A session that was once asked for its credentials keeps those that it
    found in the environment variables, and there trainshed has put the service's key.
    """
    credentials = session._credentials
    if credentials is None:
        return False
    is_services_key = (
        credentials.method == "env"
        and os.environ.get("AWS_ACCESS_KEY_ID") == settings.current().access_key_id
    )
    return not is_services_key

"""After `trainshed.disconnect()`: sends our clients back to AWS, and keeps our made-up names from reaching AWS."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

from ..patching import wrap
from .sync_clients import WITHOUT_SHIM, copy_client_state

# Our default bucket, or an ARN of our made-up account. On AWS, anybody may own a bucket of that name.
_MADE_UP_NAME = re.compile(r"sagemaker-[a-z0-9-]+-123456789012|arn:aws[\w-]*:[\w-]+:[\w-]*:123456789012:\S*")


def patch_clients() -> None:
    if "botocore.client" in sys.modules:
        wrap(sys.modules["botocore.client"].BaseClient, "_make_api_call", _call, while_connected=False)


def _call(original: Callable[..., Any], client: Any, operation: str, parameters: Any) -> Any:
    """Make a client's call as it would be without trainshed, unless it names something of ours."""
    name = _made_up_name_in(parameters)
    if name:
        raise RuntimeError(
            f"{operation} was not sent: it names {name}, which is trainshed's, and this process has"
            " disconnected. Make the Session, role, bucket and estimator again, or call trainshed.connect()."
        )
    # A client that we redirected has a function under WITHOUT_SHIM, which makes the client as it would have been.
    # We call it only now, and not in `disconnect()`, since finding the user's credentials can be slow, or fail.
    if hasattr(client, WITHOUT_SHIM):
        copy_client_state(client, getattr(client, WITHOUT_SHIM)())
    return original(client, operation, parameters)


def _made_up_name_in(value: Any) -> str | None:
    if isinstance(value, str):
        match = _MADE_UP_NAME.search(value)
        return match[0] if match else None
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        for item in value:
            name = _made_up_name_in(item)
            if name:
                return name
    return None

"""Sends the requests of pyarrow's `S3FileSystem()` to the service.

pyarrow's `from_uri` reads the endpoint from an environment variable, but this constructor does not. So we add the
endpoint and the key to its options. The "stock" class below is pyarrow's own.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import settings, state
from ..patching import wrap
from .sync_clients import is_aws

# With any of these, pyarrow would sign with other keys, or ask AWS's STS for some.
_CREDENTIAL_OPTIONS = ("anonymous", "session_token", "role_arn", "session_name", "external_id")


def patch_file_system(module: ModuleType) -> None:
    """Replace `S3FileSystem` in the module `pyarrow.fs` with a class that redirects its options."""
    stock: Any = vars(module).get("S3FileSystem")
    if stock is None:
        return  # This pyarrow was built without S3.

    # A compiled class cannot be changed, so the class `replacement` takes its name. This is its metaclass, which
    # makes `replacement(...)` return an instance of the stock class. If a script subclasses `replacement`, then `cls`
    # is that subclass, which gets the redirected options and otherwise behaves as usual.
    class StandsForStock(type):
        def __call__(cls, *args: Any, **options: Any) -> Any:
            options = _redirected(options)
            return stock(*args, **options) if cls is replacement else super().__call__(*args, **options)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, stock) if cls is replacement else super().__instancecheck__(instance)

    replacement = StandsForStock(
        "S3FileSystem", (stock,), {"__doc__": stock.__doc__, "__module__": module.__name__}
    )
    vars(module)["S3FileSystem"] = replacement
    if "resolve_s3_region" in vars(module):
        wrap(module, "resolve_s3_region", _resolve_region)


def _redirected(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options of `S3FileSystem` with our endpoint and key, unless they name another server."""
    if not _serves_s3():
        return options
    named = options.get("endpoint_override")
    if named and not is_aws(named if "://" in named else f"https://{named}"):
        return options
    shim = settings.current()
    scheme, _, address = shim.endpoint.partition("://")
    options = {name: value for name, value in options.items() if name not in _CREDENTIAL_OPTIONS}
    options.update(
        scheme=scheme, endpoint_override=address, access_key=shim.access_key_id, secret_key=shim.secret
    )
    options.pop("force_virtual_addressing", None)  # It would send requests to BUCKET.ADDRESS.
    return options


def _resolve_region(original: Callable[..., str], bucket: str) -> str:
    """Return our region, where the original would ask AWS."""
    return settings.current().region if _serves_s3() else original(bucket)


def _serves_s3() -> bool:
    """Return whether S3's requests go to the service. The user may choose to pass them through to AWS."""
    return state.connected and "s3" not in settings.current().pass_through

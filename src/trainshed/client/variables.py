"""The environment variables that point a process's AWS clients at the service."""

import dataclasses
import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from trainshed.shim import hook
from trainshed.shim.notices import print_notice
from trainshed.shim.settings import (
    KEY_VARIABLES,
    SAVED_PREFIX,
    STARTUP_FOLDER,
    ShimSettings,
    original_variables,
    other_s3_variables,
)

# These outrank AWS_ENDPOINT_URL. If one stayed set, a job's code or logs would be sought on another server.
_SERVED_ENDPOINT_VARIABLES = tuple(
    f"AWS_ENDPOINT_URL_{name}" for name in ("SAGEMAKER", "S3", "CLOUDWATCH_LOGS", "CLOUDWATCH", "STS", "IAM")
)


def point_process_at(settings: ShimSettings) -> None:
    """Redirect the AWS clients of this process, and of the children that it starts later."""
    set_environment(variables_for(settings))
    hook.install()


def set_environment(variables: Mapping[str, str]) -> None:
    """Make these the variables of this process, and remove all others."""
    for name, value in variable_changes(variables).items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value


def variables_for(settings: ShimSettings) -> dict[str, str]:
    """Return this process's variables, pointed at the service. The user's own values are saved among them."""
    services = settings.pass_through  # The services whose calls still go to AWS.
    own = original_variables(os.environ)  # The user's variables, as they were before any redirection.
    region = own.get("AWS_REGION") or own.get("AWS_DEFAULT_REGION") or settings.region
    # Our values for the user's variables. None unsets one.
    replaced: dict[str, str | None] = {
        "AWS_ENDPOINT_URL": settings.endpoint,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "AWS_USE_FIPS_ENDPOINT": "false",
        "AWS_USE_DUALSTACK_ENDPOINT": "false",
        "AWS_REGION": region,
        "AWS_DEFAULT_REGION": own.get("AWS_DEFAULT_REGION") or region,
        **_proxy_exemption(own, settings.endpoint),
    }
    if not services:
        replaced["AWS_EC2_METADATA_DISABLED"] = "true"
    for name in _SERVED_ENDPOINT_VARIABLES:
        service = name.removeprefix("AWS_ENDPOINT_URL_").lower()
        if own.get(name) and service not in services:
            print_notice(f"{name} is set aside, because trainshed serves that API itself.")
            replaced[name] = None
    if "s3" not in services:
        # S3 clients other than AWS's read further variables. One that the user has set is deliberate, and stays.
        others = other_s3_variables(settings.endpoint)
        replaced |= {name: value for name, value in others.items() if not own.get(name)}
    settings = dataclasses.replace(settings, replaced=replaced)
    ours = {
        **replaced,
        **dict.fromkeys(KEY_VARIABLES),
        "AWS_ACCESS_KEY_ID": settings.access_key_id,
        "AWS_SECRET_ACCESS_KEY": settings.secret,
    }
    saved = {SAVED_PREFIX + name: own[name] for name in ours if name in own}
    python_path = STARTUP_FOLDER  # With this on its path, a child Python loads the shim as it starts.
    if own.get("PYTHONPATH"):
        python_path += os.pathsep + own["PYTHONPATH"]
    merged = {**own, **saved, **ours, **settings.to_variables(), "PYTHONPATH": python_path}
    return {name: value for name, value in merged.items() if value is not None}


def variable_changes(
    wanted: Mapping[str, str], present: Mapping[str, str] = os.environ
) -> dict[str, str | None]:
    """Return what turns `present` into `wanted`. None means unset."""
    return {name: wanted.get(name) for name in {**wanted, **present} if wanted.get(name) != present.get(name)}


def _proxy_exemption(own: Mapping[str, str], endpoint: str) -> dict[str, str]:
    """Return the variables that exempt the service from a proxy, which cannot reach our loopback."""
    host = urlsplit(endpoint).hostname
    has_proxy = any(name.lower() in ("http_proxy", "all_proxy") and value for name, value in own.items())
    if not has_proxy or host not in ("127.0.0.1", "localhost", "::1"):
        return {}
    exempt = own.get("no_proxy") or own.get("NO_PROXY")
    if exempt == "*":
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), f"{exempt},{host}" if exempt else host)

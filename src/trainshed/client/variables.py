"""The environment variables that point a process's AWS clients at the service.

`connect.py` and `notebook.py` apply them, to this process or to a program that is about to start.

The change can be undone. Each value of the user's that we replace is saved in a variable of its own, as AWS_REGION is
in TRAINSHED_SAVED_AWS_REGION, and `original_variables` puts those values back.
"""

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
    original = original_variables(os.environ)  # This process may have been redirected already.
    redirections = _redirections(original, settings)
    # The settings record the redirections, so that `original_variables` knows what to undo.
    settings = dataclasses.replace(settings, replaced=redirections)
    changes = redirections | _key_changes(settings)
    saved = {SAVED_PREFIX + name: original[name] for name in changes if name in original}
    for_shim = {**settings.to_variables(), "PYTHONPATH": _python_path(original)}
    merged = {**original, **saved, **changes, **for_shim}
    return {name: value for name, value in merged.items() if value is not None}


def variable_changes(
    wanted: Mapping[str, str], present: Mapping[str, str] = os.environ
) -> dict[str, str | None]:
    """Return what turns `present` into `wanted`. None means unset."""
    return {name: wanted.get(name) for name in {**wanted, **present} if wanted.get(name) != present.get(name)}


def _redirections(original: Mapping[str, str], settings: ShimSettings) -> dict[str, str | None]:
    """Return the variables that send AWS clients to the service, given the user's own. None unsets a variable."""
    passed_through = settings.pass_through  # The AWS services whose calls still go to AWS.
    region = original.get("AWS_REGION") or original.get("AWS_DEFAULT_REGION") or settings.region
    redirections: dict[str, str | None] = {
        "AWS_ENDPOINT_URL": settings.endpoint,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "AWS_USE_FIPS_ENDPOINT": "false",
        "AWS_USE_DUALSTACK_ENDPOINT": "false",
        "AWS_REGION": region,
        "AWS_DEFAULT_REGION": original.get("AWS_DEFAULT_REGION") or region,
        **_proxy_exemption(original, settings.endpoint),
    }
    if not passed_through:  # No call goes to AWS, so none needs the credentials of an EC2 instance.
        redirections["AWS_EC2_METADATA_DISABLED"] = "true"
    for name in _SERVED_ENDPOINT_VARIABLES:
        service = name.removeprefix("AWS_ENDPOINT_URL_").lower()  # Such as "s3".
        if original.get(name) and service not in passed_through:
            print_notice(f"{name} is set aside, because trainshed serves that API itself.")
            redirections[name] = None
    if "s3" not in passed_through:
        # S3 clients other than AWS's read further variables. One that the user has set is deliberate, and stays.
        others = other_s3_variables(settings.endpoint)
        redirections |= {name: value for name, value in others.items() if not original.get(name)}
    return redirections


def _proxy_exemption(original: Mapping[str, str], endpoint: str) -> dict[str, str]:
    """Return the variables that exempt the service from a proxy, which cannot reach our loopback."""
    host = urlsplit(endpoint).hostname
    has_proxy = any(name.lower() in ("http_proxy", "all_proxy") and value for name, value in original.items())
    if not has_proxy or host not in ("127.0.0.1", "localhost", "::1"):
        return {}
    exempt = original.get("no_proxy") or original.get("NO_PROXY")
    if exempt == "*":
        return {}
    hosts = f"{exempt},{host}" if exempt else host
    return {"no_proxy": hosts, "NO_PROXY": hosts}  # Programs differ in which spelling they read.


def _key_changes(settings: ShimSettings) -> dict[str, str | None]:
    """Return the variables that put the service's key in place of the user's AWS keys and session token."""
    unset = dict.fromkeys(KEY_VARIABLES, None)
    return {**unset, "AWS_ACCESS_KEY_ID": settings.access_key_id, "AWS_SECRET_ACCESS_KEY": settings.secret}


def _python_path(original: Mapping[str, str]) -> str:
    """Return a PYTHONPATH with which a child Python loads the shim as it starts."""
    if original.get("PYTHONPATH"):
        return STARTUP_FOLDER + os.pathsep + original["PYTHONPATH"]
    return STARTUP_FOLDER

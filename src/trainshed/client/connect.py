"""Points SageMaker clients at the service: this process with `connect()`, and others through variables."""

import dataclasses
import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from trainshed.client import notebook
from trainshed.client.service.connection import Connection
from trainshed.model.errors import TrainshedError
from trainshed.model.plans.variables import PASSED_VARIABLES
from trainshed.shim import hook
from trainshed.shim.clients.options import MAX_HEADER_BYTES
from trainshed.shim.notices import print_notice
from trainshed.shim.settings import (
    KEY_VARIABLES,
    SAVED_PREFIX,
    STARTUP_FOLDER,
    ShimSettings,
    original_variables,
    other_s3_variables,
)

# These would outrank AWS_ENDPOINT_URL, and part a job from its code or its logs.
_SERVED_ENDPOINT_VARIABLES = tuple(
    f"AWS_ENDPOINT_URL_{name}" for name in ("SAGEMAKER", "S3", "CLOUDWATCH_LOGS", "CLOUDWATCH", "STS", "IAM")
)
# The rest of the header is for the interpreter's path and the caller's variables.
_MAX_OPTIONS_BYTES = MAX_HEADER_BYTES // 2


def connect(
    *, strict: bool = False, warm: bool = False, own_python: bool = False, pass_through: Iterable[str] = ()
) -> str:
    """Do for this process and its children what `trainshed run` does, and return the service's address.

    Call it before or after importing the SageMaker SDK or boto3. Clients that already point at AWS are
    redirected too, except those of the AWS services named in `pass_through`. A Jupyter kernel stays
    connected when it restarts.
    """
    flags = {"strict": strict, "warm": warm, "own_python": own_python}
    options = {name: True for name, value in flags.items() if value}
    services = [pass_through] if isinstance(pass_through, str) else pass_through
    settings = _service_settings(options, services)
    point_process_at(settings)
    notebook.remember(settings.to_variables())
    return notebook.Address(settings.endpoint)


def disconnect() -> None:
    """Undo `connect()` or `trainshed run` for this process and its later children: their calls go to AWS.

    Jobs that are running go on. A call that names trainshed's made-up role or default bucket is refused.
    """
    _set_environment(original_variables(os.environ))
    hook.disconnect()
    notebook.forget()


def point_process_at(settings: ShimSettings) -> None:
    _set_environment(_variables_for(settings))
    hook.install()


def client_variables(options: Mapping[str, Any], pass_through: Iterable[str]) -> dict[str, str]:
    """Start the service if need be, and return this process's environment, pointed at it."""
    return _variables_for(_service_settings(options, pass_through))


def _set_environment(variables: Mapping[str, str]) -> None:
    for name, value in changes(variables).items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value


def _service_settings(options: Mapping[str, Any], pass_through: Iterable[str]) -> ShimSettings:
    """The settings that do not depend on this process's variables."""
    services = _checked_services(pass_through)
    if len(json.dumps(options)) > _MAX_OPTIONS_BYTES:
        raise TrainshedError(
            f"The job options take more than {_MAX_OPTIONS_BYTES} bytes.", "Use fewer or shorter patterns."
        )
    connection = Connection.open()
    return ShimSettings(
        endpoint=connection.endpoint,
        access_key_id=connection.access_key_id,
        secret=connection.secret,
        region=connection.region,
        start_command=connection.start_command(),
        options=dict(options),
        passed_patterns=[*PASSED_VARIABLES, *connection.pass_environment],
        pass_through=services,
        replaced={},
    )


def _variables_for(settings: ShimSettings) -> dict[str, str]:
    services = settings.pass_through
    own = original_variables(os.environ)
    region = own.get("AWS_REGION") or own.get("AWS_DEFAULT_REGION") or settings.region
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
        # A value of the user's own names their own server, and is no accident.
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
    python_path = os.pathsep.join(filter(None, [STARTUP_FOLDER, own.get("PYTHONPATH")]))
    merged = {**own, **saved, **ours, **settings.to_variables(), "PYTHONPATH": python_path}
    return {name: value for name, value in merged.items() if value is not None}


def changes(wanted: Mapping[str, str], present: Mapping[str, str] = os.environ) -> dict[str, str | None]:
    """What turns `present` into `wanted`. None means unset."""
    return {name: wanted.get(name) for name in {**wanted, **present} if wanted.get(name) != present.get(name)}


def _checked_services(names: Iterable[str]) -> list[str]:
    services = [part.strip().lower() for name in names for part in name.split(",")]
    for service in services:
        if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,63}", service):
            raise TrainshedError(
                f"{service!r} is not the name of an AWS service.", "Use boto3's name, such as secretsmanager."
            )
        if service in ("sagemaker", "api.sagemaker"):
            raise TrainshedError(
                "SageMaker itself cannot be passed through: jobs would start on AWS.",
                "To train on AWS, run the launcher without trainshed.",
            )
    if "s3" in services:
        print_notice(
            "S3 is passed through: the launcher's uploads go to AWS, where jobs here cannot read them."
        )
    return services


def _proxy_exemption(own: Mapping[str, str], endpoint: str) -> dict[str, str]:
    """A proxy cannot reach this machine's loopback."""
    host = urlsplit(endpoint).hostname
    has_proxy = any(name.lower() in ("http_proxy", "all_proxy") and value for name, value in own.items())
    if not has_proxy or host not in ("127.0.0.1", "localhost", "::1"):
        return {}
    exempt = own.get("no_proxy") or own.get("NO_PROXY")
    if exempt == "*":
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), f"{exempt},{host}" if exempt else host)

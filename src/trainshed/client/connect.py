"""Points SageMaker clients at the service: this process with `connect()`, and others through variables."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from trainshed.client import notebook
from trainshed.client.service.connection import Connection
from trainshed.client.variables import point_process_at, set_environment, variables_for
from trainshed.model.errors import TrainshedError
from trainshed.model.plans.variables import PASSED_VARIABLES
from trainshed.shim import hook
from trainshed.shim.clients.options import MAX_HEADER_BYTES
from trainshed.shim.notices import print_notice
from trainshed.shim.settings import (
    ShimSettings,
    original_variables,
)

# A job's options, such as `strict`, travel in one header of its request. They may fill half of it, and the rest is
# for the interpreter's path and the caller's variables.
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
    return notebook.DisplayedAddress(settings.endpoint)


def disconnect() -> None:
    """Undo `connect()` or `trainshed run` for this process and its later children: their calls go to AWS.

    Jobs that are running go on. A call that names trainshed's made-up role or default bucket is refused.
    """
    set_environment(original_variables(os.environ))
    hook.disconnect()
    notebook.forget()


def client_variables(options: Mapping[str, Any], pass_through: Iterable[str]) -> dict[str, str]:
    """Start the service if need be, and return this process's environment, pointed at it."""
    return variables_for(_service_settings(options, pass_through))


def _service_settings(options: Mapping[str, Any], pass_through: Iterable[str]) -> ShimSettings:
    """Start the service if need be, and return the settings of the shim, which redirects the SDKs' calls.

    `replaced`, the earlier values of the variables that we set, is left empty for `variables_for` to fill in.
    """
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

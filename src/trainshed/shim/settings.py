"""The shim's settings, and how they travel in environment variables.

`trainshed run` puts them in a program's environment as JSON, and the shim in each Python process reads them back. It
also replaces some of the user's variables, such as AWS's keys, and saves each old value under `SAVED_PREFIX` and the
name. `original_variables` undoes that.
"""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

from . import state

SETTINGS_VARIABLE = "TRAINSHED_SHIM"
# Secrets have variables of their own, with names that log filters know to mask.
SECRET_VARIABLE = "TRAINSHED_SHIM_SECRET"
SAVED_PREFIX = "TRAINSHED_SAVED_"  # TRAINSHED_SAVED_X holds the user's own value of the variable X.
KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN")
STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


@dataclasses.dataclass(frozen=True)
class ShimSettings:
    """Which service the shim talks to, with which key, and what it sends with each job."""

    endpoint: str
    access_key_id: str
    secret: str = dataclasses.field(repr=False)
    region: str
    # The command that starts the service. None for a shared service, which cannot use this machine's paths.
    start_command: list[str] | None
    options: dict[str, Any]  # For the options header of each job.
    passed_patterns: list[str]  # Shell patterns for the variables that a job inherits.
    pass_through: list[str]  # The AWS services whose calls are not redirected.
    # The variables that we have set, with our values, or None for one that we have unset. `KEY_VARIABLES` are left out.
    replaced: dict[str, str | None]

    def to_variables(self) -> dict[str, str]:
        fields = dataclasses.asdict(self)
        secret = fields.pop("secret")
        return {SETTINGS_VARIABLE: json.dumps(fields, separators=(",", ":")), SECRET_VARIABLE: secret}

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> ShimSettings:
        try:
            return cls(secret=variables[SECRET_VARIABLE], **json.loads(variables[SETTINGS_VARIABLE]))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{SETTINGS_VARIABLE} or {SECRET_VARIABLE} is damaged, or from another trainshed version"
                f" ({error!r}). Run `trainshed env` again, or unset both."
            ) from None


def other_s3_variables(endpoint: str) -> dict[str, str]:
    """Return what other S3 clients than AWS's need, besides AWS_ENDPOINT_URL, to reach `endpoint`."""
    variables = {
        "S3_ENDPOINT_URL": endpoint,  # s5cmd, and SageMaker's training toolkit.
        "S3_ENDPOINT": endpoint,  # TensorFlow, tensorflow-io and TensorBoard.
    }
    if endpoint.startswith("http:"):
        variables["AWS_ALLOW_HTTP"] = "true"  # Rust's object_store, as in obstore.
    return variables


def current() -> ShimSettings:
    """Return the settings, read afresh, since `trainshed.connect()` may point a process elsewhere."""
    # Read a copy. A fork server, from which warm jobs start, notes each variable that is looked up in os.environ, and
    # then serves only jobs with the same value. The settings hold each job's own key, so it would serve no other job.
    variables = dict(os.environ)
    if variables.get(SETTINGS_VARIABLE):
        return ShimSettings.from_variables(variables)
    # The script has cleared its environment, so use the variables that the process started with.
    return ShimSettings.from_variables(state.first_variables)


def original_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return `variables` without trainshed's changes. What the user has changed since then stays."""
    variables = dict(variables)  # This may be os.environ, so read a copy, for the reason given in `current`.
    own = {name: value for name, value in variables.items() if not name.startswith(SAVED_PREFIX)}
    own.pop(SETTINGS_VARIABLE, None)
    own.pop(SECRET_VARIABLE, None)
    if "PYTHONPATH" in own:
        # Remove `STARTUP_FOLDER`. Only its end is compared, since another installation of trainshed may have added it.
        startup = os.path.join("trainshed", "shim", "startup")
        entries = [entry for entry in own.pop("PYTHONPATH").split(os.pathsep) if not entry.endswith(startup)]
        if entries:
            own["PYTHONPATH"] = os.pathsep.join(entries)
    try:
        settings = ShimSettings.from_variables(variables)
    except ValueError:
        return own
    # Only the variables that still have our value get the user's back. An empty one counts as unset.
    names = [name for name, value in settings.replaced.items() if (own.get(name) or None) == value]
    if own.get("AWS_ACCESS_KEY_ID") == settings.access_key_id:
        names += KEY_VARIABLES
    for name in names:
        own.pop(name, None)
        if SAVED_PREFIX + name in variables:
            own[name] = variables[SAVED_PREFIX + name]
    return own

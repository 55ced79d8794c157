"""Tells the service who is calling and how, in a header of the request that creates a job.

The header is JSON. The service reads it as an `Options`, and model/jobs/spec.py explains each of its fields.
"""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from .. import notices, settings, state

HEADER = "X-Trainshed-Options"
MAX_HEADER_BYTES = 8000
MAX_LEFT_OUT_CHARACTERS = 500  # The length of the notice that lists the variables which did not fit.
_SDK_V3_PACKAGES = ("sagemaker.core.", "sagemaker.train.", "sagemaker.mlops.")


def mark_local_mode(context: dict[str, Any], **_: Any) -> None:
    """Mark a request as local mode's, in botocore's `before-parameter-build` event, before `add_header`."""
    context["trainshed_local_mode"] = True


def add_header(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    """Add the options header, in botocore's `before-call` event, which comes before signing."""
    # The AWS CLI's private Python is no place to train.
    interpreter = None if "awscli" in sys.modules else sys.executable
    # Of the model archives that an SDK has rebuilt in this process, keep those that this request's JSON names.
    repacked = {new: old for new, old in state.repacked.items() if json.dumps(new).encode() in params["body"]}
    params["headers"][HEADER] = header_value(
        settings.current(),
        interpreter,
        settings.original_variables(os.environ),
        local_mode="trainshed_local_mode" in context,
        repacked=repacked,
    )


def header_value(
    shim: settings.ShimSettings,
    interpreter: str | None,
    variables: Mapping[str, str],
    *,
    local_mode: bool = False,
    repacked: Mapping[str, str] | None = None,
) -> str:
    """Return the options header as JSON, with as many of the allow-listed `variables` as fit.

    `interpreter` is the caller's Python, which a job on this machine may use. `local_mode` marks
    a job of the SDKs' local mode. `repacked` maps each model archive in the request that an SDK has rebuilt,
    to add code to it, to the archive that it was made from.
    """
    options = {**shim.options, "client": _calling_client()}
    with suppress(FileNotFoundError):  # The working folder may have been deleted.
        if _is_text(os.getcwd()):
            options["working_folder"] = os.getcwd()
    if local_mode:
        options["local_mode"] = True
    if repacked:
        options["repacked"] = repacked
    job_notices = [*options.get("notices", ()), *notices.collected()]
    if job_notices:
        options["notices"] = job_notices
    is_shared_service = shim.start_command is None
    if is_shared_service:  # It cannot use this machine's paths.
        options["elsewhere"] = True
    elif interpreter:
        options["interpreter"] = interpreter
    passed = {
        name: value
        for name, value in variables.items()
        if any(fnmatchcase(name, pattern) for pattern in shim.passed_patterns)
    }
    options["environment"] = passed  # The same dict, so what is deleted below leaves the header.
    left_out = []
    # Leave out the variables that are not text (False sorts first), and then the longest, until the header fits.
    for name in sorted(passed, key=lambda name: (_is_text(passed[name]), -len(passed[name]))):
        if _is_text(passed[name]) and len(_encode(options)) <= MAX_HEADER_BYTES:
            break
        del passed[name]
        left_out.append(name)
        notice = f"These variables are too long, or not UTF-8, and the job lacks them: {', '.join(left_out)}"
        options["notices"] = [*job_notices, notice[:MAX_LEFT_OUT_CHARACTERS]]
    return _encode(options)


def _calling_client() -> str:
    """Return the library through which the user's program makes this call, so that advice can use its keywords."""
    callers = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)]
    if any(name.startswith(_SDK_V3_PACKAGES) for name in callers):
        return "v3"
    if any(name.startswith("sagemaker.") for name in callers):
        return "v2"
    return "aws-cli" if "awscli" in sys.modules else "boto3"


def _encode(options: dict[str, Any]) -> str:
    return json.dumps(options, separators=(",", ":"))


def _is_text(value: str) -> bool:
    """Return whether `value` is free of the surrogates that stand for bytes which are not UTF-8."""
    return not any("\ud800" <= character <= "\udfff" for character in value)

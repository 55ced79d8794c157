"""Mends a bug of SDK v3, whose processors raise AttributeError in place of their own error when a job fails."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..notices import print_notice
from ..patching import wrap


def patch_status_check(module: ModuleType) -> None:
    """Patch the check of a job's final status, which looks for the SDK's own errors among botocore's."""
    wrap(module, "_check_job_status", _check_job_status)


def _check_job_status(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    try:
        return original(*args, **kwargs)
    except AttributeError as error:
        if "botocore.exceptions" not in str(error):
            raise
    print_notice("On AWS, this version of the SDK reports a failed processing job with an AttributeError.")
    # The SDK has a second copy of the check, without the bug. It raises the error that was meant.
    importlib.import_module("sagemaker.core.helper.session_helper")._check_job_status(*args, **kwargs)
    return None

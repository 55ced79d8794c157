"""Tells which environment variables matter to a warm start.

In a warm start, a job is forked from a fork server, a process that has imported the job's packages already. A
package that reads a variable as it is imported keeps that value in every fork, so a job with another value needs
another server. `ReadWatch` sees which variables Python code reads. The reads of compiled code cannot be seen, so
those variables are listed here, by prefix.
"""

from __future__ import annotations

import os
import sys
from typing import Any

# The interpreter and the C library read these as a process starts, before any script could set them.
_READ_AT_START = ("PYTHON", "LD_", "MALLOC_", "GLIBC_")
# Compiled libraries read these as they load, where no Python code sees it.
_READ_BY_LIBRARIES = (
    "LC_",
    "LANG",
    "TZ",
    "OMP_",
    "GOMP_",
    "KMP_",
    "MKL_",
    "OPENBLAS_",
    "GOTO_",
    "BLIS_",
    "NPY_",
    "NUMEXPR_",
    "ARROW_",
    "POLARS_",
    "TF_CPP_",
    "TF_ENABLE_",
    "XLA_",
    "JAX_",
    "TORCH_",
    "PYTORCH_",
    "ATEN_",
    "DNNL_",
    "ONEDNN_",
    "GLOG_",
    "GRPC_",
)
# These differ for each job, so they play no part in choosing a server. The exception is one that an
# import is seen to read: a job with another value of that one gets a new server.
_PER_JOB = (
    "SM_",
    "TRAINING_JOB_",
    "TRAINSHED_",
    "SAGEMAKER_JOB_NAME",
    "SAGEMAKER_MANAGED_WARMPOOL_",
    "MASTER_",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "REMOTE_FUNCTION_SECRET_KEY",
    "PIP_CONFIG_FILE",
    "PATH",
    "PYTHONPYCACHEPREFIX",
    "CONDA",
    "MAMBA_",
)
_IDENTITY = ("SM_", "TRAINING_JOB_", "TRAINSHED_JOB_NAME")  # These name or describe one job.


def is_read_at_load(name: str) -> bool:
    """Return whether the variable is read as a process starts or as a compiled library loads."""
    return name.startswith(_READ_AT_START) or is_read_by_libraries(name)


def is_read_by_libraries(name: str) -> bool:
    return name.startswith(_READ_BY_LIBRARIES)


def is_per_job(name: str) -> bool:
    return name.startswith(_PER_JOB)


def without_identity(variables: dict[str, str]) -> dict[str, str]:
    """Return the variables that do not name or describe one job. A fork server, which jobs share, gets these."""
    return {name: value for name, value in variables.items() if not name.startswith(_IDENTITY)}


class ReadWatch:
    """Collects the names that Python code looks up in `os.environ`. Copying all of it is not a look-up."""

    def __init__(self, names: set[str]) -> None:
        """Prepare a context manager, inside which each name that is looked up is added to `names`.

        It changes the class of `os.environ` instead of replacing that object, so code that already holds the object
        is watched too.
        """
        plain: Any = type(os.environ)
        # A copy, such as `dict(os.environ)`, calls `keys` and then looks up each name from the same call
        # site. So the look-ups of the site that last called `keys` are not counted. Nor are those of
        # `os.environ.items()`, which come from a function named `__iter__`.
        copying_site: Any = None

        class Watched(plain):  # type: ignore[misc]
            def keys(self) -> Any:
                nonlocal copying_site
                copying_site = _call_site()
                return super().keys()

            def __getitem__(self, name: str) -> Any:
                is_copying = _call_site() == copying_site or sys._getframe(1).f_code.co_name == "__iter__"
                if not is_copying:
                    names.add(name)
                return super().__getitem__(name)

        self._plain = plain
        self._watched = Watched

    def __enter__(self) -> None:
        os.environ.__class__ = self._watched

    def __exit__(self, *error: object) -> None:
        os.environ.__class__ = self._plain


def _call_site() -> Any:
    """Return the code and the instruction that called our caller."""
    frame = sys._getframe(2)
    return frame.f_code, frame.f_lasti

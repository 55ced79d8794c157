"""Tells which environment variables matter to a warm start.

In a warm start, a job is forked from a fork server, a process that has imported the job's packages already. A
package that reads a variable as it is imported keeps that value in every fork, so a job with another value needs
another server. `read_watch.py` sees which variables Python code reads. The reads of compiled code cannot be seen, so
those variables are listed here. Every list in this file holds the starts of names.
"""

from __future__ import annotations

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
# These differ from job to job, so they play no part in choosing a server, unless an import is seen to read one.
# A new variable whose value differs for each job belongs here.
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
# These are the per-job variables that name or describe a job, such as its hyperparameters. A server is started without
# them, since later jobs share it. It keeps the first job's values of the others, such as PATH.
_IDENTITY = ("SM_", "TRAINING_JOB_", "TRAINSHED_JOB_NAME")


def is_read_at_load(name: str) -> bool:
    """Return whether the variable is read before a job's own code runs, so that a fork cannot have another value."""
    return name.startswith(_READ_AT_START) or is_read_by_libraries(name)


def is_read_by_libraries(name: str) -> bool:
    """Return whether a compiled library reads the variable as it loads.

    A script may set such a variable before its imports. That works in a cold start, but is too late in a fork.
    """
    return name.startswith(_READ_BY_LIBRARIES)


def is_per_job(name: str) -> bool:
    """Return whether jobs that share a server are expected to have different values of the variable."""
    return name.startswith(_PER_JOB)


def without_identity(variables: dict[str, str]) -> dict[str, str]:
    """Return the variables that do not name or describe one job. A fork server, which jobs share, gets these."""
    return {name: value for name, value in variables.items() if not name.startswith(_IDENTITY)}

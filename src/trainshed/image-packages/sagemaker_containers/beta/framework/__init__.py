"""The public names of the modules of `sagemaker_containers`, our stand-in for that package of AWS's images.

Users' scripts import them from here, as in `from sagemaker_containers.beta.framework import encoders`.
"""

from sagemaker_containers import _content_types as content_types
from sagemaker_containers import _encoders as encoders
from sagemaker_containers import _env as env
from sagemaker_containers import _errors as errors
from sagemaker_containers import _logging as logging
from sagemaker_containers import _mapping as mapping
from sagemaker_containers import _modules as modules
from sagemaker_containers import _transformer as transformer
from sagemaker_containers import _worker as worker
from sagemaker_containers import entry_point, training_env

__all__ = [
    "content_types",
    "encoders",
    "entry_point",
    "env",
    "errors",
    "logging",
    "mapping",
    "modules",
    "training_env",
    "transformer",
    "worker",
]

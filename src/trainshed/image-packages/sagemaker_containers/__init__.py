"""Stands in for `sagemaker_containers`, the package that AWS later replaced with `sagemaker_training`.

Scripts for older images import it. Most of its modules are those of `sagemaker_training`, under their older names.
"""

from __future__ import annotations

import sys
from typing import Any

from sagemaker_training import content_types as _content_types
from sagemaker_training import encoders as _encoders
from sagemaker_training import entry_point
from sagemaker_training import environment as _env
from sagemaker_training import errors as _errors
from sagemaker_training import logging_config as _logging
from sagemaker_training import mapping as _mapping

from sagemaker_containers import _modules, _transformer, _worker

__all__ = [
    "_content_types",
    "_encoders",
    "_env",
    "_errors",
    "_logging",
    "_mapping",
    "_modules",
    "_transformer",
    "_worker",
    "entry_point",
    "training_env",
]


def training_env() -> Any:
    return _env.Environment()


# So that `import sagemaker_containers._env` works too.
for _name in ("_content_types", "_encoders", "_env", "_errors", "_logging", "_mapping", "entry_point"):
    sys.modules[f"{__name__}.{_name}"] = globals()[_name]

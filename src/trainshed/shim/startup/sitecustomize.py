"""Installs the shim in any Python with this folder on PYTHONPATH, then runs the user's own sitecustomize.

In a job (TRAINSHED_JOB is set) it also runs `guest/startup.py`. The shim is installed only if TRAINSHED_SHIM is set.
Every Python tool of the user's runs this, Python 2 included, so it imports little and uses old syntax.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
# This folder leaves the path, so that the import at the end finds the user's sitecustomize and not this one.
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]


def _load(package, module):  # type: ignore[no-untyped-def]
    """Import and return one of our modules, such as `shim/hook.py` as `_trainshed_shim.hook`.

    It gets that other name because this interpreter may have no trainshed, or a different one.
    """
    alias = type(sys)("_trainshed_" + package)  # `type(sys)` is `types.ModuleType`, without an import.
    alias.__path__ = [os.path.join(os.path.dirname(os.path.dirname(_here)), package)]
    sys.modules.setdefault(alias.__name__, alias)
    return getattr(__import__(alias.__name__ + "." + module), module)


if sys.hexversion >= 0x03070000:  # Python 3.7 or later.
    if os.environ.get("TRAINSHED_JOB"):
        _load("guest", "startup").begin()  # type: ignore[no-untyped-call]
    if os.environ.get("TRAINSHED_SHIM"):
        _load("shim", "hook").install()  # type: ignore[no-untyped-call]

# Run the user's sitecustomize, if there is one. This module must leave `sys.modules` first, or the import would just
# return it. It goes back if none has taken its place, since Python looks it up there when this file ends.
_self = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise  # The user has one, and an import inside it has failed.
finally:
    sys.modules.setdefault("sitecustomize", _self)

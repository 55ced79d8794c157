"""Takes needless work out of the SDKs' uploads. With a local service, that work is much of a short job's time.

`PATCHES` in shim/hook.py says which of the SDKs' modules each function is given. `vars(module)[name] = value` sets a
name in that module, in a way that mypy accepts.
"""

from __future__ import annotations

import functools
import tarfile
from types import ModuleType
from typing import Any

from .. import state

_FASTEST_COMPRESSION = 1


def patch_utilities(module: ModuleType) -> None:
    """Cache botocore's table of endpoints, which is parsed for each upload, and make archives quickly.

    Without the cache, a program's first `fit()` of an empty script takes about 25% longer.
    """
    vars(module)["_botocore_resolver"] = functools.lru_cache(maxsize=1)(module._botocore_resolver)
    vars(module)["tarfile"] = _QuickTarfile()


def patch_session_helper(module: ModuleType) -> None:
    """Cache the table of endpoints in SDK v3's session too, which has a function of its own for it."""
    vars(module)["botocore_resolver"] = functools.lru_cache(maxsize=1)(module.botocore_resolver)


class _QuickTarfile:
    """Stands in for the module `tarfile`, and writes with gzip's fastest level.

    At the default level, packing a random forest's model file takes 50 times as long.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(tarfile, name)

    def open(self, *args: Any, **kwargs: Any) -> tarfile.TarFile:
        # After `trainshed.disconnect()`, the SDK's own level is kept.
        if state.connected and kwargs.get("mode") == "w:gz":
            kwargs.setdefault("compresslevel", _FASTEST_COMPRESSION)
        return tarfile.open(*args, **kwargs)

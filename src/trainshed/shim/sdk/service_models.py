"""Makes botocore read its JSON models of AWS's services into plain dictionaries.

botocore asks for OrderedDicts, though dictionaries keep their order too. Those take several times as long to
make, and they set off full garbage collections, each of which walks all that the SDK has imported. Without this
patch, a program's first `fit()` of an empty script takes about 15% longer.
"""

from __future__ import annotations

import json
from types import ModuleType
from typing import Any

from ..patching import require


def patch_botocore(sdk_module: ModuleType) -> None:
    """Give `botocore.loaders` a stand-in for `json`.

    shim/hook.py calls this when a SageMaker SDK is imported, since other processes do not need the stand-in.
    `sdk_module` itself is not changed.
    """
    import botocore.loaders

    require(botocore.loaders, "json")  # Raises AttributeError if this botocore has no such name.
    vars(botocore.loaders)["json"] = _PlainJson()


class _PlainJson:
    """Stands in for the module `json`, and ignores the request for another kind of dictionary."""

    def __getattr__(self, name: str) -> Any:
        return getattr(json, name)

    def loads(self, text: str, object_pairs_hook: object = None, **options: Any) -> Any:
        return json.loads(text, **options)

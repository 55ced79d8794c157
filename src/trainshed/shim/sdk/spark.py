"""Lets `@remote(spark_config=...)` work on any Python, and without AWS's Spark image."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..patching import require, wrap

# The starts of two set-up commands that SDK v3 adds to a Spark job, to install the Feature Store connector. They put a
# jar into /usr/lib/spark, which only AWS's image has.
_CONNECTOR_COMMANDS = (
    "pip install --root-user-action=ignore 'sagemaker-feature-store-pyspark",
    'python3 -c "import feature_store_pyspark, shutil',
)


def patch_default_image(module: ModuleType) -> None:
    """Fall back on the plain default image, and drop the set-up commands that need AWS's Spark image.

    `wrap` replaces one of the SDK's methods, and hands it to the replacement as `original`.
    """
    require(module._JobSettings, "_get_default_spark_image", "session")

    def default_image(original: Callable[..., str], session: Any) -> str:
        try:
            return original(session)
        except ValueError:
            # AWS has no Spark image for this Python. The caller's interpreter runs the job either way.
            return str(module._JobSettings._get_default_image(session))

    def init_without_connector(
        original: Callable[..., None], settings: Any, *args: Any, **kwargs: Any
    ) -> None:
        original(settings, *args, **kwargs)
        if kwargs.get("spark_config") and settings.pre_execution_commands:
            kept = [
                each for each in settings.pre_execution_commands if not each.startswith(_CONNECTOR_COMMANDS)
            ]
            settings.pre_execution_commands = kept or None

    wrap(module._JobSettings, "_get_default_spark_image", default_image)
    wrap(module._JobSettings, "__init__", init_without_connector)

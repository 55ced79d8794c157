"""Keeps Python from running one layer's cached bytecode for another's modules.

A layer is a folder with a job's installed requirements. runtime.py calls this after it has filled one.
"""

import os
import zlib
from pathlib import Path


def date_by_content(layer: Path) -> None:
    """Give each module in the layer a modification time that is computed from its content.

    Python trusts cached bytecode if the source has the same path, size and time, to the second. Two layers
    can hold different modules that agree in all three, and they share one bytecode cache.
    """
    for parent, _, names in os.walk(layer):
        for name in names:
            path = Path(parent, name)
            if name.endswith(".py") and path.is_file() and not path.is_symlink():
                # Any plausible time will do. This one lies between the years 2001 and 2017.
                seconds = 1_000_000_000 + zlib.crc32(path.read_bytes()) % 500_000_000
                os.utime(path, (seconds, seconds))

"""Parses versions, and gives that of the installed XGBoost as `LIBRARY`.

The image's tag decides which of AWS's rules apply, and the library's version which calls exist. The two differ only if
the job runs in a Python of the user's own.
"""

from __future__ import annotations

import re
from typing import Tuple

import xgboost

Version = Tuple[int, ...]


def parse_version(text: str) -> Version:
    """Return the numbers in a version or a tag: (1, 2, 2) for "1.2-2"."""
    return tuple(int(number) for number in re.findall(r"\d+", text)[:3])


LIBRARY = parse_version(xgboost.__version__)

"""The versions of the library and of the image, which differ only in a Python of the user's own."""

from __future__ import annotations

import re
from typing import Tuple

import xgboost

Version = Tuple[int, ...]


def parse_version(text: str) -> Version:
    """Return the numbers in a version or a tag: (1, 2, 2) for "1.2-2"."""
    return tuple(int(number) for number in re.findall(r"\d+", text)[:3])


LIBRARY = parse_version(xgboost.__version__)

"""Gives the S3 client of an old TensorFlow its address in the form that it can read."""

from __future__ import annotations

import os
from types import ModuleType

_FIRST_TO_READ_URLS = (2, 5)


def split_endpoint(module: ModuleType) -> None:
    """Turn the URL in S3_ENDPOINT into a host and S3_USE_HTTPS, which TensorFlow reads at its first request."""
    version = tuple(map(int, module.VERSION.split(".")[:2]))
    scheme, _, host = os.environ.get("S3_ENDPOINT", "").partition("://")
    if host and version < _FIRST_TO_READ_URLS:
        os.environ["S3_ENDPOINT"] = host
        os.environ["S3_USE_HTTPS"] = "1" if scheme == "https" else "0"

"""Finds a Java that a version of Spark runs on, for the launcher in spark.py."""

from __future__ import annotations

import glob
import os
import re
import shutil

_INSTALLED = "/usr/lib/jvm/*"


def java_versions(spark_version: str) -> range:
    """Return the major versions of Java that this Spark runs on."""
    spark = tuple(int(number) for number in re.findall(r"\d+", spark_version)[:2])
    if spark < (3, 0):
        return range(8, 9)
    if spark < (3, 3):
        return range(8, 12)
    if spark < (4, 0):
        return range(8, 22)
    return range(17, 1000)  # 17 or later.


def find_java(versions: range) -> str | None:
    """Return the home of the first Java that may fit: JAVA_HOME's, that on PATH, or another that is installed.

    A Java may fit if its version is among `versions`, or is unknown. The result is "" for a Java on PATH whose home
    is not known, and None if no Java fits.
    """
    named = os.environ.get("JAVA_HOME")
    if named and _major_version(named) in (None, *versions):
        return named
    on_path = shutil.which("java")
    if on_path:
        home = os.path.dirname(os.path.dirname(os.path.realpath(on_path)))
        version = _major_version(home)
        if version is None:
            return ""
        if version in versions:
            return home
    return next((home for home in sorted(glob.glob(_INSTALLED)) if _major_version(home) in versions), None)


def _major_version(home: str) -> int | None:
    """Return the version in a Java's `release` file, which saves starting it, or None if there is none."""
    if os.path.basename(home) == "jre":  # Java 8 has its programs one folder further down.
        home = os.path.dirname(home)
    try:
        with open(os.path.join(home, "release"), encoding="utf-8") as file:
            # Java 8 calls itself "1.8.0", and later ones leave out the "1.", as in "17.0.9".
            found = re.search(r'^JAVA_VERSION="(?:1\.)?(\d+)', file.read(), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) if found else None

"""Turns a job's Spark configuration into Spark's own files and variables, for spark.py.

The SDKs send it as JSON in the form of Amazon EMR: a list of entries, each with `Properties` and a
`Classification`, which names the file that they are meant for, such as `spark-defaults`.
"""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from typing import Any

from .host_group import say

CHANNEL = "conf"  # The input channel that carries the configuration.
FILE = "configuration.json"  # As the SDKs send it.
CONFIGURATION_VARIABLE = "TRAINSHED_SPARK_CONFIGURATION"  # Names that file, if it is elsewhere.
# For each classification that holds properties, what Spark wants before their names.
_PREFIXES = {
    "spark-defaults": "",
    **dict.fromkeys(("core-site", "hive-site", "spark-hive-site"), "spark.hadoop."),
}
# Our log4j settings, which show only warnings and errors. By default, Spark logs every task and each daemon's steps.
_LOGGING = {
    "rootLogger.level": "warn",
    "rootLogger.appenderRef.stdout.ref": "console",
    "appender.console.type": "Console",
    "appender.console.name": "console",
    "appender.console.target": "SYSTEM_ERR",
    "appender.console.layout.type": "PatternLayout",
    "appender.console.layout.pattern": "%d{HH:mm:ss} %p %c{1}: %m%n%ex",
    "logger.native.name": "org.apache.hadoop.util.NativeCodeLoader",
    "logger.native.level": "error",
}


def read_configuration() -> tuple[dict[str, str], dict[str, str]]:
    """Return the Spark properties and the environment variables that the job's configuration sets."""
    entries: Any = []
    folder = os.environ.get(f"SM_CHANNEL_{CHANNEL.upper()}", f"/opt/ml/input/data/{CHANNEL}")
    path = os.environ.get(CONFIGURATION_VARIABLE, os.path.join(folder, FILE))
    with suppress(FileNotFoundError), open(path, encoding="utf-8") as file:
        entries = json.load(file)
    properties = {}
    variables = {}
    for entry in entries if isinstance(entries, list) else [entries]:
        kind = entry["Classification"]
        if kind in _PREFIXES:
            properties.update({_PREFIXES[kind] + name: value for name, value in _values(entry).items()})
        elif kind == "spark-env":
            # EMR puts the variables into a nested entry, whose classification is `export`.
            for part in (entry, *entry.get("Configurations", ())):
                variables.update(_values(part))
        else:
            say(f"The classification {kind} had no effect. These do: {', '.join(_PREFIXES)}, spark-env.")
    return properties, variables


def write_properties(folder: str, settings: dict[str, str]) -> None:
    """Write Spark's settings and its logging configuration into `folder`, replacing each file at once."""
    for name, values in (("spark-defaults.conf", settings), ("log4j2.properties", _LOGGING)):
        with open(f"{folder}/new", "w", encoding="utf-8") as file:
            file.writelines(f"{_escaped(key)}={_escaped(value)}\n" for key, value in values.items())
        os.replace(file.name, f"{folder}/{name}")


def _values(entry: dict[str, Any]) -> dict[str, str]:
    given = entry.get("Properties", {})
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in given.items()}


def _escaped(text: str) -> str:
    """Return the text with the characters that are special in a Java properties file as Unicode escapes."""
    return re.sub(r"[\\\s=:#!]", lambda found: f"\\u{ord(found[0]):04x}", text)

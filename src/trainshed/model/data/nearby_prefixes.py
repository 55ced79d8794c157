"""Writes the hint for an S3 prefix that holds nothing: a name that looks the same, or the objects near it."""

import unicodedata
from collections.abc import Callable

from trainshed.model.data.locations import S3Location
from trainshed.model.data.prefix import parent_prefix

NAMES_SHOWN = 3


def nearby_objects_hint(source: S3Location, first_objects: Callable[[S3Location], list[str]]) -> str:
    """Say what is near `source`. `first_objects` gives the URIs of up to NAMES_SHOWN objects under a prefix."""
    for form in ("NFC", "NFD"):  # Unicode has an accented letter as one character, or as two.
        twin = S3Location(source.bucket, unicodedata.normalize(form, source.key))
        if twin != source and first_objects(twin):
            return (
                f"A name that looks the same has its accents encoded another way ({form}): it is"
                f" {twin.key!a}, not {source.key!a}. Copy the name from a listing of the bucket."
            )
    prefix = source.key
    while prefix:
        prefix = parent_prefix(prefix.rstrip("/"))
        if near := first_objects(S3Location(source.bucket, prefix)):
            return f"Check the URI. Near it are {', '.join(near)}."
    return "The bucket is empty: upload the data first."

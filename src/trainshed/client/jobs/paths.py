"""The paths of a job's routes in our own API."""

import re
from urllib.parse import quote

from trainshed.model.errors import TrainshedError

_JOB_TEXT = re.compile(r"[a-zA-Z0-9_:/-]+")


def job_path(text: str, route: str = "") -> str:
    """Return the path of one of a job's routes. `text` is its name, `KIND/NAME`, ARN or id, or `last`."""
    if not _JOB_TEXT.fullmatch(text):
        raise TrainshedError(f"{text!r} is not a job's name.", "`trainshed ls` lists the jobs.")
    path = f"/_trainshed/jobs/{quote(text, safe='')}"
    return f"{path}/{route}" if route else path

"""Describes the model servers that a replica or a transform job runs, and the addresses at which they are reached.

A replica is the job that runs one instance of an endpoint. A model has one or more containers, and each container
runs one HTTP server.
"""

import re
from collections.abc import Mapping

from trainshed.model.data.locations import Location, parse_location
from trainshed.model.record import Record

DEFAULT_STARTUP_TIMEOUT_S = 480
SECRET_HEADER = "X-Trainshed-Replica-Secret"


class ModelData(Record, frozen=True):
    """Files for one of a container's folders."""

    location: Location  # An object or a prefix in S3, or a local file or folder.
    is_archive: bool = True  # It is one .tar.gz, which is unpacked. A local folder never is.


class ModelContainer(Record, frozen=True, kw_only=True):
    """One container of a model."""

    hostname: str = "primary"
    image: str
    variables: dict[str, str] = {}
    data: ModelData | None = None  # For /opt/ml/model.
    additional_data: dict[str, ModelData] = {}  # By the name of its channel.
    multi_model: bool = False  # `data` is then the prefix under which the models are.

    @property
    def locations(self) -> list[Location]:
        """The objects and prefixes that hold its data and its code."""
        locations = [data.location for data in (self.data, *self.additional_data.values()) if data]
        if code := code_uri(self.variables):
            locations.append(parse_location(code))
        return locations


def code_uri(variables: Mapping[str, str]) -> str | None:
    """Return the address of a container's code, or None if it has none apart from what is in its model."""
    code = variables.get("SAGEMAKER_SUBMIT_DIRECTORY", "")
    # A path under /opt/ml is inside the container, so there is nothing to fetch.
    return code if re.match(r"s3://[^/]|file:///(?!opt/ml/)", code) else None


class Server(Record, frozen=True, kw_only=True):
    """The servers of a replica or of a transform job: one for each of the model's containers."""

    model_name: str
    containers: tuple[ModelContainer, ...]
    startup_timeout_s: int = DEFAULT_STARTUP_TIMEOUT_S
    # How long one request may keep a server too busy to answer the health check, /ping. It is 0 unless the
    # endpoint is asynchronous, since other requests are short.
    longest_request_s: int = 0


class ServerAddress(Record, frozen=True, kw_only=True):
    """Where the service reaches a server: a Unix socket on its own machine, or a port on a Ray cluster's node."""

    socket_path: str | None = None
    host: str | None = None
    port: int | None = None
    secret: str = ""  # A port admits only requests that have this in SECRET_HEADER.

    @property
    def headers(self) -> dict[str, str]:
        """The headers that each request needs."""
        return {SECRET_HEADER: self.secret} if self.secret else {}

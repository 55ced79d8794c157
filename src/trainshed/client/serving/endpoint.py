"""Finds, waits for and deletes an endpoint, and reads its log."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, cast
from urllib.parse import quote

from trainshed.client.jobs.paths import job_path
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError
from trainshed.protocol.endpoint_summary import EndpointDetails

# `trainshed deploy` puts this tag, with the endpoint's name, on each endpoint config and model that it makes.
# Those are deleted when the endpoint has no more use for them.
DEPLOYED_FOR = "trainshed:endpoint"
_ENDPOINT_TEXT = re.compile(r"[a-zA-Z0-9:/-]+")
_CHANGING = ("Creating", "Updating", "Deleting")
_WAIT_S = 0.5


def check_endpoint_name(text: str) -> None:
    """Raise unless the text could be an endpoint's name or ARN, or is `last`."""
    if not _ENDPOINT_TEXT.fullmatch(text):
        raise TrainshedError(f"{text!r} is not an endpoint's name.", "`trainshed endpoints` lists them.")


def endpoint_path(text: str, verb: str) -> str:
    """Return the path of one of an endpoint's routes. `text` is its name or ARN, or `last`."""
    check_endpoint_name(text)
    return f"/_trainshed/endpoints/{quote(text, safe='')}/{verb}"


def find_endpoint(connection: Connection, text: str) -> EndpointDetails:
    """Return the details of the endpoint that has this name or ARN, or for `last` the newest."""
    return cast(EndpointDetails, connection.call_api("GET", endpoint_path(text, "details")))


def wait_until_settled(
    connection: Connection, name: str, meanwhile: Callable[[], None] = lambda: None
) -> dict[str, Any] | None:
    """Return Describe once the endpoint is not changing, or None if there is no such endpoint.

    `meanwhile` is called now and then during the wait.
    """
    while True:
        try:
            # The service holds its answer back for up to `wait_s`, so this loop needs no sleep.
            described = connection.call_api("GET", "/_trainshed/endpoint", {"name": name, "wait_s": _WAIT_S})
            if described["EndpointStatus"] not in _CHANGING:
                return described
            meanwhile()
        except ServiceError as error:
            if error.code == "NotFound":
                return None
            raise


def uploads_folder(connection: Connection, name: str) -> S3Location:
    """Return the folder that holds all that `deploy` has uploaded for an endpoint."""
    return S3Location(connection.default_bucket, f"deployments/{name}/")


def new_config_name(name: str) -> str:
    """Return a name for an endpoint's next config and model."""
    return f"{name[:50].rstrip('-')}-{os.urandom(4).hex()}"


def delete_endpoint(connection: Connection, endpoint: EndpointDetails) -> None:
    """Delete an endpoint, with the config, the model and the uploads that `deploy` made for it."""
    name = endpoint["name"]
    connection.sagemaker("DeleteEndpoint", {"EndpointName": name})
    wait_until_settled(connection, name)
    if discard_config(connection, name, endpoint["config_name"]):
        folder = uploads_folder(connection, name)
        for key, _ in connection.list_objects(folder):
            connection.delete_object(S3Location(folder.bucket, key))


def discard_config(connection: Connection, name: str, config_name: str) -> bool:
    """Delete a config and its model if `deploy` made them for this endpoint, and return whether it did."""
    try:
        config = connection.sagemaker("DescribeEndpointConfig", {"EndpointConfigName": config_name})
    except ServiceError:
        return False
    tags = connection.sagemaker("ListTags", {"ResourceArn": config["EndpointConfigArn"]})["Tags"]
    if {"Key": DEPLOYED_FOR, "Value": name} not in tags:
        return False
    connection.sagemaker("DeleteEndpointConfig", {"EndpointConfigName": config_name})
    with suppress(ServiceError):  # Somebody has deleted it already.
        connection.sagemaker("DeleteModel", {"ModelName": config_name})
    return True


class EndpointLog:
    """Reads the logs of an endpoint's replicas, as they come and go."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._next_lines: dict[str, int] = {}  # The next line to read, by the replica's address (KIND/ID).

    def skip(self, endpoint: EndpointDetails, *, keep_lines: int = 0) -> None:
        """Pass over what the replicas have printed so far, except the last `keep_lines` of the current ones."""
        for replica in endpoint["replicas"]:
            # The last replica counts even if it has ended, so that a failed endpoint still has a log to show.
            is_current = replica["ended_at"] is None or replica is endpoint["replicas"][-1]
            kept = keep_lines if is_current else 0
            self._next_lines[replica["address"]] = max(replica["log_lines"] - kept, 0)

    def read(self, endpoint: EndpointDetails) -> Iterator[tuple[str, str]]:
        """Yield a replica's name and its whole lines, for all that is new."""
        for replica in endpoint["replicas"]:
            address = replica["address"]
            while (line := self._next_lines.get(address, 0)) < replica["log_lines"]:
                path = job_path(address, "log")
                with self._connection.open_response("trainshed", "GET", path, query={"line": line}) as answer:
                    page = answer.read()
                    self._next_lines[address] = int(answer.headers["X-Trainshed-Next-Line"])
                if not page:
                    break
                yield replica["name"], page.decode(errors="replace")

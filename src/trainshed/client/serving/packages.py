"""Finds model packages in the registry, for the commands that show or deploy them."""

from typing import cast
from urllib.parse import quote

from trainshed.client.service.connection import Connection
from trainshed.model.errors import WrongState
from trainshed.protocol.package_summary import PackageDetails


def registry_path(name: str, verb: str = "") -> str:
    """Return the path of our own API for a group or a package."""
    path = f"/_trainshed/models/{quote(name, safe='')}"
    return f"{path}/{verb}" if verb else path


def package_to_deploy(connection: Connection, name: str) -> PackageDetails | None:
    """Return the package of this name or ARN, or a group's newest approved version, or None if there is neither."""
    found = connection.get_if_found(registry_path(name))
    if found is None:
        return None
    if "versions" in found:  # The name is a group's.
        if found["latest_approved"] is None:
            raise WrongState(
                f"The group {found['name']} has no approved version.",
                f"`trainshed models {found['name']}` lists its versions.",
            )
        found = connection.call_api("GET", registry_path(found["latest_approved"]))
    return cast(PackageDetails, found)

"""Reads and describes the instances of training and processing jobs.

A request gives an InstanceType, or else InstancePreferences, which lists types to try in order. Describe then
reports the choice in the two `Selected` fields.
"""

from trainshed.model.jobs.spec import InstanceGroup
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.validation.shapes import Document


def refuse_selected_fields(config: Document, config_name: str) -> None:
    """Raise InvalidRequest if a request's ResourceConfig or ClusterConfig has a field that only Describe gives."""
    for name in ("SelectedInstanceType", "SelectedInstanceCount"):
        if name in config:
            raise InvalidRequest(f"{config_name}.{name} is read-only.", hint="Leave it out.")


def chosen_instances(config: Document) -> InstanceGroup:
    """Return the instances that a job gets. Every type has capacity here, so the first preference always wins."""
    chosen = {**config, **config.get("InstancePreferences", [{}])[0]}
    return InstanceGroup(instance_type=chosen["InstanceType"], count=chosen.get("InstanceCount", 1))


def selected_fields(config: Document, chosen: InstanceGroup) -> Document:
    """Return the fields that Describe adds to a config that has InstancePreferences."""
    if "InstancePreferences" not in config:
        return {}
    return {"SelectedInstanceType": chosen.instance_type, "SelectedInstanceCount": chosen.count}

"""Refuses a new job or model whose data is missing, as AWS does at CreateTrainingJob and CreateModel.

Only the buckets that are stored in the home are looked at. A linked bucket, whose objects are in another S3 store,
may be slow to answer. So data in a linked bucket, or in an unknown one, is not checked until it is downloaded.
"""

from functools import partial

from trainshed.model.data.locations import S3Location
from trainshed.model.data.nearby_prefixes import NAMES_SHOWN, nearby_objects_hint
from trainshed.model.inference.models import Model
from trainshed.model.jobs.spec import JobSpec
from trainshed.protocol.errors import InvalidRequest
from trainshed.store.objects.object_store import Objects


def require_inputs(spec: JobSpec, objects: Objects) -> None:
    """Raise InvalidRequest if a channel's prefix holds no object."""
    for channel in spec.channels:
        source = channel.source
        if not isinstance(source, S3Location) or not _is_own_bucket(objects, source.bucket):
            continue
        if not _first_objects(objects, source):
            raise InvalidRequest(
                f'No S3 objects found under S3 URL "{source}" given in input data source {channel.name}.',
                nearby_objects_hint(source, partial(_first_objects, objects)),
            )


def require_archives(model: Model, objects: Objects) -> None:
    """Raise InvalidRequest if the archive that a container of the model names does not exist."""
    for container in model.containers:
        if container.data is None:
            continue
        names_one_archive = container.data.is_archive and not container.multi_model
        if not names_one_archive:  # The location is then a prefix, and not an object's key.
            continue
        source = container.data.location
        if not isinstance(source, S3Location) or not _is_own_bucket(objects, source.bucket):
            continue
        if objects.find(source.bucket, source.key) is None:
            raise InvalidRequest(
                f"Could not find model data at {source}.",
                nearby_objects_hint(source, partial(_first_objects, objects)),
            )


def _is_own_bucket(objects: Objects, bucket: str) -> bool:
    return objects.has_bucket(bucket) and not objects.links.get(bucket)


def _first_objects(objects: Objects, prefix: S3Location) -> list[str]:
    """Return the URIs of the first few objects under a prefix."""
    found = objects.scan(prefix.bucket, prefix.key, limit=NAMES_SHOWN)
    return [str(S3Location(each.bucket, each.key)) for each in found]

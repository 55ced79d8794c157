"""Refuses a job whose input prefix holds nothing, as AWS does at CreateTrainingJob."""

from trainshed.model.data.locations import S3Location
from trainshed.model.data.nearby_prefixes import NAMES_SHOWN, nearby_objects_hint
from trainshed.model.jobs.spec import JobSpec
from trainshed.protocol.errors import InvalidRequest
from trainshed.store.objects.object_store import Objects


def require_inputs(spec: JobSpec, objects: Objects) -> None:
    """Raise InvalidRequest if a channel's prefix in our own store holds no object.

    A bucket that is missing or linked is left to the download, since a linked store may be slow to answer.
    """

    def first_objects(prefix: S3Location) -> list[str]:
        found = objects.scan(prefix.bucket, prefix.key, limit=NAMES_SHOWN)
        return [str(S3Location(each.bucket, each.key)) for each in found]

    for channel in spec.channels:
        source = channel.source
        if not isinstance(source, S3Location):
            continue
        is_stored_here = objects.has_bucket(source.bucket) and not objects.links.get(source.bucket)
        if is_stored_here and not first_objects(source):
            raise InvalidRequest(
                f'No S3 objects found under S3 URL "{source}" given in input data source {channel.name}.',
                nearby_objects_hint(source, first_objects),
            )

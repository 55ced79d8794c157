"""Encrypts a job's results with its KmsKeyId, where they go to a linked bucket on AWS.

A linked bucket stands for a bucket of another store, to which we pass requests on. We encrypt nothing
ourselves: we add the headers that ask AWS to do it with that key of its Key Management Service (KMS).
"""

from msgspec.structs import replace

from trainshed.model.data.locations import S3Location
from trainshed.model.data.prefix import is_within
from trainshed.protocol.signatures.verify import Message
from trainshed.service.jobs.ledger import Ledger
from trainshed.store.keys import Key, KeyKind
from trainshed.store.objects.object_store import Objects
from trainshed.wire.s3.request import split_path

_ENCRYPTION = "x-amz-server-side-encryption"


async def with_output_encryption(objects: Objects, ledger: Ledger, key: Key, message: Message) -> Message:
    """Return the request with the headers that SageMaker would send. Bucket policies often demand them.

    `wire/app.py` passes every S3 request through here, with the access `key` that signed it. Only a job's upload to
    one of its own output or checkpoint locations is changed.
    """
    is_upload_by_job = key.kind is KeyKind.JOB and message.method in ("PUT", "POST")
    if not is_upload_by_job or _ENCRYPTION in message.headers:
        return message
    written = S3Location(*split_path(message.url_path.removeprefix("/")))
    link = objects.links.get(written.bucket)
    job = ledger.unfinished.get(key.name)  # The name of a job's key is the job's id.
    if link is None or job is None:
        return message
    if not any(is_within(str(written), str(place)) for place in job.spec.destinations.values()):
        return message
    added = await link.encryption_headers(job.spec.kms_key_id)
    return replace(message, headers={**message.headers, **added})

"""Decides whether a key may call an operation, from the operation's access class.

`service/access.py` defines the classes, and each operation has one. `wire/app.py` asks here before it runs the
handler of a signed request.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from trainshed.model.jobs.job import name_of
from trainshed.protocol.signatures.verify import SignatureError
from trainshed.service.access import Access
from trainshed.store.keys import Key, KeyKind

# A running job may make the reads that it needs, write objects in S3, and record runs of experiments.
_OPEN_TO_JOBS = (Access.ANY_KEY, Access.WRITE_OBJECTS, Access.TRACK)


def authorize(key: Key, action: str, access: Access, *, job_key_allows: Sequence[str]) -> None:
    """Raise unless the key may make the call. `action` is `SERVICE:OPERATION`, as in IAM.

    Each running job has a key of its own. `job_key_allows` is the setting with the patterns of the actions that
    such a key may call beyond those in _OPEN_TO_JOBS.
    """
    if key.is_owners:
        return
    if access is Access.OWNER:
        raise SignatureError(
            "AccessDenied", f"Only the owner's key may call {action}.", "Run this on the service's machine."
        )
    if key.kind is KeyKind.READ_ONLY and access not in (Access.ANY_KEY, Access.READ):
        raise SignatureError(
            "AccessDenied",
            f"The key {key.name} is read-only.",
            "Ask the service's owner for one that is not.",
        )
    needs_setting = key.kind is KeyKind.JOB and access not in _OPEN_TO_JOBS
    if needs_setting and not any(fnmatchcase(action, pattern) for pattern in job_key_allows):
        raise SignatureError(
            "AccessDenied",
            f"The key of the job {name_of(key.name)} may not call {action}.",
            f'To allow that, add "{action}" to the setting job_key_allows in config.toml.',
        )

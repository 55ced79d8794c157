"""What each kind of key may do. An action is `SERVICE:OPERATION`, and for our own routes, `trainshed:ROUTE`."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from aiohttp import web

from trainshed.model.jobs.job import name_of
from trainshed.protocol.signatures.verify import SignatureError
from trainshed.store.keys import Key, KeyKind

# These reach the machine, or other keys, so no setting gives them away.
_OWNERS_ALONE = frozenset(
    f"trainshed:{route}"
    for route in ("keys", "link", "gc", "shutdown", "scrape-token", "shell", "breakpoints")
)
_ONLY_READ = ("sts:*", "iam:*", "logs:*", "monitoring:*")  # In all that we serve of them.
_READS = (*_ONLY_READ, "sagemaker:Describe*", "sagemaker:List*", "trainshed:console-link", "trainshed:plan")
_JOBS_MAY = (
    *(*_ONLY_READ, "s3:*", "sagemaker:Describe*", "sagemaker:ListTags"),
    *("trainshed:objects", "trainshed:wait", "trainshed:log", "trainshed:checkpoints"),
)


def authorize(key: Key, request: web.Request, service: str, *, job_key_allows: Sequence[str]) -> None:
    """`service` is the signing name."""
    if key.is_owners:
        return
    action = f"{service}:{_operation(request, service)}"
    if action in _OWNERS_ALONE:
        raise SignatureError(
            "AccessDenied", f"Only the owner's key may call {action}.", "Run this on the service's machine."
        )
    if key.kind is KeyKind.JOB and not _is_among(action, (*_JOBS_MAY, *job_key_allows)):
        raise SignatureError(
            "AccessDenied",
            f"The key of the job {name_of(key.name)} may not call {action}.",
            f'To allow that, add "{action}" to the setting job_key_allows in config.toml.',
        )
    only_fetches = service in ("s3", "trainshed") and request.method in ("GET", "HEAD")
    if key.kind is KeyKind.READ_ONLY and not (only_fetches or _is_among(action, _READS)):
        raise SignatureError(
            "AccessDenied",
            f"The key {key.name} is read-only.",
            "Ask the service's owner for one that is not.",
        )


def _is_among(action: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(action, pattern) for pattern in patterns)


def _operation(request: web.Request, service: str) -> str:
    """From the same parts of the request that pick its handler."""
    if service == "trainshed":
        parts = request.path.split("/")[2:]
        return "".join(parts[2:3] or parts[:1]) if parts[:1] == ["jobs"] else "".join(parts[:1])
    if service == "s3":
        return request.method
    return request.headers.get("X-Amz-Target", "").rpartition(".")[2]

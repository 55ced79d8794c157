"""The routes behind `trainshed keys`, which list, make and revoke access keys. Running jobs' keys are not listed."""

from typing import Any

from trainshed.store.keys import Key
from trainshed.wire.api.parameters import Answer
from trainshed.wire.http.call import Call


async def list_keys(call: Call) -> Answer:
    return {"keys": [_describe(key) for key in call.service.store.keys.named()]}


async def create(call: Call) -> Answer:
    """Make a key, and return it with its secret, which is never shown again."""
    service, query = call.service, call.request.query
    key = service.store.keys.create(query.get("name", ""), read_only=query.get("read_only") == "1")
    await service.store.database.durable()
    return {
        **_describe(key),
        "secret": key.secret,
        "url": service.addresses.advertised_url,
        "ca_file": service.addresses.ca_file,
    }


async def revoke(call: Call) -> Answer:
    """End a key, and return what it submitted that has not ended."""
    service, name = call.service, call.request.query.get("name", "")
    service.store.keys.revoke(name)
    await service.save_owners_key()  # Revoking the owner's key gives it a new secret.
    jobs = [
        job.name
        for job in service.ledger.unfinished.values()
        if job.spec.submitted_by == name and not job.spec.is_replica
    ]
    tunings = [
        tuning.name
        for tuning in service.tunings.table.needing_controllers()
        if tuning.spec.submitted_by == name
    ]
    endpoints = [each.name for each in service.endpoints.all() if each.submitter.name == name]
    return {"name": name, "unfinished_jobs": jobs, "unfinished_tunings": tunings, "endpoints": endpoints}


def _describe(key: Key) -> dict[str, Any]:
    return {
        "name": key.name,
        "kind": key.kind.value,
        "access_key_id": key.access_key_id,
        "created_at": key.created_at,
    }

"""Our own routes for named keys."""

from collections.abc import Awaitable, Callable
from typing import Any

from trainshed.model.access import Access
from trainshed.store.keys import Key
from trainshed.wire.http.call import Call

Answer = dict[str, Any]


async def _list(call: Call) -> Answer:
    return {"keys": [_describe(key) for key in call.service.store.keys.named()]}


async def _create(call: Call) -> Answer:
    service, query = call.service, call.request.query
    key = service.store.keys.create(query.get("name", ""), read_only=query.get("read_only") == "1")
    await service.store.database.durable()
    return {
        **_describe(key),
        "secret": key.secret,
        "url": service.addresses.advertised_url,
        "ca_file": service.addresses.ca_file,
    }


async def _revoke(call: Call) -> Answer:
    service, name = call.service, call.request.query.get("name", "")
    service.store.keys.revoke(name)
    await service.save_owners_key()
    jobs = [job.name for job in service.ledger.unfinished.values() if job.spec.submitted_by == name]
    tunings = [
        tuning.name
        for tuning in service.tunings.table.needing_controllers()
        if tuning.spec.submitted_by == name
    ]
    return {"name": name, "unfinished_jobs": jobs, "unfinished_tunings": tunings}


def _describe(key: Key) -> Answer:
    return {
        "name": key.name,
        "kind": key.kind.value,
        "access_key_id": key.access_key_id,
        "created_at": key.created_at,
    }


ROUTES: dict[str, tuple[Access, Callable[[Call], Awaitable[Answer]]]] = {
    "GET keys": (Access.OWNER, _list),
    "POST keys": (Access.OWNER, _create),
    "DELETE keys": (Access.OWNER, _revoke),
}

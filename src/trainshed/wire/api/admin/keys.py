"""The routes behind `trainshed keys`, which list, make and revoke access keys. Running jobs' keys are not listed."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.controllers.tuning.actions import Tunings
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.process.addresses import Addresses
from trainshed.store.keys import Key
from trainshed.store.store import Store
from trainshed.wire.api.parameters import Answer
from trainshed.wire.http.call import Call


@dataclass
class KeyRoutes:
    """Lists, makes and revokes keys."""

    store: Store
    addresses: Addresses
    ledger: Ledger
    tunings: Tunings
    endpoints: Endpoints
    # Rewrites the file from which commands on the service's machine read the owner's key.
    save_owners_key: Callable[[], Awaitable[None]]

    async def list_keys(self, call: Call) -> Answer:
        return {"keys": [_describe(key) for key in self.store.keys.named()]}

    async def create(self, call: Call) -> Answer:
        """Make a key, and return it with its secret, which is never shown again."""
        query = call.request.query
        key = self.store.keys.create(query.get("name", ""), read_only=query.get("read_only") == "1")
        await self.store.database.durable()
        return {
            **_describe(key),
            "secret": key.secret,
            "url": self.addresses.advertised_url,
            "ca_file": self.addresses.ca_file,
        }

    async def revoke(self, call: Call) -> Answer:
        """Revoke a key, and return the jobs, tuning jobs and endpoints that it submitted and that live on."""
        name = call.request.query.get("name", "")
        self.store.keys.revoke(name)
        await self.save_owners_key()  # It flushes the database. A revoked owner's key has a new secret.
        jobs = [
            job.name
            for job in self.ledger.unfinished.values()
            if job.spec.submitted_by == name and not job.spec.is_replica
        ]
        tunings = [
            tuning.name
            for tuning in self.tunings.table.needing_controllers()  # Those that still have work to do.
            if tuning.spec.submitted_by == name
        ]
        endpoints = [each.name for each in self.endpoints.all() if each.submitter.name == name]
        return {"name": name, "unfinished_jobs": jobs, "unfinished_tunings": tunings, "endpoints": endpoints}


def _describe(key: Key) -> dict[str, Any]:
    return {
        "name": key.name,
        "kind": key.kind.value,
        "access_key_id": key.access_key_id,
        "created_at": key.created_at,
    }

"""The diagnosis of a pasted log. Nothing of it is kept."""

import asyncio

from trainshed.diagnosis.reader import diagnose
from trainshed.protocol.sagemaker.job_details import plain
from trainshed.service.jobs.attempts.cause import users_rules
from trainshed.wire.console.visit import Answer, Visit
from trainshed.wire.http import body

_MAX_BYTES = 32 << 20


async def diagnosis(visit: Visit) -> Answer:
    request = visit.request
    log = await body.collect(
        body.stream(request), limit_bytes=_MAX_BYTES, declared_bytes=request.content_length
    )
    found = await asyncio.to_thread(lambda: diagnose(log, rules=users_rules(visit.service.home)))
    return {"diagnosis": plain(found)}

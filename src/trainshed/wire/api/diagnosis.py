"""The route that diagnoses a pasted log. Nothing of the log is kept."""

import asyncio

from trainshed.protocol.sagemaker.job_details import plain
from trainshed.service.jobs.attempts.cause import users_rules
from trainshed.wire.api.parameters import Answer
from trainshed.wire.http.call import Call


async def diagnose_body(call: Call) -> Answer:
    from trainshed.diagnosis.reader import diagnose  # It is slow to import, and few calls need it.

    found = await asyncio.to_thread(lambda: diagnose(call.body, rules=users_rules(call.service.home)))
    return {"diagnosis": plain(found)}

"""The routes that explain a failed job, and diagnose a pasted log."""

import asyncio

from trainshed.protocol.sagemaker.common.job_details import plain
from trainshed.service.jobs.attempts.cause import users_rules
from trainshed.wire.api.parameters import Answer, named_job
from trainshed.wire.http.call import Call


async def explain_job(call: Call) -> Answer:
    from trainshed.service.commands.why import explain  # It is slow to import, and few calls need it.

    return dict(plain(await explain(call.service, named_job(call), call.key)))


async def diagnose_body(call: Call) -> Answer:
    """Return the diagnosis of the log in the request's body. Nothing of the log is kept."""
    from trainshed.diagnosis.reader import diagnose  # It is slow to import, and few calls need it.

    found = await asyncio.to_thread(lambda: diagnose(call.body, rules=users_rules(call.service.home)))
    return {"diagnosis": plain(found)}

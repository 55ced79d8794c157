"""POST /_trainshed/jobs/NAME/rerun."""

from typing import Any

from trainshed.protocol.sagemaker.training.rerun import Changes
from trainshed.service.jobs.rerun import rerun
from trainshed.wire.http.call import Call


async def handle(call: Call, name: str, changes: Changes) -> dict[str, Any]:
    # As for Create, a client's retries share this id.
    invocation = call.request.headers.get("amz-sdk-invocation-id", "")
    token = invocation if invocation and invocation.isascii() else None
    job = await rerun(call.service, name, changes, by=call.key, token=token)
    return {"name": job.name, "notices": job.spec.options.notices}

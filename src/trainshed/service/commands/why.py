"""Builds what `trainshed why` and a job's page say of a failed job: its cause, and what has changed.

The changes are those since the last job of the same script that worked. An upload is the code that a job was given.
"""

import asyncio

from trainshed.diagnosis.jobs.changes import list_changes
from trainshed.diagnosis.jobs.sharpen import in_our_own_words
from trainshed.model.diagnosis import Comparison, Explanation
from trainshed.model.jobs.job import Job, Status
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.attempts.job_facts import find_last_success
from trainshed.service.jobs.attempts.uploads import read_upload
from trainshed.store.keys import Key
from trainshed.store.store import Store


async def explain(store: Store, jobs: Jobs, job: Job, caller: Key) -> Explanation:
    """Return the explanation of a job, as far as the caller may see it. It is empty unless the job has failed."""
    if job.status is not Status.FAILED or job.ending is None:
        return Explanation(diagnosis=None, comparison=None)
    # A job that trainshed itself refused or ended may have no diagnosis. Its ending then says why.
    diagnosis = job.diagnosis or in_our_own_words(job.ending)
    upload = await read_upload(store.objects, job.spec)
    success = await find_last_success(store, job, upload)
    if success is None:
        return Explanation(diagnosis, comparison=None)
    # Only the owner and the submitter see the changes that Describe does not show, such as lines of code.
    sees_private = caller.submitter.is_owner or caller.submitter == job.spec.submitter
    items = await asyncio.to_thread(
        list_changes, success.job, job, success.upload, upload, private=sees_private
    )
    return Explanation(diagnosis, Comparison(jobs.reference(success.job.spec.ref), tuple(items)))

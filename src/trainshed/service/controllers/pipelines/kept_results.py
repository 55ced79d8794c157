"""Warns when an execution goes on from earlier results whose files have changed since.

A retry, a rerun and a selective execution keep steps that succeeded earlier. Meanwhile another execution may have
written to the same place. The step is still kept, as on AWS, since its user may have mended the files by hand.
"""

from collections.abc import Iterable
from contextlib import suppress

from trainshed.model.errors import TrainshedError
from trainshed.model.pipelines.records import StepRun, StepStatus
from trainshed.service.jobs.actions import Jobs
from trainshed.service.results.results import Results


async def changed_result_notices(jobs: Jobs, results: Results, runs: Iterable[StepRun]) -> tuple[str, ...]:
    """Return a notice for each run that succeeded, and whose job's files are no longer as it wrote them."""
    notices = []
    for run in runs:
        if run.status is not StepStatus.SUCCEEDED or run.job_id is None:
            continue
        # With the job deleted or its store out of reach, there is nothing to compare.
        with suppress(TrainshedError, OSError):
            job = jobs.by_id(run.job_id)
            changes = await results.changed(job, await results.files(job))
            if changes:
                name = min(changes)
                notices.append(
                    f"The step {run.step} is not run again, but its output {name} has been {changes[name]} since"
                    f" it ran. Later steps read what is there now. `trainshed rerun` with --from {run.step}"
                    " repeats the step."
                )
    return tuple(notices)

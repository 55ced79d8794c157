"""GET /_trainshed/jobs/NAME/results."""

from typing import Any

from trainshed.model.jobs.job import Job
from trainshed.service.results.results import Results


async def list_results(results: Results, job: Job) -> dict[str, Any]:
    """Return each file that the job wrote. `change` says what has become of one that is no longer the same."""
    files = await results.files(job)
    changes = await results.changed(job, files)
    return {
        "location": str(job.results),
        "files": [{"name": file.name, "size": file.size, "change": changes.get(file.name)} for file in files],
    }

"""The routes that say what `trainshed get` fetches: a job's results and its checkpoints."""

from trainshed.model.jobs.job import Job
from trainshed.model.jobs.results import ResultFile
from trainshed.wire.api.parameters import Answer, named_job
from trainshed.wire.http.call import Call

# For a kind that saves a model: the folder that `get` fills from each archive or folder of the results.
_MODEL_FOLDERS = {"model.tar.gz": "model", "model": "model", "output.tar.gz": "output", "data": "output"}


async def list_results(call: Call) -> Answer:
    """Return each file that the job wrote. `change` says what has become of one that is no longer the same.

    `trainshed get` puts a file at `path` in `folder`, so `model/a/b.pt` has the folder `model` and the path `a/b.pt`.
    A file with an empty `path`, such as `model.tar.gz`, is an archive to unpack there. One with no `folder` is skipped.
    """
    results, job = call.service.results, named_job(call)
    files = await results.files(job)
    changes = await results.changed(job, files)
    return {
        "location": str(job.results),
        "files": [
            {
                "name": file.name,
                "size": file.size,
                "change": changes.get(file.name),
                "location": str(file.location or job.results.child(file.name)),
                "folder": _folder_of(job, file),
                "path": file.name.partition("/")[2],
            }
            for file in files
        ],
    }


async def list_checkpoints(call: Call) -> Answer:
    return await call.service.checkpoints.describe(named_job(call))


def _folder_of(job: Job, file: ResultFile) -> str | None:
    """Return the folder in which `get` puts the file. `file.part` is the file's name up to its first slash."""
    return _MODEL_FOLDERS.get(file.part) if job.spec.kind.saves_model else file.part

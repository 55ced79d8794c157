"""The routes that say what `trainshed get` fetches: a job's results and its checkpoints."""

from dataclasses import dataclass

from trainshed.model.jobs.job import Job
from trainshed.model.jobs.results import ResultFile
from trainshed.service.jobs.actions import Jobs
from trainshed.service.results.checkpoints import CheckpointExports
from trainshed.service.results.results import Results
from trainshed.wire.api.parameters import Answer, named_job
from trainshed.wire.http.call import Call

# For a kind that saves a model: the folder that `get` fills from each archive or folder of the results.
# A job that does not compress its results writes `model` and `data` in place of the two archives.
_MODEL_FOLDERS = {"model.tar.gz": "model", "model": "model", "output.tar.gz": "output", "data": "output"}


@dataclass
class ResultRoutes:
    """Lists a job's results and checkpoints."""

    results: Results
    checkpoints: CheckpointExports
    jobs: Jobs

    async def list_results(self, call: Call) -> Answer:
        """Return each file that the job wrote. `change` says what has become of one that is no longer the same.

        `trainshed get` puts a file at `path` in `folder`, so `model/a/b.pt` has the folder `model` and the path
        `a/b.pt`. A file with an empty `path`, such as `model.tar.gz`, is an archive to unpack there. One with no
        `folder` is skipped.
        """
        job = named_job(self.jobs, call)
        files = await self.results.files(job)
        changes = await self.results.changed(job, files)
        return {
            "location": str(job.results),
            "files": [
                {
                    "name": file.name,
                    "size": file.size,
                    "change": changes.get(file.name),
                    # Only a file of a named output, such as a processing job's, has a location of its own.
                    "location": str(file.location or job.results.child(file.name)),
                    "folder": _folder_of(job, file),
                    "path": file.name.partition("/")[2],
                }
                for file in files
            ],
        }

    async def list_checkpoints(self, call: Call) -> Answer:
        return await self.checkpoints.describe(named_job(self.jobs, call))


def _folder_of(job: Job, file: ResultFile) -> str | None:
    """Return the folder in which `get` puts the file. `file.part` is the file's name up to its first slash."""
    return _MODEL_FOLDERS.get(file.part) if job.spec.kind.saves_model else file.part

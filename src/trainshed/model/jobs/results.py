"""What a job leaves behind, and where."""

from trainshed.model.data.locations import S3Location
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.record import Record

# Holds the results of jobs with no output path, or with a local folder, which several jobs may share.
RESULTS_BUCKET = "trainshed-results"
# The names in a job's results. The two folders take the archives' place under CompressionType NONE.
ARCHIVES = ("model.tar.gz", "output.tar.gz")
FOLDERS = ("model", "data", "intermediate")


class ResultFile(Record, frozen=True):
    """A file that a job wrote, as it was then."""

    name: str  # Below the job's results location.
    size: int
    etag: str  # Empty for a file in a local folder.
    modified_at: float

    @property
    def part(self) -> str:
        """The archive that it is, or the folder that it is in."""
        return self.name.partition("/")[0]


def results_location(spec: JobSpec, job_id: str) -> S3Location:
    """Return the folder that this job alone writes its model and output to."""
    if isinstance(spec.output_path, S3Location):
        return spec.output_path.child(f"{spec.name}/output")
    return S3Location(RESULTS_BUCKET, job_id)


def model_part(spec: JobSpec) -> str:
    """Return the name of the model among the job's results."""
    return "model.tar.gz" if spec.compress_output else "model"

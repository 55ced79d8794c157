"""What a job leaves behind, and where."""

from trainshed.model.data.locations import Location, S3Location
from trainshed.model.jobs.spec import JobOutput, JobSpec
from trainshed.model.record import Record

# Holds the results of jobs with no output path, or with a local folder, which several jobs may share.
RESULTS_BUCKET = "trainshed-results"
# The names in a job's results. The two folders take the archives' place under CompressionType NONE.
ARCHIVES = ("model.tar.gz", "output.tar.gz")
FOLDERS = ("model", "data", "intermediate")
# The folders in the results of a job that saves no model.
KEPT_OUTPUTS = "outputs"  # The files that have not gone to their outputs' own locations.
LISTINGS = "listings"  # Each host's list of the files that it has uploaded.


class ResultFile(Record, frozen=True):
    """A file that a job wrote, as it was then."""

    name: str  # Below the job's results location, or OUTPUT/PATH for a file of a named output.
    size: int
    etag: str  # Empty for a file in a local folder.
    modified_at: float
    location: Location | None = None  # Of a file of a named output.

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


def is_held_back(spec: JobSpec, output: JobOutput) -> bool:
    """Return whether hosts upload an output to the job's results, for the service to deliver if it completes.

    A host that has succeeded cannot know that the others will.
    """
    return len(spec.hosts) > 1 and not output.continuous


def kept_output_location(results: Location, output: JobOutput) -> Location:
    """Return where an output's files are kept unless the job completes."""
    return results.child(f"{KEPT_OUTPUTS}/{output.name}")


def listing_location(results: Location, output: JobOutput, attempt: int, host: str) -> Location:
    """Return where a host lists the files that it has uploaded for an output."""
    return results.child(f"{LISTINGS}/{output.name}/{attempt}.{host}.jsonl")

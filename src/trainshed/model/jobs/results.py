"""Names the files that a job leaves behind, and the places where they go.

Each job has a results location, which is a folder in S3. A training job's model and output go there.

A processing job saves no model. Its request lists named outputs, each of which is a folder of the job with a
name and a location of its own. A continuous output is uploaded while the job runs, and any other at its end.
An output's files go to outputs/NAME in the results location, and not to the output's own location, in two
cases:

- The job failed or was stopped. The last upload is then kept there, so that it replaces no good files.
- The output is held back until all of the job's hosts have succeeded. See `is_held_back`.
"""

from trainshed.model.data.locations import Location, S3Location
from trainshed.model.jobs.spec import JobOutput, JobSpec
from trainshed.model.record import Record

# This bucket holds the results of a job that has no output path, or whose output path is a local folder. Several
# jobs may share a local folder, so that folder gets only copies of the results.
RESULTS_BUCKET = "trainshed-results"
# The names in a training job's results. Under CompressionType NONE, the folders `model` and `data` take the
# place of the two archives. `intermediate` has the files of /opt/ml/output/intermediate.
ARCHIVES = ("model.tar.gz", "output.tar.gz")
FOLDERS = ("model", "data", "intermediate")
# The folders in the results of a job that saves no model.
KEPT_OUTPUTS = "outputs"  # The files that have not gone to their outputs' own locations.
LISTINGS = "listings"  # Each host's list of the files that it has uploaded.


class ResultFile(Record, frozen=True):
    """A file that a job wrote, as it was then."""

    # Its path in the results location. For a file of a named output, it is the output's name and then the path
    # in that output, such as train/rows.csv.
    name: str
    size: int
    etag: str  # Empty for a file in a local folder.
    modified_at: float
    location: Location | None = None  # Where the file is. Only a file of a named output has this.

    @property
    def part(self) -> str:
        """The first part of the file's name: the archive that the file is, or the top folder that it is in."""
        return self.name.partition("/")[0]


def results_location(spec: JobSpec, job_id: str) -> S3Location:
    """Return the folder that the job writes its model and output to.

    Under an S3 output path, the folder goes by the job's name, as on AWS. A name can be used again, so
    `service/results/results.py` empties the folder for each new job.
    """
    if isinstance(spec.output_path, S3Location):
        return spec.output_path.child(f"{spec.name}/output")
    return S3Location(RESULTS_BUCKET, job_id)


def model_part(spec: JobSpec) -> str:
    """Return the name of the model among the job's results."""
    return "model.tar.gz" if spec.compress_output else "model"


def is_held_back(spec: JobSpec, output: JobOutput) -> bool:
    """Return whether an output's files wait in `kept_output_location` until the whole job has completed.

    A host that has succeeded cannot know that the others will. So the service, and not the host, delivers the
    files to the output's own location.
    """
    return len(spec.hosts) > 1 and not output.continuous


def kept_output_location(results: Location, output: JobOutput) -> Location:
    """Return where an output's files go if they are held back, or if the job failed or was stopped."""
    return results.child(f"{KEPT_OUTPUTS}/{output.name}")


def listing_location(results: Location, output: JobOutput, attempt: int, host: str) -> Location:
    """Return where a host lists the files that it has uploaded for an output."""
    return results.child(f"{LISTINGS}/{output.name}/{attempt}.{host}.jsonl")

"""The tables of what jobs wrote and where, which `service/results/` keeps.

- `job_folders` has each job's folders for its results and its checkpoints. It tells whose files lie at an address.
- `output_folders` has the other places that a job's request names: each output of a processing job, and an output path
  on this machine. In both tables a folder is a URI that ends with a slash.
- `result_files` lists the files that a job wrote, and who has changed each since. `result_lists` has a row for each job
  whose list has been saved, even an empty one.
- `exports` tells which job's results have been copied to a local output folder. A part is one name in such a folder,
  such as the model, and its exporter is the job that it was copied from.
"""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from trainshed.model.data.locations import LocalLocation, Location
from trainshed.model.jobs.job import Job, Status
from trainshed.model.jobs.results import ResultFile
from trainshed.store.database import Database
from trainshed.store.query_parts import LAST_CHARACTER, NO_LIMIT, placeholders


class Role(enum.Enum):
    """What a job keeps in a folder."""

    RESULTS = "results"
    CHECKPOINTS = "checkpoints"


class JobFolder(NamedTuple):
    """A folder that a job writes to, or wrote to."""

    job_id: str
    key_id: str  # Identifies the access key that submitted the job.
    status: Status  # The job's.
    role: Role
    uri: str


class ResultTable:
    """Records each job's folders, the files that it wrote, and their copies in local output folders."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_folders(self, job: Job, checkpoints: Location | None) -> None:
        """Record the folders that a new job will write to."""
        folders = {Role.RESULTS: job.results}
        if checkpoints:
            folders[Role.CHECKPOINTS] = checkpoints
        rows = [(job.id, role.value, folder_uri(location)) for role, location in folders.items()]
        self._database.executemany("INSERT INTO job_folders VALUES (?, ?, ?)", rows)
        outputs = [output.location for output in job.spec.outputs]
        if isinstance(job.spec.output_path, LocalLocation):
            outputs.append(job.spec.output_path)
        self._database.executemany(
            "INSERT OR IGNORE INTO output_folders VALUES (?, ?)",
            [(job.id, folder_uri(each)) for each in outputs],
        )

    def writers_near(self, location: Location, *, before: float, limit: int) -> list[str]:
        """Return the ids of the newest jobs, created before a time, that write above, to or below this address."""
        uri = folder_uri(location)
        above = _folders_above(uri)
        # The URIs below a folder are those that sort between it and it followed by LAST_CHARACTER.
        overlaps = f"(uri IN ({placeholders(above)}) OR (uri > ? AND uri < ?))"
        values = [*above, uri, uri + LAST_CHARACTER]
        # The `+` keeps SQLite from going through all jobs by their time.
        rows = self._database.execute(
            f"SELECT id FROM jobs WHERE id IN (SELECT job_id FROM output_folders WHERE {overlaps}"
            f" UNION SELECT job_id FROM job_folders WHERE role = 'results' AND {overlaps})"
            " AND +created_at < ? ORDER BY +created_at DESC LIMIT ?",
            [*values, *values, before, limit],
        )
        return [row[0] for row in rows]

    def first_writer_of(self, etag: str, size: int) -> str | None:
        """Return the id of the first job that wrote a model's archive with these bytes, if any did."""
        return self._database.find_text(
            "SELECT job_id FROM result_files WHERE name = 'model.tar.gz' AND etag = ? AND size = ?"
            " ORDER BY modified_at LIMIT 1",
            (etag, size),
        )

    def folders_holding(self, uri: str) -> list[JobFolder]:
        """Return the jobs' folders that have this URI inside them, the newest job's first."""
        above = _folders_above(uri)
        return self._folders(f"uri IN ({placeholders(above)})", above)

    def folders_inside(self, location: Location) -> list[JobFolder]:
        """Return the jobs' folders that lie below this one, the newest job's first."""
        uri = folder_uri(location)
        return self._folders("uri > ? AND uri < ?", [uri, uri + LAST_CHARACTER])

    def is_listed(self, job_id: str) -> bool:
        """Return whether `save_files` has been called for the job."""
        query = "SELECT 1 FROM result_lists WHERE job_id = ?"
        return self._database.has_row(query, (job_id,))

    def save_files(self, job_id: str, files: Iterable[ResultFile]) -> None:
        """Record all that the job wrote, in place of any earlier list."""
        rows = [(job_id, file.name, file.size, file.etag, file.modified_at) for file in files]
        with self._database.transaction():
            # The delete cascades to the job's rows in `result_files`.
            self._database.execute("DELETE FROM result_lists WHERE job_id = ?", (job_id,))
            self._database.execute("INSERT INTO result_lists VALUES (?)", (job_id,))
            self._database.executemany("INSERT INTO result_files VALUES (?, ?, ?, ?, ?, NULL)", rows)

    def files(self, job_id: str) -> list[ResultFile]:
        query = "SELECT name, size, etag, modified_at FROM result_files WHERE job_id = ? ORDER BY name"
        return [ResultFile(*row) for row in self._database.execute(query, (job_id,))]

    def mark_changed(self, job_id: str, name: str, by: str) -> None:
        query = "UPDATE result_files SET changed_by = ? WHERE job_id = ? AND name = ?"
        self._database.execute(query, (by, job_id, name))

    def changed_files(self, job_id: str, limit: int = NO_LIMIT) -> dict[str, str]:
        """Return who has replaced or deleted each of the job's files, by the file's name."""
        query = (
            "SELECT name, changed_by FROM result_files WHERE job_id = ? AND changed_by IS NOT NULL LIMIT ?"
        )
        return {row[0]: row[1] for row in self._database.execute(query, (job_id, limit))}

    def exporters(self, folder: str) -> dict[str, str]:
        """Return, for each part in a local folder, the id of the job from which it was copied."""
        rows = self._database.execute("SELECT part, job_id FROM exports WHERE folder = ?", (folder,))
        return {row[0]: row[1] for row in rows}

    def exported_parts(self, job_id: str) -> set[str]:
        """Return the parts of the job's results that its local output folder has copies of."""
        rows = self._database.execute("SELECT part FROM exports WHERE job_id = ?", (job_id,))
        return {row[0] for row in rows}

    def set_exporter(self, folder: str, parts: Iterable[str], job_id: str | None) -> None:
        """Record whose copies these parts are. None means nobody's."""
        with self._database.transaction():
            for part in parts:
                self._database.execute("DELETE FROM exports WHERE folder = ? AND part = ?", (folder, part))
                if job_id:
                    self._database.execute("INSERT INTO exports VALUES (?, ?, ?)", (folder, part, job_id))

    def _folders(self, condition: str, values: list[str]) -> list[JobFolder]:
        rows = self._database.execute(
            "SELECT job_id, key_id, status, role, uri FROM job_folders JOIN jobs ON id = job_id"
            f" WHERE {condition} ORDER BY created_at DESC",
            values,
        )
        return [JobFolder(row[0], row[1], Status(row[2]), Role(row[3]), row[4]) for row in rows]


def folder_uri(location: Location) -> str:
    """Return the location's URI with a slash at its end."""
    return str(location.child(""))


def _folders_above(uri: str) -> list[str]:
    """Return each start of the URI that ends with a slash.

    For "s3://bucket/a/b", those are "s3:/", "s3://", "s3://bucket/" and "s3://bucket/a/".
    """
    return [uri[: place + 1] for place, character in enumerate(uri) if character == "/"]

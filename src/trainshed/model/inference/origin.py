"""Where a model came from: a tree of files, the jobs that wrote them, and the files that those jobs read.

`service/registry/origins.py` works it out when a model or a package is created, and it is stored in their record.
So it stays true after the jobs have been deleted, or have had their outputs overwritten.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

from trainshed.model.record import Record
from trainshed.model.resources import Ref

SourceRole = Literal["model", "code", "input"]


class Source(Record, frozen=True, kw_only=True):
    """A file or a folder that went into a model, or into a job on the way to it."""

    role: SourceRole
    name: str = ""  # For an input, its channel. For code, the script in it that was run.
    uri: str
    read_at: float
    version: str = ""  # A digest of what was read, if that is known. It differs when the files do.
    jobs: "tuple[SourceJob, ...]" = ()  # Those that wrote it. There is none for what a person uploaded.
    # If an SDK made this archive by adding code to a model's archive: that earlier archive.
    repacked_from: "Source | None" = None


class SourceJob(Record, frozen=True, kw_only=True):
    """A job that wrote a source."""

    id: str
    ref: Ref
    parent: Ref | None = None  # The tuning job or the pipeline execution that made it.
    image: str
    hyperparameters: dict[str, str] = {}
    submitted_by: str
    ended_at: float
    # What it read. This is left empty where the job has already appeared in the tree, or the tree has too many jobs.
    sources: tuple[Source, ...] = ()


def jobs_behind(sources: Iterable[Source]) -> Iterator[SourceJob]:
    """Yield every job in the trees, each before the jobs that made its inputs."""
    for source in sources:
        if source.repacked_from:
            yield from jobs_behind([source.repacked_from])
        for job in source.jobs:
            yield job
            yield from jobs_behind(job.sources)
